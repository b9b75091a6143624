//! Kernels that clang compiles against `ordinate header`.

use super::{BROADCAST, contents, operations, problems};
use crate::cli::Shell;
use crate::{amd_targets, is_sampled};
use ordinate::generate::CollectiveProblem;
use ordinate::ir::{Arithmetic, CollectiveKind, Pes, Scalar};
use ordinate::runtime::{Device, Dispatch};
use ordinate::{Emulator, Target, World};

const TYPES: [(&str, Scalar); 13] = [
    ("float", Scalar::F32),
    ("double", Scalar::F64),
    ("char", Scalar::I8),
    ("schar", Scalar::I8),
    ("short", Scalar::I16),
    ("int", Scalar::I32),
    ("long", Scalar::I64),
    ("longlong", Scalar::I64),
    ("uchar", Scalar::U8),
    ("ushort", Scalar::U16),
    ("uint", Scalar::U32),
    ("ulong", Scalar::U64),
    ("ulonglong", Scalar::U64),
];

/// The names that rocSHMEM's scheme gives an operation, without their prefix and scope.
pub fn stems(kind: CollectiveKind, scalar: Scalar) -> Vec<String> {
    let operation = match kind {
        CollectiveKind::Reduce(Arithmetic::Add) => "sum_reduce".to_owned(),
        CollectiveKind::Reduce(Arithmetic::Mul) => "prod_reduce".to_owned(),
        CollectiveKind::Reduce(op) => format!("{op:?}_reduce").to_lowercase(),
        other => other.name().to_owned(),
    };
    let untyped = (scalar == Scalar::U8 && kind != CollectiveKind::Alltoall).then(|| format!("{operation}mem"));
    TYPES.iter().filter(|own| own.1 == scalar).map(|own| format!("{}_{operation}", own.0)).chain(untyped).collect()
}

pub fn compile(source: &str, language: &str, target: Target) -> Vec<u8> {
    let shell = Shell::new();
    assert_eq!(shell.run(&format!("header -o . --target {target}"), "").status, 0);
    std::fs::write(shell.path("kernel"), source).unwrap();
    let flags = match language {
        "hip" => format!("-x hip --offload-arch={target} --offload-device-only --no-gpu-bundle-output -nogpuinc"),
        _ => format!("-x cl -cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu={target}"),
    };
    let flags = format!(
        "{flags} -nogpulib -O2 -Wall -Werror -Xclang -mlink-builtin-bitcode -Xclang ordinate-{target}.bc kernel -o out"
    );
    let output =
        std::process::Command::new("clang-22").args(flags.split(' ')).current_dir(shell.path(".")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    std::fs::read(shell.path("out")).unwrap()
}

/// A kernel that makes the call of number `which`: in wave scope, by the last wave alone.
pub fn caller(names: &[String]) -> String {
    let case = |(number, name): (usize, &String)| {
        let root = if name.contains("broadcast") { ", root" } else { "" };
        let who = if name.ends_with("wave") { "is_last_wave" } else { "1" };
        format!(
            "case {number}: if ({who}) status = ordinate_ctx_{name}(&ctx, &team, dest, source, count{root}); break;\n"
        )
    };
    format!(
        "#include \"ordinate.h\"
        kernel void call(global char *dest0, global char *source0, global char *sync, global char *work, global int *status0, int which,
                         int start, int stride, int size, int count, int root, int wave, long heap_stride, int first_pe, int pes) {{
          ordinate_ctx ctx = {{heap_stride, first_pe + __builtin_amdgcn_workgroup_id_z(), pes}};
          void *dest = dest0 ? ordinate_local(&ctx, dest0) : 0, *source = ordinate_local(&ctx, source0);
          ordinate_team all = ordinate_team_world(&ctx, 0, 0);
          ordinate_team team = stride < 0 ? ordinate_active_set(start, ~stride, size, ordinate_local(&ctx, sync), ordinate_local(&ctx, work))
              : ordinate_team_split_strided(&all, start, stride, size, ordinate_local(&ctx, sync), ordinate_local(&ctx, work));
          int flat = __builtin_amdgcn_workitem_id_y() * 25 + __builtin_amdgcn_workitem_id_x(), is_last_wave = flat / wave == 99 / wave, status = -1;
          switch (which) {{\n{}}}
          if (flat == 99) *(int *)ordinate_local(&ctx, status0) = status;
        }}",
        String::from_iter(names.iter().enumerate().map(case))
    )
}

/// Makes the call on 100 workitems, at addresses with only their elements' alignment. Returns each PE's status.
pub fn call(
    code: &[u8],
    emulator: &dyn Device,
    which: usize,
    problem: &CollectiveProblem,
    is_null: bool,
) -> Result<Vec<u32>, ordinate::Error> {
    let world = World::new(emulator, problem.pes.count, 1 << 20)?;
    let (heap, state, bytes) = (world.heap(), world.everyone(), problem.scalar.bytes() as u64);
    let mut valid = *problem;
    valid.team = state.team.split(problem.team).unwrap_or(state.team);
    let [sources, before, after] = contents(&valid, 256);
    let upload = |copies: &[Vec<u8>]| {
        let end = bytes + copies[0].len() as u64;
        let memory = heap.allocate(end).unwrap().slice(bytes..end).unwrap();
        (0..).zip(copies).for_each(|(pe, bytes)| heap.write(pe, memory, bytes).unwrap());
        memory
    };
    let (dest, status) = (upload(&before), heap.allocate(4)?);
    let source = if problem.in_place { dest } else { upload(&sources) };
    let (root, stride) = match problem.kind {
        CollectiveKind::Broadcast { root, skips_root } => {
            (root, if skips_root { !problem.team.stride.ilog2() } else { problem.team.stride })
        }
        _ => (0, problem.team.stride),
    };
    let mut dispatch = Dispatch::new("call", [1; 3], [25, 4, 1]);
    dispatch.arguments = [dest, source, state.sync, state.work, status]
        .map(|memory| memory.placement().address.to_le_bytes().to_vec())
        .into();
    if is_null {
        dispatch.arguments[0].fill(0);
    }
    let numbers = [
        which as u32,
        problem.team.start,
        stride,
        problem.team.size,
        problem.count as u32,
        root,
        crate::wave_size(emulator),
    ];
    dispatch.arguments.extend(numbers.map(|number| number.to_le_bytes().to_vec()));
    let module = emulator.load(code)?;
    world.launch(module, &dispatch).and_then(|()| world.finish())?;
    emulator.unload(module)?;
    let statuses: Vec<u32> =
        (0..problem.pes.count).map(|pe| crate::words(&heap.read(pe, status).unwrap())[0]).collect();
    let expected = if statuses.contains(&0) { after } else { before };
    for (pe, bytes) in (0..).zip(expected) {
        assert!(
            heap.read(pe, dest)? == bytes && heap.read(pe, state.sync)?.iter().all(|&byte| byte == 0),
            "PE {pe} of {problem:?}"
        );
    }
    Ok(statuses)
}

#[test]
fn the_header_declares_every_entry_point() {
    let header = ordinate::library::header();
    let stems: Vec<String> = operations().into_iter().flat_map(|(kind, scalar)| stems(kind, scalar)).collect();
    assert_eq!(stems.len(), 13 * 3 + 6 * 4 + 4 * 3 + 2);
    assert!(
        stems
            .iter()
            .all(|stem| ["wg", "wave"].iter().all(|scope| header.contains(&format!(" ordinate_ctx_{stem}_{scope}("))))
    );
    assert_eq!(header.matches("int ordinate_ctx_").count(), 2 * (stems.len() + 1));
}

#[test]
fn opencl_kernels_get_what_the_definitions_say() {
    let mut calls = Vec::new();
    for (kind, scalar) in operations() {
        calls.extend(
            stems(kind, scalar)
                .iter()
                .flat_map(|stem| ["wg", "wave"].map(|scope| (format!("{stem}_{scope}"), kind, scalar))),
        );
    }
    let calls: Vec<_> = calls.into_iter().enumerate().filter(|call| is_sampled(call.0, 6)).map(|call| call.1).collect();
    let problems = problems();
    for (target, calls) in amd_targets().zip(calls.chunks(calls.len().div_ceil(5))) {
        let code = compile(&caller(&Vec::from_iter(calls.iter().map(|call| call.0.clone()))), "cl", target);
        for (which, &(_, kind, scalar)) in calls.iter().enumerate() {
            let is_own = |problem: &&CollectiveProblem| {
                problem.scalar == scalar
                    && (problem.kind == kind || kind == BROADCAST && problem.kind.name() == "broadcast")
            };
            for (number, problem) in
                problems.iter().enumerate().filter(|own| is_own(&own.1)).skip(which % 11).step_by(11)
            {
                let statuses =
                    call(&code, &Emulator::with_target(target).with_schedule(number as u64), which, problem, false)
                        .unwrap();
                let expected = (0..problem.pes.count)
                    .map(|pe| if problem.team.members().any(|member| member == pe) { 0 } else { 2 });
                assert!(statuses.iter().copied().eq(expected), "{statuses:?} in {problem:?}");
            }
        }
    }
}

#[test]
fn active_sets_return_codes_and_a_missing_pe() {
    let source = caller(&["int_broadcast_wave".to_owned(), "int_broadcast_wg".to_owned()]);
    let source = source.replace("switch (which) {", "switch (ctx.pe == 2 && count == 13 ? -1 : which) {");
    let (code, emulator) = (compile(&source, "cl", Target::default()), Emulator::new());
    for which in 0..2 {
        let mut problem = CollectiveProblem::new(
            CollectiveKind::Broadcast { root: 1, skips_root: true },
            Pes::spread(4),
            301,
            Scalar::I32,
        );
        problem.team = "0,2,2".parse().unwrap();
        assert_eq!(call(&code, &emulator, which, &problem, false).unwrap(), [0, 2, 0, 2]);
        assert_eq!(call(&code, &emulator, which, &problem, true).unwrap(), [1, 2, 1, 2]);
        problem.team = "0,2,3".parse().unwrap();
        assert_eq!(call(&code, &emulator, which, &problem, false).unwrap(), [2; 4]);
        (problem.team, problem.count) = ("0,1,4".parse().unwrap(), 13);
        let deadlock = call(&code, &emulator, which, &problem, false).unwrap_err();
        assert!(deadlock.to_string().starts_with("deadlock: PE 2 never arrived"), "{deadlock}");
    }
}

#[test]
fn the_manuals_hip_kernel_runs() {
    let manual = include_str!("../../../docs/collectives.md");
    let source = manual.split_once("```cpp\n").unwrap().1.split_once("```").unwrap().0;
    let runtime = "#define __global__ __attribute__((global))\n#define blockIdx (Index{(int)__builtin_amdgcn_workgroup_id_z()})\nstruct Index { int z; };";
    let (code, emulator) =
        (compile(&source.replace("#include <hip/hip_runtime.h>", runtime), "hip", Target::default()), Emulator::new());
    let world = World::new(&emulator, 3, 1 << 16).unwrap();
    let (heap, state) = (world.heap(), world.everyone());
    let data = heap.allocate(4 * 1000).unwrap();
    (0..3).for_each(|pe| heap.write(pe, data, &(pe as f32 + 1.0).to_le_bytes().repeat(1000)).unwrap());
    let mut dispatch = Dispatch::new("total", [1; 3], [256, 1, 1]);
    dispatch.arguments =
        [data, state.sync, state.work].map(|memory| memory.placement().address.to_le_bytes().to_vec()).into();
    world.launch(emulator.load(&code).unwrap(), &dispatch).unwrap();
    assert!((0..3).all(|pe| heap.read(pe, data).unwrap() == 6f32.to_le_bytes().repeat(1000)));
}
