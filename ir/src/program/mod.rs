//! Programs: buffers, a coordinate graph, and the steps that run in order.

mod buffers;
mod builder;
mod complex;
pub(crate) mod constants;
mod indexing;
mod launch;
mod pes;
mod prune;
mod rewrite;
mod rounding;
mod strides;
mod typing;

pub use buffers::{BufferInfo, BufferRole, Precondition};
pub use builder::KernelBuilder;
pub use constants::Table;
pub(crate) use typing::arithmetic_type;

use crate::words::commas;
use crate::{
    Buffer, Collective, CollectiveStep, ContractHints, CoordGraph, DftDirection, Diagnostic, Dim, Kernel, Op, Origin,
    Path, Pes, Role, Strategy, TensorCopy, TensorDft, TensorMap, TileKernel, View,
};
use std::ops::{Deref, DerefMut};

/// One step of a program. Each starts after the one before has finished. Passes turn them all into kernels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Moves data.
    Copy(TensorCopy),
    /// A Fourier transform of any size.
    Dft(TensorDft),
    /// Computes on tensors.
    Map(TensorMap),
    /// Moves or combines data between PEs.
    Collective(CollectiveStep),
    /// One launch, written for a whole workgroup.
    Tile(TileKernel),
    /// One launch, written for one workitem.
    Kernel(Kernel),
}

impl Step {
    /// The name of a map or a kernel, and otherwise the keyword of the operation.
    pub fn name(&self) -> &str {
        match self {
            Self::Copy(_) => "copy",
            Self::Dft(_) => "dft",
            Self::Collective(step) => step.collective.kind.name(),
            Self::Map(TensorMap(kernel)) | Self::Tile(TileKernel { kernel, .. }) | Self::Kernel(kernel) => &kernel.name,
        }
    }

    /// Where the step came from.
    pub fn origin(&self) -> &Origin {
        match self {
            Self::Copy(copy) => &copy.origin,
            Self::Dft(dft) => &dft.origin,
            Self::Collective(step) => &step.origin,
            Self::Map(TensorMap(kernel)) | Self::Tile(TileKernel { kernel, .. }) | Self::Kernel(kernel) => {
                &kernel.origin
            }
        }
    }

    /// The body of a map or a kernel.
    pub fn body(&self) -> Option<&Kernel> {
        match self {
            Self::Map(TensorMap(kernel)) | Self::Tile(TileKernel { kernel, .. }) | Self::Kernel(kernel) => Some(kernel),
            Self::Copy(_) | Self::Dft(_) | Self::Collective(_) => None,
        }
    }

    /// The body of a kernel, at either level.
    pub fn launch(&self) -> Option<&Kernel> {
        self.body().filter(|_| !matches!(self, Self::Map(_)))
    }

    /// Its operations, nested ones too. Only a map and a kernel have any.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.body().into_iter().flat_map(|kernel| kernel.body.all_ops())
    }

    /// Each view that it reads or writes, with whether it writes it.
    pub fn accesses(&self) -> Vec<(&View, bool)> {
        match self {
            Self::Copy(TensorCopy { source, destination, .. })
            | Self::Dft(TensorDft { source, destination, .. })
            | Self::Collective(CollectiveStep { collective: Collective { source, destination, .. }, .. }) => {
                vec![(source, false), (destination, true)]
            }
            Self::Map(_) | Self::Tile(_) | Self::Kernel(_) => self.ops().flat_map(|op| op.kind.accesses()).collect(),
        }
    }

    /// Lets `edit` change each of those views.
    pub fn edit_views(&mut self, mut edit: impl FnMut(&mut View)) {
        match self {
            Self::Copy(TensorCopy { source, destination, .. })
            | Self::Dft(TensorDft { source, destination, .. })
            | Self::Collective(CollectiveStep { collective: Collective { source, destination, .. }, .. }) => {
                [source, destination].into_iter().for_each(edit);
            }
            Self::Map(TensorMap(kernel)) | Self::Tile(TileKernel { kernel, .. }) | Self::Kernel(kernel) => {
                kernel.body.edit_ops(&mut |op| op.kind.views_mut().into_iter().for_each(&mut edit));
            }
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
    strategy: Strategy,
    kernel_hints: indexmap::IndexMap<String, KernelHint>,
    pes: Option<Pes>,
    /// What was wrong with calls of the builder, for the verifier to report.
    pub(crate) misuses: Vec<Diagnostic>,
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

    /// The view along the path that the graph already has from `dims` to the buffer's dimension.
    pub fn view(&self, buffer: Buffer, dims: impl AsRef<[Dim]>) -> View {
        View::new(buffer, Path::new(dims, self.buffer(buffer).dim))
    }

    /// Flattens `dims` into the buffer, and returns that view. Do so once for a buffer, and use
    /// [`separate_view`](Self::separate_view) for any other order. With no `dims`, it is the view of a buffer of rank 0.
    ///
    /// Plain dimensions must have the buffer's shape, or if their number is not its rank, as many points. A kernel's ids may
    /// have more points, and are then guarded. [`flatten`](CoordGraph::flatten) and [`view`](Self::view) allow that of any.
    pub fn row_major(&mut self, buffer: Buffer, dims: impl AsRef<[Dim]>) -> View {
        let dims = &if dims.as_ref().is_empty() { vec![self.only_point(false)] } else { dims.as_ref().to_vec() };
        let view = self.view(buffer, dims);
        let (info, points) = (self.buffer(buffer).clone(), self.product_of_sizes(dims));
        let (sizes, exprs) = (Vec::from_iter(dims.iter().map(|&dim| self[dim].size)), self.exprs());
        let fits = match sizes.len() == info.shape.len() {
            true => sizes.iter().zip(&info.shape).all(|(&size, &axis)| exprs.same_size(size, axis)),
            false => exprs.same_size(points, self[info.dim].size),
        };
        if !fits && dims.iter().all(|&dim| self[dim].role == Role::Linear) {
            let [shape, sizes] =
                [&info.shape, &sizes].map(|sizes| commas(sizes.iter().map(|&size| exprs.display(size))));
            let message =
                format!("`{}` has the shape [{shape}], and {} the shape [{sizes}]", info.name, self.list(dims));
            self.misuses.push(Diagnostic::new(self.origin().position, message));
        }
        self.flatten(dims, view.path.to);
        view
    }

    /// Flattens `dims` into a new dimension for the buffer's elements. One buffer can so be seen in any
    /// number of ways, and no path becomes ambiguous.
    pub fn separate_view(&mut self, buffer: Buffer, dims: impl AsRef<[Dim]>) -> View {
        let elements = self.buffer(buffer).dim;
        let (role, end) = (self[elements].role, self.dim_like(elements));
        self.set_role(end, role);
        self.flatten(&dims, end);
        View::new(buffer, Path::new(dims, end))
    }

    pub(crate) fn buffers_ever_declared(&self) -> usize {
        self.buffers.len()
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps that are thread-level kernels.
    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.steps.iter().filter_map(|step| match step {
            Step::Kernel(kernel) => Some(kernel),
            Step::Copy(_) | Step::Dft(_) | Step::Map(_) | Step::Collective(_) | Step::Tile(_) => None,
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

    /// Appends a transform. See [`TensorDft`] for the `axes`.
    pub fn dft(
        &mut self,
        direction: DftDirection,
        source: View,
        destination: View,
        axes: impl IntoIterator<Item = [Dim; 2]>,
    ) {
        let (axes, origin) = (axes.into_iter().collect(), self.origin());
        self.push(Step::Dft(TensorDft { direction, source, destination, axes, origin }));
    }

    /// Appends a map that stores the product of `a` and `b`, summed over the dimensions that `result` does not have.
    ///
    /// ```
    /// use ordinate_ir::{ContractHints, Program, Scalar};
    ///
    /// let mut program = Program::new();
    /// let [m, n, k] = [("m", 300), ("n", 200), ("k", 100)].map(|(name, size)| program.dim(name, size));
    /// let (a, b) = (program.input("a", Scalar::F16, [300, 100]), program.input("b", Scalar::F16, [100, 200]));
    /// let d = program.output("d", Scalar::F16, [300, 200]);
    /// let [a, b, d] = [(a, [m, k]), (b, [k, n]), (d, [m, n])].map(|(buffer, dims)| program.row_major(buffer, dims));
    /// program.contract([a, b], d, ContractHints::default());
    /// program.verify()?;
    /// # Ok::<(), ordinate_ir::InvalidProgram>(())
    /// ```
    pub fn contract(&mut self, operands: [View; 2], result: View, hints: ContractHints) {
        let all: indexmap::IndexSet<Dim> = operands.iter().flat_map(|view| &view.path.from).copied().collect();
        let over: Vec<Dim> = all.into_iter().filter(|dim| !result.path.from.contains(dim)).collect();
        let scalar = self.buffer(result.buffer).scalar;
        self.tensor_map("contract", |map| {
            let operands = operands.map(|view| map.load(view));
            let sum = map.contract(operands, over, hints);
            let value = map.converted(scalar, sum);
            map.store(result, value);
        });
    }

    /// How work memory is to be traded for launches.
    pub fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// Sets the [`strategy`](Self::strategy).
    pub fn set_strategy(&mut self, strategy: Strategy) {
        self.strategy = strategy;
    }

    /// The hint for the kernels that get this name from the compiler.
    pub fn kernel_hint(&self, name: &str) -> KernelHint {
        self.kernel_hints.get(name).copied().unwrap_or_default()
    }

    /// Sets that hint.
    pub fn set_kernel_hint(&mut self, name: &str, hint: KernelHint) {
        self.kernel_hints.insert(name.to_owned(), hint);
    }

    /// All such hints, by name.
    pub fn kernel_hints(&self) -> impl Iterator<Item = (&String, &KernelHint)> {
        self.kernel_hints.iter()
    }
}

/// How large the tiles of a copy, a reduction or an FFT are to be. The compiler comes as near as it can.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelHint {
    /// The points that a workgroup holds at a time.
    pub points: Option<u32>,
    /// Its workitems.
    pub workitems: Option<u32>,
}

/// Each clause has a space before it.
impl std::fmt::Display for KernelHint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.points.map_or(Ok(()), |points| write!(f, " points {points}"))?;
        self.workitems.map_or(Ok(()), |workitems| write!(f, " workitems {workitems}"))
    }
}
