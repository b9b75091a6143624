//! Parses the text that LLVM's disassembler prints.

use super::registers::{EXEC, FIRST_AGPR, FLAT_SCRATCH, File, M0, Registers, SCC, TTMP, VCC};
use crate::DecodeError;
use crate::memory::{LDS_APERTURE, SCRATCH_APERTURE};

pub(crate) struct Statement<'a> {
    pub mnemonic: &'a str,
    /// The second mnemonic of a dual instruction, whose operands follow those of the first.
    pub partner: Option<&'a str>,
    pub operands: Vec<Operand<'a>>,
    pub modifiers: Vec<&'a str>,
}

#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub text: &'a str,
    pub term: Term,
    pub negate: bool,
    pub absolute: bool,
    pub sign_extend: bool,
    /// For a 16-bit register such as `v1.h`, whether it is the high half.
    pub half: Option<bool>,
}

/// An operand without its modifiers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Term {
    Registers(Registers),
    /// Printed in decimal: an inline constant or a small immediate.
    Integer(i64),
    /// Printed in hexadecimal: a literal, whose meaning depends on the operand's type.
    Literal(i64),
    /// An inline constant, in the precision of the operand's type.
    Float(f64),
    /// The base address of a flat aperture.
    Aperture(u64),
    Off,
    /// Reads as zero, and discards what is written.
    Null,
    Unknown,
}

impl Operand<'_> {
    pub fn unsupported(&self) -> DecodeError {
        DecodeError::Operand(self.text.to_owned())
    }
}

pub(crate) fn parse(text: &str) -> Statement<'_> {
    let mut words = words(text);
    let mnemonic = words.next().unwrap_or_default();
    let mut statement = Statement { mnemonic, partner: None, operands: Vec::new(), modifiers: Vec::new() };
    // Commas separate operands, and only spaces separate the modifiers after them.
    let (mut is_first, mut after_comma) = (true, false);
    while let Some(word) = words.next() {
        if word == "::" {
            statement.partner = words.next();
            continue;
        }
        let before_comma = word.ends_with(',');
        let operand = operand(word.trim_end_matches(','));
        if after_comma || before_comma || (is_first && operand.term != Term::Unknown) {
            statement.operands.push(operand);
        } else {
            statement.modifiers.push(word);
        }
        (is_first, after_comma) = (false, before_comma);
    }
    statement
}

/// Splits at the spaces outside parentheses, which keeps `hwreg(HW_REG_MODE, 4, 2)` whole.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let separates = move |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        depth == 0 && c.is_whitespace()
    };
    text.split(separates).filter(|word| !word.is_empty())
}

fn operand(text: &str) -> Operand<'_> {
    let mut rest = text;
    let mut unwrap = |prefix: &str, suffix: &str| {
        let inner = rest.strip_prefix(prefix).and_then(|inner| inner.strip_suffix(suffix));
        inner.map(|inner| rest = inner).is_some()
    };
    let is_number = text.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
    let sign_extend = unwrap("sext(", ")");
    let negate = unwrap("neg(", ")") || (!is_number && unwrap("-", ""));
    let absolute = unwrap("|", "|");
    // Marks a literal that an inline constant could have expressed, as a relocation may leave.
    unwrap("lit(", ")");
    let half = unwrap("", ".h").then_some(true).or_else(|| unwrap("", ".l").then_some(false));
    Operand { text, term: term(rest).unwrap_or(Term::Unknown), negate, absolute, sign_extend, half }
}

fn term(text: &str) -> Option<Term> {
    let special = |first, count| Term::Registers(Registers { file: File::Scalar, first, count });
    Some(match text {
        "off" => Term::Off,
        "null" => Term::Null,
        "vcc" => special(VCC, 2),
        "vcc_lo" => special(VCC, 1),
        "vcc_hi" => special(VCC + 1, 1),
        "exec" => special(EXEC, 2),
        "exec_lo" => special(EXEC, 1),
        "exec_hi" => special(EXEC + 1, 1),
        "flat_scratch" => special(FLAT_SCRATCH, 2),
        "flat_scratch_lo" => special(FLAT_SCRATCH, 1),
        "flat_scratch_hi" => special(FLAT_SCRATCH + 1, 1),
        "m0" => special(M0, 1),
        "src_scc" => special(SCC, 1),
        "src_shared_base" => Term::Aperture(LDS_APERTURE),
        "src_private_base" => Term::Aperture(SCRATCH_APERTURE),
        _ if text.starts_with(['s', 'v', 'a', 't']) => Term::Registers(registers(text)?),
        _ if text.contains("0x") => Term::Literal(integer(text)?),
        _ if text.contains('.') => Term::Float(text.parse().ok()?),
        _ => Term::Integer(integer(text)?),
    })
}

fn registers(text: &str) -> Option<Registers> {
    let (prefix, numbers) = text.split_at(text.find(|c: char| !c.is_ascii_alphabetic())?);
    let (file, base, limit) = match prefix {
        "s" => (File::Scalar, 0, VCC),
        "v" => (File::Vector, 0, FIRST_AGPR),
        "a" => (File::Vector, FIRST_AGPR, FIRST_AGPR),
        "ttmp" => (File::Scalar, TTMP, M0 - TTMP),
        _ => return None,
    };
    let numbers = numbers.trim_matches(['[', ']']);
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
    (first <= last && last < limit).then(|| Registers { file, first: base + first, count: last - first + 1 })
}

/// A decimal or hexadecimal number of either sign.
pub(crate) fn integer(text: &str) -> Option<i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = match digits.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok()? as i64,
        None => digits.parse().ok()?,
    };
    Some(if digits.len() < text.len() { magnitude.wrapping_neg() } else { magnitude })
}
