//! Writing the thread-level kernel: each operation in order, once for each layout that it is computed in.

use super::assign::{Anchor, Assignment, OpId};
use super::coalescing::paired;
use super::layouts::{LayoutId, elements};
use crate::analysis::{Addresses, DimSubstitution};
use ordinate_ir::{
    AccessMode, Block, Buffer, Dim, Holders, KernelBuilder, Loop, MapError, Op, OpKind, Path, Relabel, Role, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Emitter<'k> {
    plan: Assignment<'k>,
    values: FxHashMap<(Value, LayoutId), Value>,
    /// The values with an element in every register, for those that have only one.
    widened: FxHashMap<(Value, LayoutId), Value>,
    /// The memories that have been read, or written, since the last barrier.
    unordered: FxHashSet<(Buffer, bool)>,
    /// Starts the paths of values that vary along nothing.
    only: Option<Dim>,
}

impl<'k> Emitter<'k> {
    pub fn new(plan: Assignment<'k>) -> Self {
        let (values, widened, unordered) = Default::default();
        Self { plan, values, widened, unordered, only: None }
    }

    fn wide(&mut self, builder: &mut KernelBuilder<'_>, value: Value, id: LayoutId) -> Value {
        *self
            .widened
            .entry((value, id))
            .or_insert_with(|| self.plan.layouts.widened(builder, self.values[&(value, id)], id))
    }

    /// Any workitem may hold any point, so a load and a store of one memory need a barrier between them.
    fn order<'o>(&mut self, builder: &mut KernelBuilder<'_>, ops: impl IntoIterator<Item = &'o Op>) {
        let accesses = ops.into_iter().flat_map(|op| op.kind.accesses());
        let accesses: Vec<(Buffer, bool)> =
            accesses.map(|(view, writes)| (builder.memory_of(view.buffer), writes)).collect();
        if accesses.iter().any(|&(memory, writes)| self.unordered.contains(&(memory, !writes))) {
            builder.barrier();
            self.unordered.clear();
        }
        self.unordered.extend(accesses);
    }

    /// Brings a value that has been computed into the other layouts that it is wanted in.
    fn convert(&mut self, builder: &mut KernelBuilder<'_>, value: Value) -> Result<(), MapError> {
        for [from, to] in self.plan.conversions.remove(&value).unwrap_or_default() {
            let converted = self.plan.layouts.convert(
                builder,
                self.values[&(value, from)],
                [from, to],
                &self.plan.domains[value],
            )?;
            self.values.insert((value, to), converted);
        }
        Ok(())
    }

    fn arrive(&mut self, builder: &mut KernelBuilder<'_>, old: &[Value], new: &[Value]) -> Result<(), MapError> {
        old.iter().zip(new).try_for_each(|(&old, &new)| {
            self.values.insert((old, self.plan.homes[&old]), new);
            self.convert(builder, old)
        })
    }

    fn emit_loop(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        head: Loop,
        body: &'k Block,
    ) -> Result<(), MapError> {
        let homes: Vec<LayoutId> = op.results.iter().map(|result| self.plan.homes[result]).collect();
        let initial = self.carried(builder, &op.operands, &homes, head)?;
        let (everywhere, mut bounds) = (self.plan.layouts.everywhere(), op.bounds());
        for bound in bounds.iter_mut().flatten() {
            let own = self.values[&(*bound, everywhere)];
            *bound = if self.plan.is_combined(*bound) { self.plan.layouts.uniform(builder, own)? } else { own };
        }
        // An iteration starts with all that the one before did, and the loop may end after any.
        self.order(builder, body.all_ops());
        let (unordered, widened) = (self.unordered.clone(), self.widened.clone());
        let results = builder.try_for_range(head, bounds, &initial, |builder, carried| {
            self.arrive(builder, &body.parameters, carried)?;
            self.emit(builder, body)?;
            self.carried(builder, &body.yields, &homes, head)
        })?;
        (self.unordered, self.widened) = (unordered, widened);
        self.arrive(builder, &op.results, &results)
    }

    fn emit_store(&mut self, builder: &mut KernelBuilder<'_>, op: &Op) -> Result<(), MapError> {
        let (id, pair) = (self.plan.stores[&(op as OpId)], self.plan.pairs.get(&(op as OpId)).copied());
        if pair.is_some_and(|[lower, _]| std::ptr::eq(lower, op)) {
            return Ok(());
        }
        self.order(builder, [op]);
        if let Some((view, &dims)) = op.kind.view().zip(self.plan.bulk_stores.get(&(op as OpId))) {
            let value = self.wide(builder, op.operands[0], id);
            let indices = Vec::from_iter(op.indices().iter().map(|&index| self.values[&(index, id)]));
            return super::bulk::store(builder, &mut self.plan.layouts, (view, dims, &indices), (value, id));
        }
        let dims = self.plan.domains.of_op(builder, op);
        let holders = self.plan.layouts.holding(builder.program_mut(), id, &dims, Holders::First)?;
        if let Some((pair, lower)) = pair.and_then(|pair| Some((pair, pair[0].kind.view()?))) {
            let [even, odd] = pair.map(|half| {
                let value = self.wide(builder, half.operands[0], id);
                elements(builder, value)
            });
            let both = builder.pack(Vec::from_iter(even.into_iter().zip(odd).flat_map(<[Value; 2]>::from)));
            let view = holders.view(builder.program_mut(), lower)?;
            let view = paired(builder.program_mut(), view);
            builder.store(view, both);
            return Ok(());
        }
        let indices = op.indices().iter().map(|&index| self.values[&(index, id)]);
        let mut operands: Vec<Value> = indices.collect();
        operands.insert(0, self.wide(builder, op.operands[0], id));
        let mut store = op.clone();
        if let OpKind::Store(view) = &mut store.kind
            && view.mode == AccessMode::Plain
            && !op.indices().is_empty()
        {
            view.mode = AccessMode::Scatter;
        }
        holders.place(builder, &store, &operands).map(drop)
    }

    fn load_pair(&mut self, builder: &mut KernelBuilder<'_>, pair: [&Op; 2]) -> Result<(), MapError> {
        let halves = pair.map(|half| half.results[0]);
        let ids: indexmap::IndexSet<LayoutId> =
            halves.iter().filter_map(|half| self.plan.computed.get(half)).flatten().copied().collect();
        for (id, lower) in ids.into_iter().filter_map(|id| Some((id, pair[0].kind.view()?))) {
            let view = self.plan.layouts.reading(builder.program_mut(), id)?.view(builder.program_mut(), lower)?;
            let view = paired(builder.program_mut(), view);
            let loaded = builder.load(view);
            let both = elements(builder, loaded);
            for (part, half) in halves.into_iter().enumerate() {
                self.values.insert((half, id), builder.pack(Vec::from_iter(both[part..].iter().step_by(2).copied())));
            }
        }
        Ok(())
    }

    /// The operand is at the right points already. What is left is to make the result zero where the path is not valid.
    fn relabel(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        op: &Op,
        relabel: &'k Relabel,
        id: LayoutId,
    ) -> Result<Value, MapError> {
        let inner = self.plan.layouts.relabelled(builder, id, op.results[0], relabel);
        let (mut result, mut addresses) = (self.values[&(op.operands[0], inner)], Addresses::new(builder));
        let (_, valid) = addresses.follow(&[&builder.route(&relabel.from, &relabel.to)?])?;
        if addresses.exprs.value(valid) == Some(1) {
            return Ok(result);
        }
        let (outer, zero) = (
            self.plan.layouts.reading(builder.program_mut(), id)?,
            builder.constant(builder.type_of(result).scalar, 0),
        );
        for &end in &relabel.to {
            let path = outer.path(builder.program_mut(), &Path::new(&relabel.from, end))?;
            let is_valid = builder.valid(path);
            result = builder.select(is_valid, result, zero);
        }
        Ok(result)
    }

    /// Only the first holder of each point updates memory, and then gives the others what it found.
    fn atomic(&mut self, builder: &mut KernelBuilder<'_>, op: &Op, id: LayoutId) -> Result<Value, MapError> {
        let (dims, own) = (self.plan.domains.of_op(builder, op), op.operands.len() - op.indices().len());
        let holders = self.plan.layouts.holding(builder.program_mut(), id, &dims, Holders::First)?;
        let mut operands: Vec<Value> = op.operands[..own].iter().map(|&value| self.wide(builder, value, id)).collect();
        operands.extend(op.indices().iter().map(|&index| self.values[&(index, id)]));
        let found = holders.place(builder, op, &operands)?.expect("such an atomic has a result");
        self.plan.layouts.shared(builder, found, id, &dims)
    }

    /// The values that a loop carries into a turn. Every workitem must be seen to agree on the condition of a `while`.
    fn carried(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        values: &[Value],
        homes: &[LayoutId],
        head: Loop,
    ) -> Result<Vec<Value>, MapError> {
        let mut carried: Vec<Value> =
            values.iter().zip(homes).map(|(&value, &home)| self.wide(builder, value, home)).collect();
        if head.is_conditional {
            carried[0] = self.plan.layouts.uniform(builder, carried[0])?;
        }
        Ok(carried)
    }

    fn anchored(&mut self, builder: &mut KernelBuilder<'_>, op: &Op, anchor: &Anchor) -> Result<Value, MapError> {
        match anchor {
            Anchor::Dft(stockham) => {
                let operand = self.wide(builder, op.operands[0], stockham.input());
                stockham.emit(builder, &mut self.plan.layouts, operand, &self.plan.domains[op.results[0]])
            }
            Anchor::Reduce(reduction) => {
                let operand = self.wide(builder, op.operands[0], reduction.input);
                reduction.emit(builder, &mut self.plan.layouts, operand)
            }
            Anchor::Scan(scan) => {
                let operand = self.wide(builder, op.operands[0], scan.layout);
                Ok(scan.emit(builder, operand))
            }
            Anchor::Contract(own) => {
                let operands = own.operands().map(|own| own.map(|(value, id)| self.wide(builder, value, id)));
                let sum = match op.operands.get(2) {
                    Some(&sum) => self.wide(builder, sum, own.accumulator),
                    None => {
                        let zero =
                            builder.constant(own.product.scalar.sum_of_products().unwrap_or(own.product.scalar), 0);
                        self.plan.layouts.widened(builder, zero, own.accumulator)
                    }
                };
                own.emit(builder, &mut self.plan.layouts, operands, sum)
            }
        }
    }

    fn compute(&mut self, builder: &mut KernelBuilder<'_>, op: &'k Op, id: LayoutId) -> Result<Value, MapError> {
        if let Some(anchor) = self.plan.anchors.remove(&op.results[0]) {
            return self.anchored(builder, op, &anchor);
        }
        if let Some(((raw, _), view)) = self.plan.raw.get(&op.results[0]).filter(|own| own.1 == id).zip(op.kind.view())
            && let Some(value) = raw.emit(builder, &mut self.plan.layouts, view, id)?
        {
            return Ok(value);
        }
        if let OpKind::Atomic(_) = op.kind {
            return self.atomic(builder, op, id);
        }
        if let OpKind::Relabel(relabel) = &op.kind {
            return self.relabel(builder, op, relabel, id);
        }
        let operands: Vec<Value> = op.operands.iter().map(|&operand| self.values[&(operand, id)]).collect();
        let is_scalar =
            self.plan.domains[op.results[0]].is_empty() && operands.iter().all(|&own| builder.type_of(own).count == 1);
        let substitution = match &op.kind {
            OpKind::Layout(_) | OpKind::Dft(..) | OpKind::ScanOver(..) => return Ok(operands[0]),
            other if other.path().is_none() => DimSubstitution::default(),
            _ if is_scalar => {
                let only = *self.only.get_or_insert_with(|| builder.program_mut().add_dim("only", Role::Register, 1));
                DimSubstitution { starts: vec![only], ..DimSubstitution::default() }
            }
            _ => self.plan.layouts.reading(builder.program_mut(), id)?,
        };
        Ok(substitution.place(builder, op, &operands)?.expect("only a store has no result"))
    }

    pub fn emit(&mut self, builder: &mut KernelBuilder<'_>, block: &'k Block) -> Result<(), MapError> {
        for op in &block.ops {
            builder.program_mut().origin_mut().position = op.origin.position;
            match (&op.kind, self.plan.pairs.get(&(op as OpId)).copied()) {
                (OpKind::For(head, body), _) => self.emit_loop(builder, op, *head, body)?,
                (OpKind::Store(_), _) => self.emit_store(builder, op)?,
                (_, pair) => {
                    self.order(builder, [op]);
                    if let Some(pair) = pair.filter(|pair| std::ptr::eq(pair[0], op)) {
                        self.load_pair(builder, pair)?;
                    }
                    for id in
                        self.plan.computed.get(&op.results[0]).filter(|_| pair.is_none()).cloned().unwrap_or_default()
                    {
                        let value = self.compute(builder, op, id)?;
                        self.values.insert((op.results[0], id), value);
                    }
                    self.convert(builder, op.results[0])?;
                }
            }
        }
        Ok(())
    }
}
