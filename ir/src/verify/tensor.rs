//! Checks of transforms and maps.

use super::Findings;
use crate::{
    AccessMode, BufferRole, CollectiveStep, ContractHints, DftDirection, Dim, OpKind, Origin, Program, Role, TensorDft,
    TensorMap, Value, View, limits,
};
use rustc_hash::FxHashMap;

impl Findings {
    fn check_tensor_dims(&mut self, program: &Program, origin: &Origin, dims: &[Dim], may_be_data: bool) {
        for &dim in dims {
            let (name, role) = (&program[dim].name, program[dim].role);
            if !(matches!(role, Role::Linear | Role::User) || may_be_data && role == Role::Data) {
                self.report(
                    origin,
                    format!("a tensor operation cannot run over `{name}`, a `{}` dimension", role.keyword()),
                );
            }
        }
    }

    pub(super) fn check_tensor_view(&mut self, program: &Program, origin: &Origin, view: &View, is_written: bool) {
        self.check_view(program, origin, view, is_written);
        if program.buffer(view.buffer).role == BufferRole::Lds {
            self.report(origin, "only a kernel can use LDS");
        } else if view.mode != AccessMode::Plain || view.peer.is_some() {
            self.report(origin, "only a kernel's view can have a mode, or name a PE");
        }
    }

    pub(super) fn check_collective_step(
        &mut self,
        program: &Program,
        CollectiveStep { collective, origin }: &CollectiveStep,
    ) {
        self.check_collective(program, origin, collective);
        [&collective.source, &collective.destination]
            .iter()
            .for_each(|view| self.check_tensor_dims(program, origin, &view.path.from, false));
    }

    fn check_constant(&mut self, program: &Program, origin: &Origin, dims: impl IntoIterator<Item = Dim>) {
        for dim in dims.into_iter().filter(|&dim| program.static_size(dim).is_none()) {
            let name = &program[dim].name;
            self.report(
                origin,
                format!("a `dft` or a `relabel` needs constant sizes, and that of `{name}` is given at launch"),
            );
        }
    }

    fn check_contract(&mut self, program: &Program, origin: &Origin, over: &[Dim], hints: &ContractHints) {
        self.check_tensor_dims(program, origin, over, false);
        if (1..over.len()).any(|place| over[..place].contains(&over[place])) {
            self.report(origin, "a `contract` sums over each dimension once");
        }
        let mut sizes = hints.tile.iter().flatten().chain(hints.waves.iter().flatten());
        if sizes.any(|&size| !size.is_power_of_two() || size > 1024) {
            self.report(origin, "the sizes of `tile` and `waves` are powers of two up to 1024");
        }
        if hints.stages.is_some_and(|stages| !(1..=16).contains(&stages)) {
            self.report(origin, "`stages` is from 1 to 16");
        }
        if hints.dies == Some(0) {
            self.report(origin, "`dies` is at least 1");
        }
        hints.group.into_iter().for_each(|group| self.check_size(program, origin, "group", group));
    }

    pub(super) fn check_dft(&mut self, program: &Program, dft: &TensorDft) {
        let (origin, views) = (&dft.origin, [&dft.source, &dft.destination]);
        for (view, is_written) in views.into_iter().zip([false, true]) {
            self.check_tensor_view(program, origin, view, is_written);
            self.check_tensor_dims(program, origin, &view.path.from, false);
            self.check_constant(program, origin, view.path.from.iter().copied().chain([view.path.to]));
        }
        let [read, written] = views.map(|view| program.buffer(view.buffer).scalar);
        let real_side = match (read.is_complex(), written.is_complex(), dft.direction) {
            _ if read.part() != written.part() || read.part().complex().is_none() => Err(()),
            (true, true, _) => Ok(None),
            (false, true, DftDirection::Forward) => Ok(Some(0)),
            (true, false, DftDirection::Inverse) => Ok(Some(1)),
            _ => Err(()),
        };
        let Ok(real_side) = real_side else {
            let rule = "it is complex to complex, forward from real or inverse to real, in one precision";
            return self.report(origin, format!("no {} `dft` turns {read} into {written}: {rule}", dft.direction));
        };
        let mut batches = views.map(|view| view.path.from.clone());
        for (number, axis) in (1..).zip(&dft.axes) {
            for (batch, dim) in batches.iter_mut().zip(axis) {
                match batch.iter().position(|other| other == dim) {
                    Some(place) => drop(batch.remove(place)),
                    None => {
                        self.report(origin, format!("`{}` is named twice, or is not in its view", program[*dim].name))
                    }
                }
            }
            let sizes = axis.map(|dim| program.static_size(dim).unwrap_or(1));
            let (own, is_halved) = (real_side.unwrap_or(0), real_side.is_some() && number == dft.axes.len());
            let expected = if is_halved { sizes[own] / 2 + 1 } else { sizes[own] };
            if sizes[1 - own] != expected {
                self.report(
                    origin,
                    format!("`{}` has size {}, and must have {expected}", program[axis[1 - own]].name, sizes[1 - own]),
                );
            }
            if sizes[own] > limits::DFT_LENGTH {
                self.report(origin, format!("a `dft` has at most {} points along an axis", limits::DFT_LENGTH));
            }
        }
        batches.iter_mut().for_each(|batch| batch.sort_unstable());
        if dft.axes.is_empty() || batches[0] != batches[1] {
            self.report(origin, "a `dft` has at least one axis, and its views have the same other dimensions");
        }
    }

    pub(super) fn check_map(&mut self, program: &Program, map: &TensorMap) {
        let mut defined: FxHashMap<Value, usize> = FxHashMap::default();
        let known = self.diagnostics.len();
        let stays_on_chip = map.ops().iter().any(|op| matches!(op.kind, OpKind::Dft(..) | OpKind::Relabel(_)));
        for (number, op) in map.ops().iter().enumerate() {
            let origin = &op.origin;
            if op.kind.is_convergent()
                || matches!(
                    op.kind,
                    OpKind::For(..) | OpKind::If(..) | OpKind::Extract(_) | OpKind::Pack | OpKind::Mma(_)
                )
            {
                return self.report(origin, "this operation belongs in a kernel, not in a `map`");
            }
            if op.operands.iter().any(|value| !defined.contains_key(value)) {
                return self.report(origin, "a value is used before it is defined");
            }
            defined.extend(op.results.iter().map(|&value| (value, number)));
            if let Err(message) = map.0.result_types(program, &op.kind, &op.operands) {
                self.report(origin, message);
            }
            self.check_tensor_dims(program, origin, op.kind.starts(), true);
            if stays_on_chip {
                let own: Vec<Dim> = match &op.kind {
                    OpKind::Dft(_, axis) => vec![*axis],
                    OpKind::Relabel(relabel) => [&relabel.axes[..], &relabel.from, &relabel.to].concat(),
                    other => other.starts().iter().copied().chain(other.view().map(|view| view.path.to)).collect(),
                };
                self.check_constant(program, origin, own);
            }
            match &op.kind {
                OpKind::Load(view) | OpKind::Store(view) => {
                    self.check_tensor_view(program, origin, view, op.results.is_empty())
                }
                OpKind::Coordinate(_, path) | OpKind::Valid(path) => {
                    self.check_path(program, origin, &path.from, &[path.to])
                }
                OpKind::Dft(_, axis) => self.check_tensor_dims(program, origin, &[*axis], false),
                OpKind::Contract(over, hints) => self.check_contract(program, origin, over, hints),
                OpKind::Relabel(relabel) => {
                    self.check_tensor_dims(
                        program,
                        origin,
                        &[&relabel.axes[..], &relabel.from, &relabel.to].concat(),
                        false,
                    );
                    self.check_path(program, origin, &relabel.from, &relabel.to);
                    if relabel.axes.is_empty()
                        || program.static_shape(&relabel.axes) != program.static_shape(&relabel.to)
                    {
                        self.report(origin, "a `relabel` has at least one axis, and for each an end of the same size");
                    }
                }
                _ => {}
            }
        }
        if self.diagnostics.len() > known {
            return;
        }
        let domains = map.domains(program);
        for (op, domain) in map.ops().iter().zip(&domains).filter(|(op, _)| matches!(op.kind, OpKind::Store(_))) {
            if let Some(&dim) = domains[defined[&op.operands[0]]].iter().find(|dim| !domain.contains(dim)) {
                self.report(
                    &op.origin,
                    format!("the value varies along `{}`, and the view does not", program[dim].name),
                );
            }
        }
    }
}
