//! The text of a collective: `collective reduce add x[i] -> y[i] team (0, 2, 4)`.

use super::lexer::{Cursor, Parsed};
use super::parse_program::dim;
use super::parse_view::collective_views;
use crate::{Arithmetic, Collective, CollectiveKind, Program, Team};

/// What follows the keyword. Without `team` or `teams`, every PE takes part.
pub(super) fn parse(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<Collective> {
    let kind = match cursor.word("a collective")? {
        "alltoall" => CollectiveKind::Alltoall,
        "fcollect" => CollectiveKind::Fcollect,
        "broadcast" => CollectiveKind::Broadcast { skips_root: cursor.eat("outward"), root: cursor.natural()? },
        "reduce" => match Arithmetic::named(cursor.word("an operation, such as `add`")?) {
            Some(op) => CollectiveKind::Reduce(op),
            None => return cursor.reject(crate::op::COMBINERS),
        },
        other => return cursor.reject(format!("`{other}` is not one of alltoall, fcollect, broadcast, reduce")),
    };
    let views = collective_views(cursor, program)?;
    let blocks = kind.has_blocks().then(|| cursor.expect("over").and_then(|()| dim(cursor, program))).transpose()?;
    if cursor.eat("teams") {
        let &[stride, size] = &cursor.tuple(Cursor::natural)?[..] else {
            return cursor.reject("`teams` takes (STRIDE, SIZE)");
        };
        let team = Team { start: 0, stride, size };
        return Ok(Collective { is_repeated: true, ..Collective::new(kind, team, views, blocks) });
    }
    let team = match cursor.eat("team").then(|| cursor.tuple(Cursor::natural)).transpose()?.as_deref() {
        None => Team::world(program.pe_count()),
        Some(&[start, stride, size]) => Team { start, stride, size },
        Some(_) => return cursor.reject("a team is (START, STRIDE, SIZE)"),
    };
    Ok(Collective::new(kind, team, views, blocks))
}

impl Program {
    pub(crate) fn collective_text(
        &self,
        Collective { kind, team, is_repeated, source, destination, blocks }: &Collective,
    ) -> String {
        let detail = match *kind {
            CollectiveKind::Broadcast { root, skips_root } => {
                format!("{} {root}", if skips_root { " outward" } else { "" })
            }
            CollectiveKind::Reduce(op) => format!(" {op}"),
            CollectiveKind::Alltoall | CollectiveKind::Fcollect => String::new(),
        };
        let over = blocks.map(|dim| format!(" over {}", self.list(&[dim]))).unwrap_or_default();
        let [source, destination] = [source, destination].map(|view| self.view_text(view));
        let team =
            if *is_repeated { format!("teams ({}, {})", team.stride, team.size) } else { format!("team ({team})") };
        format!("collective {}{detail} {source} -> {destination}{over} {team}", kind.name())
    }
}
