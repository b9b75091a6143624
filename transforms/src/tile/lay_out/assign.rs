//! Deciding which layouts each value is computed in, and where one becomes another.
//!
//! A forward pass gives layouts to the anchors, which have their own, and to the stores. A backward pass then asks for each
//! operand in the layout of its user.

use super::coalescing::{blocked, blocked_like, memory_order, pairs, run_bytes, vector_width};
use super::contract::Contraction;
use super::dft::{Share, Stockham};
use super::layouts::{LayoutId, Layouts};
use super::raw::RawLoad;
use super::reduce::{self, TileReduction};
use super::scan::TileScan;
use crate::Machine;
use crate::analysis::{Definitions, MemoryTraffic, Traffic, batch_dims, scanned_dims, summed_dims, typical_points};
use crate::schedule::{MatrixTiling, Product, TileError, Workload, crossing, dfts, staged_loads};
use indexmap::IndexSet;
use ordinate_ir::{Block, Dim, Domains, Kernel, LayoutAxis, MapError, Op, OpKind, Program, Value};
use rustc_hash::FxHashMap;

/// An operation whose algorithm fixes its layouts.
pub(super) enum Anchor {
    Dft(Stockham),
    Contract(Box<Contraction>),
    Reduce(TileReduction),
    Scan(TileScan),
}

/// What lies upstream of a value, with no `relabel` on the way.
#[derive(Clone, Default)]
struct Upstream<'k> {
    /// The layouts of anchors, the latest first, each with the anchor's result.
    layouts: Vec<(Value, LayoutId)>,
    /// The first load that it is computed from.
    load: Option<&'k Traffic>,
    /// Whether it is computed from an anchor, a `relabel` or a loop. If not, it can be recomputed in any layout.
    is_anchored: bool,
    /// Whether workitems have combined their own parts for it. The verifier then cannot see that they agree on a scalar.
    is_combined: bool,
    /// The layout that all its varying operands are pinned to, if there is one. It is then computed there.
    pinned: Option<LayoutId>,
}

/// Identifies an operation, which may have no result.
pub(super) type OpId = *const Op;

pub(super) struct Assignment<'k> {
    pub layouts: Layouts<'k>,
    pub domains: &'k Domains,
    pub anchors: FxHashMap<Value, Anchor>,
    /// The one layout that an anchor's result, a pinned value or a carried one is made in.
    pub homes: FxHashMap<Value, LayoutId>,
    pub stores: FxHashMap<OpId, LayoutId>,
    /// By the results of their loads, each with the layout that it serves.
    pub raw: FxHashMap<Value, (RawLoad, LayoutId)>,
    /// The rows and the columns of those that a bulk copy makes.
    pub bulk_stores: FxHashMap<OpId, [Dim; 2]>,
    /// For both accesses of each [pair](pairs), the lower and the upper.
    pub pairs: FxHashMap<OpId, [&'k Op; 2]>,
    /// The layouts that each value is computed in.
    pub computed: FxHashMap<Value, IndexSet<LayoutId>>,
    /// From those to the others that it is wanted in.
    pub conversions: FxHashMap<Value, Vec<[LayoutId; 2]>>,
    upstream: FxHashMap<Value, Upstream<'k>>,
}

struct Assigner<'k, 'p> {
    program: &'p Program,
    body: &'k Kernel,
    traffic: &'k MemoryTraffic,
    machine: &'p Machine,
    dfts: Vec<(Value, Dim)>,
    /// The digit that told the workgroups of a cluster apart after the latest of those.
    member: Option<ordinate_ir::Digit>,
    /// The loads that go through LDS, for a producer to make.
    staged: Vec<Value>,
    wanted: FxHashMap<Value, IndexSet<LayoutId>>,
    /// A coalesced layout to compute a value in, where it is wanted in another.
    detours: FxHashMap<(Value, LayoutId), LayoutId>,
    done: Assignment<'k>,
}

impl<'k> Assignment<'k> {
    pub fn new(
        program: &Program,
        (body, domains, traffic): (&'k Kernel, &'k Domains, &'k MemoryTraffic),
        layouts: Layouts<'k>,
        machine: &Machine,
    ) -> Result<Self, TileError> {
        let (anchors, homes, raw, stores, bulk_stores, pairs, computed, conversions, upstream) = Default::default();
        let done =
            Self { layouts, domains, anchors, homes, raw, stores, bulk_stores, pairs, computed, conversions, upstream };
        let (wanted, detours) = Default::default();
        let mut assigner = Assigner {
            program,
            body,
            traffic,
            machine,
            dfts: dfts(program, body),
            member: None,
            staged: staged_loads(program, (body, domains), machine)?,
            wanted,
            detours,
            done,
        };
        // A carried value has its layout only once its loop has been seen.
        for _ in 0..=usize::from(body.body.ops.iter().any(|op| !op.kind.blocks().is_empty())) {
            assigner.forward(&body.body, false)?;
        }
        assigner.backward(&body.body)?;
        Ok(assigner.done)
    }

    pub fn is_combined(&self, value: Value) -> bool {
        self.upstream[&value].is_combined
    }
}

/// The latest layout upstream that is over just these dimensions.
fn inherited(layouts: &Layouts<'_>, upstream: &Upstream<'_>, dims: &[Dim]) -> Option<(Value, LayoutId)> {
    upstream.layouts.iter().copied().find(|own| layouts[own.1].dims == dims)
}

impl<'k> Assigner<'k, '_> {
    fn joined(&self, values: &[Value]) -> Upstream<'k> {
        let mut all = Upstream::default();
        for own in values.iter().map(|value| &self.done.upstream[value]) {
            all.layouts.extend(&own.layouts);
            all.is_combined |= own.is_combined;
            (all.load, all.is_anchored) = (all.load.or(own.load), all.is_anchored || own.is_anchored);
        }
        all.layouts.sort_by_key(|own| std::cmp::Reverse(own.0));
        let mut seen = IndexSet::new();
        all.layouts.retain(|own| seen.insert(&self.done.layouts[own.1].dims));
        all
    }

    fn common_pin(&self, values: &[Value]) -> Option<LayoutId> {
        let varying = values.iter().filter(|&&value| !self.done.domains[value].is_empty());
        varying.map(|value| self.done.upstream[value].pinned).reduce(|a, b| a.filter(|_| a == b))?
    }

    /// The layout over `dims` that suits `traffic`. Beside a DFT, whose lanes take single points, it has no vectors.
    fn coalesced(&mut self, name: &'static str, dims: &[Dim], traffic: Option<&Traffic>) -> Result<LayoutId, MapError> {
        let (order, workitems) = (memory_order(dims, traffic), self.done.layouts.workitems);
        let each =
            if self.dfts.is_empty() { typical_points(self.program, dims.iter().copied()) / workitems } else { 1 };
        let vector = vector_width(self.program, &order, traffic, each, self.machine)?;
        Ok(self.done.layouts.add(name, blocked(self.program, &order, workitems, vector)))
    }

    /// `id`, unless its lanes would scatter over memory where those of another layout would not.
    fn or_coalesced(&mut self, id: LayoutId, dims: &[Dim], traffic: Option<&Traffic>) -> Result<LayoutId, MapError> {
        let Some(own) = traffic.filter(|_| !self.done.layouts[id].is_fixed) else { return Ok(id) };
        let best = blocked(self.program, &memory_order(dims, traffic), self.done.layouts.workitems.max(2), 1);
        let run = run_bytes(&self.done.layouts[id].layout, own);
        // Lanes that all read one element are served by one access.
        let is_broadcast = self.done.layouts[id].dims != dims && self.dfts.is_empty();
        if Workload::is_poorly_coalesced(run) && run_bytes(&best, own) > run && !is_broadcast {
            let (name, layouts) = (if own.is_write { "store" } else { "load" }, &mut self.done.layouts);
            let counts = [layouts.workitems, self.body.across.into()];
            let local = blocked_like(self.program, &memory_order(dims, traffic), &layouts[id].layout, counts);
            match local.filter(|local| !Workload::is_poorly_coalesced(run_bytes(local, own))) {
                Some(local) => Ok(layouts.add(name, local)),
                None => self.coalesced(name, dims, traffic),
            }
        } else {
            Ok(id)
        }
    }

    /// How a DFT is shared among a cluster, so that data cross it as seldom as they can. `None` if no size divides.
    fn share(&mut self, result: Value, (axis, radices): (Dim, &[u64]), dims: &[Dim]) -> Option<Share> {
        let workgroups = Some(u64::from(self.body.across)).filter(|&count| count > 1)?;
        let top = |dim: Dim| {
            let size = self.program.static_size(dim).filter(|size| dim != axis && size.is_multiple_of(workgroups))?;
            Some(LayoutAxis::Dim(dim).digit(size / workgroups, workgroups))
        };
        let kept = self.member.filter(|&own| dims.iter().any(|&dim| top(dim) == Some(own)));
        // Of the others, the one that is needed whole last. Among equals, the slowest in memory leaves the longest runs.
        let later = || self.dfts.iter().skip_while(|own| own.0 != result);
        let unused_for = |dim: Dim| later().take_while(|own| own.1 != dim).count();
        let other = || dims.iter().rev().filter_map(|&dim| Some((top(dim)?, unused_for(dim)))).max_by_key(|own| own.1);
        if let Some(digit) = kept.or_else(|| other().map(|own| own.0)) {
            self.member = Some(digit);
            return Some(Share::Whole(digit));
        }
        let columns = self.member.filter(|own| own.axis == LayoutAxis::Dim(axis)).map(ordinate_ir::Digit::end);
        let stage = crossing(radices, workgroups, columns)?;
        let rows: u64 = radices[..stage].iter().product();
        self.member = Some(LayoutAxis::Dim(axis).digit(rows / workgroups, workgroups));
        Some(Share::Crossing { workgroups, stage })
    }

    /// Neighbouring lanes follow the loads through memory. In the kernel's last stage they follow the stores.
    fn stockham(&mut self, result: Value, dft: (ordinate_ir::DftDirection, Dim, &[u64])) -> Stockham {
        let (program, dims) = (self.program, &self.done.domains[result]);
        let workitems = self.done.layouts.workitems / u64::from(self.body.across);
        let divides = |dim: &Dim| {
            dims.contains(dim) && program.static_size(*dim).is_some_and(|size| workitems.is_multiple_of(size))
        };
        let batch = batch_dims(program, self.body, self.done.domains).into_iter().find(divides);
        let mut others = memory_order(dims, self.traffic.heaviest(false));
        others.retain(|&dim| Some(dim) != batch);
        let share = self.share(result, (dft.1, dft.2), &others);
        let is_last = |stage: usize| {
            self.dfts.last().is_some_and(|last| last.0 == result)
                && stage + 1 == dft.2.len()
                && stage + self.dfts.len() > 1
        };
        let dims: Vec<Dim> = batch.into_iter().chain(dims.iter().copied().filter(|&dim| Some(dim) != batch)).collect();
        Stockham::new(program, &mut self.done.layouts, dft, (batch, share), |stage| {
            memory_order(&dims, self.traffic.heaviest(is_last(stage)))
        })
    }

    fn reduction(
        &mut self,
        op: &Op,
        combine: ordinate_ir::Arithmetic,
        upstream: &Upstream<'k>,
    ) -> Result<TileReduction, MapError> {
        let (over, kept, layouts) =
            (summed_dims(self.program, op), &self.done.domains[op.results[0]], &mut self.done.layouts);
        let mut dims = [&over[..], kept].concat();
        dims.sort_unstable();
        let held =
            inherited(layouts, upstream, &dims).filter(|own| reduce::separate(&layouts[own.1].layout, &over).is_some());
        let input = match held {
            Some((_, id)) => id,
            None => layouts.add(
                "reduce",
                reduce::layout_for(self.program, [&over, kept], upstream.load, layouts.workitems, self.machine)?,
            ),
        };
        Ok(TileReduction::new(layouts, combine, &over, input, self.machine))
    }

    fn store_layout(&mut self, op: &Op, upstream: &Upstream<'k>) -> Result<LayoutId, MapError> {
        let dims = self.done.domains.of_op(self.program, op);
        let traffic = op.kind.view().and_then(|view| self.traffic.of(view.buffer, op.results.is_empty()));
        let Some((_, id)) = inherited(&self.done.layouts, upstream, &dims) else {
            return self.coalesced("store", &dims, traffic);
        };
        if let Some(dims) = super::bulk::stored_dims(self.program, (self.body, &self.done), (op, id), self.machine) {
            self.done.bulk_stores.insert(op as OpId, dims);
            return Ok(id);
        }
        let longer = self.done.anchors.values().find_map(|anchor| match anchor {
            Anchor::Contract(own) if own.accumulator == id => own.longer_runs,
            _ => None,
        });
        match longer.zip(traffic) {
            // Stores of single words would each fill half a sector.
            Some(((run, longer), traffic)) if run * traffic.element_bytes <= 4 => Ok(longer),
            _ => self.or_coalesced(id, &dims, traffic),
        }
    }

    fn find_raw_loads(&mut self, block: &Block, contraction: &Contraction) -> Result<(), MapError> {
        let (Some((operand, id)), [&[own], _, &[k]]) = (contraction.operands()[0], contraction.product.dims()) else {
            return Ok(());
        };
        for op in Definitions::new(block).upstream([operand], |op| op.kind.is_elementwise()) {
            if let (OpKind::Load(view), true) =
                (&op.kind, op.operands.is_empty() && self.done.domains[op.results[0]].len() == 2)
            {
                let raw = RawLoad::new(self.program, view, [own, k], self.done.layouts.workitems, self.machine)?;
                self.done.raw.extend(raw.map(|raw| (op.results[0], (raw, id))));
            }
        }
        Ok(())
    }

    fn forward_loop(&mut self, op: &'k Op, body: &'k Block, is_async: bool) -> Result<(), TileError> {
        for (&carried, first) in body.parameters.iter().zip(&op.operands) {
            let own = Upstream { is_anchored: true, pinned: None, ..self.done.upstream[first].clone() };
            self.done.upstream.entry(carried).or_insert(own);
        }
        self.forward(body, is_async)?;
        let is_combined = op.operands.iter().chain(&body.yields).any(|own| self.done.upstream[own].is_combined);
        for (place, &carried) in body.parameters.iter().enumerate() {
            let (mut own, dims) = (self.joined(&[body.yields[place], carried]), &self.done.domains[carried]);
            let held = inherited(&self.done.layouts, &own, dims).map(|own| own.1);
            let home = match self.done.homes.get(&carried).copied().or(held) {
                Some(known) => known,
                None => self.coalesced("carried", dims, own.load)?,
            };
            own.layouts = vec![(op.results[place], home)];
            own.is_combined = is_combined;
            for value in [carried, op.results[place]] {
                self.done.homes.insert(value, home);
                self.done.upstream.insert(value, own.clone());
            }
        }
        Ok(())
    }

    /// `is_async` says whether the block is the body of an `async` loop.
    fn forward(&mut self, block: &'k Block, is_async: bool) -> Result<(), TileError> {
        for pair in pairs(self.program, block, self.done.domains)? {
            let pair = pair.map(|number| &block.ops[number]);
            self.done.pairs.extend(pair.map(|op| (op as OpId, pair)));
        }
        for op in &block.ops {
            let mut own = self.joined(&op.operands);
            let (home, anchor) = match &op.kind {
                OpKind::For(head, body) => {
                    self.forward_loop(op, body, head.is_async)?;
                    continue;
                }
                OpKind::Store(_) => {
                    let lower = self
                        .done
                        .pairs
                        .get(&(op as OpId))
                        .filter(|pair| std::ptr::eq(pair[1], op))
                        .map(|pair| pair[0] as OpId);
                    let id = match lower {
                        Some(lower) => self.done.stores[&lower],
                        None => self.store_layout(op, &own)?,
                    };
                    self.done.stores.insert(op as OpId, id);
                    continue;
                }
                OpKind::Load(view) => {
                    own.load = self.traffic.of(view.buffer, false);
                    (None, None)
                }
                OpKind::Relabel(_) => {
                    own = Upstream { is_anchored: true, is_combined: true, ..Upstream::default() };
                    (None, None)
                }
                OpKind::Layout(layout) => {
                    let is_stored = |user: &Op| user.results.is_empty() && user.operands.first() == op.results.first();
                    let other = if block.ops.iter().any(is_stored) { "store" } else { "layout" };
                    let name = if own.load.is_some() && !own.is_anchored { "load" } else { other };
                    own.pinned = Some(self.done.layouts.add_fixed(name, layout.clone()));
                    (own.pinned, None)
                }
                OpKind::Dft(direction, axis, radices) if !radices.is_empty() => {
                    let stockham = self.stockham(op.results[0], (*direction, *axis, radices));
                    (Some(stockham.output()), Some(Anchor::Dft(stockham)))
                }
                &OpKind::ReduceOver(combine, _) => {
                    let reduction = self.reduction(op, combine, &own)?;
                    own.layouts.insert(0, (op.results[0], reduction.input));
                    (Some(reduction.output), Some(Anchor::Reduce(reduction)))
                }
                &OpKind::ScanOver(combine, _) if !scanned_dims(self.program, op).is_empty() => {
                    let (over, mut kept) = (scanned_dims(self.program, op), self.done.domains[op.results[0]].to_vec());
                    kept.retain(|dim| !over.contains(dim));
                    let scan = TileScan::new(
                        self.program,
                        &mut self.done.layouts,
                        combine,
                        [&over, &kept],
                        own.load,
                        self.machine,
                    )?;
                    (Some(scan.layout), Some(Anchor::Scan(scan)))
                }
                OpKind::Atomic(_) => {
                    let home = self.store_layout(op, &own)?;
                    // It takes effect whether or not its result is used.
                    self.want(op.results[0], home);
                    (Some(home), None)
                }
                OpKind::Contract(..) => {
                    let product = Product::in_tile(
                        self.program,
                        (self.body, self.done.domains),
                        op,
                        Some(self.done.layouts.workitems as u32),
                        self.machine,
                    )?;
                    let tiling = MatrixTiling::in_tile(
                        &product,
                        Some(self.done.layouts.workitems as u32),
                        is_async,
                        self.machine,
                    )?;
                    let Assignment { layouts, upstream, .. } = &mut self.done;
                    let held = |layouts: &Layouts<'_>, value: Value, dims: &[Dim]| {
                        inherited(layouts, &upstream[&value], dims).map(|own| own.1)
                    };
                    let contraction = Contraction::new(self.program, layouts, product, tiling, held);
                    if contraction.tiling.is_widened && contraction.tiling.is_async {
                        self.find_raw_loads(block, &contraction)?;
                    }
                    (Some(contraction.accumulator), Some(Anchor::Contract(Box::new(contraction))))
                }
                other if other.is_elementwise() => {
                    own.pinned = self.common_pin(&op.operands);
                    (own.pinned, None)
                }
                _ => (None, None),
            };
            let result = op.results[0];
            if let Some(home) = home {
                own.layouts.insert(0, (result, home));
                (own.is_anchored, own.is_combined) = (true, true);
                self.done.homes.insert(result, home);
            }
            self.done.anchors.extend(anchor.map(|anchor| (result, anchor)));
            self.done.upstream.insert(result, own);
        }
        Ok(())
    }

    fn want(&mut self, value: Value, id: LayoutId) {
        self.wanted.entry(value).or_default().insert(id);
    }

    /// Like [`want`](Self::want). Beside a DFT, a value that comes only from loads is computed where those are coalesced, and
    /// exchanged once. Elsewhere each load is exchanged on its own.
    fn want_from_memory(&mut self, value: Value, id: LayoutId) -> Result<(), MapError> {
        let load = Some(&self.done.upstream[&value])
            .filter(|own| !own.is_anchored && !self.dfts.is_empty())
            .and_then(|own| own.load);
        let dims = self.done.layouts[id].dims.clone();
        let detour = self.or_coalesced(id, &dims, load)?;
        self.detours.extend((detour != id).then_some(((value, id), detour)));
        self.want(value, id);
        Ok(())
    }

    /// Decides how a value comes by each layout that it is wanted in. Returns those that it is computed in.
    fn settle(&mut self, value: Value, load: Option<&Traffic>) -> Result<Vec<LayoutId>, MapError> {
        for id in self.wanted.remove(&value).unwrap_or_default() {
            let source = match self.done.homes.get(&value).or(self.detours.get(&(value, id))) {
                Some(&source) => source,
                None => self.or_coalesced(id, &self.done.domains[value], load.filter(|_| self.dfts.is_empty()))?,
            };
            self.done.computed.entry(value).or_default().insert(source);
            self.done.conversions.entry(value).or_default().extend((source != id).then_some([source, id]));
        }
        Ok(self.done.computed.get(&value).into_iter().flatten().copied().collect())
    }

    fn backward_loop(&mut self, op: &'k Op, body: &'k Block) -> Result<(), MapError> {
        for (&result, &next) in op.results.iter().zip(&body.yields) {
            self.settle(result, None)?;
            self.want(next, self.done.homes[&result]);
        }
        self.backward(body)?;
        for (&carried, &first) in body.parameters.iter().zip(&op.operands) {
            self.settle(carried, None)?;
            self.want(first, self.done.homes[&carried]);
        }
        let everywhere = self.done.layouts.everywhere();
        op.bounds().into_iter().flatten().for_each(|bound| self.want(bound, everywhere));
        Ok(())
    }

    fn backward(&mut self, block: &'k Block) -> Result<(), MapError> {
        for op in block.ops.iter().rev() {
            if let OpKind::For(_, body) = &op.kind {
                self.backward_loop(op, body)?;
                continue;
            }
            let Some(&result) = op.results.first() else {
                let id = self.done.stores[&(op as OpId)];
                self.want_from_memory(op.operands[0], id)?;
                op.indices().iter().for_each(|&index| self.want(index, id));
                continue;
            };
            if self.staged.contains(&result) {
                let traffic = op.kind.view().and_then(|view| self.traffic.of(view.buffer, false));
                let detour = self.coalesced("load", &self.done.domains[result], traffic)?;
                for &id in self.wanted.get(&result).into_iter().flatten() {
                    self.detours.insert((result, id), detour);
                    self.done.layouts[id].staged_from = Some(detour);
                }
            }
            let load =
                op.kind.view().filter(|_| op.operands.is_empty()).and_then(|view| self.traffic.of(view.buffer, false));
            for id in self.settle(result, load)? {
                let wants: Vec<(Value, LayoutId)> = match (self.done.anchors.get(&result), &op.kind) {
                    (Some(Anchor::Dft(stockham)), _) => {
                        self.want_from_memory(op.operands[0], stockham.input())?;
                        continue;
                    }
                    (Some(Anchor::Reduce(reduction)), _) => vec![(op.operands[0], reduction.input)],
                    (Some(Anchor::Scan(scan)), _) => vec![(op.operands[0], scan.layout)],
                    (Some(Anchor::Contract(own)), _) => {
                        let operands = own.operands().into_iter().flatten();
                        operands.chain(op.operands.get(2).map(|&sum| (sum, id))).collect()
                    }
                    (None, OpKind::Relabel(relabel)) => {
                        vec![(op.operands[0], self.done.layouts.relabelled(self.program, id, result, relabel))]
                    }
                    (None, _) => op.operands.iter().map(|&operand| (operand, id)).collect(),
                };
                wants.into_iter().for_each(|(operand, id)| self.want(operand, id));
            }
        }
        Ok(())
    }
}
