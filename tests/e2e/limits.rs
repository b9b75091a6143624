//! Past each limit of `docs/limits.md`, the answer is a refusal that names it, within caps on memory and time.

use crate::cli::Shell;
use ordinate::ir::{BinaryOp, Expr, Program, limits};
use ordinate::runtime::Executable;
use std::process::{Command, Output};

/// The address space, of which LLVM's code and the threads' stacks and arenas take about half.
const MOST_KIB: u64 = 3 << 19;
const MOST_CPU_SECONDS: u64 = 20;

fn run_capped(shell: &Shell, arguments: &str) -> Output {
    let script = format!("ulimit -v {MOST_KIB} -t {MOST_CPU_SECONDS} && exec \"$0\" {arguments}");
    let mut bash = Command::new("/bin/bash");
    bash.args(["-c", &script, env!("CARGO_BIN_EXE_ordinate")]).current_dir(shell.path("."));
    // Each thread would reserve addresses for an arena, and there is a thread for each core.
    bash.envs([("MALLOC_ARENA_MAX", "2"), ("RAYON_NUM_THREADS", "2"), ("ORDINATE_CUDA_LIBRARY", "./absent.so")]);
    bash.env("ORDINATE_CACHE_DIR", shell.path("cache")).output().unwrap()
}

fn assert_refused(shell: &Shell, arguments: &str, status: i32, cause: &str) {
    let output = run_capped(shell, arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && message.contains(cause),
        "{cause}: {}\n{message:.600}",
        output.status
    );
    assert!(message.len() < 20_000, "{cause}");
}

fn assert_all_refused(verb: &str, cases: impl IntoIterator<Item = (String, &'static str)>) {
    let shell = Shell::new();
    for (body, cause) in cases {
        std::fs::write(shell.path("p.ord"), format!("ordinate 1\n{body}")).unwrap();
        assert_refused(&shell, &format!("{verb} p.ord"), 2, cause);
    }
}

fn repeated(count: usize, piece: impl Fn(usize) -> String) -> String {
    (0..count).map(piece).collect()
}

fn kernel(declarations: &str, body: &str) -> String {
    format!("{declarations}\nkernel k grid (1) block (64) {{\n{body}\n}}")
}

#[test]
fn endless_and_oversized_files() {
    let shell = Shell::new();
    for verb in ["check", "bench permute", "bench chart"] {
        assert_refused(&shell, &format!("{verb} /dev/zero"), 2, "limit of 64 MiB");
    }
    assert_refused(&shell, "check - < /dev/zero", 2, "limit of 64 MiB");
    assert_refused(&shell, "emulate /dev/zero k --grid 1 --block 1", 2, "limit of 256 MiB");

    let executable = ordinate::compile(&crate::embedding::transpose(2, 2), Default::default()).unwrap();
    executable.save(&shell.path("out")).unwrap();
    let emulate = format!("emulate out/module.hsaco {} --grid 1 --block 64", executable.manifest.launches[0].kernel);
    for (length, header, cause) in [
        (u32::MAX, "", "limit of 1 MiB"),
        (71, "{'descr': '<u4', 'fortran_order': False, 'shape': (1099511627776,)}   \n", "limit is 8 GiB"),
    ] {
        std::fs::write(
            shell.path("x.npy"),
            [b"\x93NUMPY\x02\x00", &length.to_le_bytes()[..], header.as_bytes()].concat(),
        )
        .unwrap();
        assert_refused(&shell, &format!("{emulate} in:x.npy null"), 2, cause);
    }
    for (name, bytes, cause) in
        [("module.hsaco", limits::MODULE_BYTES, "256 MiB"), ("manifest.json", limits::TEXT_BYTES, "64 MiB")]
    {
        std::fs::File::create(shell.path("out").join(name)).unwrap().set_len(bytes + 1).unwrap();
        assert!(Executable::load(&shell.path("out")).unwrap_err().to_string().contains(cause));
    }
    let mut with_table = executable;
    with_table.manifest.buffers[0].file = Some("table.bin".to_owned());
    with_table.save(&shell.path("out")).unwrap();
    std::fs::File::create(shell.path("out/table.bin")).unwrap().set_len(limits::TABLE_FILE_BYTES + 1).unwrap();
    assert!(Executable::load(&shell.path("out")).unwrap_err().to_string().contains("4096 MiB"));
}

#[test]
fn nesting() {
    let deep = 100_000;
    assert_all_refused(
        "check",
        [
            (format!("dim a: {}1{}", "(".repeat(deep), ")".repeat(deep)), "nest at most 500 deep"),
            (format!("dim a: {}1", "min(1, ".repeat(deep)), "nest at most 500 deep"),
            (kernel("loop i: 2", &"for i {\n".repeat(deep)), "nest at most 64 deep"),
            (format!("dim a: 1\ndim b: 1\ncute a -> b {}", "(".repeat(deep)), "nests at most 64 deep"),
        ],
    );
}

#[test]
fn the_size_of_a_program() {
    let copy = "input x: u8[1]\noutput y: u8[1]\ndim i: 1\nflatten i -> x\nflatten i -> y\n";
    let wide = "input x: f32[1024]\nregister r: 1024\nflatten r -> x";
    assert_all_refused(
        "check",
        [
            ("1 ".repeat(limits::TOKENS), "at most 8388608 words"),
            (
                repeated(limits::GRAPH_SIZE + 1, |n| format!("dim d{n}: 2\n")),
                "at most 262144 dimensions and transforms",
            ),
            (repeated(limits::PARAMETERS + 1, |n| format!("param p{n}: 1..=2\n")), "at most 1024 run-time sizes"),
            (repeated(limits::BUFFERS + 1, |n| format!("input b{n}: u8[1]\n")), "at most 16384 buffers"),
            (copy.to_owned() + &"copy x[i] -> y[i]\n".repeat(limits::STEPS + 1), "at most 16384 steps"),
            (kernel("", &"barrier\n".repeat(limits::OPERATIONS + 1)), "at most 1048576 operations"),
            (kernel(wide, &repeated(1025, |n| format!("%v{n} = load x[r]\n"))), "at most 1048576 operations"),
            (format!("param N: 1..=2\ndim a: N{}", " ^ 1 + N".repeat(1 << 20)), "at most 1048576 operators"),
        ],
    );
}

#[test]
fn the_size_of_tensors_and_tiles() {
    let dims = repeated(65, |n| format!("dim d{n}: 1\n"));
    let names = repeated(65, |n| format!("d{n},"));
    let exchange = "input x: f32[1]\nregister r: 1\nflatten r -> x\ndim t: 1 << 21\nworkitem a: 64\nworkitem b: 64\n\
        slice a -> t offset 0\nslice b -> t offset 0";
    assert_all_refused(
        "check",
        [
            ("input x: u8[1 << 30, 1 << 30]".to_owned(), "the limit is 2^58"),
            (format!("input x: u8[{}]", "1,".repeat(65)), "more than 64 axes"),
            (format!("{dims}dim n: 1\nflatten ({names}) -> n"), "at most 64 dimensions on a side"),
            (
                format!(
                    "dim a: 65\ndim b: 65\npiecewise a -> b {{\n{}}}",
                    repeated(65, |n| format!("({n}..{}) strides (1)\n", n + 1))
                ),
                "64 pieces",
            ),
            (kernel("input x: u8[2000]\nregister r: 2000\nflatten r -> x", "%v = load x[r]"), "at most 1024 elements"),
            ("kernel k grid (1) block (1025) {\n}".to_owned(), "1 to 1024 workitems"),
            (kernel(exchange, "%v = load x[r]\n%w = exchange %v over (t) from [a] to [b]"), "at most 1048576 points"),
            ("pes 16385".to_owned(), "1 to 16384 PEs"),
        ],
    );
    let shell = Shell::new();
    assert_refused(&shell, "gen fft --length 8589934592", 2, "at most 4294967296 points");
    std::fs::write(shell.path("p.ord"), shell.generate("fft --length 2147483647")).unwrap();
    assert_refused(&shell, "compile p.ord -o out", 2, "2^28");
    std::fs::write(shell.path("p.ord"), "ordinate 1\ndim a: 65537\ndim b: 65537\nflip a -> b").unwrap();
    assert_refused(&shell, "svg p.ord --from a --to b", 2, "65536");
}

#[test]
fn the_emulator_and_the_reference() {
    let shell = Shell::new();
    assert_all_refused(
        "run --device emulator",
        [
            ("input x: u8[(8 << 30) + 1]".to_owned(), "limit is 8 GiB"),
            ("input x: u8[4 << 30]".to_owned(), "too little memory for `x`"),
            ("kernel k grid (65535, 65535) block (64) {\n}".to_owned(), "limit is 2^28"),
        ],
    );
    let endless = kernel(
        "output y: u32[64]\nworkitem w: 64\nflatten w -> y\nloop i: 1 << 50",
        "for i {\n%v = coordinate u32 i[i]\nstore %v -> y[w]\nbarrier\n}",
    );
    std::fs::write(shell.path("p.ord"), format!("ordinate 1\n{endless}")).unwrap();
    assert_refused(&shell, "run --device emulator p.ord", 1, "step limit of 50000000");

    let map = crate::program(
        "input x: u8[1]\noutput y: u8[1]\ndim i: 1 << 29\npad i -> x offset 0\npad i -> y offset 0\nmap m {\n%v = load x[i]\nstore %v -> y[i]\n}",
    );
    let mut contents = ["x", "y"].into_iter().map(|name| (name.to_owned(), vec![0])).collect();
    let error = map.evaluate(&Default::default(), &mut contents).unwrap_err();
    assert!(error.to_string().contains("at most 268435456 points"), "{error}");
}

/// What verifies must print and parse back, so the builder is held to the parser's limits, and exactly.
#[test]
fn built_expressions() {
    let sized = |rounds: usize, grow: fn(&mut ordinate::ir::Exprs, Expr, Expr) -> Expr| {
        let mut program = Program::new();
        let n = program.parameter("N", 1..=1000);
        let first = program.exprs_mut().binary(BinaryOp::Mul, n, n);
        let size = (0..rounds).fold(first, |size, _| grow(program.exprs_mut(), size, n));
        let size = program.exprs_mut().binary(BinaryOp::Max, size, 1);
        program.dim("a", size);
        program
    };
    let nested = |rounds| sized(rounds, |exprs, size, n| exprs.binary(BinaryOp::Sub, n, size));
    assert_eq!(nested(500).verify(), Ok(()));
    assert!(nested(500).to_string().parse::<Program>().is_ok());
    assert!(nested(501).verify().unwrap_err().to_string().contains("nest at most 500 deep"));
    assert!(nested(501).to_string().parse::<Program>().is_err());
    let doubled = sized(60, |exprs, size, n| {
        let other = exprs.binary(BinaryOp::Xor, size, n);
        exprs.binary(BinaryOp::Or, size, other)
    });
    assert!(doubled.verify().unwrap_err().to_string().contains("at most 1048576 operators"));
}

/// Each step reads its input twice, so fusing them all would double the code 400 times.
#[test]
fn long_chains_of_stencils_and_squarings_stay_within_the_caps() {
    let shell = Shell::new();
    for (size, neighbour) in [("N", "rotate i -> near by 1"), ("64", "rotate i -> near by 1"), ("64", "pass i -> near")]
    {
        let step = |this: usize| {
            let (next, role) = (this + 1, if this == 399 { "output" } else { "temp" });
            format!(
                "{role} t{next}: u32[{size}]\npass i -> t{next}
                 map m {{\n%a = load t{this}[i]\n%b = load t{this}[i] via near\n%c = mul %a, %b\nstore %c -> t{next}[i]\n}}\n"
            )
        };
        let text = format!(
            "ordinate 1\nparam N: 2..=100000\ninput t0: u32[{size}]\ndim i: {size}\npass i -> t0\nuser near: {size}\n{neighbour}\n{}",
            repeated(400, step)
        );
        std::fs::write(shell.path("p.ord"), text).unwrap();
        let output = run_capped(&shell, "compile p.ord -o out");
        assert!(output.status.success(), "{size} {neighbour}: {output:?}");
    }
}
