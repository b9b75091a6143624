//! Running a compiled program, and checking it against the reference.

use crate::compare::{Expected, Tolerance};
use crate::{Error, Inputs, Mismatch, Target};
use ordinate_ir::{BufferRole, Contents, Program, Sizes};
use ordinate_runtime::{Device, Executable, Session};

/// What a run produced.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a wrong result is no error: look at `mismatch`"]
pub struct Outcome {
    /// The device's last contents of every input and output.
    pub contents: Contents,
    /// The first difference from the reference, if there is one.
    pub mismatch: Option<Mismatch>,
}

/// What a program must leave in its inputs and outputs. One serves any number of runs.
#[derive(Clone, Debug)]
pub struct Expectation {
    first_contents: Contents,
    buffers: Vec<Expected>,
}

impl Expectation {
    /// Completes `inputs`, and evaluates the program by its definition, in waves of the target's size.
    pub fn new(program: &Program, target: Target, inputs: Inputs) -> Result<Self, Error> {
        program.verify()?;
        let (sizes, slack) = (inputs.sizes.clone(), inputs.tolerance);
        let first_contents = inputs.complete(program)?;
        let evaluated = Self::evaluate(program, target, &sizes, slack, first_contents.clone())?;
        Ok(Self { first_contents, ..evaluated })
    }

    /// Evaluates in place, so the result can [`check`](Self::check) but has nothing to prepare.
    fn evaluate(
        program: &Program,
        target: Target,
        sizes: &Sizes,
        slack: f64,
        mut contents: Contents,
    ) -> Result<Self, Error> {
        let rounding = program.evaluate_observed(sizes, target.machine().wave_size, &mut contents, &mut |_| {})?;
        let computed = program.computed_buffers();
        let tolerance = Tolerance::new(program, &computed, &contents, rounding);
        let mut buffers = Vec::new();
        for (buffer, info) in program.buffers().filter(|(_, info)| info.role.is_visible()) {
            let Some(bytes) = contents.remove(&info.name) else { continue };
            let shape = program.buffer_shape(buffer, sizes)?;
            buffers.push(Expected {
                name: info.name.clone(),
                scalar: info.scalar,
                shape,
                tolerance: computed.contains(&buffer).then_some(tolerance),
                slack: if info.role == BufferRole::Input { 0.0 } else { slack },
                bytes,
            });
        }
        Ok(Self { first_contents: Contents::new(), buffers })
    }

    /// Gives every buffer of `session` its first contents.
    pub fn prepare(&self, session: &Session<'_>) -> Result<(), Error> {
        upload(&self.first_contents, session)
    }

    /// Reads the session's buffers back and compares them. Moved data and integers must be exact,
    /// and computed floats within a relative L2 error of twice their type's epsilon, or of the sum
    /// of the transforms' and contractions' bounds if that is more. [`Inputs::tolerance`] can allow more still.
    pub fn check(&self, session: &Session<'_>) -> Result<Outcome, Error> {
        let mut outcome = Outcome { contents: Contents::new(), mismatch: None };
        for expected in &self.buffers {
            let found = session.read(&expected.name)?;
            if found.len() != expected.bytes.len() {
                return Err(Error::Argument(format!(
                    "`{}` has another size in the executable than in the program",
                    expected.name
                )));
            }
            outcome.mismatch = outcome.mismatch.or_else(|| expected.mismatch(&found));
            outcome.contents.insert(expected.name.clone(), found);
        }
        Ok(outcome)
    }
}

pub(crate) fn upload(contents: &Contents, session: &Session<'_>) -> Result<(), Error> {
    Ok(contents.iter().try_for_each(|(name, bytes)| session.write(name, bytes))?)
}

/// Executes `executable` once on `device`, and compares it with `program` as its author wrote it.
pub fn run(program: &Program, executable: &Executable, device: &dyn Device, inputs: Inputs) -> Result<Outcome, Error> {
    program.verify()?;
    let (sizes, slack) = (inputs.sizes.clone(), inputs.tolerance);
    // The device goes first: it refuses what is too large before the host has spent anything on it.
    let session = Session::new(device, executable, &sizes)?;
    let contents = inputs.complete(program)?;
    upload(&contents, &session)?;
    // Only the emulator notices a deadlock. Elsewhere the reference goes first, which finds a PE that never arrives.
    let may_hang = device.kind() != "emulator" && executable.manifest.launches.iter().any(|launch| launch.waits);
    let execute = |is_time: bool| if is_time { session.launch().and_then(|()| session.finish()) } else { Ok(()) };
    execute(!may_hang)?;
    let expectation = Expectation::evaluate(program, executable.manifest.target.parse()?, &sizes, slack, contents)?;
    execute(may_hang)?;
    expectation.check(&session)
}
