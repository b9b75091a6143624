//! Warp exchanges, against rocPRIM's definitions as this file states them.

use crate::{amd_targets, emulators, is_sampled, machine_code, program, run_checked, wave_size, words};
use ordinate::generate::{ExchangeForm, WarpExchange};
use ordinate::ir::{Means, Scalar};
use ordinate::runtime::Device;
use ordinate::{Emulator, Inputs, Target};

use ExchangeForm::{BlockedToStriped, ScatterToStriped, StripedToBlocked};

const FORMS: [(ExchangeForm, Means); 5] = [
    (BlockedToStriped, Means::Lds),
    (BlockedToStriped, Means::Lanes),
    (StripedToBlocked, Means::Lds),
    (StripedToBlocked, Means::Lanes),
    (ScatterToStriped, Means::Lds),
];

fn case((form, means): (ExchangeForm, Means), scalar: Scalar, (items, width): (u32, u32)) -> WarpExchange {
    let mut case = WarpExchange::new(form, items, width, 256, scalar);
    case.means = Some(means);
    case
}

fn cases(scalars: &[Scalar], items: &[u32], widths: &[u32]) -> Vec<WarpExchange> {
    let shapes = || items.iter().flat_map(|&items| widths.iter().map(move |&width| (items, width)));
    let of_type =
        |&scalar: &Scalar| FORMS.into_iter().flat_map(move |form| shapes().map(move |shape| case(form, scalar, shape)));
    scalars.iter().flat_map(of_type).collect()
}

/// The grid of rocPRIM's benchmark.
pub fn grid() -> Vec<WarpExchange> {
    let squares = FORMS[..4].iter().flat_map(|&form| [32, 64].map(|side| case(form, Scalar::I32, (side, side))));
    cases(&[Scalar::I32, Scalar::I128, Scalar::U128], &[1, 4, 16], &[16, 32, 64]).into_iter().chain(squares).collect()
}

/// Other numbers of items, narrow logical warps, and the other sizes of element.
pub fn beyond_the_grid() -> Vec<WarpExchange> {
    let scalars = [Scalar::U8, Scalar::F16, Scalar::F32, Scalar::F64, Scalar::U128];
    cases(&scalars, &[2, 3, 5, 6, 7, 8, 12], &[1, 2, 4, 8, 16, 32, 64])
}

pub fn fits(case: &WarpExchange, device: &dyn Device) -> bool {
    case.width <= wave_size(device) || case.means == Some(Means::Lds)
}

pub fn check(device: &dyn Device, case: &WarpExchange) {
    let contents = run_checked(&case.program().unwrap(), device, Inputs::default());
    let (items, width, scalar) = (case.items as usize, case.width as usize, case.scalar);
    let ranks = contents.get("ranks").map(|ranks| words(ranks));
    for at in 0..case.threads as usize * items {
        let (thread, slot) = (at / items, at % items);
        let position = match case.form {
            BlockedToStriped => thread % width * items + slot,
            StripedToBlocked => slot * width + thread % width,
            _ => ranks.as_ref().unwrap()[at] as usize,
        };
        let in_warp =
            if case.form == StripedToBlocked { position } else { position % width * items + position / width };
        let found = scalar.read(&contents["y"], thread / width * width * items + in_warp);
        assert_eq!(found, scalar.read(&contents["x"], at), "{case:?} on {}", device.target());
    }
}

/// Checks the values, and that the machine code moves them by the means that was asked for.
fn check_on_the_emulator(target: Target, case: &WarpExchange) {
    let emulator = Emulator::with_target(target);
    check(&emulator, case);
    let (counters, code) = (emulator.counters(), machine_code(&case.program().unwrap(), target));
    let uses = |names: [&str; 2]| names.iter().any(|name| code.contains(name));
    let through_lds = [uses(["ds_write", "ds_store"]), uses(["ds_read", "ds_load"])];
    let crosses_waves = (case.items > 1 || case.form == ScatterToStriped) && case.width > target.machine().wave_size;
    let context = format!("{case:?} on {target}");
    assert_eq!(through_lds, [case.means == Some(Means::Lds); 2], "{context}");
    assert_eq!(code.contains("s_barrier"), crosses_waves, "{context}");
    if case.means == Some(Means::Lanes) {
        let words = u64::from(case.items * case.scalar.bits().div_ceil(32) * case.threads / target.machine().wave_size);
        let moves = case.items > 1 && case.width > 1;
        assert!((u64::from(moves)..=words).contains(&counters.cross_lane_ops), "{context}: {counters:?}");
    } else if case.form != ScatterToStriped {
        assert_eq!(counters.lds_bank_conflicts, 0, "{context}");
    }
}

fn check_a_sample(cases: &[WarpExchange], one_in: u64) {
    let all = amd_targets().flat_map(|target| cases.iter().map(move |case| (target, case)));
    for (_, (target, case)) in all.enumerate().filter(|&(number, _)| is_sampled(number, one_in)) {
        if fits(case, &Emulator::with_target(target)) {
            check_on_the_emulator(target, case);
        }
    }
}

#[test]
fn rocprims_grid_is_right_and_free_of_bank_conflicts() {
    check_a_sample(&grid(), 6);
}

#[test]
fn any_number_of_items_is_right_and_free_of_bank_conflicts() {
    check_a_sample(&beyond_the_grid(), 40);
}

#[test]
fn the_example_of_four_lanes_and_two_items() {
    for means in [Means::Lds, Means::Lanes] {
        let mut case = case((BlockedToStriped, means), Scalar::U8, (2, 4));
        case.threads = 4;
        let contents =
            run_checked(&case.program().unwrap(), &Emulator::new(), Inputs::default().buffer("x", (0..8).collect()));
        assert_eq!(contents["y"], [0, 4, 1, 5, 2, 6, 3, 7]);
    }
}

#[test]
fn no_exchange_by_lanes_takes_more_operations_than_rocprims() {
    let bounds = [
        (4, 16, 12),
        (4, 32, 16),
        (4, 64, 16),
        (16, 16, 32),
        (16, 32, 52 / 2),
        (16, 64, 54 / 2),
        (32, 32, 80),
        (64, 64, 192),
    ];
    for (target, form) in
        amd_targets().flat_map(|target| [BlockedToStriped, StripedToBlocked].map(|form| (target, form)))
    {
        let wave_size = target.machine().wave_size;
        for (items, width, bound) in bounds.into_iter().filter(|&(_, width, _)| width <= wave_size) {
            let (mut case, emulator) =
                (case((form, Means::Lanes), Scalar::I32, (items, width)), Emulator::with_target(target));
            case.threads = wave_size;
            check(&emulator, &case);
            // Each lane has at most one item that stays, so no correct code has fewer.
            let operations = emulator.counters().cross_lane_ops;
            assert!((u64::from(items) - 1..=bound).contains(&operations), "{case:?} on {target}: {operations}");
        }
    }
}

/// Exchanges of two types and two reaches, twice in a loop. Together they would need 96 KiB.
pub fn check_shared_lds(device: &dyn Device) {
    let program = program(
        "input x: u64[256, 16]\noutput y: u64[256, 16]\nloop k: 2\ndim at: 4096\ndim place: 4096
         workitem a: 256\nworkitem b: 256\nworkitem c: 256\nregister r: 16\nregister s: 16\nregister u: 16
         dim warp: 8\ndim lane: 32\ntile c -> (warp, lane)
         flatten (a, r) -> at\nflatten (s, b) -> at\nflatten (b, s) -> place\nflatten (warp, u, lane) -> place
         flatten (a, r) -> x\nflatten (a, r) -> y
         kernel mix grid (1) block (256) {
           %x = load x[a, r]
           %y = for k carry %v = %x {
             %striped = exchange %v over at from [a, r] to [b, s]
             %in_warps = exchange %striped over place from [b, s] to [c, u] via lds
             %narrow = convert u32 %in_warps
             %back = exchange %narrow over place from [c, u] to [b, s] via lds
             %wide = convert u64 %back
             %blocked = exchange %wide over at from [b, s] to [a, r]
             yield %blocked
           }
           store %y -> y[a, r]
         }",
    );
    let contents = run_checked(&program, device, Inputs::default());
    let low_words: Vec<u32> = words(&contents["x"]).chunks(2).flat_map(|pair| [pair[0], 0]).collect();
    assert_eq!(words(&contents["y"]), low_words);
}

#[test]
fn a_kernels_exchanges_share_their_lds_without_a_race() {
    emulators().for_each(|emulator| check_shared_lds(&emulator));
}

/// A gather and a scatter by run-time indices, of which some are out of range.
pub fn check_data_indices(device: &dyn Device) {
    let program = program(
        "param N: 1..=1000\ninput table: u32[N, 4]\ninput at: i16[64]\ninput to: u64[64] permutation 64
         output rows: u32[64, 4]\noutput kept: i16[40]\nworkitem t: 64\nregister r: 4\ndata row: N\ndata place: 40
         flatten (row, r) -> table\nflatten (t, r) -> rows\npass t -> at\npass t -> to\npass place -> kept
         kernel indexed grid (1) block (64) {
           %at = load at[t]\n%row = load table[row, r] with %at\nstore %row -> rows[t, r]
           %to = load to[t]\nstore %at -> kept[place] with %to\n}",
    );
    let at: Vec<i16> = (0..64).map(|t| t * 7 % 64 - 9).collect();
    let inputs = Inputs::default().size("N", 50).buffer("at", at.iter().flat_map(|at| at.to_le_bytes()).collect());
    let contents = run_checked(&program, device, inputs);
    let table = words(&contents["table"]);
    let row = |&at: &i16| if (0..50).contains(&at) { &table[4 * at as usize..][..4] } else { &[0; 4] };
    assert_eq!(words(&contents["rows"]), at.iter().flat_map(row).copied().collect::<Vec<_>>());
    let sender = |place: u128| (0..64).find(|&t| Scalar::U64.read(&contents["to"], t) == place).unwrap();
    assert_eq!(contents["kept"], (0..40).flat_map(|place| at[sender(place)].to_le_bytes()).collect::<Vec<_>>());
}

#[test]
fn data_can_index_loads_and_stores() {
    emulators().for_each(|emulator| check_data_indices(&emulator));
}

#[test]
fn ranks_that_are_no_permutation_are_bad_input() {
    let program = WarpExchange::new(ScatterToStriped, 1, 4, 8, Scalar::F32).program().unwrap();
    let executable = ordinate::compile(&program, Target::default()).unwrap();
    for (ranks, cause) in
        [([3u32, 2, 1, 0, 0, 1, 1, 2], "element 6 of `ranks` is 1"), ([0, 4, 1, 2, 0, 1, 2, 3], "must be from 0 to 3")]
    {
        let inputs = Inputs::default().buffer("ranks", ranks.map(u32::to_le_bytes).concat());
        let error = ordinate::run(&program, &executable, &Emulator::new(), inputs).unwrap_err();
        assert!(!error.is_finding() && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn an_exchange_across_waves_cannot_go_via_lanes() {
    let program = case((BlockedToStriped, Means::Lanes), Scalar::I32, (4, 64)).program().unwrap();
    let error = ordinate::compile(&program, "gfx1100".parse().unwrap()).unwrap_err().to_string();
    assert!(error.ends_with("within groups of 64 workitems, and the target's waves have 32"), "{error}");
}
