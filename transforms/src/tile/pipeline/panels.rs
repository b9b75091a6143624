//! Operands that a matrix instruction reads from LDS by itself.
//!
//! The tiler exchanges them into fragments like any other. Here such an exchange becomes a store to
//! [panels](AccessMode::Panels), and the instruction is given the places where its fragments start.

use super::Iteration;
use super::ring::{Ring, first_run};
use crate::analysis::Definitions;
use crate::lower::Staging;
use crate::schedule::TileError;
use ordinate_ir::{
    AccessMode, Axis, Block, Dim, Exchange, KernelBuilder, MapError, Mma, Op, OpKind, Panel, Program, Role, Scalar,
    Value, View,
};

/// An exchange whose result is such an operand.
#[derive(Clone)]
pub(super) struct PanelOperand {
    /// The exchange's operand and its result.
    pub tile: Value,
    pub fragments: Value,
    pub exchange: Exchange,
    pub mma: Mma,
    pub side: usize,
    /// Whether the tile comes from outside the block. If that is a loop's, it is staged once, before the loop.
    pub is_outer: bool,
}

pub(super) fn reads_lds(op: &Op) -> Option<Mma> {
    if let OpKind::Mma(mma) = op.kind { Some(mma).filter(|mma| mma.instruction.reads_lds) } else { None }
}

/// The operands of each instruction of `block` that reads LDS, if exchanges in that block give them to it alone. An `a` that
/// comes from no exchange stays in registers, and is not among them.
pub(super) fn panel_operands(block: &Block) -> Vec<(&Op, Vec<PanelOperand>)> {
    let products = Vec::from_iter(block.ops.iter().filter_map(|op| Some((op, reads_lds(op)?))));
    if products.is_empty() {
        return Vec::new();
    }
    let definitions = Definitions::new(block);
    let uses = Vec::from_iter(block.ops.iter().flat_map(Op::uses).chain(block.yields.iter().copied()));
    let operand = |(op, mma): (&Op, Mma), side: usize| {
        let (fragments, source) = (op.operands[side], definitions.of(op.operands[side])?);
        let OpKind::Exchange(exchange) = &source.kind else { return None };
        let is_own = uses.iter().filter(|&&used| used == fragments).count() == 1 && source.indices().is_empty();
        let tile = source.operands[0];
        let is_outer = definitions.of(tile).is_none() && !block.parameters.contains(&tile);
        is_own.then(|| PanelOperand { tile, fragments, exchange: exchange.clone(), mma, side, is_outer })
    };
    let is_exchanged =
        |op: &Op| definitions.of(op.operands[0]).is_some_and(|own| matches!(own.kind, OpKind::Exchange(_)));
    let operands =
        |own: (&Op, Mma)| (usize::from(!is_exchanged(own.0))..2).map(|side| operand(own, side)).collect::<Option<_>>();
    products.into_iter().filter_map(|own| Some((own.0, operands(own)?))).collect()
}

/// Starts `op` with these views of its last operands. `renamed` gives what stands for its others.
pub(super) fn start(
    builder: &mut KernelBuilder<'_>,
    op: &Op,
    views: Vec<View>,
    renamed: impl Fn(Value) -> Value,
) -> Value {
    let operands =
        Vec::from_iter(op.operands[..2 - views.len()].iter().chain([&op.operands[2]]).map(|&own| renamed(own)));
    reads_lds(op)
        .and_then(|mma| builder.op(OpKind::LdsMma(mma, views), &operands))
        .expect("it is an instruction that reads LDS")
}

/// Waits for those of a loop's `results` that such instructions of its `body` may still be computing.
pub(super) fn finish_all(builder: &mut KernelBuilder<'_>, results: &mut [Value], body: &Block) {
    for (result, next) in results.iter_mut().zip(&body.yields) {
        if body.ops.iter().any(|op| reads_lds(op).is_some() && op.results.contains(next)) {
            *result = builder.finish_mma(*result);
        }
    }
}

/// The rings of a loop's operands. Those that are one tile share one.
#[derive(Default)]
pub(super) struct PanelRings(pub Vec<(PanelOperand, Ring)>);

impl PanelRings {
    /// The place of an operand's ring, and whether that is new.
    pub fn find(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        operand: &PanelOperand,
        name: &str,
        stages: u64,
    ) -> Result<(usize, bool), TileError> {
        for (place, (first, _)) in self.0.iter().enumerate() {
            if first.shares_with(operand, builder)? {
                return Ok((place, false));
            }
        }
        let scalar = builder.type_of(operand.tile).scalar;
        self.0.push((operand.clone(), operand.ring(builder, (name, scalar), stages)?));
        Ok((self.0.len() - 1, true))
    }
}

/// Adds the transforms from an operand's own dimension and its `k` to their address.
pub(in crate::tile) fn lay_out(
    program: &mut Program,
    [own, k]: [Dim; 2],
    (panel, is_transposed): (Panel, bool),
    address: Dim,
) {
    let mut cut = |dim: Dim, side: u64| {
        let panels = program.static_size(dim).unwrap_or(0) / side;
        let digits = [program.dim("panel", panels), program.dim("in_panel", side)];
        program.tile(dim, digits);
        digits
    };
    let ([own_panel, own], [k_panel, k]) = (cut(own, Panel::ROWS), cut(k, panel.columns));
    let (position, [row, column]) = (program.dim_like(address), if is_transposed { [k, own] } else { [own, k] });
    program.set_role(position, Role::Linear);
    program.flatten([k_panel, own_panel, row, column], position);
    program.swizzle(position, address, panel.swizzle_mask(), Panel::SWIZZLE_SHIFT);
}

impl PanelOperand {
    /// Which of the tile's two dimensions is `k`, and whether the source runs along the other. `None` unless the exchange's target
    /// is the instruction's fragments of whole panels.
    pub fn orientation(&self, builder: &KernelBuilder<'_>) -> Result<Option<(usize, bool)>, MapError> {
        let (tables, workitems) =
            (builder.exchange_tables(builder.current(), &self.exchange)?, builder.current().workitems());
        let &[_, width] = &tables.shape[..] else { return Ok(None) };
        let (fragment, lanes) = (self.mma.instruction.fragments[self.side], self.mma.instruction.lanes());
        let (count, k_axis) = (tables.target.len() / workitems, usize::from(first_run(&tables.target).0 == 1));
        let point = |slot: usize| {
            let indices = tables.target[slot].map(|position| [position / width as u64, position % width as u64])?;
            Some([indices[1 - k_axis], indices[k_axis]])
        };
        let is_in_place = |slot: usize| {
            let (workitem, element) = (slot / count, slot % count);
            let [lane, place] = [workitem % lanes, element % fragment.elements()];
            let ([own, k], within) = (point((workitem - lane) * count + element - place)?, fragment.point(lane, place));
            let is_aligned = own % Panel::ROWS == 0 && k % self.mma.instruction.shape()[2] as u64 == 0;
            Some(is_aligned && point(slot)? == [own + within[self.side] as u64, k + within[2] as u64])
        };
        let columns = Panel::of(self.mma.instruction.input).columns;
        let is_whole = (tables.shape[1 - k_axis] as u64).is_multiple_of(Panel::ROWS)
            && (tables.shape[k_axis] as u64).is_multiple_of(columns)
            && (0..tables.target.len()).all(|slot| is_in_place(slot) == Some(true));
        let neighbours = [1, tables.source.len() / workitems].map(|slot| tables.source.get(slot).copied().flatten());
        let step = neighbours.into_iter().flatten().find(|&position| position == 1 || position == width as u64);
        Ok(is_whole
            .then_some((k_axis, columns == Panel::ROWS && step.is_some_and(|step| usize::from(step == 1) != k_axis))))
    }

    /// Whether one ring can serve both.
    fn shares_with(&self, other: &Self, builder: &KernelBuilder<'_>) -> Result<bool, MapError> {
        let (own, its) = (&self.exchange, &other.exchange);
        Ok((self.tile, &own.source, &own.tile) == (other.tile, &its.source, &its.tile)
            && self.orientation(builder)? == other.orientation(builder)?)
    }

    pub fn ring(
        &self,
        builder: &mut KernelBuilder<'_>,
        (name, scalar): (&str, Scalar),
        stages: u64,
    ) -> Result<Ring, TileError> {
        let (k_axis, is_transposed) =
            self.orientation(builder)?.ok_or(TileError::NoPanels(self.mma.instruction.name))?;
        let (tile, program) = (&self.exchange.tile, builder.program_mut());
        let elements = program.static_shape(tile).iter().product::<i128>() as u64;
        let staging = Staging::new(program, (&format!("{name}.tiles"), scalar), elements, stages);
        lay_out(program, [tile[1 - k_axis], tile[k_axis]], (Panel::of(scalar), is_transposed), staging.within);
        Ok(Ring::of_panels(
            staging,
            stages,
            if is_transposed { AccessMode::TransposedPanels } else { AccessMode::Panels },
        ))
    }

    /// Stores the tile to a ring of one stage, and returns its [`view`](Self::view).
    pub fn stage(&self, builder: &mut KernelBuilder<'_>, tile: Value) -> Result<View, TileError> {
        let scalar = builder.type_of(tile).scalar;
        let ring = self.ring(builder, ("staged", scalar), 1)?;
        super::fill(builder, &ring, &self.exchange, tile);
        Ok(self.view(builder, &ring, Iteration::FIRST)?)
    }

    /// Where each fragment starts in an iteration's tile: at the first element of its group's first lane.
    pub fn view(&self, builder: &mut KernelBuilder<'_>, ring: &Ring, at: Iteration) -> Result<View, MapError> {
        let (lanes, elements) = (self.mma.instruction.lanes(), self.mma.instruction.fragments[self.side].elements());
        let (workitems, count) = (builder.current().workitems(), builder.type_of(self.fragments).count);
        let program = builder.program_mut();
        let starts = vec![
            program.add_dim("workitem", Role::Workitem(Axis::X), workitems),
            program.add_dim("fragment", Role::Register, count / elements),
        ];
        let [group, lane, first, element] =
            [("group", workitems / lanes), ("lane", lanes), ("first", workitems), ("element", count)]
                .map(|(name, size)| program.dim(name, size));
        program.tile(starts[0], [group, lane]);
        program.join([group], first, [lanes], 0);
        program.join([starts[1]], element, [elements], 0);
        ring.read_as(program, &self.exchange, starts, [first, element], at)
    }
}
