//! Warnings of what is valid, and yet most likely a slip.

use ordinate::ir::{BufferInfo, BufferRole, Diagnostic, Dim, Direction, Program, Role, Transform, TransformKind, View};
use std::collections::HashMap;

pub fn slips(program: &Program) -> Vec<Diagnostic> {
    // For each memory, where it is first read if nothing has written it by then, and whether anything writes it.
    let mut uses = HashMap::new();
    for step in program.steps() {
        // All of a map's loads come before its stores.
        let mut accesses = step.accesses();
        accesses.sort_by_key(|&(_, is_write)| is_write && step.launch().is_none());
        for (view, is_write) in accesses {
            uses.entry(program.memory_of(view.buffer)).or_insert(((!is_write).then_some(step.origin()), false)).1 |=
                is_write;
        }
    }
    let mut slips = Vec::new();
    for (buffer, info) in program.buffers().filter(|(_, info)| info.role.is_visible()) {
        let (name, (early_read, is_written)) = (&info.name, uses.get(&buffer).copied().unwrap_or_default());
        if info.role == BufferRole::Output && info.alias.is_none() && program.static_size(info.dim) != Some(0) {
            if let Some(origin) = early_read {
                let message =
                    format!("`{name}` is read before anything writes it; declare it `inout` if the host fills it");
                slips.push(Diagnostic::new(origin.position, message));
            } else if !is_written {
                slips.push(Diagnostic::new(program[info.dim].origin.position, format!("nothing writes `{name}`")));
            }
        }
        let arriving = program.leaving(info.dim, Direction::Reverse);
        slips.extend(arriving.filter_map(|id| overlong_axis(program, info, &program[id])));
    }
    let views =
        program.steps().iter().flat_map(|step| step.accesses().into_iter().map(|access| (access.0, step.origin())));
    slips.extend(
        views.filter_map(|(view, origin)| Some(Diagnostic::new(origin.position, false_transpose(program, view)?))),
    );
    slips.dedup();
    slips
}

/// Along a declared path, the order in the brackets means nothing.
fn false_transpose(program: &Program, view: &View) -> Option<String> {
    let (from, mut arriving) = (&view.path.from, program.leaving(view.path.to, Direction::Reverse));
    let flatten = &program[arriving.next()?];
    let is_reordered = matches!(flatten.kind, TransformKind::Flatten)
        && !flatten.inverted
        && flatten.inputs.len() == from.len()
        && flatten.inputs[..] != from[..]
        && from.iter().all(|dim| flatten.inputs.contains(dim) && program[*dim].role == Role::Linear);
    let list = |dims: &[Dim]| Vec::from_iter(dims.iter().map(|&dim| program[dim].name.as_str())).join(", ");
    let (name, written, declared) = (&program.buffer(view.buffer).name, list(from), list(&flatten.inputs));
    is_reordered.then(|| {
        format!("`{name}[{written}]` does not transpose: it follows `flatten ({declared})`; change that, or remove it to index by shape")
    })
}

/// A `flatten` that has a buffer's shape but for one inner axis is ragged, and so valid, but shifts every row.
fn overlong_axis(program: &Program, info: &BufferInfo, transform: &Transform) -> Option<Diagnostic> {
    let parts = &transform.inputs;
    let is_plain = matches!(transform.kind, TransformKind::Flatten)
        && !transform.inverted
        && parts.len() == info.shape.len()
        && parts.iter().all(|&part| program[part].role == Role::Linear);
    let differs = |&axis: &usize| program[parts[axis]].size != info.shape[axis];
    let [axis @ (1..)] = is_plain.then(|| (0..parts.len()).filter(differs).collect::<Vec<_>>())?[..] else {
        return None;
    };
    let (size, declared) = (program.static_size(parts[axis])?, program.exprs().value(info.shape[axis])?);
    let message = format!(
        "`{}` has a size of {size}, and axis {axis} of `{}` has {declared}, so rows do not line up and the last points are left out",
        program[parts[axis]].name, info.name
    );
    Some(Diagnostic::new(transform.origin.position, message))
}
