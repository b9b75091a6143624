//! The library, called from many threads at once.

use crate::embedding::transpose;
use ordinate::runtime::{Device, Executable, Gpu, GpuGroup, Heap, Session};
use ordinate::{Compiler, Emulator, Inputs, Target, generate, ir, transforms};
use rayon::prelude::*;

const _: () = {
    const fn is_shared<T: Send + Sync>() {}
    const fn is_sent<T: Send>() {}
    is_shared::<(ir::Program, transforms::Pipeline, transforms::Simplifier, Compiler, Target, ordinate::Error)>();
    is_shared::<(Executable, Gpu, GpuGroup, Emulator, Session<'_>, Heap<'_>, ordinate::Cache)>();
    is_sent::<ordinate::World<'_>>();
};

fn pool() -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(8).build().unwrap()
}

#[test]
fn threads_compile_the_same_bytes_as_one_thread() {
    let programs = [transpose(129, 67), generate::Fft::new([96, 80]).program().unwrap()];
    let jobs: Vec<_> = Target::all().flat_map(|target| programs.iter().map(move |program| (program, target))).collect();
    let compile = |&(program, target): &(&ir::Program, Target)| ordinate::compile(program, target).unwrap();
    let together: Vec<Executable> = pool().install(|| jobs.par_iter().map(compile).collect());
    assert!(jobs.iter().map(compile).eq(together));
}

/// The launches are long enough for the emulator to start threads of its own.
pub fn check_shared_device(device: &dyn Device) {
    let run = |number: u64| drop(crate::run_checked(&transpose(700 + number, 500), device, Inputs::default()));
    pool().install(|| (0..24).into_par_iter().for_each(run));
}

#[test]
fn threads_share_one_device() {
    check_shared_device(&Emulator::new());
}
