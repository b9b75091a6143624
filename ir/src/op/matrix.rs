//! Matrix instructions, described by which lane and register holds which element.
//!
//! AMD's layouts are confirmed on the emulator, whose own are confirmed on Triton's kernels, and NVIDIA's on a GPU.

use super::Scalar;
use crate::{Digit, Expr, Layout, LayoutAxis};

/// One bit of an index of `c[m, n] += a[m, k] * b[n, k]`. Bit 0 is the lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IndexBit {
    /// A bit of the row.
    M(u32),
    /// A bit of the column.
    N(u32),
    /// A bit of the index that is summed over.
    K(u32),
    /// None: lanes that differ only here hold copies.
    Copy,
}

impl IndexBit {
    /// The bit as a digit of the [abstract](LayoutAxis::Abstract) axes 0, 1 and 2, for `m`, `n` and `k`.
    pub fn digit(self) -> Option<Digit> {
        let (axis, shift) = match self {
            Self::M(shift) => (0, shift),
            Self::N(shift) => (1, shift),
            Self::K(shift) => (2, shift),
            Self::Copy => return None,
        };
        Some(LayoutAxis::Abstract(axis).digit(1 << shift, 2))
    }
}

/// One operand, as vendors' manuals give it: what each bit of a lane's id and of an element's place stands for, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Fragment {
    /// The bits of the lane.
    pub lanes: &'static [IndexBit],
    /// The bits of the place among the lane's elements.
    pub registers: &'static [IndexBit],
}

impl Fragment {
    /// The elements that each lane holds.
    pub fn elements(&self) -> usize {
        1 << self.registers.len()
    }

    /// Its layout over the axes of [`IndexBit::digit`].
    pub fn layout(&self) -> Layout {
        let digits = |bits: &'static [IndexBit]| bits.iter().map(|bit| bit.digit());
        Layout::from_digits([
            (LayoutAxis::Workitem, digits(self.lanes)),
            (LayoutAxis::Register, digits(self.registers)),
        ])
    }

    /// The `m`, `n` and `k` of one element of one lane.
    pub fn point(&self, lane: usize, element: usize) -> [usize; 3] {
        let mut point = [0; 3];
        for (bits, index) in [(self.lanes, lane), (self.registers, element)] {
            for (place, bit) in bits.iter().enumerate() {
                match bit {
                    IndexBit::M(shift) => point[0] |= (index >> place & 1) << shift,
                    IndexBit::N(shift) => point[1] |= (index >> place & 1) << shift,
                    IndexBit::K(shift) => point[2] |= (index >> place & 1) << shift,
                    IndexBit::Copy => {}
                }
            }
        }
        point
    }
}

/// An instruction by which some lanes add a small matrix product to their accumulators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct MatrixInstruction {
    /// The name in the text form.
    pub name: &'static str,
    /// The type of the factors. The sum has the type of [their products](Scalar::sum_of_products).
    pub input: Scalar,
    /// That of `b`. Only with scales may it be another.
    pub second_input: Scalar,
    /// The layouts of `a`, `b` and `c`.
    pub fragments: [Fragment; 3],
    /// Whether it reads `a` and `b` from LDS by itself, and runs in the background. Their fragments then only give it a meaning.
    pub reads_lds: bool,
    /// If it multiplies each [block](Self::BLOCK) of `a` and of `b` by an `e8m0`: the layouts of those. Each is at its block's first `k`.
    pub scales: Option<[Fragment; 2]>,
    /// If its sums are coarser than their type: the fraction bits that they keep. The compiler then starts a new sum every
    /// [so many terms](Self::COARSE_TERMS), and adds those in full precision.
    pub coarse_bits: Option<u32>,
}

macro_rules! bits {
    ($($axis:ident $($shift:literal)*),*) => { &[$($(IndexBit::$axis($shift),)*)*] };
}

/// The lanes and then the registers of `a`, `b` and `c`.
const fn layouts([a, b, c]: [[&'static [IndexBit]; 2]; 3]) -> [Fragment; 3] {
    [
        Fragment { lanes: a[0], registers: a[1] },
        Fragment { lanes: b[0], registers: b[1] },
        Fragment { lanes: c[0], registers: c[1] },
    ]
}

const MFMA_32: [&[IndexBit]; 2] = [bits!(N 0 1 2 3 4, M 2), bits!(M 0 1 3 4)];
const MFMA_16: [&[IndexBit]; 2] = [bits!(N 0 1 2 3, M 2 3), bits!(M 0 1)];

const MFMA_32X32X64: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3 4, K 4), bits!(K 0 1 2 3 5)], [bits!(N 0 1 2 3 4, K 4), bits!(K 0 1 2 3 5)], MFMA_32]);
const MFMA_32X32X64_PACKED: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3 4, K 5), bits!(K 0 1 2 3 4)], [bits!(N 0 1 2 3 4, K 5), bits!(K 0 1 2 3 4)], MFMA_32]);
const SCALES_32X32X64: [Fragment; 2] = [
    Fragment { lanes: bits!(M 0 1 2 3 4, K 5), registers: &[] },
    Fragment { lanes: bits!(N 0 1 2 3 4, K 5), registers: &[] },
];
const MFMA_16X16X64: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3, K 4 5), bits!(K 0 1 2 3)], [bits!(N 0 1 2 3, K 4 5), bits!(K 0 1 2 3)], MFMA_16]);
const MFMA_32X32X16: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3 4, K 3), bits!(K 0 1 2)], [bits!(N 0 1 2 3 4, K 3), bits!(K 0 1 2)], MFMA_32]);
const MFMA_16X16X32: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3, K 3 4), bits!(K 0 1 2)], [bits!(N 0 1 2 3, K 3 4), bits!(K 0 1 2)], MFMA_16]);
const MFMA_32X32X8: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3 4, K 2), bits!(K 0 1)], [bits!(N 0 1 2 3 4, K 2), bits!(K 0 1)], MFMA_32]);
const MFMA_16X16X16: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3, K 2 3), bits!(K 0 1)], [bits!(N 0 1 2 3, K 2 3), bits!(K 0 1)], MFMA_16]);
const MFMA_32X32X2: [Fragment; 3] = layouts([[bits!(M 0 1 2 3 4, K 0), &[]], [bits!(N 0 1 2 3 4, K 0), &[]], MFMA_32]);
const MFMA_16X16X4: [Fragment; 3] = layouts([[bits!(M 0 1 2 3, K 0 1), &[]], [bits!(N 0 1 2 3, K 0 1), &[]], MFMA_16]);
/// Unlike the others, it deals neighbouring rows to lanes and not to registers.
const MFMA_16X16X4_F64: [Fragment; 3] =
    layouts([[bits!(M 0 1 2 3, K 0 1), &[]], [bits!(N 0 1 2 3, K 0 1), &[]], [bits!(N 0 1 2 3, M 0 1), bits!(M 2 3)]]);

const WMMA_GFX11: [Fragment; 3] = {
    use IndexBit::{Copy, M, N};
    layouts([
        [&[M(0), M(1), M(2), M(3), Copy], bits!(K 0 1 2 3)],
        [&[N(0), N(1), N(2), N(3), Copy], bits!(K 0 1 2 3)],
        [bits!(N 0 1 2 3, M 0), bits!(M 1 2 3)],
    ])
};
const WMMA_GFX12: [Fragment; 3] = layouts([
    [bits!(M 0 1 2 3, K 2), bits!(K 0 1 3)],
    [bits!(N 0 1 2 3, K 2), bits!(K 0 1 3)],
    [bits!(N 0 1 2 3, M 3), bits!(M 0 1 2)],
]);

const WMMA_GFX12_BYTES: [Fragment; 3] = layouts([
    [bits!(M 0 1 2 3, K 3), bits!(K 0 1 2)],
    [bits!(N 0 1 2 3, K 3), bits!(K 0 1 2)],
    [bits!(N 0 1 2 3, M 3), bits!(M 0 1 2)],
]);

const MMA_16X8X16: [Fragment; 3] = layouts([
    [bits!(K 1 2, M 0 1 2), bits!(K 0, M 3, K 3)],
    [bits!(K 1 2, N 0 1 2), bits!(K 0 3)],
    [bits!(N 1 2, M 0 1 2), bits!(N 0, M 3)],
]);
const MMA_8X8X4: [Fragment; 3] =
    layouts([[bits!(K 0 1, M 0 1 2), &[]], [bits!(K 0 1, N 0 1 2), &[]], [bits!(N 1 2, M 0 1 2), bits!(N 0)]]);

const MMA_16X8X8: [Fragment; 3] = layouts([
    [bits!(K 0 1, M 0 1 2), bits!(M 3, K 2)],
    [bits!(K 0 1, N 0 1 2), bits!(K 2)],
    [bits!(N 1 2, M 0 1 2), bits!(N 0, M 3)],
]);

/// The hardware's are up to four times as wide. The back end joins those whose panels follow each other.
const WGMMA_SUMS: [&[IndexBit]; 2] = [bits!(N 1 2, M 0 1 2 4 5), bits!(N 0, M 3, N 3 4 5)];
const WGMMA_64X64X16: [Fragment; 3] = layouts([
    [bits!(K 1 2, M 0 1 2 4 5), bits!(K 0, M 3, K 3)],
    [bits!(K 1 2, N 0 1 2 4 5), bits!(K 0 3, N 3)],
    WGMMA_SUMS,
]);
const WGMMA_64X64X32: [Fragment; 3] = layouts([
    [bits!(K 2 3, M 0 1 2 4 5), bits!(K 0 1, M 3, K 4)],
    [bits!(K 2 3, N 0 1 2 4 5), bits!(K 0 1 4, N 3)],
    WGMMA_SUMS,
]);

const FMA: [Fragment; 3] = layouts([[&[], &[]]; 3]);

impl MatrixInstruction {
    const fn new(name: &'static str, input: Scalar, fragments: [Fragment; 3]) -> Self {
        Self { name, input, second_input: input, fragments, reads_lds: false, scales: None, coarse_bits: None }
    }

    const fn with_scales(name: &'static str, input: Scalar, second_input: Scalar) -> Self {
        const fn fragment(input: Scalar, side: usize) -> Fragment {
            if matches!(input, Scalar::F8E4M3 | Scalar::F8E5M2) {
                MFMA_32X32X64[side]
            } else {
                MFMA_32X32X64_PACKED[side]
            }
        }
        let fragments = [fragment(input, 0), fragment(second_input, 1), MFMA_32X32X64[2]];
        Self { second_input, scales: Some(SCALES_32X32X64), ..Self::new(name, input, fragments) }
    }

    /// The elements along `k` that share a scale.
    pub const BLOCK: u64 = 32;

    /// The most terms of a sum with [coarse bits](Self::coarse_bits).
    pub const COARSE_TERMS: u64 = 128;

    const fn keeping(self, bits: u32) -> Self {
        Self { coarse_bits: Some(bits), ..self }
    }

    const fn reading_lds(self) -> Self {
        Self { reads_lds: true, ..self }
    }

    /// Every instruction that some target has. A plain FMA is the product of 1 by 1 matrices in one lane.
    pub const ALL: &[Self] = &[
        Self::new("mfma_32x32x16_f16", Scalar::F16, MFMA_32X32X16),
        Self::new("mfma_32x32x16_bf16", Scalar::Bf16, MFMA_32X32X16),
        Self::new("mfma_16x16x32_f16", Scalar::F16, MFMA_16X16X32),
        Self::new("mfma_16x16x32_bf16", Scalar::Bf16, MFMA_16X16X32),
        Self::new("mfma_32x32x8_f16", Scalar::F16, MFMA_32X32X8),
        Self::new("mfma_32x32x8_bf16", Scalar::Bf16, MFMA_32X32X8),
        Self::new("mfma_16x16x16_f16", Scalar::F16, MFMA_16X16X16),
        Self::new("mfma_16x16x16_bf16", Scalar::Bf16, MFMA_16X16X16),
        Self::new("mfma_32x32x64_f8e4m3", Scalar::F8E4M3, MFMA_32X32X64),
        Self::new("mfma_32x32x64_f8e5m2", Scalar::F8E5M2, MFMA_32X32X64),
        Self::with_scales("mfma_scale_32x32x64_f8e4m3", Scalar::F8E4M3, Scalar::F8E4M3),
        Self::with_scales("mfma_scale_32x32x64_f8e4m3_f8e5m2", Scalar::F8E4M3, Scalar::F8E5M2),
        Self::with_scales("mfma_scale_32x32x64_f8e4m3_f6e2m3", Scalar::F8E4M3, Scalar::F6E2M3),
        Self::with_scales("mfma_scale_32x32x64_f8e4m3_f6e3m2", Scalar::F8E4M3, Scalar::F6E3M2),
        Self::with_scales("mfma_scale_32x32x64_f8e4m3_f4e2m1", Scalar::F8E4M3, Scalar::F4E2M1),
        Self::with_scales("mfma_scale_32x32x64_f8e5m2_f8e4m3", Scalar::F8E5M2, Scalar::F8E4M3),
        Self::with_scales("mfma_scale_32x32x64_f8e5m2", Scalar::F8E5M2, Scalar::F8E5M2),
        Self::with_scales("mfma_scale_32x32x64_f8e5m2_f6e2m3", Scalar::F8E5M2, Scalar::F6E2M3),
        Self::with_scales("mfma_scale_32x32x64_f8e5m2_f6e3m2", Scalar::F8E5M2, Scalar::F6E3M2),
        Self::with_scales("mfma_scale_32x32x64_f8e5m2_f4e2m1", Scalar::F8E5M2, Scalar::F4E2M1),
        Self::with_scales("mfma_scale_32x32x64_f6e2m3_f8e4m3", Scalar::F6E2M3, Scalar::F8E4M3),
        Self::with_scales("mfma_scale_32x32x64_f6e2m3_f8e5m2", Scalar::F6E2M3, Scalar::F8E5M2),
        Self::with_scales("mfma_scale_32x32x64_f6e2m3", Scalar::F6E2M3, Scalar::F6E2M3),
        Self::with_scales("mfma_scale_32x32x64_f6e2m3_f6e3m2", Scalar::F6E2M3, Scalar::F6E3M2),
        Self::with_scales("mfma_scale_32x32x64_f6e2m3_f4e2m1", Scalar::F6E2M3, Scalar::F4E2M1),
        Self::with_scales("mfma_scale_32x32x64_f6e3m2_f8e4m3", Scalar::F6E3M2, Scalar::F8E4M3),
        Self::with_scales("mfma_scale_32x32x64_f6e3m2_f8e5m2", Scalar::F6E3M2, Scalar::F8E5M2),
        Self::with_scales("mfma_scale_32x32x64_f6e3m2_f6e2m3", Scalar::F6E3M2, Scalar::F6E2M3),
        Self::with_scales("mfma_scale_32x32x64_f6e3m2", Scalar::F6E3M2, Scalar::F6E3M2),
        Self::with_scales("mfma_scale_32x32x64_f6e3m2_f4e2m1", Scalar::F6E3M2, Scalar::F4E2M1),
        Self::with_scales("mfma_scale_32x32x64_f4e2m1_f8e4m3", Scalar::F4E2M1, Scalar::F8E4M3),
        Self::with_scales("mfma_scale_32x32x64_f4e2m1_f8e5m2", Scalar::F4E2M1, Scalar::F8E5M2),
        Self::with_scales("mfma_scale_32x32x64_f4e2m1_f6e2m3", Scalar::F4E2M1, Scalar::F6E2M3),
        Self::with_scales("mfma_scale_32x32x64_f4e2m1_f6e3m2", Scalar::F4E2M1, Scalar::F6E3M2),
        Self::with_scales("mfma_scale_32x32x64_f4e2m1", Scalar::F4E2M1, Scalar::F4E2M1),
        Self::new("mfma_16x16x32_f8e4m3", Scalar::F8E4M3, MFMA_16X16X32),
        Self::new("mfma_16x16x32_f8e5m2", Scalar::F8E5M2, MFMA_16X16X32),
        Self::new("mfma_16x16x32_f8e4m3fnuz", Scalar::F8E4M3Fnuz, MFMA_16X16X32),
        Self::new("mfma_16x16x32_f8e5m2fnuz", Scalar::F8E5M2Fnuz, MFMA_16X16X32),
        Self::new("mfma_16x16x32_i8", Scalar::I8, MFMA_16X16X32),
        Self::new("mfma_16x16x64_i8", Scalar::I8, MFMA_16X16X64),
        Self::new("mfma_16x16x16_i8", Scalar::I8, MFMA_16X16X16),
        Self::new("mfma_32x32x2_f32", Scalar::F32, MFMA_32X32X2),
        Self::new("mfma_16x16x4_f32", Scalar::F32, MFMA_16X16X4),
        Self::new("mfma_16x16x4_f64", Scalar::F64, MFMA_16X16X4_F64),
        Self::new("wmma11_16x16x16_f16", Scalar::F16, WMMA_GFX11),
        Self::new("wmma11_16x16x16_bf16", Scalar::Bf16, WMMA_GFX11),
        Self::new("wmma12_16x16x16_f16", Scalar::F16, WMMA_GFX12),
        Self::new("wmma12_16x16x16_bf16", Scalar::Bf16, WMMA_GFX12),
        Self::new("wmma11_16x16x16_i8", Scalar::I8, WMMA_GFX11),
        Self::new("wmma12_16x16x16_f8e4m3", Scalar::F8E4M3, WMMA_GFX12_BYTES),
        Self::new("wmma12_16x16x16_f8e5m2", Scalar::F8E5M2, WMMA_GFX12_BYTES),
        Self::new("wmma12_16x16x16_i8", Scalar::I8, WMMA_GFX12_BYTES),
        Self::new("wgmma_64x64x16_f16", Scalar::F16, WGMMA_64X64X16).reading_lds(),
        Self::new("wgmma_64x64x16_bf16", Scalar::Bf16, WGMMA_64X64X16).reading_lds(),
        Self::new("wgmma_64x64x32_i8", Scalar::I8, WGMMA_64X64X32).reading_lds(),
        Self::new("wgmma_64x64x32_f8e4m3", Scalar::F8E4M3, WGMMA_64X64X32).reading_lds().keeping(13),
        Self::new("wgmma_64x64x32_f8e5m2", Scalar::F8E5M2, WGMMA_64X64X32).reading_lds().keeping(13),
        Self::new("mma_16x8x16_f16", Scalar::F16, MMA_16X8X16),
        Self::new("mma_16x8x16_bf16", Scalar::Bf16, MMA_16X8X16),
        Self::new("mma_16x8x8_f64", Scalar::F64, MMA_16X8X8),
        Self::new("mma_8x8x4_f64", Scalar::F64, MMA_8X8X4),
        Self::new("fma_f32", Scalar::F32, FMA),
        Self::new("fma_f64", Scalar::F64, FMA),
        Self::new("fma_i32", Scalar::I32, FMA),
    ];

    /// The lanes that execute it together.
    pub fn lanes(&self) -> usize {
        1 << self.fragments[2].lanes.len()
    }

    /// The types of `a` and `b`.
    pub fn inputs(&self) -> [Scalar; 2] {
        [self.input, self.second_input]
    }

    /// Whether the factors of one side come as `u8`s that hold them end to end, from the low bits.
    pub fn is_packed(&self, side: usize) -> bool {
        self.inputs()[side].bits() < 8
    }

    /// The type and the count of the elements that hold so many factors of one side.
    pub fn carrier(&self, side: usize, factors: usize) -> (Scalar, usize) {
        let input = self.inputs()[side];
        if self.is_packed(side) { (Scalar::U8, factors * input.bits() as usize / 8) } else { (input, factors) }
    }

    /// The sizes of `m`, `n` and `k`.
    pub fn shape(&self) -> [usize; 3] {
        let [a, b] = [0, 1].map(|operand| self.fragments[operand].point(usize::MAX, usize::MAX));
        [a[0] + 1, b[1] + 1, a[2] + 1]
    }
}

/// A name that is no matrix instruction's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown matrix instruction `{0}`; there are {all}", all = MatrixInstruction::ALL.iter().map(|own| own.name).collect::<Vec<_>>().join(", "))]
pub struct UnknownInstruction(String);

impl std::str::FromStr for &'static MatrixInstruction {
    type Err = UnknownInstruction;

    fn from_str(name: &str) -> Result<Self, UnknownInstruction> {
        let found = MatrixInstruction::ALL.iter().find(|own| own.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| UnknownInstruction(name.to_owned()))
    }
}

/// A block of matrix instructions: `c[i, j] += a[i, s] * b[j, s]` for each `s` in turn.
///
/// Each of those is a whole fragment, and the three operands hold theirs in row-major order. Two more hold the
/// [scales](MatrixInstruction::scales) of `a` and `b`, if the instruction has any, with `s` slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mma {
    /// The instruction.
    pub instruction: &'static MatrixInstruction,
    /// The number of values of `s`.
    pub steps: usize,
}

/// How the sum of a contraction is shared among workgroups. It is written as `none`, `stream` or a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SumSplit {
    /// In at most this many equal pieces.
    Count(u32),
    /// By StreamK: the steps of all tiles are dealt to the workgroups in equal spans.
    Stream,
}

impl SumSplit {
    /// Each tile's whole sum is one workgroup's.
    pub const NONE: Self = Self::Count(1);
    const MOST: u32 = 1024;

    pub(crate) fn is_valid(self) -> bool {
        matches!(self, Self::Stream | Self::Count(1..=Self::MOST))
    }
}

/// A word that names no [`SumSplit`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a `split` is `none`, `stream` or a count from 1 to {most}, not `{0}`", most = SumSplit::MOST)]
pub struct UnknownSplit(pub(crate) String);

impl std::str::FromStr for SumSplit {
    type Err = UnknownSplit;

    fn from_str(text: &str) -> Result<Self, UnknownSplit> {
        let named = [Self::NONE, Self::Stream].into_iter().find(|own| own.to_string().eq_ignore_ascii_case(text));
        named
            .or(text.parse().ok().map(Self::Count))
            .filter(|own| own.is_valid())
            .ok_or_else(|| UnknownSplit(text.to_owned()))
    }
}

impl std::fmt::Display for SumSplit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::NONE => f.write_str("none"),
            Self::Stream => f.write_str("stream"),
            Self::Count(count) => count.fmt(f),
        }
    }
}

/// What an author asks of a contraction's kernel. Whatever is left open is chosen for the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContractHints {
    /// The rows, the columns and the depth of a workgroup's tile: powers of two. With an instruction that reads LDS, the side
    /// along which the result is stored may be any multiple of 64.
    pub tile: Option<[u32; 3]>,
    /// The waves of a workgroup along the rows and the columns: powers of two.
    pub waves: Option<[u32; 2]>,
    /// How many tiles of each operand LDS holds at once.
    pub stages: Option<u32>,
    /// The instruction.
    pub instruction: Option<&'static MatrixInstruction>,
    /// Applies workgroup mapping, with this many rows of tiles in a group. A group of 1 is none.
    pub group: Option<Expr>,
    /// Applies the XCC remap, for this many dies.
    pub dies: Option<u32>,
    /// How the sum is shared among workgroups.
    pub split: Option<SumSplit>,
    /// The most workgroups to launch. Each then loops over tiles.
    pub workgroups: Option<u32>,
    /// The workgroups of a [cluster](crate::Kernel::cluster) along the rows and the columns. One of the two is 1, and they share the
    /// loads of that side's operand.
    pub cluster: Option<[u32; 2]>,
    /// See [`Loop::is_async`](crate::Loop::is_async). It is the default on NVIDIA.
    pub is_async: bool,
    /// See [`Loop::is_ping_pong`](crate::Loop::is_ping_pong).
    pub is_ping_pong: bool,
}
