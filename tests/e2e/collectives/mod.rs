//! Collectives, against their definitions in plain Rust.

mod faults;
pub mod ffts;
pub mod library;
pub mod programs;
pub mod random;
#[cfg(feature = "mpi")]
mod ranks;
pub mod world;

use crate::{amd_targets, is_sampled};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{Arithmetic, CollectiveKind, Pes, Scalar, Scope, Team};
use ordinate::runtime::Device;
use ordinate::{CollectiveCall, Emulator, Inputs, Target, World};
use rayon::prelude::*;

const BROADCAST: CollectiveKind = CollectiveKind::Broadcast { root: 0, skips_root: false };
const SUM: CollectiveKind = CollectiveKind::Reduce(Arithmetic::Add);
const UNTOUCHED: u8 = 0x5a;

/// Floats of many sizes, so that a sum depends on its order.
fn data(scalar: Scalar, elements: u64, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; elements as usize * scalar.bytes()];
    for index in 0..elements as usize {
        let hash = (index as u64 + 1 + (seed << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (hash ^ hash >> 31).wrapping_mul(hash | 1);
        let float = (hash as i32 as f64) / 1.1e9 * f64::from(1 << (hash >> 61));
        scalar.write(
            &mut bytes,
            index,
            if scalar.is_float() { scalar.bits_of(float) } else { scalar.truncate((hash >> 1 | 1).into()) },
        );
    }
    bytes
}

fn combine(op: Arithmetic, scalar: Scalar, a: &[u8], b: &[u8]) -> Vec<u8> {
    macro_rules! elementwise {
        ($type:ty, |$x:ident, $y:ident| $body:expr) => {
            (a.as_chunks().0.iter().zip(b.as_chunks().0))
                .map(|(&x, &y)| (<$type>::from_le_bytes(x), <$type>::from_le_bytes(y)))
                .flat_map(|($x, $y)| $body.to_le_bytes())
                .collect()
        };
    }
    let place = [
        Arithmetic::Add,
        Arithmetic::Mul,
        Arithmetic::Min,
        Arithmetic::Max,
        Arithmetic::And,
        Arithmetic::Or,
        Arithmetic::Xor,
    ];
    let place = place.iter().position(|&known| known == op).unwrap();
    macro_rules! integers {
        ($type:ty) => {
            elementwise!($type, |x, y| [x.wrapping_add(y), x.wrapping_mul(y), x.min(y), x.max(y), x & y, x | y, x ^ y]
                [place])
        };
    }
    match scalar {
        Scalar::F32 => elementwise!(f32, |x, y| [x + y, x * y, x.min(y), x.max(y)][place]),
        Scalar::F64 => elementwise!(f64, |x, y| [x + y, x * y, x.min(y), x.max(y)][place]),
        Scalar::I16 => integers!(i16),
        Scalar::I32 => integers!(i32),
        _ => integers!(i64),
    }
}

/// Applies the definition to each PE's `dest`.
fn define(problem: &CollectiveProblem, sources: &[Vec<u8>], dests: &mut [Vec<u8>]) {
    let (Team { start, stride, size }, block) = (problem.team, problem.count as usize * problem.scalar.bytes());
    let members: Vec<usize> = (0..size).map(|rank| (start + rank * stride) as usize).collect();
    for (rank, &pe) in members.iter().enumerate() {
        let all = members.iter().map(|&pe| &sources[pe]);
        let result: Vec<u8> = match problem.kind {
            CollectiveKind::Alltoall => all.flat_map(|source| &source[rank * block..][..block]).copied().collect(),
            CollectiveKind::Fcollect => all.flat_map(|source| &source[..block]).copied().collect(),
            CollectiveKind::Broadcast { root, skips_root: true } if root as usize == rank => continue,
            CollectiveKind::Broadcast { root, .. } => sources[members[root as usize]][..block].to_vec(),
            CollectiveKind::Reduce(op) => {
                all.map(|own| own[..block].to_vec()).reduce(|a, b| combine(op, problem.scalar, &a, &b)).unwrap()
            }
            _ => unreachable!(),
        };
        dests[pe][..result.len()].copy_from_slice(&result);
    }
}

/// Each PE's source, and its destination before and after. That has `slack` more bytes, which nothing may write.
fn contents(problem: &CollectiveProblem, slack: usize) -> [Vec<Vec<u8>>; 3] {
    let [read, written] = problem.lengths();
    let sources: Vec<Vec<u8>> = (0..problem.pes.count).map(|pe| data(problem.scalar, read, pe.into())).collect();
    let first = |source: &Vec<u8>| match problem.in_place {
        true => [source.clone(), vec![UNTOUCHED; slack]].concat(),
        false => vec![UNTOUCHED; written as usize * problem.scalar.bytes() + slack],
    };
    let before: Vec<Vec<u8>> = sources.iter().map(first).collect();
    let mut after = before.clone();
    define(problem, &sources, &mut after);
    [sources, before, after]
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Program(Option<Scope>),
    Host,
    Stream,
}

/// What a device holds of a buffer: all the PEs' parts, or if it is a rank, its own.
fn held(device: &dyn Device, whole: &[u8]) -> Vec<u8> {
    let (pe, pes) = device.peers().map_or((0, 1), |own| (own.pe() as usize, own.everyone().size as usize));
    whole[whole.len() / pes * pe..][..whole.len() / pes].to_vec()
}

pub fn check(mut problem: CollectiveProblem, form: Form, devices: &[&dyn Device]) {
    if let Form::Program(scope) = form {
        problem.scope = scope;
        let (program, [sources, before, after]) = (problem.program().unwrap(), contents(&problem, 0));
        let executable = ordinate::compile(&program, Target::for_device(devices[0]).unwrap()).unwrap();
        let [sources, before, after] = [sources, before, after].map(|all| held(devices[0], &all.concat()));
        let mut inputs = Inputs::default().buffer("source", sources);
        inputs.contents.extend((!problem.in_place).then(|| ("dest".to_owned(), before)));
        for device in devices {
            let outcome = ordinate::run(&program, &executable, *device, inputs.clone())
                .unwrap_or_else(|error| panic!("{error} in {problem:?}"));
            assert!(outcome.mismatch.is_none() && outcome.contents["dest"] == after, "{problem:?}");
        }
        return;
    }
    let [sources, before, after] = contents(&problem, 4096);
    for device in devices {
        let world = World::new(*device, problem.pes.count, 2 * before[0].len() as u64 + (1 << 16)).unwrap();
        let (heap, team) = (world.heap(), world.split(world.everyone(), problem.team).unwrap());
        let upload = |copies: &[Vec<u8>]| {
            let memory = heap.allocate(copies[0].len() as u64).unwrap();
            (0..).zip(copies).for_each(|(pe, bytes)| heap.write(pe, memory, bytes).unwrap());
            memory
        };
        let dest = upload(&before);
        let call = CollectiveCall::new(
            problem.kind,
            problem.scalar,
            problem.count,
            dest,
            if problem.in_place { dest } else { upload(&sources) },
        );
        if let Form::Host = form { world.run(team, call) } else { world.enqueue(team, call) }.unwrap();
        assert!((0..).zip(&after).all(|(pe, bytes)| heap.read(pe, dest).unwrap() == *bytes), "{problem:?} as {form:?}");
    }
}

/// The reference page's operations, with each size and sign of C type.
fn operations() -> Vec<(CollectiveKind, Scalar)> {
    use Scalar::*;
    let moves = [CollectiveKind::Alltoall, CollectiveKind::Fcollect, BROADCAST];
    let mut all: Vec<_> = moves
        .into_iter()
        .flat_map(|kind| [F32, F64, I8, I16, I32, I64, U8, U16, U32, U64].map(|scalar| (kind, scalar)))
        .collect();
    for op in [Arithmetic::Add, Arithmetic::Min, Arithmetic::Max, Arithmetic::Mul] {
        all.extend([I16, I32, I64, F32, F64].map(|scalar| (CollectiveKind::Reduce(op), scalar)));
    }
    for op in [Arithmetic::And, Arithmetic::Or, Arithmetic::Xor] {
        all.extend([I16, I32, I64].map(|scalar| (CollectiveKind::Reduce(op), scalar)));
    }
    all
}

/// Every operation, with 1 to 8 PEs, all of them and a strided team, and four counts. The root, the placement and the
/// devices vary from case to case.
pub fn problems() -> Vec<CollectiveProblem> {
    let mut all = Vec::new();
    for (kind, scalar) in operations() {
        for pes in 1..=8u32 {
            let (start, stride) = (pes / 3, 2 + pes / 7 - pes / 8);
            for team in [Team::world(pes), Team { start, stride, size: (pes - start).div_ceil(stride) }] {
                for count in [0, 1, 301, 5000] {
                    let pick = (all.len() as u32).wrapping_mul(0x9e37_79b9) >> 16;
                    let mut problem = CollectiveProblem::new(
                        kind,
                        [Pes::together(pes), Pes::spread(pes)][pick as usize % 2],
                        count,
                        scalar,
                    );
                    if let CollectiveKind::Broadcast { root, .. } = &mut problem.kind {
                        *root = pick / 8 % team.size;
                    }
                    (problem.team, problem.in_place) = (team, !kind.has_blocks() && (pick / 2).is_multiple_of(3));
                    all.push(problem);
                }
            }
        }
    }
    all
}

pub const FORMS: [Form; 5] = [
    Form::Program(Some(Scope::Wave(1))),
    Form::Program(Some(Scope::Workgroup)),
    Form::Program(None),
    Form::Host,
    Form::Stream,
];

#[test]
fn every_operation_type_and_scope_matches_its_definition() {
    let cases: Vec<_> = problems().into_iter().flat_map(|problem| FORMS.map(|form| (problem, form))).collect();
    cases.into_par_iter().enumerate().filter(|case| is_sampled(case.0, 120)).for_each(|(number, (problem, form))| {
        let target = amd_targets().nth(number / 7 % 5).unwrap();
        let emulators = [0, 1, 2].map(|seed| Emulator::with_target(target).with_schedule(3 * number as u64 + seed));
        check(problem, form, &emulators.each_ref().map(|emulator| emulator as &dyn Device));
    });
}

/// One trap is a sum that starts from each rank's own value. The other is a last segment that is moved whole.
#[test]
fn ranks_agree_bit_for_bit_and_a_short_array_is_not_overrun() {
    for (count, form) in [200, 301].into_iter().flat_map(|count| FORMS.map(|form| (count, form))) {
        let problem = CollectiveProblem::new(SUM, Pes::spread(4), count, Scalar::F32);
        let [mut sources, _, after] = contents(&problem, 0);
        sources.rotate_left(1);
        let mut rotated = after.clone();
        define(&problem, &sources, &mut rotated);
        assert_ne!(rotated, after, "the data must show the order");
        check(problem, form, &[&Emulator::new()]);
    }
}

#[test]
fn a_small_reduction_is_direct_and_a_large_one_reads_each_element_once() {
    let traffic = |count: u64| {
        let (emulator, problem) = (Emulator::new(), CollectiveProblem::new(SUM, Pes::together(8), count, Scalar::F64));
        check(problem, Form::Program(None), &[&emulator]);
        let has_partials = ordinate::compile(&problem.program().unwrap(), Target::default())
            .unwrap()
            .manifest
            .buffers
            .iter()
            .any(|buffer| buffer.name == "partials");
        (has_partials, emulator.counters().global_bytes as f64 / (2 * 8 * 8 * count) as f64)
    };
    let [direct, beyond, large] = [128, 129, 100_000].map(traffic);
    assert!(direct.0 && !beyond.0 && (1.0..1.05).contains(&large.1), "{direct:?} {beyond:?} {large:?}");
}
