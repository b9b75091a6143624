//! What was chosen for each kernel, read back from the program.

use ordinate_ir::{BufferRole, Domains, MatrixInstruction, OpKind, Program, Step};
use ordinate_transforms::internal::LoweredKernel;

/// The instructions by which a kernel reads or writes one buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessWidth {
    /// The buffer's name.
    pub buffer: String,
    /// Whether it is in LDS.
    pub is_lds: bool,
    /// Whether they write it.
    pub is_write: bool,
    /// The bytes that the narrowest and the widest move for each workitem.
    pub bytes: [usize; 2],
}

/// The schedule of one kernel. One that was written for a single workitem has only `accesses`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelSchedule {
    /// The dimensions of its tiles, with their sizes.
    pub tile: Vec<(String, u64)>,
    /// For each contraction, its instruction and its waves along the rows and the columns.
    pub contractions: Vec<(&'static MatrixInstruction, [u32; 2])>,
    /// For each pipelined loop, its stages and whether it copies asynchronously.
    pub stages: Vec<(u32, bool)>,
    /// Whether any of those asks its waves to take turns.
    pub is_ping_pong: bool,
    /// The radices of each DFT.
    pub radices: Vec<Vec<u64>>,
    /// In the order of their first use.
    pub accesses: Vec<AccessWidth>,
}

impl KernelSchedule {
    /// All but the accesses, from a step that `cut` has passed.
    pub(super) fn of_tile(program: &Program, step: &Step) -> Self {
        let (mut schedule, Step::Tile(tile)) = (Self::default(), step) else { return Self::default() };
        let (domains, mut dims) = (Domains::new(program, &tile.kernel), Vec::new());
        for op in step.ops() {
            dims.extend(op.results.iter().flat_map(|&result| &domains[result]));
            match &op.kind {
                OpKind::Contract(_, hints) => schedule.contractions.extend(hints.instruction.zip(hints.waves)),
                OpKind::For(head, _) => {
                    schedule.stages.extend(head.stages.map(|stages| (stages, head.is_async)));
                    schedule.is_ping_pong |= head.is_ping_pong;
                }
                OpKind::Dft(_, _, radices) => schedule.radices.push(radices.clone()),
                OpKind::Store(_) => dims.extend(domains.of_op(program, op)),
                _ => {}
            }
        }
        dims.sort_unstable();
        dims.dedup();
        schedule.tile =
            dims.into_iter().filter_map(|dim| Some((program[dim].name.clone(), program.static_size(dim)?))).collect();
        schedule
    }

    /// One for each run of kernels that share a launch. `runs` has their lengths.
    pub(super) fn merged(all: Vec<Self>, runs: &[usize]) -> Vec<Self> {
        let (mut all, mut runs) = (all.into_iter(), runs.iter());
        let next = || {
            all.by_ref().take(runs.next().copied().unwrap_or(1)).reduce(|mut first, later| {
                first.tile.extend(later.tile);
                first.radices.extend(later.radices);
                first
            })
        };
        std::iter::from_fn(next).collect()
    }

    pub(super) fn add_accesses(&mut self, kernel: &LoweredKernel<'_>) {
        for op in kernel.kernel().body.all_ops() {
            for (view, is_write) in op.kind.accesses() {
                let info = kernel.program().buffer(view.buffer);
                let transfers = kernel.whole(op, view).map_or(kernel.transfers(op, view), |whole| &whole.transfers);
                for bytes in transfers.iter().map(|transfer| transfer.elements.len() * info.scalar.bytes()) {
                    match self.accesses.iter_mut().find(|own| own.buffer == info.name && own.is_write == is_write) {
                        Some(own) => own.bytes = [own.bytes[0].min(bytes), own.bytes[1].max(bytes)],
                        None => {
                            let (buffer, is_lds) = (info.name.clone(), info.role == BufferRole::Lds);
                            self.accesses.push(AccessWidth { buffer, is_lds, is_write, bytes: [bytes; 2] });
                        }
                    }
                }
            }
        }
    }
}
