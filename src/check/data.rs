//! What a program's buffers hold before it runs.

use crate::Error;
use ordinate_ir::{BufferInfo, BufferRole, Contents, Precondition, Program, Scalar, Sizes};
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{RngCore, SeedableRng};
use std::collections::HashSet;
use std::ops::Range;

/// What an output starts as. Zeros would hide an element that nothing wrote.
const POISON: u8 = 0xa5;

/// The run-time sizes and the data for one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Inputs {
    /// The value of each run-time size.
    pub sizes: Sizes,
    /// The first contents of any buffers. An input that is left out gets random data: any bits
    /// for integers that have no precondition and for packed floats, 1/4 to 4 for `e8m0`, and -1 to 1 for other floats. An output gets the byte `0xa5`.
    pub contents: Contents,
    /// The seed of the random data.
    pub seed: u64,
    /// A relative L2 error to accept besides, in every buffer but the inputs, and in integers too. It is for code that
    /// computes in another way than the program says. The default is 0, and infinity accepts anything.
    pub tolerance: f64,
}

fn fill_randomly(bytes: &mut [u8], scalar: Scalar, generator: &mut Xoshiro256PlusPlus) {
    let scalar = scalar.part();
    if !scalar.is_float() || scalar.bits() < 8 {
        return generator.fill_bytes(bytes);
    }
    for index in 0..bytes.len() / scalar.bytes() {
        let uniform = (generator.next_u64().cast_signed() >> 11) as f64 / (1u64 << 52) as f64;
        scalar.write(
            bytes,
            index,
            scalar.bits_of(if scalar == Scalar::E8M0 { (2.0 * uniform).exp2() } else { uniform }),
        );
    }
}

/// Fills `bytes` with random integers that meet the precondition.
fn meet(precondition: Precondition, bytes: &mut [u8], scalar: Scalar, generator: &mut Xoshiro256PlusPlus) {
    for index in 0..bytes.len() / scalar.bytes() {
        match precondition {
            Precondition::Below(bound) => scalar.write(bytes, index, (generator.next_u64() % bound).into()),
            // Fisher and Yates's shuffle, from the inside out.
            Precondition::Permutation(length) => {
                let place = index as u64 % length;
                let other = index - (generator.next_u64() % (place + 1)) as usize;
                scalar.write(bytes, index, scalar.read(bytes, other));
                scalar.write(bytes, other, place.into());
            }
            _ => {}
        }
    }
}

fn check_precondition(info: &BufferInfo, bytes: &[u8]) -> Result<(), Error> {
    let (bound, is_permutation) = match info.precondition {
        Some(Precondition::Below(bound)) => (bound, false),
        Some(Precondition::Permutation(length)) => (length, true),
        _ => return Ok(()),
    };
    let (scalar, mut seen) = (info.scalar, HashSet::new());
    for index in 0..bytes.len() / scalar.bytes() {
        let bits = scalar.read(bytes, index);
        let complain = |rule: String| {
            Err(Error::Argument(format!("element {index} of `{}` is {}, but {rule}", info.name, scalar.format(bits))))
        };
        if bits >= bound.into() {
            return complain(format!("must be from 0 to {}", bound - 1));
        }
        if (index as u64).is_multiple_of(bound) {
            seen.clear();
        }
        if is_permutation && !seen.insert(bits) {
            return complain(format!("each run of {bound} elements must hold that number only once"));
        }
    }
    Ok(())
}

impl Inputs {
    /// Sets a run-time size.
    #[must_use]
    pub fn size(mut self, name: &str, value: i128) -> Self {
        self.sizes.insert(name.to_owned(), value);
        self
    }

    /// Sets a buffer's first contents, as little-endian elements in memory order.
    #[must_use]
    pub fn buffer(mut self, name: &str, bytes: Vec<u8>) -> Self {
        self.contents.insert(name.to_owned(), bytes);
        self
    }

    /// The first contents of every input, output and scratch buffer that has memory of its own.
    pub(crate) fn complete(self, program: &Program) -> Result<Contents, Error> {
        self.complete_for(program, 0..program.pe_count())
    }

    /// The same for some of the PEs. Each one's random data do not depend on which others are there.
    pub(crate) fn complete_for(mut self, program: &Program, pes: Range<u32>) -> Result<Contents, Error> {
        program.check_sizes(&self.sizes)?;
        if self.tolerance.is_nan() || self.tolerance < 0.0 {
            return Err(Error::Argument(format!("the tolerance is {}, but must be at least 0", self.tolerance)));
        }
        let mut contents = Contents::new();
        for (buffer, info) in
            program.buffers().filter(|(_, info)| info.role.is_visible() || info.role == BufferRole::Scratch)
        {
            if let Some(owner) = info.alias {
                if self.contents.contains_key(&info.name) {
                    let (name, owner) = (&info.name, &program.buffer(owner).name);
                    return Err(Error::Argument(format!(
                        "`{name}` shares the memory of `{owner}`, so give that its contents"
                    )));
                }
                continue;
            }
            let part = program.buffer_bytes(buffer, &self.sizes)? / u128::from(program.pe_count());
            let length = part * pes.len() as u128;
            let filled = |byte: u8| {
                let mut bytes = Vec::new();
                let length = usize::try_from(length).ok().filter(|&length| bytes.try_reserve_exact(length).is_ok());
                bytes.resize(
                    length.ok_or_else(|| {
                        Error::Argument(format!("this machine has too little memory for `{}`", info.name))
                    })?,
                    byte,
                );
                Ok::<_, Error>(bytes)
            };
            let bytes = match (self.contents.remove(&info.name), info.role) {
                (Some(_), BufferRole::Scratch) => {
                    return Err(Error::Argument(format!("`{}` is scratch, which always starts zeroed", info.name)));
                }
                (Some(given), _) => check_precondition(info, &given).map(|()| given)?,
                (None, BufferRole::Scratch) => filled(0)?,
                (None, BufferRole::Output) => filled(POISON)?,
                (None, _) => {
                    let mut bytes = filled(0)?;
                    for (pe, own) in pes.clone().zip(bytes.chunks_mut(part.max(1) as usize)) {
                        let seed = self.seed.wrapping_add((buffer.index() as u64) << 32 | u64::from(pe) << 48);
                        let mut generator = Xoshiro256PlusPlus::seed_from_u64(seed);
                        match info.precondition {
                            Some(precondition) => meet(precondition, own, info.scalar, &mut generator),
                            None => fill_randomly(own, info.scalar, &mut generator),
                        }
                    }
                    bytes
                }
            };
            contents.insert(info.name.clone(), bytes);
        }
        match self.contents.keys().next() {
            Some(name) => Err(Error::Argument(format!("the program has no buffer `{name}`"))),
            None => Ok(contents),
        }
    }
}
