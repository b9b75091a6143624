//! Finding the transforms that lead from some dimensions to others.

use super::{CoordGraph, Dim, Direction, TransformId};
use crate::EvalError;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::collections::hash_map::Entry;

/// Why a map between dimensions cannot be derived or evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// The given dimensions do not determine the wanted one.
    #[error("no path leads from {from} to `{to}`")]
    NoPath {
        /// The given dimensions.
        from: String,
        /// The wanted dimension.
        to: String,
    },
    /// Two transforms each give a value for one dimension.
    #[error("the path to `{dim}` is ambiguous: both `{first}` and `{second}` give it")]
    Ambiguous {
        /// The dimension.
        dim: String,
        /// One transform.
        first: String,
        /// The other.
        second: String,
    },
    /// A transform on the path does not fit its dimensions.
    #[error("`{transform}` is malformed: {reason}")]
    Malformed {
        /// The transform, as the text form begins it.
        transform: String,
        /// What is wrong.
        reason: String,
    },
    /// A transform would have to be undone, and cannot be.
    #[error("`{transform}` has no inverse: {reason}")]
    NoInverse {
        /// The transform, as the text form begins it.
        transform: String,
        /// Why not.
        reason: String,
    },
    /// A dimension is given twice.
    #[error("`{0}` is given twice")]
    Repeated(String),
    /// An index or a run-time size is outside what was declared.
    #[error("`{name}` is {value}, but must be {allowed}")]
    OutOfRange {
        /// The dimension or run-time size.
        name: String,
        /// Its value.
        value: i128,
        /// What was declared.
        allowed: String,
    },
    /// The run-time sizes break a transform's condition.
    #[error("at these sizes, {0}")]
    Unmet(String),
    /// An exchange asks for a point that its operand does not hold.
    #[error("the exchange asks for point {point:?} of {tile}, which no workitem holds")]
    NotHeld {
        /// The tile's dimensions.
        tile: String,
        /// The point.
        point: Vec<i128>,
    },
    /// Two maps declare one run-time size differently.
    #[error("the two maps declare `{0}` differently")]
    Conflicting(String),
    /// An expression has no value.
    #[error(transparent)]
    Eval(#[from] EvalError),
}

/// The transforms to cross, in order, to get from some dimensions to others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub(super) from: Vec<Dim>,
    pub(super) to: Vec<Dim>,
    pub(super) steps: Vec<(TransformId, Direction)>,
}

impl Route {
    /// The dimensions that the route starts from.
    pub fn from(&self) -> &[Dim] {
        &self.from
    }

    /// The dimensions that it arrives at.
    pub fn to(&self) -> &[Dim] {
        &self.to
    }

    /// Each transform, with the direction in which it is crossed.
    pub fn steps(&self) -> &[(TransformId, Direction)] {
        &self.steps
    }
}

/// The transforms that a search looks at before it tries the other side.
const FIRST_BUDGET: usize = 16;

/// All that follows from some given dimensions.
struct Flood<'g> {
    graph: &'g CoordGraph,
    /// The step that gave each dimension; `None` for one that was given.
    source: FxHashMap<Dim, Option<usize>>,
    steps: Vec<(TransformId, Direction)>,
    /// Steps that arrived at a dimension which another step had already given.
    rivals: Vec<(Dim, usize)>,
}

impl<'g> Flood<'g> {
    /// It crosses only the transforms that `leaving` offers, and gives up after looking at `budget` of them.
    fn new<I: Iterator<Item = TransformId>>(
        graph: &'g CoordGraph,
        (from, directions): (&[Dim], &[Direction]),
        leaving: impl Fn(Dim, Direction) -> I,
        mut budget: usize,
    ) -> Option<Self> {
        let source = from.iter().map(|&dim| (dim, None)).collect();
        let mut flood = Self { graph, source, steps: Vec::new(), rivals: Vec::new() };
        let mut crossed = FxHashSet::default();
        let mut pending: VecDeque<Dim> = from.iter().copied().collect();
        while let Some(dim) = pending.pop_front() {
            // Turning round at an address would lead into the buffer's other views.
            if directions.len() > 1 && graph[dim].role.is_memory() && flood.source[&dim].is_some() {
                continue;
            }
            for &direction in directions {
                for id in leaving(dim, direction) {
                    budget = budget.checked_sub(1)?;
                    let (near, _) = graph[id].sides(direction);
                    if near.iter().all(|dim| flood.source.contains_key(dim)) && crossed.insert(id) {
                        flood.cross(id, direction, &mut pending);
                    }
                }
            }
        }
        Some(flood)
    }

    fn cross(&mut self, id: TransformId, direction: Direction, pending: &mut VecDeque<Dim>) {
        let step = self.steps.len();
        self.steps.push((id, direction));
        for &dim in self.graph[id].sides(direction).1 {
            match self.source.entry(dim) {
                Entry::Vacant(entry) => {
                    entry.insert(Some(step));
                    pending.push_back(dim);
                }
                Entry::Occupied(entry) if entry.get().is_some() => self.rivals.push((dim, step)),
                Entry::Occupied(_) => {}
            }
        }
    }

    fn near_side(&self, step: usize) -> &'g [Dim] {
        let (id, direction) = self.steps[step];
        self.graph[id].sides(direction).0
    }

    /// `dims` and every dimension that they are computed from.
    fn ancestry(&self, dims: &[Dim]) -> FxHashSet<Dim> {
        let mut found = FxHashSet::default();
        let mut pending = dims.to_vec();
        while let Some(dim) = pending.pop() {
            if found.insert(dim)
                && let Some(step) = self.source[&dim]
            {
                pending.extend(self.near_side(step));
            }
        }
        found
    }

    fn route(&self, from: &[Dim], to: &[Dim]) -> Result<Route, MapError> {
        let graph = self.graph;
        if let Some(&lost) = to.iter().find(|dim| !self.source.contains_key(dim)) {
            return Err(MapError::NoPath { from: graph.list(from), to: graph[lost].name.clone() });
        }
        let needed = self.ancestry(to);
        for &(dim, rival) in &self.rivals {
            // A step that merely leads back to a dimension it was computed from is no rival.
            if let Some(step) = self.source[&dim]
                && needed.contains(&dim)
                && !self.ancestry(self.near_side(rival)).contains(&dim)
            {
                let [first, second] = [step, rival].map(|step| graph.describe(self.steps[step].0));
                return Err(MapError::Ambiguous { dim: graph[dim].name.clone(), first, second });
            }
        }
        let mut steps: Vec<usize> = needed.iter().filter_map(|dim| self.source[dim]).collect();
        steps.sort_unstable();
        steps.dedup();
        Ok(Route {
            from: from.to_vec(),
            to: to.to_vec(),
            steps: steps.into_iter().map(|step| self.steps[step]).collect(),
        })
    }
}

impl From<MapError> for crate::Diagnostic {
    fn from(error: MapError) -> Self {
        Self::new(None, error.to_string())
    }
}

impl CoordGraph {
    /// The route from `from` to `to` that crosses every transform in `direction`.
    pub fn route_in(&self, direction: Direction, from: &[Dim], to: &[Dim]) -> Result<Route, MapError> {
        self.search(&[direction], from, to)
    }

    /// The route that an access takes: forward if there is one, else in reverse, else mixed.
    pub fn route(&self, from: &[Dim], to: &[Dim]) -> Result<Route, MapError> {
        use Direction::{Forward, Reverse};
        for direction in [Forward, Reverse] {
            match self.route_in(direction, from, to) {
                Err(MapError::NoPath { .. }) => {}
                found => return found,
            }
        }
        self.search(&[Forward, Reverse], from, to)
    }

    fn search(&self, directions: &[Direction], from: &[Dim], to: &[Dim]) -> Result<Route, MapError> {
        let mut given = FxHashSet::default();
        if let Some(&dim) = from.iter().find(|&&dim| !given.insert(dim)) {
            return Err(MapError::Repeated(self[dim].name.clone()));
        }
        // Many paths may share a start or an end, so the search takes whichever side proves the smaller.
        let mut budget = FIRST_BUDGET;
        loop {
            let outward = Flood::new(self, (from, directions), |dim, direction| self.leaving(dim, direction), budget);
            let inward = || {
                let &[direction] = directions else { return None };
                let useful = self.leading_to(to, direction, budget)?;
                Flood::new(
                    self,
                    (from, directions),
                    |dim, _| useful.get(&dim).into_iter().flatten().copied(),
                    usize::MAX,
                )
            };
            match outward.or_else(inward) {
                Some(flood) => return flood.route(from, to),
                None => budget *= 4,
            }
        }
    }

    /// The transforms from which `to` can be reached, by the dimensions that they leave, unless there are more than `budget`.
    fn leading_to(&self, to: &[Dim], direction: Direction, budget: usize) -> Option<FxHashMap<Dim, Vec<TransformId>>> {
        let (mut useful, mut seen, mut pending) =
            (FxHashMap::<Dim, Vec<_>>::default(), FxHashSet::default(), to.to_vec());
        while let Some(dim) = pending.pop() {
            for id in self.leaving(dim, direction.opposite()) {
                (seen.len() < budget).then_some(())?;
                for &near in if seen.insert(id) { self[id].sides(direction).0 } else { &[] } {
                    pending.extend((!useful.contains_key(&near)).then_some(near));
                    useful.entry(near).or_default().push(id);
                }
            }
        }
        // Newest first, as `leaving` has them, so that both searches give one route.
        useful.values_mut().for_each(|ids| ids.sort_unstable_by_key(|&id| std::cmp::Reverse(id)));
        Some(useful)
    }
}
