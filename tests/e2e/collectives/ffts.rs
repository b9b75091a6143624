//! Transforms in slabs and in pencils, against RustFFT in double precision.

use super::held;
use crate::{amd_targets, filled, is_sampled, numbers, run_checked};
use ordinate::generate::{DistributedFft, Precision};
use ordinate::ir::{DftDirection, Pes, Program};
use ordinate::runtime::Device;
use ordinate::transforms::{Verdict, prove};
use ordinate::{Emulator, Inputs};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

fn spectrum(mut data: Vec<Complex64>, lengths: [usize; 3]) -> Vec<Complex64> {
    for (axis, &length) in lengths.iter().enumerate() {
        let (plan, stride) =
            (FftPlanner::new().plan_fft_forward(length), lengths[axis + 1..].iter().product::<usize>());
        for first in (0..data.len()).filter(|at| at / stride % length == 0) {
            let mut line = Vec::from_iter((0..length).map(|at| data[first + at * stride]));
            plan.process(&mut line);
            (0..length).for_each(|at| data[first + at * stride] = line[at]);
        }
    }
    data
}

/// The point of each element of the signal or the spectrum, as the manual lays them out, or `None` at a spare place.
fn places(fft: &DistributedFft, is_spectrum: bool) -> Vec<Option<usize>> {
    let ([a, b, c], columns) = (fft.lengths.map(|own| own as usize), fft.columns as usize);
    let (rows, bins) = (fft.pes.count as usize / columns, if is_spectrum && fft.is_real { c / 2 + 1 } else { c });
    let share =
        |length: usize, among: usize, own: usize| own * length.div_ceil(among)..(own + 1) * length.div_ceil(among);
    let point = |i: usize, j: usize, k: usize| (i < a && j < b && k < bins).then_some((i * b + j) * c + k);
    let mut all = Vec::new();
    for (row, column) in (0..rows * columns).map(|pe| (pe / columns, pe % columns)) {
        if is_spectrum && fft.is_transposed {
            for (j, i) in share(b, rows, row).flat_map(|j| (0..a).map(move |i| (j, i))) {
                all.extend(share(bins, columns, column).map(|k| point(i, j, k)));
            }
            continue;
        }
        for (i, j) in share(a, rows, row).flat_map(|i| share(b, columns, column).map(move |j| (i, j))) {
            all.extend((0..bins).map(|k| point(i, j, k)));
        }
    }
    all
}

pub fn check(fft: &DistributedFft, device: &dyn Device) {
    let (lengths, [real, complex]) = (fft.lengths.map(|own| own as usize), fft.precision.scalars());
    let points = lengths.iter().product::<usize>();
    let number = |at: usize| (at * at % 509) as f64 / 256.0 - 1.0;
    let signal = Vec::from_iter(
        (0..points).map(|at| Complex64::new(number(at), if fft.is_real { 0.0 } else { number(at + 7) })),
    );
    let mut sides = [(signal.clone(), false, 1.0), (spectrum(signal, lengths), true, 1.0)];
    if fft.direction == DftDirection::Inverse {
        sides[0].2 = points as f64;
        sides.reverse();
    }
    // A spare place of `x` holds what would spoil any result that it reached.
    let [x, y] = [(&sides[0], f64::NAN), (&sides[1], 0.0)].map(|((data, is_spectrum, scale), spare)| {
        let (places, scalar) = (places(fft, *is_spectrum), if fft.is_real && !is_spectrum { real } else { complex });
        filled(scalar, places.len(), |at| {
            places[at].map_or([spare; 2], |point| [data[point].re * scale, data[point].im * scale])
        })
    });
    let found = run_checked(&fft.program().unwrap(), device, Inputs::default().buffer("x", held(device, &x)));
    let (found, expected) = (numbers(real, &found["y"]), numbers(real, &held(device, &y)));
    // Rounding errors spread evenly, so each part may have its share.
    let share = (expected.len() as f64 / numbers(real, &y).len() as f64).sqrt();
    let error = found.iter().zip(&expected).map(|(a, b)| a - b).fold(0.0, f64::hypot)
        / numbers(real, &y).into_iter().fold(0.0, f64::hypot);
    let bound = share * ordinate::dft_error_bound(complex, points as u64);
    assert!(found.len() == expected.len() && error <= bound, "{error} is above {bound} in {fft:?}");
}

/// In slabs and in each kind of pencil, complex and real, both ways, transposed and not.
pub fn problems(lengths: [u64; 3], pes: u32) -> Vec<DistributedFft> {
    let problem = |(columns, flags): (u32, u32)| {
        let mut fft = DistributedFft::new(lengths, Pes::spread(pes));
        (fft.columns, fft.is_real, fft.is_transposed) = (columns, flags & 1 != 0, flags & 2 != 0);
        fft.direction = if flags & 4 == 0 { DftDirection::Forward } else { DftDirection::Inverse };
        fft
    };
    let columns = (1..=pes).filter(|&columns| pes.is_multiple_of(columns));
    columns.flat_map(|columns| (0..8).map(move |flags| (columns, flags))).map(problem).collect()
}

#[test]
fn slabs_and_pencils_equal_a_whole_transform() {
    let all =
        [([5, 7, 9], 4), ([10, 3, 8], 6), ([4, 4, 2], 2), ([1, 1, 1], 3)].map(|(lengths, pes)| problems(lengths, pes));
    for ((number, mut fft), target) in
        all.concat().into_iter().enumerate().filter(|own| is_sampled(own.0, 4)).zip(amd_targets().cycle())
    {
        fft.precision = if number % 3 == 0 { Precision::Double } else { Precision::Single };
        check(&fft, &Emulator::with_target(target).with_schedule(number as u64));
    }
}

#[test]
fn the_decomposition_is_proved_and_a_wrong_one_is_refuted() {
    for fft in problems([50, 42, 36], 6) {
        assert!(prove(&fft.program().unwrap()).unwrap().iter().all(|own| own.verdict == Verdict::Proved), "{fft:?}");
    }
    // Each PE has 9 planes, and now takes its slab to start 8 after the one before.
    let text = DistributedFft::new([50, 42, 36], Pes::spread(6)).program().unwrap().to_string();
    let right = text.lines().find(|line| line.starts_with("flatten (peer, own.plane) -> ")).unwrap();
    let wrong: Program = text.replace(right, &(right.replace("flatten", "join") + " strides (8, 1)")).parse().unwrap();
    assert!(prove(&wrong).unwrap().iter().any(|own| matches!(own.verdict, Verdict::Refuted(_))));
}

#[test]
fn the_memory_of_a_rank_falls_with_the_ranks() {
    let bytes = |fft: DistributedFft| -> u64 {
        let manifest =
            ordinate::compile(&fft.program().unwrap(), ordinate::Target::default().for_ranks()).unwrap().manifest;
        let own = manifest.buffers.iter().filter(|own| own.alias.is_none() && own.file.is_none());
        own.map(|own| own.bytes.resolve::<u64>(&Default::default()).unwrap()).sum()
    };
    let mut cases =
        Vec::from_iter((1..=6u32).flat_map(|pes| [1, pes / 2, pes].map(|columns| ([50, 42, 36], pes, columns.max(1)))));
    cases.retain(|own| own.1.is_multiple_of(own.2));
    for (lengths, pes, columns) in cases.into_iter().chain([([1024; 3], 4096, 64)]) {
        let mut fft = DistributedFft::new(lengths, Pes::spread(pes));
        fft.columns = columns;
        // It has `x`, `y` and two parts of work memory, each with its spare places.
        let parts = (bytes(fft) * u64::from(pes)) as f64 / (8 * lengths.iter().product::<u64>()) as f64;
        assert!((2.0..4.6).contains(&parts), "{parts} in {fft:?}");
    }
}
