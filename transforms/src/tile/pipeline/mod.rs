//! Staging tiles in LDS, and software pipelining.
//!
//! A loop with `stages` does not wait for its loads. What an iteration loads and then exchanges is loaded some iterations
//! early, into a ring of tiles in LDS, and each exchange becomes a load from the ring:
//!
//! ```text
//! for k stages 3 async {                copy a[0] -> ring[0];  copy a[1] -> ring[1];  await;  barrier
//!     %a = load a[k]                    for k (%part = load ring[0]) {
//!     %part = exchange %a         =>        copy a[k + 2] -> ring[(k + 2) % 3];  await;  barrier
//!     ... %part ...                         %next = load ring[(k + 1) % 3]
//! }                                         ... %part ...
//!                                       }
//! ```
//!
//! Without `async`, or where a tile is computed from its loads, the loads are prefetched into registers one iteration early.
//! A loop that exchanges nothing gets only that prefetch. Outside such loops, exchanges that take parts of one value share one store to LDS.

mod expand;
pub(super) mod panels;
mod producer;
mod ring;

use crate::analysis::dependence::invariant_buffers;
use crate::schedule::TileError;
use crate::{Machine, Pass};
use indexmap::IndexMap;
use ordinate_ir::{
    Block, Diagnostic, Dim, Exchange, Expr, Kernel, KernelBuilder, MapError, Means, Op, OpKind, Program, Role, Step,
    Term, Value,
};
use panels::{PanelOperand, panel_operands, reads_lds};
use ring::Ring;
use rustc_hash::FxHashMap;

/// Pipelines each loop that has `stages`, and stages in LDS the tiles that several exchanges read.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PipelineLoops;

impl PipelineLoops {
    pub(crate) const NAME: &str = "pipeline-loops";
}

/// A loop's counter plus a prefetch distance. Without a counter, it is the distance from the first iteration.
#[derive(Clone, Copy)]
struct Iteration {
    counter: Option<Dim>,
    ahead: u64,
}

impl Iteration {
    const FIRST: Self = Self { counter: None, ahead: 0 };

    fn plus(self, more: u64) -> Self {
        Self { ahead: self.ahead + more, ..self }
    }

    /// A new dimension that is a function of the iteration's number. What its path starts at joins `starts`.
    fn index(
        self,
        program: &mut Program,
        name: &str,
        size: Expr,
        starts: &mut Vec<Dim>,
        of: impl Fn(Term<'_>) -> Term<'_>,
    ) -> Dim {
        let (from, index) =
            (self.counter.unwrap_or_else(|| program.add_dim("first", Role::Register, 1)), program.dim(name, size));
        let formulas = program.formulas([from], |from| vec![of(from[0] + self.ahead)]);
        program.custom([from], [index], formulas, None);
        starts.push(from);
        index
    }
}

/// The exchanges of a block that a ring could serve, grouped by the tile that they read.
fn exchanges_by_tile(block: &Block) -> Vec<Vec<(&Op, &Exchange)>> {
    let mut groups: IndexMap<_, Vec<(&Op, &Exchange)>> = IndexMap::new();
    for op in &block.ops {
        if let OpKind::Exchange(exchange) = &op.kind
            && exchange.means != Some(Means::Lanes)
            && op.indices().is_empty()
        {
            groups.entry((op.operands[0], &exchange.source, &exchange.tile)).or_default().push((op, exchange));
        }
    }
    groups.into_values().collect()
}

/// Whether the loop does nothing with an instruction's sums but carry them back to it.
fn only_accumulates(body: &Block, op: &Op) -> bool {
    let place = body.parameters.iter().position(|&parameter| parameter == op.operands[2]);
    let uses = body.ops.iter().flat_map(Op::uses).chain(body.yields.iter().copied());
    place.is_some_and(|place| body.yields[place] == op.results[0])
        && uses.filter(|used| [op.operands[2], op.results[0]].contains(used)).count() == 2
}

fn blocks(kernel: &Kernel) -> impl Iterator<Item = &Block> {
    kernel.body.all_ops().flat_map(|op| op.kind.blocks()).chain([&kernel.body])
}

/// The groups of exchanges through LDS that read one tile. Each member, named by its step and its result, has its whole group
/// and the result of the group's first.
fn shared_tiles(program: &Program) -> FxHashMap<(usize, Value), (Vec<Exchange>, Value)> {
    let mut shared = FxHashMap::default();
    for (number, step) in program.steps().iter().enumerate() {
        let Step::Kernel(kernel) = step else { continue };
        for block in blocks(kernel) {
            for group in exchanges_by_tile(block) {
                if group.len() > 1 && group.iter().all(|own| own.1.means == Some(Means::Lds)) {
                    let (exchanges, first) =
                        (Vec::from_iter(group.iter().map(|own| own.1.clone())), group[0].0.results[0]);
                    shared.extend(group.iter().map(|own| ((number, own.0.results[0]), (exchanges.clone(), first))));
                }
            }
        }
    }
    shared
}

/// Stores a tile that several exchanges read, where the first of them stood.
fn stage(
    builder: &mut KernelBuilder<'_>,
    value: Value,
    exchanges: &[Exchange],
    machine: &Machine,
) -> Result<Ring, MapError> {
    let (all, scalar) = (Vec::from_iter(exchanges), builder.type_of(value).scalar);
    let ring = Ring::new(builder, &all, ("staged", scalar), (1, u64::from(machine.lds_bytes) / 4, false), machine)?;
    fill(builder, &ring, &exchanges[0], value);
    Ok(ring)
}

/// Writes a ring of one stage.
fn fill(builder: &mut KernelBuilder<'_>, ring: &Ring, exchange: &Exchange, value: Value) {
    if !builder.enclosing_loops().is_empty() {
        builder.barrier();
    }
    let view = ring.written(builder.program_mut(), exchange, Iteration::FIRST);
    builder.store(view, value);
    builder.barrier();
}

/// Stages the operands of the instructions that read LDS and that no loop has pipelined, and waits for each at once.
fn stage_panels(program: &mut Program) -> Result<(), Diagnostic> {
    let mut operands: FxHashMap<(usize, Value), PanelOperand> = FxHashMap::default();
    for (number, step) in program.steps().iter().enumerate() {
        let Step::Kernel(kernel) = step else { continue };
        let all = blocks(kernel).flat_map(panel_operands).flat_map(|product| product.1);
        operands.extend(all.map(|own| ((number, own.fragments), own)));
    }
    if operands.is_empty() {
        return Ok(());
    }
    // The views, by the placeholders that stand for the exchanges' results.
    let mut views = FxHashMap::default();
    let mut rewrite = |builder: &mut KernelBuilder<'_>, op: &Op| -> Result<Option<Value>, TileError> {
        let step = builder.steps().len();
        if let Some(operand) = op.results.first().and_then(|&result| operands.get(&(step, result))) {
            let (view, scalar) = (operand.stage(builder, op.operands[0])?, builder.type_of(op.operands[0]).scalar);
            let placeholder = builder.constant(scalar, 0);
            views.insert((step, placeholder), view);
            return Ok(Some(placeholder));
        }
        let factors = op.operands.iter().take(2).filter(|_| reads_lds(op).is_some());
        let matrices = Vec::from_iter(factors.filter_map(|&own| views.remove(&(step, own))));
        Ok((!matrices.is_empty()).then(|| {
            let sums = panels::start(builder, op, matrices, |own| own);
            builder.finish_mma(sums)
        }))
    };
    program.rewrite_ops(|builder, op| {
        let result = rewrite(builder, op).map_err(|error| Diagnostic::new(op.origin.position, error.to_string()))?;
        Ok(result.map(|result| vec![result]))
    })
}

fn has_stages(op: &Op) -> bool {
    matches!(&op.kind, OpKind::For(head, _) if head.stages.is_some())
}

impl Pass for PipelineLoops {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn applies_to(&self, program: &Program) -> bool {
        program.kernels().any(|kernel| kernel.body.all_ops().any(|op| has_stages(op) || reads_lds(op).is_some()))
            || !shared_tiles(program).is_empty()
    }

    fn run(&self, program: &mut Program, machine: &Machine) -> Result<(), Diagnostic> {
        let invariant = |step: &Step| matches!(step, Step::Kernel(_)).then(|| invariant_buffers(program, step));
        let invariant: Vec<_> = program.steps().iter().map(invariant).collect();
        producer::specialise(program, machine)?;
        program.rewrite_ops(|builder, op| match &invariant[builder.steps().len()] {
            Some(invariant) if has_stages(op) => {
                let results = expand::expand(builder, op, invariant, machine);
                results.map(Some).map_err(|error| Diagnostic::new(op.origin.position, error.to_string()))
            }
            _ => Ok(None),
        })?;

        stage_panels(program)?;
        let (shared, mut rings) = (shared_tiles(program), FxHashMap::default());
        Ok(program.rewrite_ops(|builder, op| {
            let step = builder.steps().len();
            let OpKind::Exchange(exchange) = &op.kind else { return Ok(None) };
            let Some((exchanges, first)) = shared.get(&(step, op.results[0])) else { return Ok(None) };
            if *first == op.results[0] {
                rings.insert((step, *first), stage(builder, op.operands[0], exchanges, machine)?);
            }
            let view = rings[&(step, *first)].read(builder, exchange, Iteration::FIRST)?;
            Ok::<_, MapError>(Some(vec![builder.load(view)]))
        })?)
    }
}
