//! From lowered kernels to what a driver loads.

use crate::guard::{catching_diagnostics, link, surviving_fatal_errors};
use crate::kernel::{self, Entry};
use crate::{CodegenError, Emitter, Resources, Target};
use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
use ordinate_transforms::internal::LoweredKernel;
use rayon::prelude::*;

/// Lowering has already unrolled, vectorised and simplified, so a short pipeline is enough.
const PIPELINE: &str =
    "function(mem2reg,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";

/// What is wanted beside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    /// The LLVM IR and the assembly, as text.
    pub listings: bool,
    /// The bitcode, for [`add_to_module`](crate::add_to_module).
    pub bitcode: bool,
}

/// A compiled module, and the extras that were asked for.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// What a driver loads.
    pub image: Vec<u8>,
    /// The resources of each kernel, in the order the kernels were given.
    pub resources: Vec<Resources>,
    /// The optimised LLVM IR.
    pub llvm: Option<String>,
    /// The target's assembly.
    pub assembly: Option<String>,
    /// The optimised LLVM IR, as bitcode.
    pub bitcode: Option<Vec<u8>>,
}

/// Compiles `kernels` into one module, in parallel if the target can join their files.
pub fn generate(kernels: &[LoweredKernel<'_>], target: &dyn Target, extras: Extras) -> Result<Output, CodegenError> {
    let compile = |kernels: &[LoweredKernel<'_>]| {
        in_new_context(target, |context, machine| compile(context, machine, kernels, target, extras))
    };
    let compiled = if kernels.len() > 1 && extras == Extras::default() && target.joins_files() {
        kernels.par_chunks(1).map(compile).collect::<Result<Vec<_>, _>>()?
    } else {
        vec![compile(kernels)?]
    };
    let (files, mut outputs): (Vec<Vec<u8>>, Vec<Output>) = compiled.into_iter().unzip();
    let image = target.package(files)?;
    Ok(Output { resources: target.resources(&image, kernels)?, image, ..outputs.pop().unwrap_or_default() })
}

/// Compiles a library of device functions to bitcode. `callers` is LLVM IR that defines its entry points, and calls
/// `functions`, which stay private.
///
/// Each of those takes its [`arguments`](LoweredKernel::arguments), and then an `i32` for its workgroup's id along x.
/// Its PE is its first PE, and its buffers may overlap.
pub fn generate_library(
    functions: &[LoweredKernel<'_>],
    target: &dyn Target,
    callers: &str,
) -> Result<Vec<u8>, CodegenError> {
    in_new_context(target, |context, machine| {
        let module = new_module(context, machine);
        for function in functions {
            kernel::emit(&Emitter::new(context, &module, target), function, target, Entry::Function)?;
        }
        let text = MemoryBuffer::create_from_memory_range_copy(callers.as_bytes(), "callers");
        let callers = context.create_module_from_ir(text)?;
        describe_target(&callers, machine);
        link(&module, callers)?;
        set_function_attribute(&module, "target-cpu", target.name());
        functions
            .iter()
            .filter_map(|own| module.get_function(own.symbol()))
            .for_each(|own| own.set_linkage(Linkage::Internal));
        optimise(&module, machine)?;
        target.after_optimiser(&Emitter::new(context, &module, target)).map(|()| bitcode(&module))
    })
}

/// Runs `work`, with each of LLVM's errors turned into one of ours.
pub(crate) fn in_new_context<T: Send>(
    target: &dyn Target,
    work: impl FnOnce(&Context, &TargetMachine) -> Result<T, CodegenError> + Send,
) -> Result<T, CodegenError> {
    surviving_fatal_errors(|| {
        let (machine, context) = (target.llvm_machine()?, Context::create());
        catching_diagnostics(&context, || work(&context, &machine))
    })
}

pub(crate) fn describe_target(module: &Module<'_>, machine: &TargetMachine) {
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
}

fn new_module<'c>(context: &'c Context, machine: &TargetMachine) -> Module<'c> {
    let module = context.create_module("ordinate");
    describe_target(&module, machine);
    module
}

/// Gives every function that `module` defines a string attribute.
pub(crate) fn set_function_attribute(module: &Module<'_>, key: &str, value: &str) {
    let attribute = module.get_context().create_string_attribute(key, value);
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        function.add_attribute(inkwell::attributes::AttributeLoc::Function, attribute);
    }
}

fn optimise(module: &Module<'_>, machine: &TargetMachine) -> Result<(), CodegenError> {
    module.verify()?;
    Ok(module.run_passes(PIPELINE, machine, PassBuilderOptions::create())?)
}

pub(crate) fn bitcode(module: &Module<'_>) -> Vec<u8> {
    module.write_bitcode_to_memory().as_slice().to_vec()
}

/// LLVM's file, and the extras.
fn compile(
    context: &Context,
    machine: &TargetMachine,
    kernels: &[LoweredKernel<'_>],
    target: &dyn Target,
    extras: Extras,
) -> Result<(Vec<u8>, Output), CodegenError> {
    let module = new_module(context, machine);
    for kernel in kernels {
        kernel::emit(&Emitter::new(context, &module, target), kernel, target, Entry::Kernel)?;
    }
    optimise(&module, machine)?;
    target.after_optimiser(&Emitter::new(context, &module, target))?;
    // A host's module keeps its own flags.
    let mut output = Output { bitcode: extras.bitcode.then(|| bitcode(&module)), ..Output::default() };
    target.annotate_module(&module);
    if extras.listings {
        output.llvm = Some(module.print_to_string().to_string());
        // Code generation consumes the module that it runs on, so the listing gets a copy.
        let assembly = target.emit(machine, &module.clone(), FileType::Assembly)?;
        output.assembly = Some(String::from_utf8_lossy(&assembly).into_owned());
    }
    Ok((target.emit(machine, &module, target.file_type())?, output))
}
