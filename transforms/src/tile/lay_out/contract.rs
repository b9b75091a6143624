//! A contraction as matrix instructions.
//!
//! Each operand is computed in a layout that suits memory, and exchanged through LDS into the instruction's fragments, a
//! few steps of `k` at a time. In a loop, `pipeline-loops` then moves the first half of that into earlier iterations.

use super::fragments::{self, K, READ};
use super::grouped::{self, Group, Loaded};
use super::layouts::{LayoutId, Layouts, shape};
use crate::schedule::{MatrixTiling, Product};
use ordinate_ir::{
    AccessMode, Deal, Dim, Fragment, Holders, KernelBuilder, Layout, LayoutAxis, MapError, Means, Mma, Program, Scalar,
    Value,
};

pub(super) struct Contraction {
    pub product: Product,
    pub tiling: MatrixTiling,
    /// The layouts that it takes the instruction's `a` and `b` in.
    inputs: [LayoutId; 2],
    pub accumulator: LayoutId,
    /// A layout for storing the result, with the length of the accumulator's own runs.
    pub longer_runs: Option<(u64, LayoutId)>,
}

/// A layout over some abstract axes, each of an extent, as one over the tile's dimensions. Padding holds nothing.
fn on_dims(program: &Program, layout: &Layout, axes: [(usize, u64, &[Dim]); 2]) -> Layout {
    // A tile that needs no padding may have any digits.
    let is_exact = |own: &(usize, u64, &[Dim])| matches!(own.2, &[only] if program.static_size(only) == Some(own.1));
    if axes.iter().all(is_exact) {
        let dim = |axis: LayoutAxis| axes.iter().find(|own| LayoutAxis::Abstract(own.0) == axis).map(|own| own.2[0]);
        return layout.renamed(|axis| dim(axis).map_or(axis, LayoutAxis::Dim)).canonical();
    }
    let deal = |(axis, extent, dims): (usize, u64, &[Dim])| {
        let digits = shape(program, dims).into_iter().map(|(dim, size)| dim.digit(1, size));
        Deal::new([LayoutAxis::Abstract(axis).digit(1, extent)], digits)
    };
    layout.then(&Layout::new(axes.map(deal))).expect("a layout of bits has every digit of its axes")
}

/// The same for some of `m`, `n` and `k`.
fn on_tile(
    program: &Program,
    (product, tiling): (&Product, &MatrixTiling),
    layout: &Layout,
    axes: [usize; 2],
) -> Layout {
    on_dims(program, layout, axes.map(|axis| (axis, tiling.tile[axis], product.dims()[axis])))
}

/// The dimensions of one operand's tile, sorted.
fn operand_dims(product: &Product, side: usize) -> Vec<Dim> {
    let mut dims = [product.dims()[side], product.dims()[K]].concat();
    dims.sort_unstable();
    dims
}

impl Contraction {
    /// `held` gives the layout that an operand already has over these dimensions, if it has one.
    pub fn new(
        program: &Program,
        layouts: &mut Layouts<'_>,
        product: Product,
        tiling: MatrixTiling,
        held: impl Fn(&Layouts<'_>, Value, &[Dim]) -> Option<LayoutId>,
    ) -> Self {
        let both = (&product, &tiling);
        let inputs = [0, 1].map(|side| {
            let operand = &product.operands[side];
            if operand.packed.is_some() {
                return layouts.everywhere();
            }
            let fetch = on_tile(program, both, &fragments::fetch(&tiling, side, operand), [side, K]);
            held(layouts, operand.value, &operand_dims(&product, side))
                .filter(|_| !tiling.is_private[side] || tiling.is_chained)
                .unwrap_or_else(|| layouts.add_fixed("fetch", fetch))
        });
        let bits = fragments::accumulator(&tiling);
        let accumulator = layouts.add_fixed("accumulator", on_tile(program, both, &bits, [0, 1]));
        let longer =
            fragments::with_longer_runs(&bits, tiling.wave_size).filter(|_| !layouts[accumulator].layout.is_ragged());
        let longer_runs = longer.map(|(run, bits)| {
            let id = layouts.add_fixed("store", on_tile(program, both, &bits, [0, 1]));
            layouts[id].near = Some(accumulator);
            (run, id)
        });
        Self { product, tiling, inputs, accumulator, longer_runs }
    }

    /// The values that it takes in its `inputs`. It loads packed ones by itself.
    pub fn operands(&self) -> [Option<(Value, LayoutId)>; 2] {
        [0, 1].map(|side| {
            let own = &self.product.operands[side];
            own.packed.is_none().then_some((own.value, self.inputs[side]))
        })
    }

    /// A private operand, with zeros where its layout holds nothing.
    fn zero_padded(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        own: &Loaded,
    ) -> Result<Value, MapError> {
        let mut value = layouts.widened(builder, own.value, own.layout);
        if crate::analysis::typical_points(builder, self.product.summed.iter().copied()) < self.tiling.tile[K] {
            let held = layouts.holding(builder.program_mut(), own.layout, &[], Holders::All)?;
            let zero = builder.constant(builder.type_of(value).scalar, 0);
            for guard in held.guarded {
                let is_held = builder.valid(ordinate_ir::Path::new(&held.starts, guard));
                value = builder.select(is_held, value, zero);
            }
        }
        Ok(value)
    }

    /// The fragments of a tile for one `read` of LDS. Along `k`, the tile has the elements that hold each `group`.
    fn read(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        (loaded, group): (&Loaded, Group),
        (side, fragment): (usize, Fragment),
        read: u64,
    ) -> Result<Value, MapError> {
        if self.tiling.is_private[side] {
            let (whole, count) = (
                layouts.widened(builder, loaded.value, loaded.layout),
                fragment.elements() * (self.tiling.steps * self.tiling.fragments(side)) as usize,
            );
            let elements =
                Vec::from_iter((0..count).map(|place| builder.extract(whole, read as usize * count + place)));
            return Ok(builder.pack(elements));
        }
        let (tiling, program, [own, summed]) = (&self.tiling, builder.program_mut(), &loaded.dims);
        let axes = [(side, tiling.tile[side], &own[..]), (K, group.held_of(tiling.tile[K]), &summed[..])];
        let target = on_dims(program, &fragments::in_groups(tiling, (side, fragment), group), axes);
        let mut dims = loaded.dims.concat();
        dims.sort_unstable();
        let (tile, reads) = (layouts.tile(program, &dims), tiling.tile[K] / tiling.read_depth());
        let number = (reads > 1).then(|| (READ, program.dim("fragment.read", reads)));
        let ends: Vec<_> = layouts.ends(&tile).into_iter().chain(number).collect();
        let target = target.add_to(program, "fragment", layouts.workitems, &ends, Holders::All).starts;
        number.into_iter().for_each(|(_, number)| _ = program.join([target[0]], number, [0], read));
        let mut exchange = layouts.exchange_to(program, loaded.layout, &tile, &target)?;
        exchange.means = Some(Means::Lds);
        Ok(builder.exchange(exchange, loaded.value))
    }

    /// `sum`, plus the product of the [`operands`](Self::operands), which are in the instruction's order.
    pub fn emit(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        operands: [Option<Value>; 2],
        mut sum: Value,
    ) -> Result<Value, MapError> {
        let (tiling, summed, instruction) = (&self.tiling, &self.product.summed, self.tiling.instruction);
        let (packing, block) = ([0, 1].map(|side| Group::of_factors(instruction, side)), Group::SCALE);
        let (mut factors, mut scales) = (Vec::new(), Vec::new());
        for (side, operand) in self.product.operands.iter().enumerate() {
            let mut load = |view: &_, group: Group| {
                grouped::load(builder, layouts, view, (&operand.own, summed[0]), (group, tiling.widest_vector))
            };
            let dims = [operand.own.clone(), summed.clone()];
            factors.extend(operands[side].map(|value| Loaded { value, layout: self.inputs[side], dims }));
            if let Some(mut view) = operand.packed.clone() {
                view.mode = AccessMode::Bytes;
                factors.push(load(&view, packing[side])?);
            }
            scales.push(operand.scales.as_ref().map(|view| load(view, block)).transpose()?);
            if tiling.is_private[side] {
                let (both, own) = ((&self.product, tiling), &mut factors[side]);
                let wanted = layouts
                    .add_fixed("fetch", on_tile(builder, both, &fragments::fetch(tiling, side, operand), [side, K]));
                let dims = operand_dims(&self.product, side);
                own.value = layouts.rearranged(builder, own.value, [own.layout, wanted], &dims)?;
                own.layout = wanted;
                own.value = self.zero_padded(builder, layouts, own)?;
            }
        }
        let mma = Mma { instruction, steps: tiling.steps as usize };
        for read in 0..tiling.tile[K] / tiling.read_depth() {
            let [a, b] = [0, 1].map(|side| {
                self.read(builder, layouts, (&factors[side], packing[side]), (side, instruction.fragments[side]), read)
            });
            let Some(fragments) = instruction.scales else {
                let [a, b] = [a?, b?].map(|fragment| builder.converted(instruction.input, fragment));
                sum = if instruction.coarse_bits.is_some() {
                    let ty = builder.type_of(sum);
                    let zero = builder.number(ty.scalar, 0.0);
                    let zeros = builder.pack(vec![zero; ty.count]);
                    let part = builder.mma(mma, [a, b, zeros]);
                    builder.add(sum, part)
                } else {
                    builder.mma(mma, [a, b, sum])
                };
                continue;
            };
            let [a_scales, b_scales] = [0, 1].map(|side| match &scales[side] {
                Some(loaded) => self.read(builder, layouts, (loaded, block), (side, fragments[side]), read),
                None => {
                    let one = builder.number(Scalar::E8M0, 1.0);
                    Ok(builder.pack(vec![one; (tiling.fragments(side) * tiling.steps) as usize]))
                }
            });
            sum = builder.scaled_mma(mma, [a?, b?, sum], [a_scales?, b_scales?]);
        }
        Ok(sum)
    }
}
