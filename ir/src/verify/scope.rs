//! Checks of a body at any level: where its values are visible, their types, its loops, and where its paths start.

use super::Findings;
use crate::{Block, Dim, Kernel, Loop, Op, OpKind, Origin, Program, Role, Value, limits};
use rustc_hash::FxHashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Level {
    Tensor,
    Tile,
    Thread,
}

impl Level {
    /// Why an operation cannot stand at this level, if it cannot.
    fn excludes(self, kind: &OpKind) -> Option<&'static str> {
        let is_shared = kind.is_elementwise() || kind.path().is_some();
        match (self, kind) {
            (Self::Tile | Self::Thread, OpKind::For(..)) | (Self::Tile, OpKind::Layout(_)) => None,
            (_, OpKind::Layout(_)) => Some("a `layout` belongs in a tile kernel, which has no `block`"),
            (Self::Tensor, OpKind::Atomic(_)) => Some("only in a kernel has an atomic a result"),
            (Self::Thread, _) => kind
                .mixes_points()
                .then_some("this operation belongs in a `map` or a tile kernel, not in a kernel with a `block`"),
            _ if is_shared || kind.mixes_points() => None,
            (_, OpKind::Reduce(_)) => Some("say which dimensions to combine, as in `over j`"),
            (Self::Tensor, _) => Some("this operation belongs in a kernel, not in a `map`"),
            (Self::Tile, _) => Some("this operation belongs in a kernel with a `block`, not in a tile kernel"),
        }
    }
}

pub(super) struct Scope<'a> {
    pub findings: &'a mut Findings,
    pub program: &'a Program,
    pub kernel: &'a Kernel,
    pub level: Level,
    visible: FxHashSet<Value>,
    loops: Vec<Dim>,
}

impl Findings {
    /// Returns whether it found nothing wrong.
    pub(super) fn check_body(&mut self, program: &Program, kernel: &Kernel, level: Level) -> bool {
        let known = self.diagnostics.len();
        let mut scope =
            Scope { findings: self, program, kernel, level, visible: FxHashSet::default(), loops: Vec::new() };
        scope.check_block(&kernel.body, &kernel.origin, 0);
        self.diagnostics.len() == known
    }
}

impl Scope<'_> {
    fn check_block(&mut self, block: &Block, owner: &Origin, depth: usize) {
        if depth > limits::BLOCK_NESTING {
            return self.findings.report(owner, format!("blocks nest at most {} deep", limits::BLOCK_NESTING));
        }
        self.visible.extend(&block.parameters);
        let outer_loops = self.loops.len();
        for op in &block.ops {
            match self.level.excludes(&op.kind) {
                Some(reason) => self.findings.report(&op.origin, reason),
                None => self.check_op(op, depth),
            }
            self.visible.extend(&op.results);
            if let OpKind::Receive(ring) = op.kind {
                self.loops.push(ring);
            }
        }
        self.loops.truncate(outer_loops);
        self.check_uses(owner, &block.yields);
        for value in block.ops.iter().flat_map(|op| &op.results).chain(&block.parameters) {
            self.visible.remove(value);
        }
    }

    fn check_uses(&mut self, origin: &Origin, values: &[Value]) {
        if values.iter().any(|value| !self.visible.contains(value)) {
            self.findings.report(origin, "a value is used outside the block that defines it, or before it is defined");
        }
    }

    fn check_op(&mut self, op: &Op, depth: usize) {
        let (program, origin) = (self.program, &op.origin);
        self.check_uses(origin, &op.operands);
        match self.kernel.result_types(program, &op.kind, &op.operands) {
            Err(message) => self.findings.report(origin, message),
            Ok(types) if !types.iter().copied().eq(op.results.iter().map(|&value| self.kernel.type_of(value))) => {
                self.findings.report(origin, "the results' types no longer follow from the operands'");
            }
            Ok(_) => {}
        }
        if let Some(path) = op.kind.path() {
            self.check_starts(origin, &path.from);
        }
        if let OpKind::Coordinate(_, path) | OpKind::Valid(path) = &op.kind {
            self.findings.check_path(program, origin, &path.from, &[path.to]);
        }
        if self.level == Level::Thread {
            self.check_thread_op(op)
        } else {
            self.check_tensor_op(op)
        }
        let outer_loops = self.loops.len();
        if let OpKind::For(head, _) = &op.kind {
            self.check_loop(origin, head);
            self.loops.push(head.dim);
        } else if let OpKind::Fill(ring, _) = op.kind {
            self.loops.push(ring);
        }
        for block in op.kind.blocks() {
            self.check_block(block, origin, depth + 1);
        }
        self.loops.truncate(outer_loops);
    }

    fn check_loop(&mut self, origin: &Origin, head: &Loop) {
        let name = &self.program[head.dim].name;
        if self.program[head.dim].role != Role::Loop {
            self.findings.report(origin, format!("`{name}` is not a loop dimension"));
        } else if self.loops.contains(&head.dim) {
            self.findings.report(origin, format!("an enclosing loop already runs over `{name}`"));
        }
        self.findings.check_stages(origin, head.stages);
        if head.is_conditional && head.stages.is_some() {
            self.findings.report(origin, "a `while` has no `stages`");
        }
        if head.is_async && head.stages.is_none_or(|stages| stages < 2) {
            self.findings.report(origin, "an `async` loop has at least 2 `stages`");
        }
    }

    /// Checks that there is an index for each dimension.
    pub fn check_starts(&mut self, origin: &Origin, dims: &[Dim]) {
        let exprs = self.program.exprs();
        for &dim in dims {
            let dimension = &self.program[dim];
            let (name, size) = (&dimension.name, exprs.display(dimension.size));
            let message = match (self.level, dimension.role) {
                (_, Role::Data) | (Level::Thread, Role::Register | Role::Pe) => None,
                (Level::Tensor | Level::Tile, Role::Linear | Role::User) => None,
                (Level::Tensor, role) => {
                    Some(format!("a tensor operation cannot run over `{name}`, a `{}` dimension", role.keyword()))
                }
                (_, Role::Workgroup(axis)) => {
                    let grid = self.kernel.grid[axis as usize];
                    (!exprs.same_size(grid, dimension.size)).then(|| {
                        format!("`{name}` has size {size}, but the grid has {} along its axis", exprs.display(grid))
                    })
                }
                (_, Role::Loop) => {
                    (!self.loops.contains(&dim)).then(|| format!("no enclosing loop runs over `{name}`"))
                }
                (Level::Tile, role) => Some(format!(
                    "a kernel without a `block` works on whole tiles, and has no index for `{name}`, a `{}` dimension",
                    role.keyword()
                )),
                (Level::Thread, Role::Workitem(axis)) => {
                    let block = self.kernel.block[axis as usize];
                    (exprs.value(dimension.size) != Some(block.into()))
                        .then(|| format!("`{name}` has size {size}, but the block has {block} along its axis"))
                }
                (Level::Thread, Role::User | Role::Lds | Role::Linear) => Some(format!(
                    "a kernel has no index for `{name}`; its paths start at pe, workgroup, workitem, loop, register and data dimensions"
                )),
            };
            if let Some(message) = message {
                self.findings.report(origin, message);
            }
        }
    }
}
