//! Finding the factors of a contraction that are a narrow float times the scale of its block.
//!
//! ```text
//! %x = convert f32 (load a[m, k]);  %s = convert f32 (load a_scale[m, k / 32]);  %factor = convert bf16 (mul %x, %s)
//! ```

use super::{Addresses, Definitions};
use ordinate_ir::{Arithmetic, Dim, Kernel, MapError, MatrixInstruction, Op, OpKind, Scalar, Value, View};

/// The loads that a factor is made of.
#[derive(Clone, Copy)]
pub(crate) struct ScaledLoads<'k> {
    pub elements: &'k Op,
    pub scales: Option<&'k Op>,
}

impl<'k> ScaledLoads<'k> {
    /// Those of `value`, if it has that form, or is only the first load.
    pub fn of(body: &Kernel, definitions: &Definitions<'k>, value: Value) -> Option<Self> {
        // Both types hold every narrow float, and its product with a power of two.
        let source = |value: Value| {
            let is_exact = |op: &&Op| matches!(op.kind, OpKind::Convert(Scalar::Bf16 | Scalar::F32));
            std::iter::successors(definitions.of(value), |op| definitions.of(op.operands[..].first().copied()?))
                .find(|op| !is_exact(op))
        };
        let is_scale = |op: &Op| body.type_of(op.results[0]).scalar == Scalar::E8M0;
        let is_load = |op: &Op| matches!(op.kind, OpKind::Load(_)) && op.operands.is_empty();
        let op = source(value)?;
        let (elements, scales) = if matches!(op.kind, OpKind::Arithmetic(Arithmetic::Mul)) {
            let [a, b] = [source(op.operands[0])?, source(op.operands[1])?];
            if is_scale(a) { (b, Some(a)) } else { (a, Some(b)) }
        } else {
            (op, None)
        };
        let is_narrow = body.type_of(elements.results[0]).scalar.is_narrow() && !is_scale(elements);
        (is_narrow && is_load(elements) && scales.is_none_or(|op| is_scale(op) && is_load(op)))
            .then_some(Self { elements, scales })
    }

    /// The values that make a factor zero wherever they are all loads that fail their guards: those of this form, or else itself.
    pub fn sources(body: &Kernel, definitions: &Definitions<'k>, factor: Value) -> Vec<Value> {
        let results = |own: Self| own.scales.into_iter().chain([own.elements]).map(|op| op.results[0]).collect();
        Self::of(body, definitions, factor).map_or_else(|| vec![factor], results)
    }

    /// Whether an instruction can take them along `k`, the fastest of `summed`: each block has one scale, and packed neighbours share a byte. The instruction
    /// loads those when it needs them, so `body` must not write them.
    pub fn suit(
        self,
        addresses: &mut Addresses<'_>,
        body: &Kernel,
        (summed, k): (&[Dim], Dim),
    ) -> Result<bool, MapError> {
        let program = addresses.program;
        let mut has_runs = |view: &View, length: u64, step: i128| {
            let mut accesses = body.body.all_ops().flat_map(|op| op.kind.accesses());
            let is_along = view.path.from.iter().any(|dim| summed.contains(dim)) && view.peer.is_none();
            let is_written =
                accesses.any(|own| own.1 && program.memory_of(own.0.buffer) == program.memory_of(view.buffer));
            Ok::<_, MapError>(is_along && !is_written && addresses.has_runs(view, k, length, step)?)
        };
        let (Some(elements), scales) = (self.elements.kind.view(), self.scales.and_then(|op| op.kind.view())) else {
            return Ok(false);
        };
        let info = program.buffer(elements.buffer);
        let is_packed_input = info.is_packed() && info.role == ordinate_ir::BufferRole::Input;
        Ok(program.exprs().facts(program[k].size).divisor.is_multiple_of(MatrixInstruction::BLOCK.into())
            && (info.scalar.bits() == 8 || is_packed_input && has_runs(elements, info.scalar.byte_group().into(), 1)?)
            && scales.map_or(Ok(true), |view| has_runs(view, MatrixInstruction::BLOCK, 0))?)
    }
}
