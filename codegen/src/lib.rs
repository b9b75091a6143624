//! Turns lowered Ordinate kernels into LLVM IR. What differs between GPUs is behind [`Target`].

mod body;
mod convert;
mod index;
mod kernel;
mod matrix;
mod memory;
mod semaphore;
mod shuffle;
mod target;
mod values;
mod vectors;

pub use shuffle::LaneRead;
pub use target::{CodegenError, Emitter, Image, Resources, Target, target_machine};

use inkwell::context::Context;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
use kernel::Entry;
use ordinate_transforms::LoweredKernel;
use rayon::prelude::*;

/// Lowering has already unrolled, vectorised and simplified, so a short pipeline is enough.
const PIPELINE: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse)";

/// A compiled module, and the listings that were asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// What a driver loads.
    pub image: Image,
    /// The optimised LLVM IR.
    pub llvm: Option<String>,
    /// The target's assembly.
    pub assembly: Option<String>,
}

/// Compiles `kernels` into one module, in parallel if the target can join their files. `listings`
/// adds the LLVM IR and the assembly as text.
pub fn generate(kernels: &[LoweredKernel<'_>], target: &dyn Target, listings: bool) -> Result<Output, CodegenError> {
    let files = if kernels.len() > 1 && !listings && target.joins_files() {
        kernels.par_chunks(1).map(|kernel| compile(kernel, target, false)).collect::<Result<Vec<_>, _>>()?
    } else {
        vec![compile(kernels, target, listings)?]
    };
    let (files, mut texts): (Vec<Vec<u8>>, Vec<_>) = files.into_iter().unzip();
    let (llvm, assembly) = texts.pop().flatten().unzip();
    Ok(Output { image: target.package(files, kernels)?, llvm, assembly })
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
    let (machine, context) = (target.llvm_machine()?, Context::create());
    let module = new_module(&context, &machine);
    for function in functions {
        kernel::emit(&Emitter::new(&context, &module), function, target, Entry::Function)?;
    }
    let text = MemoryBuffer::create_from_memory_range_copy(&[callers.as_bytes(), &[0]].concat(), "callers");
    let callers = context.create_module_from_ir(text)?;
    callers.set_triple(&module.get_triple());
    callers.set_data_layout(&module.get_data_layout());
    module.link_in_module(callers)?;
    for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0) {
        Emitter::new(&context, &module).set_attribute(function, "target-cpu", target.name());
    }
    functions
        .iter()
        .filter_map(|own| module.get_function(own.symbol()))
        .for_each(|own| own.set_linkage(Linkage::Internal));
    module.verify()?;
    module.run_passes(PIPELINE, &machine, PassBuilderOptions::create())?;
    let bitcode = module.write_bitcode_to_memory();
    Ok(bitcode.as_slice()[..bitcode.get_size() / 4 * 4].to_vec())
}

fn new_module<'c>(context: &'c Context, machine: &TargetMachine) -> Module<'c> {
    let module = context.create_module("ordinate");
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    module
}

/// The optimised LLVM IR, and the assembly.
type Listings = (String, String);

fn compile(
    kernels: &[LoweredKernel<'_>],
    target: &dyn Target,
    listings: bool,
) -> Result<(Vec<u8>, Option<Listings>), CodegenError> {
    let (machine, context) = (target.llvm_machine()?, Context::create());
    let module = new_module(&context, &machine);
    for kernel in kernels {
        kernel::emit(&Emitter::new(&context, &module), kernel, target, Entry::Kernel)?;
    }
    target.annotate_module(&module);
    module.verify()?;
    module.run_passes(PIPELINE, &machine, PassBuilderOptions::create())?;
    let llvm = listings.then(|| module.print_to_string().to_string());
    // Code generation consumes the module that it runs on, so the listing gets a copy.
    let assembly = listings.then(|| emit_file(&machine, &module.clone(), FileType::Assembly)).transpose()?;
    let assembly = assembly.map(|text| String::from_utf8_lossy(&text).into_owned());
    Ok((emit_file(&machine, &module, target.file_type())?, llvm.zip(assembly)))
}

fn emit_file(machine: &TargetMachine, module: &Module<'_>, file_type: FileType) -> Result<Vec<u8>, CodegenError> {
    Ok(machine.write_to_memory_buffer(module, file_type)?.as_slice().to_vec())
}
