//! Transforms, against rustfft in double precision, which is itself checked against the definition.

use crate::{amd_targets, is_sampled, run_checked};
use ordinate::generate::{Fft, FftLayout, Precision};
use ordinate::ir::{Contents, DftDirection, Scalar, Strategy as Buffers};
use ordinate::runtime::Device;
use ordinate::{Emulator, Inputs};
use proptest::prelude::*;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

/// Transforms a row-major array along one axis.
pub fn transform(data: &mut [Complex64], shape: &[usize], axis: usize, direction: DftDirection) {
    let (length, inner, mut planner) = (shape[axis], shape[axis + 1..].iter().product::<usize>(), FftPlanner::new());
    let fft = if direction == DftDirection::Forward {
        planner.plan_fft_forward(length)
    } else {
        planner.plan_fft_inverse(length)
    };
    for first in (0..data.len()).filter(|at| at / inner % length == 0) {
        let mut line: Vec<Complex64> = (0..length).map(|index| data[first + index * inner]).collect();
        fft.process(&mut line);
        line.into_iter().enumerate().for_each(|(index, bin)| data[first + index * inner] = bin);
    }
}

pub fn numbers(scalar: Scalar, bytes: &[u8]) -> Vec<Complex64> {
    (0..bytes.len() / scalar.bytes())
        .map(|index| scalar.parts(scalar.read(bytes, index)))
        .map(|[re, im]| Complex64::new(re, im))
        .collect()
}

pub fn relative_error(found: &[Complex64], expected: &[Complex64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let error: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).norm_sqr()).sum();
    (error / expected.iter().map(Complex64::norm_sqr).sum::<f64>()).sqrt()
}

pub fn bound(precision: Precision, points: usize) -> f64 {
    let factor = match precision {
        Precision::Half => 9.77e-4,
        Precision::Single => 3.6e-7,
        _ => 6.7e-16,
    };
    factor * (points as f64).log2().max(1.0).sqrt()
}

#[test]
fn rustfft_agrees_with_the_definition() {
    for (length, sign) in [1, 2, 12, 37, 64, 97, 107, 210, 509].into_iter().zip([-1.0, 1.0].into_iter().cycle()) {
        let x: Vec<Complex64> =
            (0..length).map(|j| Complex64::new((j * j % 17) as f64 - 8.0, (j % 5) as f64 + 1.0)).collect();
        let root = |power: usize| {
            Complex64::from_polar(1.0, sign * std::f64::consts::TAU * (power % length) as f64 / length as f64)
        };
        let sums: Vec<Complex64> = (0..length).map(|k| (0..length).map(|j| x[j] * root(j * k)).sum()).collect();
        let mut found = x.clone();
        transform(&mut found, &[length], 0, if sign < 0.0 { DftDirection::Forward } else { DftDirection::Inverse });
        assert!(relative_error(&found, &sums) < 3e-15, "{length}");
    }
}

/// One side of a problem, by the rules of rocFFT's layouts.
struct Side {
    shape: Vec<usize>,
    scalar: Scalar,
    /// The name of each plane, and the element of each point in it.
    planes: Vec<(String, Vec<usize>)>,
}

impl Side {
    fn new(fft: &Fft, name: &str, layout: &FftLayout, is_signal: bool, halved: usize) -> Self {
        let mut shape: Vec<usize> = [fft.batch].iter().chain(&fft.lengths).map(|&size| size as usize).collect();
        let (mut padded, bins, is_real) = (shape.clone(), shape[halved] / 2 + 1, fft.is_real && is_signal);
        if fft.is_real && !is_signal {
            (shape[halved], padded[halved]) = (bins, bins);
        } else if is_real && fft.is_in_place {
            padded[halved] = 2 * bins;
        }
        let dense = |axis: usize| padded[axis + 1..].iter().product::<usize>();
        let stride = |axis: usize| match axis {
            0 => layout.distance.map_or(dense(0), |distance| distance as usize),
            _ => layout.strides.as_ref().map_or(dense(axis), |strides| strides[axis - 1] as usize),
        };
        let elements = |offset: u64| {
            (0..shape.len()).fold(vec![offset as usize], |starts, axis| {
                starts
                    .into_iter()
                    .flat_map(|start| (0..shape[axis]).map(move |index| start + index * stride(axis)))
                    .collect()
            })
        };
        let suffixes: &[&str] = if layout.is_planar { &["_re", "_im"] } else { &[""] };
        let planes = suffixes
            .iter()
            .zip(layout.offsets)
            .map(|(suffix, offset)| (format!("{name}{suffix}"), elements(offset)))
            .collect();
        Self { scalar: fft.precision.scalars()[usize::from(!is_real && !layout.is_planar)], planes, shape }
    }

    fn read(&self, contents: &Contents) -> Vec<Complex64> {
        let mut values = vec![Complex64::ZERO; self.planes[0].1.len()];
        for ((name, elements), unit) in self.planes.iter().zip([Complex64::ONE, Complex64::I]) {
            let plane = numbers(self.scalar, &contents[name]);
            values.iter_mut().zip(elements).for_each(|(value, &element)| *value += unit * plane[element]);
        }
        values
    }
}

/// The array whose axis `axis` has `length` points, each taken by `pick` from the line that it lies on.
fn resampled(
    data: &[Complex64],
    shape: &[usize],
    axis: usize,
    length: usize,
    pick: impl Fn(&dyn Fn(usize) -> Complex64, usize) -> Complex64,
) -> Vec<Complex64> {
    let inner: usize = shape[axis + 1..].iter().product();
    let at = |new: usize| {
        pick(&|index| data[(new / inner / length * shape[axis] + index) * inner + new % inner], new / inner % length)
    };
    (0..data.len() / shape[axis] * length).map(at).collect()
}

/// Runs a problem on random data. Its result must meet the bound, and nothing else may change.
pub fn check(device: &dyn Device, fft: &Fft) {
    let axes: Vec<usize> =
        fft.axes.clone().unwrap_or_else(|| (0..fft.lengths.len()).collect()).iter().map(|axis| axis + 1).collect();
    let (is_forward, last) = (fft.direction == DftDirection::Forward, axes[axes.len() - 1]);
    let (x, y) =
        (Side::new(fft, "x", &fft.input, is_forward, last), Side::new(fft, "y", &fft.output, !is_forward, last));
    let program = fft.program().unwrap_or_else(|error| panic!("{fft:?}: {error}"));
    let (mut inputs, mut state) = (Inputs::default(), 1u64);
    for (name, _) in &x.planes {
        let buffer = program.buffer_of(program.find(name).unwrap()).unwrap();
        let (mut bytes, part) =
            (vec![0; program.buffer_bytes(buffer, &inputs.sizes).unwrap() as usize], x.scalar.part());
        for index in 0..bytes.len() / part.bytes() {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            part.write(&mut bytes, index, part.bits_of(state.cast_signed() as f64 / i64::MAX as f64));
        }
        inputs = inputs.buffer(name, bytes);
    }
    let before = inputs.contents.clone();
    let after = run_checked(&program, device, inputs);

    let (mut data, mut shape) = (x.read(&before), x.shape.clone());
    axes[..axes.len() - 1].iter().for_each(|&axis| transform(&mut data, &shape, axis, fft.direction));
    let length = x.shape[last].max(y.shape[last]);
    data = resampled(
        &data,
        &shape,
        last,
        length,
        |line, k| if k < shape[last] { line(k) } else { line(length - k).conj() },
    );
    shape[last] = length;
    transform(&mut data, &shape, last, fft.direction);
    let kept = |z: Complex64| fft.scale * if fft.is_real && !is_forward { z.re.into() } else { z };
    let expected = resampled(&data, &shape, last, y.shape[last], |line, k| kept(line(k)));
    let (error, points) = (relative_error(&y.read(&after), &expected), axes.iter().map(|&axis| shape[axis]).product());
    assert!(error <= bound(fft.precision, points), "{error:e} on {} for {fft:?}", device.target());

    for ((input, _), (output, elements)) in x.planes.iter().zip(y.planes.iter().cycle()).filter(|_| fft.is_in_place) {
        let mut untouched = after[input].clone();
        for bytes in elements.iter().map(|element| element * y.scalar.bytes()..(element + 1) * y.scalar.bytes()) {
            untouched[bytes.clone()].copy_from_slice(&before[input][bytes]);
        }
        assert!(untouched == before[input], "a gap of {output} changed in {fft:?}");
    }
    for (output, elements) in y.planes.iter().filter(|_| !fft.is_in_place) {
        let mut gaps = after[output].clone();
        elements.iter().for_each(|element| gaps[element * y.scalar.bytes()..][..y.scalar.bytes()].fill(0xa5));
        assert!(gaps.iter().all(|&byte| byte == 0xa5), "a gap of {output} changed in {fft:?}");
        assert!(x.planes.iter().all(|(input, _)| after[input] == before[input]), "the input changed in {fft:?}");
    }
}

const PRECISIONS: [Precision; 3] = [Precision::Single, Precision::Double, Precision::Half];

/// Each length once in each precision. The kinds and the targets take turns.
pub fn short_lengths() -> impl Iterator<Item = Fft> {
    (1..=512).flat_map(|length: u64| {
        (0..).zip(PRECISIONS).map(move |(number, precision)| {
            let (mut fft, kind) = (Fft::new([length]), (length / 2 + number) % 4);
            (fft.batch, fft.precision, fft.is_real) = (3, precision, kind == 3);
            fft.direction =
                if (length / 8 + kind).is_multiple_of(2) { DftDirection::Forward } else { DftDirection::Inverse };
            fft
        })
    })
}

#[test]
fn every_length_up_to_512_meets_its_bound() {
    for (_, (fft, target)) in
        short_lengths().zip(amd_targets().cycle()).enumerate().filter(|(number, _)| is_sampled(*number, 12))
    {
        check(&Emulator::with_target(target), &fft);
    }
}

/// The axes in any order, with gaps after each.
fn layouts(rank: usize) -> impl Strategy<Value = Option<(Vec<usize>, Vec<u64>, [u64; 2])>> {
    let order = Just((0..=rank).collect::<Vec<_>>()).prop_shuffle();
    prop::option::of((
        order,
        prop::collection::vec(prop::sample::select(vec![0, 0, 0, 1, 3]), rank + 1),
        [0..4u64, 0..4u64],
    ))
}

pub fn problems(most_points: u64) -> impl Strategy<Value = Fft> {
    let length = prop_oneof![
        1..=40u64,
        1..=300u64,
        prop::sample::select(vec![64, 128, 256, 1009, 1080, 2048, 4096, 8192, 10_000, 16_384, 20_014, 32_768])
    ];
    let flags = (
        any::<[bool; 3]>(),
        [prop::bool::weighted(0.2), prop::bool::weighted(0.2), prop::bool::weighted(0.2), prop::bool::weighted(0.2)],
    );
    let choices = (
        prop::sample::select(PRECISIONS.to_vec()),
        prop::sample::select(vec![Buffers::MinBuffer, Buffers::Balance, Buffers::MaxFusion]),
    );
    (1..=3usize)
        .prop_flat_map(move |rank| {
            let axes = prop::sample::subsequence((0..rank).collect::<Vec<_>>(), 1..=rank).prop_shuffle();
            (
                prop::collection::vec(length.clone(), rank),
                1..=5u64,
                flags,
                choices.clone(),
                axes,
                [layouts(rank), layouts(rank)],
            )
        })
        .prop_map(
            move |(
                mut lengths,
                batch,
                ([is_real, is_inverse, is_in_place], [planar_in, planar_out, is_scaled, is_partial]),
                choices,
                axes,
                layouts,
            )| {
                while lengths.iter().product::<u64>() > most_points {
                    let least = lengths.iter_mut().filter(|length| **length > 1).min().unwrap();
                    *least = least.div_ceil(4);
                }
                let mut fft = Fft::new(lengths);
                fft.batch = batch.min(most_points / fft.lengths.iter().product::<u64>());
                ((fft.precision, fft.strategy), fft.is_real, fft.is_in_place) = (choices, is_real, is_in_place);
                (fft.scale, fft.axes) = (if is_scaled { -0.25 } else { 1.0 }, is_partial.then_some(axes));
                fft.direction = if is_inverse { DftDirection::Inverse } else { DftDirection::Forward };
                fft.input.is_planar = planar_in && !(is_real && (is_in_place || !is_inverse));
                fft.output.is_planar =
                    if is_in_place { fft.input.is_planar } else { planar_out && !(is_real && is_inverse) };
                let sizes: Vec<u64> = [fft.batch].into_iter().chain(fft.lengths.clone()).collect();
                for (layout, (order, gaps, offsets)) in
                    [&mut fft.input, &mut fft.output].into_iter().zip(layouts).filter_map(|(a, b)| Some((a, b?)))
                {
                    let (mut strides, mut next) = (vec![0; sizes.len()], 1);
                    for (axis, gap) in order.into_iter().zip(gaps) {
                        strides[axis] = next + gap;
                        next = strides[axis] * sizes[axis];
                    }
                    (layout.distance, layout.strides, layout.offsets) =
                        (Some(strides.remove(0)), Some(strides), offsets);
                }
                fft
            },
        )
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..crate::seeded(if is_sampled(0, u64::MAX) { 600 } else { 80 }) })]

    #[test]
    fn random_problems_and_layouts_meet_their_bounds(fft in problems(40_000), target in crate::any_amd_target()) {
        check(&Emulator::with_target(target), &fft);
    }
}

#[test]
fn long_transforms_of_every_family_meet_their_bounds() {
    let cases = [
        (65_536, true),
        (100_000, false),
        (12_289, false),
        (10_007, true),
        (37 * 1024, false),
        (2 * 8209, true),
        (3u64.pow(9), true),
    ];
    for ((length, is_real), target) in cases.into_iter().zip(amd_targets().cycle()) {
        for (direction, precision) in
            [(DftDirection::Forward, Precision::Double), (DftDirection::Inverse, Precision::Single)]
        {
            let mut fft = Fft::new([length]);
            (fft.is_real, fft.direction, fft.precision, fft.is_in_place) =
                (is_real, direction, precision, length % 3 == 1);
            check(&Emulator::with_target(target), &fft);
        }
    }
}

/// One workgroup of a few lanes, with uniform addresses: the compiler makes other code of these.
#[test]
fn single_tiny_transforms_meet_their_bounds() {
    for (length, target) in
        (1..=30).zip(amd_targets().cycle()).chain([7, 10, 12].map(|length| (length, "gfx1201".parse().unwrap())))
    {
        for is_real in [false, true] {
            let mut fft = Fft::new([length]);
            fft.is_real = is_real;
            check(&Emulator::with_target(target), &fft);
        }
    }
}
