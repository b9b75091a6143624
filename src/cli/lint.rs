//! Warnings of what is valid, and yet most likely a slip.

use ordinate::ir::{BufferInfo, BufferRole, Diagnostic, Direction, Program, Role, Transform, TransformKind};
use std::collections::HashMap;

pub fn slips(program: &Program) -> Vec<Diagnostic> {
    // For each memory, where it is first read if nothing has written it by then, and whether anything writes it.
    let mut uses = HashMap::new();
    for step in program.steps() {
        for (view, is_write) in step.accesses() {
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
    slips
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
