//! The layouts of one kernel, their places in the coordinate graph, and the way from one to another.

use crate::analysis::{DimSubstitution, through_bytes};
use indexmap::IndexMap;
use ordinate_ir::{
    Digit, Dim, Exchange, Holders, KernelBuilder, Layout, LayoutAxis, MapError, Means, Program, Relabel, Role, Value,
};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct LayoutId(usize);

#[derive(Clone)]
pub(super) struct LayoutInfo<'k> {
    pub layout: Layout,
    /// The dimensions that it gives indices for, sorted.
    pub dims: Vec<Dim>,
    /// Whether an author or an instruction chose it, so that accesses use it even where they are not coalesced.
    pub is_fixed: bool,
    /// A layout that it differs from only within each wave.
    pub near: Option<LayoutId>,
    /// One that it is to be reached from through LDS.
    pub staged_from: Option<LayoutId>,
    /// What its dimensions in the graph are called.
    name: &'static str,
    /// The `relabel`s that follow it, in order, each with its result.
    relabels: Vec<(Value, &'k Relabel)>,
}

pub(super) struct Layouts<'k> {
    pub workitems: u64,
    /// The dimensions that layouts lead into, for the kernel's own.
    stand_ins: FxHashMap<Dim, Dim>,
    /// By canonical form and relabels.
    all: IndexMap<(Layout, Vec<Value>), LayoutInfo<'k>>,
    in_graph: FxHashMap<(LayoutId, Vec<Dim>, Holders), DimSubstitution>,
    /// The tile of a value that varies along nothing.
    point: Option<Dim>,
}

impl<'k> std::ops::Index<LayoutId> for Layouts<'k> {
    type Output = LayoutInfo<'k>;

    fn index(&self, id: LayoutId) -> &LayoutInfo<'k> {
        &self.all[id.0]
    }
}

impl std::ops::IndexMut<LayoutId> for Layouts<'_> {
    fn index_mut(&mut self, id: LayoutId) -> &mut Self::Output {
        &mut self.all[id.0]
    }
}

/// The elements of a value, one by one.
pub(super) fn elements(builder: &mut KernelBuilder<'_>, value: Value) -> Vec<Value> {
    (0..builder.type_of(value).count).map(|index| builder.extract(value, index)).collect()
}

/// Dimensions with their sizes, as the axes of a layout.
pub(super) fn shape(program: &Program, dims: &[Dim]) -> Vec<(LayoutAxis, u64)> {
    dims.iter().map(|&dim| (LayoutAxis::Dim(dim), program.static_size(dim).unwrap_or(1))).collect()
}

/// `digits`, slowest first, less one that lies within one of them.
pub(super) fn without(digits: impl IntoIterator<Item = Digit>, cut: Option<Digit>) -> Vec<Digit> {
    let around = |own: Digit| match cut
        .filter(|cut| cut.axis == own.axis && (own.stride..own.end()).contains(&cut.stride))
    {
        Some(cut) => {
            vec![own.axis.digit(cut.end(), own.end() / cut.end()), own.axis.digit(own.stride, cut.stride / own.stride)]
        }
        None => vec![own],
    };
    digits.into_iter().flat_map(around).collect()
}

impl<'k> Layouts<'k> {
    pub fn new(workitems: u64, stand_ins: FxHashMap<Dim, Dim>) -> Self {
        Self { workitems, stand_ins, all: IndexMap::new(), in_graph: FxHashMap::default(), point: None }
    }

    fn intern(&mut self, info: LayoutInfo<'k>) -> LayoutId {
        let entry = self.all.entry((info.layout.canonical(), info.relabels.iter().map(|own| own.0).collect()));
        let id = LayoutId(entry.index());
        entry.or_insert(info);
        id
    }

    pub fn add(&mut self, name: &'static str, layout: Layout) -> LayoutId {
        self.intern(LayoutInfo {
            dims: layout.dims(),
            layout,
            is_fixed: false,
            near: None,
            staged_from: None,
            name,
            relabels: Vec::new(),
        })
    }

    pub fn add_fixed(&mut self, name: &'static str, layout: Layout) -> LayoutId {
        let id = self.add(name, layout);
        self[id].is_fixed = true;
        id
    }

    /// The layout in which every workitem holds the one point.
    pub fn everywhere(&mut self) -> LayoutId {
        self.add("scalar", Layout::default())
    }

    /// The layout in which a `relabel`'s operand gives its `result` in `id`.
    pub fn relabelled(&mut self, program: &Program, id: LayoutId, result: Value, relabel: &'k Relabel) -> LayoutId {
        let mut info = LayoutInfo { is_fixed: true, near: None, staged_from: None, ..self[id].clone() };
        info.relabels.push((result, relabel));
        info.dims.extend(relabel.axes.iter().filter(|&&axis| program.static_size(axis) != Some(1)));
        info.dims.sort_unstable();
        info.dims.dedup();
        self.intern(info)
    }

    pub fn most_registers(&self) -> u64 {
        self.all.values().map(|info| info.layout.registers()).max().unwrap_or(1)
    }

    fn stand_in(&self, dim: Dim) -> Dim {
        self.stand_ins.get(&dim).copied().unwrap_or(dim)
    }

    /// Each of `dims` as an axis, with the dimension that a layout must lead into for it.
    pub fn ends(&self, dims: &[Dim]) -> Vec<(LayoutAxis, Dim)> {
        dims.iter().map(|&dim| (LayoutAxis::Dim(dim), self.stand_in(dim))).collect()
    }

    fn add_to_graph(
        &self,
        program: &mut Program,
        id: LayoutId,
        dims: &[Dim],
        holders: Holders,
    ) -> Result<DimSubstitution, MapError> {
        let LayoutInfo { layout, name, relabels, .. } = &self[id];
        let mut own = DimSubstitution::default();
        if relabels.is_empty() {
            let added = layout.add_to(program, name, self.workitems, &self.ends(dims), holders);
            (own.starts, own.guarded) = (added.starts, added.guards);
        } else {
            // The relabels start from dimensions of their own, since they end at the tile's.
            own.dims = layout.dims().into_iter().chain(self.point).map(|dim| (dim, program.dim_like(dim))).collect();
            let mut ends: Vec<_> = own.dims.iter().map(|(&dim, &fresh)| (LayoutAxis::Dim(dim), fresh)).collect();
            ends.sort_unstable();
            own.starts = layout.add_to(program, name, self.workitems, &ends, holders).starts;
            for (_, relabel) in relabels {
                let [_, ends] = own.follow(program, &relabel.from, &relabel.to)?;
                own.dims.extend(relabel.axes.iter().copied().zip(ends));
            }
            dims.iter().for_each(|&dim| _ = program.pass_through(own.dims[&dim], self.stand_in(dim)));
        }
        own.dims = dims.iter().map(|&dim| (dim, self.stand_in(dim))).collect();
        Ok(own)
    }

    fn has_copies(&self, id: LayoutId, dims: &[Dim]) -> bool {
        let digits = self[id].layout.deals().iter().flat_map(|deal| &deal.from);
        let dealt: u64 = digits.filter(|digit| digit.axis == LayoutAxis::Workitem).map(|digit| digit.size).product();
        dealt < self.workitems || self[id].dims.iter().any(|dim| !dims.contains(dim))
    }

    /// What gives indices to `dims` in a layout. It is guarded wherever a place holds nothing.
    pub fn holding(
        &mut self,
        program: &mut Program,
        id: LayoutId,
        dims: &[Dim],
        holders: Holders,
    ) -> Result<DimSubstitution, MapError> {
        let holders = if self.has_copies(id, dims) { holders } else { Holders::All };
        let is_whole = holders == Holders::All && dims.iter().all(|dim| self[id].dims.contains(dim));
        let key = (id, if is_whole { self[id].dims.clone() } else { dims.to_vec() }, holders);
        if !self.in_graph.contains_key(&key) {
            let added = self.add_to_graph(program, id, &key.1, holders)?;
            self.in_graph.insert(key.clone(), added);
        }
        Ok(self.in_graph[&key].clone())
    }

    /// Like [`holding`](Self::holding), without the guards: a load may read what no one needs.
    pub fn reading(&mut self, program: &mut Program, id: LayoutId) -> Result<DimSubstitution, MapError> {
        Ok(DimSubstitution { guarded: Vec::new(), ..self.holding(program, id, &[], Holders::All)? })
    }

    /// A value that is the same everywhere has one element, and some operations need all of them.
    pub fn widened(&self, builder: &mut KernelBuilder<'_>, value: Value, id: LayoutId) -> Value {
        let count = self[id].layout.registers() as usize;
        if builder.type_of(value).count == count { value } else { builder.pack(vec![value; count]) }
    }

    /// The tile of an exchange over `dims`, which cannot be empty.
    pub fn tile(&mut self, program: &mut Program, dims: &[Dim]) -> Vec<Dim> {
        if dims.is_empty() { vec![*self.point.get_or_insert_with(|| program.dim("point", 1))] } else { dims.to_vec() }
    }

    /// The exchange, from the layout `from` to `target`, over a [`tile`](Self::tile).
    pub fn exchange_to(
        &mut self,
        program: &mut Program,
        from: LayoutId,
        tile: &[Dim],
        target: &[Dim],
    ) -> Result<Exchange, MapError> {
        let source = self.holding(program, from, tile, Holders::First)?.starts;
        Ok(Exchange::new(Vec::from_iter(tile.iter().map(|&dim| self.stand_in(dim))), source, target))
    }

    pub fn exchange(
        &mut self,
        program: &mut Program,
        [from, to]: [LayoutId; 2],
        dims: &[Dim],
    ) -> Result<Exchange, MapError> {
        let tile = self.tile(program, dims);
        let target = self.holding(program, to, &tile, Holders::All)?.starts;
        let mut exchange = self.exchange_to(program, from, &tile, &target)?;
        let means = [(self[to].near, Means::Lanes), (self[to].staged_from, Means::Lds)];
        exchange.means = means.into_iter().find(|own| own.0 == Some(from)).map(|own| own.1);
        Ok(exchange)
    }

    /// A scalar that every workitem holds, in a form that the verifier can see is the same in all.
    pub fn uniform(&mut self, builder: &mut KernelBuilder<'_>, value: Value) -> Result<Value, MapError> {
        let (program, everywhere) = (builder.program_mut(), self.everywhere());
        let (tile, only) = (self.tile(program, &[]), program.add_dim("only", Role::Register, 1));
        program.pass_through(only, tile[0]);
        let mut exchange = self.exchange_to(program, everywhere, &tile, &[only])?;
        // The verifier cannot see that shuffles give every lane the same.
        exchange.means = Some(Means::Lds);
        Ok(through_bytes(builder, value, |builder, value| builder.exchange(exchange, value)))
    }

    /// `value`, which only the first holder of each point of `dims` has, in all its holders.
    pub fn shared(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        value: Value,
        id: LayoutId,
        dims: &[Dim],
    ) -> Result<Value, MapError> {
        if !self.has_copies(id, dims) {
            return Ok(value);
        }
        let exchange = self.exchange(builder.program_mut(), [id, id], dims)?;
        Ok(builder.exchange(exchange, value))
    }

    /// For each register of `to`, the register of `from` in which each workitem already has that point of `dims`.
    fn own_registers(&self, program: &Program, [from, to]: [LayoutId; 2], dims: &[Dim]) -> Option<Vec<usize>> {
        let [held, wanted] = [from, to].map(|id| self[id].layout.table(&shape(program, dims), self.workitems));
        let [held, wanted] =
            [&held, &wanted].map(|table| Vec::from_iter(table.chunks(table.len() / self.workitems as usize)));
        let serves = |source: usize, target: usize| {
            held.iter().zip(&wanted).all(|(held, wanted)| wanted[target].is_none() || wanted[target] == held[source])
        };
        (0..wanted[0].len()).map(|target| (0..held[0].len()).find(|&source| serves(source, target))).collect()
    }

    /// `value`, which varies along `dims`, in another layout.
    pub fn convert(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        value: Value,
        ids: [LayoutId; 2],
        dims: &[Dim],
    ) -> Result<Value, MapError> {
        // An exchange would take each point from its first holder, though others may have it too.
        self.moved(builder, value, ids, dims, self.has_copies(ids[0], dims))
    }

    /// The same, for layouts that are likely to differ only in the order of their registers.
    pub fn rearranged(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        value: Value,
        ids: [LayoutId; 2],
        dims: &[Dim],
    ) -> Result<Value, MapError> {
        self.moved(builder, value, ids, dims, true)
    }

    fn moved(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        value: Value,
        ids: [LayoutId; 2],
        dims: &[Dim],
        may_be_own: bool,
    ) -> Result<Value, MapError> {
        let [from, to] = ids;
        if from == to || self[from].layout.deals().is_empty() {
            return Ok(value);
        }
        let value = self.widened(builder, value, from);
        if self[to].relabels.is_empty()
            && may_be_own
            && let Some(registers) = self.own_registers(builder, ids, dims)
        {
            let held = elements(builder, value);
            return Ok(builder.pack(Vec::from_iter(registers.into_iter().map(|register| held[register]))));
        }
        let exchange = self.exchange(builder.program_mut(), ids, dims)?;
        Ok(through_bytes(builder, value, |builder, value| builder.exchange(exchange, value)))
    }
}
