//! Wave instructions a second on one core, with the checks on and off. Each figure is the best of
//! several runs, by the CPU time of the thread.
//!
//! An argument keeps only the rows whose kernel or target contains it.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/emulator/support.rs"]
mod support;

use std::time::Instant;

use ordinate_emulator::{CodeObject, Launch, Memory};
use rustix::time::{ClockId, clock_gettime};

const SOURCE: &str = "
    #define LOOP(name, type, step) kernel void name(global type *x, global type *y) { \\
        type a = x[global_id(x)], b = a + 1, c = a + 2, d = a + 3; \\
        for (uint i = 0; i < 400; i++) { step(a, b) step(b, c) step(c, d) step(d, a) } \\
        y[global_id(x)] = a + b + c + d; }
    #define MIX(p, q) p = (p ^ q >> 3) * 2654435761u + q;
    #define DECAY(p, q) p = __builtin_elementwise_fma(p, p * 0.125f, q * 0.25f) + 0.5f;
    LOOP(integer, uint, MIX)
    LOOP(f32, float, DECAY)
    LOOP(f32x2, float2, DECAY)
    LOOP(f64, double, DECAY)

    // Radix-2 passes of complex butterflies through LDS.
    kernel void butterflies(global float2 *x, global float2 *y) {
        local float2 points[512];
        uint id = local_id(x), base = 512 * group_id(x);
        float2 a = x[base + id], b = x[base + id + 256], turn = x[id];
        for (uint pass = 0; pass < 64; pass++) {
            float2 turned = (float2)(b.x * turn.x - b.y * turn.y, b.x * turn.y + b.y * turn.x);
            points[2 * id] = 0.5f * (a + turned);
            points[2 * id + 1] = 0.5f * (a - turned);
            sync();
            a = points[id], b = points[id + 256];
            sync();
        }
        y[base + id] = a, y[base + id + 256] = b;
    }

    kernel void transpose(global uint *x, global uint *y) {
        local uint tile[32][33];
        uint column = local_id(x) % 32, first = local_id(x) / 32;
        for (uint part = 0; part < 16; part++) {
            uint left = part * 32, top = group_id(x) * 32;
            for (uint row = first; row < 32; row += 8) tile[row][column] = x[(top + row) * 512 + left + column];
            sync();
            for (uint row = first; row < 32; row += 8) y[(left + row) * 2048 + top + column] = tile[column][row];
            sync();
        }
    }

    // Four independent products of 16x16x16 in f16.
    #ifdef __GFX9__
    typedef half4 factor;
    typedef float4 sums;
    #define PRODUCT(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
    #else
    typedef half16 factor;
    typedef float8 sums;
    #define PRODUCT __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
    #endif
    kernel void matrices(global factor *x, global sums *y) {
        factor a = x[local_id(x) % 16], b = x[local_id(x) % 16 + 16];
        sums p = 0, q = 0, r = 0, s = 0;
        for (uint i = 0; i < 100; i++) {
            p = PRODUCT(a, a, p), q = PRODUCT(a, b, q), r = PRODUCT(b, a, r), s = PRODUCT(b, b, s);
        }
        y[global_id(x)] = p + q + r + s;
    }

    kernel void tiny(global uint *x, global uint *y) { y[global_id(x)] = x[global_id(x)] + 1; }";

const KERNELS: [&str; 7] = ["integer", "f32", "f32x2", "f64", "butterflies", "transpose", "matrices"];
const BUFFER_BYTES: usize = 4 << 20;
const RUNS: usize = 7;

fn thread_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

/// The least time that `run` takes by `clock`.
fn best(clock: impl Fn() -> f64, mut run: impl FnMut()) -> f64 {
    let times = (0..RUNS).map(|_| {
        let start = clock();
        run();
        clock() - start
    });
    times.fold(f64::INFINITY, f64::min)
}

fn launch(kernel: &str, workgroups: u32, memory: &mut Memory) -> Launch {
    // As f32 and as f64, these are ordinary numbers between 0 and 1.
    let words = (0..BUFFER_BYTES as u32 / 4).flat_map(|index| (0x3e00_0000 + index).to_le_bytes());
    let contents = Vec::from_iter(words);
    let [x, y] = [(); 2].map(|()| support::upload(memory, &contents).to_le_bytes());
    Launch::new(kernel, [workgroups, 1, 1], [256, 1, 1]).argument(&x).argument(&y)
}

fn measure(code: &CodeObject, kernel: &str) {
    let (mut memory, epoch) = (Memory::new(), Instant::now());
    let launch = launch(kernel, 64, &mut memory);
    let millions = code.run(&launch, &mut memory).unwrap().counters.wave_instructions as f64 / 1e6;
    let mut rate = |clock: &dyn Fn() -> f64, launch: Launch| {
        millions / best(clock, || drop(code.run(&launch, &mut memory).unwrap()))
    };
    let checked = rate(&thread_seconds, launch.clone().threads(1));
    let unchecked = rate(&thread_seconds, launch.clone().threads(1).checks(false));
    let parallel = rate(&|| epoch.elapsed().as_secs_f64(), launch);
    let (target, cost) = (code.target(), 100.0 * (unchecked / checked - 1.0));
    println!("{target:8} {kernel:12} {checked:8.1} {unchecked:10.1} {cost:+8.0}% {parallel:12.1}");
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("Millions of wave instructions a second. The last column is by the wall clock, with checks.");
    println!("target   kernel        checked  unchecked  cost of checks  all cores");
    for target in ["gfx942", "gfx1100"] {
        let code = support::opencl(target, SOURCE);
        for kernel in KERNELS.into_iter().filter(|kernel| kernel.contains(&filter) || target.contains(&filter)) {
            measure(&code, kernel);
        }
        let mut memory = Memory::new();
        let tiny = launch("tiny", 2, &mut memory);
        let thousand = best(thread_seconds, || (0..1000).for_each(|_| drop(code.run(&tiny, &mut memory).unwrap())));
        println!("{target:8} a launch of 512 workitems takes {:.0} microseconds", 1e3 * thousand);
    }
}
