//! Whatever goes wrong on one rank, the calls of all end with an error that names it.

use super::{as_rank, launch};
use crate::collectives::{SUM, library};
use crate::program;
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{CollectiveKind, Pes, Scalar};
use ordinate::runtime::mpi::{Job, Rank};
use ordinate::runtime::{Device, Session};
use ordinate::{CollectiveCall, Emulator, Error, Inputs, Target, World};

fn sum(rank: &Rank<'_>, count: u64, team: &str) -> Result<(), Error> {
    let world = World::new(rank, 4, 1 << 20)?;
    let (team, data) = (world.split(world.everyone(), team.parse().unwrap())?, world.heap().allocate(4 * count)?);
    world.run(team, CollectiveCall::new(SUM, Scalar::F32, count, data, data))
}

fn run(rank: &Rank<'_>, text: &str, inputs: Inputs) -> Result<(), Error> {
    let program = program(text);
    ordinate::run(&program, &ordinate::compile(&program, Target::for_device(rank)?)?, rank, inputs).map(drop)
}

const SIZED: &str =
    "pes 4\nparam N: 1..=99\ninput x: f32[N]\noutput y: f32[N]\ndim i: N\ncollective reduce add x[i] -> y[i]";

/// PE 2 does not get to the collective.
const ABSENT: &str = "pes 4\ninput x: f32[9]\noutput y: f32[9]\npe me: 4\ndim i: 9\nkernel k grid (1) block (64) {
    %me = coordinate u32 me[me]\n%comes = ne %me, 2\nif %comes {\ncollective broadcast 0 x[i] -> y[i]\n}\n}";

type Case = (fn(&Rank<'_>, bool) -> Result<(), Error>, &'static [&'static str]);

/// What each rank does, given whether it is rank 2, and what its error must then say.
const CASES: [Case; 7] = [
    (
        |rank, is_odd| run(rank, SIZED, Inputs::default().size("N", 5 + i128::from(is_odd))),
        &["disagree", "rank 2 is to", "N=5", "N=6"],
    ),
    (
        |rank, is_odd| {
            run(rank, &SIZED.replace("add", if is_odd { "max" } else { "add" }), Inputs::default().size("N", 5))
        },
        &["disagree", "rank 2 is to run the program"],
    ),
    (|rank, is_odd| sum(rank, 5000 + u64::from(is_odd), "0,1,4"), &["disagree", "rank 2 is to"]),
    (
        |rank, _| run(rank, ABSENT, Inputs::default()),
        &["rank 2 never arrived", "its kernel has ended", "`broadcast 0`"],
    ),
    // It returns early, as after an error of the application's own.
    (
        |rank, is_odd| if is_odd { Ok(()) } else { sum(rank, 7, "0,1,4") },
        &["rank 2 never arrived", "it has left the job"],
    ),
    (
        |rank, is_odd| if is_odd { Ok(()) } else { sum(rank, 7, "1,1,3").and_then(|()| sum(rank, 7, "0,1,4")) },
        &["rank 2 never arrived"],
    ),
    (
        |rank, is_odd| {
            let executable =
                ordinate::compile(&program(&ABSENT.replace("ne %me, 2", "ne %me, 9")), Target::for_device(rank)?)?;
            let session = Session::new(rank, &executable, &Default::default())?;
            // Its kernel faults, while the others' wait.
            is_odd.then(|| rank.free(session.address("x")?)).transpose()?;
            Ok(session.launch()?)
        },
        &["rank 2: ", "faulted"],
    ),
];

#[test]
fn each_fault_names_its_rank_and_none_hangs() {
    let is_rank = as_rank(|world| {
        for (number, (case, words)) in CASES.into_iter().enumerate() {
            let (job, emulator) = (Job::new(world).unwrap(), Emulator::new());
            match case(&Rank::new(&job, &emulator), job.pe() == 2).map_err(|error| error.to_string()) {
                Ok(()) => assert!(job.pe() == 2 && [4, 5].contains(&number), "case {number}"),
                Err(error) => assert!(words.iter().all(|word| error.contains(word)), "case {number}: {error}"),
            }
        }
    });
    if !is_rank {
        launch(4, &[]);
    }
}

#[test]
fn a_program_and_a_device_must_both_be_for_ranks() {
    let problem =
        |pes: u32| CollectiveProblem::new(CollectiveKind::Fcollect, Pes::spread(pes), 3, Scalar::U8).program().unwrap();
    let refusal = |device: &dyn Device, pes: u32, target: Target| {
        Session::new(device, &ordinate::compile(&problem(pes), target).unwrap(), &Default::default())
            .err()
            .unwrap()
            .to_string()
    };
    super::on_ranks([2], |job| {
        let emulator = Emulator::new();
        let (rank, target) = (Rank::new(job, &emulator), Target::default());
        assert!(refusal(&rank, 3, target.for_ranks()).contains("3 PEs, and the job 2 ranks"));
        assert!(refusal(&rank, 2, target).contains("for PEs in one process"));
        assert!(refusal(&emulator, 2, target.for_ranks()).contains("this device is no rank"));
        assert!(World::new(&rank, 3, 1 << 16).err().unwrap().to_string().contains("needs as many ranks"));
    });
}

#[test]
fn a_c_kernel_that_reaches_for_a_peers_copy_faults() {
    let source = "kernel void peek(global int *data, long heap_stride, int pe, int pes) {
        *(global int *)((global char *)data + pe * heap_stride) = *(global int *)((global char *)data + (1 - pe) * heap_stride); }";
    super::on_ranks([2], |job| {
        let emulator = Emulator::new();
        let (rank, mut dispatch) =
            (Rank::new(job, &emulator), ordinate::runtime::Dispatch::new("peek", [1; 3], [1; 3]));
        let world = World::new(&rank, 2, 1 << 16).unwrap();
        dispatch.arguments.push(world.heap().allocate(4).unwrap().placement().address.to_le_bytes().to_vec());
        let module = rank.load(&library::compile(source, "cl", Target::default())).unwrap();
        assert!(world.launch(module, &dispatch).unwrap_err().to_string().contains("faulted"));
    });
}
