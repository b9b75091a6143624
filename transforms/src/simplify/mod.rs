//! Simplification of index expressions: a linear normal form, then a bounded search in an e-graph.
//!
//! `docs/simplifier.md` describes the stages, and how to add a rule.

mod cost;
mod egraph;
mod extract;
mod normal_form;
mod pattern;
mod polynomial;
mod rules;
mod search;
mod sum;

pub use cost::instruction_cost;
pub(crate) use cost::is_power_of_two;
pub(crate) use normal_form::Normalizer;
pub(crate) use sum::Sum;

use cost::total_cost;
use ordinate_ir::{BinaryOp, Diagnostic, Expr, Exprs, Node, Stage};
use pattern::PatternRule;
use rustc_hash::FxHashSet;
use search::Search;

/// An expression that equals `expr` wherever that is defined, and is never costlier.
///
/// This is [`Simplifier::simplify`] with the built-in rules alone.
pub fn simplify(exprs: &mut Exprs, expr: Expr) -> Expr {
    Simplifier::default().simplify(exprs, expr)
}

/// The built-in rewrite rules, and any that an embedder adds.
///
/// The search is bounded by nodes and iterations, so the same input always gives the same result.
///
/// ```
/// use ordinate_ir::{Exprs, Interval};
/// use ordinate_transforms::Simplifier;
///
/// let mut exprs = Exprs::new();
/// let lane = exprs.variable("lane", Interval::new(0, 63));
/// let expr = exprs.parse("(lane * 13 + 24) % 12", |_, _| Some(lane))?;
/// let simple = Simplifier::default().simplify(&mut exprs, expr);
/// assert_eq!(exprs.display(simple).to_string(), "lane % 12");
/// # Ok::<(), ordinate_ir::Diagnostic>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Simplifier {
    added: Vec<PatternRule>,
}

impl Simplifier {
    /// Adds an unconditional rewrite. Both sides are infix expressions in which every name is a
    /// pattern variable.
    ///
    /// The rule is trusted: a wrong one gives wrong results. It is matched against the normal form,
    /// which writes `a >> 2` as `a / 4` and `a & 3` as `a % 4`, and is used where it lowers the cost.
    ///
    /// # Errors
    ///
    /// A side does not parse or is too large, the pattern has no operator, or the replacement has a
    /// name that the pattern lacks.
    pub fn with_rule(mut self, name: &str, pattern: &str, replacement: &str) -> Result<Self, Diagnostic> {
        let rule = PatternRule::parse(pattern, replacement)
            .map_err(|error| Diagnostic::new(error.position, format!("rule `{name}`: {}", error.message)))?;
        self.added.push(rule);
        Ok(self)
    }

    /// An expression that equals `expr` wherever that is defined, and is never costlier.
    pub fn simplify(&self, exprs: &mut Exprs, expr: Expr) -> Expr {
        let mut normalizer = Normalizer::new(exprs);
        let normal = normalizer.normalize(expr);
        let start = self.with_added_rules(&mut normalizer, &[normal])[0];
        let mut candidates = vec![start, expr];
        if normalizer.exprs.node(start).operands().next().is_some() {
            let mut search = Search::new(&mut normalizer, &[start]);
            // The author's own form may share or factor what the normal form spreads out.
            search.assume_equal(normal, expr);
            candidates.extend(search.run(rules::built_in(), &self.added));
        }
        candidates.into_iter().min_by_key(|&candidate| total_cost(exprs, &[candidate])).unwrap_or(expr)
    }

    /// Simplifies the normalised expressions of one kernel, so that together they cost no more.
    pub(crate) fn simplify_together(&self, normalizer: &mut Normalizer<'_>, roots: &[Expr]) -> Vec<Expr> {
        let roots = self.with_added_rules(normalizer, roots);
        let open = open_to_rules(normalizer.exprs, &roots);
        let chosen: Vec<Expr> = roots.iter().copied().filter(|root| open.contains(root)).collect();
        if chosen.is_empty() {
            return roots;
        }
        let mut found = Search::new(normalizer, &chosen).run(rules::built_in(), &self.added).into_iter();
        let replaced = roots.iter().map(|&root| open.contains(&root).then(|| found.next()).flatten().unwrap_or(root));
        cheaper(normalizer.exprs, &roots, replaced.collect())
    }

    /// The embedder's rules go first and alone, so that no bound on the search can starve them.
    fn with_added_rules(&self, normalizer: &mut Normalizer<'_>, roots: &[Expr]) -> Vec<Expr> {
        if self.added.is_empty() {
            return roots.to_vec();
        }
        let found = Search::new(normalizer, roots).run(&[], &self.added);
        cheaper(normalizer.exprs, roots, found)
    }
}

fn cheaper(exprs: &Exprs, old: &[Expr], new: Vec<Expr>) -> Vec<Expr> {
    if total_cost(exprs, &new) < total_cost(exprs, old) { new } else { old.to_vec() }
}

/// The normalised expressions that hold something which the search is likely to improve. Sums of
/// the digits of variables, which most addresses are, do not.
fn open_to_rules(exprs: &Exprs, roots: &[Expr]) -> FxHashSet<Expr> {
    use BinaryOp::*;
    let is_digit = |expr: Expr| matches!(exprs.node(expr), Node::Symbol(_) | Node::Binary(Div | Mod, ..));
    let mut open = FxHashSet::default();
    for part in exprs.subexpressions(roots) {
        let node = exprs.node(part);
        let is_open = match node {
            _ if exprs.facts(part).stage != Stage::Execution => false,
            Node::Binary(Div | Mod, x, divisor) => {
                exprs.value(divisor).is_none_or(|divisor| !is_power_of_two(divisor) && !is_digit(x))
            }
            Node::Binary(Xor, a, b) => [a, b].iter().any(|&side| matches!(exprs.node(side), Node::Binary(Xor, ..))),
            Node::Binary(op, ..) => matches!(op, Min | Max | Eq | Ne | Shl | Shr),
            Node::Select(..) => true,
            Node::Const(_) | Node::Symbol(_) => false,
        };
        if is_open || node.operands().any(|operand| open.contains(&operand)) {
            open.insert(part);
        }
    }
    open
}
