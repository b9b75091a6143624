//! Choosing what a tile kernel leaves open: its workitems, instructions, waves, stages and radices.
//!
//! The choices go into the kernel, in the fields where its author could have put them.

use super::slices::{self, widest_bytes};
use super::{MatrixTiling, Product, TileError, Workload, check_relabels, dfts, usual_workitems};
use crate::Machine;
use crate::analysis::{contractions, typical_points};
use ordinate_ir::{Block, ContractHints, Dim, Domains, Loop, Op, OpKind, Program, TileKernel, Value};
use rustc_hash::FxHashMap;

struct Completion<'a> {
    machine: &'a Machine,
    workitems: u32,
    products: FxHashMap<Value, Product>,
    /// The bytes of each other load that goes through LDS.
    staged: FxHashMap<Value, u64>,
    hints: FxHashMap<Value, ContractHints>,
    /// The heads of all loops, in the order of the text.
    heads: Vec<Loop>,
    resident: Option<u32>,
}

impl Completion<'_> {
    /// `head` is the number of the loop whose body this is.
    fn visit(&mut self, block: &Block, head: Option<usize>) -> Result<(), TileError> {
        // A `while` is not pipelined.
        if let Some(own) = head.map(|head| &mut self.heads[head]).filter(|own| own.is_conditional) {
            (own.stages, own.is_async) = (None, false);
        }
        let head = head.filter(|&head| !self.heads[head].is_conditional);
        let (mut tilings, mut stages) = (Vec::new(), head.and_then(|head| self.heads[head].stages));
        let (mut is_async, mut is_ping_pong) = (false, false);
        for op in &block.ops {
            if let OpKind::For(own, body) = &op.kind {
                self.heads.push(*own);
                self.visit(body, Some(self.heads.len() - 1))?;
            } else if let Some(product) = op.results.first().and_then(|result| self.products.get(result)) {
                let tiling = MatrixTiling::in_tile(product, Some(self.workitems), head.is_some(), self.machine)?;
                self.hints.insert(op.results[0], product.hints_for(&tiling));
                stages = stages.or(product.hints.stages);
                (is_async, is_ping_pong) =
                    (is_async || product.hints.is_async, is_ping_pong || product.hints.is_ping_pong);
                tilings.push(tiling);
            }
        }
        if let Some(head) = head.filter(|_| !tilings.is_empty()).map(|head| &mut self.heads[head]) {
            let others = block.ops.iter().filter_map(|op| self.staged.get(op.results.first()?)).sum();
            let stages = stages.unwrap_or_else(|| MatrixTiling::stages_for(&tilings, others, self.machine) as u32);
            let is_usual = stages > 1 && tilings.iter().all(|tiling| tiling.is_async);
            let is_direct = stages > 1 && self.machine.has_direct_loads && (is_async || head.is_async);
            (head.stages, head.is_async) = (Some(stages), is_usual || is_direct);
            head.is_ping_pong = (is_ping_pong || head.is_ping_pong) && self.machine.interleaves_accesses;
            for tiling in &mut tilings {
                (tiling.stages, tiling.is_async) = (stages.into(), is_usual);
            }
        }
        self.resident = tilings.iter().map(|tiling| tiling.resident(self.machine)).chain(self.resident).min();
        Ok(())
    }
}

pub(crate) fn complete(program: &Program, tile: &mut TileKernel, machine: &Machine) -> Result<(), TileError> {
    let (body, domains) = (&tile.kernel, Domains::new(program, &tile.kernel));
    check_relabels(program, body)?;
    let points = |dims: &[Dim]| typical_points(program, dims.iter().copied());
    let ops = body.body.all_ops().filter(|op| op.kind.blocks().is_empty());
    let largest = ops.map(|op| points(&domains.of_op(program, op))).max().unwrap_or(1);
    let (mut natural, mut radices) = (usual_workitems(largest, machine), FxHashMap::default());

    let lacks_radices =
        |op: &Op| matches!(&op.kind, OpKind::Dft(_, axis, own) if own.is_empty() && points(&[*axis]) > 1);
    if body.body.all_ops().any(lacks_radices) {
        let dfts = dfts(program, body);
        let workload = Workload {
            batch: 1,
            slice: largest,
            dfts: dfts.iter().map(|&(value, axis)| (points(&[axis]), points(&domains[value]))).collect(),
            exchanges: 0,
            instructions: 0.0,
            element_bytes: widest_bytes(body),
            streams: Vec::new(),
        };
        // The author has said how many workgroups there are, and each has LDS of its own.
        let (tiling, chosen) = slices::tiling_across(&workload, &dfts, body.across, machine)?;
        (natural, radices) = (tiling.workitems, chosen);
    }

    let (mut products, mut wanted) = (FxHashMap::default(), Vec::new());
    for op in contractions(body) {
        let product = Product::in_tile(program, (body, &domains), op, tile.workitems, machine)?;
        let tiling = MatrixTiling::in_tile(&product, tile.workitems, false, machine)?;
        wanted.push((product.hints.waves.is_some(), tiling.workitems()));
        products.insert(op.results[0], product);
    }
    let workitems = tile.workitems.unwrap_or(wanted.into_iter().max().map_or(natural, |wanted| wanted.1) as u32);
    let bytes = |own: Value| (own, points(&domains[own]) * body.type_of(own).scalar.bytes() as u64);
    let staged = super::staged_loads(program, (body, &domains), machine)?.into_iter().map(bytes).collect();
    let mut completion = Completion {
        machine,
        workitems,
        products,
        staged,
        hints: FxHashMap::default(),
        heads: Vec::new(),
        resident: None,
    };
    completion.visit(&body.body, None)?;

    (tile.workitems, tile.kernel.resident) = (Some(workitems), tile.kernel.resident.or(completion.resident));
    let mut heads = completion.heads.into_iter();
    tile.kernel.body.edit_ops(&mut |op| match &mut op.kind {
        OpKind::For(head, _) => *head = heads.next().unwrap_or(*head),
        OpKind::Contract(_, hints) => *hints = completion.hints[&op.results[0]],
        OpKind::Dft(_, _, own) if own.is_empty() => *own = radices.remove(&op.results[0]).unwrap_or_default(),
        _ => {}
    });
    Ok(())
}
