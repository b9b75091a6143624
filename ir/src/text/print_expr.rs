//! Printing index expressions.

use crate::words::quoted;
use crate::{Expr, Exprs, Node};
use rustc_hash::FxHashMap;
use std::fmt;

enum Pending {
    Text(&'static str),
    /// An expression, which needs parentheses unless it binds at least this tightly.
    Expr(Expr, u8),
}

impl Exprs {
    /// `expr` in the infix form that [`parse`](Self::parse) reads.
    ///
    /// A shared subexpression is written at each use; [`tree_size`](Self::tree_size) tells
    /// beforehand how long that makes the text.
    pub fn display(&self, expr: Expr) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let mut pending = vec![Pending::Expr(expr, 0)];
            while let Some(item) = pending.pop() {
                match item {
                    Pending::Text(text) => f.write_str(text)?,
                    Pending::Expr(expr, floor) => self.write_top(f, expr, floor, &mut pending)?,
                }
            }
            Ok(())
        })
    }

    /// Writes what comes before the first operand, and pushes the rest, last first.
    fn write_top(&self, f: &mut fmt::Formatter<'_>, expr: Expr, floor: u8, pending: &mut Vec<Pending>) -> fmt::Result {
        use Pending::{Expr as Operand, Text};
        match self.node(expr) {
            Node::Const(value) => write!(f, "{value}"),
            Node::Symbol(symbol) => f.write_str(&quoted(self.symbol_name(symbol))),
            Node::Select(c, a, b) => {
                pending.extend([Text(")"), Operand(b, 0), Text(", "), Operand(a, 0), Text(", "), Operand(c, 0)]);
                f.write_str("select(")
            }
            Node::Binary(op, a, b) => {
                let Some(precedence) = op.precedence() else {
                    pending.extend([Text(")"), Operand(b, 0), Text(", "), Operand(a, 0)]);
                    return write!(f, "{}(", op.spelling());
                };
                if precedence < floor {
                    f.write_str("(")?;
                    pending.push(Text(")"));
                }
                let left = precedence + u8::from(op.is_comparison());
                pending.extend([
                    Operand(b, precedence + 1),
                    Text(" "),
                    Text(op.spelling()),
                    Text(" "),
                    Operand(a, left),
                ]);
                Ok(())
            }
        }
    }

    /// How deep the parentheses, calls and signs of its text nest.
    pub(crate) fn nesting(&self, expr: Expr) -> usize {
        let mut depths: FxHashMap<Expr, usize> = FxHashMap::default();
        for part in self.subexpressions(&[expr]) {
            let within = |operand: Expr, floor: u8| {
                let is_bracketed = matches!(self.node(operand), Node::Binary(op, ..) if op.precedence().is_some_and(|own| own < floor));
                depths[&operand] + usize::from(is_bracketed)
            };
            let depth = match self.node(part) {
                Node::Const(value) => usize::from(value < 0),
                Node::Binary(op, a, b) if let Some(precedence) = op.precedence() => {
                    within(a, precedence + u8::from(op.is_comparison())).max(within(b, precedence + 1))
                }
                node => node.operands().map(|operand| 1 + depths[&operand]).max().unwrap_or(0),
            };
            depths.insert(part, depth);
        }
        depths[&expr]
    }

    /// The number of nodes in `expr`, counting a shared one at each use.
    pub fn tree_size(&self, expr: Expr) -> u64 {
        let mut sizes: FxHashMap<Expr, u64> = FxHashMap::default();
        for part in self.subexpressions(&[expr]) {
            let size = self.node(part).operands().fold(1, |sum: u64, operand| sum.saturating_add(sizes[&operand]));
            sizes.insert(part, size);
        }
        sizes[&expr]
    }
}
