//! Waves and workgroups that wait for each other, and workgroups on several threads.

use std::collections::HashSet;
use std::sync::Mutex;

use ordinate_emulator::{FaultKind, Launch, Memory};

use crate::support::{assembly, assert_mentions, fault_of, on_every_target, opencl, run, run_assembly, wave_size};

const FLAGS: &str = "
    #define peek(at) __scoped_atomic_load_n(at, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)
    #define post(at, value) __scoped_atomic_store_n(at, value, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE)
    #define add(at, value) __scoped_atomic_fetch_add(at, value, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE)
";

/// Far too few steps to be the reason that a spin is reported, and far more than a proof takes.
fn launch(kernel: &str, workgroups: u32, workitems: u32) -> Launch {
    Launch::new(kernel, [workgroups, 1, 1], [workitems, 1, 1]).step_limit(200_000)
}

#[test]
fn spins_that_nothing_can_end() {
    let source = "
        kernel void plain(global uint *y) { while (!peek(y)) __builtin_amdgcn_s_sleep(1); }
        kernel void counting(global uint *y) { uint tries = 0; while (!peek(y)) tries++; y[1] = tries; }
        kernel void scanning(global uint *y) { for (uint at = 0; !peek(y + at); at = (at + 1) % 7) {} }
        kernel void locking(global uint *y) { while (__sync_val_compare_and_swap(y, 1, 2) != 1) {} }
        kernel void together(global uint *y) {
            local uint seen;
            for (bool done = false; !done; sync()) {
                if (local_id(x) == 0) seen = peek(y);
                sync();
                done = seen;
            }
        }
        kernel void blocking(global uint *y) {
            if (local_id(x) >= 64) while (!peek(y)) {}
            sync();
            post(y, 1);
        }";
    on_every_target(&format!("{FLAGS}{source}"), |code| {
        let waves = 128 / wave_size(code.target()) as usize;
        for kernel in ["plain", "counting", "scanning", "locking", "together"] {
            let fault = fault_of(run(code, launch(kernel, 3, 128), &mut [&mut [0; 8]]));
            let FaultKind::EndlessSpin { spinning, unstarted: 0 } = &fault.kind else { panic!("{fault}") };
            assert_eq!((fault.workgroup, fault.wave, spinning.len()), ([0; 3], 0, waves));
            assert_mentions(&fault.instruction, &["global_"]);
        }
        let fault = fault_of(run(code, launch("blocking", 1, 128), &mut [&mut [0]]));
        let FaultKind::EndlessBarrier { waiting, spinning, .. } = &fault.kind else { panic!("{fault}") };
        assert_eq!((waiting.len(), spinning[0].wave as usize), (waves / 2, waves / 2));
        assert_mentions(&fault, &["can never finish", "wait at blocking+", "`s_barrier", "spin at blocking+"]);
    });
}

#[test]
fn long_waits_that_do_end() {
    let source = "
        kernel void timeout(global uint *y) { uint tries = 0; while (!peek(y) && ++tries < 9000) {} y[1] = tries; }
        kernel void backwards(global uint *y) {
            uint next = group_id(x) == 19 ? 1 : 0;
            while (!next) next = peek(y + group_id(x) + 1);
            post(y + group_id(x), next + 1);
        }
        kernel void noisy(global uint *y) { if (group_id(x) == 5) post(y, 1); else while (!peek(y)) add(y + 1, 1); }
        kernel void early_exit(global uint *y) { if (local_id(x) < 64) return; sync(); add(y, 1); }";
    on_every_target(&format!("{FLAGS}{source}"), |code| {
        for threads in [1, 0] {
            let result = |launch: Launch| {
                let mut y = [0; 21];
                run(code, launch.threads(threads).step_limit(Launch::DEFAULT_STEP_LIMIT), &mut [&mut y]).unwrap();
                y
            };
            assert_eq!(result(launch("timeout", 1, 1))[1], 9000);
            assert_eq!(result(launch("backwards", 20, 1))[..20], Vec::from_iter((2..22).rev()));
            assert_eq!(result(launch("noisy", 6, 1))[0], 1);
            assert_eq!(result(launch("early_exit", 1, 192))[0], 128);
        }
    });
}

#[test]
fn a_grid_barrier_needs_every_workgroup_resident() {
    let source = "kernel void meet(uint all, global uint *y) { add(y, 1); while (peek(y) < all) {} }";
    // With 64 KiB of LDS each, a compute unit of gfx90a holds one and a processor of gfx1201 two.
    for (target, resident) in [("gfx90a", 110), ("gfx1201", 2 * 32)] {
        let code = opencl(target, &format!("{FLAGS}{source}"));
        let meet = |all: u32| {
            run(&code, launch("meet", all, 1).dynamic_lds(64 << 10).argument(&all.to_le_bytes()), &mut [&mut [0]])
        };
        meet(resident).unwrap();
        assert_mentions(fault_of(meet(resident + 2)), &["spin can never finish", "2 more workgroups cannot start"]);
    }
}

#[test]
fn loops_and_barriers_in_assembly() {
    let code = assembly("gfx1201", &["1: s_branch 1b", "s_barrier_wait -1", "s_barrier_signal -1; s_barrier_wait -1"]);
    assert_mentions(fault_of(run_assembly(&code, 0, 64, &mut [])), &["waves [0, 1] spin at k0+", "`s_branch"]);
    assert_mentions(fault_of(run_assembly(&code, 1, 64, &mut [])), &["waves [0, 1] wait at k1+", "`s_barrier_wait"]);
    run_assembly(&code, 1, 32, &mut []).unwrap();
    run_assembly(&code, 2, 64, &mut []).unwrap();
}

const BUSY: &str = "kernel void busy(global uint *y, global uint *total) {
    uint value = global_id(x);
    for (uint i = 0; i < 200 + group_id(x) % 7 * 100; i++) value = value * value + i;
    y[global_id(x)] = value;
    __sync_fetch_and_add(total, 1);
}";

#[test]
fn threads_do_not_change_what_is_reported() {
    let code = opencl("gfx942", BUSY);
    let outcome = |threads, length| {
        let (mut y, mut total) = (vec![0; length], [0]);
        let launch = launch("busy", 200, 64).threads(threads).trace_global_accesses(true);
        (run(&code, launch, &mut [&mut y, &mut total]), y, total)
    };
    let (alone, together) = (outcome(1, 200 * 64), outcome(0, 200 * 64));
    assert_eq!(alone.2, [200 * 64]);
    assert!(alone == together);
    // Every workgroup from the 150th on overruns.
    for _ in 0..5 {
        let fault = fault_of(outcome(0, 150 * 64 + 3).0);
        assert_eq!((fault.workgroup, fault.lane), ([150, 0, 0], 3));
    }
}

#[test]
fn progress_is_reported_in_order_from_no_more_threads_than_asked() {
    let (code, mut memory) = (opencl("gfx1100", BUSY), Memory::new());
    let [y, total] = [4 * 64 * 600, 4].map(|bytes| memory.allocate(bytes).unwrap().to_le_bytes());
    for (workgroups, threads, expected) in [(600, 1, 1), (600, 2, 2), (3, 4, 1)] {
        let calls = Mutex::new(Vec::new());
        let progress = |done, all| calls.lock().unwrap().push((done, all, std::thread::current().id()));
        let launch = launch("busy", workgroups, 64).argument(&y).argument(&total).threads(threads);
        code.run_with_progress(&launch, &mut memory, &progress).unwrap();
        let (calls, all) = (calls.into_inner().unwrap(), u64::from(workgroups));
        assert!(calls.iter().map(|call| (call.0, call.1)).eq((1..=all).map(|done| (done, all))));
        assert_eq!(HashSet::<_>::from_iter(calls.iter().map(|call| call.2)).len(), expected);
    }
}
