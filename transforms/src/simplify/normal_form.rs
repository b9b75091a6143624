//! A normal form for index expressions: linear sums over quotients, remainders and other atoms.
//!
//! Two addresses that differ by a constant get the same atoms, which is how lowering finds
//! vectors. The form takes one pass over the expression.

use super::sum::{Sum, is_small};
use ordinate_ir::internal::gcd;
use ordinate_ir::{BinaryOp, Expr, Exprs, Node, Stage};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// A longer sum becomes an atom, so that a chain of additions costs linear time.
const MOST_TERMS: usize = 48;

/// Rules call one another on the operands of atoms. This bounds that recursion.
const MOST_DEPTH: u32 = 16;

pub(crate) struct Normalizer<'e> {
    pub exprs: &'e mut Exprs,
    sums: FxHashMap<Expr, Sum>,
    depth: u32,
}

impl<'e> Normalizer<'e> {
    pub fn new(exprs: &'e mut Exprs) -> Self {
        Self { exprs, sums: FxHashMap::default(), depth: 0 }
    }

    pub fn normalize(&mut self, expr: Expr) -> Expr {
        let sum = self.sum(expr);
        self.build(&sum)
    }

    pub fn sum(&mut self, expr: Expr) -> Sum {
        for part in self.exprs.subexpressions_until(&[expr], |part| self.sums.contains_key(&part)) {
            let sum = match self.combine(part) {
                sum if !sum.is_small() => Sum::atom(self.exprs, part),
                sum if sum.terms.len() > MOST_TERMS => {
                    let whole = sum.build(self.exprs);
                    Sum::atom(self.exprs, whole)
                }
                sum => sum,
            };
            self.sums.insert(part, sum);
        }
        self.sums[&expr].clone()
    }

    pub fn build(&mut self, sum: &Sum) -> Expr {
        let expr = sum.build(self.exprs);
        if sum.is_small() {
            self.sums.entry(expr).or_insert_with(|| sum.clone());
        }
        expr
    }

    /// The sum for `expr`, whose operands have theirs.
    fn combine(&mut self, expr: Expr) -> Sum {
        use BinaryOp::*;
        let (op, a, b) = match self.exprs.node(expr) {
            Node::Const(_) | Node::Symbol(_) => return Sum::atom(self.exprs, expr),
            Node::Select(condition, a, b) => {
                let [condition, a, b] = [condition, a, b].map(|operand| self.normalize(operand));
                let select = self.exprs.select(condition, a, b);
                return self.known(select);
            }
            Node::Binary(op, a, b) => (op, self.sums[&a].clone(), self.sums[&b].clone()),
        };
        match (op, a.value(), b.value()) {
            (Add, ..) => self.recombine(a.plus(1, &b)),
            (Sub, ..) => self.recombine(a.plus(-1, &b)),
            (Mul, Some(factor), _) => b.times(factor),
            (Mul, _, Some(factor)) => a.times(factor),
            (Shl, _, Some(bits @ 0..62)) => a.times(1 << bits),
            (Div, _, Some(divisor @ 1..)) => self.divide(&a, divisor),
            (Shr, _, Some(bits @ 0..62)) => self.divide(&a, 1 << bits),
            (Mod, _, Some(divisor @ 1..)) => self.remainder(&a, divisor),
            (And, _, Some(mask @ 0..)) if (mask + 1).count_ones() == 1 => self.remainder(&a, mask + 1),
            (Div | Mod, _, None) if let Some((high, low)) = self.below_multiple(&a, &b) => {
                self.atom(op, &high, &b).plus((op == Mod).into(), &low)
            }
            (Lt, ..) => self.is_negative(a.plus(-1, &b)),
            (Le, ..) => self.is_negative(a.plus(-1, &b).offset(-1)),
            _ => self.atom(op, &a, &b),
        }
    }

    /// Building may have folded an expression to one of its operands, whose sum is known.
    fn known(&self, expr: Expr) -> Sum {
        self.sums.get(&expr).cloned().unwrap_or_else(|| Sum::atom(self.exprs, expr))
    }

    fn atom(&mut self, op: BinaryOp, a: &Sum, b: &Sum) -> Sum {
        let (a, b) = (self.build(a), self.build(b));
        let (a, b) = if op.is_commutative() { (a.min(b), a.max(b)) } else { (a, b) };
        let expr = self.exprs.binary(op, a, b);
        self.known(expr)
    }

    /// `(x, c)`, if `atom` is `x op c` for a positive constant.
    pub fn by_constant(&self, op: BinaryOp, atom: Expr) -> Option<(Sum, i128)> {
        let Node::Binary(found, x, constant) = self.exprs.node(atom) else { return None };
        let constant =
            self.exprs.value(constant).filter(|&constant| found == op && constant > 0 && is_small(constant))?;
        Some((self.known(x), constant))
    }

    /// Applies `rule`, or leaves `sum op divisor` alone when too deep or too large for rules.
    fn bounded(
        &mut self,
        op: BinaryOp,
        sum: &Sum,
        divisor: i128,
        rule: fn(&mut Self, &Sum, i128) -> Option<Sum>,
    ) -> Sum {
        let mut result = None;
        if self.depth < MOST_DEPTH && sum.is_small() && is_small(divisor) {
            self.depth += 1;
            result = rule(self, sum, divisor).filter(Sum::is_small);
            self.depth -= 1;
        }
        result.unwrap_or_else(|| self.atom(op, sum, &Sum::constant(divisor)))
    }

    /// `(g, high, low)` with `sum == g * high + low`, `0 <= low < g` and `g` a factor of `divisor`.
    fn digits(&self, sum: &Sum, divisor: i128) -> Option<(i128, Sum, Sum)> {
        let mut coefficients: Vec<u128> = sum.terms.iter().map(|term| term.1.unsigned_abs()).collect();
        coefficients.sort_unstable_by_key(|&coefficient| Reverse(coefficient));
        let mut factor = divisor.unsigned_abs();
        coefficients.into_iter().find_map(|coefficient| {
            factor = gcd(factor, coefficient);
            let factor = Some(factor.cast_signed()).filter(|&factor| factor > 1)?;
            let (high, low) = sum.split(factor);
            let carry = low.fixed_quotient(self.exprs, factor)?;
            Some((factor, high.offset(carry), low.offset(-carry * factor)))
        })
    }

    /// `(high, low)` with `sum == high + low`, where `0 <= low < g` for a `g` that divides both `high` and a positive `divisor`.
    /// Adding `low` then passes no multiple of the divisor.
    fn below_multiple(&mut self, sum: &Sum, divisor: &Sum) -> Option<(Sum, Sum)> {
        let divisor = self.build(divisor);
        let facts = Some(self.exprs.facts(divisor)).filter(|facts| facts.range.lo > 0 && sum.is_small())?;
        (1..=facts.divisor.trailing_zeros().min(16)).rev().map(|bits| 1i128 << bits).find_map(|factor| {
            let is_high = |term: &(Expr, i128)| {
                self.exprs.facts(term.0).divisor.trailing_zeros() + term.1.trailing_zeros() >= factor.ilog2()
            };
            let (high, low) = sum.terms.iter().copied().partition(is_high);
            let low = Sum { terms: low, constant: sum.constant };
            let carry = low.fixed_quotient(self.exprs, factor)? * factor;
            Some((Sum { terms: high, constant: carry }, low.offset(-carry)))
        })
    }

    pub(super) fn divide(&mut self, sum: &Sum, divisor: i128) -> Sum {
        self.bounded(BinaryOp::Div, sum, divisor, |this, sum, divisor| {
            let (multiples, rest) = sum.split(divisor);
            Some(multiples.plus(1, &this.divide_rest(&rest, divisor)))
        })
    }

    fn divide_rest(&mut self, rest: &Sum, divisor: i128) -> Sum {
        if let Some(quotient) = rest.fixed_quotient(self.exprs, divisor) {
            return Sum::constant(quotient);
        }
        if let Some((factor, high, _)) = self.digits(rest, divisor) {
            return self.divide(&high, divisor / factor);
        }
        if let [(atom, 1)] = rest.terms[..] {
            // (x / d + k) / c == (x + k * d) / (d * c)
            if let Some((x, inner)) = self.by_constant(BinaryOp::Div, atom) {
                return self.divide(&x.offset(rest.constant * inner), inner * divisor);
            }
            // x % (m * c) / c == x / c % m
            if let Some((x, modulus)) = self.by_constant(BinaryOp::Mod, atom)
                && rest.constant == 0
                && modulus % divisor == 0
            {
                let quotient = self.divide(&x, divisor);
                return self.remainder(&quotient, modulus / divisor);
            }
        }
        // A run-time size may be a multiple, though its coefficient is 1.
        let divisor = Sum::constant(divisor);
        let high = self.below_multiple(rest, &divisor).map(|parts| parts.0);
        self.atom(BinaryOp::Div, high.as_ref().unwrap_or(rest), &divisor)
    }

    pub fn remainder(&mut self, sum: &Sum, divisor: i128) -> Sum {
        self.bounded(BinaryOp::Mod, sum, divisor, |this, sum, divisor| {
            let (_, rest) = sum.split(divisor);
            if let Some(quotient) = rest.fixed_quotient(this.exprs, divisor) {
                return Some(rest.offset(-quotient * divisor));
            }
            if let Some((factor, high, low)) = this.digits(&rest, divisor) {
                return Some(low.plus(factor, &this.remainder(&high, divisor / factor)));
            }
            // x % (m * c) % c == x % c. Inside a longer sum this would hide a digit from `recombine`.
            if let [(atom, 1)] = rest.terms[..]
                && let Some((x, modulus)) = this.by_constant(BinaryOp::Mod, atom)
                && rest.constant == 0
                && modulus % divisor == 0
            {
                return Some(this.remainder(&x, divisor));
            }
            Some(this.atom(BinaryOp::Mod, &rest, &Sum::constant(divisor)))
        })
    }

    /// Puts digits back together: `x / c * c + x % c == x`, and `x / c % m * c + x % c == x % (c * m)`.
    fn recombine(&mut self, mut sum: Sum) -> Sum {
        for _ in 0..sum.terms.len() {
            let Some(joined) = sum.terms.iter().find_map(|&(atom, scale)| self.recombine_at(&sum, atom, scale)) else {
                break;
            };
            sum = joined;
        }
        sum
    }

    fn recombine_at(&mut self, sum: &Sum, atom: Expr, scale: i128) -> Option<Sum> {
        let (x, divisor) = self.by_constant(BinaryOp::Mod, atom)?;
        let weight = scale.checked_mul(divisor).filter(|&weight| is_small(weight) && sum.is_small())?;
        let partners: Vec<Expr> =
            sum.terms.iter().filter(|term| term.0 != atom && term.1 % weight == 0).map(|term| term.0).collect();
        if partners.is_empty() {
            return None;
        }
        let quotient = self.divide(&x, divisor);
        let holds = |part: &Sum| {
            !part.terms.is_empty()
                && part.terms.iter().all(|&(atom, coefficient)| sum.coefficient(atom) == coefficient * weight)
        };
        let (high, whole) = if holds(&quotient) {
            (quotient, x)
        } else {
            partners.into_iter().find_map(|partner| {
                let (_, modulus) = self.by_constant(BinaryOp::Mod, partner)?;
                let digit = self.remainder(&quotient, modulus);
                holds(&digit).then(|| (digit, self.remainder(&x, divisor * modulus)))
            })?
        };
        let mut joined = sum.clone().plus(-weight, &high).plus(scale, &whole);
        joined.add_term(atom, -scale);
        (joined != *sum).then_some(joined)
    }

    /// `sum < 0`, in a form that the elements of one vector share when they pass or fail together.
    fn is_negative(&mut self, mut sum: Sum) -> Sum {
        let range = sum.range(self.exprs);
        if range.hi < 0 || range.lo >= 0 {
            return Sum::constant((range.hi < 0).into());
        }
        if sum.is_small() {
            sum = self.without_quotient(sum);
            sum = self.without_low_digits(sum);
        }
        // What varies goes left and the bound right, so that both are usually unsigned.
        let mut bound = Sum::constant(-sum.constant);
        sum.constant = 0;
        for (atom, coefficient) in sum.terms.clone().into_iter().filter(|term| term.1 < 0) {
            sum.add_term(atom, -coefficient);
            bound.add_term(atom, -coefficient);
        }
        self.atom(BinaryOp::Lt, &sum, &bound)
    }

    /// `(x, c)` with `atom == x / c`, also for a middle digit: `x / c % m == x % (c * m) / c`.
    fn as_quotient(&mut self, atom: Expr) -> Option<(Sum, i128)> {
        let Some((digits, modulus)) = self.by_constant(BinaryOp::Mod, atom) else {
            return self.by_constant(BinaryOp::Div, atom);
        };
        let [(inner, 1)] = digits.terms[..] else { return None };
        let (x, divisor) = self.by_constant(BinaryOp::Div, inner)?;
        Some((self.remainder(&x.offset(digits.constant * divisor), divisor * modulus), divisor))
    }

    /// `x / c + y < 0` is `x + c * y < 0`.
    fn without_quotient(&mut self, sum: Sum) -> Sum {
        let expanded = sum.terms.iter().rev().find_map(|&(atom, coefficient)| {
            let varies = coefficient == 1 && self.exprs.facts(atom).stage == Stage::Execution;
            let (x, divisor) = varies.then(|| self.as_quotient(atom))??;
            let mut expanded = x.plus(divisor, &sum);
            expanded.add_term(atom, -divisor);
            expanded.is_small().then_some(expanded)
        });
        expanded.unwrap_or(sum)
    }

    /// `g * high + low < 0` is `high < 0`, for `0 <= low < g`.
    fn without_low_digits(&self, sum: Sum) -> Sum {
        let step = |&(atom, coefficient): &(Expr, i128)| {
            self.exprs.facts(atom).divisor.saturating_mul(coefficient.unsigned_abs())
        };
        let mut terms = sum.terms.clone();
        terms.sort_by_key(|term| Reverse(step(term)));
        let (mut high, mut low, mut factor) = (Sum::default(), sum.clone(), 0);
        for term in &terms {
            factor = gcd(factor, step(term));
            high.add_term(term.0, term.1);
            low.add_term(term.0, -term.1);
            if let Ok(factor @ 2..) = i128::try_from(factor)
                && let Some(carry) = low.fixed_quotient(self.exprs, factor)
            {
                let common = high.terms.iter().fold(0, |common, term| gcd(common, term.1.unsigned_abs()));
                return high.offset(carry * factor).split(common.cast_signed()).0;
            }
        }
        sum
    }
}
