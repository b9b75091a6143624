//! The problems of `bench fft`.

use crate::cli::arguments::Numbers;
use ordinate::generate::{Fft, convolution};
use ordinate::ir::{DftDirection, Program};
use serde::Deserialize;
use std::error::Error;

pub const SUITE: &str = include_str!("suite.csv");

#[derive(Deserialize)]
pub struct Row {
    kind: String,
    precision: String,
    length: String,
    batch: u64,
    #[serde(default)]
    direction: String,
    #[serde(default)]
    placement: String,
}

pub struct Case {
    /// For a convolution, its forward transform.
    pub fft: Fft,
    pub is_convolution: bool,
    pub program: Program,
}

impl Case {
    pub fn new(fft: Fft, is_convolution: bool) -> Result<Self, ordinate::Error> {
        let program = if is_convolution {
            convolution(&fft.lengths, fft.batch, fft.precision, fft.is_real)
        } else {
            fft.program()
        }?;
        Ok(Self { fft, is_convolution, program })
    }

    pub fn from_row(row: Row) -> Result<Self, Box<dyn Error>> {
        let mut fft = Fft::new(row.length.parse::<Numbers<u64>>()?.0);
        (fft.batch, fft.precision) = (row.batch, row.precision.parse()?);
        let kind = row.kind.to_ascii_lowercase();
        (fft.is_real, fft.direction) = match &*kind {
            "c2c" if !row.direction.is_empty() => (false, row.direction.parse()?),
            "c2c" | "conv" => (false, DftDirection::Forward),
            "r2c" => (true, DftDirection::Forward),
            "c2r" => (true, DftDirection::Inverse),
            _ => return Err(format!("`{}` is not one of c2c, r2c, c2r, conv", row.kind).into()),
        };
        fft.is_in_place = match &*row.placement.to_ascii_lowercase() {
            "" | "op" => false,
            "ip" if kind != "conv" => true,
            _ => return Err(format!("the placement is `op`, or for a transform `ip`, not `{}`", row.placement).into()),
        };
        Ok(Self::new(fft, kind == "conv")?)
    }

    pub fn kind(&self) -> &'static str {
        match (self.is_convolution, self.fft.is_real, self.fft.direction) {
            (true, ..) => "conv",
            (_, false, _) => "c2c",
            (_, true, DftDirection::Forward) => "r2c",
            (_, true, DftDirection::Inverse) => "c2r",
        }
    }
}
