//! Parsing index expressions, with Rust's precedence.

use super::lexer::{Cursor, Parsed, Token};
use crate::{BinaryOp, Diagnostic, Expr, Exprs, limits};

/// Finds the variable of a name.
pub(super) type Scope<'s> = &'s mut dyn FnMut(&mut Exprs, &str) -> Option<Expr>;

impl Exprs {
    /// Parses an infix expression. `variable` says what each name stands for.
    ///
    /// ```
    /// use ordinate_ir::Exprs;
    ///
    /// let mut exprs = Exprs::new();
    /// let quotient = exprs.parse("-63 / 32", |_, _| None)?;
    /// assert_eq!(exprs.value(quotient), Some(-2));
    /// # Ok::<(), ordinate_ir::Diagnostic>(())
    /// ```
    pub fn parse(
        &mut self,
        text: &str,
        mut variable: impl FnMut(&mut Self, &str) -> Option<Expr>,
    ) -> Result<Expr, Diagnostic> {
        let mut cursor = Cursor::new(text)?;
        let expr = expression(&mut cursor, self, &mut variable)?;
        cursor.skip_newlines();
        if *cursor.peek() == Token::End { Ok(expr) } else { cursor.expected("an operator") }
    }
}

pub(super) fn expression(cursor: &mut Cursor<'_>, exprs: &mut Exprs, scope: Scope<'_>) -> Parsed<Expr> {
    ExprParser { cursor, exprs, scope, depth: 0, size: 0 }.above(0)
}

struct ExprParser<'a, 't> {
    cursor: &'a mut Cursor<'t>,
    exprs: &'a mut Exprs,
    scope: Scope<'a>,
    depth: usize,
    /// The operators and operands so far.
    size: u64,
}

impl ExprParser<'_, '_> {
    /// The next operator, its precedence, and whether its operands change places.
    fn operator(&self) -> Option<(BinaryOp, u8, bool)> {
        use BinaryOp::*;
        let Token::Sign(sign) = *self.cursor.peek() else { return None };
        let (op, swapped) = match sign {
            ">" => (Lt, true),
            ">=" => (Le, true),
            _ => (
                [Add, Sub, Mul, Div, Mod, Shl, Shr, And, Or, Xor, Lt, Le, Eq, Ne]
                    .into_iter()
                    .find(|op| op.spelling() == sign)?,
                false,
            ),
        };
        Some((op, op.precedence()?, swapped))
    }

    /// An expression whose operators all bind more tightly than `floor`.
    fn above(&mut self, floor: u8) -> Parsed<Expr> {
        let mut left = self.operand()?;
        let mut compared = false;
        while let Some((op, precedence, swapped)) = self.operator().filter(|&(_, precedence, _)| precedence > floor) {
            let position = Some(self.cursor.position());
            self.cursor.advance();
            self.size += 2;
            if self.size > limits::EXPRESSION_SIZE {
                return self
                    .cursor
                    .reject(format!("an expression has at most {} operators and operands", limits::EXPRESSION_SIZE));
            }
            if op.is_comparison() && std::mem::replace(&mut compared, true) {
                return self.cursor.reject("comparisons do not chain; use parentheses");
            }
            let right = self.above(precedence)?;
            if let Some(fault) = self.always_undefined(op, left, right) {
                return Err(Diagnostic::new(position, fault));
            }
            let (a, b) = if swapped { (right, left) } else { (left, right) };
            left = self.exprs.binary(op, a, b);
        }
        Ok(left)
    }

    fn always_undefined(&self, op: BinaryOp, left: Expr, right: Expr) -> Option<&'static str> {
        match (op, self.exprs.value(left), self.exprs.value(right)?) {
            (BinaryOp::Div | BinaryOp::Mod, _, 0) => Some("division by zero"),
            (BinaryOp::Shl | BinaryOp::Shr, _, ..0) => Some("shift by a negative amount"),
            (_, Some(a), b) if op.apply(a, b).is_none() => Some("the result exceeds 128 bits"),
            _ => None,
        }
    }

    fn operand(&mut self) -> Parsed<Expr> {
        if self.depth > limits::EXPRESSION_NESTING {
            return self.cursor.reject(format!("expressions nest at most {} deep", limits::EXPRESSION_NESTING));
        }
        self.depth += 1;
        let operand = if self.cursor.eat("-") {
            let negated = self.operand()?;
            self.exprs.binary(BinaryOp::Sub, 0, negated)
        } else if self.cursor.eat("(") {
            let inner = self.above(0)?;
            self.cursor.expect(")")?;
            inner
        } else if let Token::Number(_) = self.cursor.peek() {
            self.exprs.constant(self.cursor.natural()?)
        } else {
            self.variable_or_call()?
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn variable_or_call(&mut self) -> Parsed<Expr> {
        let position = Some(self.cursor.position());
        let name = self.cursor.name("an expression")?;
        let fail = |message: String| Diagnostic::new(position, message);
        if !self.cursor.eat("(") {
            return (self.scope)(self.exprs, &name).ok_or_else(|| fail(format!("unknown variable `{name}`")));
        }
        let mut arguments = vec![self.above(0)?];
        while self.cursor.eat(",") {
            arguments.push(self.above(0)?);
        }
        self.cursor.expect(")")?;
        match (name.as_str(), &arguments[..]) {
            ("min", &[a, b]) => Ok(self.exprs.binary(BinaryOp::Min, a, b)),
            ("max", &[a, b]) => Ok(self.exprs.binary(BinaryOp::Max, a, b)),
            ("select", &[condition, a, b]) => Ok(self.exprs.select(condition, a, b)),
            _ => Err(fail("the functions are min(a, b), max(a, b) and select(c, a, b)".to_owned())),
        }
    }
}
