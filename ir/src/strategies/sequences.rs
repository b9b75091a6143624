//! Random programs of several steps.

use super::buffers::Draft;
use super::dice::Dice;
use crate::{BufferInfo, Contents, Expected, Program, ReferenceError, Sizes, limits};
use proptest::prelude::*;
use std::fmt;

/// A right program, with sizes and data to run it on. It has no race, and no output depends on an undefined element.
#[derive(Clone)]
#[non_exhaustive]
pub struct RandomProgram {
    /// The program.
    pub program: Program,
    /// A value for each run-time size.
    pub sizes: Sizes,
    /// The first contents of each input and output that is not an alias.
    pub contents: Contents,
    expected: Vec<Expected>,
}

impl fmt::Debug for RandomProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "with {:?}\n{}", self.sizes, self.program)
    }
}

impl RandomProgram {
    /// What is wrong with a rewriting of the program: that its text does not parse back, or that the reference finds a
    /// fault in it, or gives it a result that the program as written cannot have.
    pub fn flaw_of(&self, rewritten: &Program, wave_size: u32) -> Option<String> {
        let text = rewritten.to_string();
        let parsed: Program = match text.parse() {
            Ok(parsed) => parsed,
            Err(error) => return Some(format!("its text does not parse: {error}")),
        };
        if parsed.to_string() != text {
            return Some("its text parses as another program".to_owned());
        }
        // A pass may add scratch, as for the semaphores of a merged launch.
        let mut contents = self.contents.clone();
        for (buffer, info) in parsed.buffers().filter(|own| own.1.role == crate::BufferRole::Scratch) {
            match parsed.buffer_bytes(buffer, &self.sizes) {
                Ok(bytes) => contents.insert(info.name.clone(), vec![0; bytes as usize]),
                Err(error) => return Some(error.to_string()),
            };
        }
        let results = match parsed.expect(&self.sizes, wave_size, contents) {
            Ok(results) => results,
            Err(error) => return Some(error.to_string()),
        };
        self.expected.iter().find_map(|expected| {
            let Some(result) = results.iter().find(|result| result.name() == expected.name()) else {
                return Some(format!("it has no buffer `{}`", expected.name()));
            };
            expected
                .difference(&result.bytes(), 0.0)
                .map(|difference| format!("in `{}`: {difference:?}", expected.name()))
        })
    }
}

/// Mostly from -1 to 1 for floats, and any bits for integers. By `seed`, floats may all be equal, or hold a NaN and an infinity.
fn data(info: &BufferInfo, bytes: usize, seed: u64) -> Vec<u8> {
    let (scalar, mut data) = (info.scalar.part(), vec![0; bytes]);
    let mut state = info.name.bytes().fold(seed, |state, byte| state.wrapping_mul(31).wrapping_add(byte.into()));
    let count = bytes / scalar.bytes();
    for index in 0..count {
        // Knuth's linear congruential generator, whose high bits are the random ones.
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let number = match seed % 16 {
            13 => 0.1,
            14 if index == count / 2 => f64::NAN,
            15 if index == count / 3 => f64::INFINITY,
            _ if scalar == crate::Scalar::E8M0 => f64::from(1 << (state >> 62)) / 4.0,
            _ => (state.cast_signed() >> 11) as f64 / (1u64 << 52) as f64,
        };
        scalar.write(
            &mut data,
            index,
            if scalar.is_float() { scalar.bits_of(number) } else { state.swap_bytes().into() },
        );
    }
    if info.is_packed() { scalar.pack(&data) } else { data }
}

/// `None` if an output depends on an undefined element, or a buffer cannot be packed.
fn evaluated(draft: &Draft, seed: u64) -> Option<RandomProgram> {
    let (program, sizes) = (draft.program.clone(), draft.sizes.clone());
    match program.verify() {
        Err(error) if error.to_string().contains("is packed") => return None,
        outcome => outcome.unwrap_or_else(|error| panic!("a random program is not valid: {error}\n{program}")),
    }
    let owners = program.buffers().filter(|(_, info)| info.role.is_visible() && info.alias.is_none());
    let bytes = |info: &BufferInfo| draft.value(program[info.dim].size) as usize * info.scalar.bytes();
    let contents: Contents = owners.map(|(_, info)| (info.name.clone(), data(info, bytes(info), seed))).collect();
    match program.expect(&sizes, limits::WAVE_SIZE as u32, contents.clone()) {
        Ok(expected) => Some(RandomProgram { program, sizes, contents, expected }),
        Err(ReferenceError::Fault(fault)) if fault.message.contains("that nothing has written") => None,
        Err(error) => panic!("a random program is not right: {error}\n{program}"),
    }
}

fn build(seed: u64, first: Vec<u16>, steps: Vec<Vec<u16>>) -> RandomProgram {
    let (mut draft, mut done) = (Draft::new(&mut Dice::new(first)), None);
    let count = steps.len();
    for (number, mut choices) in (1..).zip(steps) {
        // A step that would let an undefined element out is drawn again, and in the end from a new input.
        for attempt in 0.. {
            let mut next = draft.clone();
            if attempt >= 5 {
                next.filled.clear();
            }
            next.step(&mut Dice::new(choices.clone()), number == count);
            done = evaluated(&next, seed);
            if done.is_some() {
                draft = next;
                break;
            }
            choices.remove(0);
        }
    }
    done.expect("there is a step")
}

/// Programs of 2 to 8 copies, maps, Fourier transforms, contractions, reductions, scans, scatters and tile kernels,
/// through random views.
///
/// They have temporaries with several writers and readers, overlapping and partial writes, aliases, updates in place,
/// padding, gathers, atomics, and run-time sizes, 0 included. Their data may be constant, or hold NaNs and infinities.
///
/// ```
/// use ordinate_ir::strategies::multi_step_programs;
///
/// proptest::proptest!(proptest::test_runner::Config::with_cases(8), |(case in multi_step_programs())| {
///     let mut rewritten = case.program.clone();
///     rewritten.prune()?;
///     assert_eq!(case.flaw_of(&rewritten, 64), None);
/// });
/// ```
pub fn multi_step_programs() -> impl Strategy<Value = RandomProgram> {
    let choices = |count: usize| prop::collection::vec(any::<u16>(), count);
    (any::<u64>(), choices(20), prop::collection::vec(choices(100), 2..=8))
        .prop_map(|(seed, first, steps)| build(seed, first, steps))
}
