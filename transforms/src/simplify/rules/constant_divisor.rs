//! Rules for the quotient or remainder of a sum by a positive constant.

use super::offer;
use crate::simplify::Normalizer;
use crate::simplify::sum::{Sum, is_small};
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Expr, Node};
use std::collections::BTreeSet;

/// `congruence` tries both signs of each term's residue.
const MOST_SIGNED_TERMS: usize = 5;

/// `dividend / divisor` or `dividend % divisor`
pub(super) struct Division {
    pub op: BinaryOp,
    pub dividend: Sum,
    pub divisor: i128,
}

impl Division {
    pub fn of(normalizer: &mut Normalizer<'_>, expr: Expr) -> Option<Self> {
        let Node::Binary(op @ (BinaryOp::Div | BinaryOp::Mod), x, divisor) = normalizer.exprs.node(expr) else {
            return None;
        };
        let divisor = normalizer.exprs.value(divisor).filter(|&divisor| divisor > 1 && is_small(divisor))?;
        Some(Self { op, dividend: normalizer.sum(x), divisor })
    }

    /// The dividend with each coefficient replaced by a `residue` that is congruent to it.
    fn residues(&self, mut residue: impl FnMut(i128) -> i128) -> Sum {
        let mut rest = Sum::constant(self.dividend.constant);
        self.dividend.terms.iter().for_each(|&(atom, coefficient)| rest.add_term(atom, residue(coefficient)));
        rest
    }

    /// The result, by way of `rest`, which is congruent to the dividend term by term.
    fn by_way_of(&self, normalizer: &mut Normalizer<'_>, rest: &Sum) -> Sum {
        if self.op == BinaryOp::Mod {
            return normalizer.remainder(rest, self.divisor);
        }
        let (multiples, _) = self.dividend.clone().plus(-1, rest).split(self.divisor);
        multiples.plus(1, &normalizer.divide(rest, self.divisor))
    }

    pub fn reduced(&self, normalizer: &mut Normalizer<'_>, residue: impl FnMut(i128) -> i128) -> Sum {
        self.by_way_of(normalizer, &self.residues(residue))
    }
}

/// `(a * 13 + b) % 12 == (a + b) % 12`, and `(a * 13 + b) / 12 == a + (a + b) / 12`.
pub(super) fn reduce_coefficients(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let division = Division::of(normalizer, expr)?;
    let divisor = division.divisor;
    let least = division.residues(|coefficient| coefficient % divisor);
    let nearest = division.residues(|coefficient| match coefficient.rem_euclid(divisor) {
        residue if divisor > 2 && residue == divisor - 1 => -1,
        residue => residue,
    });
    for rest in [least, nearest].iter().filter(|&rest| *rest != division.dividend) {
        let result = division.by_way_of(normalizer, rest);
        offer(normalizer, &result, equals);
    }
    Some(())
}

/// No division is left if, with residues of some signs, the dividend stays between two multiples.
pub(super) fn congruence(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let division = Division::of(normalizer, expr)?;
    let (divisor, terms) = (division.divisor, division.dividend.terms.len());
    let nearest = division.residues(|coefficient| (coefficient + divisor / 2).rem_euclid(divisor) - divisor / 2);
    // The nearest residues give the narrowest range.
    let range = nearest.range(normalizer.exprs);
    (range.hi.checked_sub(range.lo)? < divisor).then_some(())?;
    let signed = (0..1 << terms.min(MOST_SIGNED_TERMS)).map(|mut signs: i128| {
        division.residues(|coefficient| {
            let is_negative = signs & 1;
            signs >>= 1;
            coefficient.rem_euclid(divisor) - is_negative * divisor
        })
    });
    let is_fixed = |rest: &Sum| rest.fixed_quotient(normalizer.exprs, divisor).is_some();
    let rest = std::iter::once(nearest).chain(signed).find(is_fixed)?;
    let result = division.by_way_of(normalizer, &rest);
    offer(normalizer, &result, equals)
}

/// Any function of a term with two values is linear in it.
pub(super) fn two_valued_term(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Division { op, dividend, divisor } = Division::of(normalizer, expr)?;
    let [(atom, coefficient)] = dividend.terms[..] else { return None };
    let range = Some(normalizer.exprs.range(atom)).filter(|range| is_small(range.lo) && range.hi == range.lo + 1)?;
    let at = |value: i128| op.apply(coefficient * value + dividend.constant, divisor).filter(|&at| is_small(at));
    let slope = at(range.hi)? - at(range.lo)?;
    let mut line = Sum::constant(at(range.lo)? - slope * range.lo);
    line.add_term(atom, slope);
    offer(normalizer, &line, equals)
}

/// A dividend that crosses one multiple of the divisor needs only a comparison.
pub(super) fn two_quotients(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Division { op, dividend, divisor } = Division::of(normalizer, expr)?;
    let range = dividend.range(normalizer.exprs);
    let low = range.lo.div_euclid(divisor);
    (is_small(range.lo) && range.hi.div_euclid(divisor) == low + 1).then_some(())?;
    let rest = dividend.offset(-low * divisor);
    let [below, above] = [rest.clone(), rest.offset(-divisor)].map(|sum| sum.build(normalizer.exprs));
    let terms = normalizer.exprs.terms();
    let result = match op {
        BinaryOp::Div => terms.of(divisor - 1).lt(below) + low,
        _ => terms.of(below).lt(divisor).select(below, above),
    };
    equals.push(result.expr());
    Some(())
}

/// `(f * high + low) / (f * c) == (high + low / f) / c`
pub(super) fn divide_in_steps(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Division { op: BinaryOp::Div, dividend, divisor } = Division::of(normalizer, expr)? else { return None };
    let shared = |term: &(Expr, i128)| gcd(term.1.unsigned_abs(), divisor.unsigned_abs()).cast_signed();
    let factors: BTreeSet<i128> = dividend.terms.iter().map(shared).collect();
    for factor in factors.into_iter().filter(|&factor| 1 < factor && factor < divisor) {
        let (high, low) = dividend.split(factor);
        let inner = high.plus(1, &normalizer.divide(&low, factor)).build(normalizer.exprs);
        equals.push(normalizer.exprs.binary(BinaryOp::Div, inner, divisor / factor));
    }
    Some(())
}

/// `(x / d + y) / c == (x + d * y) / (d * c)`
pub(super) fn merge_quotients(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Division { op: BinaryOp::Div, dividend, divisor } = Division::of(normalizer, expr)? else { return None };
    for &(atom, _) in dividend.terms.iter().filter(|term| term.1 == 1) {
        let Some((x, inner)) = normalizer.by_constant(BinaryOp::Div, atom) else { continue };
        let mut merged = x.plus(inner, &dividend);
        merged.add_term(atom, -inner);
        if merged.is_small() && is_small(inner * divisor) {
            let quotient = normalizer.divide(&merged, inner * divisor);
            offer(normalizer, &quotient, equals);
        }
    }
    Some(())
}

/// `(x % m * k + y) % c == (x * k + y) % c`, where `c` divides `m * k`.
pub(super) fn drop_inner_remainder(normalizer: &mut Normalizer<'_>, expr: Expr, equals: &mut Vec<Expr>) -> Option<()> {
    let Division { op: BinaryOp::Mod, dividend, divisor } = Division::of(normalizer, expr)? else { return None };
    let mut plain = dividend.clone();
    for &(atom, coefficient) in &dividend.terms {
        if let Some((x, modulus)) = normalizer.by_constant(BinaryOp::Mod, atom)
            && modulus * coefficient % divisor == 0
        {
            plain.add_term(atom, -coefficient);
            plain = Some(plain.plus(coefficient, &x)).filter(Sum::is_small)?;
        }
    }
    (plain != dividend).then_some(())?;
    let remainder = normalizer.remainder(&plain, divisor);
    offer(normalizer, &remainder, equals)
}
