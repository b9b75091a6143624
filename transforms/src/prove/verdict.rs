//! What the prover answers.

use ordinate_ir::{Position, Sizes};
use std::fmt;

/// The index of each dimension, by name.
pub type Point = Vec<(String, i128)>;

pub(super) fn point_text(point: &[(String, i128)]) -> String {
    let parts: Vec<String> = point.iter().map(|(name, value)| format!("{name} = {value}")).collect();
    if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) }
}

/// Where a property fails.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counterexample {
    /// The run-time sizes, if they matter.
    pub sizes: Sizes,
    /// One point, or the two that collide. None if the sizes alone are to blame.
    pub points: Vec<Point>,
    /// What happens there.
    pub consequence: String,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.sizes.is_empty() {
            write!(f, "with {}, ", point_text(&self.sizes.clone().into_iter().collect::<Point>()))?;
        }
        let points: Vec<String> = self.points.iter().map(|point| point_text(point)).collect();
        write!(f, "{}{}{}", points.join(" and "), if points.is_empty() { "" } else { " " }, self.consequence)
    }
}

/// Whether a property holds, at every point and at all run-time sizes that a launch accepts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It does.
    Proved,
    /// It does not.
    Refuted(Counterexample),
    /// Neither a proof nor a counterexample was found.
    Unknown,
}

impl Verdict {
    /// The verdict on both properties. The second is not looked at if the first is refuted.
    pub(super) fn and<E>(self, other: impl FnOnce() -> Result<Self, E>) -> Result<Self, E> {
        Ok(match self {
            Self::Refuted(_) => self,
            Self::Proved => other()?,
            Self::Unknown => Some(other()?).filter(|other| *other != Self::Proved).unwrap_or(Self::Unknown),
        })
    }
}

/// A question that the prover asks of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Property {
    /// A claimed bijection is one.
    Bijection,
    /// A custom transform's claimed inverse brings every point back.
    Inverse,
    /// Wherever a path is valid, each index along it lies within its dimension.
    Bounds,
    /// No two workitems or points of a copy write one element, or hand one to an exchange.
    NoCollision,
    /// A path never divides by zero or shifts by a negative amount.
    NoZeroDivisor,
    /// The operand of an exchange holds every point that the result asks for.
    Coverage,
    /// A launch accepts some run-time sizes. Otherwise every other verdict would be empty.
    Launchable,
}

impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bijection => "bijection",
            Self::Inverse => "inverse",
            Self::Bounds => "bounds",
            Self::NoCollision => "no-collision",
            Self::NoZeroDivisor => "no-zero-divisor",
            Self::Coverage => "coverage",
            Self::Launchable => "launchable",
        })
    }
}

/// One property of one part of a program, and the verdict on it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The property.
    pub property: Property,
    /// The claim, transform or access.
    pub subject: String,
    /// Where that is in the program's text.
    pub position: Option<Position>,
    /// The verdict.
    pub verdict: Verdict,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { property, subject, .. } = self;
        match &self.verdict {
            Verdict::Proved => write!(f, "proved: {property} of `{subject}`"),
            Verdict::Refuted(counterexample) => write!(f, "refuted: {property} of `{subject}`: {counterexample}"),
            Verdict::Unknown => write!(f, "unknown: {property} of `{subject}`"),
        }
    }
}
