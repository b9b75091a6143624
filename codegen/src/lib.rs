//! Turns lowered Ordinate kernels into LLVM IR. What differs between GPUs is behind [`Target`].

mod body;
mod convert;
mod index;
mod kernel;
mod matrix;
mod memory;
mod shuffle;
mod target;
mod values;
mod vectors;

pub use shuffle::LaneRead;
pub use target::{CodegenError, Emitter, Image, Resources, Target, target_machine};

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{FileType, TargetMachine};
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

/// The optimised LLVM IR, and the assembly.
type Listings = (String, String);

fn compile(
    kernels: &[LoweredKernel<'_>],
    target: &dyn Target,
    listings: bool,
) -> Result<(Vec<u8>, Option<Listings>), CodegenError> {
    let machine = target.llvm_machine()?;
    let context = Context::create();
    let module = context.create_module("ordinate");
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    for kernel in kernels {
        kernel::emit(&Emitter::new(&context, &module), kernel, target)?;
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
