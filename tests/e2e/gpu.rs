//! `cargo test --release --test e2e -- --ignored --test-threads 1 gpu::` runs these, on HIP or CUDA. Without a GPU
//! they fail. Loading a module can stall every stream of a GPU, which would deadlock another thread's group.

use crate::{
    atomics, bounds, clusters, exchanges, fft, functions, gemm, kernels, launches, narrow, permute, random, ranges,
    reductions, rows, run_checked, shuffles, tiles, transforms, unaligned, xcc,
};
use ordinate::generate::Precision;
use ordinate::ir::{DftDirection, Program, Scalar};
use ordinate::runtime::{Device, Driver, Gpu, GpuGroup};
use ordinate::{Inputs, Target, generate};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;

/// The first driver whose GPU has a target.
fn driver() -> Driver {
    let mut reasons = Vec::new();
    for driver in [Driver::Hip, Driver::Cuda] {
        match Gpu::open(driver).map_err(Into::into).and_then(|gpu| Target::for_device(&gpu)) {
            Ok(_) => return driver,
            Err(error) => reasons.push(error.to_string()),
        }
    }
    panic!("there is no GPU to test:\n{}", reasons.join("\n"))
}

fn gpu() -> Gpu {
    Gpu::open(driver()).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn xcc_remaps() {
    xcc::check_vectors(&gpu());
    xcc::check_grouped_and_chunked(&gpu());
}

#[test]
#[ignore = "needs a GPU"]
fn random_transforms_and_expressions() {
    let gpu = gpu();
    let check = |(map, formula): (_, String)| {
        transforms::check_gather(&gpu, &map);
        transforms::check_formula(&gpu, &formula);
        Ok(())
    };
    TestRunner::new(crate::seeded(150))
        .run(&(ordinate::ir::strategies::maps(), transforms::formulas()), check)
        .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn operations_indices_and_control_flow() {
    let gpu = gpu();
    kernels::check_operations(&gpu);
    kernels::check_rounding(&gpu);
    kernels::check_wide_indices(&gpu);
    kernels::check_control_flow(&gpu);
    kernels::check_long_block(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn narrow_floats() {
    let gpu = gpu();
    narrow::check_conversions(&gpu);
    let check = |case: gemm::Case| {
        case.check(&gpu);
        Ok(())
    };
    TestRunner::new(crate::seeded(40)).run(&gemm::narrow_cases(), check).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn random_permutations() {
    let gpu = gpu();
    let check = |problem| {
        permute::check(&gpu, &problem);
        Ok(())
    };
    TestRunner::new(crate::seeded(200)).run(&permute::problems(), check).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn unaligned_rows() {
    let gpu = gpu();
    unaligned::large_problems().iter().for_each(|problem| permute::check(&gpu, problem));
    let check = |(map, runs)| {
        unaligned::check_map(&map, &gpu);
        unaligned::check_runs(&runs, &gpu);
        Ok(())
    };
    TestRunner::new(crate::seeded(60))
        .run(&(unaligned::transposing_maps(), unaligned::copies_of_runs()), check)
        .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn shuffles_reductions_and_scans() {
    let gpu = gpu();
    shuffles::check_hip_sums(&gpu);
    shuffles::check_every_operand(&gpu);
    shuffles::check_every_type(&gpu);
    shuffles::check_ragged_workgroup(&gpu);
    reductions::check_integers(&gpu);
    reductions::check_float_order(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn warp_exchanges() {
    let gpu = gpu();
    let others =
        exchanges::beyond_the_grid().into_iter().enumerate().filter(|&(number, _)| crate::is_sampled(number, 8));
    for case in exchanges::grid().into_iter().chain(others.map(|(_, case)| case)) {
        if exchanges::fits(&case, &gpu) {
            exchanges::check(&gpu, &case);
        }
    }
    exchanges::check_shared_lds(&gpu);
    exchanges::check_data_indices(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn short_and_random_transforms() {
    let gpu = gpu();
    fft::short_lengths().step_by(29).for_each(|problem| fft::check(&gpu, &problem));
    let check = |problem| {
        fft::check(&gpu, &problem);
        Ok(())
    };
    TestRunner::new(crate::seeded(40)).run(&fft::problems(200_000), check).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn large_transforms() {
    let shapes: [&[u64]; 5] = [&[1 << 24], &[256; 3], &[4096, 4096], &[1_000_003], &[3 * 5 * 7 * 11 * 13 * 512]];
    std::thread::scope(|scope| {
        for (number, (lengths, variant)) in
            shapes.into_iter().flat_map(|lengths| [0, 1, 2].map(|variant| (lengths, variant))).enumerate()
        {
            let mut problem = generate::Fft::new(lengths);
            (problem.is_real, problem.is_in_place) = (variant > 0, number % 4 == 1);
            problem.direction = if variant == 2 { DftDirection::Inverse } else { DftDirection::Forward };
            problem.precision = if number % 5 == 3 { Precision::Double } else { Precision::Single };
            scope.spawn(move || fft::check(&gpu(), &problem));
        }
    });
}

#[test]
#[ignore = "needs a GPU, 9 GiB of its memory and 26 GiB of the host's"]
fn a_transpose_of_more_than_2_to_the_32_elements() {
    let (rows, columns) = (65_552, 65_537);
    let contents =
        run_checked(&generate::permute(&[rows, columns], &[1, 0], Scalar::U8).unwrap(), &gpu(), Inputs::default());
    assert!(contents["y"].len() > 1 << 32);
    let last = columns - 1;
    assert!(
        (0..rows)
            .all(|row| contents["y"][(last * rows + row) as usize] == contents["x"][(row * columns + last) as usize])
    );
}

#[test]
#[ignore = "needs a GPU"]
fn tile_kernels_and_fused_programs() {
    let gpu = gpu();
    tiles::check_single_kernels(&gpu);
    tiles::check_tile_product(&gpu);
    tiles::check_computed_bounds(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products() {
    let gpu = gpu();
    let check = |case: gemm::Case| {
        case.check(&gpu);
        Ok(())
    };
    TestRunner::new(proptest::test_runner::Config { max_shrink_iters: 0, ..crate::seeded(80) })
        .run(&gemm::cases(), check)
        .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn products_that_suit_wgmma() {
    let gpu = gpu();
    for program in crate::hopper::programs() {
        crate::run_checked(&program, &gpu, Inputs::default());
    }
    let check = |program| {
        crate::run_checked(&program, &gpu, Inputs::default());
        Ok(())
    };
    TestRunner::new(proptest::test_runner::Config { max_shrink_iters: 0, ..crate::seeded(60) })
        .run(&crate::hopper::random_products(), check)
        .unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_products_of_run_time_size_and_random_data() {
    let gpu = gpu();
    gemm::check_run_time_sizes(&gpu);
    gemm::check_random_data(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn attention() {
    let cases = crate::streaming::cases(&[Scalar::F16, Scalar::Bf16, Scalar::Bf16, Scalar::F32], 3);
    let long = crate::streaming::long_cases().into_iter().map(|case| case.problem());
    check_problems(long, cases.prop_map(|case| case.problem()));
}

#[test]
#[ignore = "needs a GPU"]
fn fused_products() {
    use crate::fused_products::{experts_with_whole_tiles as experts, problems, with_a_stored_fill};
    check_problems([with_a_stored_fill(), experts(false), experts(true)], problems());
}

/// Some given problems, and then random ones. The driver takes seconds to compile each.
fn check_problems(
    given: impl IntoIterator<Item = (Program, Inputs)>,
    others: impl Strategy<Value = (Program, Inputs)>,
) {
    let (gpu, mut runner) = (gpu(), TestRunner::new(random::config(60)));
    let drawn = (0..runner.config().cases).map(|_| others.new_tree(&mut runner).unwrap().current());
    for (number, (program, inputs)) in given.into_iter().chain(drawn).enumerate() {
        run_checked(&program, &gpu, inputs);
        println!("problem {number} is right");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn awkward_data() {
    let gpu = gpu();
    bounds::check_constant_sums(&gpu);
    bounds::check_awkward_signals(&[&gpu]);
    ranges::check_scaled_half_transforms(&gpu);
    ranges::check_activations_keep_nans(&gpu);
    ranges::check_subnormal_factors(&gpu);
    ranges::check_signs_of_zeros(&gpu);
    crate::division::check_remainder_in_a_loop(&gpu);
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs() {
    let gpu = gpu();
    let programs = ordinate::ir::strategies::multi_step_programs();
    let config = proptest::test_runner::Config { max_shrink_iters: 50, ..random::config(300) };
    TestRunner::new(config).run(&programs, |case| random::check_machine_code(&case, &gpu)).unwrap();
}

fn check_collectives(device: &dyn Device, fits: impl Fn(u32) -> bool) {
    use crate::collectives::{FORMS, check, problems, programs, world};
    let cases = problems()
        .into_iter()
        .filter(|problem| fits(problem.pes.count))
        .flat_map(|problem| FORMS.map(|form| (problem, form)));
    for (_, (problem, form)) in cases.enumerate().filter(|case| crate::is_sampled(case.0, 200)) {
        check(problem, form, &[device]);
    }
    programs::check_rounds(device);
    programs::check_two_teams(device);
    world::check_queued_calls(device);
    for (lengths, pes) in [([128, 128, 128], 8), ([60, 36, 67], 4)] {
        programs::check_slabs(lengths, ordinate::ir::Pes::spread(pes), Default::default(), device);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn collectives_on_one_gpu() {
    check_collectives(&gpu(), |_| true);
}

/// The group has the first two GPUs, or the only one. With a stream for each time that one is named, the waiting PEs
/// would outnumber HIP's hardware queues.
#[test]
#[ignore = "needs a GPU"]
fn collectives_in_a_group() {
    let second = u32::from(Gpu::open_numbered(driver(), 1).is_ok_and(|other| other.target() == gpu().target()));
    check_collectives(&GpuGroup::open(driver(), &[0, second].repeat(8)).unwrap(), |pes| pes.is_multiple_of(2));
}

#[test]
#[ignore = "needs a GPU"]
fn every_target_that_the_gpu_runs_is_planned_within_its_lds() {
    let gpu = gpu();
    assert_eq!(gpu.lds_bytes(), Some(Target::for_device(&gpu).unwrap().machine().lds_bytes));
    let mut product = generate::Gemm::new([512, 512, 128], Scalar::F16);
    product.tile = Some([128, 128, 32]);
    for target in Target::all().filter(|target| gpu.runs(target.name())) {
        for program in [product.program().unwrap(), generate::Fft::new([16384]).program().unwrap()] {
            let executable = ordinate::compile(&program, target.within(&gpu)).unwrap();
            assert_eq!(
                ordinate::run(&program, &executable, &gpu, Inputs::default()).unwrap().mismatch,
                None,
                "{target}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_shared_module_and_a_shared_device() {
    crate::embedding::check_shared_module(&gpu());
    crate::threads::check_shared_device(&gpu());
}

/// A capture in the global mode fails if anything allocates, waits or uses another stream.
#[test]
#[ignore = "needs a GPU"]
#[allow(unsafe_code)]
fn a_launch_is_captured_on_the_callers_context_stream_and_pointers() {
    use ordinate::runtime::{Placement, Session, Sizes, Stream};
    const HIP_NAMES: [(&str, &str); 11] = [
        ("cuInit", "hipInit"),
        ("cuCtxCreate_v2", "hipCtxCreate"),
        ("cuCtxGetCurrent", "hipCtxGetCurrent"),
        ("cuCtxSetCurrent", "hipCtxSetCurrent"),
        ("cuStreamCreate", "hipStreamCreateWithFlags"),
        ("cuMemAlloc_v2", "hipMalloc"),
        ("cuMemsetD8_v2", "hipMemsetD8"),
        ("cuStreamBeginCapture_v2", "hipStreamBeginCapture"),
        ("cuStreamEndCapture", "hipStreamEndCapture"),
        ("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"),
        ("cuGraphLaunch", "hipGraphLaunch"),
    ];
    let driver = driver();
    // The launcher has loaded its library for good.
    let (maps, stem) = (
        std::fs::read_to_string("/proc/self/maps").unwrap(),
        if driver == Driver::Hip { "/libamdhip64.so" } else { "/libcuda.so" },
    );
    // SAFETY: the library is loaded already, so no initialiser runs.
    let library =
        unsafe { libloading::Library::new(maps.split_whitespace().find(|word| word.contains(stem)).unwrap()) }.unwrap();
    let call = |name: &str, [a, b, c]: [u64; 3]| {
        let name =
            HIP_NAMES.iter().find(|names| driver == Driver::Hip && names.0 == name).map_or(name, |names| names.1);
        // SAFETY: each function takes up to three integers or pointers, in registers, as in `cuda.h` and `hip_runtime_api.h`.
        let status =
            unsafe { library.get::<unsafe extern "C" fn(u64, u64, u64) -> i32>(name.as_bytes()).unwrap()(a, b, c) };
        assert_eq!(status, 0, "{name}");
    };
    let made = |name: &str, [b, c]: [u64; 2]| {
        let mut result = 0u64;
        call(name, [(&raw mut result).expose_provenance() as u64, b, c]);
        result
    };
    call("cuInit", [0; 3]);
    let (context, stream) = (made("cuCtxCreate_v2", [0, 0]), made("cuStreamCreate", [1, 0]));
    let mut problem = generate::Fft::new([1 << 18]);
    problem.batch = 2;
    let [x, y, other_y] = [(); 3].map(|()| Placement::at(made("cuMemAlloc_v2", [16 << 18, 0])));
    let others = made("cuCtxCreate_v2", [0, 0]);

    // SAFETY: the context and its stream are never destroyed.
    let (gpu, on) = unsafe { (Gpu::from_context(driver, context as _).unwrap(), Stream::from_raw(stream as _)) };
    let (program, target) = (problem.program().unwrap(), Target::for_device(&gpu).unwrap());
    let executable = ordinate::compile(&program, target).unwrap();
    assert!(executable.manifest.launches.len() > 1);
    let mut session = Session::with_buffers(&gpu, &executable, &Sizes::new(), &[("x", x), ("y", y)]).unwrap();
    let expectation = ordinate::Expectation::new(&program, target, Inputs::default()).unwrap();
    expectation.prepare(&session).and_then(|()| Ok(session.launch_on(on)?)).unwrap();
    assert_eq!(expectation.check(&session).unwrap().mismatch, None);
    assert_eq!(made("cuCtxGetCurrent", [0, 0]), others);

    call("cuCtxSetCurrent", [context, 0, 0]);
    call("cuMemsetD8_v2", [other_y.address, 0, 16 << 18]);
    call("cuStreamBeginCapture_v2", [stream, 0, 0]);
    session.rebind(&[("y", other_y)]).and_then(|()| session.launch_on(on)).unwrap();
    let mut graph = 0u64;
    call("cuStreamEndCapture", [stream, (&raw mut graph).expose_provenance() as u64, 0]);
    assert!(expectation.check(&session).unwrap().mismatch.is_some(), "the capture ran the kernels");
    call("cuGraphLaunch", [made("cuGraphInstantiateWithFlags", [graph, 0]), stream, 0]);
    assert_eq!(expectation.check(&session).unwrap().mismatch, None);
}

#[test]
#[ignore = "needs a GPU"]
fn functions_meet_their_bounds() {
    functions::check_bounds(&gpu(), 1 << 20);
}

#[test]
#[ignore = "needs a GPU"]
fn rows_atomics_and_sizes_at_launch() {
    let gpu = gpu();
    rows::check_operations(&gpu, 1);
    rows::check_masked_row(&gpu);
    atomics::check_updates(&gpu);
    atomics::check_while(&gpu);
    launches::check_strides(&gpu);
    launches::check_scalars_and_alignment(&gpu);
    launches::check_fft_batches(&gpu);
}

#[test]
#[ignore = "needs a GPU with clusters"]
fn ffts_and_rows_across_a_cluster() {
    std::thread::scope(|scope| {
        for program in clusters::problems() {
            scope.spawn(move || run_checked(&program, &gpu(), clusters::with_batch(3)));
        }
    });
}

#[test]
#[ignore = "needs a GPU with clusters"]
fn kernels_across_a_cluster() {
    let gpu = gpu();
    for body in clusters::SWAPS {
        run_checked(&clusters::swap(body).parse().unwrap(), &gpu, Inputs::default());
    }
    let check = |program| {
        run_checked(&program, &gpu, Inputs::default());
        Ok(())
    };
    TestRunner::new(random::config(30)).run(&clusters::tile_kernels(), check).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn passes_that_share_a_launch() {
    std::thread::scope(|scope| {
        for problem in crate::merging::problems() {
            scope.spawn(move || fft::check(&gpu(), &problem));
        }
    });
}
