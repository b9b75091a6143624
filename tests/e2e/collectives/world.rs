//! The host's forms: the heap, teams and active sets.

use super::{BROADCAST, SUM, UNTOUCHED, data, define};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{CollectiveKind, Pes, Scalar, Team};
use ordinate::runtime::{Device, Heap};
use ordinate::{CollectiveCall, Communicator, Emulator, World};

/// Calls of several teams are queued with no wait between them, each on the last one's result.
pub fn check_queued_calls(device: &dyn Device) {
    let world = World::new(device, 8, 1 << 20).unwrap();
    let (heap, split) = (world.heap(), |parent, ranks: &str| world.split(parent, ranks.parse().unwrap()).unwrap());
    let [even, odd] = ["0,2,4", "1,2,4"].map(|ranks| split(world.everyone(), ranks));
    let nested = split(odd, "1,2,2");
    assert_eq!(nested.team, Team { start: 3, stride: 4, size: 2 });
    let [sync, work] = [Communicator::SYNC_BYTES, Communicator::WORK_BYTES].map(|bytes| heap.allocate(bytes).unwrap());
    let set = world.active_set([1, 1, 3], sync, work).unwrap();

    let memories = [(); 2].map(|()| heap.allocate(8 * 4 * 5000).unwrap());
    let mut model: [Vec<Vec<u8>>; 2] =
        [0, 8].map(|first| (first..first + 8).map(|seed| data(Scalar::I32, 8 * 5000, seed)).collect());
    for (memory, copies) in memories.iter().zip(&model) {
        (0..).zip(copies).for_each(|(pe, bytes)| heap.write(pe, *memory, bytes).unwrap());
    }
    let calls = [
        (even, CollectiveKind::Alltoall, 5000, [0, 1]),
        (odd, CollectiveKind::Fcollect, 301, [0, 1]),
        (world.everyone(), SUM, 5000, [1, 1]),
        (even, SUM, 100, [1, 0]),
        (even, SUM, 100, [0, 1]),
        (nested, CollectiveKind::Alltoall, 1, [1, 0]),
        (set, CollectiveKind::Broadcast { root: 1, skips_root: false }, 301, [0, 1]),
        (set, SUM, 7, [1, 1]),
        (world.everyone(), CollectiveKind::Alltoall, 5000, [1, 0]),
    ];
    for (communicator, kind, count, [from, to]) in calls {
        world
            .enqueue(communicator, CollectiveCall::new(kind, Scalar::I32, count, memories[to], memories[from]))
            .unwrap();
        let mut problem = CollectiveProblem::new(kind, Pes::spread(8), count, Scalar::I32);
        problem.team = communicator.team;
        if let CollectiveKind::Broadcast { skips_root, .. } = &mut problem.kind {
            *skips_root = true;
        }
        define(&problem, &model[from].clone(), &mut model[to]);
    }
    for (memory, copies) in memories.iter().zip(&model) {
        assert!((0..).zip(copies).all(|(pe, bytes)| heap.read(pe, *memory).unwrap() == *bytes));
    }
    assert!((0..8).all(|pe| heap.read(pe, sync).unwrap().iter().all(|&byte| byte == 0)));
}

#[test]
fn calls_of_several_teams_are_queued_back_to_back() {
    (0..3).for_each(|seed| check_queued_calls(&Emulator::new().with_schedule(seed)));
}

#[test]
fn the_heap_reuses_what_is_released() {
    let emulator = Emulator::new();
    let heap = Heap::new(&emulator, 3, 1024).unwrap();
    let [first, second, third] = [1, 300, 256].map(|bytes| heap.allocate(bytes).unwrap());
    assert_eq!([second, third].map(|own| own.placement().on(2) - first.placement().on(2)), [256, 768]);
    assert!(heap.allocate(1).unwrap_err().to_string().contains("no room"));
    heap.release(second).unwrap();
    assert!(heap.read(0, second).is_err() && heap.release(second).is_err() && heap.allocate(513).is_err());
    assert_eq!(heap.allocate(512).unwrap().placement(), second.placement());
    heap.write(1, first, &[UNTOUCHED]).unwrap();
    assert_eq!([0, 1, 2].map(|pe| heap.read(pe, first).unwrap()[0]), [0, UNTOUCHED, 0]);
    assert!(heap.read(3, first).is_err() && heap.write(0, first, &[0, 0]).is_err() && first.slice(0..2).is_none());
}

#[test]
fn bad_calls_are_refused_with_the_cause() {
    let emulator = Emulator::new();
    let (world, other) = (World::new(&emulator, 4, 1 << 16).unwrap(), World::new(&emulator, 4, 1 << 16).unwrap());
    let ([a, b], foreign) =
        ([(); 2].map(|()| world.heap().allocate(1024).unwrap()), other.heap().allocate(1024).unwrap());
    let slice = |bytes| a.slice(bytes).unwrap();
    for (kind, count, dest, source, cause) in [
        (CollectiveKind::Fcollect, 65, a, b, "`dest` has 1024 bytes, and the call needs 1040"),
        (CollectiveKind::Alltoall, 4, a, a, "cannot work in place"),
        (SUM, 64, slice(16..1024), a, "overlap in part"),
        (SUM, 64, slice(4..1024), b, "aligned to 16 bytes"),
        (BROADCAST, 1, foreign, b, "another heap"),
        (CollectiveKind::Broadcast { root: 4, skips_root: false }, 1, a, b, "ranks end at 3"),
    ] {
        let error =
            world.run(world.everyone(), CollectiveCall::new(kind, Scalar::I32, count, dest, source)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(world.split(world.everyone(), "2,2,2".parse().unwrap()).is_err());
    assert!(world.active_set([0, 40, 2], a, b).is_err() && world.active_set([0, 0, 2], a, b).is_err());
}
