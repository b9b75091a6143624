//! Checks that a program is within the limits on its size. They come first, since every other check takes longer.

use super::Findings;
use crate::{CoordGraph, Diagnostic, Expr, Exprs, Node, Origin, Program, Step, limits};

fn within(origin: &Origin, counts: &[(usize, usize, &str)]) -> Result<(), Diagnostic> {
    match counts.iter().find(|(count, most, _)| count > most) {
        Some((_, most, what)) => Err(Diagnostic::new(origin.position, format!("a program has at most {most} {what}"))),
        None => Ok(()),
    }
}

impl CoordGraph {
    pub(super) fn check_graph_counts(&self) -> Result<(), Diagnostic> {
        let parameters = (self.parameters().len(), limits::PARAMETERS, "run-time sizes");
        within(&self.origin(), &[(self.vertex_count(), limits::GRAPH_SIZE, "dimensions and transforms"), parameters])
    }
}

impl Program {
    /// It takes constant time, so the parser asks after each statement.
    pub(crate) fn check_counts(&self) -> Result<(), Diagnostic> {
        let buffers = (self.buffers_ever_declared(), limits::BUFFERS, "buffers");
        within(&self.origin(), &[buffers, (self.steps().len(), limits::STEPS, "steps")])?;
        self.check_graph_counts()
    }

    pub(super) fn check_operation_count(&self) -> Result<(), Diagnostic> {
        let mut count = 0;
        self.steps().iter().try_for_each(|step| {
            let elements = |op: &crate::Op| match step {
                Step::Kernel(kernel) => op.results.iter().map(|&value| kernel.type_of(value).count).sum(),
                _ => 1,
            };
            count += step.ops().map(|op| elements(op).max(1)).sum::<usize>();
            within(step.origin(), &[(count, limits::OPERATIONS, "operations, counting one for each element")])
        })
    }
}

impl Findings {
    /// An expression that was built, and not parsed, must also fit the text form.
    pub(super) fn check_printable(&mut self, exprs: &Exprs, origin: &Origin, expr: Expr) {
        if matches!(exprs.node(expr), Node::Const(_) | Node::Symbol(_)) {
            return;
        }
        let size = exprs.tree_size(expr);
        if size > limits::EXPRESSION_SIZE {
            self.report(
                origin,
                format!("an expression has at most {} operators and operands", limits::EXPRESSION_SIZE),
            );
        } else if size > limits::EXPRESSION_NESTING as u64 && exprs.nesting(expr) > limits::EXPRESSION_NESTING {
            self.report(origin, format!("expressions nest at most {} deep", limits::EXPRESSION_NESTING));
        }
    }
}
