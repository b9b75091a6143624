//! Files as people save them, and as earlier releases wrote them.

use crate::cli::Shell;
use crate::{run_checked, words};
use ordinate::ir::{Program, Sizes};
use ordinate::runtime::{Executable, Manifest, Session};
use ordinate::{Emulator, Inputs, Target};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

fn saved_forms(clean: &str) -> [String; 6] {
    [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean.replace(' ', "\t"),
        format!("\n{}", clean.replace('\n', "\n \n")),
        clean.trim_end().to_owned(),
        format!("\u{feff}\r\n{}", clean.trim_end().replace(' ', " \t").replace('\n', "\t\r\n\r\n")),
    ]
}

#[test]
fn a_program_reads_the_same_however_it_was_saved() {
    let (shell, clean) = (Shell::new(), include_str!("../../graphs/row_sums.ord").replace("sums", "größe_和"));
    let expected = clean.parse::<Program>().unwrap().to_string();
    assert!(expected.contains("größe_和"));
    for text in saved_forms(&clean) {
        assert_eq!(text.parse::<Program>().unwrap().to_string(), expected);
        std::fs::write(shell.path("программа.ord"), &text).unwrap();
        assert_eq!(shell.run("run программа.ord --out größe_和=和.npy", "").status, 0, "{text:?}");
    }
}

/// Cases are read before a GPU is looked for, so its absence shows that all were accepted.
#[test]
fn a_table_of_cases_reads_the_same_however_it_was_saved() {
    let shell = Shell::new();
    for text in saved_forms("Shape, axes, TYPE\n256X256, 1 0, F32\n\"64,32\", 1 0, u8\n") {
        assert!(shell.run("bench permute -", &text).stderr.contains("timing needs a GPU"), "{text:?}");
        assert!(
            shell.run("bench permute -", &text.replace("u8", "u7")).stderr.contains("unknown type `u7`"),
            "{text:?}"
        );
    }
}

#[test]
fn a_bad_number_in_a_table_is_named_with_its_line_and_column() {
    let (shell, fft) = (Shell::new(), "kind,precision,length,batch\nc2c,single,64,1\n\n\nc2c,single");
    let heads = "batch,heads,kv_heads,queries,keys,depth,causal";
    for (suite, table, expected) in [
        ("fft", format!("{fft},64,1e3"), "line 5: in column `batch`, bad value `1e3`"),
        ("fft", format!("{fft},64,-1"), "line 5: in column `batch`, bad value `-1`"),
        ("fft", format!("{fft},64x6.5,1"), "line 5: in column `length`, bad value `64x6.5`"),
        ("fft", format!("{fft},64,"), "line 5: in column `batch`, a value is missing"),
        ("fft", format!("{fft},64,1,000"), "line 5: column 5 holds `000`"),
        ("fft", format!("{fft},64,0"), "length `64`, batch `0`"),
        ("permute", "axes;shape;type\r\n1 O;4x4;u8".to_owned(), "line 2: in column `axes`, bad value `1 O`"),
        ("attention", format!("{heads}\n1,4,3,8,8,64,0"), "line 2: 4 heads cannot be shared out among 3"),
        ("attention", format!("{heads}\n1,4,4,8,8,64,2"), "line 2: `causal` is 0 or 1"),
        ("fused", "kind,sizes\ngate,M=1".to_owned(), "line 2: unknown kind `gate`"),
        ("fused", "kind,sizes\ngated,M=8 N=8 K=8 L=8".to_owned(), "line 2: `gated` has no size `L`"),
        ("gemm", "type,size,stages\nf16,8x8x8,4294967296".to_owned(), "in column `stages`, bad value `4294967296`"),
        ("gemm", "type,size,tile\nf16,8x8x8,64xx32".to_owned(), "line 2: in column `tile`, bad value `64xx32`"),
    ] {
        let finished = shell.run(&format!("bench {suite} -"), &table);
        assert!(finished.status == 2 && finished.stderr.contains(expected), "{}", finished.stderr);
    }
}

#[test]
fn a_token_may_end_as_rocfft_ends_it() {
    const PLAIN: &str = "fft --token complex_forward_len_8_single_op_batch_1_istride_1_CI_ostride_1_CI_idist_8_odist_8_ioffset_0_0_ooffset_0_0";
    let shell = Shell::new();
    for (end, flags) in [
        ("_autoallocation_off", ""),
        ("_autoallocation_on", ""),
        ("_scale_autoallocation_off", " --scale 0.1239"),
        ("_scale --scale 2", " --scale 2"),
    ] {
        let program = shell.generate(&format!("{PLAIN}{end}"));
        assert!(program.contains("dft") && program == shell.generate(&format!("fft --length 8{flags}")), "{end}");
    }
    for (end, why) in
        [("_CB_scale", "callbacks"), ("_multigpu_2", "several GPUs"), ("_autoallocation", "`on` or `off`")]
    {
        let finished = shell.run(&format!("gen {PLAIN}{end}"), "");
        assert!(finished.status == 2 && finished.stderr.contains(why), "{}", finished.stderr);
    }
}

#[test]
fn bf16_is_read_as_ml_dtypes_saves_it() {
    let shell = Shell::new();
    let transpose = |scalar: &str| shell.generate(&format!("permute --shape 2x3 --axes 1,0 --type {scalar}"));
    let bits = [0x3f80u16, 0x4000, 0x4040, 0x4080, 0x40a0, 0x40c0];
    shell.run("compile - -o .", &transpose("bf16"));
    let launch = &Executable::load(&shell.path(".")).unwrap().manifest.launches[0];
    for (descr, data) in
        [("<V2", bits.map(u16::to_le_bytes)), ("|V2", bits.map(u16::to_le_bytes)), (">V2", bits.map(u16::to_be_bytes))]
    {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (2, 3), }}\n");
        let file =
            [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), data.as_flattened()].concat();
        std::fs::write(shell.path("x.npy"), file).unwrap();
        let expected = (vec![3, 2], [0, 3, 1, 4, 2, 5].map(|at| bits[at]).to_vec());
        assert_eq!(shell.run("run - --in x=x.npy --out y=y.npy", &transpose("bf16")).status, 0, "{descr}");
        assert_eq!(shell.load("y.npy"), expected);
        assert!(shell.run("run - --in x=x.npy", &transpose("f16")).stderr.contains("it holds `V2`"));

        shell.save("y.npy", "<u2", &[3, 2], npyz::Order::C, [0u16; 6]);
        let (kernel, block) = (&launch.kernel, launch.block[0]);
        shell.run(&format!("emulate module.hsaco {kernel} --grid 1 --block {block} in:x.npy inout:y.npy"), "");
        assert_eq!(shell.load("y.npy"), expected);
    }
}

#[test]
fn shapes_and_types_may_be_typed_in_several_ways() {
    let shell = Shell::new();
    let generate =
        |(shape, scalar): (&str, &str)| shell.generate(&format!("permute --shape {shape} --axes 1,0 --type {scalar}"));
    let [first, others @ ..] = [("256x128", "bf16"), ("256X128", "BF16"), ("256,128", "Bf16")].map(generate);
    assert!(first.contains("bf16[256, 128]") && others.iter().all(|other| *other == first));
}

#[test]
fn every_version_of_the_npy_header_is_read() {
    let shell = Shell::new();
    let (header, transpose) = (
        "{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3)}\n",
        shell.generate("permute --shape 2x3 --axes 1,0 --type u16"),
    );
    for (version, length_bytes) in [(1, 2), (2, 4), (3, 4)] {
        let (length, data) = ((header.len() as u32).to_le_bytes(), [1u16, 2, 3, 4, 5, 6].map(u16::to_be_bytes));
        let file =
            [b"\x93NUMPY", &[version, 0][..], &length[..length_bytes], header.as_bytes(), data.as_flattened()].concat();
        std::fs::write(shell.path("x.npy"), file).unwrap();
        assert_eq!(shell.run("run - --in x=x.npy --out y=y.npy", &transpose).status, 0);
        assert_eq!(shell.load("y.npy"), (vec![3, 2], vec![1u16, 2, 3, 4, 5, 6]));
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let arguments = ["eval", "graphs/transpose.ord", "--from", "i,j", "--to", "x,y", "--all"];
    let mut command = Command::new(env!("CARGO_BIN_EXE_ordinate"));
    let mut child = command.args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
}

#[test]
fn completions_know_the_verbs_and_help_has_no_colour_in_a_pipe() {
    let shell = Shell::new();
    for name in ["bash", "zsh", "fish"] {
        let script = shell.run(&format!("completions {name}"), "").stdout;
        assert!(["emulate", "cache-model", "slab-fft"].iter().all(|word| script.contains(word)), "{name}");
    }
    for verb in [
        "",
        "gen ",
        "run ",
        "compile ",
        "check ",
        "opt ",
        "explain ",
        "eval ",
        "simplify ",
        "dot ",
        "emulate ",
        "bench ",
    ] {
        let help = shell.run(&format!("{verb}--help"), "").stdout;
        assert!(help.contains("Example") && !help.contains('\x1b'), "{help}");
    }
}

#[test]
fn a_failed_command_leaves_every_existing_file_as_it_was() {
    let (shell, transpose) = (Shell::new(), include_str!("../../graphs/transpose.ord"));
    std::fs::create_dir_all(shell.path("out/manifest.json")).unwrap();
    let kept = ["y.npy", "out/module.hsaco", "out/module.s"];
    kept.iter().for_each(|name| std::fs::write(shell.path(name), "old").unwrap());
    for (command, program) in [
        ("run - --out y=y.npy --out x=absent/x.npy", transpose),
        ("run - --out y=y.npy --in x=absent.npy", transpose),
        ("compile - -o out --emit asm", transpose),
        ("compile - -o out --emit asm", include_str!("../../graphs/wrong_remap.ord")),
    ] {
        assert_ne!(shell.run(command, program).status, 0, "{command}");
        assert!(kept.iter().all(|name| std::fs::read(shell.path(name)).unwrap() == b"old"), "{command}");
    }
    assert_eq!([".", "out"].map(|folder| std::fs::read_dir(shell.path(folder)).unwrap().count()), [2, 3]);
}

/// The files in `tests/formats` are never edited. A new version of a format adds a folder.
fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats").join(name)).unwrap()
}

#[test]
fn programs_of_every_format_open_whole() {
    for name in ["transforms", "tensors", "kernels", "product", "pes"] {
        let text = fixture(&format!("1/{name}.ord"));
        let program: Program = text.parse().unwrap();
        assert_eq!(program.to_string(), text, "{name}");
        let sizes = program.parameters().iter().fold(Inputs::default(), |inputs, size| inputs.size(&size.name, 24));
        run_checked(&program, &Emulator::new(), sizes);
    }
}

#[test]
fn manifests_of_every_format_open_whole() {
    for name in ["1/tensors", "1/pes", "2/scale", "2/tensor_maps", "2/ranks"] {
        let text = fixture(&format!("{name}.json"));
        let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(as_json(&Manifest::from_json(&text).unwrap().to_json()), as_json(&text), "{name}");
    }
    // No module is kept, so this manifest is given that of a kernel with the same name and arguments.
    let iota = crate::program(
        "param N: 1..=64\noutput y: u32[N]\nworkitem i: 64\nflatten i -> y\nkernel iota grid (1) block (64) {\n%i = coordinate u32 i[i]\nstore %i -> y[i]\n}",
    );
    let (mut executable, emulator) = (ordinate::compile(&iota, Target::default()).unwrap(), Emulator::new());
    executable.manifest = Manifest::from_json(&fixture("1/iota.json")).unwrap();
    let session = Session::new(&emulator, &executable, &Sizes::from([("N".to_owned(), 3)])).unwrap();
    assert_eq!(words(&session.launch().and_then(|()| session.read("y")).unwrap()), [0, 1, 2]);
}
