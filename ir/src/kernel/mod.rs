//! The thread level: kernels in which each value is what one workitem holds.

mod tables;

pub use tables::ExchangeTables;

use crate::{AccessMode, Block, Expr, Op, OpKind, Origin, Position, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A block that every workitem of a grid runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Kernel {
    /// The name, from which the symbol in the code object is made.
    pub name: String,
    /// The number of workgroups along x, y and z.
    pub grid: [Expr; 3],
    /// The number of workitems in a workgroup along x, y and z.
    pub block: [u32; 3],
    /// A hint for the register allocator: how many workgroups one compute unit should have room for.
    pub resident: Option<u32>,
    /// How many neighbouring workgroups along x run together, so that they can share their loads. It is 1 unless they do.
    pub cluster: u32,
    /// The workgroups of a cluster that its workitems are dealt to, in equal runs of ids. Above 1, the grid counts clusters, and each
    /// works as one large workgroup. Only LDS stays apart: a view reaches the workgroup's own, unless it names a [peer](crate::View::peer).
    pub across: u32,
    /// The operations.
    pub body: Block,
    /// Where the kernel came from.
    pub origin: Origin,
    pub(crate) types: Vec<Type>,
    /// The names that its text gave, each with what [`named`](Self::named) returns.
    pub(crate) names: Vec<(String, Position, usize)>,
}

impl Kernel {
    /// The type of one of the kernel's values.
    pub fn type_of(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    /// Where the kernel's text first defines `%name`: the operation's position, and the value's place among those that it
    /// [defines](Op::defined). Passes renumber values, and keep positions.
    pub fn named(&self, name: &str) -> Option<(Position, usize)> {
        self.names.iter().find(|own| own.0 == name).map(|own| (own.1, own.2))
    }

    /// One more than the greatest [`Value::index`].
    #[doc(hidden)]
    pub fn value_count(&self) -> usize {
        self.types.len()
    }

    /// The results of the operations for which `decides` answers true, and every value computed from one, but for the
    /// results of those for which it answers false.
    pub(crate) fn dependents(&self, decides: impl Fn(&Op) -> Option<bool>) -> FxHashSet<Value> {
        let mut flows: FxHashMap<Value, Vec<Value>> = FxHashMap::default();
        let mut pending = Vec::new();
        for op in self.body.all_ops() {
            if let Some(is_source) = decides(op) {
                pending.extend(op.results.iter().filter(|_| is_source));
                continue;
            }
            for bound in op.bounds().into_iter().flatten().chain(op.condition().map(|both| both[1])) {
                let carried = op.kind.blocks().into_iter().flat_map(|block| &block.parameters);
                flows.entry(bound).or_default().extend(op.results.iter().chain(carried));
            }
            let mut pairwise = |from: &[Value], to: &[Value]| {
                from.iter().zip(to).for_each(|(&from, &to)| flows.entry(from).or_default().push(to));
            };
            for block in op.kind.blocks() {
                pairwise(&op.operands, &block.parameters);
                pairwise(&block.yields, &block.parameters);
                pairwise(&block.yields, &op.results);
                pairwise(&block.parameters, &op.results);
            }
            if !matches!(op.kind, OpKind::For(..)) {
                op.operands.iter().for_each(|&operand| flows.entry(operand).or_default().extend(&op.results));
            }
        }
        let mut found = FxHashSet::default();
        while let Some(value) = pending.pop() {
            if found.insert(value) {
                pending.extend(flows.get(&value).into_iter().flatten());
            }
        }
        found
    }

    /// Whether `op` stands in a loop, and nothing that `value` is computed from changes with the innermost.
    #[doc(hidden)]
    pub fn is_invariant_at(&self, op: &Op, value: Value) -> bool {
        let around = |own: &'_ Op| match &own.kind {
            OpKind::For(head, body) => body.all_ops().any(|inner| std::ptr::eq(inner, op)).then_some(head.dim),
            _ => None,
        };
        let Some((innermost, counter)) = self.body.all_ops().filter_map(|own| Some((own, around(own)?))).last() else {
            return false;
        };
        let body = innermost.kind.blocks()[0];
        let mut changing = FxHashSet::from_iter(body.parameters.iter().copied());
        let written = body.all_ops().flat_map(|own| own.kind.accesses()).filter(|access| access.1);
        let written = FxHashSet::from_iter(written.map(|access| access.0.buffer));
        for own in &body.ops {
            let is_moving = |inner: &Op| {
                inner.kind.starts().contains(&counter)
                    || inner
                        .kind
                        .accesses()
                        .iter()
                        .any(|(view, _)| view.mode.names_panels() || written.contains(&view.buffer))
            };
            let mut all = own.kind.blocks().into_iter().flat_map(Block::all_ops).chain([own]);
            if all.any(is_moving) || own.uses().any(|used| changing.contains(&used)) {
                changing.extend(&own.results);
            }
        }
        !changing.contains(&value)
    }

    /// The block of its [producer](OpKind::Producer), if it has one.
    pub fn producer(&self) -> Option<&Block> {
        self.body.ops.iter().find_map(|op| if let OpKind::Producer(block) = &op.kind { Some(block) } else { None })
    }

    /// Whether its producer has asynchronous copies, and so runs in all its workitems.
    pub fn has_wide_producer(&self) -> bool {
        self.producer().into_iter().flat_map(Block::all_ops).any(|op| matches!(op.kind, OpKind::AsyncCopy(_)))
    }

    /// The workgroups that fill each other's rings: its cluster if it has a [multicast](AccessMode::Multicast), and otherwise 1.
    pub fn sharers(&self) -> u32 {
        let mut views = self.producer().into_iter().flat_map(Block::all_ops).flat_map(|op| op.kind.accesses());
        if views.any(|own| own.0.mode == AccessMode::Multicast) { self.cluster } else { 1 }
    }

    /// Those of its [`workitems`](Self::workitems) that one workgroup of the hardware has.
    pub fn workgroup_size(&self) -> usize {
        self.workitems() / self.across.max(1) as usize
    }

    /// The number of workitems in a workgroup, or [across](Self::across) a cluster, but for any producer.
    pub fn workitems(&self) -> usize {
        self.block.iter().fold(1, |product, &size| product.saturating_mul(size as usize))
    }
}
