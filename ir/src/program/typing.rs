//! The typing rule of each operation, shared by the builder and the verifier.

use super::Program;
use crate::op::COMBINERS;
use crate::{Arithmetic, AtomicOp, CoordGraph, Dim, Kernel, Mma, OpKind, Reduction, Role, Scalar, Type, Value, limits};

impl CoordGraph {
    /// The Register dimensions among `dims`, in order.
    pub fn registers(&self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().copied().filter(|&dim| self[dim].role == Role::Register).collect()
    }

    /// The Data dimensions among `dims`, in order.
    pub fn data_dims(&self, dims: &[Dim]) -> Vec<Dim> {
        dims.iter().copied().filter(|&dim| self[dim].role == Role::Data).collect()
    }

    fn register_count(&self, dims: &[Dim]) -> Result<usize, String> {
        self.registers(dims).into_iter().try_fold(1, |count: usize, dim| {
            let size = self
                .static_size(dim)
                .ok_or_else(|| format!("the size of register `{}` is not a constant", self[dim].name))?;
            within_limit(count.saturating_mul(usize::try_from(size).unwrap_or(usize::MAX)))
        })
    }
}

impl Program {
    /// The type of the elements that a load of `view` gives.
    pub(crate) fn scalar_of(&self, view: &crate::View) -> Scalar {
        if view.mode == crate::AccessMode::Bytes { Scalar::U8 } else { self.buffer(view.buffer).scalar }
    }
}

fn within_limit(count: usize) -> Result<usize, String> {
    if count <= limits::VALUE_ELEMENTS {
        Ok(count)
    } else {
        Err(format!("a value has at most {} elements", limits::VALUE_ELEMENTS))
    }
}

fn expect(found: Type, expected: Type) -> Result<(), String> {
    if found == expected { Ok(()) } else { Err(format!("expected a value of type {expected}, found {found}")) }
}

/// The length of an elementwise result.
fn common_count(operands: &[Type]) -> Result<usize, String> {
    let count = operands.iter().map(|ty| ty.count).max().unwrap_or(1);
    match operands.iter().find(|ty| ty.count != 1 && ty.count != count) {
        Some(other) => Err(format!("the operands have {} and {count} elements", other.count)),
        None => Ok(count),
    }
}

fn common_scalar(operands: &[Type]) -> Result<Scalar, String> {
    let scalar = operands.first().ok_or("expected at least one operand")?.scalar;
    match operands.iter().find(|ty| ty.scalar != scalar) {
        Some(other) => Err(format!("the operands have types {scalar} and {}", other.scalar)),
        None => Ok(scalar),
    }
}

pub(crate) fn arithmetic_type(op: Arithmetic, operands: &[Type]) -> Result<Type, String> {
    let scalar = common_scalar(operands)?;
    if !op.accepts(scalar) {
        return Err(format!("`{op}` is not defined on {scalar}; convert to another type first"));
    }
    Ok(Type { scalar, count: common_count(operands)? })
}

/// Checks the number of operands, and those that are the indices of Data dimensions.
fn check_operands(program: &Program, kind: &OpKind, operands: &[Type]) -> Result<(), String> {
    let (Some(own), data) = (kind.operand_count(), program.data_dims(kind.starts())) else { return Ok(()) };
    if operands.len() != own + data.len() {
        let indices =
            if data.is_empty() { String::new() } else { format!(" and an index for {}", program.list(&data)) };
        return Err(format!("expected {own} operands{indices}, found {}", operands.len()));
    }
    for (index, dim) in operands[own..].iter().zip(data) {
        let (name, count) = (&program[dim].name, program.register_count(kind.starts())?);
        if !index.scalar.is_integer() || ![1, count].contains(&index.count) {
            if !index.scalar.is_integer() {
                return Err(format!("an index must be an integer, not {index}; `convert` it first"));
            }
            return Err(format!("the index of `{name}` is one integer or {count}, not {index}"));
        }
    }
    Ok(())
}

fn check_width(width: u32, most: usize, what: &str) -> Result<(), String> {
    if width.is_power_of_two() && width as usize <= most {
        Ok(())
    } else {
        Err(format!("the width of {what} is a power of two up to {most}, not {width}"))
    }
}

fn mma_type(Mma { instruction, steps }: Mma, operands: &[Type]) -> Result<Type, String> {
    let mut fragments = [0; 2];
    for (side, (count, operand)) in fragments.iter_mut().zip(operands).enumerate() {
        let (input, each) = instruction.carrier(side, instruction.fragments[side].elements());
        let (name, each) = (instruction.name, each.saturating_mul(steps));
        if operand.scalar != input || !operand.count.is_multiple_of(each) {
            return Err(format!("{steps} steps of `{name}` take a multiple of {input} x {each}, not {operand}"));
        }
        *count = operand.count / each;
    }
    for (&scales, count) in operands[3..].iter().zip(fragments) {
        expect(scales, Type { scalar: Scalar::E8M0, count: count * steps })?;
    }
    let scalar = instruction.input.sum_of_products().unwrap_or(instruction.input);
    let sums = Type { scalar, count: fragments[0] * fragments[1] * instruction.fragments[2].elements() };
    expect(operands[2], sums).map(|()| sums)
}

fn contract_type(operands: &[Type]) -> Result<Type, String> {
    if !(2..=3).contains(&operands.len()) {
        return Err(format!("expected 2 operands, and perhaps an accumulator, found {}", operands.len()));
    }
    let scalar = common_scalar(&operands[..2])?;
    let sum =
        scalar.sum_of_products().ok_or_else(|| format!("`contract` takes real floats, i8 or i32, not {scalar}"))?;
    operands[2..].iter().try_for_each(|&accumulator| expect(accumulator, sum.into())).map(|()| sum.into())
}

fn reduced_type(op: Arithmetic, operand: Type) -> Result<Type, String> {
    let scalar = operand.scalar.combined_as();
    if op.identity(scalar).is_none() {
        return Err(COMBINERS.to_owned());
    }
    arithmetic_type(op, &[scalar.into()]).map(|_| operand)
}

impl Kernel {
    fn reduction_type(&self, Reduction { op, width, .. }: Reduction, operand: Type) -> Result<Type, String> {
        let workitems = self.workitems();
        if op.identity(operand.scalar).is_none() {
            return Err(COMBINERS.to_owned());
        }
        if width as usize != workitems && !(width.is_power_of_two() && workitems.is_multiple_of(width as usize)) {
            return Err(format!(
                "the width of a reduction or scan is the workgroup's {workitems} or a power of two that divides it, not {width}"
            ));
        }
        arithmetic_type(op, &[operand])
    }

    /// The types that an operation's results must have, or why it is ill typed.
    pub(crate) fn result_types(
        &self,
        program: &Program,
        kind: &OpKind,
        operands: &[Value],
    ) -> Result<Vec<Type>, String> {
        let types_of = |values: &[Value]| -> Result<Vec<Type>, String> {
            let types: Option<_> = values.iter().map(|value| self.types.get(value.index()).copied()).collect();
            types.ok_or_else(|| "a value belongs to another kernel".to_owned())
        };
        let same_types = |found: &[Value], expected: &[Type]| {
            if found.len() != expected.len() {
                return Err(format!("a block yields {} values, where {} are expected", found.len(), expected.len()));
            }
            types_of(found)?.into_iter().zip(expected).try_for_each(|(found, &expected)| expect(found, expected))
        };
        let operands = types_of(operands)?;
        check_operands(program, kind, &operands)?;
        let over = |scalar: Scalar, dims: &[Dim]| program.register_count(dims).map(|count| Type { scalar, count });
        let result = match kind {
            OpKind::Constant(scalar, bits) if scalar.truncate(*bits) != *bits => {
                return Err(format!("{bits:#x} has more bits than {scalar}"));
            }
            OpKind::Constant(scalar, _) => (*scalar).into(),
            OpKind::Coordinate(scalar, _) if !scalar.is_integer() => {
                return Err(format!("a coordinate is an integer, not {scalar}"));
            }
            OpKind::Coordinate(scalar, path) => over(*scalar, &path.from)?,
            OpKind::Valid(path) => over(Scalar::Bool, &path.from)?,
            OpKind::Load(view) => over(program.scalar_of(view), &view.path.from)?,
            OpKind::Store(view) | OpKind::Atomic(view)
                if view.mode.atomic().is_some() && !AtomicOp::accepts(program.buffer(view.buffer).scalar) =>
            {
                let scalar = program.buffer(view.buffer).scalar;
                return Err(format!("atomics are for integers and floats of 32 or 64 bits, not for {scalar}"));
            }
            OpKind::Store(_) if kind.atomic() == Some(AtomicOp::CompareAndSwap) => {
                return Err("`cas` has a result, which must be named".to_owned());
            }
            OpKind::Atomic(view) => {
                view.mode.atomic().ok_or("the view of an atomic has an atomic mode")?;
                let ty = over(program.buffer(view.buffer).scalar, &view.path.from)?;
                operands[..kind.operand_count().unwrap_or(1)]
                    .iter()
                    .try_for_each(|&operand| expect(operand, ty))
                    .map(|()| ty)?
            }
            OpKind::Store(view) => {
                expect(operands[0], over(program.buffer(view.buffer).scalar, &view.path.from)?)?;
                return Ok(Vec::new());
            }
            OpKind::Exchange(_)
            | OpKind::Shuffle(_)
            | OpKind::Reduce(_)
            | OpKind::ReduceOver(..)
            | OpKind::ScanOver(..)
            | OpKind::ArgReduce(..)
                if operands[0].scalar == Scalar::Bool =>
            {
                return Err("booleans cannot be exchanged, shuffled or reduced; convert them first".to_owned());
            }
            OpKind::Compare(_) | OpKind::ReduceOver(..) | OpKind::ScanOver(..) | OpKind::ArgReduce(..)
                if operands[0].scalar.is_narrow() =>
            {
                return Err(format!(
                    "{} is for storage and products; convert to another type first",
                    operands[0].scalar
                ));
            }
            OpKind::Exchange(exchange) => {
                expect(operands[0], over(operands[0].scalar, &exchange.source)?)?;
                over(operands[0].scalar, &exchange.target)?
            }
            OpKind::Shuffle(_) if ![Scalar::U32, Scalar::I32].map(Type::from).contains(&operands[1]) => {
                return Err(format!("a shuffle names its lane by one u32 or i32, not {}", operands[1]));
            }
            OpKind::Shuffle(shuffle) => {
                check_width(shuffle.width, limits::WAVE_SIZE, "a shuffle").map(|()| operands[0])?
            }
            OpKind::Reduce(reduction) => self.reduction_type(*reduction, operands[0])?,
            OpKind::Mma(mma) => mma_type(*mma, &operands)?,
            OpKind::LdsMma(_, views) if !(1..=2).contains(&views.len()) => {
                return Err(format!("an `mma` reads one or two views, not {}", views.len()));
            }
            OpKind::LdsMma(mma, views) => {
                let mut all = operands.clone();
                for (side, view) in (2 - views.len()..).zip(views) {
                    let starts = over(program.buffer(view.buffer).scalar, &view.path.from)?;
                    all.insert(
                        side,
                        Type { count: starts.count * mma.instruction.fragments[side].elements(), ..starts },
                    );
                }
                mma_type(*mma, &all)?
            }
            OpKind::Finish if ![Scalar::F32, Scalar::I32].contains(&operands[0].scalar) => {
                return Err(format!("`finish` takes the sums of an `mma`, not {}", operands[0]));
            }
            OpKind::Finish => operands[0],
            OpKind::Contract(..) => contract_type(&operands)?,
            OpKind::ReduceOver(op, _) | OpKind::ScanOver(op, _) => reduced_type(*op, operands[0])?,
            OpKind::ArgReduce(extreme, _) if operands[0].scalar.is_complex() || operands[0].scalar.bits() > 64 => {
                return Err(format!("`{extreme}` takes real numbers of up to 64 bits, not {}", operands[0]));
            }
            OpKind::ArgReduce(..) => Scalar::I64.into(),
            OpKind::Bitcast(to) if !operands[0].scalar.can_bitcast(*to) => {
                return Err(format!("`bitcast` keeps the width, so it cannot turn {} into {to}", operands[0].scalar));
            }
            OpKind::Bitcast(scalar) => Type { scalar: *scalar, ..operands[0] },
            OpKind::AsyncCopy(views) | OpKind::BulkCopy(views) => {
                let [read, written] = views.each_ref().map(|view| over(program.scalar_of(view), &view.path.from));
                return expect(read?, written?).map(|()| Vec::new());
            }
            OpKind::Barrier
            | OpKind::Arrive
            | OpKind::Collect(_)
            | OpKind::Await(_)
            | OpKind::AwaitMma(_)
            | OpKind::Collective(..) => return Ok(Vec::new()),
            OpKind::AwaitBulk | OpKind::Receive(_) | OpKind::Release(..) => return Ok(Vec::new()),
            OpKind::Producer(block) | OpKind::Fill(_, block) => {
                return same_types(&block.yields, &[]).map(|()| Vec::new());
            }
            OpKind::GroupBarrier(width) if self.across > 1 => {
                let own = self.workgroup_size();
                return match *width as usize == own || width.is_power_of_two() && own.is_multiple_of(*width as usize) {
                    true => Ok(Vec::new()),
                    false => Err(format!(
                        "the width of a barrier is a workgroup's {own} or a power of two that divides it, not {width}"
                    )),
                };
            }
            OpKind::GroupBarrier(width) => {
                return check_width(*width, limits::WORKITEMS, "a barrier").map(|()| Vec::new());
            }
            OpKind::Arithmetic(op) => arithmetic_type(*op, &operands)?,
            OpKind::Complex => {
                let part = common_scalar(&operands)?;
                let scalar = part.complex().ok_or_else(|| format!("no complex type has parts of {part}"))?;
                Type { scalar, count: common_count(&operands)? }
            }
            OpKind::Real | OpKind::Imag if !operands[0].scalar.is_complex() => {
                return Err(format!("expected a complex value, found {}", operands[0]));
            }
            OpKind::Real | OpKind::Imag => Type { scalar: operands[0].scalar.part(), ..operands[0] },
            OpKind::Dft(..) if !matches!(operands[0].scalar, Scalar::C64 | Scalar::C128) => {
                return Err(format!("a `dft` on chip takes c64 or c128, not {}", operands[0]));
            }
            OpKind::Dft(..) | OpKind::Relabel(_) | OpKind::Layout(_) => operands[0],
            OpKind::Compare(_) => {
                if common_scalar(&operands)?.is_complex() {
                    return Err("complex numbers cannot be compared; compare their parts".to_owned());
                }
                Type { scalar: Scalar::Bool, count: common_count(&operands)? }
            }
            OpKind::Select => {
                expect(operands[0], Type { scalar: Scalar::Bool, ..operands[0] })?;
                Type { scalar: common_scalar(&operands[1..])?, count: common_count(&operands)? }
            }
            OpKind::Convert(Scalar::Bool) => return Err("compare to get a boolean".to_owned()),
            OpKind::Convert(scalar) if scalar.is_complex() != operands[0].scalar.is_complex() => {
                return Err("use `complex`, `real` or `imag` to go between real and complex types".to_owned());
            }
            OpKind::Convert(scalar) => Type { scalar: *scalar, ..operands[0] },
            OpKind::Extract(index) if *index >= operands[0].count => {
                return Err(format!("a value of type {} has no element {index}", operands[0]));
            }
            OpKind::Extract(_) => operands[0].scalar.into(),
            OpKind::Pack => Type {
                scalar: common_scalar(&operands)?,
                count: within_limit(operands.iter().map(|ty| ty.count).sum())?,
            },
            OpKind::For(head, body) => {
                let count = head.has_bounds.into_iter().filter(|&has_bound| has_bound).count();
                let (carried, bounds) =
                    operands.split_at(operands.len().checked_sub(count).ok_or("a bound is missing")?);
                if let Some(bound) = bounds.iter().find(|bound| !bound.scalar.is_integer() || bound.count != 1) {
                    return Err(format!("the bound of a loop is one integer, not {bound}"));
                }
                if head.is_conditional && carried.first() != Some(&Scalar::Bool.into()) {
                    return Err("the first value that a `while` carries is its condition: one boolean".to_owned());
                }
                same_types(&body.parameters, carried)?;
                same_types(&body.yields, carried)?;
                return Ok(carried.to_vec());
            }
            OpKind::If(then, otherwise) => {
                expect(operands[0], Scalar::Bool.into())?;
                if !then.parameters.is_empty() || !otherwise.parameters.is_empty() {
                    return Err("the blocks of an `if` have no parameters".to_owned());
                }
                let results = types_of(&then.yields)?;
                same_types(&otherwise.yields, &results)?;
                return Ok(results);
            }
        };
        Ok(vec![result])
    }
}
