//! How far along a sum the operands of a contraction can be other than zero. The tiles after that need no iteration.

use crate::analysis::{Addresses, Definitions, contractions, tests_of};
use crate::simplify::Normalizer;
use ordinate_ir::{BinaryOp, Dim, Expr, Kernel, MapError, Node, OpKind, Path, Program, Stage, Value};

/// The path off which a value is zero.
fn support<'k>(definitions: &Definitions<'k>, value: Value) -> Option<&'k Path> {
    let op = definitions.of(value)?;
    let kind = |operand: usize| definitions.of(op.operands[operand]).map(|op| &op.kind);
    match &op.kind {
        OpKind::Load(view) => Some(&view.path),
        OpKind::Select if matches!(kind(2)?, OpKind::Constant(_, 0)) => {
            kind(0).filter(|own| matches!(own, OpKind::Valid(_)))?.path()
        }
        _ => None,
    }
}

/// Each `e` for which the path is valid only where `index < e`, and that varies with `known` and with nothing else.
fn limits(addresses: &mut Addresses<'_>, path: &Path, index: Expr, known: &[Expr]) -> Result<Vec<Expr>, MapError> {
    let (valid, mut limits) = (addresses.follow(&[&addresses.program.route_of(path)?])?.1, Vec::new());
    let exprs = &mut addresses.exprs;
    for test in tests_of(exprs, valid) {
        let Node::Binary(op @ (BinaryOp::Lt | BinaryOp::Le), a, b) = exprs.node(test) else { continue };
        let limit = (exprs.terms().of(b) - a + index + i32::from(op == BinaryOp::Le)).expr();
        let limit = Normalizer::new(exprs).normalize(limit);
        let mut symbols = exprs.symbols_in(&[limit]);
        symbols.retain(|&symbol| exprs.facts(symbol).stage == Stage::Execution);
        limits.extend((!symbols.is_empty() && symbols.iter().all(|symbol| known.contains(symbol))).then_some(limit));
    }
    Ok(limits)
}

/// A path from `batch` to the number of tiles of `extent` that cover what is not zero of `summed`, if the batch decides that.
///
/// Every operand must be zero there, since zero times an infinity is not.
pub(super) fn tiles_to_sum(
    program: &mut Program,
    body: &Kernel,
    (batch, summed): (&[Dim], &[Dim]),
    extent: u64,
) -> Result<Option<Path>, MapError> {
    let Some((&slowest, faster)) = summed.split_first().filter(|_| !batch.is_empty()) else { return Ok(None) };
    let (definitions, mut addresses) = (Definitions::new(&body.body), Addresses::new(program));
    let (index, known) =
        (addresses.variable(slowest), Vec::from_iter(batch.iter().map(|&dim| addresses.variable(dim))));
    let mut common: Option<Vec<Expr>> = None;
    for &operand in contractions(body).flat_map(|op| &op.operands) {
        let Some(path) = support(&definitions, operand) else { return Ok(None) };
        let own = limits(&mut addresses, path, index, &known)?;
        common.get_or_insert_with(|| own.clone()).retain(|limit| own.contains(limit));
    }
    let Some(&limit) = common.iter().flatten().next() else { return Ok(None) };
    let pool = addresses.exprs;
    let (limit, inner, size) =
        (program.exprs_mut().import(&pool, &[limit])[0], program.product_of_sizes(faster), program[slowest].size);
    let terms = program.exprs_mut().terms();
    let [tiles, most] =
        [terms.of(limit).max(0).min(size), terms.of(size)].map(|points| (points * inner).div_ceil(extent));
    let (tiles, counts) = (tiles.expr(), (most + 1).expr());
    let (count, mut formulas) = (program.dim("tiles", counts), program.formulas(batch, |_| Vec::new()));
    formulas.values.push(tiles);
    program.custom(batch, [count], formulas, None);
    Ok(Some(Path::new(batch, count)))
}
