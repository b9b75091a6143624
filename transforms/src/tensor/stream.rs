//! StreamK: each workgroup takes an equal span of a product's iterations, wherever that starts and ends.
//!
//! An iteration is one step along `k` of one tile of the result. They are counted with `k` fastest. Here three workgroups share two
//! tiles of six steps. The second has a *segment* in each tile.
//!
//! ```text
//! tile         0 0 0 0 0 0 1 1 1 1 1 1
//! workgroup    0 0 0 0 1 1 1 1 2 2 2 2
//! segment      0 0 0 0 0 0 1 1 0 0 0 0
//! ```
//!
//! One map stores each segment's sums. A second adds up those of each tile, in order, and does whatever follows the product. So no
//! workgroup waits for another. Rows of tiles that fill whole rounds of the GPU are left to an ordinary kernel.

use super::split::{counted, stores};
use super::split_products::{masked_operands, totals};
use crate::analysis::{Definitions, DimSubstitution, contractions, define, own_dims, rebuild};
use crate::schedule::StreamPlan;
use ordinate_ir::{
    Dim, Domains, Expr, KernelBuilder, MapError, Op, OpKind, Path, Program, Step, SumSplit, TensorMap, Term, Value,
};
use rustc_hash::FxHashMap;

/// The most tiles, and steps in each. Their product then leaves an index room in 64 bits.
const MOST_TILES: i128 = 1 << 31;
const MOST_STEPS: i128 = 1 << 24;

/// Some dimensions, counted as one and cut into tiles.
struct Axis {
    members: Vec<Dim>,
    stand_ins: Vec<Dim>,
    whole: Dim,
    number: Dim,
    place: Dim,
    extent: u64,
}

impl Axis {
    fn new(program: &mut Program, name: &str, members: &[Dim], extent: u64) -> Self {
        let ((stand_ins, whole), extent) = (counted(program, members), if members.is_empty() { 1 } else { extent });
        let size = program[whole].size;
        let tiles = program.exprs_mut().terms().of(size).div_ceil(extent).max(1).expr();
        let (number, place) = (program.dim(&format!("{name}.tile"), tiles), program.dim(name, extent));
        program.flatten([number, place], whole);
        Self { members: members.to_vec(), stand_ins, whole, number, place, extent }
    }

    /// The members' indices, counted as one.
    fn index(&self, program: &mut Program) -> Expr {
        let digits = Vec::from_iter(self.members.iter().map(|&dim| (program.index(dim), program[dim].size)));
        let terms = program.exprs_mut().terms();
        digits.into_iter().fold(terms.of(0), |sum, (index, size)| sum * size + index).expr()
    }
}

/// `count`, which a launch is to keep within `most`.
fn capped(program: &mut Program, count: Expr, most: i128) -> Expr {
    let count = program.exprs_mut().terms().of(count);
    let [capped, fits] = [count.min(most), count.le(most)].map(Term::expr);
    if program.exprs().value(fits) != Some(1) {
        program.require_sizes(fits);
    }
    capped
}

/// For the segment and the workgroup that `at` starts with: the tile, the first step there, and the number of steps.
fn locate<'a>(at: &[Term<'a>], [tiles, steps, span]: [Expr; 3]) -> [Term<'a>; 3] {
    let start = at[1] * span;
    let tile = start / steps + at[0];
    let first = (start - tile * steps).max(0);
    [tile, first, ((start + span).min(start.sibling(tiles) * steps) - tile * steps).min(steps) - first]
}

/// The most blocks of this `size` that a run of this `length` reaches into.
fn most_overlapped(length: Term<'_>, size: Expr) -> Term<'_> {
    (length + size - 2) / size + 1
}

struct Spans {
    /// The batch, the rows, the columns and the sum.
    axes: [Axis; 4],
    /// The iterations of a tile, and of a workgroup.
    steps: Expr,
    span: Expr,
    segment: Dim,
    workgroup: Dim,
    /// Counts the iterations of a segment.
    step: Dim,
}

impl Spans {
    fn new(program: &mut Program, plan: &StreamPlan, dims: [&[Dim]; 4]) -> Self {
        let (names, extents) = (["batch", "row", "column", "depth"], [1, plan.tile[0], plan.tile[1], plan.tile[2]]);
        let axes: [Axis; 4] =
            std::array::from_fn(|axis| Axis::new(program, names[axis], dims[axis], extents[axis].into()));
        let numbers = axes.each_ref().map(|axis| axis.number);
        let (counts, tiles) = (numbers.map(|dim| program[dim].size), program.product_of_sizes(&numbers[..3]));
        let (tiles, steps) = (capped(program, tiles, MOST_TILES), capped(program, counts[3], MOST_STEPS));
        let span = (program.exprs_mut().terms().of(tiles) * steps).div_ceil(plan.workgroups);
        let [span, segments, longest] = [span, most_overlapped(span, steps), span.min(steps)].map(Term::expr);
        let [segment, step] = [("segment", segments), ("step", longest)].map(|(name, size)| program.dim(name, size));
        let workgroup = program.dim("stream", plan.workgroups);

        for axis in 0..3 {
            define(program, &[segment, workgroup], numbers[axis], |at| {
                let [tile, _, count] = locate(at, [tiles, steps, span]);
                [counts[axis + 1..3].iter().fold(tile, |rest, &count| rest / count) % counts[axis], count.ge(1)]
            });
        }
        define(program, &[segment, workgroup, step], numbers[3], |at| {
            let [_, first, count] = locate(at, [tiles, steps, span]);
            [(first + at[2]).min(first.sibling(steps) - 1), at[2].lt(count)]
        });
        Self { axes, steps, span, segment, workgroup, step }
    }

    /// For a path that depends on `dims`.
    fn substitution(&self, dims: &[Dim]) -> DimSubstitution {
        let mut own = DimSubstitution { starts: vec![self.segment, self.workgroup], ..Default::default() };
        for (number, axis) in
            self.axes.iter().enumerate().filter(|own| own.1.members.iter().any(|dim| dims.contains(dim)))
        {
            own.starts.extend((number == 3).then_some(self.step).into_iter().chain([axis.place]));
            own.dims.extend(axis.members.iter().copied().zip(axis.stand_ins.iter().copied()));
            own.guarded.push(axis.whole);
        }
        own
    }

    /// The indices in a temporary of segments' sums that hold the `part`th share of an element. They leave it if there is none.
    fn indices(&self, program: &mut Program, part: Dim) -> [Expr; 4] {
        let (indices, part) = ([0, 1, 2].map(|axis| self.axes[axis].index(program)), program.index(part));
        let counts = [0, 1, 2].map(|axis| program[self.axes[axis].number].size);
        let terms = program.exprs_mut().terms();
        let tile = (0..3)
            .fold(terms.of(0), |tile, axis| tile * counts[axis] + terms.of(indices[axis]) / self.axes[axis].extent);
        let tile = tile.min(MOST_TILES);
        let workgroup = tile * self.steps / self.span + part;
        let [row, column] = [1, 2].map(|axis| terms.of(indices[axis]) % self.axes[axis].extent);
        [tile - workgroup * self.span / self.steps, workgroup, row, column].map(Term::expr)
    }
}

/// The map for some of the points of `rows`, counted as one, and the dimension that takes their place.
fn sliced(
    program: &mut Program,
    map: &TensorMap,
    rows: &[Dim],
    [first, count]: [u64; 2],
) -> Result<(TensorMap, Dim), MapError> {
    let ((stand_ins, whole), part) = (counted(program, rows), program.dim("rows", count));
    program.join([part], whole, [1], first);
    let substitution = DimSubstitution {
        dims: rows.iter().copied().zip(stand_ins).collect(),
        starts: vec![part],
        ..Default::default()
    };
    let map = program.build_map(map.name(), |builder| {
        DimSubstitution::default().place_all(builder, map, |builder, op, operands| {
            let mut op = op.clone();
            if let OpKind::Contract(_, hints) = &mut op.kind {
                hints.split = Some(SumSplit::NONE);
            }
            let is_along = op.kind.starts().iter().any(|dim| rows.contains(dim));
            let own = if is_along { &substitution } else { &DimSubstitution::default() };
            own.place(builder, &op, operands).map(Some)
        })
    })?;
    Ok((map, part))
}

/// Appends the maps that stand for one with contractions.
pub(super) fn stream(program: &mut Program, mut map: TensorMap, plan: &StreamPlan) -> Result<(), MapError> {
    let mut rows = plan.dims[0].clone();
    if let Some([whole, rest]) = plan.rows {
        let head = sliced(program, &map, &rows, [0, whole])?.0;
        program.push(Step::Map(head));
        let tail = sliced(program, &map, &rows, [whole, rest])?;
        (map, rows) = (tail.0, vec![tail.1]);
    }
    let (products, domains) = (Vec::from_iter(contractions(map.body())), Domains::new(program, map.body()));
    let mut batch = Vec::from_iter(products.iter().flat_map(|op| domains[op.results[0]].iter().copied()));
    batch.retain(|dim| !rows.contains(dim) && !plan.dims[1].contains(dim));
    batch.sort_unstable();
    batch.dedup();
    let spans = Spans::new(program, plan, [&batch, &rows, &plan.dims[1], &plan.dims[2]]);
    let ([_, row, column, depth], definitions) = (&spans.axes, Definitions::new(&map.body().body));
    let order = if plan.are_rows_fastest { [0, 1, 3, 2] } else { [0, 1, 2, 3] };
    let stored = order.map(|axis| [spans.segment, spans.workgroup, row.place, column.place][axis]);
    let mut temp = |op: &&Op| {
        let (shape, scalar) = (stored.map(|dim| program[dim].size), map.type_of(op.results[0]).scalar);
        (op.results[0], program.temp(&format!("{}.partial", map.name()), scalar, shape))
    };
    let temps: FxHashMap<Value, _> = products.iter().map(&mut temp).collect();

    let segments = program.build_map(&format!("{}.segments", map.name()), |builder| {
        let place = |builder: &mut KernelBuilder<'_>, op: &Op, operands: &[Value]| {
            op.kind.path().map(|path| spans.substitution(&path.from).place(builder, op, operands)).transpose()
        };
        let operands = definitions.upstream(products.iter().flat_map(|op| op.operands.iter().copied()), |_| true);
        let values = DimSubstitution::default().place_ops(builder, operands, place)?;
        let inside = Path::new([spans.segment, spans.workgroup, spans.step, depth.place], depth.whole);
        let values = masked_operands(builder, &map, (&depth.members, &inside), values);
        for op in &products {
            let mut operands = [0, 1].map(|side| op.operands[side]);
            if own_dims(op, &domains) != own_dims(products[0], &domains) {
                operands.reverse();
            }
            let sums =
                builder.contract(operands.map(|operand| values[&operand]), [spans.step, depth.place], plan.hints);
            let all = builder.program_mut().separate_view(temps[&op.results[0]], stored);
            // A segment with no steps stores nothing. At run-time sizes that guard is beyond the prover.
            let guarded = Vec::from_iter(builder.exprs().value(spans.span).map(|_| row.number));
            let view = DimSubstitution { starts: stored.to_vec(), guarded, ..Default::default() }
                .view(builder.program_mut(), &all)?;
            builder.store(view, sums);
        }
        Ok::<_, MapError>(())
    })?;
    program.push(Step::Map(segments));

    let parts = most_overlapped(program.exprs_mut().terms().of(spans.steps), spans.span);
    let parts = parts.min(plan.workgroups).expr();
    let part = program.dim("part", parts);
    let (indices, dims) = (spans.indices(program, part), [&[part], &batch[..], &rows, &plan.dims[1]].concat());
    let indices = order.map(|axis| indices[axis]);
    let views = FxHashMap::from_iter(
        products.iter().map(|op| (op.results[0], program.indexed(temps[&op.results[0]], &dims, &indices, true))),
    );
    let rest = rebuild(program, &map, &stores(&map), |value| views.contains_key(&value), totals(&views, part))?;
    program.push(Step::Map(rest));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prove::proves;
    use ordinate_ir::{Exprs, Interval};

    #[test]
    fn spans_of_any_length_cover_each_iteration_once() {
        let mut exprs = Exprs::default();
        let [tiles, steps, span] = [("tiles", MOST_TILES), ("steps", MOST_STEPS), ("span", MOST_TILES * MOST_STEPS)]
            .map(|(name, most)| exprs.variable(name, Interval::new(1, most)));
        let free = ["tile", "k", "segment", "workgroup", "step"]
            .map(|name| exprs.variable(name, Interval::new(0, MOST_TILES)));
        let terms = exprs.terms();
        let ([tile, k, segment, workgroup, step], sizes) = (free.map(|own| terms.of(own)), [tiles, steps, span]);

        // Some workgroup has each iteration,
        let owner = (tile * steps + k) / span;
        let own_segment = tile - owner * span / steps;
        let [reached, first, count] = locate(&[own_segment, owner], sizes);
        let exists = [
            reached.le(tile),
            reached.ge(tile),
            first.le(k),
            k.lt(first + count),
            own_segment.ge(0),
            own_segment.lt(most_overlapped(terms.of(span), steps)),
            (owner * span).lt(terms.of(tiles) * steps),
        ]
        .map(|claim| tile.lt(tiles).select(k.lt(steps).select(claim, 1), 1).expr());
        // and none has any outside its span, or past a tile's end.
        let [reached, first, count] = locate(&[segment, workgroup], sizes);
        let iteration = reached * steps + first + step;
        let is_only = [
            iteration.ge(workgroup * span),
            iteration.lt(workgroup * span + span),
            (first + step).lt(steps),
            reached.lt(tiles),
            step.lt(terms.of(span).min(steps)),
        ]
        .map(|claim| step.lt(count).select(claim, 1).expr());
        let is_false = step.lt(count).select(iteration.lt(workgroup * span + span - 1), 1).expr();
        for (number, claim) in exists.into_iter().chain(is_only).enumerate() {
            assert!(proves(&exprs, claim), "{number}");
        }
        assert!(!proves(&exprs, is_false));
    }
}
