//! The flags that describe a program for several PEs.

use super::arguments::Numbers;
use super::report::Failure;
use ordinate::generate::{CollectiveProblem, DistributedFft, Precision};
use ordinate::ir::{self, Arithmetic, CollectiveKind, DftDirection, Program, Scalar, Team};

#[derive(clap::Args)]
struct Pes {
    /// The number of processing elements
    #[arg(long)]
    pes: u32,
    /// Let each have a device of its own; the emulator then gives it one
    #[arg(long)]
    spread: bool,
}

impl Pes {
    fn get(&self) -> ir::Pes {
        if self.spread { ir::Pes::spread(self.pes) } else { ir::Pes::together(self.pes) }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Operation {
    Alltoall,
    Broadcast,
    Fcollect,
    Reduce,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scope {
    /// In a kernel, by one wave
    Wave,
    /// In a kernel, by one workgroup
    Workgroup,
    /// As a step of its own, which the host waits for
    Host,
    /// As a step of its own
    Stream,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Reduction {
    #[value(alias = "add")]
    Sum,
    Min,
    Max,
    #[value(alias = "mul")]
    Prod,
    And,
    Or,
    Xor,
}

#[derive(clap::Args)]
pub struct Collective {
    #[arg(long, ignore_case = true)]
    op: Operation,
    #[command(flatten)]
    pes: Pes,
    /// The elements of one block, or of the whole in a broadcast or a reduction
    #[arg(long)]
    count: u64,
    /// i8 to i128, u8 to u128, f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE")]
    scalar: Scalar,
    #[arg(long, ignore_case = true, default_value = "stream")]
    scope: Scope,
    /// The rank that a broadcast reads [default: 0]
    #[arg(long)]
    root: Option<u32>,
    /// How a reduction combines [default: sum]
    #[arg(long, ignore_case = true)]
    reduce: Option<Reduction>,
    /// The PEs that take part [default: all]
    #[arg(long, value_name = "START,STRIDE,SIZE")]
    team: Option<Team>,
    /// `dest` is the memory of `source`, in a broadcast or a reduction
    #[arg(long)]
    in_place: bool,
}

impl Collective {
    pub fn program(self) -> Result<Program, Failure> {
        if self.root.is_some() && self.op != Operation::Broadcast
            || self.reduce.is_some() && self.op != Operation::Reduce
        {
            return Err(Failure::bad_input("--root is for --op broadcast alone, and --reduce for --op reduce"));
        }
        let kind = match self.op {
            Operation::Alltoall => CollectiveKind::Alltoall,
            Operation::Fcollect => CollectiveKind::Fcollect,
            Operation::Broadcast => CollectiveKind::Broadcast { root: self.root.unwrap_or(0), skips_root: false },
            Operation::Reduce => CollectiveKind::Reduce(match self.reduce.unwrap_or(Reduction::Sum) {
                Reduction::Sum => Arithmetic::Add,
                Reduction::Min => Arithmetic::Min,
                Reduction::Max => Arithmetic::Max,
                Reduction::Prod => Arithmetic::Mul,
                Reduction::And => Arithmetic::And,
                Reduction::Or => Arithmetic::Or,
                Reduction::Xor => Arithmetic::Xor,
            }),
        };
        let mut problem = CollectiveProblem::new(kind, self.pes.get(), self.count, self.scalar);
        (problem.team, problem.in_place) = (self.team.unwrap_or(problem.team), self.in_place);
        problem.scope = match self.scope {
            Scope::Wave => Some(ir::Scope::Wave(0)),
            Scope::Workgroup => Some(ir::Scope::Workgroup),
            Scope::Host | Scope::Stream => None,
        };
        Ok(problem.program()?)
    }
}

#[derive(clap::Args)]
pub struct Slabs {
    /// The three lengths, slowest first
    #[arg(long, value_name = "AxBxC")]
    length: Numbers<u64>,
    #[command(flatten)]
    pes: Pes,
    /// half, single or double
    #[arg(long, default_value = "single")]
    precision: Precision,
    /// The inverse transform, which is not scaled
    #[arg(long)]
    inverse: bool,
    /// From real data to the first C / 2 + 1 bins of the last axis, or back
    #[arg(long)]
    real: bool,
    /// Leave the spectrum as the last pass has it, or take it so, which saves half the exchanges
    #[arg(long)]
    transposed: bool,
}

impl Slabs {
    /// For a grid of PEs with so many columns.
    pub fn program(self, columns: u32) -> Result<Program, Failure> {
        let mut fft = DistributedFft::new(self.length.exactly("--length").map_err(Failure::bad_input)?, self.pes.get());
        (fft.columns, fft.precision, fft.is_real, fft.is_transposed) =
            (columns, self.precision, self.real, self.transposed);
        fft.direction = if self.inverse { DftDirection::Inverse } else { DftDirection::Forward };
        Ok(fft.program()?)
    }
}

#[derive(clap::Args)]
pub struct Pencils {
    #[command(flatten)]
    problem: Slabs,
    /// The columns of the grid of PEs, which divide the middle axis [default: as near a square as can be]
    #[arg(long)]
    columns: Option<u32>,
}

impl Pencils {
    pub fn program(self) -> Result<Program, Failure> {
        let columns = self.columns.unwrap_or_else(|| DistributedFft::squarest_columns(self.problem.pes.pes));
        self.problem.program(columns)
    }
}
