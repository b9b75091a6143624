//! `ordinate gen`

use super::arguments::Numbers;
use super::report::{Failure, Report};
use super::{collective_flags, fft_flags, gemm_flags};
use ordinate::generate::{self, ExchangeForm, RowOp, Size, WarpExchange};
use ordinate::ir::{Means, Scalar, Shuffle, ShuffleKind};
use ordinate::transforms::{GroupAxis, GroupSize};
use std::num::NonZeroU32;

pub const EXAMPLES: &str = "Examples:
  ordinate gen permute --shape 129x67 --axes 1,0 --type f32
  ordinate gen rows --op softmax --shape Rx4096 --type bf16
  ordinate gen fft --length 256x256 --real --batch 8
  ordinate gen gemm --m 512 --n 512 --k 256 --type f16 --layout nt";

#[derive(clap::Subcommand)]
pub enum Kind {
    /// Each workgroup writes the index that the XCC remap gives it to `ids`
    Xcc {
        /// The number of workgroups
        #[arg(long)]
        size: NonZeroU32,
        /// The number of dies
        #[arg(long)]
        xccs: NonZeroU32,
        /// Deal runs of this many tiles to the dies in turn
        #[arg(long)]
        chunk: Option<NonZeroU32>,
    },
    /// Each workgroup writes the tile that workgroup mapping gives it to `tiles`
    Wgm {
        /// The grid of tiles, such as 5x7
        #[arg(long, value_name = "PxQ")]
        tiles: Numbers<u32>,
        /// The tiles in a group: a number, or a name for a kernel argument
        #[arg(long)]
        group: GroupSize,
        /// The axis that groups lie along: 0 for P, 1 for Q
        #[arg(long, default_value = "0")]
        axis: GroupAxis,
        /// Apply the XCC remap for this many dies first
        #[arg(long)]
        xccs: Option<NonZeroU32>,
    },
    /// `y` is `x` with its axes reordered, as by NumPy's transpose
    Permute {
        /// The shape of `x`, slowest axis first, such as 129x67; a name stands for a run-time size
        #[arg(long)]
        shape: Numbers<Size>,
        /// For each axis of `y`, the axis of `x` that it is, such as 1,0
        #[arg(long)]
        axes: Numbers<usize>,
        /// i8 to i128, u8 to u128, f16, bf16, f32 or f64
        #[arg(long = "type", value_name = "TYPE")]
        scalar: Scalar,
    },
    /// `y` is a softmax, a normalisation, a sum or a scan of the matrix `x`
    Rows {
        /// softmax, cumsum, rms-norm, layer-norm, sum-rows, argmax, sum-columns or swiglu
        #[arg(long)]
        op: RowOp,
        /// The shape of `x`, such as 1024x768; a name stands for a run-time size
        #[arg(long, value_name = "RxC")]
        shape: Numbers<Size>,
        /// f16, bf16, f32 or f64, or for the sums and argmax an integer type too
        #[arg(long = "type", value_name = "TYPE")]
        scalar: Scalar,
    },
    /// `o` is the attention of the queries `q` to the keys `k` and the values `v`
    Attention {
        /// The number of sequences; a name stands for a run-time size
        #[arg(long, value_parser = str::parse::<Size>)]
        batch: Size,
        /// The heads of the queries
        #[arg(long)]
        heads: NonZeroU32,
        /// The heads of the keys and the values, which divide those [default: as many]
        #[arg(long)]
        kv_heads: Option<NonZeroU32>,
        /// The queries of a sequence, or a name
        #[arg(long, value_parser = str::parse::<Size>)]
        queries: Size,
        /// Its keys, or a name
        #[arg(long, value_parser = str::parse::<Size>)]
        keys: Size,
        /// The elements of a query, a key or a value
        #[arg(long)]
        depth: NonZeroU32,
        /// f16, bf16, f32 or f64
        #[arg(long = "type", value_name = "TYPE")]
        scalar: Scalar,
        /// Let query i see only the keys up to i + KEYS - QUERIES
        #[arg(long)]
        causal: bool,
    },
    /// `y` is what each thread gets when it shuffles its element of `x`, as in HIP
    Shuffle {
        /// idx, up, down or xor
        #[arg(long)]
        op: ShuffleKind,
        /// The source lane, the distance or the mask; a negative one wraps to 32 bits
        #[arg(long, allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(i64::from(i32::MIN)..=u32::MAX.into()))]
        operand: i64,
        #[command(flatten)]
        lanes: Lanes,
    },
    /// `y` is the Fourier transform of `x`, with the batch first
    Fft(Box<fft_flags::Transform>),
    /// `y` is the convolution ifft(fft(x) * h) / N, where `h` is one spectrum
    Conv(fft_flags::Problem),
    /// `d` is the matrix product of `a` and `b`, row-major
    Gemm(Box<gemm_flags::Product>),
    /// `dest` is what a collective makes of `source`, each with the PE first
    Collective(collective_flags::Collective),
    /// `y` is the 3D Fourier transform of `x`, both cut into a slab for each PE
    SlabFft(collective_flags::Slabs),
    /// The same, cut along two axes into a pencil for each PE
    PencilFft(collective_flags::Pencils),
    /// `y` is `x` after one of rocPRIM's warp exchanges
    Exchange {
        /// blocked-to-striped, striped-to-blocked or scatter-to-striped
        #[arg(long)]
        op: ExchangeForm,
        /// The items of each thread
        #[arg(long)]
        items: u32,
        #[command(flatten)]
        lanes: Lanes,
        /// lds or lanes [default: the cheaper]
        #[arg(long)]
        via: Option<Means>,
        /// Repeat the exchange as `bench exchange` does, adding each thread's id to its first item each time
        #[arg(long, value_name = "COUNT")]
        repeats: Option<NonZeroU32>,
    },
}

#[derive(clap::Args)]
pub struct Lanes {
    /// The threads in a group, a power of two
    #[arg(long)]
    width: u32,
    /// The threads in all, a multiple of the width
    #[arg(long)]
    threads: u32,
    /// i8 to i128, u8 to u128, f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE")]
    scalar: Scalar,
}

impl Kind {
    pub fn execute(self) -> Result<Report, Failure> {
        let program = match self {
            Self::Xcc { size, xccs, chunk } => generate::xcc(size.get(), xccs, chunk),
            Self::Wgm { tiles, group, axis, xccs } => {
                let tiles = tiles.0.try_into().map_err(|_| Failure::bad_input("--tiles takes two sizes, as in 5x7"))?;
                generate::workgroup_map(tiles, axis, &group, xccs)
            }
            Self::Permute { shape, axes, scalar } => generate::permute(&shape.0, &axes.0, scalar),
            Self::Rows { op, shape, scalar } => {
                generate::rows(op, shape.exactly("--shape").map_err(Failure::bad_input)?, scalar)
            }
            Self::Attention { batch, heads, kv_heads, queries, keys, depth, scalar, causal } => {
                let mut attention = generate::Attention::new(batch, heads, [queries, keys], depth, scalar);
                (attention.kv_heads, attention.is_causal) = (kv_heads.unwrap_or(heads), causal);
                attention.program()
            }
            Self::Fft(transform) => Ok(transform.program()?),
            Self::Conv(problem) => Ok(problem.convolution()?),
            Self::Collective(collective) => Ok(collective.program()?),
            Self::SlabFft(slabs) => Ok(slabs.program(1)?),
            Self::PencilFft(slabs) => Ok(slabs.program()?),
            Self::Gemm(product) => product.gemm()?.program(),
            Self::Shuffle { op, operand, lanes } => {
                generate::shuffle(Shuffle { kind: op, width: lanes.width }, operand as u32, lanes.threads, lanes.scalar)
            }
            Self::Exchange { op, items, lanes, via, repeats } => {
                let mut exchange = WarpExchange::new(op, items, lanes.width, lanes.threads, lanes.scalar);
                (exchange.means, exchange.repeats) = (via, repeats);
                exchange.program()
            }
        };
        Ok(Report::document("program", program?.to_string()))
    }
}
