//! The reference evaluator: what a program means, computed from its graph without any pass.
//!
//! Beside each number it carries what else a right program may have there. Moves and elementwise operations have one
//! right result. A sum of products or a Fourier transform has a range, which later operations carry along. What comes
//! from an element that nothing has written is undefined, and must not reach an output.

mod accesses;
mod arithmetic;
mod atomic;
mod collective;
mod copy;
mod element;
mod elementwise;
mod expected;
mod fourier;
mod kernel;
mod lanes;
mod matrix;
mod memory;
mod panels;
mod products;
mod races;
mod reduce;
mod rings;
mod tensor;
mod tile;
mod weights;

pub use collective::OtherPes;
pub use expected::{Difference, Expected};
pub use fourier::dft_error_bound;

use crate::{
    Buffer, BufferRole, CollectiveStep, Diagnostic, MapError, Origin, Program, Scalar, Sizes, Step, View, unflatten,
};
use element::{Certainty, Element, Number};
use memory::Memory;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The contents of buffers by name: little-endian elements in memory order.
pub type Contents = BTreeMap<String, Vec<u8>>;

type Outcome<T = ()> = Result<T, ReferenceError>;

/// The device memory of one PE.
#[derive(Clone, Default)]
struct Heap {
    /// By the ids of their owners.
    memories: Vec<Memory>,
    /// The first read of an element that nothing had written.
    first_undefined: Option<(Origin, Buffer, usize)>,
    updates: atomic::Updates,
}

impl Heap {
    fn memory(&mut self, program: &Program, buffer: Buffer) -> &mut Memory {
        &mut self.memories[program.memory_of(buffer).index()]
    }

    /// Zero where the view is not valid.
    fn read(&mut self, program: &Program, view: &View, index: Option<usize>, origin: &Origin) -> Element {
        let Some(index) = index else { return Element::default() };
        let element = self.memory(program, view.buffer).get(program.buffer(view.buffer).scalar, index);
        if self.first_undefined.is_none() && element.iter().any(|number| number.certainty == Certainty::Undefined) {
            self.first_undefined = Some((origin.clone(), view.buffer, index));
        }
        element
    }

    fn write(&mut self, program: &Program, view: &View, index: Option<usize>, element: Element) {
        if let Some(index) = index {
            self.memory(program, view.buffer).set(program.buffer(view.buffer).scalar, index, element);
        }
    }

    /// The fault that `what` depends on an undefined element.
    fn undefined(&self, program: &Program, what: &str) -> ReferenceError {
        let message = format!("{what} depends on an element that nothing has written");
        let Some((origin, buffer, index)) = &self.first_undefined else { return fault(&Origin::default(), message) };
        let name = &program.buffer(*buffer).name;
        fault(origin, format!("{message}; the first such element to be read is element {index} of `{name}`, here"))
    }
}

/// The index that a number gives to a Data dimension, if it is below `size`.
fn data_index(scalar: Scalar, number: Number, size: i128) -> Option<i128> {
    let index = if scalar.is_signed() { scalar.sign_extend(number.bits) } else { number.bits.try_into().ok()? };
    (0..size).contains(&index).then_some(index)
}

/// The index that a number gives as the bound of a loop over `size` indices.
fn loop_bound(scalar: Scalar, number: Number, size: i128) -> i128 {
    let is_negative = scalar.is_signed() && scalar.sign_extend(number.bits) < 0;
    data_index(scalar, number, size).unwrap_or(if is_negative { 0 } else { size })
}

/// Ends a `while` that seems endless.
fn check_turns(op: &crate::Op, turns: i128) -> Outcome {
    let most = crate::limits::REFERENCE_TURNS;
    let message = || format!("the reference runs a `while` for at most {most} turns");
    if turns < most { Ok(()) } else { Err(ReferenceError::TooLarge(Diagnostic::new(op.origin.position, message()))) }
}

/// What right results depend on in a device.
#[derive(Clone, Copy, Debug)]
pub struct Hardware<'h> {
    /// It matters to shuffles, and to reductions over a wave.
    pub wave_size: u32,
    /// One with [coarse sums](crate::MatrixInstruction::coarse_bits) widens the bounds of contractions of its type.
    pub matrix_instructions: &'h [&'static crate::MatrixInstruction],
}

impl From<u32> for Hardware<'_> {
    fn from(wave_size: u32) -> Self {
        Self { wave_size, matrix_instructions: &[] }
    }
}

/// One element that a workitem reads or writes in device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Access {
    /// The kernel's place among the program's steps.
    pub step: usize,
    /// The workgroup's ids along x, y and z.
    pub workgroup: [u32; 3],
    /// The workitem's flat id, with x fastest.
    pub workitem: u32,
    /// The buffer.
    pub buffer: Buffer,
    /// Whether the element is written.
    pub is_write: bool,
    /// The element's index.
    pub element: u64,
}

/// Why the reference evaluator stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReferenceError {
    /// The run-time sizes are not allowed, or a map has no value.
    #[error(transparent)]
    Map(#[from] MapError),
    /// A buffer's contents are missing, or have the wrong length.
    #[error("buffer `{name}` needs {expected} bytes, and has {found}")]
    Length {
        /// The buffer.
        name: String,
        /// What its type and shape come to.
        expected: u128,
        /// What was given.
        found: usize,
    },
    /// The program did something that has no meaning, such as an access out of bounds.
    #[error(transparent)]
    Fault(Diagnostic),
    /// An operation is past [the limit](crate::limits::REFERENCE_POINTS).
    #[error(transparent)]
    TooLarge(Diagnostic),
}

impl From<crate::EvalError> for ReferenceError {
    fn from(error: crate::EvalError) -> Self {
        Self::Map(error.into())
    }
}

fn fault(origin: &Origin, message: String) -> ReferenceError {
    ReferenceError::Fault(Diagnostic::new(origin.position, message))
}

/// `index`, if a buffer of `length` elements has it.
fn in_bounds(index: i128, length: usize) -> Option<usize> {
    usize::try_from(index).ok().filter(|&index| index < length)
}

impl Program {
    /// The bytes of one PE's copy of a buffer, which the reference never packs.
    pub(crate) fn part_bytes(&self, buffer: Buffer, sizes: &Sizes) -> Result<u128, MapError> {
        let info = self.buffer(buffer);
        let elements = self.exprs().eval(self[info.dim].size, sizes)?;
        Ok(elements.unsigned_abs().saturating_mul(info.scalar.bytes() as u128))
    }

    /// The size of a buffer in bytes, over all PEs.
    pub fn buffer_bytes(&self, buffer: Buffer, sizes: &Sizes) -> Result<u128, MapError> {
        let copies = if self.is_symmetric(buffer) { self.pe_count() } else { 1 };
        let (bytes, info) = (self.part_bytes(buffer, sizes)?.saturating_mul(copies.into()), self.buffer(buffer));
        Ok(if info.is_packed() { bytes.saturating_mul(info.scalar.bits().into()) / 8 } else { bytes })
    }

    /// The shape of a buffer as the host sees it, with any PEs first.
    pub fn buffer_shape(&self, buffer: Buffer, sizes: &Sizes) -> Result<Vec<i128>, MapError> {
        let pes = self.is_symmetric(buffer).then(|| Ok(self.pe_count().into()));
        pes.into_iter()
            .chain(self.buffer(buffer).shape.iter().map(|&size| Ok(self.exprs().eval(size, sizes)?)))
            .collect()
    }

    /// Runs a verified program by its definition. `contents` holds the inputs, the outputs and the scratch.
    /// An alias need not be there at first, and gets its part of its owner's last contents.
    ///
    /// The workgroups of a kernel run one after another, and the workitems of each in lockstep, in waves of 64.
    /// A workgroup is also in lockstep with its like on the other PEs. A race is a fault, and so is an output that
    /// depends on an element that nothing has written. After a fault, `contents` is unchanged.
    pub fn evaluate(&self, sizes: &Sizes, contents: &mut Contents) -> Result<(), ReferenceError> {
        let buffers = self.evaluate_observed(sizes, crate::limits::WAVE_SIZE as u32, contents.clone(), &mut |_| {})?;
        buffers.iter().try_for_each(Expected::check_defined)?;
        contents.extend(buffers.into_iter().map(|buffer| (buffer.name.clone(), buffer.bytes())));
        Ok(())
    }

    /// Like [`evaluate`](Self::evaluate), and gives what a right program may leave in each input and output.
    /// A wave size alone will do as the `hardware`.
    ///
    /// ```
    /// use ordinate_ir::{Contents, Program, Sizes};
    ///
    /// let program: Program = "ordinate 1
    ///     input x: f32[1000]
    ///     output y: f32[1]
    ///     dim k: 1000
    ///     dim one: 1
    ///     pass k -> x
    ///     pass one -> y
    ///     contract x[k], x[k] -> y[one]"
    ///     .parse()?;
    /// let contents = Contents::from([("x".into(), 0.1f32.to_le_bytes().repeat(1000)), ("y".into(), vec![0; 4])]);
    /// let y = &program.expect(&Sizes::new(), 64, contents)?[1];
    /// // A sum from left to right is off in the fifth digit. One that drops a term is off in the third.
    /// let sum = |terms: usize| (0..terms).fold(0.0f32, |sum, _| sum + 0.1 * 0.1).to_le_bytes();
    /// assert_eq!(y.difference(&sum(1000), 0.0), None);
    /// assert!(y.difference(&sum(999), 0.0).is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn expect<'h>(
        &self,
        sizes: &Sizes,
        hardware: impl Into<Hardware<'h>>,
        contents: Contents,
    ) -> Result<Vec<Expected>, ReferenceError> {
        let mut buffers = self.evaluate_observed(sizes, hardware, contents, &mut |_| {})?;
        buffers.retain(|buffer| buffer.role.is_visible());
        buffers.iter().try_for_each(Expected::check_defined)?;
        Ok(buffers)
    }

    /// The shape of what the reference holds of a buffer. That of one PE `is_apart` from the others', and has no axis for them.
    fn held_shape(&self, buffer: Buffer, sizes: &Sizes, is_apart: bool) -> Outcome<Vec<i128>> {
        Ok(self.buffer_shape(buffer, sizes)?.split_off(usize::from(is_apart && self.is_symmetric(buffer))))
    }

    /// Each PE's memory before the first step.
    fn first_heaps(&self, sizes: &Sizes, mut contents: Contents, is_apart: bool) -> Outcome<Vec<Heap>> {
        let empty = Heap { memories: vec![Memory::default(); self.buffer_ids()], ..Heap::default() };
        let mut heaps = vec![empty; if is_apart { 1 } else { self.pe_count() as usize }];
        for (buffer, info) in self.buffers().filter(|(_, info)| info.role != BufferRole::Lds && info.alias.is_none()) {
            let mut given = contents.remove(&info.name).unwrap_or_default();
            let shares = if is_apart && self.is_symmetric(buffer) { self.pe_count() } else { 1 };
            let (expected, found) = (self.buffer_bytes(buffer, sizes)? / u128::from(shares), given.len());
            let misfit = || ReferenceError::Length { name: info.name.clone(), expected, found };
            let part = self.part_bytes(buffer, sizes)? as usize;
            for (pe, heap) in heaps.iter_mut().enumerate().rev() {
                heap.memories[buffer.index()] = match info.role {
                    BufferRole::Constant => self.table_bytes(buffer).ok_or_else(misfit)?.into(),
                    BufferRole::Temp => Memory::undefined(part).ok_or_else(misfit)?,
                    _ if found as u128 != expected => return Err(misfit()),
                    _ if info.is_packed() => info.scalar.unpack(&given).into(),
                    _ if pe == 0 => std::mem::take(&mut given).into(),
                    _ => given.split_off(pe * part).into(),
                };
            }
        }
        Ok(heaps)
    }

    /// The fault, if an element of a buffer that the host reads is undefined.
    fn undefined_output(
        &self,
        buffer: Buffer,
        (sizes, is_apart): (&Sizes, bool),
        heaps: &[Heap],
    ) -> Outcome<Option<ReferenceError>> {
        let info = self.buffer(buffer);
        for (pe, heap) in heaps.iter().enumerate().filter(|_| info.role.is_visible()) {
            let Some(byte) = heap.memories[buffer.index()].first_undefined() else { continue };
            let element = (pe * self.part_bytes(buffer, sizes)? as usize + byte) / info.scalar.bytes();
            let index = unflatten(element as i128, &self.held_shape(buffer, sizes, is_apart)?);
            let source = heaps.iter().find(|heap| heap.first_undefined.is_some()).unwrap_or(heap);
            return Ok(Some(source.undefined(self, &format!("{}{index:?}", info.name))));
        }
        Ok(None)
    }

    /// Like [`expect`](Self::expect), and shows `observe` every access that a kernel makes. It also gives the scratch,
    /// and leaves undefined outputs to [`Expected::check_defined`].
    #[doc(hidden)]
    pub fn evaluate_observed<'h>(
        &self,
        sizes: &Sizes,
        hardware: impl Into<Hardware<'h>>,
        contents: Contents,
        observe: &mut dyn FnMut(Access),
    ) -> Result<Vec<Expected>, ReferenceError> {
        self.evaluate_among(None, sizes, hardware.into(), contents, observe)
    }

    /// The same. With `others`, it is given and gives only its own PE's part of each buffer.
    #[doc(hidden)]
    pub fn evaluate_among(
        &self,
        others: Option<&dyn OtherPes>,
        sizes: &Sizes,
        hardware: Hardware<'_>,
        contents: Contents,
        observe: &mut dyn FnMut(Access),
    ) -> Result<Vec<Expected>, ReferenceError> {
        self.check_sizes(sizes)?;
        let mut heaps = self.first_heaps(sizes, contents, others.is_some())?;
        let weights = weights::find(self);
        for (number, step) in self.steps().iter().enumerate() {
            heaps.iter_mut().for_each(|heap| heap.updates = atomic::Updates::default());
            let evaluation = |heap| tensor::Evaluation::new(self, sizes, hardware, heap);
            match step {
                Step::Copy(step) => heaps.iter_mut().try_for_each(|heap| copy::run(self, step, sizes, heap)),
                Step::Dft(dft) => heaps.iter_mut().try_for_each(|heap| evaluation(heap).dft(dft)),
                Step::Map(map) => {
                    let is_weight = |value: crate::Value| weights.contains(&(number, value));
                    heaps.iter_mut().try_for_each(|heap| evaluation(heap).map(map, is_weight))
                }
                Step::Collective(CollectiveStep { collective, origin }) => {
                    let call = collective::Call { program: self, collective, origin, sizes, outer: &|_| 0 };
                    match others {
                        Some(others) => call.run_apart(others, &format!("at step {number}"), &mut heaps[0]),
                        None => call.run(collective::teams(collective, self.pe_count()), &mut heaps),
                    }
                }
                Step::Tile(own) => heaps.iter_mut().try_for_each(|heap| tile::run(evaluation(heap), step, &own.kernel)),
                Step::Kernel(step) => {
                    kernel::run(self, (number, step), (sizes, hardware.wave_size), (&mut heaps, others), observe)
                }
            }?;
        }
        let given = self.buffers().filter(|(_, info)| info.role.is_visible() || info.role == BufferRole::Scratch);
        let given: Vec<_> = given
            .map(|(buffer, _)| Ok((buffer, self.undefined_output(buffer, (sizes, others.is_some()), &heaps)?)))
            .collect::<Outcome<_>>()?;
        let shared: Vec<Vec<Arc<Memory>>> =
            heaps.into_iter().map(|heap| heap.memories.into_iter().map(Arc::new).collect()).collect();
        let expected = |(buffer, fault): (Buffer, _)| {
            let info = self.buffer(buffer);
            Ok(Expected {
                name: info.name.clone(),
                role: info.role,
                scalar: info.scalar,
                is_packed: info.is_packed(),
                shape: self.held_shape(buffer, sizes, others.is_some())?,
                length: self.part_bytes(buffer, sizes)? as usize / info.scalar.bytes(),
                memories: shared.iter().map(|heap| heap[self.memory_of(buffer).index()].clone()).collect(),
                fault,
            })
        };
        given.into_iter().map(expected).collect()
    }
}
