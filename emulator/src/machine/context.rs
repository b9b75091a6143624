//! What an instruction can reach beyond its wave's registers. Every memory access passes through
//! here to be checked and counted.

use super::access::{change_number, lane_bytes, set_lane_bytes, sized};
use super::barrier::Barrier;
use super::dispatch::Dispatch;
use super::{Access, Lanes, POISON, Space, Trap, Wave, banks, lanes_of};
use crate::decode::RegisterCounts;
use crate::isa::Staging;
use crate::{FaultKind, Report};

pub(crate) struct Context<'a> {
    pub(super) dispatch: &'a Dispatch<'a>,
    lds: Vec<u8>,
    pub(super) workgroup: [u32; 3],
    pub(super) instruction_offset: u64,
    pub allocation: RegisterCounts,
    pub barrier: Barrier,
    /// A dual instruction needs both.
    pub staging: [Staging; 2],
    pub report: Report,
}

impl<'a> Context<'a> {
    pub(super) fn new(dispatch: &'a Dispatch<'a>) -> Self {
        Self {
            dispatch,
            lds: vec![0; dispatch.lds_bytes as usize],
            workgroup: [0; 3],
            instruction_offset: 0,
            allocation: dispatch.kernel.descriptor.registers,
            barrier: Barrier::default(),
            staging: [Staging::new(), Staging::new()],
            report: Report::default(),
        }
    }

    pub(super) fn start_workgroup(&mut self, id: [u32; 3]) {
        self.workgroup = id;
        self.barrier = Barrier::default();
        self.lds.fill(POISON);
    }

    /// Loads into the vector registers from `first`, extending with zeros to a whole register.
    pub fn load(&mut self, wave: &mut Wave, access: Access, first: usize) -> Result<(), Box<Trap>> {
        self.admit(wave, access, false)?;
        sized!(access.bytes, self.load_sized(wave, access, first))
    }

    fn load_sized<const BYTES: usize>(
        &mut self,
        wave: &mut Wave,
        access: Access,
        first: usize,
    ) -> Result<(), Box<Trap>> {
        let (memory, stride) = match access.space {
            Space::Global => return self.load_global::<BYTES>(&mut wave.vectors[first..], access),
            Space::Lds => (&self.lds, 0),
            Space::Scratch => (&wave.scratch, self.dispatch.scratch_bytes as usize),
        };
        let registers = &mut wave.vectors[first..][..BYTES.div_ceil(4)];
        for lane in lanes_of(access.lanes) {
            set_lane_bytes::<BYTES>(registers, lane, &memory[lane * stride + access.addresses[lane] as u32 as usize..]);
        }
        Ok(())
    }

    /// Stores the low bytes of `data`.
    pub fn store(&mut self, wave: &mut Wave, access: Access, data: &[Lanes]) -> Result<(), Box<Trap>> {
        self.admit(wave, access, true)?;
        sized!(access.bytes, self.store_sized(wave, access, data))
    }

    fn store_sized<const BYTES: usize>(
        &mut self,
        wave: &mut Wave,
        access: Access,
        data: &[Lanes],
    ) -> Result<(), Box<Trap>> {
        let (memory, stride) = match access.space {
            Space::Global => return self.store_global::<BYTES>(access, data),
            Space::Lds => (&mut self.lds, 0),
            Space::Scratch => (&mut wave.scratch, self.dispatch.scratch_bytes as usize),
        };
        for lane in lanes_of(access.lanes) {
            let start = lane * stride + access.addresses[lane] as u32 as usize;
            memory[start..][..BYTES].copy_from_slice(&lane_bytes::<BYTES>(data, lane));
        }
        Ok(())
    }

    /// An atomic read-modify-write. `change` maps a lane and the old value to the new one.
    pub fn update(
        &mut self,
        wave: &mut Wave,
        access: Access,
        change: impl Fn(&mut Wave, usize, u64) -> u64,
    ) -> Result<(), Box<Trap>> {
        let Access { addresses, bytes, .. } = access;
        if let Some(lane) = lanes_of(access.lanes).find(|&lane| !addresses[lane].is_multiple_of(bytes.into())) {
            return Err(Trap::of_lane(lane, FaultKind::MisalignedAtomic { address: addresses[lane], bytes }));
        }
        self.admit(wave, access, true)?;
        if access.space == Space::Global {
            return self.update_global(access, |lane, old| change(wave, lane, old));
        }
        let mut scratch = std::mem::take(&mut wave.scratch);
        let (memory, stride) = match access.space {
            Space::Lds => (&mut self.lds, 0),
            _ => (&mut scratch, self.dispatch.scratch_bytes as usize),
        };
        for lane in lanes_of(access.lanes) {
            let start = lane * stride + addresses[lane] as u32 as usize;
            change_number(&mut memory[start..][..bytes as usize], |old| change(wave, lane, old));
        }
        wave.scratch = scratch;
        Ok(())
    }

    /// Counts an access, and checks its bounds unless it is global: those are found page by page.
    fn admit(&mut self, wave: &Wave, access: Access, is_write: bool) -> Result<(), Box<Trap>> {
        let size = match access.space {
            Space::Global => {
                self.record_global(wave, access, is_write);
                return Ok(());
            }
            Space::Lds => self.dispatch.lds_bytes,
            Space::Scratch => self.dispatch.scratch_bytes,
        };
        let (address, bytes) = (|lane: usize| access.addresses[lane] as u32, access.bytes);
        if let Some(lane) = lanes_of(access.lanes).find(|&lane| address(lane).saturating_add(bytes) > size) {
            let address = address(lane);
            let kind = match access.space {
                Space::Lds => FaultKind::Lds { address, bytes, size },
                _ => FaultKind::Scratch { address, bytes, size },
            };
            return Err(Trap::of_lane(lane, kind));
        }
        if access.space == Space::Lds {
            let rules = &self.dispatch.code.target.architecture.banks;
            self.report.counters.lds_bank_conflicts += banks::conflicts(rules, access, is_write);
        }
        Ok(())
    }
}
