//! How messages name dimensions and transforms.

use super::{CoordGraph, Dim, TransformId};
use crate::words::{commas, quoted};

impl CoordGraph {
    pub(crate) fn names(&self, dims: &[Dim]) -> String {
        commas(dims.iter().map(|&dim| quoted(&self[dim].name)))
    }

    /// One dimension's name, or several in parentheses.
    pub fn list(&self, dims: &[Dim]) -> String {
        if dims.len() == 1 { self.names(dims) } else { format!("({})", self.names(dims)) }
    }

    /// How messages name a transform: its keyword and its two sides.
    pub fn describe(&self, id: TransformId) -> String {
        let transform = &self[id];
        format!("{} {} -> {}", transform.keyword(), self.list(&transform.inputs), self.list(&transform.outputs))
    }
}
