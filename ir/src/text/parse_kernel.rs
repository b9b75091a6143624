//! Parsing kernels and maps.

use super::lexer::{Cursor, Parsed, Token};
use super::parse_operands::Operand;
use super::parse_program::{self, dim, dims, path, scalar, size, starts};
use super::parse_view::{view, view_with};
use super::{collective, layout, parse_tensor};
use crate::op::COMBINERS;
use crate::words::{commas, meaning_of};
use crate::{
    AccessMode, Arithmetic, AtomicOp, Block, Comparison, Diagnostic, Exchange, Extent, Extreme, KernelBuilder, Loop,
    Mma, OpKind, Position, Program, Reduction, Relabel, Role, Scalar, Scope, Shuffle, Value, View, count_points,
    limits,
};
use indexmap::IndexMap;

pub(super) fn kernel(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<()> {
    let name = cursor.name("the kernel's name")?;
    cursor.expect("grid")?;
    let one = program.exprs_mut().constant(1);
    let grid = three_axes(cursor, one, |cursor| size(cursor, program))?;
    let block = cursor.eat("block").then(|| three_axes(cursor, 1, Cursor::natural)).transpose()?;
    let workitems = (block.is_none() && cursor.eat("workitems")).then(|| cursor.natural()).transpose()?;
    let across = if cursor.eat("across") { cursor.natural()? } else { 1 };
    let resident = cursor.eat("resident").then(|| cursor.natural()).transpose()?;
    let cluster = if cursor.eat("cluster") { cursor.natural()? } else { 1 };
    let body = |builder: &mut KernelBuilder<'_>| {
        builder.set_workitems(workitems);
        builder.set_resident(resident);
        builder.set_cluster(cluster);
        builder.set_across(across);
        cursor.views.is_in_thread = block.is_some();
        KernelParser { cursor, values: IndexMap::new(), depth: 0 }.operations(builder)?;
        cursor.views.is_in_thread = false;
        Ok(())
    };
    match block {
        Some(block) => program.kernel_3d(&name, grid, block, body),
        None => program.tile_kernel(&name, grid, body),
    }
}

pub(super) fn map(cursor: &mut Cursor<'_>, program: &mut Program) -> Parsed<()> {
    let name = cursor.name("the map's name")?;
    program.tensor_map(&name, |builder| {
        KernelParser { cursor, values: IndexMap::new(), depth: 0 }.operations(builder).map(drop)
    })
}

fn three_axes<'t, T: Copy>(
    cursor: &mut Cursor<'t>,
    one: T,
    item: impl FnMut(&mut Cursor<'t>) -> Parsed<T>,
) -> Parsed<[T; 3]> {
    match cursor.tuple(item)?[..] {
        [x] => Ok([x, one, one]),
        [x, y] => Ok([x, y, one]),
        [x, y, z] => Ok([x, y, z]),
        _ => cursor.reject("expected one, two or three sizes"),
    }
}

/// The most turns of a `while` that names no dimension.
const MOST_TURNS: i32 = i32::MAX;

struct KernelParser<'c, 't> {
    cursor: &'c mut Cursor<'t>,
    /// The values in scope, innermost last.
    values: IndexMap<String, Value>,
    depth: usize,
}

fn value_name(cursor: &mut Cursor<'_>) -> Parsed<String> {
    if !cursor.eat("%") {
        let is_name = matches!(cursor.peek(), Token::Word(_));
        let hint =
            if is_name { ", which `load x[]`, `size f32 N` or `coordinate i32 j[j]` makes of a name" } else { "" };
        return cursor.expected(&format!("a value, such as `%a`{hint}"));
    }
    match cursor.peek() {
        Token::Number(_) => cursor.number(),
        _ => cursor.name("the value's name"),
    }
}

fn value(cursor: &mut Cursor<'_>, values: &IndexMap<String, Value>) -> Parsed<Value> {
    let name = value_name(cursor)?;
    values.get(&name).map_or_else(|| cursor.reject(format!("unknown value `%{name}`")), |&value| Ok(value))
}

impl KernelParser<'_, '_> {
    fn new_name(&mut self, beside: &[String]) -> Parsed<String> {
        let name = value_name(self.cursor)?;
        if self.values.contains_key(&name) || beside.contains(&name) {
            return self.cursor.reject(format!("`%{name}` is already defined"));
        }
        Ok(name)
    }

    fn value(&mut self) -> Parsed<Value> {
        value(self.cursor, &self.values)
    }

    fn operand(&mut self) -> Parsed<Operand> {
        if self.cursor.at_literal() {
            self.cursor.literal().map(Operand::Literal)
        } else {
            self.value().map(Operand::Value)
        }
    }

    fn operands(&mut self) -> Parsed<Vec<Operand>> {
        let mut operands = vec![self.operand()?];
        while self.cursor.eat(",") {
            operands.push(self.operand()?);
        }
        Ok(operands)
    }

    /// A view, with the values in its brackets or after `with`.
    fn view(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<(View, Vec<Value>)> {
        let values = &self.values;
        let mut index = |cursor: &mut Cursor<'_>| cursor.at("%").then(|| value(cursor, values)).transpose();
        let (view, indices) = view_with(self.cursor, builder.program_mut(), &mut index)?;
        Ok(if indices.is_empty() && self.cursor.eat("with") { (view, self.values()?) } else { (view, indices) })
    }

    /// `VIEW`, then perhaps `or` and the value for where that is not valid.
    fn load(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<(OpKind, Vec<Value>)> {
        let (view, mut indices) = self.view(builder)?;
        if !self.cursor.eat("or") {
            return Ok((OpKind::Load(view), indices));
        }
        let (scalar, fill) = (builder.buffer(view.buffer).scalar, self.operand()?);
        if self.cursor.eat("with") {
            indices.extend(self.values()?);
        }
        if matches!(&fill, Operand::Literal(literal) if literal.bits(scalar)? == 0) {
            return Ok((OpKind::Load(view), indices));
        }
        let mut push = |kind: OpKind| builder.try_push(kind, &indices).or_else(|message| self.cursor.reject(message));
        let (is_valid, loaded) = (push(OpKind::Valid(view.path.clone()))?, push(OpKind::Load(view))?);
        Ok((OpKind::Select, vec![is_valid[0], loaded[0], fill.typed(builder, |_| Some(scalar))?]))
    }

    /// `%v -> VIEW`. A literal is written to every element.
    fn store(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<(View, Vec<Value>)> {
        let operands = self.operands()?;
        self.cursor.expect("->")?;
        let (view, indices) = self.view(builder)?;
        let (scalar, registers) = (builder.buffer(view.buffer).scalar, builder.registers(&view.path.from));
        let count = count_points(&builder.static_shape(&registers)).min(limits::VALUE_ELEMENTS as i128) as usize;
        let typed = |operand: Operand| {
            let is_repeated = count > 1 && matches!(operand, Operand::Literal(_));
            let value = operand.typed(builder, |_| Some(scalar))?;
            Ok(if is_repeated { builder.pack(vec![value; count]) } else { value })
        };
        let values: Vec<Value> = operands.into_iter().map(typed).collect::<Parsed<_>>()?;
        Ok((view, [values, indices].concat()))
    }

    fn values(&mut self) -> Parsed<Vec<Value>> {
        let mut values = vec![self.value()?];
        while self.cursor.eat(",") {
            values.push(self.value()?);
        }
        Ok(values)
    }

    /// `{ ... }`. Returns what the block yields.
    fn operations(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<Vec<Value>> {
        self.cursor.expect("{")?;
        self.cursor.skip_newlines();
        let mut yields = Vec::new();
        while !self.cursor.at("}") && *self.cursor.peek() != Token::End && yields.is_empty() {
            if self.depth > 0 && self.cursor.eat("yield") {
                yields = self.values()?;
            } else {
                self.operation(builder)?;
            }
            self.cursor.end_statement()?;
        }
        self.cursor.expect("}")?;
        Ok(yields)
    }

    fn block(&mut self, builder: &mut KernelBuilder<'_>, names: Vec<String>, parameters: Vec<Value>) -> Parsed<Block> {
        if self.depth == limits::BLOCK_NESTING {
            return self.cursor.reject(format!("blocks nest at most {} deep", limits::BLOCK_NESTING));
        }
        let outer = self.values.len();
        self.values.extend(names.into_iter().zip(parameters.iter().copied()));
        self.depth += 1;
        let block = builder.block(parameters, |builder| self.operations(builder));
        self.depth -= 1;
        self.values.truncate(outer);
        block
    }

    fn operation(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<()> {
        let start = self.cursor.position();
        let position = Some(start);
        let mut names = Vec::new();
        if self.cursor.at("%") {
            while names.is_empty() || self.cursor.eat(",") {
                names.push(self.new_name(&names)?);
            }
            self.cursor.expect("=")?;
        }
        builder.program_mut().origin_mut().position = position;
        let (mut kind, mut operands) = self.right_side(builder, start)?;
        if let (OpKind::Atomic(view), []) = (&kind, &names[..])
            && view.mode != AccessMode::Atomic(AtomicOp::CompareAndSwap)
        {
            kind = OpKind::Store(view.clone());
        }
        if !kind.starts().is_empty() && self.cursor.eat("with") {
            operands.extend(self.values()?);
        }
        builder.program_mut().origin_mut().position = position;
        let results = builder.try_push(kind, &operands).map_err(|message| Diagnostic::new(position, message))?;
        if results.len() != names.len() {
            let message = format!("the operation has {} results, and {} are named", results.len(), names.len());
            return Err(Diagnostic::new(position, message));
        }
        builder.kernel.names.extend(names.iter().zip(0..).map(|(name, place)| (name.clone(), start, place)));
        self.values.extend(names.into_iter().zip(results));
        Ok(())
    }

    fn conversion(&mut self, builder: &mut KernelBuilder<'_>) -> Parsed<(OpKind, Vec<Value>)> {
        let (to, mut operands) = (scalar(self.cursor)?, self.values()?);
        while let [value] = &mut operands[..]
            && (self.cursor.at("saturate") || self.cursor.at("stochastic"))
        {
            if !to.is_float() || to.bits() > 16 {
                return self
                    .cursor
                    .reject(format!("`saturate` and `stochastic` are for floats of up to 16 bits, not {to}"));
            }
            *value = if self.cursor.eat("stochastic") {
                builder.rounded_at_random(to, *value, self.value()?)
            } else {
                self.cursor.expect("saturate").map(|_| builder.saturated(to, *value))?
            };
        }
        Ok((OpKind::Convert(to), operands))
    }

    fn right_side(&mut self, builder: &mut KernelBuilder<'_>, start: Position) -> Parsed<(OpKind, Vec<Value>)> {
        let keyword = self.cursor.word("an operation")?;
        Ok(match keyword {
            "const" => {
                let scalar = scalar(self.cursor)?;
                (OpKind::Constant(scalar, self.cursor.literal()?.bits(scalar)?), Vec::new())
            }
            "coordinate" => (OpKind::Coordinate(scalar(self.cursor)?, path(self.cursor, builder)?), Vec::new()),
            "size" => {
                let (scalar, size) = (scalar(self.cursor)?, parse_program::size(self.cursor, builder.program_mut())?);
                (OpKind::Convert(scalar), vec![builder.size(Scalar::I64, size)])
            }
            "valid" => (OpKind::Valid(path(self.cursor, builder)?), Vec::new()),
            "load" => self.load(builder)?,
            "store" => self.store(builder).map(|(view, operands)| (OpKind::Store(view), operands))?,
            "atomic" => {
                let mode = AccessMode::Atomic(parse_program::keyword(self.cursor, "a kind of atomic")?);
                self.store(builder).map(|(view, operands)| (OpKind::Atomic(View { mode, ..view }), operands))?
            }
            "exchange" => {
                let value = self.value()?;
                self.cursor.expect("over")?;
                let tile = dims(self.cursor, builder)?;
                self.cursor.expect("from")?;
                let source = starts(self.cursor, builder)?;
                self.cursor.expect("to")?;
                let mut exchange = Exchange::new(tile, source, starts(self.cursor, builder)?);
                exchange.means = self
                    .cursor
                    .eat("via")
                    .then(|| parse_program::keyword(self.cursor, "`lds` or `lanes`"))
                    .transpose()?;
                (OpKind::Exchange(exchange), vec![value])
            }
            "shuffle" => {
                let kind = parse_program::keyword(self.cursor, "a kind of shuffle")?;
                let typed = |operand: Operand| operand.typed(builder, |_| Some(Scalar::U32));
                let operands = self.operands()?.into_iter().map(typed).collect::<Parsed<_>>()?;
                self.cursor.expect("width")?;
                (OpKind::Shuffle(Shuffle { kind, width: self.cursor.natural()? }), operands)
            }
            "barrier" if self.cursor.eat("width") => (OpKind::GroupBarrier(self.cursor.natural()?), Vec::new()),
            "barrier" => (OpKind::Barrier, Vec::new()),
            "collect" => (OpKind::Collect(self.cursor.natural()?), Vec::new()),
            "arrive" => (OpKind::Arrive, Vec::new()),
            "collective" => {
                let collective = Box::new(collective::parse(self.cursor, builder.program_mut())?);
                let scope =
                    if self.cursor.eat("wave") { Scope::Wave(self.cursor.natural()?) } else { Scope::Workgroup };
                (OpKind::Collective(collective, scope), Vec::new())
            }
            "await" if self.cursor.eat("mma") => (OpKind::AwaitMma(self.cursor.natural()?), Vec::new()),
            "await" if self.cursor.eat("bulk") => (OpKind::AwaitBulk, Vec::new()),
            "producer" => (OpKind::Producer(self.block(builder, Vec::new(), Vec::new())?), Vec::new()),
            "fill" => {
                (OpKind::Fill(dim(self.cursor, builder)?, self.block(builder, Vec::new(), Vec::new())?), Vec::new())
            }
            "receive" => (OpKind::Receive(dim(self.cursor, builder)?), Vec::new()),
            "release" => {
                let ring = dim(self.cursor, builder)?;
                (OpKind::Release(ring, if self.cursor.eat("keep") { self.cursor.natural()? } else { 0 }), Vec::new())
            }
            "await" => (OpKind::Await(self.cursor.natural()?), Vec::new()),
            "finish" => (OpKind::Finish, self.values()?),
            "mma" => {
                let (instruction, mut views, mut operands) =
                    (parse_tensor::instruction(self.cursor)?, Vec::new(), Vec::new());
                // The views come just before the sums.
                loop {
                    if self.cursor.at("%") {
                        operands.push(self.value()?);
                        if !views.is_empty() || !self.cursor.eat(",") {
                            break;
                        }
                    } else {
                        views.push(view(self.cursor, builder.program_mut())?);
                        self.cursor.expect(",")?;
                    }
                }
                let mma = Mma { instruction, steps: if self.cursor.eat("steps") { self.cursor.natural()? } else { 1 } };
                (if views.is_empty() { OpKind::Mma(mma) } else { OpKind::LdsMma(mma, views) }, operands)
            }
            "contract" => {
                let mut operands = self.values()?;
                if let Some(factors) = operands.first_chunk_mut() {
                    *factors = builder.factors(*factors);
                }
                let over = if self.cursor.eat("over") { dims(self.cursor, builder)? } else { Vec::new() };
                (OpKind::Contract(over, parse_tensor::hints(self.cursor, builder.program_mut())?), operands)
            }
            "select" => {
                let condition = self.value()?;
                self.cursor.expect(",")?;
                (OpKind::Select, [vec![condition], Operand::alike(self.operands()?, builder, false)?].concat())
            }
            "bitcast" => (OpKind::Bitcast(scalar(self.cursor)?), self.values()?),
            "convert" => self.conversion(builder)?,
            "extract" => (OpKind::Extract(self.cursor.natural()?), self.values()?),
            "complex" => (OpKind::Complex, Operand::alike(self.operands()?, builder, false)?),
            "real" => (OpKind::Real, self.values()?),
            "imag" => (OpKind::Imag, self.values()?),
            "dft" => {
                let (direction, value) =
                    (parse_program::keyword(self.cursor, "`forward` or `inverse`")?, self.value()?);
                self.cursor.expect("over")?;
                let axis = dim(self.cursor, builder)?;
                let radices = if self.cursor.eat("radices") { self.cursor.tuple(Cursor::natural)? } else { Vec::new() };
                (OpKind::Dft(direction, axis, radices), vec![value])
            }
            "layout" => {
                let value = self.value()?;
                (OpKind::Layout(layout::parse(self.cursor, builder)?), vec![value])
            }
            "copy" => {
                let source = view(self.cursor, builder.program_mut())?;
                let destination = self.cursor.expect("->").and_then(|()| view(self.cursor, builder.program_mut()))?;
                let views = Box::new([source, destination]);
                let is_bulk = views.iter().any(|view| view.mode == AccessMode::Bulk);
                (if is_bulk { OpKind::BulkCopy(views) } else { OpKind::AsyncCopy(views) }, Vec::new())
            }
            "relabel" => {
                let value = self.value()?;
                let axes = self.cursor.expect("over").and_then(|()| dims(self.cursor, builder))?;
                let to = self.cursor.expect("at").and_then(|()| dims(self.cursor, builder))?;
                (OpKind::Relabel(Relabel { axes, to, from: starts(self.cursor, builder)? }), vec![value])
            }
            "pack" => (OpKind::Pack, self.values()?),
            "for" | "while" => self.for_loop(builder, start, keyword == "while")?,
            "if" => {
                let condition = self.value()?;
                let then = self.block(builder, Vec::new(), Vec::new())?;
                let otherwise = if self.cursor.eat("else") {
                    self.block(builder, Vec::new(), Vec::new())?
                } else {
                    Block::default()
                };
                (OpKind::If(then, otherwise), vec![condition])
            }
            _ if let Some(extent) = meaning_of(&Extent::KEYWORDS, keyword) => self.reduction(builder, extent)?,
            _ => {
                let arithmetic = Arithmetic::named(keyword).map(OpKind::Arithmetic);
                match arithmetic.or(meaning_of(&Comparison::KEYWORDS, keyword).map(OpKind::Compare)) {
                    Some(kind) => {
                        let may_mix = matches!(kind, OpKind::Arithmetic(_));
                        (kind, Operand::alike(self.operands()?, builder, may_mix)?)
                    }
                    None => {
                        let known = commas(Arithmetic::ALL);
                        let comparisons = Comparison::KEYWORDS.map(|own| own.1).join(", ");
                        return self.cursor.reject(format!(
                            "unknown operation `{keyword}`; the arithmetic is {known}, and the comparisons are {comparisons}"
                        ));
                    }
                }
            }
        })
    }

    /// `add %v over j`. In a thread-level kernel `add %v`, then `width 32` unless it is over the whole workgroup.
    fn reduction(&mut self, builder: &KernelBuilder<'_>, extent: Extent) -> Parsed<(OpKind, Vec<Value>)> {
        let keyword = self.cursor.word("an operation, such as `add`")?;
        if let Some(extreme) = meaning_of(&Extreme::KEYWORDS, keyword).filter(|_| extent == Extent::Whole) {
            let value = self.value()?;
            self.cursor.expect("over")?;
            return Ok((OpKind::ArgReduce(extreme, dims(self.cursor, builder)?), vec![value]));
        }
        let Some(op) = Arithmetic::named(keyword) else {
            return self.cursor.reject(format!(
                "unknown operation `{keyword}`; {COMBINERS}, and a reduction also by argmin or argmax"
            ));
        };
        let value = self.value()?;
        if self.cursor.eat("over") {
            return match (extent, dims(self.cursor, builder)?) {
                (Extent::Whole, over) => Ok((OpKind::ReduceOver(op, over), vec![value])),
                (Extent::Inclusive, over) => Ok((OpKind::ScanOver(op, over), vec![value])),
                (Extent::Exclusive, _) => self.cursor.reject("a scan along a dimension is inclusive; write `scan`"),
            };
        }
        let whole = u32::try_from(builder.current().workitems()).unwrap_or(u32::MAX);
        let width = if self.cursor.eat("width") { self.cursor.natural()? } else { whole };
        Ok((OpKind::Reduce(Reduction { op, extent, width }), vec![value]))
    }

    /// `k from %first to %end stages 3 async carry %a = %x, %b = %y { ... }`
    fn for_loop(
        &mut self,
        builder: &mut KernelBuilder<'_>,
        start: Position,
        is_conditional: bool,
    ) -> Parsed<(OpKind, Vec<Value>)> {
        let is_unnamed = is_conditional && self.cursor.at("carry") && *self.cursor.peek_second() == Token::Sign("%");
        let counter = if is_unnamed {
            builder.program_mut().add_dim("turn", Role::Loop, MOST_TURNS)
        } else {
            dim(self.cursor, builder)?
        };
        let mut head = Loop { is_conditional, ..counter.into() };
        let mut bounds = Vec::new();
        for (has_bound, keyword) in head.has_bounds.iter_mut().zip(["from", "to"]) {
            *has_bound = self.cursor.eat(keyword);
            bounds.extend(has_bound.then(|| self.operand()?.typed(builder, |_| Some(Scalar::I64))).transpose()?);
        }
        head.stages = self.cursor.eat("stages").then(|| self.cursor.natural()).transpose()?;
        head.is_async = self.cursor.eat("async");
        head.is_ping_pong = self.cursor.eat("pingpong");
        let (mut names, mut initial) = (Vec::new(), Vec::new());
        while self.cursor.eat(if names.is_empty() { "carry" } else { "," }) {
            names.push(self.new_name(&names)?);
            self.cursor.expect("=")?;
            initial.push(self.value()?);
        }
        builder.kernel.names.extend(names.iter().zip(names.len()..).map(|(name, place)| (name.clone(), start, place)));
        let parameters = initial.iter().map(|&value| builder.new_value(builder.type_of(value))).collect();
        Ok((OpKind::For(head, self.block(builder, names, parameters)?), [initial, bounds].concat()))
    }
}
