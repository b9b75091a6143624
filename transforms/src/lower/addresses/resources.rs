//! What a kernel takes of the machine: its launch, and its LDS.

use super::LoweredKernel;
use crate::Machine;
use ordinate_ir::{Buffer, BufferRole, OpKind};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The hardware swizzles a panel by the bits of its addresses, so one must start where the pattern does.
const PANEL_ALIGNMENT: u32 = 1024;

impl LoweredKernel<'_> {
    pub(super) fn check_fits(&self, machine: &Machine) -> Result<(), String> {
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let block = self.block()[axis];
            if block > machine.max_block[axis] {
                return Err(format!(
                    "has {block} workitems along {name}, and the target allows {}",
                    machine.max_block[axis]
                ));
            }
            let (workgroups, most) = (
                self.program.exprs().range(self.kernel.grid[axis]).lo
                    * if axis == 0 { self.kernel.across.into() } else { 1 },
                machine.most_workgroups(axis, block),
            );
            if workgroups > most.into() {
                return Err(format!(
                    "needs {workgroups} workgroups along {name}, and one launch on the target allows {most}"
                ));
            }
        }
        if self.kernel.cluster > 1 && !machine.has_bulk_copies {
            return Err("has a `cluster`, and the target has none".to_owned());
        }
        if self.kernel.across > machine.cluster_workgroups {
            let (count, most) = (self.kernel.across, machine.cluster_workgroups);
            let allowed = if most == 1 { "has no clusters; `sm_90a` has".to_owned() } else { format!("allows {most}") };
            return Err(format!("lies across {count} workgroups, and the target {allowed}"));
        }
        if self.kernel.producer().is_some()
            && !self.kernel.block[0].is_multiple_of(ordinate_ir::limits::PRODUCER_WORKITEMS)
        {
            return Err(format!(
                "has a `producer`, so its block must be a multiple of {}",
                ordinate_ir::limits::PRODUCER_WORKITEMS
            ));
        }
        match self.lds_bytes() {
            bytes if bytes > machine.lds_bytes.into() => {
                let piece =
                    |(buffer, bytes): (Buffer, u128)| format!("{bytes} for `{}`", self.program.buffer(buffer).name);
                let pieces: Vec<String> = self.lds_pieces().into_iter().map(piece).collect();
                Err(format!(
                    "needs {bytes} bytes of LDS, and the target has {}: {}; smaller tiles or fewer `stages` need less",
                    machine.lds_bytes,
                    pieces.join(", ")
                ))
            }
            _ => Ok(()),
        }
    }

    /// The bytes of each piece of LDS, by its owner, in the order of their addresses. A piece holds the largest alias that is used.
    fn lds_pieces(&self) -> Vec<(Buffer, u128)> {
        let mut pieces = BTreeMap::new();
        for buffer in self.buffers().filter(|&buffer| self.program.buffer(buffer).role == BufferRole::Lds) {
            let (info, owner) = (self.program.buffer(buffer), self.program.memory_of(buffer));
            let bytes = u128::from(self.program.static_size(info.dim).unwrap_or(0)) * info.scalar.bytes() as u128;
            let alignment = if self.panels.contains(&owner) { PANEL_ALIGNMENT } else { 16 };
            let piece: &mut u128 = pieces.entry((Reverse(alignment), owner)).or_default();
            *piece = bytes.next_multiple_of(alignment.into()).max(*piece);
        }
        pieces.into_iter().map(|((_, owner), bytes)| (owner, bytes)).collect()
    }

    /// Whether it has matrix instructions or bulk copies that use LDS.
    pub fn has_panels(&self) -> bool {
        !self.panels.is_empty()
    }

    /// The bytes that the start of its LDS must be a multiple of.
    pub fn lds_alignment(&self) -> u32 {
        if self.has_panels() { PANEL_ALIGNMENT } else { 16 }
    }

    /// The LDS that a workgroup needs.
    pub fn lds_bytes(&self) -> u128 {
        let collects = self.kernel.body.ops.iter().filter(|op| matches!(op.kind, OpKind::Collect(_))).count() as u128;
        self.barriers_offset() + 8 * collects + self.rings().iter().map(|ring| 16 * u128::from(ring.1)).sum::<u128>()
    }

    /// Where the barriers of its rings start, after its buffers. Each stage has two, of 8 bytes, and each `collect` one.
    pub fn barriers_offset(&self) -> u128 {
        self.lds_pieces().iter().map(|piece| piece.1).sum()
    }

    /// Where one of the kernel's LDS buffers starts, at a multiple of 16 bytes.
    pub fn lds_offset(&self, buffer: Buffer) -> u32 {
        let owner = self.program.memory_of(buffer);
        self.lds_pieces().iter().take_while(|piece| piece.0 != owner).map(|piece| piece.1 as u32).sum()
    }
}
