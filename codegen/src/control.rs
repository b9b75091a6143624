//! Loops and branches.

use crate::CodegenError;
use crate::body::{Body, Elements};
use crate::carriage::Carriage;
use crate::index::constant;
use crate::values::Element;
use inkwell::IntPredicate;
use inkwell::values::IntValue;
use ordinate_ir::{Block, Dim, Interval, Loop, Op, OpKind, Value};
use ordinate_transforms::internal::Input;

/// Whether only every second stretch between the barriers of a loop does more than compute. Some waves may then run a barrier behind the
/// others, which only orders the accesses of each stretch more strictly.
fn has_turns(body: &Block) -> bool {
    let stretches = Vec::from_iter(body.ops.split(|op| matches!(op.kind, OpKind::Barrier)));
    let computes = |op: &Op| {
        op.kind.is_elementwise()
            || matches!(op.kind, OpKind::Mma(_) | OpKind::Pack | OpKind::Extract(_) | OpKind::Valid(_))
    };
    let moves =
        |op: &Op| matches!(op.kind, OpKind::Load(_) | OpKind::Store(_) | OpKind::AsyncCopy(_) | OpKind::Await(_));
    let may_stand =
        |number: usize, op: &Op| computes(op) || moves(op) && number.is_multiple_of(2) && number + 1 < stretches.len();
    !stretches.len().is_multiple_of(2)
        && stretches.iter().enumerate().all(|(number, ops)| ops.iter().all(|op| may_stand(number, op)))
}

impl<'c> Body<'_, 'c> {
    /// A barrier for the second half of the waves, or for the first.
    fn stagger(&self, is_second: bool) -> Result<(), CodegenError> {
        let emitter = self.emitter;
        let [waits, after] = emitter.new_blocks(["waits", "after"])?;
        let is_later = self.target.is_wave_from(emitter, self.lowered.kernel().block[0] / 2)?;
        let [later, earlier] = if is_second { [waits, after] } else { [after, waits] };
        emitter.builder.build_conditional_branch(is_later, later, earlier)?;
        emitter.builder.position_at_end(waits);
        self.target.barrier(emitter)?;
        emitter.builder.build_unconditional_branch(after)?;
        emitter.builder.position_at_end(after);
        Ok(())
    }

    pub fn for_loop(&mut self, op: &Op, head: Loop, body: &Block) -> Elements<'c> {
        let [x, y, z] = self.lowered.kernel().block;
        let has_halves =
            self.machine.interleaves_accesses && y * z == 1 && x.is_multiple_of(2 * self.machine.wave_size);
        if !(head.is_ping_pong
            && has_halves
            && body.ops.iter().any(|op| matches!(op.kind, OpKind::Barrier))
            && has_turns(body))
        {
            return self.repeat(op, head.dim, body);
        }
        self.stagger(true)?;
        self.is_multiplying = Some(false);
        let results = self.repeat(op, head.dim, body)?;
        self.is_multiplying = None;
        self.stagger(false).map(|()| results)
    }

    /// A loop's bound, brought into `0..=size`.
    fn clamped(&self, bound: Value, size: IntValue<'c>) -> Result<IntValue<'c>, CodegenError> {
        let (emitter, builder, scalar) =
            (self.emitter, &self.emitter.builder, self.lowered.kernel().type_of(bound).scalar);
        let wide = emitter.integer_type(scalar.bits().max(size.get_type().get_bit_width()));
        let mut own = builder
            .build_int_cast_sign_flag(self.values[bound.index()][0].into_int_value(), wide, scalar.is_signed(), "")?
            .into();
        if scalar.is_signed() {
            own = emitter.compute("llvm.smax", &[wide.into()], &[own, wide.const_zero().into()])?;
        }
        let most = builder.build_int_cast_sign_flag(size, wide, false, "")?;
        let least = emitter.compute("llvm.umin", &[wide.into()], &[own, most.into()])?;
        Ok(builder.build_int_cast_sign_flag(least.into_int_value(), size.get_type(), false, "")?)
    }

    /// Every size is at least 1, so the test comes after the body. Only a loop with bounds or a condition needs one before it too.
    fn repeat(&mut self, op: &Op, dim: Dim, body: &Block) -> Elements<'c> {
        let (emitter, builder, size) = (self.emitter, &self.emitter.builder, self.lowered.program()[dim].size);
        let ty = self.indices.type_for(Interval::new(0, self.lowered.exprs().range(size).hi));
        let (size, initial, bounds) = (self.indices.get(size, ty)?, &op.operands[..body.parameters.len()], op.bounds());
        let [start, end] = bounds.map(|bound| bound.map(|bound| self.clamped(bound, size)).transpose());
        let (start, end) = (start?.unwrap_or(ty.const_zero()), end?.unwrap_or(size));
        let carriages: Vec<Carriage> = initial
            .iter()
            .zip(&body.yields)
            .map(|(&first, &next)| self.carriage(body, first, next))
            .collect::<Result<_, _>>()?;
        let mut first = Vec::new();
        for ((&value, next), carriage) in initial.iter().zip(&body.yields).zip(&carriages) {
            let is_sums = carriage.run > 1
                && body.ops.iter().any(|op| matches!(op.kind, OpKind::Mma(_)) && op.results.contains(next));
            for own in self.carriers(&[value], std::slice::from_ref(carriage))? {
                first.push(if is_sums { self.target.before_sums(emitter, self.lowered, own)? } else { own });
            }
        }
        let before = emitter.current_block()?;
        let [head, after] = emitter.new_blocks(["loop", "after"])?;
        let goes_on = |index: IntValue<'c>, carried: &[Element<'c>]| {
            let is_within = builder.build_int_compare(IntPredicate::ULT, index, end, "")?;
            op.condition().map_or(Ok(is_within), |_| builder.build_and(is_within, carried[0].into_int_value(), ""))
        };
        if op.is_steered() {
            builder.build_conditional_branch(goes_on(start, &first)?, head, after)?;
        } else {
            builder.build_unconditional_branch(head)?;
        }
        builder.position_at_end(head);
        let counter = emitter.merge(&[(start.into(), before)])?;
        let carried =
            first.iter().map(|&carrier| emitter.merge(&[(carrier, before)])).collect::<Result<Vec<_>, _>>()?;
        let elements = self.carried(&body.parameters, &carriages, carried.iter().map(|phi| phi.as_basic_value()))?;
        self.define(&body.parameters, elements);
        let index = counter.as_basic_value().into_int_value();
        if let Some(variable) = self.lowered.variable_of(Input::Loop(dim)) {
            self.indices.bind(variable, index)?;
        }
        let was_in_loop = std::mem::replace(&mut self.is_in_loop, true);
        let yielded = self.block(body)?;
        self.is_in_loop = was_in_loop;
        let last = self.carriers(&body.yields, &carriages)?;
        let next = builder.build_int_nuw_add(index, constant(ty, 1), "")?;
        let tail = emitter.current_block()?;
        counter.add_incoming(&[(&next, tail)]);
        carried.iter().zip(&last).for_each(|(phi, element)| phi.add_incoming(&[(element, tail)]));
        builder.build_conditional_branch(goes_on(next, &last)?, head, after)?;
        builder.position_at_end(after);
        if !op.is_steered() {
            return Ok(yielded);
        }
        let ends = first.into_iter().zip(last).map(|(first, last)| emitter.merge(&[(first, before), (last, tail)]));
        self.carried(
            &body.parameters,
            &carriages,
            ends.collect::<Result<Vec<_>, _>>()?.iter().map(|phi| phi.as_basic_value()),
        )
    }

    pub fn branch(&mut self, condition: Value, [then, otherwise]: [&Block; 2]) -> Elements<'c> {
        let (emitter, condition) = (self.emitter, self.values[condition.index()][0].into_int_value());
        emitter.branch(condition, |holds| self.block(if holds { then } else { otherwise }))
    }
}
