//! `ordinate run --mpi`

use super::mpirun;
use crate::cli::{Finished, Shell};
use npyz::Order;
use std::process::Stdio;

/// Starts a rank for each of these lines of arguments.
fn run_each(shell: &Shell, lines: &[String], stdin: &str) -> Finished {
    let mut command = mpirun();
    for (rank, line) in lines.iter().enumerate() {
        command
            .args((rank > 0).then_some(":"))
            .args(["-n", "1", env!("CARGO_BIN_EXE_ordinate"), "run", "--mpi"])
            .args(line.split(' '));
    }
    command.current_dir(shell.path(".")).env("ORDINATE_CACHE_DIR", shell.path("cache"));
    Shell::finish(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()), stdin)
}

const SIZED: &str = "ordinate 1\npes 3\nparam N: 1..=99\ninput x: f32[3, N]\noutput y: f32[3, N]\noutput z: f32[3, N]\ndim r: 3\ndim i: N
    collective alltoall x[r, i] -> y[r, i] over r\ncollective reduce add x[r, i] -> z[r, i]";

fn prepared() -> Shell {
    let shell = Shell::new();
    std::fs::write(shell.path("p.ord"), SIZED).unwrap();
    shell.save("x.npy", "<f4", &[3, 3, 5], Order::C, (0..45).map(|at| at as f32 / 7.0));
    shell
}

#[test]
fn files_are_whole_and_equal_those_of_one_process() {
    let shell = prepared();
    shell.save(
        "fortran.npy",
        ">f4",
        &[3, 3, 5],
        Order::Fortran,
        (0..45).map(|at| (at % 3 * 15 + at / 3 % 3 * 5 + at / 9) as f32 / 7.0),
    );
    shell.save("flat.npy", "<f4", &[45], Order::Fortran, (0..45).map(|at| at as f32 / 7.0));
    for (program, input) in
        [("p.ord", "--in x=x.npy"), ("-", "--in x=fortran.npy"), ("p.ord", "--in x=flat.npy"), ("p.ord", "--seed 3")]
    {
        let flags = |stem: &str| format!("{program} --set N=5 {input} --out y={stem}y.npy --out z={stem}z.npy --json");
        assert_eq!(shell.run(&format!("run {}", flags("one.")), SIZED).status, 0);
        let finished = run_each(&shell, &[(); 3].map(|()| flags("")), if program == "-" { SIZED } else { "" });
        assert_eq!((finished.status, &finished.json()["ranks"]), (0, &3.into()), "{}", finished.stderr);
        for name in ["y.npy", "z.npy"] {
            assert_eq!(
                std::fs::read(shell.path(name)).unwrap(),
                std::fs::read(shell.path(&format!("one.{name}"))).unwrap()
            );
        }
    }
}

#[test]
fn a_fault_on_one_rank_ends_the_job_and_leaves_no_output() {
    let shell = prepared();
    std::fs::write(shell.path("other.ord"), SIZED.replace("add", "mul")).unwrap();
    std::fs::write(shell.path("short.npy"), &std::fs::read(shell.path("x.npy")).unwrap()[..200]).unwrap();
    std::fs::write(shell.path("y.npy"), "earlier").unwrap();
    let usual = "p.ord --set N=5 --in x=x.npy --out y=y.npy --out z=z.npy";
    for (rank, [from, to], words) in [
        (1, ["x.npy", "absent.npy"], &["rank 1: absent.npy: No such file"][..]),
        (2, ["x.npy", "short.npy"], &["rank 2: short.npy: it ends"]),
        (2, ["p.ord", "absent.ord"], &["rank 2: absent.ord"]),
        (1, [" --in x=x.npy", ""], &["the ranks disagree", "rank 1 is to run"]),
        (2, ["p.ord", "other.ord"], &["the ranks disagree", "rank 2 is to run"]),
        (1, ["N=5 --in x=x.npy", "N=6"], &["the ranks disagree", "rank 1 is to run", "N=5", "N=6"]),
        (1, ["p.ord", "p.ord --target gfx1100"], &["the ranks disagree", "rank 1 is to run", "gfx1100"]),
        (2, ["p.ord", "p.ord --device cuda --target gfx942"], &["rank 2: "]),
        (0, ["z=z.npy", "z=absent/z.npy"], &["rank 0: absent/z.npy"]),
    ] {
        let finished = run_each(
            &shell,
            &[0, 1, 2].map(|own| if own == rank { usual.replace(from, to) } else { usual.to_owned() }),
            "",
        );
        assert!(
            finished.status == 2 && words.iter().all(|word| finished.stderr.contains(word)),
            "{to}: {}",
            finished.stderr
        );
        assert_eq!(finished.stderr.matches("error: ").count(), 1, "{}", finished.stderr);
        let mut names = Vec::from_iter(
            std::fs::read_dir(shell.path(".")).unwrap().map(|own| own.unwrap().file_name().into_string().unwrap()),
        );
        names.retain(|name| name.starts_with(['y', 'z', '.']));
        assert_eq!(
            (names, std::fs::read(shell.path("y.npy")).unwrap()),
            (vec!["y.npy".to_owned()], b"earlier".to_vec())
        );
    }
    let two = run_each(&shell, &[(); 2].map(|()| usual.to_owned()), "");
    assert!(two.status == 2 && two.stderr.contains("start it with `-n 3`"), "{}", two.stderr);
}

#[test]
fn a_kernel_that_goes_wrong_on_one_rank_is_a_finding() {
    let shell = Shell::new();
    // On PE 1 alone, its workitems race.
    let text = "ordinate 1\npes 3\noutput y: u32[64]\noutput z: u32[64]\npe me: 3\nworkitem lane: 64\ndim i: 64\nkernel k grid (1) block (64) {
        %me = coordinate u32 me[me]\n%lane = coordinate u32 lane[lane]\nstore %lane -> y[lane]\n%is_odd = eq %me, 1
        if %is_odd {\n%other = load y[63 - lane]\nstore %other -> y[lane]\n}\n}\ncollective broadcast 0 y[i] -> z[i]";
    let finished = run_each(&shell, &[(); 3].map(|()| "- --out z=z.npy".to_owned()), text);
    assert!(
        finished.status == 1 && finished.stderr.contains("error: rank 1: ") && !shell.path("z.npy").exists(),
        "{}",
        finished.stderr
    );
}

#[test]
fn a_rank_that_is_killed_ends_the_job() {
    let shell = prepared();
    // Rank 1 waits for its input in a pipe, and is killed there.
    assert!(std::process::Command::new("mkfifo").arg(shell.path("pipe")).status().unwrap().success());
    let line = |input: &str| {
        format!("exec {} run --mpi p.ord --set N=5 --in x={input} --out y=y.npy", env!("CARGO_BIN_EXE_ordinate"))
    };
    let doomed = format!("(exec 3>pipe; kill -9 $$) & {}", line("pipe"));
    let mut command = mpirun();
    command.args([
        "-n",
        "1",
        "sh",
        "-c",
        &line("x.npy"),
        ":",
        "-n",
        "1",
        "sh",
        "-c",
        &doomed,
        ":",
        "-n",
        "1",
        "sh",
        "-c",
        &line("x.npy"),
    ]);
    let output = command.current_dir(shell.path(".")).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).to_lowercase();
    // The launcher names it. Open MPI's does so by its rank, and MPICH's by its process.
    assert!(
        ![Some(0), Some(124)].contains(&output.status.code())
            && (printed.contains("rank 1") || printed.contains("bad termination")),
        "{printed}"
    );
    assert!(!shell.path("y.npy").exists());
}
