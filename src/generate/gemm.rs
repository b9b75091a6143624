//! Matrix products.

use super::{Size, verified};
use crate::Error;
use ordinate_ir::{
    Arithmetic, BufferRole, Comparison, ContractHints, Dim, Expr, KernelBuilder, MatrixInstruction, Program, Scalar,
    SumSplit, Value, View,
};
use ordinate_transforms::GroupSize;
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

/// Which of `a` and `b` are stored transposed. It is written `nn`, `nt`, `tn` or `tt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GemmLayout(pub [bool; 2]);

impl fmt::Display for GemmLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|is_transposed| if is_transposed { "t" } else { "n" }).concat())
    }
}

impl FromStr for GemmLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut all = [[false, false], [false, true], [true, false], [true, true]].into_iter().map(Self);
        all.find(|layout| layout.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::Argument(format!("the layout `{text}` is not one of nn, nt, tn, tt")))
    }
}

/// A function that is applied to each element of the result.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`
    Relu,
    /// `min(max(x, 0), 6)`
    Relu6,
    /// `x * min(max(x + 3, 0), 6) / 6`
    HardSwish,
    /// `x * (1 + erf(x / sqrt(2))) / 2`
    Gelu,
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match &*text.to_ascii_lowercase() {
            "relu" => Ok(Self::Relu),
            "relu6" => Ok(Self::Relu6),
            "hardswish" => Ok(Self::HardSwish),
            "gelu" => Ok(Self::Gelu),
            _ => Err(Error::Argument(format!("the activation `{text}` is not one of relu, relu6, hardswish, gelu"))),
        }
    }
}

/// `d = activation(alpha * a * b + beta * c + bias)`, on row-major matrices, with any batch first.
///
/// ```
/// use ordinate::generate::{Activation, Gemm};
/// use ordinate::{Emulator, Inputs, Target};
///
/// let mut gemm = Gemm::new([100, 70, 50], "f16".parse()?);
/// (gemm.has_bias, gemm.activation) = (true, Some(Activation::Relu));
/// let program = gemm.program()?;
/// let executable = ordinate::compile(&program, Target::default())?;
/// assert_eq!(executable.manifest.launches.len(), 1);
/// assert_eq!(ordinate::run(&program, &executable, &Emulator::new(), Inputs::default())?.mismatch, None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gemm {
    /// `m`, `n` and `k`: `a` is `m` by `k`, and `b` is `k` by `n`.
    pub sizes: [Size; 3],
    /// The number of products, if the buffers are to have an axis for it.
    pub batch: Option<Size>,
    /// What each of `m`, `n` and `k` that is given at launch is a multiple of.
    pub multiple: u64,
    /// The type of the factors: a real float, or `i8`.
    pub scalar: Scalar,
    /// That of `b`, if it is another. One of the two is then narrow or `i8`.
    pub scalar_b: Option<Scalar>,
    /// That of `d`, `c` and `bias`, if not the [usual one](Self::result_type).
    pub result: Option<Scalar>,
    /// The elements along `k` that share a scale, if there are the inputs `a_scale` and `b_scale`. Each has a row of `e8m0` for each
    /// row of `a`, or each column of `b`.
    pub scale_block: Option<NonZeroU32>,
    /// How `a` and `b` are stored.
    pub layout: GemmLayout,
    /// The factor of the product.
    pub alpha: f64,
    /// The factor of the input `c`, which exists unless this is zero.
    pub beta: f64,
    /// Whether there is an input `bias`, with an element for each column.
    pub has_bias: bool,
    /// What is applied last.
    pub activation: Option<Activation>,
    /// See [`ContractHints::tile`].
    pub tile: Option<[u32; 3]>,
    /// See [`ContractHints::waves`].
    pub waves: Option<[u32; 2]>,
    /// See [`ContractHints::stages`].
    pub stages: Option<u32>,
    /// See [`ContractHints::instruction`].
    pub instruction: Option<&'static MatrixInstruction>,
    /// See [`ContractHints::group`].
    pub group: Option<GroupSize>,
    /// See [`ContractHints::dies`].
    pub dies: Option<NonZeroU32>,
    /// See [`ContractHints::split`].
    pub split: Option<SumSplit>,
    /// See [`ContractHints::cluster`].
    pub cluster: Option<[u32; 2]>,
    /// See [`ContractHints::is_async`].
    pub is_async: bool,
    /// See [`ContractHints::is_ping_pong`].
    pub is_ping_pong: bool,
}

fn least_common_multiple(a: u64, b: u64) -> u64 {
    a.saturating_mul(b / ordinate_ir::internal::gcd(a.into(), b.into()) as u64)
}

impl Gemm {
    /// The plain product `d = a * b`.
    pub fn new(sizes: [impl Into<Size>; 3], scalar: Scalar) -> Self {
        Self {
            sizes: sizes.map(Into::into),
            batch: None,
            multiple: 1,
            scalar,
            scalar_b: None,
            result: None,
            scale_block: None,
            layout: GemmLayout::default(),
            alpha: 1.0,
            beta: 0.0,
            has_bias: false,
            activation: None,
            tile: None,
            waves: None,
            stages: None,
            instruction: None,
            group: None,
            dies: None,
            split: None,
            cluster: None,
            is_async: false,
            is_ping_pong: false,
        }
    }

    fn hints(&self, program: &mut Program) -> ContractHints {
        let mut hints = ContractHints::default();
        (hints.tile, hints.waves, hints.stages, hints.instruction) =
            (self.tile, self.waves, self.stages, self.instruction);
        (hints.group, hints.dies) =
            (self.group.as_ref().map(|group| group.declare(program)), self.dies.map(NonZeroU32::get));
        (hints.split, hints.cluster) = (self.split, self.cluster);
        (hints.is_async, hints.is_ping_pong) = (self.is_async, self.is_ping_pong);
        hints
    }

    fn factors(&self) -> [Scalar; 2] {
        [self.scalar, self.scalar_b.unwrap_or(self.scalar)]
    }

    /// The type in which the factors are multiplied, after any scales.
    fn multiplied(&self) -> Result<Scalar, Error> {
        let [a, b] = self.factors();
        if let Some(other) = [a, b].into_iter().find(|&own| own.sum_of_products().is_none() || own == Scalar::I32) {
            return Err(Error::Argument(format!(
                "a product is of f16, bf16, f32, f64, a narrow float or i8, not of {other}"
            )));
        }
        let mixed =
            || Error::Argument(format!("a product cannot mix {a} and {b}: one of two types is a narrow float or i8"));
        let common = a.common_factor(b).or((a == b).then_some(a)).ok_or_else(mixed)?;
        Ok(match (self.scale_block, common) {
            (Some(_), Scalar::F16) => Scalar::F32,
            (Some(_), _) if common.bytes() == 1 => Scalar::Bf16,
            _ => common,
        })
    }

    /// The type of `d`. Unless one is given, it is that of the factors, or that of the sums if a factor has 8 bits or fewer.
    pub fn result_type(&self) -> Scalar {
        let sums = self.multiplied().ok().and_then(Scalar::sum_of_products);
        self.result.or(sums.filter(|_| self.factors().iter().any(|own| own.bytes() == 1))).unwrap_or(self.scalar)
    }

    /// What each of `m`, `n` and `k` must be a multiple of, for whole bytes and blocks.
    fn multiples(&self) -> [u64; 3] {
        let (GemmLayout([is_a_transposed, is_b_transposed]), [a, b]) = (self.layout, self.factors());
        let mut multiples = [1, 1, self.scale_block.map_or(1, |block| block.get().into())];
        for (scalar, axis) in [
            (a, if is_a_transposed { 0 } else { 2 }),
            (b, if is_b_transposed { 2 } else { 1 }),
            (self.result_type(), 1),
        ] {
            multiples[axis] = least_common_multiple(multiples[axis], scalar.byte_group().into());
        }
        multiples
    }

    /// The view of a factor's scales from its own dimensions.
    fn scales(program: &mut Program, name: &str, dims: &[Dim], (k, block): (Dim, NonZeroU32)) -> View {
        let (mut shape, depth) = (Vec::from_iter(dims.iter().map(|&dim| program[dim].size)), program[k].size);
        let mut indices = Vec::from_iter(dims.iter().chain([&k]).map(|&dim| program.index(dim)));
        let terms = program.exprs_mut().terms();
        shape.push((terms.of(depth) / block.get()).expr());
        indices[dims.len()] = (terms.of(indices[dims.len()]) / block.get()).expr();
        let buffer = program.input(name, Scalar::E8M0, shape);
        program.indexed(buffer, &[dims, &[k]].concat(), &indices, false)
    }

    /// The program: a `contract`, and a map for whatever follows it, which fusion joins to it.
    pub fn program(&self) -> Result<Program, Error> {
        let (multiplied, result) = (self.multiplied()?, self.result_type());
        if result.is_complex() || result == Scalar::Bool {
            return Err(Error::Argument(format!("the result of a product is a real number, not {result}")));
        }
        let sums = multiplied.sum_of_products().unwrap_or(multiplied);
        // An integer result stays exact, unless a factor or the activation needs fractions.
        let is_whole = result.is_integer()
            && [self.alpha, self.beta].iter().all(|own| own.fract() == 0.0)
            && self.activation.is_none_or(|own| matches!(own, Activation::Relu | Activation::Relu6));
        let accumulator = if sums.is_integer() && !is_whole { Scalar::F32 } else { sums };
        if [self.alpha, self.beta].iter().any(|&factor| !accumulator.to_f64(accumulator.bits_of(factor)).is_finite()) {
            return Err(Error::Argument(format!("alpha and beta must be finite in {accumulator}")));
        }
        let mut program = Program::new();
        let (buffers, together) = (
            ["a", "b", "c", "d", "bias", "a_scale", "b_scale"],
            2 + usize::from(self.batch.as_ref().is_some_and(Size::is_named)),
        );
        let mut declare = |size: &Size, multiple: u64| size.declare(&mut program, together, multiple, &buffers);
        let mut sizes = Vec::new();
        for ((size, multiple), name) in self.sizes.iter().zip(self.multiples()).zip(["m", "n", "k"]) {
            if matches!(size, Size::Fixed(size) if !size.is_multiple_of(multiple)) {
                return Err(Error::Argument(format!(
                    "`{name}` must be a multiple of {multiple}, to fill whole bytes and blocks"
                )));
            }
            // One name may stand for several sizes.
            let all = self.sizes.iter().zip(self.multiples()).filter(|own| own.0 == size).map(|own| own.1);
            sizes.push(declare(size, all.fold(self.multiple, least_common_multiple))?);
        }
        let batch = self.batch.as_ref().map(|size| declare(size, 1)).transpose()?;
        let hints = self.hints(&mut program);
        if let Some(GroupSize::Argument(name)) = &self.group {
            Size::from(name.as_str()).declare(&mut program, together, 1, &buffers)?;
        }
        let [m, n, k] = [0, 1, 2].map(|axis| program.dim(["m", "n", "k"][axis], sizes[axis]));
        let batch = batch.map(|size| program.dim("batch", size));
        let matrix = |program: &mut Program, name: &str, role: BufferRole, scalar: Scalar, dims: [Dim; 2]| {
            let dims: Vec<Dim> = batch.into_iter().chain(dims).collect();
            let shape: Vec<Expr> = dims.iter().map(|&dim| program[dim].size).collect();
            let buffer = program.add_buffer(name, role, scalar, shape);
            program.row_major(buffer, dims)
        };
        let a =
            matrix(&mut program, "a", BufferRole::Input, self.scalar, if self.layout.0[0] { [k, m] } else { [m, k] });
        let b = matrix(
            &mut program,
            "b",
            BufferRole::Input,
            self.factors()[1],
            if self.layout.0[1] { [n, k] } else { [k, n] },
        );
        let scales = self.scale_block.map(|block| {
            [("a_scale", m), ("b_scale", n)].map(|(name, own)| {
                Self::scales(&mut program, name, &Vec::from_iter(batch.into_iter().chain([own])), (k, block))
            })
        });
        let contract = |program: &mut Program, destination: View| {
            let Some([a_scale, b_scale]) = scales else { return program.contract([a, b], destination, hints) };
            program.tensor_map("contract", |map| {
                let factors = [[a, a_scale], [b, b_scale]].map(|views| {
                    let pair = views.map(|view| {
                        let value = map.load(view);
                        map.converted(sums, value)
                    });
                    let scaled = map.arithmetic(Arithmetic::Mul, pair);
                    map.converted(multiplied, scaled)
                });
                let sum = map.contract(factors, [k], hints);
                let value = map.converted(map.buffer(destination.buffer).scalar, sum);
                map.store(destination, value);
            });
        };
        let c = (self.beta != 0.0).then(|| matrix(&mut program, "c", BufferRole::Input, result, [m, n]));
        let bias =
            self.has_bias.then(|| program.input("bias", result, [sizes[1]])).map(|bias| program.row_major(bias, [n]));
        let d = matrix(&mut program, "d", BufferRole::Output, result, [m, n]);
        if self.alpha == 1.0 && c.is_none() && bias.is_none() && self.activation.is_none() {
            contract(&mut program, d);
        } else {
            let product = matrix(&mut program, "product", BufferRole::Temp, accumulator, [m, n]);
            contract(&mut program, product.clone());
            program.tensor_map("epilogue", |map| {
                let value = self.epilogue(map, accumulator, product, [(c, self.beta), (bias, 1.0)]);
                let value = map.converted(result, value);
                map.store(d, value);
            });
        }
        verified(program)
    }

    fn epilogue(
        &self,
        map: &mut KernelBuilder<'_>,
        scalar: Scalar,
        product: View,
        addends: [(Option<View>, f64); 2],
    ) -> Value {
        let with = |map: &mut KernelBuilder<'_>, op: Arithmetic, value: Value, number: f64| {
            let constant = map.constant(scalar, scalar.bits_of(number));
            map.arithmetic(op, [value, constant])
        };
        let scaled = |map: &mut KernelBuilder<'_>, view: View, factor: f64| {
            let value = map.load(view);
            let value = map.converted(scalar, value);
            if factor == 1.0 { value } else { with(map, Arithmetic::Mul, value, factor) }
        };
        let mut sum = scaled(map, product, self.alpha);
        for (view, factor) in addends.into_iter().filter_map(|(view, factor)| Some((view?, factor))) {
            let addend = scaled(map, view, factor);
            sum = map.arithmetic(Arithmetic::Add, [sum, addend]);
        }
        // `min` and `max` would turn a NaN into the limit, where a comparison keeps it.
        let at_least_zero = |map: &mut KernelBuilder<'_>, value: Value| {
            let zero = map.number(scalar, 0.0);
            let is_below = map.compare(Comparison::Le, value, zero);
            map.select(is_below, zero, value)
        };
        let within_six = |map: &mut KernelBuilder<'_>, value: Value| {
            let (value, six) = (at_least_zero(map, value), map.number(scalar, 6.0));
            let is_above = map.compare(Comparison::Lt, six, value);
            map.select(is_above, six, value)
        };
        match self.activation {
            None => sum,
            Some(Activation::Relu) => at_least_zero(map, sum),
            Some(Activation::Relu6) => within_six(map, sum),
            Some(Activation::Gelu) => map.arithmetic(Arithmetic::Gelu, [sum]),
            Some(Activation::HardSwish) => {
                let shifted = with(map, Arithmetic::Add, sum, 3.0);
                let gate = within_six(map, shifted);
                let gate = with(map, Arithmetic::Mul, gate, 1.0 / 6.0);
                map.arithmetic(Arithmetic::Mul, [sum, gate])
            }
        }
    }
}
