//! Choosing the cheapest member of each class.
//!
//! `egg`'s own extractor recurses, and counts a shared subexpression at each use.

use super::cost::{binary_cost, select_cost};
use super::egraph::{EGraph, ENode};
use egg::{Id, Language};
use ordinate_ir::{Expr, Exprs};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The most classes that `share` visits, over all its trials.
const MOST_VISITS: usize = 20_000;

/// One member for each class of a rebuilt e-graph, with its own cost. The members form no cycle.
pub(super) struct Choice<'g> {
    graph: &'g EGraph,
    members: Vec<Option<(ENode, u64)>>,
}

fn own_cost(graph: &EGraph, class: Id, node: ENode) -> u64 {
    let of = |id: Id| graph[id].data.facts;
    match node {
        ENode::Const(_) | ENode::Variable(_) => 0,
        ENode::Binary(op, [a, b]) => binary_cost(op, of(a), of(b), of(class).range),
        ENode::Select(_) => select_cost(of(class)),
    }
}

impl<'g> Choice<'g> {
    /// The cheapest trees, settled in order of cost as in Dijkstra's algorithm.
    pub fn of_trees(graph: &'g EGraph) -> Self {
        let ids = graph.nodes().len();
        let nodes: Vec<(Id, ENode)> =
            graph.classes().flat_map(|class| class.nodes.iter().map(|&node| (class.id, node))).collect();
        let mut users = vec![Vec::new(); ids];
        let mut ready = BinaryHeap::new();
        for (index, (_, node)) in nodes.iter().enumerate() {
            node.for_each(|operand| users[usize::from(operand)].push(index));
            ready.extend(node.is_leaf().then_some(Reverse((0u64, index))));
        }
        let mut waiting: Vec<(usize, u64)> = nodes.iter().map(|(_, node)| (node.len(), 0)).collect();
        let mut members = vec![None; ids];
        while let Some(Reverse((cost, index))) = ready.pop() {
            let (class, node) = nodes[index];
            if members[usize::from(class)].is_some() {
                continue;
            }
            members[usize::from(class)] = Some((node, own_cost(graph, class, node)));
            for &user in &users[usize::from(class)] {
                let (missing, total) = &mut waiting[user];
                (*missing, *total) = (*missing - 1, total.saturating_add(cost));
                if *missing == 0 {
                    ready.push(Reverse((total.saturating_add(own_cost(graph, nodes[user].0, nodes[user].1)), user)));
                }
            }
        }
        Self { graph, members }
    }

    fn member(&self, class: Id) -> (ENode, u64) {
        self.members[usize::from(class)].expect("every class was made from a finite expression")
    }

    /// The classes that `roots` need, operands first, or `None` if the members form a cycle.
    fn needed(&self, roots: &[Id]) -> Option<Vec<Id>> {
        let mut is_finished: FxHashMap<Id, bool> = FxHashMap::default();
        let mut pending: Vec<(Id, bool)> = roots.iter().rev().map(|&root| (root, false)).collect();
        let mut order = Vec::new();
        while let Some((class, is_leaving)) = pending.pop() {
            if is_leaving {
                is_finished.insert(class, true);
                order.push(class);
            } else if let Some(&is_finished) = is_finished.get(&class) {
                is_finished.then_some(())?;
            } else {
                is_finished.insert(class, false);
                pending.push((class, true));
                pending.extend(self.member(class).0.children().iter().rev().map(|&operand| (operand, false)));
            }
        }
        Some(order)
    }

    /// Changes one member at a time, while that lowers the cost of `roots` with each class counted once.
    pub fn share(&mut self, roots: &[Id]) {
        let cost = |this: &Self, classes: &[Id]| classes.iter().map(|&class| this.member(class).1).sum::<u64>();
        let (graph, mut visits) = (self.graph, 0);
        while let Some(classes) = self.needed(roots) {
            let before = cost(self, &classes);
            let mut least = before;
            for &class in &classes {
                for &node in &graph[class].nodes {
                    let current = self.member(class);
                    if node == current.0 || current.0.is_leaf() {
                        continue;
                    }
                    visits += classes.len();
                    if visits > MOST_VISITS {
                        return;
                    }
                    self.members[usize::from(class)] = Some((node, own_cost(graph, class, node)));
                    let trial = self.needed(roots).map(|classes| cost(self, &classes));
                    match trial.filter(|&trial| trial < least) {
                        Some(trial) => least = trial,
                        None => self.members[usize::from(class)] = Some(current),
                    }
                }
            }
            if least == before {
                return;
            }
        }
    }

    /// The expression of each class that `roots` need.
    pub fn build(&self, exprs: &mut Exprs, roots: &[Id]) -> FxHashMap<Id, Expr> {
        let mut built = FxHashMap::default();
        for class in self.needed(roots).expect("the members form no cycle") {
            let expr = self.member(class).0.build(exprs, |operand| built[&operand]);
            built.insert(class, expr);
        }
        built
    }
}
