//! Programs: buffers, a coordinate graph, and the steps that run in order.

mod builder;
mod kernel;
mod lanes;
mod launch;
mod layout;
mod types;
mod typing;

pub use builder::KernelBuilder;
pub use kernel::{Arithmetic, Block, Comparison, Kernel, Op, OpKind, Value};
pub use lanes::{Exchange, Extent, Means, Reduction, Shuffle, ShuffleKind, UnknownKeyword};
pub use layout::Layouts;
pub use types::{Scalar, Type, UnknownType};

use crate::entity::entity;
use crate::{BinaryOp, CoordGraph, Dim, Expr, IntoExpr, Origin, Role};
use std::ops::{Deref, DerefMut};

entity!(
    /// A buffer of a [`Program`].
    Buffer
);

/// Who fills a buffer, and who reads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BufferRole {
    /// The host fills it, and the program only reads it.
    Input,
    /// The program writes it for the host. Elements that it does not write keep their contents.
    Output,
    /// The host fills it, and reads it back.
    InOut,
    /// Work memory, which starts zeroed.
    Scratch,
    /// LDS. Each workgroup has its own, which starts undefined.
    Lds,
}

impl BufferRole {
    pub(crate) const KEYWORDS: [(Self, &'static str); 5] = [
        (Self::Input, "input"),
        (Self::Output, "output"),
        (Self::InOut, "inout"),
        (Self::Scratch, "scratch"),
        (Self::Lds, "lds"),
    ];
}

/// What a program needs of a buffer's first contents. Random data for a run are made to meet it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precondition {
    /// Each element is at least 0 and less than this.
    Below(u64),
    /// Each run of this many elements holds every number below it once.
    Permutation(u64),
}

/// What a program declares of a buffer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferInfo {
    /// The name, which its dimension shares.
    pub name: String,
    /// Who fills and reads it.
    pub role: BufferRole,
    /// The type of its elements.
    pub scalar: Scalar,
    /// The shape that the host sees, slowest axis first. Accesses do not depend on it.
    pub shape: Vec<Expr>,
    /// The dimension that counts its elements in memory order.
    pub dim: Dim,
    /// An earlier buffer whose memory it shares, from the first byte of each.
    pub alias: Option<Buffer>,
    /// What its first contents must meet.
    pub precondition: Option<Precondition>,
}

/// A path in the coordinate graph, named by its ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The dimensions whose indices are known.
    pub from: Vec<Dim>,
    /// The dimension whose index is wanted.
    pub to: Dim,
}

impl Path {
    /// The path from `from` to `to`.
    pub fn new(from: impl AsRef<[Dim]>, to: Dim) -> Self {
        Self { from: from.as_ref().to_vec(), to }
    }
}

/// A buffer, seen through a path to the index of an element.
///
/// Where the path is not valid, a read gives zero and a write does nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct View {
    /// The buffer.
    pub buffer: Buffer,
    /// The path.
    pub path: Path,
    /// The most elements that one instruction may move, if not as many as possible.
    pub max_vector: Option<u32>,
}

impl View {
    /// `buffer`, seen through `path`.
    pub fn new(buffer: Buffer, path: Path) -> Self {
        Self { buffer, path, max_vector: None }
    }
}

/// Copies one view to another, at every point of the destination's dimensions.
///
/// The source has the same dimensions, or only some of them, which broadcasts it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorCopy {
    /// What is read.
    pub source: View,
    /// What is written.
    pub destination: View,
    /// Where the copy came from.
    pub origin: Origin,
}

/// One step of a program. Each starts after the one before has finished.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// A tensor operation, which passes turn into a kernel.
    Copy(TensorCopy),
    /// One launch.
    Kernel(Kernel),
}

impl Step {
    /// Where the step came from.
    pub fn origin(&self) -> &Origin {
        match self {
            Self::Copy(copy) => &copy.origin,
            Self::Kernel(kernel) => &kernel.origin,
        }
    }
}

/// Buffers, a coordinate graph, and steps. It dereferences to its [`CoordGraph`].
///
/// Building never fails: [`verify`](Self::verify) reports all that is wrong at once.
///
/// ```
/// use ordinate_ir::{Program, Scalar};
///
/// let mut program = Program::new();
/// let x = program.input("x", Scalar::F32, [129, 67]);
/// let y = program.output("y", Scalar::F32, [67, 129]);
/// let (i, j) = (program.dim("i", 129), program.dim("j", 67));
/// let (source, destination) = (program.row_major(x, [i, j]), program.row_major(y, [j, i]));
/// program.copy(source, destination);
///
/// program.verify()?;
/// assert!(program.to_string().contains("copy x[i, j] -> y[j, i]"));
/// # Ok::<(), ordinate_ir::InvalidProgram>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Program {
    coords: CoordGraph,
    buffers: Vec<BufferInfo>,
    steps: Vec<Step>,
}

impl Deref for Program {
    type Target = CoordGraph;

    fn deref(&self) -> &CoordGraph {
        &self.coords
    }
}

impl DerefMut for Program {
    fn deref_mut(&mut self) -> &mut CoordGraph {
        &mut self.coords
    }
}

impl From<CoordGraph> for Program {
    fn from(coords: CoordGraph) -> Self {
        Self { coords, ..Self::default() }
    }
}

impl Program {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a buffer, with a dimension of the same name for its elements. An LDS buffer whose
    /// name is taken gets a suffix; the host knows the others by name, so theirs must be free.
    pub fn add_buffer(
        &mut self,
        name: &str,
        role: BufferRole,
        scalar: Scalar,
        shape: impl IntoIterator<Item: IntoExpr>,
    ) -> Buffer {
        let exprs = self.exprs_mut();
        let shape: Vec<Expr> = shape.into_iter().map(|size| size.into_expr(exprs)).collect();
        let one = exprs.constant(1);
        let elements = shape.iter().fold(one, |product, &size| exprs.binary(BinaryOp::Mul, product, size));
        let is_lds = role == BufferRole::Lds;
        let dim = self.add_dim(name, if is_lds { Role::Lds } else { Role::User }, elements);
        let name = if is_lds { self[dim].name.clone() } else { name.to_owned() };
        self.buffers.push(BufferInfo { name, role, scalar, shape, dim, alias: None, precondition: None });
        Buffer::new(self.buffers.len() - 1)
    }

    /// Declares an [`Input`](BufferRole::Input) buffer.
    pub fn input(&mut self, name: &str, scalar: Scalar, shape: impl IntoIterator<Item: IntoExpr>) -> Buffer {
        self.add_buffer(name, BufferRole::Input, scalar, shape)
    }

    /// Declares an [`Output`](BufferRole::Output) buffer.
    pub fn output(&mut self, name: &str, scalar: Scalar, shape: impl IntoIterator<Item: IntoExpr>) -> Buffer {
        self.add_buffer(name, BufferRole::Output, scalar, shape)
    }

    /// Lets `buffer` share the memory of the earlier buffer `owner`, which grows to hold both.
    pub fn alias(&mut self, buffer: Buffer, owner: Buffer) {
        self.buffers[buffer.index()].alias = Some(self.memory_of(owner));
    }

    /// The buffer that owns the memory of `buffer`: itself, unless it is an alias.
    pub fn memory_of(&self, buffer: Buffer) -> Buffer {
        self.buffer(buffer).alias.unwrap_or(buffer)
    }

    /// Declares what the first contents of `buffer` must meet.
    pub fn require(&mut self, buffer: Buffer, precondition: Precondition) {
        self.buffers[buffer.index()].precondition = Some(precondition);
    }

    /// The declaration of `buffer`.
    pub fn buffer(&self, buffer: Buffer) -> &BufferInfo {
        &self.buffers[buffer.index()]
    }

    /// The buffer that was declared with `dim`, if any was.
    pub fn buffer_of(&self, dim: Dim) -> Option<Buffer> {
        // Ids grow in the order of declaration.
        self.buffers.binary_search_by_key(&dim, |info| info.dim).ok().map(Buffer::new)
    }

    /// Every buffer, oldest first.
    pub fn buffers(&self) -> impl Iterator<Item = (Buffer, &BufferInfo)> {
        self.buffers.iter().enumerate().map(|(index, info)| (Buffer::new(index), info))
    }

    /// The view along the path that the graph already has from `dims` to the buffer's dimension.
    pub fn view(&self, buffer: Buffer, dims: impl AsRef<[Dim]>) -> View {
        View::new(buffer, Path::new(dims, self.buffer(buffer).dim))
    }

    /// Flattens `dims` into the buffer, and returns that view.
    pub fn row_major(&mut self, buffer: Buffer, dims: impl AsRef<[Dim]>) -> View {
        let view = self.view(buffer, &dims);
        self.flatten(dims, view.path.to);
        view
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps that are kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps.iter().filter_map(|step| match step {
            Step::Kernel(kernel) => Some(kernel),
            Step::Copy(_) => None,
        })
    }

    /// Appends a step.
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    /// Appends a copy.
    pub fn copy(&mut self, source: View, destination: View) {
        let origin = self.origin();
        self.push(Step::Copy(TensorCopy { source, destination, origin }));
    }

    /// Offers each step in turn to `rewrite`, which appends whatever is to stand in its place:
    /// other steps, or the step itself. What it adds points at the source of the step it was given.
    ///
    /// After an error, the steps not yet offered are still there.
    pub fn rewrite_steps<E>(&mut self, mut rewrite: impl FnMut(&mut Self, Step) -> Result<(), E>) -> Result<(), E> {
        let outer = self.origin();
        let mut steps = std::mem::take(&mut self.steps).into_iter();
        let outcome = steps.try_for_each(|step| {
            self.origin_mut().position = step.origin().position;
            rewrite(self, step)
        });
        self.steps.extend(steps);
        *self.origin_mut() = outer;
        outcome
    }

    /// Lets `edit` change each path of each kernel. It is also given the kernel's grid.
    pub fn edit_paths(&mut self, mut edit: impl FnMut([Expr; 3], &mut Path)) {
        for step in &mut self.steps {
            let Step::Kernel(kernel) = step else { continue };
            kernel
                .body
                .for_each_op_mut(&mut |op| op.kind.path_mut().into_iter().for_each(|path| edit(kernel.grid, path)));
        }
    }
}
