//! Reads the types and sizes of a matrix instruction from its name.

/// How the elements of an operand are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    I8,
    U8,
    I32,
    F16,
    Bf16,
    F32,
    F64,
}

impl Format {
    pub fn bits(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 8,
            Self::F16 | Self::Bf16 => 16,
            Self::I32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "i8" => Self::I8,
            "iu8" => Self::U8,
            "i32" => Self::I32,
            "f16" => Self::F16,
            "bf16" | "bf16_1k" => Self::Bf16,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => return None,
        })
    }
}

/// `D = A B + C`, where C and D have `side` rows and columns, and A has `depth` columns.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub side: usize,
    pub depth: usize,
    /// Of A and B.
    pub input: Format,
    /// Of C and D.
    pub output: Format,
}

impl Form {
    /// Accepts `v_mfma_f32_32x32x4_2b_f16`, gfx90a's `v_mfma_f32_32x32x4f16`, and `v_wmma_f32_16x16x16_f16`.
    pub fn named(mnemonic: &str) -> Option<Self> {
        let name = mnemonic.strip_prefix("v_mfma_").or_else(|| mnemonic.strip_prefix("v_wmma_"))?;
        let (output, rest) = name.split_once('_')?;
        let (sizes, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != 'x')?);
        // The number of blocks is not in every name, so the caller counts D's registers instead.
        let input = rest.split_once("b_").map_or(rest.trim_start_matches('_'), |(_, input)| input);
        let sizes: Vec<usize> = sizes.split('x').map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let [side, columns, depth] = sizes.try_into().ok()?;
        let (input, output) = (Format::named(input)?, Format::named(output)?);
        (side == columns).then_some(Self { side, depth, input, output })
    }
}
