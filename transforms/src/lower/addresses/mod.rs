//! Lowering: from the paths of a kernel to the addresses, guards and vectors that a back end emits.

mod bulk;
mod descriptors;
mod heap;
mod packed;
mod paths;
mod recipes;
mod reciprocal;
mod repeats;
mod resources;
mod shuffles;
mod vectorize;
mod whole;

pub use bulk::BoxTransfers;
pub use heap::pe_bytes;
pub use packed::Field;
pub use whole::WholeAccess;
pub(crate) use whole::may_be_whole;

use crate::analysis::BoxedArray;
use crate::analysis::dependence::invariant_buffers;
use crate::simplify::Normalizer;
use crate::{Machine, Prover, Simplifier};
use indexmap::{IndexMap, IndexSet};
use ordinate_ir::{
    AccessMode, Axis, Buffer, BufferRole, Diagnostic, Dim, Expr, Exprs, Kernel, Mma, Op, OpKind, Path, Program, Step,
    Value, View,
};
use recipes::Recipes;
use rustc_hash::{FxHashMap, FxHashSet};

/// The most arguments of a kernel. Each takes 8 bytes of 4 KiB, of which a driver may keep 256.
const MOST_ARGUMENTS: usize = (4096 - 256) / 8;

/// Where a kernel gets the value of a variable from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Input {
    /// The workgroup's id.
    Workgroup(Axis),
    /// The workitem's id.
    Workitem(Axis),
    /// The counter of the loop over this dimension.
    Loop(Dim),
    /// The index that the operation in hand gives to this element along a Data dimension, or 0 if it is out of range.
    Data(Dim, usize),
    /// 1 if that index is in range, else 0.
    DataInRange(Dim, usize),
    /// The PE: the workgroup's id along z, plus any [`Argument::FirstPe`].
    Pe,
    /// The value of [`Argument::PeStride`].
    PeStride(Buffer),
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// The address of a buffer, or for one that is passed by value, its element in the low bits of an `i64`.
    Buffer(Buffer),
    /// The value of an expression that the host computes from the run-time sizes, as an `i64`.
    Size(Expr),
    /// In a spread program: the bytes from one PE's copy of a buffer to the next's, a multiple of 16, as an `i64`.
    PeStride(Buffer),
    /// Where PEs are spread or apart: the first PE of the device, as an `i64`.
    FirstPe,
    /// The description of one of the kernel's [`arrays`](LoweredKernel::arrays), in 128 bytes.
    Array(usize),
}

/// The end of a path, for one element of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Element {
    /// The index.
    pub index: Expr,
    /// 1 where the path is valid, else 0.
    pub valid: Expr,
}

/// One load or store instruction. Its address is aligned to its size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// The elements of the value that it moves, in memory order.
    pub elements: Vec<usize>,
    /// The part of the byte offset that varies, which neighbouring transfers share.
    pub base: Expr,
    /// The constant part of the byte offset.
    pub offset: i64,
    /// 1 where the transfer happens, else 0.
    pub guard: Expr,
    /// If it loads through a buffer descriptor: a further part of the byte offset, which all lanes share. Neither of the others is then negative.
    pub shared: Option<Expr>,
    /// The workgroup of the cluster whose LDS it reaches, if it names one.
    pub member: Option<Expr>,
}

impl Transfer {
    /// The range of a descriptor. A lane whose guard fails loads from past its end, and gets zero.
    pub const DESCRIPTOR_BYTES: u32 = 1 << 31;
}

/// A kernel, with each of its paths turned into expressions over its inputs.
#[derive(Clone, Debug)]
pub struct LoweredKernel<'p> {
    program: &'p Program,
    kernel: &'p Kernel,
    /// The asynchronous copies that are loads straight to LDS.
    direct_copies: Vec<&'p Op>,
    symbol: String,
    exprs: Exprs,
    inputs: IndexMap<Input, Expr>,
    arguments: Vec<Argument>,
    elements: FxHashMap<(Path, IndexRepeats), Vec<Element>>,
    transfers: FxHashMap<(View, IndexRepeats), Vec<Transfer>>,
    fields: FxHashMap<(View, IndexRepeats), Vec<Field>>,
    wholes: FxHashMap<(View, IndexRepeats), WholeAccess>,
    recipes: FxHashMap<Expr, Expr>,
    repeats: FxHashMap<Value, Vec<usize>>,
    constants: FxHashMap<Value, Vec<u128>>,
    wave_size: u32,
    workitem: Option<Expr>,
    /// The lanes that shuffles read, by their results.
    patterns: FxHashMap<Value, Vec<u32>>,
    /// The LDS that holds panels, by its owners.
    panels: FxHashSet<Buffer>,
    arrays: Vec<BoxedArray>,
    boxes: FxHashMap<(View, IndexRepeats), BoxTransfers>,
    overlaps: bool,
    /// Whether its PE is a process of its own.
    is_apart: bool,
    /// Whether its workgroups start in order, and only they can reach its scratch.
    is_in_order: bool,
}

/// The [repeats](LoweredKernel::repeats) of each of an operation's indices. Operations on one path are lowered alike if these agree.
type IndexRepeats = Vec<Vec<usize>>;

/// Lowers every kernel of a verified program that has no tensor operation, reduction or exchange left.
/// No kernel gets a symbol that is `taken`.
pub fn lower<'p>(
    program: &'p Program,
    machine: &Machine,
    simplifier: &Simplifier,
    taken: &[String],
) -> Result<Vec<LoweredKernel<'p>>, Diagnostic> {
    lower_steps(program, machine, simplifier, taken, MOST_ARGUMENTS)
}

/// Like [`lower`], for kernels that other device code will call. No host computes anything for them.
pub fn lower_function<'p>(program: &'p Program, machine: &Machine) -> Result<Vec<LoweredKernel<'p>>, Diagnostic> {
    lower_steps(program, machine, &Simplifier::default(), &[], 0)
}

fn lower_steps<'p>(
    program: &'p Program,
    machine: &Machine,
    simplifier: &Simplifier,
    taken: &[String],
    most_arguments: usize,
) -> Result<Vec<LoweredKernel<'p>>, Diagnostic> {
    let mut symbols: FxHashSet<String> = taken.iter().cloned().collect();
    let mut prover = Prover::new(program)?;
    let lower_step = |step: &'p Step| match step {
        Step::Kernel(kernel) => LoweredKernel::new(
            program,
            (step, kernel),
            unique_symbol(&kernel.name, &mut symbols),
            machine,
            simplifier,
            &mut prover,
            most_arguments,
        ),
        _ => Err(Diagnostic::new(
            step.origin().position,
            "a tensor operation or a tile kernel is left; run the standard passes",
        )),
    };
    let overlaps = machine.overlaps_launches && program.pes().is_none();
    program.steps().iter().map(lower_step).map(|kernel| Ok(LoweredKernel { overlaps, ..kernel? })).collect()
}

/// A name that every assembler accepts. The prefix keeps it clear of their reserved words.
fn unique_symbol(name: &str, taken: &mut FxHashSet<String>) -> String {
    let plain: String = name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let mut symbol = format!("ord_{plain}");
    while !taken.insert(symbol.clone()) {
        symbol = format!("{symbol}_{}", taken.len());
    }
    symbol
}

impl<'p> LoweredKernel<'p> {
    fn new(
        program: &'p Program,
        (step, kernel): (&Step, &'p Kernel),
        symbol: String,
        machine: &Machine,
        simplifier: &Simplifier,
        prover: &mut Prover<'_>,
        most_arguments: usize,
    ) -> Result<Self, Diagnostic> {
        let mut lowered = Self {
            direct_copies: Vec::new(),
            program,
            kernel,
            symbol,
            exprs: Exprs::new(),
            inputs: IndexMap::new(),
            arguments: Vec::new(),
            elements: FxHashMap::default(),
            transfers: FxHashMap::default(),
            fields: FxHashMap::default(),
            wholes: FxHashMap::default(),
            recipes: FxHashMap::default(),
            repeats: FxHashMap::default(),
            constants: FxHashMap::default(),
            wave_size: machine.wave_size,
            workitem: None,
            arrays: Vec::new(),
            boxes: FxHashMap::default(),
            overlaps: false,
            // A function has no arguments from a host, and its callers may be on other devices.
            is_in_order: machine.cached_bytes > 0 && program.pes().is_none() && most_arguments > 0,
            is_apart: machine.pes_are_apart && program.pes().is_some(),
            patterns: FxHashMap::default(),
            panels: kernel
                .body
                .all_ops()
                .flat_map(|op| op.kind.accesses())
                .filter(|own| own.0.mode.names_panels())
                .map(|own| program.memory_of(own.0.buffer))
                .collect(),
        };
        lowered.check_fits(machine).map_err(|message| {
            Diagnostic::new(kernel.origin.position, format!("kernel `{}` {message}", kernel.name))
        })?;
        let mut exprs = program.exprs().clone();
        let (mut normalizer, mut formulas) = (Normalizer::new(&mut exprs), FxHashMap::default());
        for op in kernel.body.all_ops() {
            let fail = |message: String| Diagnostic::new(op.origin.position, message);
            match op.kind {
                OpKind::Exchange(_) => return Err(fail("an exchange is left; run `lower-exchanges`".to_owned())),
                OpKind::Reduce(_) => return Err(fail("a reduction is left; run `lower-reductions`".to_owned())),
                OpKind::Collective(..) => return Err(fail("a collective is left; run `lower-collectives`".to_owned())),
                OpKind::Mma(Mma { instruction, .. }) | OpKind::LdsMma(Mma { instruction, .. }, _)
                    if instruction.lanes() > 1 && !machine.matrix_instructions.contains(&instruction) =>
                {
                    return Err(fail(format!("the target has no `{}`", instruction.name)));
                }
                OpKind::Mma(Mma { instruction, .. }) if instruction.reads_lds => {
                    return Err(fail(format!("`{}` takes `panels` of LDS, and no values", instruction.name)));
                }
                OpKind::Load(ref view) if view.mode == AccessMode::Columns && !machine.has_column_loads => {
                    return Err(fail("the target cannot load `columns`; gfx950 can".to_owned()));
                }
                OpKind::Load(View { mode: AccessMode::Matrices | AccessMode::TransposedMatrices, .. })
                    if !machine.has_matrix_loads =>
                {
                    return Err(fail("the target cannot load `matrices`".to_owned()));
                }
                _ if op.kind.is_bulk() && !machine.has_bulk_copies => {
                    return Err(fail("the target has no `bulk` copies, and no `producer`".to_owned()));
                }
                OpKind::For(head, _) => _ = lowered.variable(head.dim, normalizer.exprs),
                _ => {}
            }
            lowered.lower_paths(op, machine, &mut normalizer, prover).map_err(fail)?;
            lowered.find_repeats(op);
            lowered.find_constants(op, &mut formulas, &mut normalizer);
        }
        let invariant = invariant_buffers(program, step);
        lowered.find_whole_accesses(&invariant, machine, &mut normalizer);
        if machine.has_buffer_loads {
            lowered.use_descriptors(&invariant, &mut normalizer);
        }
        if machine.has_direct_loads {
            lowered.find_direct_copies(machine, &mut normalizer);
        }
        lowered.lower_shuffles(normalizer.exprs)?;
        let mut roots = lowered.simplify(simplifier, &mut normalizer);
        let buffers =
            lowered.buffers().filter(|&buffer| program.buffer(buffer).role != BufferRole::Lds).map(Argument::Buffer);
        let sizes = program.parameters().iter().map(|parameter| Argument::Size(parameter.expr));
        // Those that need the most alignment come first.
        let arrays = (0..lowered.arrays.len()).map(Argument::Array);
        lowered.arguments = arrays.chain(buffers).chain(lowered.heap_arguments()).chain(sizes).collect();
        let most_arguments = most_arguments.saturating_sub(lowered.arrays.len() * 128 / 8);
        roots.extend(kernel.body.all_ops().filter_map(|op| match op.kind {
            OpKind::For(head, _) => Some(program[head.dim].size),
            _ => None,
        }));
        let data = kernel.body.all_ops().flat_map(|op| program.data_dims(op.kind.starts()));
        roots.extend(data.map(|dim| program[dim].size));
        let recipes = Recipes::new(&mut exprs, &roots, most_arguments.saturating_sub(lowered.arguments.len()));
        lowered.arguments.extend(recipes.arguments.into_iter().map(Argument::Size));
        (lowered.exprs, lowered.recipes) = (exprs, recipes.formulas);
        Ok(lowered)
    }

    fn index_repeats(&self, op: &Op) -> IndexRepeats {
        op.indices().iter().map(|&index| self.repeats(index)).collect()
    }

    fn path_key(&self, op: &Op) -> Option<(Path, IndexRepeats)> {
        Some((op.kind.path()?.clone(), self.index_repeats(op)))
    }

    fn view_keys(&self, op: &Op) -> Vec<(View, IndexRepeats)> {
        op.kind.accesses().into_iter().map(|(view, _)| (view.clone(), self.index_repeats(op))).collect()
    }

    /// Lowers the paths of one operation, and groups the elements of its accesses into instructions.
    fn lower_paths(
        &mut self,
        op: &Op,
        machine: &Machine,
        normalizer: &mut Normalizer<'_>,
        prover: &mut Prover<'_>,
    ) -> Result<(), String> {
        let (bulk, views): (Vec<_>, Vec<_>) =
            self.view_keys(op).into_iter().partition(|key| key.0.mode == AccessMode::Bulk);
        for key in &bulk {
            self.lower_boxes(key, op.kind.accesses()[1].0.mode == AccessMode::Bulk, normalizer)?;
        }
        for key in views.iter().map(|(view, repeats)| (view.path.clone(), repeats.clone())).chain(self.path_key(op)) {
            if !self.elements.contains_key(&key) {
                let elements = self.lower_path(&key, normalizer, prover).map_err(|error| error.to_string())?;
                self.elements.insert(key, elements);
            }
        }
        for key @ (view, repeats) in &views {
            if self.transfers.contains_key(key) {
                continue;
            }
            let bytes = self.program.buffer(view.buffer).scalar.bytes();
            let widest = vectorize::widest(self.program, view, machine);
            let mut elements = self.elements[&(view.path.clone(), repeats.clone())].clone();
            self.place_in_heap(key, &mut elements, normalizer, prover).map_err(|error| error.to_string())?;
            if let info = self.program.buffer(view.buffer)
                && info.is_packed()
            {
                if info.role != BufferRole::Input {
                    return Err(format!("`{}` is packed, and written; run `schedule`", info.name));
                }
                let (bytes, fields) = packed::fields(&elements, info.scalar.bits(), normalizer);
                if view.mode == AccessMode::Bytes {
                    elements = fields.iter().map(|field| bytes[field.bytes[0]]).collect();
                } else {
                    elements = bytes;
                    self.fields.insert(key.clone(), fields);
                }
            }
            let row = view.mode.row_elements(self.program.buffer(view.buffer).scalar);
            let widest = if view.mode.loads_matrices() { widest.min(row) } else { widest };
            let transfers = match view.peer.filter(|_| self.program.buffer(view.buffer).role == BufferRole::Lds) {
                Some(member) => {
                    let key = (Path::new(&view.path.from, member), repeats.clone());
                    let members = self.lower_path(&key, normalizer, prover).map_err(|error| error.to_string())?;
                    vectorize::remote_transfers((&elements, &members), bytes, widest, normalizer)
                }
                None => vectorize::transfers(&elements, bytes, widest, normalizer),
            };
            let is_row = |(transfer, first): (&Transfer, usize)| {
                transfer.elements.iter().copied().eq(first..first + row)
                    && normalizer.exprs.value(transfer.guard) == Some(1)
            };
            let rows = transfers.iter().zip((0..).step_by(row)).take_while(|&own| is_row(own)).count();
            if view.mode.loads_matrices() && rows * row != elements.len() {
                return Err(format!(
                    "each row of `matrices` or `columns` must be {row} adjacent, aligned and valid elements"
                ));
            }
            let is_valid = |element: &Element| normalizer.exprs.value(element.valid) == Some(1);
            if view.mode.names_panels() && !elements.iter().all(is_valid) {
                return Err("the path to `panels` must be valid everywhere".to_owned());
            }
            self.transfers.insert(key.clone(), transfers);
        }
        Ok(())
    }

    /// Visits each base, guard and coordinate that a back end emits, once and in program order.
    fn for_each_emitted(&mut self, mut visit: impl FnMut(&mut Expr)) {
        let (mut views, mut paths) = (FxHashSet::default(), FxHashSet::default());
        for op in self.kernel.body.all_ops() {
            for view in self.view_keys(op).into_iter().filter(|view| views.insert(view.clone())) {
                self.fields.get_mut(&view).into_iter().flatten().for_each(|field| visit(&mut field.shift));
                self.boxes
                    .get_mut(&view)
                    .into_iter()
                    .flat_map(|own| &mut own.coordinates)
                    .flatten()
                    .for_each(&mut visit);
                if let Some(WholeAccess { condition, transfers, shifts }) = self.wholes.get_mut(&view) {
                    let bases = transfers.iter_mut().map(|own| &mut own.base);
                    let shifts = shifts.iter_mut().flatten().flat_map(|(bytes, next)| [bytes, &mut next.base]);
                    bases.chain(shifts).chain([condition]).for_each(&mut visit);
                }
                let transfers = self.transfers.get_mut(&view).into_iter().flatten();
                transfers
                    .flat_map(|own| {
                        [&mut own.base, &mut own.guard].into_iter().chain(&mut own.shared).chain(&mut own.member)
                    })
                    .for_each(&mut visit);
            }
            if let Some(path) = self.path_key(op).filter(|path| op.kind.view().is_none() && paths.insert(path.clone()))
            {
                let elements = self.elements.get_mut(&path).into_iter().flatten();
                elements.flat_map(|element| [&mut element.index, &mut element.valid]).for_each(&mut visit);
            }
        }
    }

    /// Simplifies what a back end emits, and returns it.
    fn simplify(&mut self, simplifier: &Simplifier, normalizer: &mut Normalizer<'_>) -> Vec<Expr> {
        let mut distinct = IndexSet::new();
        self.for_each_emitted(|expr| {
            distinct.insert(*expr);
        });
        let roots: Vec<Expr> = distinct.into_iter().collect();
        let simple = simplifier.simplify_together(normalizer, &roots);
        let replacements: FxHashMap<Expr, Expr> = roots.into_iter().zip(simple.iter().copied()).collect();
        self.for_each_emitted(|expr| *expr = replacements[expr]);
        simple
    }

    /// The program that the kernel belongs to.
    pub fn program(&self) -> &'p Program {
        self.program
    }

    /// The kernel's operations.
    pub fn kernel(&self) -> &'p Kernel {
        self.kernel
    }

    /// Whether it may be launched before the launch in front of it has ended. It then waits for that before its first access.
    pub fn overlaps(&self) -> bool {
        self.overlaps
    }

    /// The kernel's name in the code object, unique within the program.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The pool of the lowered expressions. The program's own have the same ids in it.
    pub fn exprs(&self) -> &Exprs {
        &self.exprs
    }

    /// The variables that the hardware and the loops give values to.
    pub fn inputs(&self) -> impl Iterator<Item = (Input, Expr)> {
        self.inputs.iter().map(|(&input, &variable)| (input, variable))
    }

    /// What a back end computes in place of `expr`, if not its own operator: multiplications and
    /// shifts for a division, or an argument for what the host computes.
    ///
    /// The two are equal wherever `expr` is defined, so the value lies in the range of `expr`, which
    /// is often the tighter. Parts of a recipe may have recipes too.
    pub fn recipe(&self, expr: Expr) -> Option<Expr> {
        self.recipes.get(&expr).copied()
    }

    /// The kernel's arguments, in order: arrays, buffers, their strides and the first PE, run-time sizes, then what the host computes from those.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// The buffers that the kernel reads or writes, those in LDS too, in order of declaration.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> + use<> {
        let used: std::collections::BTreeSet<Buffer> =
            self.kernel.body.all_ops().flat_map(|op| op.kind.accesses()).map(|access| access.0.buffer).collect();
        used.into_iter()
    }

    /// The end of the path of one of the kernel's operations, for each element of the value.
    pub fn elements(&self, op: &Op) -> &[Element] {
        self.path_key(op).and_then(|key| self.elements.get(&key)).map_or(&[], Vec::as_slice)
    }

    /// The instructions by which one of the kernel's operations reads or writes a view of its own.
    pub fn transfers(&self, op: &Op, view: &View) -> &[Transfer] {
        self.transfers.get(&(view.clone(), self.index_repeats(op))).map_or(&[], Vec::as_slice)
    }

    /// For a view of a packed buffer, whose transfers move bytes: where each element lies in those.
    pub fn fields(&self, op: &Op, view: &View) -> Option<&[Field]> {
        self.fields.get(&(view.clone(), self.index_repeats(op))).map(Vec::as_slice)
    }

    /// The variable of an input, if the kernel uses it.
    pub fn variable_of(&self, input: Input) -> Option<Expr> {
        self.inputs.get(&input).copied()
    }
}
