//! Removing what rewrites have left behind.

use super::{Buffer, BufferRole, Program, Step};
use crate::{Dim, MapError, OpKind, TransformId};
use rustc_hash::FxHashSet;

impl Program {
    /// Removes the temporaries and constants that no step uses, and the dimensions and transforms
    /// that no step's path or claim needs. The ids of the rest stay valid.
    pub fn prune(&mut self) -> Result<(), MapError> {
        let mut dims: FxHashSet<Dim> = FxHashSet::default();
        let mut transforms: FxHashSet<TransformId> = FxHashSet::default();
        for (from, to) in self.path_ends() {
            dims.extend(from.iter().chain(to));
            for &(id, _) in self.route(from, to)?.steps() {
                transforms.insert(id);
                dims.extend(self[id].inputs.iter().chain(&self[id].outputs));
            }
        }
        for op in self.steps().iter().flat_map(Step::ops) {
            match &op.kind {
                OpKind::For(dim, _) | OpKind::Dft(_, dim) => dims.extend([dim]),
                OpKind::Relabel(relabel) => dims.extend(&relabel.axes),
                OpKind::Contract(over, _) => dims.extend(over),
                _ => {}
            }
        }
        let accessed = self.steps().iter().flat_map(Step::accesses).map(|(view, _)| view.buffer);
        let used: FxHashSet<Buffer> = accessed.flat_map(|buffer| [buffer, self.memory_of(buffer)]).collect();
        for (index, info) in self.buffers.iter_mut().enumerate() {
            let is_internal = matches!(info.role, BufferRole::Temp | BufferRole::Constant);
            info.is_removed = is_internal && !used.contains(&Buffer::new(index));
            dims.extend((!info.is_removed).then_some(info.dim));
        }
        self.coords.retain(&dims, &transforms);
        Ok(())
    }
}
