//! The flags that describe a matrix product.

use super::arguments::Numbers;
use super::report::Failure;
use ordinate::generate::{Activation, Gemm, GemmLayout, Size};
use ordinate::ir::{MatrixInstruction, Scalar, SumSplit};
use ordinate::transforms::GroupSize;
use std::num::{NonZeroU32, NonZeroU64};

#[derive(clap::Args)]
pub struct Product {
    /// The rows of `d`: a number, or a name for a run-time size
    #[arg(long, value_parser = str::parse::<Size>)]
    m: Size,
    /// The columns of `d`, likewise
    #[arg(long, value_parser = str::parse::<Size>)]
    n: Size,
    /// The length of each sum, likewise
    #[arg(long, value_parser = str::parse::<Size>)]
    k: Size,
    /// The type of the factors: a real float such as bf16, f8e4m3 or f4e2m1, or i8
    #[arg(long = "type", value_name = "TYPE")]
    scalar: Scalar,
    /// The type of `b`, if it is another. One of the two is then a narrow float or i8
    #[arg(long = "type-b", value_name = "TYPE")]
    scalar_b: Option<Scalar>,
    /// The type of `d`, `c` and `bias` [default: that of the factors, or f32 or i32 if one has 8 bits or fewer]
    #[arg(long = "out-type", value_name = "TYPE")]
    result: Option<Scalar>,
    /// Scale each so many elements along K, by the inputs `a_scale`[M, K / BLOCK] and `b_scale`[N, K / BLOCK] of e8m0
    #[arg(long, value_name = "BLOCK")]
    scale_block: Option<NonZeroU32>,
    /// The number of products, likewise
    #[arg(long, value_parser = str::parse::<Size>)]
    batch: Option<Size>,
    /// What the run-time sizes among M, N and K are multiples of
    #[arg(long, default_value = "1")]
    multiple: NonZeroU64,
    /// The factor of the product
    #[arg(long, default_value_t = 1.0, allow_negative_numbers = true)]
    alpha: f64,
    /// Add this multiple of the input `c`
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    beta: f64,
    /// Add the input `bias` to each row
    #[arg(long)]
    bias: bool,
    /// relu, relu6, hardswish or gelu
    #[arg(long)]
    activation: Option<Activation>,
    /// Apply workgroup mapping, with this many rows of tiles in a group: a number, or a name for a kernel argument [default: chosen, with --xccs, for the target]
    #[arg(long)]
    group: Option<GroupSize>,
    /// Apply the XCC remap for this many dies
    #[arg(long)]
    xccs: Option<NonZeroU32>,
    /// How K is shared among workgroups: none, stream, or a count of pieces [default: chosen for the target]
    #[arg(long)]
    split: Option<SumSplit>,
    /// nn, nt, tn or tt, where `t` stores that operand transposed
    #[arg(long, default_value = "nn")]
    layout: GemmLayout,
    /// A workgroup's tile, such as 128x256x32 [default: chosen for the target]
    #[arg(long, value_name = "MxNxK")]
    tile: Option<Numbers<u32>>,
    /// A workgroup's waves, such as 2x4
    #[arg(long, value_name = "MxN")]
    waves: Option<Numbers<u32>>,
    /// The workgroups of a cluster, such as 2x1, which share the loads of one operand
    #[arg(long, value_name = "MxN")]
    cluster: Option<Numbers<u32>>,
    /// On gfx950, load straight to LDS
    #[arg(long = "async")]
    is_async: bool,
    /// On CDNA, have two groups of waves take turns at moving data and at multiplying
    #[arg(long = "pingpong")]
    is_ping_pong: bool,
    /// The tiles of each operand that LDS holds
    #[arg(long)]
    stages: Option<u32>,
    /// The matrix instruction, such as mfma_16x16x16_f16 or fma_f32
    #[arg(long)]
    instruction: Option<&'static MatrixInstruction>,
}

impl Product {
    pub fn gemm(self) -> Result<Gemm, Failure> {
        let mut gemm = Gemm::new([self.m, self.n, self.k], self.scalar);
        gemm.tile = self.tile.map(|tile| tile.exactly("--tile")).transpose().map_err(Failure::bad_input)?;
        gemm.waves = self.waves.map(|waves| waves.exactly("--waves")).transpose().map_err(Failure::bad_input)?;
        (gemm.is_async, gemm.is_ping_pong) = (self.is_async, self.is_ping_pong);
        gemm.cluster = self.cluster.map(|sizes| sizes.exactly("--cluster")).transpose().map_err(Failure::bad_input)?;
        (gemm.layout, gemm.stages, gemm.instruction) = (self.layout, self.stages, self.instruction);
        (gemm.batch, gemm.multiple, gemm.alpha, gemm.beta) = (self.batch, self.multiple.get(), self.alpha, self.beta);
        (gemm.has_bias, gemm.activation, gemm.group, gemm.dies) = (self.bias, self.activation, self.group, self.xccs);
        (gemm.split, gemm.scalar_b, gemm.result, gemm.scale_block) =
            (self.split, self.scalar_b, self.result, self.scale_block);
        Ok(gemm)
    }
}
