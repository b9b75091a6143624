//! Attention, as its plain steps: a product, a softmax and a product.

use super::Size;
use crate::Error;
use ordinate_ir::{Program, Scalar, Tensors};
use std::num::NonZeroU32;

/// `o = softmax(q * k' / sqrt(depth)) * v`. `q` and `o` are `[batch, heads, queries, depth]`, and `k` and `v` are
/// `[batch, kv_heads, keys, depth]`. A query that sees no key gives zeros.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attention {
    /// The number of sequences.
    pub batch: Size,
    /// Those of the queries.
    pub heads: NonZeroU32,
    /// Those of the keys and the values. Each serves as many neighbouring `heads`.
    pub kv_heads: NonZeroU32,
    /// The queries of a sequence, and its keys.
    pub lengths: [Size; 2],
    /// The elements of a query, a key or a value.
    pub depth: NonZeroU32,
    /// A real float of 16 bits or more. The softmax is computed in at least `f32`.
    pub scalar: Scalar,
    /// Whether query `i` sees only the keys up to `i + keys - queries`.
    pub is_causal: bool,
}

impl Attention {
    /// With a key for each head, and no mask.
    pub fn new(
        batch: impl Into<Size>,
        heads: NonZeroU32,
        lengths: [impl Into<Size>; 2],
        depth: NonZeroU32,
        scalar: Scalar,
    ) -> Self {
        Self {
            batch: batch.into(),
            heads,
            kv_heads: heads,
            lengths: lengths.map(Into::into),
            depth,
            scalar,
            is_causal: false,
        }
    }

    /// The program.
    pub fn program(&self) -> Result<Program, Error> {
        let (scalar, [heads, groups, depth]) =
            (self.scalar, [self.heads, self.kv_heads, self.depth].map(NonZeroU32::get));
        if !scalar.is_float() || scalar.is_narrow() {
            return Err(Error::Argument(format!("attention takes f16, bf16, f32 or f64, not {scalar}")));
        }
        if !heads.is_multiple_of(groups) {
            return Err(Error::Argument(format!("{heads} heads cannot be shared out among {groups} heads of keys")));
        }
        let tensors = Tensors::new();
        let declare = |size: &Size| tensors.edit(|program| size.declare(program, 3, 1, &["q", "k", "v", "o"]));
        let (batch, queries, keys) = (declare(&self.batch)?, declare(&self.lengths[0])?, declare(&self.lengths[1])?);
        let q = tensors.input("q", scalar, (batch, heads, queries, depth));
        let q = q.reshape((batch, groups, heads / groups, queries, depth));
        let [k, v] = ["k", "v"].map(|name| tensors.input(name, scalar, (batch, groups, keys, depth)).unsqueeze(2));

        let mut scores = q.matmul(&k.permute([0, 1, 2, 4, 3])) * f64::from(depth).sqrt().recip();
        if self.is_causal {
            let last = tensors.range(queries).unsqueeze(1) + (tensors.number(keys) - tensors.number(queries));
            scores = tensors.range(keys).le(last).select(scores, f64::NEG_INFINITY);
        }
        // A row with no visible key has no top to subtract, and no total to divide by.
        let top = scores.max(4);
        let weights = (&scores - top.gt(f64::NEG_INFINITY).select(&top, 0.0)).exp();
        let total = weights.sum(4);
        // Dividing last keeps the weights of a long row within the range of f16.
        let mean = (weights.convert(scalar).matmul(&v) * total.eq(0.0).select(&total, 1.0 / &total)).convert(scalar);
        tensors.output("o", mean.reshape((batch, heads, queries, depth)));
        Ok(tensors.finish()?)
    }
}
