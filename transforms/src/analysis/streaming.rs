//! Maps in which a softmax weighs the terms of a product, as in attention.
//!
//! ```text
//! %top = reduce max %scores over j;    %weights = exp (sub %scores, %top);    contract %weights, %values over j
//! ```
//!
//! A greater `top` only multiplies all the weights by one factor. So a single pass along `j` can use the maximum so far, and rescale its
//! sums whenever that grows. The dimensions are named as in attention: `j` has the *keys*, and those of the scores that the values
//! lack are the *rows*.

use super::{Definitions, summed_dims};
use ordinate_ir::{Arithmetic, Dim, Domains, Kernel, KernelBuilder, Op, OpKind, Program, Scalar, Value};
use rustc_hash::FxHashSet;
use std::f64::consts::LOG2_E;

/// A row of the operands that make the scores must stay in registers.
const MOST_ROW_BYTES: i128 = 1024;

/// Why a map cannot be computed in one pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum NotStreamed {
    #[error("no product sums along the dimension of a maximum that it depends on")]
    NoTop,
    #[error("the softmax is computed in fewer than 32 bits")]
    Coarse,
    #[error("a sum is neither a product that makes the scores, nor weighted by `exp(scores - maximum)`")]
    OtherSum,
    #[error("after the exponential, the weights go through more than factors, masks and a conversion")]
    NotLinear,
    #[error("a factor of the weights could make them overflow the type that they are converted to")]
    MayOverflow,
    #[error("the product that makes the scores may sum over more than {MOST_ROW_BYTES} bytes")]
    TooDeep,
    #[error("the products and the stores do not have the same rows")]
    Shapes,
}

/// A reduction or a contraction whose terms are proportional to the weights.
pub(crate) struct WeightedSum<'m> {
    pub op: &'m Op,
    /// Which of its operands that is.
    pub side: usize,
    /// The subtraction, any multiplication, and the exponential.
    pub power: Vec<&'m Op>,
    /// What leads on from there to the operand, each with the place of the weights among its own operands.
    pub links: Vec<(&'m Op, usize)>,
}

pub(crate) struct Streaming<'m> {
    pub top: &'m Op,
    pub sums: Vec<WeightedSum<'m>>,
    /// The weights are 2 to the power of this times the scores' distance from the top.
    pub rate: f64,
    /// The contractions that the scores come from, each with the side that has the keys.
    pub inner: Vec<(&'m Op, usize)>,
    pub batch: Vec<Dim>,
    pub rows: Vec<Dim>,
    pub keys: Vec<Dim>,
    pub columns: Vec<Dim>,
    /// Whether it has the form of [`weights`], and nothing else along the keys depends on the top.
    pub is_canonical: bool,
    /// All that depends on the top.
    late: FxHashSet<Value>,
}

/// The weights of `scores` against `top`. They are zero, and no NaN, where both are minus infinity.
pub(crate) fn weights(builder: &mut KernelBuilder<'_>, scores: Value, top: Value, rate: f64) -> Value {
    let scalar = builder.type_of(scores).scalar;
    let [least, rate] = [scalar.finite_range()[0], rate].map(|number| builder.number(scalar, number));
    let finite = builder.arithmetic(Arithmetic::Max, [top, least]);
    // One FMA could do for these two, but with large scores its error would overflow the weights.
    let below = builder.sub(scores, finite);
    let exponent = builder.mul(below, rate);
    builder.arithmetic(if scalar == Scalar::F32 { Arithmetic::NormalExp2 } else { Arithmetic::Exp2 }, [exponent])
}

fn is(op: &Op, wanted: Arithmetic) -> bool {
    matches!(op.kind, OpKind::Arithmetic(own) if own == wanted)
}

fn without(dims: &[Dim], others: &[Dim]) -> Vec<Dim> {
    dims.iter().copied().filter(|dim| !others.contains(dim)).collect()
}

struct Finder<'m> {
    body: &'m Kernel,
    definitions: Definitions<'m>,
    domains: Domains,
    keys: Vec<Dim>,
    late: FxHashSet<Value>,
}

impl<'m> Finder<'m> {
    fn has_keys(&self, value: Value) -> bool {
        self.domains[value].iter().any(|dim| self.keys.contains(dim))
    }

    /// The one operand that both depends on the top and varies along the keys.
    fn weighted(&self, op: &Op) -> Option<usize> {
        let is_weighted = |&place: &usize| self.late.contains(&op.operands[place]) && self.has_keys(op.operands[place]);
        let places = Vec::from_iter((0..op.operands.len()).filter(is_weighted));
        if let [only] = places[..] { Some(only) } else { None }
    }

    /// The sum, with the rate of its weights.
    fn sum(&self, op: &'m Op, scores: Value) -> Result<(WeightedSum<'m>, f64), NotStreamed> {
        let side = self.weighted(op).ok_or(NotStreamed::OtherSum)?;
        let source = |op: &Op, place: usize| self.definitions.of(op.operands[place]).ok_or(NotStreamed::NotLinear);
        let (mut own, mut links, mut room) = (source(op, side)?, Vec::new(), f64::INFINITY);
        while ![Arithmetic::Exp, Arithmetic::Exp2, Arithmetic::NormalExp2].iter().any(|&power| is(own, power)) {
            let (place, scalar) =
                (self.weighted(own).ok_or(NotStreamed::NotLinear)?, self.body.type_of(own.results[0]).scalar);
            match own.kind {
                OpKind::Convert(to) if to.is_float() && to != Scalar::E8M0 => {
                    room = room.min(if to.bits() < 32 && to != Scalar::Bf16 { to.finite_range()[1] } else { room })
                }
                OpKind::Select if place > 0 && self.definitions.number(own.operands[3 - place]) == Some(0.0) => {}
                _ if scalar.bits() >= 32 && (is(own, Arithmetic::Mul) || is(own, Arithmetic::Div) && place == 0) => {
                    let factor = own.operands[1 - place];
                    if room.is_finite() && !self.late.contains(&factor) {
                        let size = self.definitions.number(factor).ok_or(NotStreamed::MayOverflow)?.abs();
                        room = if is(own, Arithmetic::Mul) { room / size } else { room * size };
                    }
                }
                _ => return Err(NotStreamed::NotLinear),
            }
            links.insert(0, (own, place));
            own = source(own, place)?;
        }
        let (mut power, mut rate) = (vec![source(own, 0)?, own], if is(own, Arithmetic::Exp) { LOG2_E } else { 1.0 });
        if let Some((inner, factor)) = self.definitions.scaling(power[0]) {
            power.insert(0, self.definitions.of(inner).ok_or(NotStreamed::OtherSum)?);
            rate *= factor;
        }
        let is_below =
            is(power[0], Arithmetic::Sub) && power[0].operands[0] == scores && !self.has_keys(power[0].operands[1]);
        if !is_below || self.domains[op.operands[side]] != self.domains[scores] {
            return Err(NotStreamed::OtherSum);
        }
        (room >= 1.0).then_some((WeightedSum { op, side, power, links }, rate)).ok_or(NotStreamed::MayOverflow)
    }

    fn is_canonical(&self, sum: &WeightedSum<'_>, top: Value) -> bool {
        let least = Some(self.body.type_of(top).scalar.finite_range()[0]);
        let is_finite_top = |op: &Op| {
            is(op, Arithmetic::Max) && op.operands[0] == top && self.definitions.number(op.operands[1]) == least
        };
        let is_alone = |&(op, side): &(&Op, usize)| {
            op.operands.iter().enumerate().all(|(place, own)| place == side || !self.late.contains(own))
        };
        self.definitions.of(sum.power[0].operands[1]).is_some_and(is_finite_top)
            && sum.links.iter().chain([&(sum.op, sum.side)]).all(is_alone)
    }
}

impl<'m> Streaming<'m> {
    /// The map as one, if `cut` can take it as it is.
    pub fn of(program: &Program, body: &'m Kernel) -> Option<Self> {
        Self::find(program, body).ok().filter(|own| own.is_canonical)
    }

    pub fn find(program: &Program, body: &'m Kernel) -> Result<Self, NotStreamed> {
        let mixing = Vec::from_iter(body.body.ops.iter().filter(|op| op.kind.mixes_points()));
        let is_product = |op: &Op| matches!(op.kind, OpKind::Contract(..));
        let is_top = |op: &&&Op| {
            matches!(op.kind, OpKind::ReduceOver(Arithmetic::Max | Arithmetic::Maximum, _))
                && !summed_dims(program, op).is_empty()
                && mixing.iter().any(|own| is_product(own) && summed_dims(program, own) == summed_dims(program, op))
        };
        let top = *mixing.iter().find(is_top).ok_or(NotStreamed::NoTop)?;
        let (scores, mut late) = (top.operands[0], FxHashSet::from_iter([top.results[0]]));
        for op in &body.body.ops {
            if op.operands.iter().any(|own| late.contains(own)) {
                late.extend(&op.results);
            }
        }
        if !mixing.iter().any(|op| is_product(op) && late.contains(&op.results[0])) {
            return Err(NotStreamed::NoTop);
        } else if ![Scalar::F32, Scalar::F64].contains(&body.type_of(scores).scalar) {
            return Err(NotStreamed::Coarse);
        }
        let (definitions, domains) = (Definitions::new(&body.body), Domains::new(program, body));
        let finder = Finder { body, definitions, domains, keys: summed_dims(program, top), late };
        let (mut sums, mut rates, mut inner) = (Vec::new(), Vec::new(), Vec::new());
        for &op in mixing.iter().filter(|op| op.results != top.results) {
            let is_sum = is_product(op) || matches!(op.kind, OpKind::ReduceOver(Arithmetic::Add, _));
            let is_first = || {
                !finder
                    .definitions
                    .upstream(op.operands.iter().copied(), |_| true)
                    .iter()
                    .any(|own| own.kind.mixes_points())
            };
            if is_sum && summed_dims(program, op) == finder.keys {
                let (sum, rate) = finder.sum(op, scores)?;
                sums.push(sum);
                rates.push(rate);
            } else if is_product(op) && finder.has_keys(op.operands[0]) != finder.has_keys(op.operands[1]) && is_first()
            {
                inner.push((op, usize::from(finder.has_keys(op.operands[1]))));
            } else {
                return Err(NotStreamed::OtherSum);
            }
        }
        if rates.iter().any(|&rate| rate != rates[0]) {
            return Err(NotStreamed::OtherSum);
        }
        // The weights need not outlast their conversion for a product.
        sums.sort_by_key(|sum| is_product(sum.op));
        let is_canonical = sums.iter().all(|sum| finder.is_canonical(sum, top.results[0]));
        let (Finder { domains, keys, late, .. }, [batch, rows, columns]) = (finder, Default::default());
        Self { top, sums, rate: rates[0], inner, batch, rows, keys, columns, is_canonical, late }
            .with_dims(program, body, &domains)
    }

    /// Sorts the dimensions into the batch, the rows and the columns.
    fn with_dims(mut self, program: &Program, body: &Kernel, domains: &Domains) -> Result<Self, NotStreamed> {
        let (scores, values) =
            (&domains[self.scores()], Vec::from_iter(self.products().map(|sum| sum.op.operands[1 - sum.side])));
        let keyed = self.inner.iter().map(|&(op, side)| op.operands[side]).chain(values.iter().copied());
        let (keyed, kept) = (Vec::from_iter(keyed.flat_map(|own| &domains[own]).copied()), without(scores, &self.keys));
        self.rows = without(&kept, &keyed);
        (self.batch, self.columns) = (without(&kept, &self.rows), without(&domains[values[0]], scores));
        let mut whole = [&kept[..], &self.columns].concat();
        whole.sort_unstable();
        let depths = Vec::from_iter(self.inner.iter().map(|own| summed_dims(program, own.0)));
        let is_apart = |own: &Vec<Dim>| without(own, scores) == *own && without(own, &whole) == *own;
        let fits = self.keys.iter().all(|dim| scores.contains(dim) && !whole.contains(dim))
            && values.iter().all(|&own| without(&domains[own], scores) == self.columns)
            && self.inner.iter().all(|own| without(&domains[own.0.results[0]], scores).is_empty())
            && depths
                .iter()
                .all(|own| is_apart(own) && depths.iter().all(|other| other == own || without(own, other) == *own))
            && super::store_domains(program, body, domains).iter().all(|own| *own == kept || *own == whole);
        let is_deep = |((op, _), depth): (&(&Op, usize), &Vec<Dim>)| {
            i128::from(super::points_between(program, depth)[1]) * body.type_of(op.operands[0]).scalar.bytes() as i128
                > MOST_ROW_BYTES
        };
        match (fits, self.inner.iter().zip(&depths).any(is_deep)) {
            (false, _) => Err(NotStreamed::Shapes),
            (_, true) => Err(NotStreamed::TooDeep),
            _ => Ok(self),
        }
    }

    pub fn scores(&self) -> Value {
        self.top.operands[0]
    }

    /// The sums that are contractions. There is at least one.
    pub fn products(&self) -> impl Iterator<Item = &WeightedSum<'m>> {
        self.sums.iter().filter(|sum| matches!(sum.op.kind, OpKind::Contract(..)))
    }

    /// The scores without their masks, and the conditions under which one is visible.
    pub fn unmasked(&self, definitions: &Definitions<'_>) -> (Value, Vec<Value>) {
        let (mut scores, mut conditions) = (self.scores(), Vec::new());
        while let Some(op) = definitions.of(scores)
            && matches!(op.kind, OpKind::Select)
            && definitions.number(op.operands[2]) == Some(f64::NEG_INFINITY)
        {
            conditions.extend(super::conjuncts(definitions, op.operands[0]));
            scores = op.operands[1];
        }
        (scores, conditions)
    }

    pub fn follows_top(&self, value: Value) -> bool {
        self.late.contains(&value)
    }
}

impl WeightedSum<'_> {
    /// Whether a factor could make a term other than zero where the weight is zero.
    pub fn has_factors(&self) -> bool {
        self.links.iter().any(|link| matches!(link.0.kind, OpKind::Arithmetic(_)))
    }
}
