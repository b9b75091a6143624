//! The loads behind an operand that each lane [widens](crate::schedule::Product::widened), such as packed weights and their scales.
//!
//! They go through LDS as they are, so that asynchronous copies can fetch them far ahead. Several points along the sum may share one
//! element, which then makes that trip only once.

use super::grouped::{self, Group};
use super::layouts::{LayoutId, Layouts, elements};
use crate::Machine;
use crate::analysis::Addresses;
use ordinate_ir::LayoutAxis::{Register, Workitem};
use ordinate_ir::{
    AccessMode, Arithmetic, Deal, Digit, Dim, KernelBuilder, Layout, LayoutAxis, MapError, Means, Program, Scalar,
    Value, View,
};

pub(super) struct RawLoad {
    /// The operand's own dimension, and the one that is summed over.
    dims: [Dim; 2],
    /// The points along that which share an element.
    points: u64,
    widest: u64,
}

impl RawLoad {
    /// `None` unless each of so many workitems can copy whole words of it.
    pub fn new(
        program: &Program,
        view: &View,
        dims: [Dim; 2],
        workitems: u64,
        machine: &Machine,
    ) -> Result<Option<Self>, MapError> {
        let (info, [rows, depth]) =
            (program.buffer(view.buffer), dims.map(|dim| program.static_size(dim).unwrap_or(1)));
        let (mut addresses, mut points) = (Addresses::new(program), if info.is_packed() { 2 } else { 1 });
        if info.is_packed() && !(info.scalar.bits() == 4 && addresses.has_runs(view, dims[1], 2, 1)?) {
            return Ok(None);
        }
        while !info.is_packed() && points < depth && addresses.has_runs(view, dims[1], 2 * points, 0)? {
            points *= 2;
        }
        let has_words = rows * depth / points * info.scalar.bytes() as u64 >= 4 * workitems;
        let widest = machine.vector_elements(info.scalar.bytes()) as u64;
        Ok((has_words && rows.is_power_of_two() && depth.is_power_of_two()).then_some(Self { dims, points, widest }))
    }

    /// The elements of `view` in the layout `id`, unless that is not made of bits.
    pub fn emit(
        &self,
        builder: &mut KernelBuilder<'_>,
        layouts: &mut Layouts<'_>,
        view: &View,
        id: LayoutId,
    ) -> Result<Option<Value>, MapError> {
        let (wanted, [own, k]) = (layouts[id].layout.clone(), self.dims);
        let bits = |dim: Dim, first: u64| {
            (first.ilog2()..builder.static_size(dim).unwrap_or(1).ilog2()).map(move |shift| (dim, 1 << shift))
        };
        let holder = |(dim, stride): (Dim, u64)| {
            Some((wanted.sources_of(LayoutAxis::Dim(dim).digit(stride, 2))?[0], dim, stride))
        };
        let holders: Option<Vec<(Digit, Dim, u64)>> = bits(k, self.points).chain(bits(own, 1)).map(holder).collect();
        let (scalar, half) =
            (builder.buffer(view.buffer).scalar, holder((k, 1)).map(|own| own.0).filter(|own| own.axis == Register));
        let Some(holders) = holders.filter(|_| scalar.bits() >= 8 || half.is_some()) else { return Ok(None) };
        let mut view = view.clone();
        view.mode = if scalar.bits() < 8 { AccessMode::Bytes } else { view.mode };
        let loaded =
            grouped::load(builder, layouts, &view, (&[own], k), (Group { points: self.points, held: 1 }, self.widest))?;
        let (groups, registers) =
            (loaded.dims[1][0], Vec::from_iter(holders.iter().map(|own| own.0).filter(|own| own.axis == Register)));
        let deal = |&(from, dim, stride): &(Digit, Dim, u64)| {
            let from = registers
                .iter()
                .position(|&own| own == from)
                .map_or(Workitem.digit(from.stride, 2), |place| Register.digit(1 << place, 2));
            Deal::new(
                [from],
                [if dim == k {
                    LayoutAxis::Dim(groups).digit(stride / self.points, 2)
                } else {
                    LayoutAxis::Dim(dim).digit(stride, 2)
                }],
            )
        };
        let coarse = layouts.add_fixed("raw", Layout::new(holders.iter().map(deal)));
        let dims = layouts[coarse].dims.clone();
        let mut exchange = layouts.exchange(builder.program_mut(), [loaded.layout, coarse], &dims)?;
        exchange.means = Some(Means::Lds);
        let distinct = builder.exchange(exchange, loaded.value);
        let halves = if scalar.bits() < 8 {
            let four = builder.constant(Scalar::U8, 4);
            [distinct, builder.arithmetic(Arithmetic::Shr, [distinct, four])].map(|own| builder.bitcast(scalar, own))
        } else {
            [distinct; 2]
        };
        let halves = halves.map(|own| elements(builder, own));
        let element = |register: u64| {
            let bit = |digit: &Digit| (register / digit.stride % 2) as usize;
            halves[half.as_ref().map_or(0, bit)]
                [registers.iter().enumerate().map(|(place, digit)| bit(digit) << place).sum::<usize>()]
        };
        Ok(Some(builder.pack(Vec::from_iter((0..wanted.registers()).map(element)))))
    }
}
