//! Blocks of matrix instructions.

use crate::body::Body;
use crate::values::Element;
use crate::{CodegenError, LdsFactor, PanelStart};
use ordinate_ir::{AccessMode, Arithmetic, Mma, Op, Panel, Scalar, Value, View};
use ordinate_transforms::internal::Transfer;

/// How many instructions that read LDS can be made one.
const MOST_JOINED: usize = 4;

impl<'c> Body<'_, 'c> {
    pub(crate) fn lds_mma(
        &mut self,
        op: &Op,
        Mma { instruction, steps }: Mma,
        views: &[View],
    ) -> Result<Vec<Element<'c>>, CodegenError> {
        let mut starts = |view: &View| {
            let (access, is_transposed) = (self.access(op, view), view.mode == AccessMode::TransposedPanels);
            let start = |transfer: &Transfer| {
                let base = self
                    .emitter
                    .advance(access.buffer, self.indices.get(transfer.base, self.emitter.context.i32_type())?)?;
                Ok(PanelStart { base, offset: transfer.offset as u32, is_transposed })
            };
            access.transfers.iter().map(start).collect::<Result<Vec<_>, CodegenError>>()
        };
        let (last, sums) = (&views[views.len() - 1], op.operands[op.operands.len() - 1]);
        let b = starts(last)?;
        let a: Vec<LdsFactor<'c>> = match views {
            [a, _] => starts(a)?.into_iter().map(LdsFactor::Panels).collect(),
            _ => {
                let fragments = self.values[op.operands[0].index()].chunks(instruction.fragments[0].elements());
                let held = |own: &[Element<'c>]| self.emitter.pack(own, instruction.input).map(LdsFactor::Fragment);
                fragments.map(held).collect::<Result<_, _>>()?
            }
        };
        let (mut all, columns) = (self.values[sums.index()].clone(), b.len() / steps);
        // One wide instruction reads `a` once for all its columns.
        let places = self.lowered.transfers(op, last);
        let continues = |&low: &usize, &high: &usize| {
            (0..steps).all(|step| {
                let [low, high] = [low, high].map(|column| &places[column * steps + step]);
                low.base == high.base && high.offset - low.offset == (Panel::ROWS * Panel::ROW_BYTES) as i64
            })
        };
        let (numbers, size) = (Vec::from_iter(0..columns), instruction.fragments[2].elements());
        let runs =
            numbers.chunk_by(continues).flat_map(|run| run.chunks(run.len().div_ceil(run.len().div_ceil(MOST_JOINED))));
        let runs = Vec::from_iter(runs);
        self.target.group_lds_mmas(self.emitter, false)?;
        for step in 0..steps {
            for (row, sums) in all.chunks_mut(columns * size).enumerate() {
                for run in &runs {
                    let (sums, operands) = (
                        &mut sums[run[0] * size..][..run.len() * size],
                        (a[row * steps + step], b[run[0] * steps + step]),
                    );
                    let next = self.target.lds_mma(self.emitter, instruction, operands, sums)?;
                    sums.copy_from_slice(&next);
                }
            }
        }
        self.target.group_lds_mmas(self.emitter, true).map(|()| all)
    }

    pub(crate) fn mma(&self, op: &Op, Mma { instruction, steps }: Mma) -> Result<Vec<Element<'c>>, CodegenError> {
        let emitter = self.emitter;
        let fragments = |operand: usize| -> Result<Vec<Element<'c>>, CodegenError> {
            let (value, size) = (op.operands[operand], instruction.fragments[operand].elements());
            let size = if operand < 2 { instruction.carrier(operand, size).1 } else { size };
            let (elements, scalar) = (&self.values[value.index()], self.lowered.kernel().type_of(value).scalar);
            let pack = |fragment: &[Element<'c>]| {
                if size == 1 { Ok(fragment[0]) } else { emitter.pack(fragment, scalar).map(Into::into) }
            };
            elements.chunks(size).map(pack).collect()
        };
        let (a, b, mut sums) = (fragments(0)?, fragments(1)?, fragments(2)?);
        // Each scale is a byte of a word, which four share as they did in LDS.
        let bytes_of = |value: &Value| {
            let mut bytes = Vec::new();
            for own in self.values[value.index()].chunks(4) {
                let four = Vec::from_iter(own.iter().cycle().take(4).copied());
                let word = emitter.builder.build_bit_cast(
                    emitter.pack(&four, Scalar::E8M0)?,
                    emitter.context.i32_type(),
                    "",
                )?;
                bytes.extend((0..own.len() as u32).map(|byte| (word.into_int_value(), byte)));
            }
            Ok(bytes)
        };
        let scales = op.operands[3..].iter().map(bytes_of).collect::<Result<Vec<_>, CodegenError>>()?;
        let (columns, scalar) = (b.len() / steps, self.lowered.kernel().type_of(op.results[0]).scalar);
        for step in 0..steps {
            for (row, a) in a.chunks(steps).enumerate() {
                // Turning round at each row's end keeps one factor in common between any two neighbours.
                for column in (0..columns).map(|column| if row % 2 == 0 { column } else { columns - 1 - column }) {
                    let sum = &mut sums[row * columns + column];
                    let operands = [a[step], b[column * steps + step], *sum];
                    *sum = match instruction.lanes() {
                        1 => emitter.arithmetic(Arithmetic::Fma, scalar, &operands)?,
                        _ if instruction.scales.is_some() => {
                            let scale = |side: usize, own: usize| {
                                let place = step * (scales[side].len() / steps) + own;
                                scales[side][place]
                            };
                            self.target.scaled_mma(emitter, instruction, operands, [scale(0, row), scale(1, column)])?
                        }
                        _ => self.target.mma(emitter, instruction, operands)?,
                    };
                }
            }
        }
        if instruction.lanes() > 1 {
            sums.iter().try_for_each(|&sum| self.target.after_mma(emitter, sum))?;
        }
        let size = instruction.fragments[2].elements();
        let elements =
            sums.into_iter().map(|sum| if size == 1 { Ok(vec![sum]) } else { emitter.unpack(sum, scalar, size) });
        Ok(elements.collect::<Result<Vec<_>, _>>()?.concat())
    }
}
