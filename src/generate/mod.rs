//! Programs for standard problems. Shapes list the slowest axis first.

mod attention;
mod collective;
mod distributed_fft;
mod fft;
mod gemm;
mod lanes;
mod rows;
mod size;
mod token;

pub use attention::Attention;
pub use collective::CollectiveProblem;
pub use distributed_fft::{DistributedFft, slab_fft};
pub use fft::{Fft, FftLayout, Precision, convolution};
pub use gemm::{Activation, Gemm, GemmLayout};
pub use lanes::{ExchangeForm, WarpExchange, shuffle};
pub use rows::{RowOp, rows};
pub use size::Size;

use crate::Error;
use ordinate_ir::{Axis, Dim, Path, Program, Role, Scalar};
use ordinate_transforms::{GroupAxis, GroupSize, map_workgroups, remap_xcc, remap_xcc_chunked};
use std::num::NonZeroU32;

fn verified(program: Program) -> Result<Program, Error> {
    program.verify()?;
    Ok(program)
}

/// `y` is `x` with its axes reordered, as by NumPy's `transpose`: axis `k` of `y` is `axes[k]` of `x`.
pub fn permute(shape: &[impl Into<Size> + Clone], axes: &[usize], scalar: Scalar) -> Result<Program, Error> {
    let mut sorted = axes.to_vec();
    sorted.sort_unstable();
    if shape.is_empty() {
        return Err(Error::Argument("a shape has at least one axis".to_owned()));
    }
    if !sorted.into_iter().eq(0..shape.len()) {
        return Err(Error::Argument(format!("the axes {axes:?} must name each of 0 to {} once", shape.len() - 1)));
    }
    let (mut program, shape) = (Program::new(), Vec::<Size>::from_iter(shape.iter().cloned().map(Into::into)));
    let named = shape.iter().filter(|size| size.is_named()).count();
    let shape =
        shape.iter().map(|size| size.declare(&mut program, named, 1, &["x", "y"])).collect::<Result<Vec<_>, _>>()?;
    let x = program.input("x", scalar, shape.iter().copied());
    // Checked alone, a bad shape is reported once and not for each name that it is given under.
    program.verify()?;
    let y = program.output("y", scalar, axes.iter().map(|&axis| shape[axis]));
    let dims: Vec<Dim> = shape.iter().enumerate().map(|(axis, &size)| program.dim(&format!("i{axis}"), size)).collect();
    let source = program.row_major(x, &dims);
    let destination = program.row_major(y, axes.iter().map(|&axis| dims[axis]).collect::<Vec<_>>());
    program.copy(source, destination);
    verified(program)
}

/// `ids[w]` is the index that the XCC remap gives to workgroup `w` of `size`, plain or chunked.
pub fn xcc(size: u32, dies: NonZeroU32, chunk: Option<NonZeroU32>) -> Result<Program, Error> {
    let mut program = Program::new();
    let ids = program.output("ids", Scalar::U32, [size]);
    program.verify()?;
    let [slot, tile] = ["slot", "tile"].map(|name| program.add_dim(name, Role::Workgroup(Axis::X), size));
    let workgroup = match chunk {
        None => remap_xcc(&mut program, tile, dies),
        Some(chunk) => remap_xcc_chunked(&mut program, tile, dies, chunk),
    };
    let destination = program.row_major(ids, [slot]);
    program.kernel("xcc", size, 1, |kernel| {
        let id = kernel.coordinate(Scalar::U32, Path::new([workgroup], tile));
        kernel.store(destination, id);
    });
    verified(program)
}

/// `tiles[w]` is the tile `(p, q)` that workgroup mapping gives to workgroup `w`, after the XCC
/// remap if there are `dies`.
pub fn workgroup_map(
    tiles: [u32; 2],
    axis: GroupAxis,
    group: &GroupSize,
    dies: Option<NonZeroU32>,
) -> Result<Program, Error> {
    let (mut program, size) = (Program::new(), u64::from(tiles[0]) * u64::from(tiles[1]));
    let output = program.output("tiles", Scalar::U32, [size, 2]);
    program.verify()?;
    let group = group.declare(&mut program);
    let [slot, tile] = ["slot", "tile"].map(|name| program.add_dim(name, Role::Workgroup(Axis::X), size));
    let coordinates = [program.dim("p", tiles[0]), program.dim("q", tiles[1])];
    let pair = program.add_dim("pair", Role::Register, 2);
    program.tile(tile, coordinates);
    let mapped = map_workgroups(&mut program, tile, tiles, axis, group);
    let workgroup = dies.map_or(mapped, |dies| remap_xcc(&mut program, mapped, dies));
    let destination = program.row_major(output, [slot, pair]);
    program.kernel("wgm", size, 1, |kernel| {
        let coordinates = coordinates.map(|dim| kernel.coordinate(Scalar::U32, Path::new([workgroup], dim)));
        let both = kernel.pack(coordinates);
        kernel.store(destination, both);
    });
    verified(program)
}
