//! Running several passes over memory in one launch, so that what is between them stays in L2.
//!
//! Say that the workgroups with id `y` of one kernel need only those with the same `y` of the kernel before: a *piece*. Then one
//! grid can hold both. Each of its rows has the first kernel's workgroups for one piece, and the second's for a piece some rows back.
//!
//! ```text
//! row 0:  a0          Workgroups start in order, so the ones that `b0` waits for are running or done.
//! row 1:  a1          Each of `a0` signals each of `b0`, which takes its count away again. The semaphores
//! row 2:  a2 b0       are thus zero between launches.
//! row 3:     b1
//! ```

use crate::analysis::{define, typical_points};
use crate::schedule::LEAST_MERGED;
use crate::{Machine, Pass, Prover};
use ordinate_ir::{
    AccessMode, Axis, Buffer, BufferRole, Diagnostic, Dim, Kernel, KernelBuilder, MapError, OpKind, Path, Program,
    Role, Scalar, Step, Term, View,
};
use std::ops::Range;

/// Joins neighbouring kernels into one launch, where the prover shows that each row of a grid needs only the same row of the one
/// before, and L2 can keep what lies between them. On a chip with several dies, each row stays on one.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MergeLaunches;

/// The workgroups of a piece, and the pieces, if `step` is a kernel that can be merged.
fn shape<'p>(program: &Program, step: &'p Step, machine: &Machine) -> Option<(&'p Kernel, [u64; 2])> {
    let Step::Kernel(kernel) = step else { return None };
    let [x, y, z] = kernel.grid.map(|size| program.exprs().value(size).map(|size| size as u64));
    let is_simple = |kind: &OpKind| {
        let is_plain = |view: &View| {
            matches!(view.mode, AccessMode::Plain | AccessMode::Scatter)
                && program.buffer(view.buffer).role != BufferRole::Lds
        };
        kind.blocks().is_empty() && !matches!(kind, OpKind::Mma(_)) && kind.accesses().iter().all(|own| is_plain(own.0))
    };
    let is_fit = (kernel.across, kernel.cluster, &kernel.block[1..], z) == (1, 1, &[1, 1], Some(1))
        && (2..=u64::from(machine.max_grid[1]) / 2).contains(&y?)
        && x? <= 4 * u64::from(kernel.block[0])
        && kernel.body.ops.iter().all(|op| is_simple(&op.kind));
    is_fit.then_some((kernel, [x?, y?]))
}

fn accesses(kernel: &Kernel) -> impl Iterator<Item = (&View, bool)> {
    kernel.body.ops.iter().flat_map(|op| op.kind.accesses())
}

/// The bytes of the largest memory that one kernel writes and the next reads.
fn bytes_between(program: &Program, [first, next]: [&Kernel; 2]) -> u64 {
    let is_read = |buffer: Buffer| accesses(next).any(|own| !own.1 && own.0.buffer == buffer);
    let buffers = accesses(first).filter(|own| own.1 && is_read(own.0.buffer)).map(|own| program.buffer(own.0.buffer));
    buffers.map(|info| typical_points(program, [info.dim]) * info.scalar.bytes() as u64).max().unwrap_or(0)
}

/// Whether no element that one of the two writes is reached by another piece of the other.
fn pieces_stay_apart(program: &Program, [first, later]: [&Kernel; 2]) -> Result<bool, MapError> {
    let mut prover = Prover::for_proofs(program);
    for ((a, a_writes), (b, b_writes)) in accesses(first).flat_map(|a| accesses(later).map(move |b| (a, b))) {
        let may_meet = (a_writes || b_writes) && program.memory_of(a.buffer) == program.memory_of(b.buffer);
        if may_meet && !prover.shows_apart_along([a, b], Axis::Y, first.grid[1])? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The Workgroup dimensions that a step's paths start at.
fn ids<'p>(program: &'p Program, step: &'p Step) -> impl Iterator<Item = Dim> {
    step.ops().flat_map(|op| op.kind.starts()).copied().filter(|&dim| matches!(program[dim].role, Role::Workgroup(_)))
}

/// How many kernels from step `first` on can share a launch, and the bytes of a piece between each two together.
fn run_from(program: &Program, first: usize, machine: &Machine) -> Result<(usize, u64), MapError> {
    let (steps, mut kernels, mut held) = (program.steps(), Vec::<&Kernel>::new(), 0);
    for step in &steps[first..] {
        let Some((kernel, [_, pieces])) = shape(program, step, machine) else { break };
        // An author's ids may have other uses in the graph, and those that `cut` makes have none.
        if !ids(program, step).all(|dim| program[dim].origin.pass.as_deref() == Some(super::Cut::NAME)) {
            break;
        }
        if let Some(&last) = kernels.last() {
            let (bytes, room) = (bytes_between(program, [last, kernel]), u64::from(machine.cached_bytes));
            let is_like = last.block == kernel.block && program.exprs().same_size(last.grid[1], kernel.grid[1]);
            let mut is_safe = is_like && bytes >= LEAST_MERGED * room && held + bytes / pieces <= room;
            for &earlier in &kernels {
                is_safe = is_safe && pieces_stay_apart(program, [earlier, kernel])?;
            }
            if !is_safe {
                break;
            }
            held += bytes / pieces;
        }
        kernels.push(kernel);
    }
    Ok((kernels.len().max(1), held))
}

/// Where one kernel's workgroups lie in the merged grid.
struct Part {
    columns: Range<u64>,
    first_row: u64,
    pieces: u64,
    dies: u64,
}

impl Part {
    /// From the hardware's ids to a workgroup of the part and its piece. Either may be out of range.
    fn place<'a>(&self, ids: &[Term<'a>]) -> [Term<'a>; 2] {
        [ids[0] / self.dies - self.columns.start, (ids[1] - self.first_row) * self.dies + ids[0] % self.dies]
    }

    /// Gives `to` the index along x or y. It is clamped, so that no access needs a guard beside the branch that it stands in.
    fn derive(&self, program: &mut Program, ids: [Dim; 2], axis: Axis, to: Dim) {
        let last = if axis == Axis::X { self.columns.end - self.columns.start } else { self.pieces } - 1;
        define(program, &ids, to, |ids| {
            [self.place(ids)[usize::from(axis != Axis::X)].max(0).min(last), ids[0].sibling(1)]
        });
    }

    fn holds(&self, builder: &mut KernelBuilder<'_>, ids: [Dim; 2]) -> ordinate_ir::Value {
        let test = builder.program_mut().dim("part", 1);
        define(builder.program_mut(), &ids, test, |ids| {
            let [x, y] = self.place(ids);
            [x.sibling(0), x.ge(0) & x.lt(self.columns.end - self.columns.start) & y.ge(0) & y.lt(self.pieces)]
        });
        builder.valid(Path::new(ids, test))
    }

    /// With `Signal`, adds one to each semaphore of the piece. With `Wait`, takes `amount` from the workgroup's own.
    fn synchronise(
        &self,
        builder: &mut KernelBuilder<'_>,
        ids: [Dim; 2],
        (semaphores, waiters): (Buffer, u64),
        mode: AccessMode,
        amount: u64,
    ) {
        let (workitems, is_signal) = (builder.current().workitems() as u64, mode == AccessMode::Signal);
        let (program, turns) = (builder.program_mut(), if is_signal { waiters.div_ceil(workitems) } else { 1 });
        let own = [
            program.add_dim("turn", Role::Register, turns),
            program.add_dim("workitem", Role::Workitem(Axis::X), workitems),
        ];
        let (piece, waiter) = (program.dim("piece", self.pieces), program.dim("waiter", waiters));
        let end = program.add_dim("semaphore", Role::User, self.pieces * waiters);
        self.derive(program, ids, Axis::Y, piece);
        if is_signal {
            program.flatten(own, waiter);
        } else {
            define(program, &[ids[0], ids[1], own[1]], waiter, |at| {
                [self.place(at)[0].max(0).min(waiters - 1), at[2].lt(1)]
            });
        }
        program.flatten([piece, waiter], end);
        let mut view = View::new(semaphores, Path::new([ids, own].concat(), end));
        view.mode = mode;
        let amount = builder.constant(Scalar::U32, amount.into());
        let amounts = builder.pack(vec![amount; turns as usize]);
        builder.store(view, amounts);
    }
}

/// Appends the kernel that stands for all of `kernels`, between which a piece has `held` bytes.
fn merge(program: &mut Program, kernels: Vec<Kernel>, held: u64, machine: &Machine) {
    let size = |kernel: &Kernel, axis: usize| program.exprs().value(kernel.grid[axis]).unwrap_or(1) as u64;
    let (counts, pieces) = (Vec::from_iter(kernels.iter().map(|own| size(own, 0))), size(&kernels[0], 1));
    // Each die has an L2 of its own.
    let dies = u64::from(machine.dies);
    let lag = (u64::from(machine.cached_bytes) / held.max(1)).clamp(1, pieces.div_ceil(2 * dies));
    let grid = [counts.iter().sum::<u64>() * dies, pieces.div_ceil(dies) + lag * (kernels.len() as u64 - 1), 1];
    let semaphores =
        |&count: &u64| (program.add_buffer("arrivals", BufferRole::Scratch, Scalar::U32, [pieces, count]), count);
    let semaphores = Vec::from_iter(counts[1..].iter().map(semaphores));
    let name = Vec::from_iter(kernels.iter().map(|own| own.name.as_str())).join("|");
    program.origin_mut().position = kernels[0].origin.position;
    program.kernel_3d(&name, grid, kernels[0].block, |builder| {
        builder.set_resident(kernels.iter().filter_map(|own| own.resident).min());
        for (number, mut kernel) in kernels.into_iter().enumerate() {
            let start = counts[..number].iter().sum();
            let part = Part { columns: start..start + counts[number], first_row: lag * number as u64, pieces, dies };
            // The parts' paths may meet at an author's dimensions, so each starts at ids of its own.
            let program = builder.program_mut();
            let ids =
                [Axis::X, Axis::Y].map(|axis| program.add_dim("workgroup", Role::Workgroup(axis), grid[axis as usize]));
            let mut old: Vec<Dim> = Vec::new();
            kernel.body.edit_ops(&mut |op| {
                for path in op.kind.paths_mut() {
                    let own = Vec::from_iter(
                        path.from.extract_if(.., |dim| matches!(program[*dim].role, Role::Workgroup(_))),
                    );
                    path.from.splice(..0, ids.into_iter().filter(|_| !own.is_empty()));
                    old.extend(own);
                }
            });
            for dim in indexmap::IndexSet::<Dim>::from_iter(old) {
                let Role::Workgroup(axis) = program[dim].role else { continue };
                program.set_role(dim, Role::Linear);
                part.derive(program, ids, axis, dim);
            }
            let run = |builder: &mut KernelBuilder<'_>| {
                if let Some(earlier) = number.checked_sub(1) {
                    part.synchronise(builder, ids, semaphores[earlier], AccessMode::Wait, counts[earlier]);
                    builder.barrier();
                }
                builder.inline(&kernel);
                if let Some(&next) = semaphores.get(number) {
                    builder.barrier();
                    part.synchronise(builder, ids, next, AccessMode::Signal, 1);
                }
                Vec::new()
            };
            let holds = part.holds(builder, ids);
            builder.if_else(holds, run, |_| Vec::new());
        }
    });
}

impl MergeLaunches {
    pub(crate) const NAME: &str = "merge-launches";

    /// The runs of steps that each become one, with the bytes that a piece has between them.
    fn runs(program: &Program, machine: &Machine) -> Result<Vec<(usize, u64)>, MapError> {
        let (mut runs, mut first) = (Vec::new(), 0);
        while first < program.steps().len() {
            first += runs.push_mut(run_from(program, first, machine)?).0;
        }
        Ok(runs)
    }

    /// Like [`run`](Pass::run). For each step that is left, it returns how many it stands for.
    #[doc(hidden)]
    pub fn apply(program: &mut Program, machine: &Machine) -> Result<Vec<usize>, Diagnostic> {
        if machine.cached_bytes == 0 || program.pes().is_some() {
            return Ok(vec![1; program.steps().len()]);
        }
        let (runs, mut steps) = (Self::runs(program, machine)?, program.take_steps().into_iter());
        for &(count, held) in &runs {
            let own = steps.by_ref().take(count);
            if count == 1 {
                own.for_each(|step| program.push(step));
            } else {
                let kernels = own.filter_map(|step| if let Step::Kernel(kernel) = step { Some(kernel) } else { None });
                merge(program, kernels.collect(), held, machine);
            }
        }
        Ok(runs.into_iter().map(|run| run.0).collect())
    }
}

impl Pass for MergeLaunches {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.kernels().nth(1).is_some()
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        Self::apply(program, machine).map(drop)
    }
}
