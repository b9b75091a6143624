//! Deciding whether two points have one image.

use super::digits::never_meet;
use super::search::{Effort, Sample, Searched};
use super::verdict::point_text;
use super::walk::{Key, Step, Variable, Walk, named};
use super::{Counterexample, Prover, Verdict};
use ordinate_ir::{
    Axis, BinaryOp, Dim, Evaluator, Expr, MapError, Program, Role, Route, Sizes, View, count_points, unflatten,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// An index by which two points are compared, whether or not their paths use it.
#[derive(Clone, Debug)]
pub(super) struct Coordinate {
    pub key: Key,
    pub name: String,
    pub size: Expr,
}

/// Two points collide if they have one image, agree in all of `shared`, and differ in one of `apart`.
pub(super) struct Rivalry<'a> {
    pub apart: &'a [Coordinate],
    pub shared: &'a [Coordinate],
    /// One of `shared` in which the first point is one ahead of the second, and not level with it.
    pub ahead: Option<Key>,
    /// What each image is divided by before they are compared.
    pub divisors: [u32; 2],
    /// For the LDS of a cluster: the workitems of a workgroup. The one whose LDS it is joins the image, unless the route ends there too.
    pub workgroup_size: Option<u32>,
}

impl<'a> Rivalry<'a> {
    pub fn new(apart: &'a [Coordinate], shared: &'a [Coordinate]) -> Self {
        Self { apart, shared, ahead: None, divisors: [1; 2], workgroup_size: None }
    }

    /// The same, for two views of one memory. Elements are aligned to their size, so two overlap exactly if the narrower
    /// lies in the wider.
    pub fn of_views(self, program: &Program, views: [&View; 2]) -> Self {
        let bytes = views.map(|view| program.buffer(view.buffer).scalar.bytes() as u32);
        Self { divisors: bytes.map(|own| bytes[0].max(bytes[1]) / own), ..self }
    }
}

/// One of the two points.
struct Rival {
    walk: Walk,
    valid: Expr,
    /// The image, and then the shared coordinates.
    place: Vec<Expr>,
    identity: Vec<Expr>,
}

type Values = SmallVec<[i128; 2]>;

impl Rival {
    fn roots(&self) -> Vec<Expr> {
        [&[self.valid], &self.place[..], &self.identity[..]].concat()
    }

    /// Visits the point, the place and the identity of each valid point that has a value.
    fn try_for_each<E>(
        &self,
        prover: &Prover<'_>,
        sizes: &Sizes,
        sample: &Sample,
        mut visit: impl FnMut(&[i128], &[i128], &[i128]) -> Result<(), E>,
    ) -> Result<(), E> {
        let inputs: Vec<Expr> = self.walk.variables.iter().map(|variable| variable.expr).collect();
        let Ok(mut evaluator) = Evaluator::new(&prover.exprs, &inputs, &self.roots(), sizes) else { return Ok(()) };
        sample.try_for_each(|point| match evaluator.eval(point) {
            Ok([1, rest @ ..]) => visit(point, &rest[..self.place.len()], &rest[self.place.len()..]),
            _ => Ok(()),
        })
    }
}

impl Prover<'_> {
    pub(super) fn coordinate(&self, dim: Dim) -> Coordinate {
        Coordinate { key: self.key_of(dim), name: self.program[dim].name.clone(), size: self.program[dim].size }
    }

    fn rival(
        &mut self,
        from: &[Dim],
        steps: &[Step],
        to: &[Dim],
        rivalry: &Rivalry<'_>,
        copy: usize,
    ) -> Result<Rival, MapError> {
        let mut walk = self.walk(from, steps, copy)?;
        let mut variable =
            |coordinate: &Coordinate| self.variable(&mut walk, coordinate.key, &coordinate.name, coordinate.size, copy);
        let identity: Vec<Expr> = rivalry.apart.iter().map(&mut variable).collect();
        let shared: Vec<Expr> = rivalry.shared.iter().map(variable).collect();
        let level = |(index, coordinate): (Expr, &Coordinate)| {
            self.exprs.binary(BinaryOp::Add, index, i32::from(copy == 1 && rivalry.ahead == Some(coordinate.key)))
        };
        let shared: Vec<Expr> = shared.into_iter().zip(rivalry.shared).map(level).collect();
        let mut place = Vec::from_iter(to.iter().map(|dim| walk.indices[dim]));
        if let Some(element) = place.first_mut() {
            *element = self.exprs.binary(BinaryOp::Div, *element, rivalry.divisors[copy]);
        }
        if let Some(size) = rivalry.workgroup_size.filter(|_| to.len() == 1) {
            place.push(self.exprs.binary(BinaryOp::Div, identity[0], size));
        }
        place.extend(shared);
        Ok(Rival { valid: self.validity(&walk), walk, place, identity })
    }

    fn find_pair(&self, [first, second]: &[Rival; 2], effort: Effort) -> Searched<[Vec<i128>; 3]> {
        let boxes: [&[Variable]; 2] = [&first.walk.variables, &second.walk.variables];
        self.search(boxes, &[first.roots(), second.roots()].concat(), effort, |sizes, [first_sample, second_sample]| {
            // Of two identities at one place, any rival differs from at least one.
            let mut holders: FxHashMap<Values, Vec<(Values, Values)>> = FxHashMap::default();
            let Ok(()) = first.try_for_each(self, sizes, first_sample, |point, place, identity| {
                let held = holders.entry(place.into()).or_default();
                if held.len() < 2 && held.iter().all(|(other, _)| other[..] != *identity) {
                    held.push((identity.into(), point.into()));
                }
                Ok::<_, std::convert::Infallible>(())
            });
            let meet = |point: &[i128], place: &[i128], identity: &[i128]| {
                let other = holders.get(place).and_then(|held| held.iter().find(|(other, _)| other[..] != *identity));
                other.map_or(Ok(()), |(_, other)| Err([other.to_vec(), point.to_vec(), place.to_vec()]))
            };
            second.try_for_each(self, sizes, second_sample, meet).err()
        })
    }

    fn settle_pair(&mut self, rivals: &[Rival; 2], effort: Effort) -> Searched<[Vec<i128>; 3]> {
        let glanced = self.find_pair(rivals, Effort::Glance);
        if !matches!(glanced, Searched::Inconclusive) {
            return glanced;
        }
        let [first, second] = rivals;
        let terms = self.exprs.terms();
        let same = |a: &[Expr], b: &[Expr]| terms.all(a.iter().zip(b).map(|(&a, &b)| terms.of(a).equals(b)));
        let meet = terms.of(first.valid) & second.valid & same(&first.place, &second.place);
        let statement = meet.select(same(&first.identity, &second.identity), 1).expr();
        let (variables, given) = (
            [&first.walk.variables[..], &second.walk.variables].concat(),
            [&first.walk.given[..], &second.walk.given].concat(),
        );
        if self.solves(&variables, &given, statement) { Searched::Exhausted } else { self.find_pair(rivals, effort) }
    }

    /// Whether one crossing gives distinct images to the points that it is valid at.
    fn is_injective(&mut self, step: &Step) -> Result<bool, MapError> {
        let transform = &self.program[step.id];
        // A transform is crossed against its stated direction only by its true inverse.
        if step.direction != transform.stated_direction() || self.kept_apart.contains(&step.id) {
            return Ok(true);
        }
        let (near, far) = transform.sides(step.direction);
        let whole = [Step { gives: far.to_vec(), ..step.clone() }];
        let walk = self.walk(&[], &whole, 0)?;
        let point: Vec<Expr> = walk.variables.iter().map(|variable| variable.expr).collect();
        let image: Vec<Expr> = far.iter().map(|dim| walk.indices[dim]).collect();
        if let Ok(back) = self.program.cross(step.id, step.direction.opposite(), &image, &mut self.exprs) {
            let condition = match transform.kind.has_claimed_inverse() {
                true => self.program.comes_back(step.id, &point, &mut self.exprs)?,
                false => self.all(back.conditions.iter().map(|condition| condition.holds)),
            };
            if matches!(self.settle(&walk, condition, Effort::AllOrNothing), Searched::Exhausted) {
                return Ok(true);
            }
        }
        let apart: Vec<Coordinate> =
            near.iter().map(|&dim| Coordinate { key: Key::Dim(dim), ..self.coordinate(dim) }).collect();
        let rivalry = Rivalry::new(&apart, &[]);
        let rivals = [self.rival(&[], &whole, far, &rivalry, 0)?, self.rival(&[], &whole, far, &rivalry, 1)?];
        Ok(matches!(self.settle_pair(&rivals, Effort::AllOrNothing), Searched::Exhausted))
    }

    /// Whether the end of `route` gives back each of `wanted`, through injective transforms alone.
    fn determines(&mut self, route: &Route, wanted: &[Coordinate]) -> Result<bool, MapError> {
        let mut known: FxHashSet<Dim> = route.to().iter().copied().collect();
        for step in self.steps_of(route).iter().rev() {
            let (near, far) = self.program[step.id].sides(step.direction);
            let is_known = |dim: &Dim| {
                step.gives.contains(dim) && (known.contains(dim) || self.program.static_size(*dim) == Some(1))
            };
            if far.iter().all(is_known) && self.is_injective(step)? {
                known.extend(near);
            }
        }
        let keys: FxHashSet<Key> =
            route.from().iter().filter(|dim| known.contains(dim)).map(|&dim| self.key_of(dim)).collect();
        Ok(wanted
            .iter()
            .all(|coordinate| keys.contains(&coordinate.key) || self.exprs.value(coordinate.size) == Some(1)))
    }

    /// Whether no point of the first route collides with one of the second. They may be one route.
    pub(super) fn no_collision(&mut self, routes: [&Route; 2], rivalry: &Rivalry<'_>) -> Result<Verdict, MapError> {
        let [first, second] = routes;
        if rivalry.apart.iter().all(|coordinate| self.exprs.value(coordinate.size) == Some(1))
            || (first == second
                && rivalry.divisors == [1; 2]
                && self.bounds(first.from(), first.to())? == Verdict::Proved
                && self.determines(first, rivalry.apart)?)
        {
            return Ok(Verdict::Proved);
        }
        let mut rival =
            |route: &Route, copy: usize| self.rival(route.from(), &self.steps_of(route), route.to(), rivalry, copy);
        let rivals = [rival(first, 0)?, rival(second, 1)?];
        Ok(self.collision_of(&rivals, routes, rivalry, Effort::Full))
    }

    /// Whether it is proved that two workgroups whose ids differ along `axis`, which has `size`, never reach one element through these views.
    pub(crate) fn shows_apart_along(&mut self, views: [&View; 2], axis: Axis, size: Expr) -> Result<bool, MapError> {
        let apart = [Coordinate { key: Key::Hardware(Role::Workgroup(axis)), name: "workgroup".to_owned(), size }];
        let [first, second] = views.map(|view| self.program.route_of(&view.path));
        Ok(self.no_collision([&first?, &second?], &Rivalry::new(&apart, &[]).of_views(self.program, views))?
            == Verdict::Proved)
    }

    fn collision_of(
        &mut self,
        rivals: &[Rival; 2],
        routes: [&Route; 2],
        rivalry: &Rivalry<'_>,
        effort: Effort,
    ) -> Verdict {
        match self.settle_pair(rivals, effort) {
            Searched::Exhausted => Verdict::Proved,
            Searched::Inconclusive => Verdict::Unknown,
            Searched::Found(sizes, [a, b, place]) => {
                let wider = routes[usize::from(rivalry.divisors[0] > 1)];
                let image: Vec<_> = wider.to().iter().map(|&dim| self.program[dim].name.clone()).zip(place).collect();
                let mut points = vec![named(&rivals[0].walk.variables, &a), named(&rivals[1].walk.variables, &b)];
                if routes[0] == routes[1] {
                    points.sort();
                }
                Verdict::Refuted(Counterexample {
                    sizes,
                    points,
                    consequence: format!("both reach {}", point_text(&image)),
                })
            }
        }
    }

    /// Whether two views of one memory share no byte. An index of a Data dimension is taken to be any in its range.
    pub(super) fn disjoint(&mut self, views: [&View; 2], effort: Effort) -> Result<Verdict, MapError> {
        let rivalry = Rivalry::new(&[], &[]).of_views(self.program, views);
        let (first, second) = (self.program.route_of(&views[0].path)?, self.program.route_of(&views[1].path)?);
        let mut rival = |route: &Route, copy: usize| {
            let mut rival = self.rival(route.from(), &self.steps_of(route), route.to(), &rivalry, copy)?;
            rival.identity.push(self.exprs.constant(copy as i128));
            Ok::<_, MapError>(rival)
        };
        let rivals = [rival(&first, 0)?, rival(&second, 1)?];
        if never_meet(&mut self.exprs, rivals.each_ref().map(|rival| (rival.place[0], rival.valid))) {
            return Ok(Verdict::Proved);
        }
        Ok(self.collision_of(&rivals, [&first, &second], &rivalry, effort))
    }

    /// Whether [`disjoint`](Self::disjoint) is proved, for a caller that has no use for a counterexample.
    pub(crate) fn shows_disjoint(&mut self, views: [&View; 2]) -> Result<bool, MapError> {
        Ok(self.disjoint(views, Effort::AllOrNothing)? == Verdict::Proved)
    }

    /// Whether the valid points of the path have distinct images.
    pub fn injection(&mut self, from: &[Dim], to: &[Dim]) -> Result<Verdict, MapError> {
        let route = self.program.route(from, to)?;
        let apart: Vec<Coordinate> = from.iter().map(|&dim| self.coordinate(dim)).collect();
        self.no_collision([&route, &route], &Rivalry::new(&apart, &[]))
    }

    /// Whether every point of `from` is valid, and each point of `to` is the image of exactly one.
    pub fn bijection(&mut self, from: &[Dim], to: &[Dim]) -> Result<Verdict, MapError> {
        let route = self.program.route(from, to)?;
        // An injection between two finite sets of one size is onto.
        self.injection(from, to)?
            .and(|| self.bounds(from, to))?
            .and(|| self.no_zero_divisor(from, to))?
            .and(|| self.totality(&route))?
            .and(|| self.equal_counts(&route))
    }

    fn equal_counts(&mut self, route: &Route) -> Result<Verdict, MapError> {
        let walk = self.walk(route.from(), &self.steps_of(route), 0)?;
        let terms = self.exprs.terms();
        let points = terms.product(walk.variables.iter().map(|variable| terms.of(variable.size)));
        let images = terms.product(route.to().iter().map(|&dim| terms.of(self.program[dim].size)));
        let (statement, counts) = (points.equals(images).expr(), [points.expr(), images.expr()]);
        let mut verdict = self.decide(&Walk { given: walk.given, ..Walk::default() }, statement, |this, sizes, _| {
            let [points, images] = counts.map(|count| this.exprs.eval(count, sizes).unwrap_or(i128::MAX));
            format!("{points} points cannot be matched with {images}")
        });
        if let Verdict::Refuted(counterexample) = &mut verdict
            && let Some(missed) = self.first_missed(route, &counterexample.sizes)
        {
            counterexample.points =
                vec![route.to().iter().map(|&dim| self.program[dim].name.clone()).zip(missed).collect()];
            counterexample.consequence = "is the image of no point".to_owned();
        }
        Ok(verdict)
    }

    /// The first point at the end of `route` that nothing reaches, if there are few enough to try.
    fn first_missed(&self, route: &Route, sizes: &Sizes) -> Option<Vec<i128>> {
        const MOST_TRIED: i128 = 1 << 20;
        let mut map = self.program.map(route).ok()?.bind(sizes).ok()?;
        let starts = Some(map.shape().to_vec()).filter(|shape| count_points(shape) <= MOST_TRIED)?;
        let ends = route
            .to()
            .iter()
            .map(|&dim| self.exprs.eval(self.program[dim].size, sizes).ok())
            .collect::<Option<Vec<_>>>()?;
        let reached: FxHashSet<Vec<i128>> = (0..count_points(&starts))
            .filter_map(|at| map.eval(&unflatten(at, &starts)).ok()?.map(<[i128]>::to_vec))
            .collect();
        (0..count_points(&ends)).map(|at| unflatten(at, &ends)).find(|point| !reached.contains(point))
    }
}
