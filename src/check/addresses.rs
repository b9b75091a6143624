//! Checking where machine code reads and writes, and not only what it leaves behind.
//!
//! A wrong workgroup remap still moves every element, so the values stay right. It shows only in
//! which workitem touches which address.

use crate::{Emulator, Error, Inputs};
use ordinate_emulator::GlobalAccess;
use ordinate_ir::internal::Access;
use ordinate_ir::{Buffer, BufferRole, Kernel, Program};
use ordinate_runtime::{Executable, Session};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::ops::Range;

/// Both lists of accesses are held in memory.
const MOST_ACCESSES: usize = 1 << 25;

/// A scalar load is rounded up to whole dwords, and from three of them to four.
const SCALAR_LOAD_BYTES: u64 = 16;

/// The first access on which the machine code and the graph disagree.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct AddressMismatch {
    /// The kernel.
    pub kernel: String,
    /// The workgroup's ids along x, y and z.
    pub workgroup: [u32; 3],
    /// The workitem's flat id, or `None` for a scalar load, which a wave makes as one.
    pub workitem: Option<u32>,
    /// The buffer.
    pub buffer: String,
    /// The element, counted in memory order.
    pub element: u64,
    /// Whether the access is a write.
    pub is_write: bool,
    /// Whether the graph has the access and the code lacks it, and not the other way round.
    pub is_missing: bool,
}

impl fmt::Display for AddressMismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, workgroup, buffer, element, .. } = self;
        let who = self.workitem.map_or_else(|| "a wave".to_owned(), |workitem| format!("workitem {workitem}"));
        let (verb, rest) = match (self.is_missing, self.is_write) {
            (true, _) => ("does not write", "though the graph says that it does"),
            (false, true) => ("writes", "which the graph does not give it"),
            (false, false) => ("reads", "which the graph does not give it"),
        };
        write!(
            f,
            "in kernel `{kernel}`, {who} of workgroup {workgroup:?} {verb} element {element} of `{buffer}`, {rest}"
        )
    }
}

/// Orders accesses so that all of a workgroup's to one element stand together.
type Key = (usize, [u32; 3], Buffer, bool, u64, u32);

/// Machine code cannot tell apart buffers that share memory. So a kernel's accesses to them all count as accesses to the
/// one with the narrowest elements.
struct Units<'p> {
    program: &'p Program,
    narrowest: HashMap<(usize, Buffer), Buffer>,
}

impl<'p> Units<'p> {
    fn new(program: &'p Program) -> Self {
        let mut narrowest = HashMap::new();
        for (number, step) in program.steps().iter().enumerate() {
            let mut buffers: Vec<Buffer> = step.accesses().into_iter().map(|(view, _)| view.buffer).collect();
            buffers.sort_by_key(|&buffer| program.buffer(buffer).scalar.bytes());
            for buffer in buffers {
                narrowest.entry((number, program.memory_of(buffer))).or_insert(buffer);
            }
        }
        Self { program, narrowest }
    }

    fn buffer(&self, step: usize, buffer: Buffer) -> Buffer {
        self.narrowest.get(&(step, self.program.memory_of(buffer))).copied().unwrap_or(buffer)
    }

    fn keys(&self, access: Access) -> impl Iterator<Item = Key> {
        let unit = self.buffer(access.step, access.buffer);
        let (own, narrow) = (
            u64::from(self.program.buffer(access.buffer).element_bits()),
            8 * self.program.buffer(unit).scalar.bytes() as u64,
        );
        let elements = access.element * own / narrow..((access.element + 1) * own).div_ceil(narrow);
        elements.map(move |element| (access.step, access.workgroup, unit, access.is_write, element, access.workitem))
    }
}

struct Comparison<'p> {
    program: &'p Program,
    kernels: Vec<&'p Kernel>,
    units: Units<'p>,
    /// Where each buffer that has memory of its own lies on the device.
    places: Vec<(Buffer, Range<u64>)>,
    /// The graph's accesses, sorted, each with whether the code has made it.
    expected: Vec<(Key, bool)>,
    /// The buffers that those write, in each step.
    written: HashSet<(usize, Buffer)>,
}

impl Comparison<'_> {
    fn mismatch(
        &self,
        (step, workgroup, buffer, is_write, element, _): Key,
        workitem: Option<u32>,
        is_missing: bool,
    ) -> AddressMismatch {
        let (kernel, buffer) = (self.kernels[step].name.clone(), self.program.buffer(buffer).name.clone());
        AddressMismatch { kernel, workgroup, workitem, buffer, element, is_write, is_missing }
    }

    /// Ticks off one access of the machine code, or says that the graph does not have it.
    fn tick(&mut self, step: usize, access: &GlobalAccess) -> Option<AddressMismatch> {
        let (buffer, place) = self.places.iter().find(|(_, place)| place.contains(&access.address))?.clone();
        let buffer = self.units.buffer(step, buffer);
        let (bytes, start) = (self.program.buffer(buffer).scalar.bytes() as u64, access.address - place.start);
        let at = |element: u64, workitem: u32| (step, access.workgroup, buffer, access.is_write, element, workitem);
        let end = start + u64::from(access.bytes);
        let Some([x, y, z]) = access.workitem else {
            // Each piece of a scalar load must hold something that the workgroup reads.
            let is_wanted = |piece: u64| {
                let next = self.expected.partition_point(|(key, _)| *key < at(piece / bytes, 0));
                self.expected
                    .get(next)
                    .is_some_and(|(key, _)| *key < at((piece + SCALAR_LOAD_BYTES).min(end).div_ceil(bytes), 0))
            };
            let stray = (start..end).step_by(SCALAR_LOAD_BYTES as usize).find(|&piece| !is_wanted(piece))?;
            return Some(self.mismatch(at(stray / bytes, 0), None, false));
        };
        let [width, height, _] = self.kernels[step].block;
        let workitem = (z * height + y) * width + x;
        let (mut stray, mut is_wanted) = (None, false);
        for element in start / bytes..end.div_ceil(bytes) {
            match self.expected.binary_search_by_key(&at(element, workitem), |(key, _)| *key) {
                Ok(index) => (self.expected[index].1, is_wanted) = (true, true),
                Err(_) => stray = stray.or(Some(element)),
            }
        }
        // An unaligned run is loaded by the vectors that it lies in.
        let is_excused = is_wanted && !self.written.contains(&(step, buffer));
        stray.filter(|_| !is_excused).map(|element| self.mismatch(at(element, workitem), Some(workitem), false))
    }
}

/// Runs `executable` on the emulator, and compares each workitem's accesses to device memory with
/// those that the unsimplified expressions of `program` give.
///
/// `program` has only kernels: it is the [`program`](crate::Compilation::program) of a compilation.
/// No [variant](crate::Variant) runs. The code may leave out a read whose value is never used. A load from a buffer that its
/// kernel does not write may take the neighbours of a wanted element with it. Any other difference is a mismatch.
pub fn check_addresses(
    program: &Program,
    executable: &Executable,
    inputs: Inputs,
) -> Result<Option<AddressMismatch>, Error> {
    program.verify()?;
    if program.pes().is_some() {
        return Err(Error::Argument("the address check does not cover programs for several PEs".to_owned()));
    }
    let kernels: Vec<&Kernel> = program.kernels().collect();
    if kernels.len() != program.steps().len()
        || kernels.len() != executable.manifest.launches.len()
        || !executable.manifest.setup.is_empty()
    {
        return Err(Error::Argument(
            "the address check needs a program that has one kernel for each launch".to_owned(),
        ));
    }
    let units = Units::new(program);
    let (emulator, sizes) = (Emulator::tracing(), inputs.sizes.clone());
    let mut general = executable.clone();
    general.manifest.variants.clear();
    let session = Session::new(&emulator, &general, &sizes)?;
    let contents = inputs.complete(program)?;
    crate::check::run::upload(&contents, &session)?;

    let mut expected = Vec::new();
    let wave_size = crate::Target::with_instructions_of(&executable.manifest.target)?.1.machine().wave_size;
    program.evaluate_observed(&sizes, wave_size, contents, &mut |access| {
        if expected.len() <= MOST_ACCESSES {
            expected.extend(units.keys(access).map(|key| (key, false)));
        }
    })?;
    if expected.len() > MOST_ACCESSES {
        return Err(Error::Argument(format!(
            "the address check handles at most {MOST_ACCESSES} accesses; try a smaller size"
        )));
    }
    expected.sort_unstable();
    expected.dedup();
    let mut places = Vec::new();
    for (buffer, info) in
        program.buffers().filter(|(_, info)| info.role != BufferRole::Lds && info.alias.is_none() && !info.is_by_value)
    {
        let address = session.address(&info.name)?;
        places.push((buffer, address..address + program.buffer_bytes(buffer, &sizes)? as u64));
    }

    session.launch()?;
    let written = expected
        .iter()
        .filter_map(|&((step, _, buffer, is_write, ..), _)| is_write.then_some((step, buffer)))
        .collect();
    let mut comparison = Comparison { program, kernels, units, places, expected, written };
    let stray = emulator
        .take_traces()
        .iter()
        .enumerate()
        .find_map(|(step, trace)| trace.iter().find_map(|access| comparison.tick(step, access)));
    let missing = comparison.expected.iter().find(|&&((_, _, _, is_write, ..), is_made)| is_write && !is_made);
    Ok(stray.or_else(|| missing.map(|&(key, _)| comparison.mismatch(key, Some(key.5), true))))
}
