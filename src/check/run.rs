//! Running a compiled program, and checking it against the reference.

use crate::{Emulator, Error, Inputs, Mismatch, Target};
use ordinate_emulator::Timing;
use ordinate_ir::internal::OtherPes;
use ordinate_ir::{BufferRole, Contents, Expected, Program, Sizes, Team};
use ordinate_runtime::internal::Peers;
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
    /// How many elements were not judged, because rounding could give them any value.
    pub unbounded: u64,
}

/// What a program must leave in its inputs and outputs. One serves any number of runs.
#[derive(Clone, Debug)]
pub struct Expectation {
    first_contents: Contents,
    buffers: Vec<Expected>,
    tolerance: f64,
}

/// The other ranks, each of which evaluates the reference for its own PE.
struct Others<'d>(&'d dyn Peers);

impl OtherPes for Others<'_> {
    fn pe(&self) -> u32 {
        self.0.pe()
    }

    fn exchange(&self, team: Team, deed: &str, messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, String> {
        self.0.exchange(team, deed, messages).map_err(|error| error.to_string())
    }
}

impl Expectation {
    /// Completes `inputs`, and evaluates the program by its definition, with the target's waves and matrix instructions.
    pub fn new(program: &Program, target: Target, inputs: Inputs) -> Result<Self, Error> {
        program.verify()?;
        let (sizes, tolerance) = (inputs.sizes.clone(), inputs.tolerance);
        let first_contents = inputs.complete(program)?;
        let evaluated = Self::evaluate(program, target, &sizes, tolerance, first_contents.clone(), None)?;
        Ok(Self { first_contents, ..evaluated })
    }

    /// Evaluates in place, so the result can [`check`](Self::check) but has nothing to prepare.
    fn evaluate(
        program: &Program,
        target: Target,
        sizes: &Sizes,
        tolerance: f64,
        contents: Contents,
        others: Option<&dyn OtherPes>,
    ) -> Result<Self, Error> {
        let mut buffers = program.evaluate_among(others, sizes, target.machine().hardware(), contents, &mut |_| {})?;
        buffers.retain(|buffer| buffer.role().is_visible());
        if tolerance.is_finite() {
            buffers.iter().try_for_each(Expected::check_defined)?;
        }
        Ok(Self { first_contents: Contents::new(), buffers, tolerance })
    }

    /// Gives every buffer of `session` its first contents.
    pub fn prepare(&self, session: &Session<'_>) -> Result<(), Error> {
        upload(&self.first_contents, session)
    }

    /// Reads the session's buffers back, and judges each element by what the [reference](Program::expect) allows there.
    /// [`Inputs::tolerance`] can allow more.
    pub fn check(&self, session: &Session<'_>) -> Result<Outcome, Error> {
        let mut outcome = Outcome { contents: Contents::new(), mismatch: None, unbounded: 0 };
        for expected in &self.buffers {
            let tolerance = if expected.role() == BufferRole::Input { 0.0 } else { self.tolerance };
            let (name, found) = (expected.name(), session.read(expected.name())?);
            if found.len() != expected.byte_count() {
                return Err(Error::Argument(format!(
                    "`{name}` has another size in the executable than in the program"
                )));
            }
            outcome.mismatch = outcome.mismatch.or_else(|| Mismatch::find(expected, &found, tolerance));
            outcome.unbounded += expected.unbounded();
            outcome.contents.insert(name.to_owned(), found);
        }
        Ok(outcome)
    }
}

pub(crate) fn upload(contents: &Contents, session: &Session<'_>) -> Result<(), Error> {
    Ok(contents.iter().try_for_each(|(name, bytes)| session.write(name, bytes))?)
}

/// Executes `executable` once on `device`, and compares it with `program` as its author wrote it.
///
/// In an MPI job, every rank calls it. Each gives, gets and checks its own PE's part of the contents.
pub fn run(program: &Program, executable: &Executable, device: &dyn Device, inputs: Inputs) -> Result<Outcome, Error> {
    program.verify()?;
    let (sizes, tolerance) = (inputs.sizes.clone(), inputs.tolerance);
    // The device goes first: it refuses what is too large before the host has spent anything on it.
    let session = Session::new(device, executable, &sizes)?;
    let others = device.peers().filter(|_| executable.manifest.apart).map(Others);
    let contents =
        inputs.complete_for(program, others.as_ref().map_or(0..program.pe_count(), |own| own.pe()..own.pe() + 1))?;
    upload(&contents, &session)?;
    // Only the emulator notices a deadlock. Elsewhere the reference goes first, which finds a PE that never arrives.
    let may_hang = device.kind() != "emulator" && executable.manifest.launches.iter().any(|launch| launch.waits);
    let execute = |is_time: bool| if is_time { session.launch().and_then(|()| session.finish()) } else { Ok(()) };
    execute(!may_hang)?;
    let (_, target) = Target::with_instructions_of(&executable.manifest.target)?;
    let others = others.as_ref().map(|own| own as &dyn OtherPes);
    let expectation = Expectation::evaluate(program, target, &sizes, tolerance, contents, others)?;
    execute(may_hang)?;
    expectation.check(&session)
}

/// Models how long each launch of `executable` takes on gfx942 or gfx950. Only a few workgroups run, so it is quick and checks nothing.
pub fn time(program: &Program, executable: &Executable, inputs: Inputs) -> Result<Vec<Timing>, Error> {
    program.verify()?;
    let emulator = Emulator::sampling();
    let session = Session::new(&emulator, executable, &inputs.sizes)?;
    upload(&inputs.complete(program)?, &session)?;
    sample(&emulator, &session)
}

/// The launches of one execution, without those of the setup.
pub(crate) fn sample(emulator: &Emulator, session: &Session<'_>) -> Result<Vec<Timing>, Error> {
    emulator.take_timings();
    session.launch()?;
    Ok(emulator.take_timings())
}
