//! What passes change a program with.

use super::builder::Level;
use super::{KernelBuilder, Program, Step};
use crate::{Block, Expr, Kernel, Op, OpKind, Path, TileKernel, Value};
use rustc_hash::FxHashMap;

impl Program {
    /// Removes all the steps, for a pass that rearranges them and then [pushes](Self::push) them again.
    pub fn take_steps(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.steps)
    }

    /// Offers each step in turn to `rewrite`, which appends whatever is to stand in its place:
    /// other steps, or the step itself. What it adds points at the source of the step it was given.
    ///
    /// After an error, the steps not yet offered are still there.
    pub fn rewrite_steps<E>(&mut self, mut rewrite: impl FnMut(&mut Self, Step) -> Result<(), E>) -> Result<(), E> {
        let outer = self.origin();
        let mut steps = std::mem::take(&mut self.steps).into_iter();
        let outcome = steps.try_for_each(|step| {
            self.origin_mut().position = step.origin().position;
            rewrite(self, step)
        });
        self.steps.extend(steps);
        *self.origin_mut() = outer;
        outcome
    }

    /// Offers every operation of every map and kernel to `rewrite`, inner ones first. It answers `None`
    /// to keep the operation, or builds a replacement and returns the values that stand for its
    /// results. What it adds points at the source of the operation it was given.
    pub fn rewrite_ops<E>(
        &mut self,
        mut rewrite: impl FnMut(&mut KernelBuilder<'_>, &Op) -> Result<Option<Vec<Value>>, E>,
    ) -> Result<(), E> {
        self.rewrite_steps(|program, step| {
            let (level, mut kernel) = match step {
                Step::Map(map) => (Level::Tensor, map.0),
                Step::Tile(TileKernel { kernel, workitems }) => (Level::Tile(workitems), kernel),
                Step::Kernel(kernel) => (Level::Thread, kernel),
                Step::Copy(_) | Step::Dft(_) | Step::Collective(_) => {
                    program.push(step);
                    return Ok(());
                }
            };
            let body = std::mem::take(&mut kernel.body);
            program.append(level, kernel, |builder| {
                builder.kernel.body = builder.rewrite_block(body, &mut FxHashMap::default(), &mut rewrite)?;
                Ok(())
            })
        })
    }

    /// Lets `edit` change each path of each kernel, at either level. It is also given the kernel's grid.
    pub fn edit_paths(&mut self, mut edit: impl FnMut([Expr; 3], &mut Path)) {
        for step in &mut self.steps {
            let (Step::Kernel(kernel) | Step::Tile(TileKernel { kernel, .. })) = step else { continue };
            kernel.body.edit_ops(&mut |op| op.kind.paths_mut().into_iter().for_each(|path| edit(kernel.grid, path)));
        }
    }
}

impl KernelBuilder<'_> {
    fn rewrite_block<E>(
        &mut self,
        block: Block,
        renamed: &mut FxHashMap<Value, Value>,
        rewrite: &mut impl FnMut(&mut KernelBuilder<'_>, &Op) -> Result<Option<Vec<Value>>, E>,
    ) -> Result<Block, E> {
        self.block(block.parameters, |builder| {
            for mut op in block.ops {
                for operand in &mut op.operands {
                    *operand = *renamed.get(operand).unwrap_or(operand);
                }
                let depth = builder.loops.len();
                if let OpKind::For(head, _) = op.kind {
                    builder.loops.push(head.dim);
                }
                for inner in op.kind.blocks_mut() {
                    *inner = builder.rewrite_block(std::mem::take(inner), renamed, rewrite)?;
                }
                builder.loops.truncate(depth);
                builder.program_mut().origin_mut().position = op.origin.position;
                match rewrite(builder, &op)? {
                    Some(results) => renamed.extend(op.results.into_iter().zip(results)),
                    None => builder.kernel.body.ops.push(op),
                }
            }
            Ok(block.yields.iter().map(|value| *renamed.get(value).unwrap_or(value)).collect())
        })
    }

    /// Appends a copy of one of this kernel's operations, with new results. `renamed` has what stands for the values that
    /// it reads, if not themselves, and gets what stands for its results.
    pub fn repeat(&mut self, op: &Op, renamed: &mut FxHashMap<Value, Value>) {
        self.append_copies(vec![op.clone()], None, renamed);
    }

    /// Appends a copy of all the operations of another kernel.
    pub fn inline(&mut self, other: &Kernel) {
        self.append_copies(other.body.ops.clone(), Some(other), &mut FxHashMap::default());
    }

    fn append_copies(&mut self, ops: Vec<Op>, source: Option<&Kernel>, renamed: &mut FxHashMap<Value, Value>) {
        let mut copy = Block { ops, ..Block::default() };
        copy.edit_ops(&mut |op| {
            let parameters = op.kind.blocks_mut().into_iter().flat_map(|block| &mut block.parameters);
            for value in op.results.iter_mut().chain(parameters) {
                let new = self.new_value(source.unwrap_or(&self.kernel).type_of(*value));
                renamed.insert(std::mem::replace(value, new), new);
            }
        });
        copy.edit_ops(&mut |op| {
            let yields = op.kind.blocks_mut().into_iter().flat_map(|block| &mut block.yields);
            op.operands.iter_mut().chain(yields).for_each(|value| *value = *renamed.get(value).unwrap_or(value));
        });
        self.kernel.body.ops.append(&mut copy.ops);
    }
}
