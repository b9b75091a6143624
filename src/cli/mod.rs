//! The command line: one module for each verb, each a few calls of the public API.

mod arguments;
#[path = "../../bench/mod.rs"]
mod bench;
mod check;
mod code_file;
mod collective_flags;
mod compile;
mod devices;
mod dot;
mod dump;
mod emulate;
mod eval;
mod explain;
mod fft_flags;
mod figures;
mod gemm_flags;
mod generate;
mod header;
mod input;
mod inspect;
mod kernel_arguments;
mod lint;
mod npy;
mod opt;
mod progress;
mod ranks;
mod report;
mod run;
mod simplify;
mod source;
mod svg;
mod timing;
mod tune;

use clap::{CommandFactory, Parser, Subcommand};
use report::Report;
use std::ffi::OsString;

pub use {explain::explanation, report::Failure, simplify::simplified, svg::layouts};

/// A compiler for GPU kernels whose data movement is written as coordinate transforms.
#[derive(Parser)]
#[command(name = "ordinate", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

const EXAMPLES: &str = "Examples:
  ordinate gen permute --shape 129x67 --axes 1,0 --type f32 | ordinate run -
  ordinate compile graphs/transpose.ord -o out --emit asm
  ordinate gen xcc --size 10 --xccs 4 | ordinate eval - --from tile.hw --to tile --all

Exit status: 0 for success, 1 for a mismatch, a refuted proof or a fault, 2 for bad input.";

#[derive(Subcommand)]
enum Verb {
    /// Print the program for a standard problem
    #[command(subcommand, name = "gen", after_help = generate::EXAMPLES)]
    Generate(generate::Kind),
    /// Compile a program, execute it, and compare the results with the reference
    Run(run::Run),
    /// Write a program's code object and manifest.json
    Compile(compile::Compile),
    /// Verify and prove a program, and print a counterexample where there is one
    Check(check::Check),
    /// Print a program after some passes
    Opt(opt::Opt),
    /// Show a program's plans, its fusions, and each kernel's buffers and resources
    Explain(explain::Explain),
    /// Time other schedules on a GPU or by the model, and write the program with the best as hints
    Tune(tune::Tune),
    /// Map indices between dimensions, on numbers or symbols
    Eval(eval::Eval),
    /// Simplify an index expression
    Simplify(simplify::Simplify),
    /// Print a program's graphs for Graphviz
    Dot(dot::Dot),
    /// Draw a small map as a coloured grid
    Svg(svg::Svg),
    /// Run a kernel of any AMDGPU code object on the emulator, with all checks on
    Emulate(emulate::Emulate),
    /// List the kernels of any AMDGPU code, with their arguments, resources and unsupported instructions
    Inspect(inspect::Inspect),
    /// Print the C header of the collectives, or write it with its bitcode library
    Header(header::Header),
    /// Time a suite on a GPU, beside its peers
    #[command(subcommand, after_help = "Example:\n  ordinate bench fft -o results.json")]
    Bench(bench::Suite),
    /// List what can run here
    Devices,
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example, for bash:\n  source <(ordinate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

impl Verb {
    fn execute(self) -> Result<Report, Failure> {
        match self {
            Self::Generate(kind) => kind.execute(),
            Self::Run(run) => run.execute(),
            Self::Compile(compile) => compile.execute(),
            Self::Check(check) => check.execute(),
            Self::Opt(opt) => opt.execute(),
            Self::Explain(explain) => explain.execute(),
            Self::Tune(tune) => tune.execute(),
            Self::Eval(eval) => eval.execute(),
            Self::Simplify(simplify) => simplify.execute(),
            Self::Dot(dot) => dot.execute(),
            Self::Svg(svg) => svg.execute(),
            Self::Emulate(emulate) => emulate.execute(),
            Self::Inspect(inspect) => inspect.execute(),
            Self::Header(header) => header.execute(),
            Self::Bench(suite) => suite.execute(),
            Self::Devices => Ok(devices::list()),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "ordinate", &mut script);
                Ok(Report::document("script", String::from_utf8_lossy(&script).into_owned()))
            }
        }
    }
}

/// Runs a command line, whose first word is the command's name, and returns the exit status.
pub fn main(words: Vec<OsString>) -> u8 {
    match Cli::try_parse_from(&words) {
        #[cfg(feature = "mpi")]
        Ok(Cli { verb: Verb::Run(run), json }) if run.is_on_ranks() => ranks::in_job(json, |job| run.execute_in(job)),
        #[cfg(feature = "mpi")]
        Ok(Cli { verb: Verb::Bench(bench::Suite::Mpi(suite)), json }) => ranks::in_job(json, |job| suite.execute(job)),
        Ok(Cli { verb, json }) => report::finish(verb.execute(), json),
        Err(error) => {
            let mut flags = words.iter().take_while(|&argument| argument != "--");
            report::refuse_arguments(&error, flags.any(|flag| flag == "--json"))
        }
    }
}
