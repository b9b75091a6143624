//! The binary operators of index expressions, and their meaning on integers.

/// An operator on mathematical integers. Comparisons give 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BinaryOp {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`, rounded towards negative infinity.
    Div,
    /// `a % b`, with the sign of `b`.
    Mod,
    /// `a << b`, for `b >= 0`.
    Shl,
    /// `a >> b`, for `b >= 0`; rounds like `/`.
    Shr,
    /// `a & b`, in two's complement of unlimited width.
    And,
    /// `a | b`
    Or,
    /// `a ^ b`
    Xor,
    /// `min(a, b)`
    Min,
    /// `max(a, b)`
    Max,
    /// `a < b`
    Lt,
    /// `a <= b`
    Le,
    /// `a == b`
    Eq,
    /// `a != b`
    Ne,
}

impl BinaryOp {
    /// The result, or `None` for a zero divisor, a negative shift, or a value past 128 bits.
    #[inline]
    pub fn apply(self, a: i128, b: i128) -> Option<i128> {
        match self {
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::Div => floor_divide(a, b).map(|(quotient, _)| quotient),
            Self::Mod => floor_divide(a, b).map(|(_, remainder)| remainder),
            Self::Shl if a == 0 => (b >= 0).then_some(0),
            Self::Shl => (0..127).contains(&b).then(|| a.checked_mul(1 << b))?,
            Self::Shr => (b >= 0).then(|| a >> b.min(127)),
            Self::And => Some(a & b),
            Self::Or => Some(a | b),
            Self::Xor => Some(a ^ b),
            Self::Min => Some(a.min(b)),
            Self::Max => Some(a.max(b)),
            Self::Lt => Some((a < b).into()),
            Self::Le => Some((a <= b).into()),
            Self::Eq => Some((a == b).into()),
            Self::Ne => Some((a != b).into()),
        }
    }

    /// How the text form spells the operator.
    pub fn spelling(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Mod => "%",
            Self::Shl => "<<",
            Self::Shr => ">>",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Min => "min",
            Self::Max => "max",
            Self::Lt => "<",
            Self::Le => "<=",
            Self::Eq => "==",
            Self::Ne => "!=",
        }
    }

    /// Whether the operands may change places.
    pub fn is_commutative(self) -> bool {
        use BinaryOp::*;
        matches!(self, Add | Mul | And | Or | Xor | Min | Max | Eq | Ne)
    }

    /// Whether this is one of `<`, `<=`, `==` and `!=`.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Lt | Self::Le | Self::Eq | Self::Ne)
    }

    /// Rust's binding strength, or `None` for an operator written as a call.
    pub(crate) fn precedence(self) -> Option<u8> {
        match self {
            Self::Mul | Self::Div | Self::Mod => Some(7),
            Self::Add | Self::Sub => Some(6),
            Self::Shl | Self::Shr => Some(5),
            Self::And => Some(4),
            Self::Xor => Some(3),
            Self::Or => Some(2),
            Self::Lt | Self::Le | Self::Eq | Self::Ne => Some(1),
            Self::Min | Self::Max => None,
        }
    }
}

#[inline]
fn floor_divide(a: i128, b: i128) -> Option<(i128, i128)> {
    // Division of 128 bits is a slow library call, and nearly every index fits in 64.
    if let (Ok(a), Ok(b @ 1..)) = (u64::try_from(a), u64::try_from(b)) {
        return Some(((a / b).into(), (a % b).into()));
    }
    let (quotient, remainder) = (a.checked_div(b)?, a.checked_rem(b)?);
    if remainder != 0 && (remainder < 0) != (b < 0) {
        Some((quotient - 1, remainder + b))
    } else {
        Some((quotient, remainder))
    }
}
