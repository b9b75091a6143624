//! Parsing transforms, and the rules of constant buffers.

use super::lexer::{Cursor, Parsed};
use super::parse_program::{dims, keyword, view};
use crate::{Program, Table};

/// `forward x[b, n] -> y[b, k] over n`, then perhaps `to k`.
pub(super) fn dft(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<()> {
    let (direction, source) = (keyword(cursor, "`forward` or `inverse`")?, view(cursor, program)?);
    cursor.expect("->")?;
    let destination = view(cursor, program)?;
    cursor.expect("over")?;
    let from = dims(cursor, program)?;
    let to = if cursor.eat("to") { dims(cursor, program)? } else { from.clone() };
    if from.len() != to.len() {
        return cursor.reject(format!("`over` names {} axes, and `to` names {}", from.len(), to.len()));
    }
    program.dft(direction, source, destination, from.into_iter().zip(to).map(<[_; 2]>::from));
    Ok(())
}

pub(super) fn table(cursor: &mut Cursor<'_>) -> Parsed<Table> {
    let direction = |cursor: &mut Cursor<'_>| keyword(cursor, "`forward` or `inverse`");
    Ok(match cursor.word("a table's rule")? {
        "roots" => {
            let order = cursor.natural()?;
            cursor.expect("step")?;
            let sign = if cursor.eat("-") { -1 } else { 1 };
            Table::Roots { order, step: sign * cursor.natural::<i64>()? }
        }
        "chirp" => Table::Chirp(direction(cursor)?),
        "chirp_spectrum" => Table::ChirpSpectrum(direction(cursor)?, cursor.natural()?),
        "powers" => Table::Powers(cursor.natural()?),
        "powers_spectrum" => Table::PowersSpectrum(direction(cursor)?, cursor.natural()?),
        other => return cursor.reject(format!("unknown rule `{other}`")),
    })
}
