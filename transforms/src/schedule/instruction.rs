//! Choosing a product's matrix instruction.

use super::TileError;
use crate::Machine;
use ordinate_ir::{ContractHints, MatrixInstruction, Panel, Scalar};

/// Whether each wave's part of any tile that the hints name holds the instruction.
pub(super) fn has_room(instruction: &MatrixInstruction, hints: &ContractHints) -> bool {
    let ([m, n, k], [rows, columns]) = (instruction.shape(), hints.waves.unwrap_or([1, 1]));
    hints.tile.is_none_or(|[height, width, depth]| {
        (height / rows).min(width / columns) as usize >= m.max(n) && depth as usize >= k
    })
}

/// The best instruction for operands of this type that fits the hints. One that reads LDS needs a product that `fills_panels`.
pub(super) fn choose(
    scalar: Scalar,
    (hints, fills_panels): (&ContractHints, bool),
    machine: &Machine,
) -> Result<&'static MatrixInstruction, TileError> {
    let taking = |input: Scalar| {
        machine.matrix_instructions.iter().copied().filter(move |own| own.input == input && own.scales.is_none())
    };
    // In f32 a subnormal f16 is a normal number.
    let flushes = machine.flushes_f16_factors && scalar == Scalar::F16;
    // Every narrow float is a normal bf16. Its fragments are widened as they are read.
    let widened = taking(Scalar::Bf16).filter(|own| scalar.is_narrow() && !own.reads_lds);
    let own = taking(scalar).chain(taking(Scalar::F32).filter(|_| flushes)).chain(widened);
    let plain = MatrixInstruction::ALL.iter().filter(|any| any.lanes() == 1);
    let usable: Vec<_> = own.chain(plain.filter(|plain| Some(plain.input) == scalar.sum_of_products())).collect();
    let fits = |instruction: &MatrixInstruction| {
        // Waves that an author counts are the machine's.
        let suits_panels = fills_panels
            && hints.waves.is_none()
            && hints.tile.is_none_or(|tile| u64::from(tile[2]) >= Panel::of(scalar).columns);
        has_room(instruction, hints) && (!instruction.reads_lds || suits_panels)
    };
    let chosen = match hints.instruction {
        Some(wanted) if wanted.scales.is_some() && machine.matrix_instructions.contains(&wanted) => {
            return Err(TileError::NotScaled(wanted.name));
        }
        Some(wanted) => usable.iter().find(|&&own| own == wanted),
        None => usable.iter().find(|own| fits(own) && !(flushes && own.input == Scalar::F16)).or(usable.last()),
    };
    chosen.copied().ok_or_else(|| {
        let names: Vec<&str> = usable.iter().map(|own| own.name).collect();
        TileError::Instruction(hints.instruction.map_or("", |wanted| wanted.name), names.join(", "))
    })
}
