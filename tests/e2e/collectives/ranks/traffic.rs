//! The manual's model of what each rank sends, against what Open MPI's own monitor counts.

use super::{as_rank, launch};
use crate::collectives::SUM;
use ordinate::generate::{CollectiveProblem, DistributedFft};
use ordinate::ir::{CollectiveKind, Pes, Program, Scalar};
use ordinate::runtime::Session;
use ordinate::runtime::mpi::{Job, Rank, rsmpi};
use ordinate::{Emulator, Target};

/// The data's bytes and messages, and the messages that check.
type Counts = [u64; 3];

/// The manual's formulas, for one execution whose transfers have these teams' sizes and blocks' bytes.
fn model(ranks: u64, transfers: &[[u64; 2]]) -> Counts {
    let rounds = |size: u64| u64::from(size.next_power_of_two().ilog2());
    transfers.iter().fold([0, 0, rounds(ranks)], |[bytes, messages, checks], &[size, block]| {
        let pieces = block.div_ceil(((8 << 20) / size).max(256 << 10));
        [bytes + (size - 1) * block, messages + (size - 1) * pieces, checks + 2 * rounds(size)]
    })
}

const NAMES: [&str; 5] = ["alltoall", "fcollect", "reduce", "slabs", "pencils"];

/// A row of the manual's table, where each rank receives `bytes` or the transform has this `side`.
fn problem(name: &str, ranks: u64, [bytes, side]: [u64; 2]) -> (Program, Counts) {
    let (pes, columns) = (Pes::spread(ranks as u32), u64::from(DistributedFft::squarest_columns(ranks as u32)));
    let collective =
        |kind: CollectiveKind, bytes: u64| CollectiveProblem::new(kind, pes, bytes / 4, Scalar::F32).program().unwrap();
    let fft = |columns: u64| {
        let mut fft = DistributedFft::new([side; 3], pes);
        (fft.columns, fft.is_transposed) = (columns as u32, true);
        fft.program().unwrap()
    };
    let (each, part) = ([ranks, bytes / ranks], |among: u64| [among, 8 * side.pow(3) / ranks / among]);
    match name {
        "alltoall" => (collective(CollectiveKind::Alltoall, bytes / ranks), model(ranks, &[each])),
        "fcollect" => (collective(CollectiveKind::Fcollect, bytes / ranks), model(ranks, &[each])),
        "reduce" => (collective(SUM, bytes), model(ranks, &[each; 2])),
        "slabs" => (fft(1), model(ranks, &[part(ranks)])),
        _ => (fft(columns), model(ranks, &[part(columns), part(ranks / columns)])),
    }
}

/// The alltoall has three pieces.
fn small(name: &str) -> (Program, Counts) {
    problem(name, 8, [if name == "alltoall" { 20 << 20 } else { 1 << 16 }, 16])
}

#[test]
fn the_model_agrees_with_the_counts_at_8_ranks() {
    let is_rank = as_rank(|world| {
        let (job, emulator, name) = (Job::new(world).unwrap(), Emulator::new(), std::env::var("NAME").unwrap());
        let (rank, executable) =
            (Rank::new(&job, &emulator), ordinate::compile(&small(&name).0, Target::default().for_ranks()).unwrap());
        let session = Session::new(&rank, &executable, &Default::default()).unwrap();
        (0..std::env::var("TIMES").unwrap().parse().unwrap()).for_each(|_: u32| session.launch().unwrap());
    });
    if is_rank {
        return;
    }
    assert!(rsmpi::environment::library_version().unwrap().starts_with("Open MPI"), "only Open MPI has this monitor");
    for name in NAMES {
        // The second execution has none of the messages that set things up.
        let [once, twice] = ["1", "2"].map(|times| {
            let folder = tempfile::tempdir().unwrap();
            let stem = folder.path().join("counts");
            launch(
                8,
                &[
                    ("NAME", name),
                    ("TIMES", times),
                    ("OMPI_MCA_pml", "ob1,monitoring"),
                    ("OMPI_MCA_pml_monitoring_enable", "2"),
                    ("OMPI_MCA_pml_monitoring_enable_output", "3"),
                    ("OMPI_MCA_pml_monitoring_filename", stem.to_str().unwrap()),
                    // Pairwise, and in a ring.
                    ("OMPI_MCA_coll_tuned_use_dynamic_rules", "1"),
                    ("OMPI_MCA_coll_tuned_alltoall_algorithm", "2"),
                    ("OMPI_MCA_coll_tuned_allgather_algorithm", "4"),
                ],
            );
            Vec::from_iter(
                (0..8).map(|rank| sent(&std::fs::read_to_string(stem.with_extension(format!("{rank}.prof"))).unwrap())),
            )
        });
        for (once, twice) in once.into_iter().zip(twice) {
            assert_eq!([0, 1, 2].map(|place| twice[place] - once[place]), small(name).1, "{name}");
        }
    }
}

/// A line of the monitor's has `E` for the application's messages or `I` for those of collectives, two ranks, bytes and messages.
fn sent(report: &str) -> Counts {
    let total = |kind: &str, column: usize| -> u64 {
        let rows = report
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
            .filter(|row| row.first() == Some(&kind) && row[1] != row[2]);
        rows.map(|row| row[column].parse::<u64>().unwrap()).sum()
    };
    [total("I", 3), total("I", 5), total("E", 5)]
}

#[test]
fn the_manual_has_the_models_figures_and_programs_compile_for_them() {
    let manual = include_str!("../../../../docs/mpi.md");
    for name in NAMES {
        let cells = [8, 64, 512, 4096].map(|ranks| {
            let (program, [bytes, messages, checks]) = problem(name, ranks, [64 << 20, 4096]);
            if ranks == 4096 {
                let transfers = ordinate::compile(&program, Target::default().for_ranks()).unwrap().manifest.transfers;
                let of = |own: &ordinate::runtime::manifest::Collective| {
                    [
                        own.team[2].into(),
                        own.count.resolve::<u64>(&Default::default()).unwrap()
                            * own.element.parse::<Scalar>().unwrap().bytes() as u64,
                    ]
                };
                assert_eq!(
                    model(ranks, &Vec::from_iter(transfers.iter().map(|own| of(&own.collective)))),
                    [bytes, messages, checks]
                );
            }
            format!("{:.0}, {messages} + {checks}", bytes as f64 / f64::from(1 << 20))
        });
        let row = format!("| {} |", cells.join(" | "));
        assert!(manual.lines().any(|line| line.contains(name) && line.ends_with(&row)), "{name}: {row}");
    }
}
