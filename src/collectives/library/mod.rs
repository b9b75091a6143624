//! The collectives as device functions for HIP and OpenCL C: a header, and the bitcode that defines them.

mod callers;
mod header;
pub(super) mod requests;
mod table;

pub use header::header;

use crate::{Error, Target};
use ordinate_ir::{Program, Scope};
use ordinate_transforms::internal::{CollectiveFunction, LoweredKernel, lower_function};
use rayon::prelude::*;

/// LLVM 22 bitcode for an AMD target, which defines every function of the [`header`].
pub fn bitcode(target: Target) -> Result<Vec<u8>, Error> {
    let unsuited = || Error::Argument(format!("the library is for AMD targets, and {target} is none"));
    let workitem_functions = target.0.workitem_functions().ok_or_else(unsuited)?;
    let (entries, functions, mut machine) = (table::entries(), table::functions(), target.machine());
    // One library serves PEs in one process and in several.
    machine.pes_are_apart = false;
    let program =
        |(number, function): (usize, &CollectiveFunction)| function.program(&format!("collective{number}"), &machine);
    let requests = [(Scope::Workgroup, "request_wg"), (Scope::Wave(0), "request_wave")];
    let requests = requests.map(|(scope, name)| CollectiveFunction::request(scope, name, &machine));
    let programs: Vec<Program> = functions.iter().enumerate().map(program).chain(requests).collect::<Result<_, _>>()?;
    let lowered: Vec<Vec<LoweredKernel<'_>>> =
        programs.par_iter().map(|program| lower_function(program, &machine)).collect::<Result<_, _>>()?;
    let lowered: Vec<LoweredKernel<'_>> = lowered.into_iter().flatten().collect();
    let callers = callers::text(&entries, &functions, &lowered, machine.wave_size);
    Ok(ordinate_codegen::generate_library(&lowered, target.0, &(callers + workitem_functions))?)
}
