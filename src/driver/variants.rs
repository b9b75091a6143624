//! The variants of a program, each compiled for some of its run-time sizes, in its manifest.

use super::KernelSchedule;
use super::manifest::{self, filled};
use ordinate_ir::{BufferRole, Parameter, Program, internal::quoted};
use ordinate_runtime::Executable;
use ordinate_runtime::manifest::{self as format, Argument, Count};
use ordinate_transforms::{Explanation, SizeClass};
use std::collections::HashMap;

/// A program as it was compiled again for some of its run-time sizes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variant {
    /// Those sizes.
    pub sizes: SizeClass,
    /// The program after the last pass.
    pub program: Program,
    /// The plans, the fusions and the work memory.
    pub explanation: Explanation,
    /// The schedule of each kernel, in order.
    pub schedules: Vec<KernelSchedule>,
}

/// What sizes that the general program accepts must satisfy to lie within `narrower`.
fn tests(general: &[format::Parameter], narrower: &[Parameter]) -> Vec<String> {
    let mut tests = Vec::new();
    for (wide, narrow) in general.iter().zip(narrower.iter().map(manifest::parameter)) {
        let (name, [least, greatest]) = (quoted(&wide.name), narrow.range);
        tests.extend((least > wide.range[0]).then(|| format!("{least} <= {name}")));
        tests.extend((greatest < wide.range[1]).then(|| format!("{name} <= {greatest}")));
        let multiple = narrow.multiple.filter(|_| narrow.multiple != wide.multiple);
        tests.extend(multiple.map(|multiple| format!("{name} % {multiple} == 0")));
    }
    tests
}

/// Adds to `whole` a variant that was described as if it stood alone.
///
/// Its temporaries are its own, and have no bytes at other sizes. It shares any constant that is there already.
pub(super) fn add(whole: &mut Executable, variant: &Variant, alone: Executable) {
    let (tests, manifest) = (tests(&whole.manifest.parameters, &variant.sizes.sizes), &mut whole.manifest);
    let holds = Vec::from_iter(tests.iter().map(|test| format!("({test})"))).join(" & ");
    let is_temp =
        |name: &str| variant.program.buffers().any(|(_, info)| info.name == name && info.role == BufferRole::Temp);
    let (number, mut names) = (manifest.variants.len() + 1, HashMap::<String, String>::new());
    for mut buffer in alone.manifest.buffers {
        let contents = buffer.file.as_ref().map(|file| &alone.constants[file]);
        let is_same = |other: &&format::Buffer| match contents {
            Some(contents) => other.file.as_ref().is_some_and(|file| whole.constants[file] == *contents),
            None => other.name == buffer.name && !is_temp(&buffer.name),
        };
        if let Some(same) = manifest.buffers.iter().find(is_same) {
            names.insert(buffer.name, same.name.clone());
            continue;
        }
        let mut name = format!("{}.{number}", buffer.name);
        while manifest.buffers.iter().any(|other| other.name == name) {
            name.push('_');
        }
        buffer.alias = buffer.alias.map(|owner| names[&owner].clone());
        names.insert(std::mem::replace(&mut buffer.name, name), buffer.name.clone());
        if let Some(contents) = contents {
            buffer.file = buffer.file.map(|file| format!("{number}-{file}"));
            whole.constants.extend(buffer.file.clone().zip(Some(contents.clone())));
        } else if !tests.is_empty() {
            (buffer.bytes, buffer.shape) = (Count::Formula(format!("select({holds}, {}, 0)", buffer.bytes)), None);
        }
        manifest.buffers.push(buffer);
    }
    let mut launches = alone.manifest.launches;
    for argument in launches.iter_mut().flat_map(|launch| &mut launch.args) {
        if let Argument::Buffer { buffer, .. } | Argument::TensorMap { tensor_map: format::TensorMap { buffer, .. } } =
            argument
        {
            buffer.clone_from(&names[buffer]);
        }
    }
    let further = alone.manifest.requires.into_iter().map(|own| own.holds);
    let further = further.filter(|holds| manifest.requires.iter().all(|own| own.holds != *holds));
    let when = tests.into_iter().map(Count::Formula).chain(further).collect();
    manifest.variants.push(filled(|entry: &mut format::Variant| (entry.when, entry.launches) = (when, launches)));
    manifest.format = manifest.format.max(alone.manifest.format);
    manifest.kernels.extend(alone.manifest.kernels);
}
