//! Lowering: from the paths of a kernel to the addresses, guards and vectors that a back end emits.

mod recipes;
mod reciprocal;
mod vectorize;

use crate::simplify::Normalizer;
use crate::{Machine, Prover, Simplifier};
use indexmap::{IndexMap, IndexSet};
use ordinate_ir::{
    Axis, Buffer, BufferRole, Diagnostic, Dim, Expr, Exprs, Interval, Kernel, MapError, OpKind, Path, Program, Role,
    Step, View, try_for_each_point,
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
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Argument {
    /// The address of a buffer, aligned to the machine's widest access.
    Buffer(Buffer),
    /// The value of an expression that the host computes from the run-time sizes, as an `i64`.
    Size(Expr),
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
}

/// A kernel, with each of its paths turned into expressions over its inputs.
#[derive(Clone, Debug)]
pub struct LoweredKernel<'p> {
    program: &'p Program,
    kernel: &'p Kernel,
    symbol: String,
    exprs: Exprs,
    inputs: IndexMap<Input, Expr>,
    arguments: Vec<Argument>,
    elements: FxHashMap<&'p Path, Vec<Element>>,
    transfers: FxHashMap<&'p View, Vec<Transfer>>,
    recipes: FxHashMap<Expr, Expr>,
}

/// Lowers every kernel of a verified program that has no tensor operation or exchange left.
pub fn lower<'p>(program: &'p Program, machine: &Machine) -> Result<Vec<LoweredKernel<'p>>, Diagnostic> {
    lower_with(program, machine, &Simplifier::default())
}

/// Like [`lower`], with a simplifier that may have rules of the caller's own.
pub fn lower_with<'p>(
    program: &'p Program,
    machine: &Machine,
    simplifier: &Simplifier,
) -> Result<Vec<LoweredKernel<'p>>, Diagnostic> {
    let mut symbols = FxHashSet::default();
    let mut prover = Prover::new(program).map_err(|error| Diagnostic::new(None, error.to_string()))?;
    let lower_step = |step: &'p Step| match step {
        Step::Kernel(kernel) => LoweredKernel::new(
            program,
            kernel,
            unique_symbol(&kernel.name, &mut symbols),
            machine,
            simplifier,
            &mut prover,
        ),
        _ => Err(Diagnostic::new(step.origin().position, "a tensor operation is left; run `tile-copy`")),
    };
    program.steps().iter().map(lower_step).collect()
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
        kernel: &'p Kernel,
        symbol: String,
        machine: &Machine,
        simplifier: &Simplifier,
        prover: &mut Prover<'_>,
    ) -> Result<Self, Diagnostic> {
        let mut lowered = Self {
            program,
            kernel,
            symbol,
            exprs: Exprs::new(),
            inputs: IndexMap::new(),
            arguments: Vec::new(),
            elements: FxHashMap::default(),
            transfers: FxHashMap::default(),
            recipes: FxHashMap::default(),
        };
        lowered.check_fits(machine).map_err(|message| {
            Diagnostic::new(kernel.origin.position, format!("kernel `{}` {message}", kernel.name))
        })?;
        let mut exprs = program.exprs().clone();
        let mut normalizer = Normalizer::new(&mut exprs);
        for op in kernel.body.all_ops() {
            let fail = |message: String| Diagnostic::new(op.origin.position, message);
            if let OpKind::Exchange(_) = op.kind {
                return Err(fail("an exchange is left; run `lower-exchanges`".to_owned()));
            }
            if let OpKind::For(dim, _) = op.kind {
                lowered.variable(dim, normalizer.exprs);
            }
            let Some(path) = op.kind.path() else { continue };
            if !lowered.elements.contains_key(path) {
                let elements =
                    lowered.lower_path(path, &mut normalizer, prover).map_err(|error| fail(error.to_string()))?;
                lowered.elements.insert(path, elements);
            }
            if let Some(view) = op.kind.view().filter(|view| !lowered.transfers.contains_key(view)) {
                let bytes = program.buffer(view.buffer).scalar.bytes();
                let widest =
                    machine.vector_elements(bytes).min(view.max_vector.map_or(usize::MAX, |most| most as usize));
                lowered
                    .transfers
                    .insert(view, vectorize::transfers(&lowered.elements[path], bytes, widest, &mut normalizer));
            }
        }
        let mut roots = lowered.simplify(simplifier, &mut normalizer);
        let buffers =
            lowered.buffers().filter(|&buffer| program.buffer(buffer).role != BufferRole::Lds).map(Argument::Buffer);
        let sizes = program.parameters().iter().map(|parameter| Argument::Size(parameter.expr));
        lowered.arguments = buffers.chain(sizes).collect();
        roots.extend(kernel.body.all_ops().filter_map(|op| match op.kind {
            OpKind::For(dim, _) => Some(program[dim].size),
            _ => None,
        }));
        let recipes = Recipes::new(&mut exprs, &roots, MOST_ARGUMENTS.saturating_sub(lowered.arguments.len()));
        lowered.arguments.extend(recipes.arguments.into_iter().map(Argument::Size));
        (lowered.exprs, lowered.recipes) = (exprs, recipes.formulas);
        Ok(lowered)
    }

    /// Visits each base, guard and coordinate that a back end emits, once and in program order.
    fn for_each_emitted(&mut self, mut visit: impl FnMut(&mut Expr)) {
        let (mut views, mut paths) = (FxHashSet::default(), FxHashSet::default());
        for op in self.kernel.body.all_ops() {
            match (op.kind.view(), op.kind.path()) {
                (Some(view), _) if views.insert(view) => {
                    let transfers = self.transfers.get_mut(view).into_iter().flatten();
                    transfers.flat_map(|transfer| [&mut transfer.base, &mut transfer.guard]).for_each(&mut visit);
                }
                (None, Some(path)) if paths.insert(path) => {
                    let elements = self.elements.get_mut(path).into_iter().flatten();
                    elements.flat_map(|element| [&mut element.index, &mut element.valid]).for_each(&mut visit);
                }
                _ => {}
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

    fn check_fits(&self, machine: &Machine) -> Result<(), String> {
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            let block = self.kernel.block[axis];
            if block > machine.max_block[axis] {
                return Err(format!(
                    "has {block} workitems along {name}, and the target allows {}",
                    machine.max_block[axis]
                ));
            }
            let (workgroups, most) =
                (self.program.exprs().range(self.kernel.grid[axis]).lo, machine.most_workgroups(axis, block));
            if workgroups > most.into() {
                return Err(format!(
                    "needs {workgroups} workgroups along {name}, and one launch on the target allows {most}"
                ));
            }
        }
        match self.lds_bytes() {
            bytes if bytes > machine.lds_bytes.into() => {
                Err(format!("needs {bytes} bytes of LDS, and the target has {}", machine.lds_bytes))
            }
            _ => Ok(()),
        }
    }

    /// The variable for the index of a dimension that a path starts at.
    fn variable(&mut self, dim: Dim, exprs: &mut Exprs) -> Expr {
        let range = self.program.index_range(dim);
        let input = match self.program[dim].role {
            Role::Workgroup(axis) => Input::Workgroup(axis),
            Role::Workitem(axis) => Input::Workitem(axis),
            Role::Loop => Input::Loop(dim),
            _ => return exprs.variable(&format!("{dim:?}"), range),
        };
        // No launch has more workgroups than a signed 32-bit id can count, whatever the declared range.
        let greatest = if matches!(input, Input::Workgroup(_)) { range.hi.min(i32::MAX.into()) } else { range.hi };
        *self.inputs.entry(input).or_insert_with(|| exprs.variable(&format!("{input:?}"), Interval::new(0, greatest)))
    }

    fn lower_path(
        &mut self,
        path: &Path,
        normalizer: &mut Normalizer<'_>,
        prover: &mut Prover<'_>,
    ) -> Result<Vec<Element>, MapError> {
        let program = self.program;
        let point: Vec<Expr> = path.from.iter().map(|&dim| self.variable(dim, normalizer.exprs)).collect();
        let route = program.route(&path.from, &[path.to])?;
        let mapped = program.follow_assuming(&route, &point, normalizer.exprs, prover.needless_guards(&route))?;
        // Simplifying once with the registers as variables leaves little to do for each element.
        let general = [mapped.values[0], mapped.valid].map(|expr| normalizer.normalize(expr));
        let registers = program.registers(&path.from);
        let variables: Vec<Expr> = registers.iter().map(|&dim| self.variable(dim, normalizer.exprs)).collect();
        let mut elements = Vec::new();
        try_for_each_point(&program.static_shape(&registers), |element| {
            let replacements: Vec<(Expr, Expr)> = variables
                .iter()
                .zip(element)
                .map(|(&variable, &index)| (variable, normalizer.exprs.constant(index)))
                .collect();
            let particular = normalizer.exprs.substitute(&general, &replacements);
            elements.push(Element {
                index: normalizer.normalize(particular[0]),
                valid: normalizer.normalize(particular[1]),
            });
            Ok::<_, MapError>(())
        })?;
        Ok(elements)
    }

    /// The program that the kernel belongs to.
    pub fn program(&self) -> &'p Program {
        self.program
    }

    /// The kernel's operations.
    pub fn kernel(&self) -> &'p Kernel {
        self.kernel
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

    /// The kernel's arguments, in order: buffers, run-time sizes, then what the host computes from those.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }

    /// The buffers that the kernel reads or writes, those in LDS too, in order of declaration.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer> + use<> {
        let used: std::collections::BTreeSet<Buffer> =
            self.kernel.body.all_ops().filter_map(|op| Some(op.kind.view()?.buffer)).collect();
        used.into_iter()
    }

    /// The LDS that a workgroup needs, with each buffer aligned to 16 bytes.
    pub fn lds_bytes(&self) -> u128 {
        let lds = self.buffers().map(|buffer| self.program.buffer(buffer)).filter(|info| info.role == BufferRole::Lds);
        lds.map(|info| {
            (u128::from(self.program.static_size(info.dim).unwrap_or(0)) * info.scalar.bytes() as u128)
                .next_multiple_of(16)
        })
        .sum()
    }

    /// The end of one of the kernel's paths, for each element of the value.
    pub fn elements(&self, path: &Path) -> &[Element] {
        self.elements.get(path).map_or(&[], Vec::as_slice)
    }

    /// The instructions that read or write one of the kernel's views.
    pub fn transfers(&self, view: &View) -> &[Transfer] {
        self.transfers.get(view).map_or(&[], Vec::as_slice)
    }
}
