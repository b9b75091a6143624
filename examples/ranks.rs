//! A sum over all the ranks of an MPI job, and a Fourier transform that they share. `scripts/mpi.sh` runs it.

use ordinate::generate::DistributedFft;
use ordinate::ir::{Arithmetic, CollectiveKind, Pes, Scalar};
use ordinate::runtime::Device;
use ordinate::runtime::mpi::{Job, Rank, rsmpi};
use ordinate::{CollectiveCall, Emulator, Inputs, Target, World};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (universe, _) = rsmpi::initialize_with_threading(rsmpi::Threading::Funneled).ok_or("MPI has been started")?;
    let job = Job::new(&universe.world())?;
    let (gpu, emulator) = (job.gpu()?, Emulator::new());
    let rank = Rank::new(&job, gpu.as_ref().map_or(&emulator as &dyn Device, |gpu| gpu));

    let world = World::new(&rank, job.pes(), 1 << 20)?;
    let number = world.heap().allocate(4)?;
    world.heap().write(job.pe(), number, &(job.pe() + 1).to_le_bytes())?;
    let sum = CollectiveCall::new(CollectiveKind::Reduce(Arithmetic::Add), Scalar::U32, 1, number, number);
    world.run(world.everyone(), sum)?;
    assert_eq!(world.heap().read_own(number)?, (1..=job.pes()).sum::<u32>().to_le_bytes());

    let mut fft = DistributedFft::new([25, 14, 12], Pes::spread(job.pes()));
    fft.columns = DistributedFft::squarest_columns(job.pes());
    let program = fft.program()?;
    let executable = ordinate::compile(&program, Target::for_device(&rank)?)?;
    let outcome = ordinate::run(&program, &executable, &rank, Inputs::default())?;
    assert_eq!(outcome.mismatch, None);
    let bytes = outcome.contents["y"].len();
    println!(
        "rank {} of {}, on {}: the sum is right, and so are its {bytes} bytes of the spectrum",
        job.pe(),
        job.pes(),
        rank.name()
    );
    Ok(())
}
