//! Rewrites that are written as two infix expressions.

use super::egraph::{EGraph, ENode};
use egg::{ENodeOrVar, Id, Pattern, PatternAst, Searcher, Subst, Var};
use indexmap::IndexSet;
use ordinate_ir::{Diagnostic, Expr, Exprs, Facts, Interval};
use rustc_hash::FxHashMap;

/// Matching recurses over a pattern, and may try every member of a class at each node.
const MOST_NODES: u64 = 32;

/// A condition on the facts of a pattern's variables, which come in order of first appearance.
pub(super) type Guard = fn(&[Facts]) -> bool;

#[derive(Clone, Debug)]
pub(super) struct PatternRule {
    pattern: Pattern<ENode>,
    replacement: PatternAst<ENode>,
    variables: Vec<Var>,
    guard: Guard,
}

/// Variables are numbered, since `egg` keeps names in a global table.
fn numbered(index: usize) -> Var {
    Var::from_u32(index as u32)
}

fn tree(exprs: &Exprs, root: Expr, variables: &IndexSet<Expr>) -> Result<PatternAst<ENode>, Diagnostic> {
    if exprs.tree_size(root) > MOST_NODES {
        return Err(Diagnostic::new(None, format!("a side has at most {MOST_NODES} operators and operands")));
    }
    let (mut tree, mut ids) = (PatternAst::default(), FxHashMap::default());
    for part in exprs.subexpressions(&[root]) {
        let node = match ENode::of(exprs, part, |operand| ids[&operand]) {
            ENode::Variable(variable) => {
                ENodeOrVar::Var(numbered(variables.get_index_of(&variable).ok_or_else(|| {
                    Diagnostic::new(None, format!("the pattern does not bind `{}`", exprs.display(variable)))
                })?))
            }
            node => ENodeOrVar::ENode(node),
        };
        ids.insert(part, tree.add(node));
    }
    Ok(tree)
}

impl PatternRule {
    pub fn parse(pattern: &str, replacement: &str) -> Result<Self, Diagnostic> {
        let mut exprs = Exprs::new();
        let mut parse = |text| exprs.parse(text, |exprs, name| Some(exprs.variable(name, Interval::UNBOUNDED)));
        let (pattern, replacement) = (parse(pattern)?, parse(replacement)?);
        if exprs.node(pattern).operands().next().is_none() {
            let folded = exprs.display(pattern);
            return Err(Diagnostic::new(None, format!("the pattern comes to `{folded}`, which has no operator")));
        }
        let variables: IndexSet<Expr> = exprs.symbols_in(&[pattern]).into_iter().collect();
        Ok(Self {
            pattern: Pattern::new(tree(&exprs, pattern, &variables)?),
            replacement: tree(&exprs, replacement, &variables)?,
            variables: (0..variables.len()).map(numbered).collect(),
            guard: |_| true,
        })
    }

    pub fn guarded(self, guard: Guard) -> Self {
        Self { guard, ..self }
    }

    /// Up to `most` places where the rule applies, in a rebuilt e-graph.
    pub fn matches(&self, graph: &EGraph, most: usize) -> Vec<(Id, Subst)> {
        let found = self.pattern.search_with_limit(graph, most).into_iter();
        let places = found.flat_map(|found| found.substs.into_iter().map(move |binding| (found.eclass, binding)));
        let holds = |binding: &Subst| {
            (self.guard)(&self.variables.iter().map(|&name| graph[binding[name]].data.facts).collect::<Vec<_>>())
        };
        places.filter(|(_, binding)| holds(binding)).collect()
    }

    /// Adds the replacement for one match, and returns its class.
    pub fn instantiate(&self, graph: &mut EGraph, binding: &Subst) -> Id {
        graph.add_instantiation(&self.replacement, binding)
    }
}
