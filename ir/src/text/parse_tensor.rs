//! Parsing transforms, contractions, and the rules of constant buffers.

use super::lexer::{Cursor, Parsed};
use super::parse_program::{dims, keyword, size};
use super::parse_view::view;
use crate::{ContractHints, MatrixInstruction, Program, Table, UnknownInstruction};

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

/// `a[m, k], b[k, n] -> d[m, n]`, then any hints.
pub(super) fn contract(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<()> {
    let a = view(cursor, program)?;
    let b = cursor.expect(",").and_then(|()| view(cursor, program))?;
    let result = cursor.expect("->").and_then(|()| view(cursor, program))?;
    let hints = hints(cursor, program)?;
    program.contract([a, b], result, hints);
    Ok(())
}

pub(super) fn instruction(cursor: &mut Cursor<'_>) -> Parsed<&'static MatrixInstruction> {
    cursor.word("a matrix instruction")?.parse().or_else(|error: UnknownInstruction| cursor.reject(error.to_string()))
}

fn sizes<const N: usize>(cursor: &mut Cursor<'_>) -> Parsed<[u32; N]> {
    cursor.tuple(Cursor::natural)?.try_into().or_else(|_| cursor.reject(format!("expected {N} sizes")))
}

/// In any order.
pub(super) fn hints(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<ContractHints> {
    let mut hints = ContractHints::default();
    loop {
        if hints.tile.is_none() && cursor.eat("tile") {
            hints.tile = Some(sizes(cursor)?);
        } else if hints.waves.is_none() && cursor.eat("waves") {
            hints.waves = Some(sizes(cursor)?);
        } else if hints.stages.is_none() && cursor.eat("stages") {
            hints.stages = Some(cursor.natural()?);
        } else if hints.instruction.is_none() && cursor.eat("instruction") {
            hints.instruction = Some(instruction(cursor)?);
        } else if hints.group.is_none() && cursor.eat("group") {
            hints.group = Some(size(cursor, program)?);
        } else if hints.dies.is_none() && cursor.eat("dies") {
            hints.dies = Some(cursor.natural()?);
        } else if hints.split.is_none() && cursor.eat("split") {
            let text = if cursor.at_literal() {
                cursor.natural::<u32>()?.to_string()
            } else {
                cursor.word("`none`, `stream` or a count")?.to_owned()
            };
            hints.split = Some(text.parse().or_else(|error: crate::UnknownSplit| cursor.reject(error.to_string()))?);
        } else if hints.workgroups.is_none() && cursor.eat("workgroups") {
            hints.workgroups = Some(cursor.natural()?);
        } else if hints.cluster.is_none() && cursor.eat("cluster") {
            hints.cluster = Some(sizes(cursor)?);
        } else if !hints.is_async && cursor.eat("async") {
            hints.is_async = true;
        } else if !hints.is_ping_pong && cursor.eat("pingpong") {
            hints.is_ping_pong = true;
        } else if [
            "async",
            "pingpong",
            "cluster",
            "tile",
            "waves",
            "stages",
            "instruction",
            "group",
            "dies",
            "split",
            "workgroups",
        ]
        .iter()
        .any(|hint| cursor.at(hint))
        {
            return cursor.expected("each hint at most once");
        } else {
            return Ok(hints);
        }
    }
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
