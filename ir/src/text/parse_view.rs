//! Parsing views: along a declared path, or by the buffer's shape.
//!
//! Which of the two `x[i, j]` is depends on whether any transform touches `x`, and one may be declared after the step. So
//! brackets that hold only dimensions are settled when the whole text has been read.

use super::lexer::{Cursor, Parsed, Token};
use super::parse_expr;
use super::parse_program::{buffer, dim};
use crate::{
    AccessMode, Buffer, Diagnostic, Dim, Direction, Expr, Exprs, Interval, Path, Position, Program, Role, Step, Value,
    View,
};
use indexmap::{IndexMap, IndexSet};

/// The views of a text that are not yet settled.
#[derive(Default)]
pub(super) struct Views {
    /// Whether the step in hand is a kernel with a `block`.
    pub is_in_thread: bool,
    /// Those whose brackets hold only dimensions.
    plain: IndexMap<(Buffer, Vec<Dim>), Position>,
    /// The buffers that a view has indexed by their shape.
    indexed: IndexMap<Buffer, Position>,
    /// For each level, the start of the paths that have no other.
    only: [Option<Dim>; 2],
}

/// Reads a value that stands as an index, if one is next.
pub(super) type ValueReader<'r, 't> = &'r mut dyn FnMut(&mut Cursor<'t>) -> Parsed<Option<Value>>;

fn is_touched(program: &Program, buffer: Buffer) -> bool {
    let dim = program.buffer(buffer).dim;
    [Direction::Forward, Direction::Reverse].into_iter().any(|way| program.leaving(dim, way).next().is_some())
}

fn check_rank(program: &Program, buffer: Buffer, found: usize, position: Position) -> Parsed<()> {
    let (name, rank) = (&program.buffer(buffer).name, program.buffer(buffer).shape.len());
    let message = || format!("`{name}` has {rank} axes, and is given {found} indices; no transform leads to it either");
    if rank == found { Ok(()) } else { Err(Diagnostic::new(Some(position), message())) }
}

/// What stands between a view's brackets.
#[derive(Default)]
struct Brackets {
    indices: Vec<Expr>,
    dims: IndexSet<Dim>,
    /// For the Data dimensions that stand for values.
    values: Vec<Value>,
    /// Whether some index is more than the name of a dimension.
    has_formula: bool,
}

impl Brackets {
    fn index<'t>(
        &mut self,
        cursor: &mut Cursor<'t>,
        program: &mut Program,
        buffer: Buffer,
        value: ValueReader<'_, 't>,
    ) -> Parsed<()> {
        if let Some(value) = value(cursor)? {
            let info = program.buffer(buffer);
            let size = info.shape.get(self.indices.len()).copied().unwrap_or(program[info.dim].size);
            let data = program.add_dim("index", Role::Data, size);
            self.indices.push(program.index(data));
            self.dims.insert(data);
            self.values.push(value);
            self.has_formula = true;
            return Ok(());
        }
        let is_name = matches!(cursor.peek(), Token::Word(_) | Token::Quoted(_))
            && matches!(cursor.peek_second(), Token::Sign("," | "]"));
        let (mut exprs, known) = (std::mem::take(program.exprs_mut()), self.dims.len());
        let mut unknown = None;
        let mut scope = |exprs: &mut Exprs, name: &str| {
            let Some(dim) = program.find(name) else {
                let size = program.parameters().iter().find(|parameter| parameter.name == name);
                unknown = size.is_none().then(|| name.to_owned());
                return size.map(|parameter| parameter.expr);
            };
            self.dims.insert(dim);
            Some(exprs.variable(name, Interval::new(0, exprs.range(program[dim].size).hi.max(1) - 1)))
        };
        let index = parse_expr::expression(cursor, &mut exprs, &mut scope);
        *program.exprs_mut() = exprs;
        if let Some(name) = unknown {
            return cursor.reject(format!("unknown dimension `{name}`"));
        }
        self.indices.push(index?);
        self.has_formula |= !is_name || self.dims.len() == known;
        Ok(())
    }
}

/// A view of a step that has no values.
pub(super) fn view(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<View> {
    Ok(view_with(cursor, program, &mut |_| Ok(None))?.0)
}

fn start_also_at(view: &mut View, only: Dim) {
    view.path.from.extend((!view.path.from.contains(&only)).then_some(only));
}

/// A collective's `SOURCE -> DESTINATION`, which agree in their starts. In a kernel too, these belong to no workitem.
pub(super) fn collective_views(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<[View; 2]> {
    let is_in_thread = std::mem::take(&mut cursor.views.is_in_thread);
    let mut views = [view(cursor, program)?, cursor.expect("->").and_then(|()| view(cursor, program))?];
    cursor.views.is_in_thread = is_in_thread;
    if let Some(only) = cursor.views.only[0].filter(|only| views.iter().any(|view| view.path.from.contains(only))) {
        views.iter_mut().for_each(|view| start_also_at(view, only));
    }
    Ok(views)
}

/// `x[a, b]`, then perhaps `via DIM`, `at DIM`, `vector N` and a mode, in that order. Also returns the values in the brackets.
pub(super) fn view_with<'t>(
    cursor: &mut Cursor<'t>,
    program: &mut Program,
    value: ValueReader<'_, 't>,
) -> Parsed<(View, Vec<Value>)> {
    let (position, buffer, mut brackets) = (cursor.position(), buffer(cursor, program)?, Brackets::default());
    let outer = program.origin_mut().position.replace(position);
    cursor.expect("[")?;
    cursor.list("]", |cursor| brackets.index(cursor, program, buffer, value))?;
    let Brackets { indices, dims, values, has_formula } = brackets;
    let mut dims: Vec<Dim> = dims.into_iter().collect();
    let end = cursor.eat("via").then(|| dim(cursor, program)).transpose()?;
    let peer = cursor.eat("at").then(|| dim(cursor, program)).transpose()?;
    let max_vector = cursor.eat("vector").then(|| cursor.natural()).transpose()?;
    let mode = AccessMode::KEYWORDS.into_iter().find(|mode| cursor.eat(mode.1)).map(|mode| mode.0).unwrap_or_default();

    let has_path = end.is_some() || is_touched(program, buffer) || dims.contains(&program.buffer(buffer).dim);
    let is_padded = cursor.at_fill();
    let mut view = program.view(buffer, &dims);
    if has_path {
        if has_formula
            && indices.len() > dims.len()
            && indices.iter().all(|&index| dims.iter().any(|&dim| program.index(dim) == index))
        {
            return cursor.reject("a path names each of its starts once, and this names one twice");
        } else if has_formula {
            let name = &program.buffer(buffer).name;
            let message = format!("`{name}` is seen through a path, so its brackets hold only distinct dimensions");
            return Err(Diagnostic::new(Some(position), message));
        }
        view.path.to = end.unwrap_or(view.path.to);
    } else if has_formula || is_padded || dims.is_empty() {
        check_rank(program, buffer, indices.len(), position)?;
        let is_constant = |&index: &Expr| program.exprs().facts(index).stage < crate::Stage::Execution;
        if indices.is_empty() || indices.iter().any(is_constant) {
            let is_in_thread = cursor.views.is_in_thread;
            dims.push(
                *cursor.views.only[usize::from(is_in_thread)].get_or_insert_with(|| program.only_point(is_in_thread)),
            );
        }
        view = program.indexed(buffer, &dims, &indices, is_padded);
        cursor.views.indexed.entry(buffer).or_insert(position);
    } else {
        cursor.views.plain.entry((buffer, dims)).or_insert(position);
    }
    (view.peer, view.max_vector, view.mode) = (peer, max_vector, mode);
    program.origin_mut().position = outer;
    Ok((view, values))
}

impl Views {
    /// Gives a path to each view that has none, now that all transforms are known.
    pub fn settle(self, program: &mut Program) -> Parsed<()> {
        if let Some((&buffer, &position)) = self.indexed.iter().find(|own| is_touched(program, *own.0)) {
            let name = &program.buffer(buffer).name;
            return Err(Diagnostic::new(
                Some(position),
                format!("`{name}` is indexed by its shape here, and a later transform touches it"),
            ));
        }
        let mut paths = IndexMap::new();
        for ((buffer, dims), position) in self.plain {
            if !is_touched(program, buffer) {
                check_rank(program, buffer, dims.len(), position)?;
                program.origin_mut().position = Some(position);
                let indices: Vec<Expr> = dims.iter().map(|&dim| program.index(dim)).collect();
                let end = program.indexed(buffer, &dims, &indices, false).path.to;
                paths.insert((buffer, Path::new(dims, program.buffer(buffer).dim)), end);
            }
        }
        for mut step in program.take_steps() {
            step.edit_views(|view| {
                let written = view.path.from.iter().copied().filter(|&dim| Some(dim) != self.only[0]);
                let key = (view.buffer, Path::new(Vec::from_iter(written), view.path.to));
                view.path.to = *paths.get(&key).unwrap_or(&view.path.to)
            });
            // The two views of these steps must agree in their starts.
            let has_only = |only: &Dim| step.accesses().iter().any(|access| access.0.path.from.contains(only));
            if let Some(only) = self.only[0].filter(has_only).filter(|_| matches!(step, Step::Copy(_) | Step::Dft(_))) {
                step.edit_views(|view| start_also_at(view, only));
            }
            program.push(step);
        }
        Ok(())
    }
}
