//! Kernels in a host's own LLVM module, and on its own memory.

use crate::words;
use ordinate::inkwell::context::Context;
use ordinate::inkwell::memory_buffer::MemoryBuffer;
use ordinate::inkwell::module::Module;
use ordinate::ir::{Program, Scalar};
use ordinate::runtime::{Device, Dispatch, Placement, Session, Sizes};
use ordinate::{Compiler, Emulator, Error, Inputs, Target, generate};

fn module<'c>(context: &'c Context, text: &str) -> Module<'c> {
    let text = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "host");
    context.create_module_from_ir(text).unwrap()
}

pub fn transpose(rows: u64, columns: u64) -> Program {
    generate::permute(&[rows, columns], &[1, 0], Scalar::U32).unwrap()
}

/// Two programs, whose kernels would have one name, join a kernel of the host's. All three run from the one image.
pub fn check_shared_module(device: &dyn Device) {
    let (target, context) = (Target::for_device(device).unwrap(), Context::create());
    let convention = if target.name().starts_with("gfx") { "amdgpu_kernel" } else { "ptx_kernel" };
    let own = format!(
        "define {convention} void @own(ptr addrspace(1) %y) {{\n  %sum = add i32 40, 2\n  store i32 %sum, ptr addrspace(1) %y\n  ret void\n}}"
    );
    let (module, programs) = (module(&context, &own), [transpose(129, 67), transpose(64, 200)]);
    let compiled = programs.each_ref().map(|program| Compiler::new(target).compile_into(program, &module).unwrap());
    let text = module.to_string();
    assert!(text.contains("add i32 40, 2"), "the host's code was optimised:\n{text}");
    let image = target.assemble(&module).unwrap();
    assert_eq!(module.to_string(), text);

    for (program, mut compilation) in programs.iter().zip(compiled) {
        assert!(module.get_function(&compilation.executable.manifest.launches[0].kernel).is_some());
        compilation.executable.module.clone_from(&image);
        assert_eq!(ordinate::run(program, &compilation.executable, device, Inputs::default()).unwrap().mismatch, None);
    }
    let (y, mut dispatch, mut found) = (device.allocate(4).unwrap(), Dispatch::new("own", [1; 3], [1; 3]), [0; 4]);
    dispatch.arguments.push(y.to_le_bytes().to_vec());
    device.launch(device.load(&image).unwrap(), &dispatch).and_then(|()| device.read(y, &mut found)).unwrap();
    assert_eq!(words(&found), [42]);
}

#[test]
fn programs_share_a_module_with_the_hosts_kernel() {
    crate::emulators().for_each(|emulator| check_shared_module(&emulator));
}

#[test]
fn a_host_keeps_its_code_object_version_and_gets_ptx() {
    let context = Context::create();
    let host = module(&context, "!llvm.module.flags = !{!0}\n!0 = !{i32 1, !\"amdhsa_code_object_version\", i32 600}");
    Compiler::new("gfx1100".parse().unwrap()).compile_into(&transpose(8, 8), &host).unwrap();
    let text = host.to_string();
    assert!(text.contains("i32 600}") && !text.contains("i32 500}") && text.contains("-real-true16"), "{text}");

    let (target, host): (Target, _) = ("sm_80".parse().unwrap(), context.create_module("host"));
    let manifest = Compiler::new(target).compile_into(&transpose(8, 8), &host).unwrap().executable.manifest;
    let ptx = String::from_utf8(target.assemble(&host).unwrap()).unwrap();
    assert!(ptx.contains(&format!(".entry {}(", manifest.launches[0].kernel)), "{ptx}");
}

#[test]
fn a_module_for_another_target_is_refused_and_left_alone() {
    let context = Context::create();
    for (header, named) in [
        ("target triple = \"x86_64-pc-linux-gnu\"", "x86_64"),
        ("target datalayout = \"E\"", "layout"),
        ("define void @f() \"target-cpu\"=\"gfx90a\" {\nret void\n}", "gfx90a"),
    ] {
        let host = module(&context, header);
        let before = host.to_string();
        let error = Compiler::new(Target::default()).compile_into(&transpose(8, 8), &host).unwrap_err();
        assert!(matches!(&error, Error::Argument(message) if message.contains(named)), "{error}");
        assert!(Target::default().assemble(&host).unwrap_err().to_string().contains(named));
        assert_eq!(host.to_string(), before);
    }
}

/// Left to itself, LLVM ends the process on each of these, or LLD does.
#[test]
fn what_llvm_cannot_compile_is_an_error_and_the_process_goes_on() {
    let context = Context::create();
    let kernel = |body: &str| format!("define amdgpu_kernel void @k(ptr addrspace(1) %y) {{\n{body}\nret void\n}}");
    let cases = [
        ("@big = addrspace(3) global [99999 x i8] undef", "store volatile i8 1, ptr addrspace(3) @big", "local memory"),
        ("", "call void @llvm.nvvm.membar.gl()", "Cannot select"),
        ("", "call void asm sideeffect \"no_such_instruction\", \"\"()", "invalid instruction"),
        ("declare hidden void @missing()", "call void @missing()", "undefined"),
        ("", "%a = add i32 %b, 1\n%b = add i32 %a, 1", "does not dominate"),
    ];
    for (declarations, body, cause) in cases {
        let error =
            Target::default().assemble(&module(&context, &format!("{declarations}\n{}", kernel(body)))).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        crate::run_checked(&transpose(5, 3), &Emulator::new(), Inputs::default());
    }
}

#[test]
fn a_session_moves_between_the_callers_buffers() {
    let (emulator, executable) = (Emulator::new(), ordinate::compile(&transpose(2, 3), Target::default()).unwrap());
    let [a, b] = [(); 2].map(|()| Placement::at(emulator.allocate(24).unwrap()));
    emulator.write(a.address, &[0, 1, 2, 3, 4, 5].map(u32::to_le_bytes).concat()).unwrap();
    let mut session = Session::with_buffers(&emulator, &executable, &Sizes::new(), &[("x", a), ("y", b)]).unwrap();
    session.launch().unwrap();
    assert_eq!(words(&session.read("y").unwrap()), [0, 3, 1, 4, 2, 5]);
    session.rebind(&[("x", b), ("y", a)]).and_then(|()| session.launch()).unwrap();
    drop(session);
    let mut found = [0; 24];
    emulator.read(a.address, &mut found).unwrap();
    assert_eq!(words(&found), [0, 4, 3, 2, 1, 5]);
}

#[test]
fn compiling_leaves_the_hosts_signals_alone() {
    let program = ordinate::generate::permute(&[33, 70], &[1, 0], ordinate::ir::Scalar::F32).unwrap();
    for target in Target::all() {
        ordinate::compile(&program, target).unwrap();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let caught = u64::from_str_radix(caught.trim(), 16).unwrap();
    for (name, number) in [("SIGINT", 2), ("SIGABRT", 6), ("SIGUSR1", 10), ("SIGTERM", 15)] {
        assert_eq!(caught >> (number - 1) & 1, 0, "{name} has a handler");
    }
}
