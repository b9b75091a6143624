//! Which narrower sizes a program with run-time sizes is compiled for again.
//!
//! A kernel that must serve every size can count on no alignment, and must loop over any row. Declared for fewer sizes, the
//! same program gets vectors, rows that stay in registers, and pieces for few long rows. The passes need no other hint.

use crate::Machine;
use crate::analysis::{Addresses, Streaming, contractions, own_dims, scanned_dims, summed_dims};
use crate::schedule::{LEAST_REPACKED, WHOLE_BYTES, WORKGROUPS_FOR_A_UNIT};
use indexmap::IndexMap;
use ordinate_ir::{
    ContractHints, Dim, Domains, Expr, Interval, InvalidProgram, MapError, Node, OpKind, Parameter, Program, Stage,
    Step, TransformKind, View,
};

/// The products of two such sizes fit in 64 bits.
const MODERATE: i128 = i32::MAX as i128;

/// The longest rows of each class that stays in registers, if they are aligned and if not. A class's tile is that long.
const ALIGNED_ROWS: [i128; 10] = [16, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384];
const UNALIGNED_ROWS: [i128; 4] = [16, 128, 1024, 8192];

/// The same for the columns of a sum down them, which is cut into pieces from `MANY_ROWS` on.
const COLUMNS: [i128; 2] = [16, 32_768];
const MANY_ROWS: [i128; 2] = [1 << 14, 1 << 11];

/// The classes of a product that gain from other tiles or from a split: the most rows, the most columns and the least depth.
const PRODUCTS: [[i128; 3]; 8] = [
    [256, 256, 16_384],
    [16, MODERATE, 0],
    [MODERATE, 16, 0],
    [128, 8192, 4096],
    [1024, 1024, 8192],
    [1024, 1024, 0],
    [128, MODERATE, 0],
    [MODERATE, 128, 0],
];

/// Those of a streamed softmax, which gain from a split or from a smaller tile: the most rows, and the greatest batch.
const STREAMED: [[i128; 2]; 2] = [[4, 4], [16, MODERATE]];
/// Up to this size, the rows of a product's tile are all within the range of one buffer descriptor.
const DESCRIBED: i128 = 1 << 20;

/// A tile of a transpose takes a dimension this short whole, which it can only if it knows the size.
const SHORT_AXES: [i128; 3] = [2, 3, 4];

/// Some of the run-time sizes that a program accepts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SizeClass {
    /// Narrower declarations for all of them.
    pub sizes: Vec<Parameter>,
    /// Dimensions whose points together can be counted in 32 bits, which makes dividing such a count far cheaper.
    pub counted: Vec<Dim>,
}

impl SizeClass {
    /// The program that the class was found for, or a clone of it, for these sizes alone. It has no source positions.
    pub fn narrow(&self, program: &Program) -> Result<Program, InvalidProgram> {
        let mut program = program.clone();
        if !self.counted.is_empty() {
            let points = program.product_of_sizes(&self.counted);
            let fits = program.exprs_mut().terms().of(points).le(MODERATE).expr();
            program.require_sizes(fits);
        }
        program.narrowed(&self.sizes)
    }

    fn edited(&self, size: Expr, edit: impl Fn(&mut Parameter)) -> Self {
        let mut class = self.clone();
        class.sizes.iter_mut().filter(|own| own.expr == size).for_each(edit);
        class
    }

    fn within(&self, size: Expr, least: i128, greatest: i128) -> Self {
        self.edited(size, |own| (own.range.lo, own.range.hi) = (own.range.lo.max(least), own.range.hi.min(greatest)))
    }

    fn multiple_of(&self, size: Expr, multiple: u64) -> Self {
        self.edited(size, |own| own.multiple *= multiple >> own.multiple.trailing_zeros().min(multiple.ilog2()))
    }

    /// For each size, its least and its greatest value and their step.
    fn key(&self) -> (Vec<(i128, i128, u64)>, usize) {
        let key = |own: &Parameter| {
            let (step, counts) = (i128::from(own.multiple), own.counts());
            (counts.start() * step, counts.end() * step, if counts.start() == counts.end() { 1 } else { own.multiple })
        };
        (self.sizes.iter().map(key).collect(), self.counted.len())
    }
}

/// What a program's steps would gain from knowing.
#[derive(Default)]
struct Wishes {
    /// The multiples that make whole vectors.
    multiples: IndexMap<Expr, u64>,
    /// The strides that are most likely 1.
    unit_strides: Vec<Expr>,
    /// The first reduction or scan along a run-time size, if any.
    sum: Option<Sum>,
    /// The rows, the columns and the depth of the first product, where one run-time size is all of that.
    product: Option<[Option<Expr>; 3]>,
    /// The run-time sizes of the rows and of the batch of the first streamed softmax.
    streamed: Option<[Vec<Expr>; 2]>,
    /// The sizes along which only one side of a transpose is contiguous.
    transposed: Vec<Expr>,
    /// The dimensions of the first pointwise step that divides an index by several run-time sizes.
    divided: Vec<Dim>,
}

struct Sum {
    length: Expr,
    /// The run-time sizes that count its rows or columns.
    kept: Vec<Expr>,
    is_columns: bool,
}

fn run_time_sizes(addresses: &Addresses<'_>, expr: Expr) -> Vec<Expr> {
    addresses
        .exprs
        .symbols_in(&[expr])
        .into_iter()
        .filter(|&own| addresses.exprs.facts(own).stage == Stage::Launch)
        .collect()
}

/// The size of `dim`, if that is just a run-time size.
fn given_size(program: &Program, dim: Dim) -> Option<Expr> {
    Some(program[dim].size).filter(|&size| matches!(program.exprs().node(size), Node::Symbol(_)))
}

impl Wishes {
    /// Returns the dimension along which the view is fastest.
    fn add_view(
        &mut self,
        addresses: &mut Addresses<'_>,
        view: &View,
        machine: &Machine,
    ) -> Result<Option<Dim>, MapError> {
        let (program, strides) = (addresses.program, addresses.strides(view)?);
        let mut fastest = strides.fastest().filter(|&dim| strides.of(dim) == 1);
        for &(id, _) in program.route_of(&view.path)?.steps() {
            if fastest.is_none()
                && let TransformKind::Join(map) = &program[id].kind
                && let Some(&last) =
                    map.strides.last().filter(|&&last| program.parameters().iter().any(|own| own.expr == last))
            {
                self.unit_strides.push(last);
                fastest = program[id].inputs.last().copied();
            }
        }
        let Some(fastest) = fastest else { return Ok(None) };
        let info = program.buffer(view.buffer);
        let vector = machine.vector_elements(info.scalar.bytes()).min(info.aligned_elements()) as u64;
        // A size such as `C / 2` needs more of `C`.
        let factor = if given_size(program, fastest).is_some() { 1 } else { 2 };
        let mut chosen = run_time_sizes(addresses, program[fastest].size);
        for (term, factor) in addresses.of(view)?.0.terms {
            let mut sizes = run_time_sizes(addresses, term);
            sizes.retain(|size| !self.unit_strides.contains(size));
            if factor % i128::from(vector) != 0 && !sizes.iter().any(|size| chosen.contains(size)) {
                chosen.extend(sizes.last());
            }
        }
        for size in chosen.into_iter().filter(|_| vector > 1) {
            self.multiples.entry(size).and_modify(|own| *own = (vector * factor).max(*own)).or_insert(vector * factor);
        }
        Ok(Some(fastest))
    }

    fn add_step(&mut self, addresses: &mut Addresses<'_>, step: &Step, machine: &Machine) -> Result<(), MapError> {
        let (program, mut fastest) = (addresses.program, Vec::new());
        for (view, _) in step.accesses() {
            fastest.extend(self.add_view(addresses, view, machine)?);
        }
        if matches!(step, Step::Copy(_)) && fastest.first() != fastest.last() {
            self.transposed.extend(fastest.iter().filter_map(|&dim| given_size(program, dim)));
        }
        if let Some((view, _)) = step.accesses().into_iter().find(|access| access.1)
            && self.divided.is_empty()
            && (matches!(step, Step::Copy(_)) || matches!(step, Step::Map(map) if map.is_pointwise()))
            && view.path.from.iter().filter(|&&dim| given_size(program, dim).is_some()).count() > 2
        {
            self.divided.clone_from(&view.path.from);
        }
        if let Step::Map(map) = step
            && let Some(own) = Streaming::of(program, map.body())
        {
            let sizes = |dims: &[Dim]| Vec::from_iter(dims.iter().filter_map(|&dim| given_size(program, dim)));
            self.streamed.get_or_insert([sizes(&own.rows), sizes(&own.batch)]);
            return Ok(());
        }
        if let Step::Map(map) = step
            && let Some(op) = contractions(map.body()).next()
            && !matches!(op.kind, OpKind::Contract(_, ContractHints { tile: Some(_), .. }))
        {
            let [rows, columns] = own_dims(op, &Domains::new(program, map.body()));
            let size = |dims: Vec<Dim>| if let [only] = dims[..] { given_size(program, only) } else { None };
            self.product.get_or_insert([rows, columns, summed_dims(program, op)].map(size));
        }
        let sums = step
            .ops()
            .filter(|op| matches!(op.kind, OpKind::ReduceOver(..) | OpKind::ArgReduce(..) | OpKind::ScanOver(..)));
        for over in sums.map(|op| scanned_dims(program, op)) {
            let Some(length) = over.iter().rev().find_map(|&dim| given_size(program, dim)) else { continue };
            let starts: indexmap::IndexSet<Dim> = step.ops().flat_map(|op| op.kind.starts()).copied().collect();
            let kept = starts
                .into_iter()
                .filter(|dim| !over.contains(dim))
                .filter_map(|dim| given_size(program, dim))
                .collect();
            self.sum.get_or_insert(Sum {
                length,
                kept,
                is_columns: fastest.first().is_some_and(|dim| !over.contains(dim)),
            });
        }
        Ok(())
    }

    /// The classes within `all`, the narrowest first.
    fn classes(&self, all: &SizeClass, rows: &[i128], machine: &Machine) -> Vec<SizeClass> {
        let mut classes = Vec::new();
        if let Some(Sum { length, kept, is_columns }) = &self.sum {
            let with_few = |most: i128| kept.iter().fold(all.clone(), |class, &size| class.within(size, 0, most));
            if *is_columns {
                classes.extend(
                    COLUMNS
                        .into_iter()
                        .zip(MANY_ROWS)
                        .map(|(most, least)| with_few(most).within(*length, least, MODERATE)),
                );
            } else {
                let long = i128::from(WHOLE_BYTES / 4) + 1;
                let few = WORKGROUPS_FOR_A_UNIT * u64::from(machine.compute_units) - 1;
                classes.extend(rows.iter().map(|&most| all.within(*length, 0, most)));
                classes.extend([with_few(few.into()), all.clone()].map(|class| class.within(*length, long, MODERATE)));
            }
        }
        classes.extend([SizeClass { counted: self.divided.clone(), ..all.clone() }, all.clone()]);
        classes
    }
}

/// The sizes of each variant of a verified program. The first that admits some sizes is the one
/// to run at them. Only steps at the tensor level gain from variants.
pub fn variants(program: &Program, machine: &Machine) -> Result<Vec<SizeClass>, MapError> {
    let is_open = |step: &&Step| step.launch().is_none();
    if program.parameters().is_empty() || program.pes().is_some() || !program.steps().iter().any(|step| is_open(&step))
    {
        return Ok(Vec::new());
    }
    // Steps that are streamed together need none of the variants that each would by itself.
    let mut streamed = program.clone();
    let program = if super::Fuse::default().stream(&mut streamed).is_ok() { &streamed } else { program };
    let steps: Vec<&Step> = program.steps().iter().filter(is_open).collect();
    let (mut wishes, mut addresses) = (Wishes::default(), Addresses::new(program));
    steps.iter().try_for_each(|step| wishes.add_step(&mut addresses, step, machine))?;

    let declared = SizeClass { sizes: program.parameters().to_vec(), counted: Vec::new() };
    let is_extent = |size: Expr| program.dims().any(|dim| program[dim].size == size);
    let moderate = declared.sizes.iter().fold(declared.clone(), |class, own| {
        class.within(own.expr, if is_extent(own.expr) { 1 } else { -MODERATE }, MODERATE)
    });
    let dense = wishes.unit_strides.iter().fold(moderate.clone(), |class, &stride| class.within(stride, 1, 1));
    let aligned_but = |free: Option<Expr>| {
        let multiples =
            wishes.multiples.iter().filter(|own| Some(*own.0) != free && !wishes.unit_strides.contains(own.0));
        multiples.fold(dense.clone(), |class, (&size, &multiple)| class.multiple_of(size, multiple))
    };
    let mut classes = Vec::new();
    for &size in wishes.transposed.iter().take(2) {
        classes.extend(SHORT_AXES.map(|short| aligned_but(Some(size)).within(size, short, short)));
    }
    if let [_, _, ..] = wishes.transposed[..] {
        // One side of a transpose may have whole vectors though the other has not.
        let frees = [None].into_iter().chain(wishes.transposed.iter().take(2).copied().map(Some));
        classes.extend(frees.map(|free| SizeClass { counted: wishes.divided.clone(), ..aligned_but(free) }));
    }
    let most = if machine.has_buffer_loads { DESCRIBED } else { MODERATE };
    for [rows, columns, depth] in PRODUCTS.into_iter().chain([[most, most, 0]]) {
        let ranges = wishes.product.into_iter().flatten().zip([[0, rows], [0, columns], [depth, MODERATE]]);
        let given = ranges.filter_map(|(size, range)| Some((size?, range)));
        let class = given
            .fold(aligned_but(None), |class, (size, [least, greatest])| class.within(size, least, greatest.min(most)));
        classes.extend(Some(class).filter(|class| class.key() != aligned_but(None).key()));
    }
    for limits in STREAMED {
        let sizes = wishes
            .streamed
            .iter()
            .flatten()
            .zip(limits)
            .flat_map(|(sizes, most)| sizes.iter().map(move |&size| (size, most)));
        let class = sizes.fold(aligned_but(None), |class, (size, most)| class.within(size, 0, most));
        classes.extend(Some(class).filter(|class| class.key() != aligned_but(None).key()));
    }
    classes.extend(wishes.classes(&aligned_but(None), &ALIGNED_ROWS, machine));
    let sizes = wishes.product.into_iter().flatten().flatten();
    let dense = sizes.clone().fold(dense.clone(), |class, size| class.within(size, 0, most));
    let large = sizes.fold(dense.clone(), |class, size| class.within(size, LEAST_REPACKED.into(), MODERATE));
    classes.extend(Some(large).filter(|class| class.key() != dense.key()));
    classes.extend(wishes.classes(&dense, &UNALIGNED_ROWS, machine));

    // A class that only leaves out 0, or sizes that are not huge anyway, gains too little.
    let is_huge = |own: &Parameter| !Interval::new(-MODERATE, MODERATE).contains(own.range.hi);
    let mut seen = Vec::from_iter(Some(moderate.key()).filter(|_| !declared.sizes.iter().any(is_huge)));
    classes.retain(|class| {
        let key = class.key();
        let is_new = key.0.iter().all(|own| own.0 <= own.1) && !seen.contains(&key);
        seen.push(key);
        is_new
    });
    Ok(classes)
}
