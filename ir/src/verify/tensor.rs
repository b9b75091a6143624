//! Checks of DFTs, maps, and the operations that maps share with tile kernels.

use super::Findings;
use super::scope::{Level, Scope};
use crate::{
    AccessMode, BufferRole, CollectiveStep, ContractHints, DftDirection, Dim, Domains, Kernel, Op, OpKind, Origin,
    Program, TensorDft, TensorMap, View, limits,
};

impl Findings {
    fn check_tensor_dims(&mut self, program: &Program, origin: &Origin, dims: &[Dim]) {
        for &dim in dims.iter().filter(|&&dim| !program[dim].role.is_plain()) {
            let (name, role) = (&program[dim].name, program[dim].role.keyword());
            self.report(origin, format!("a tensor operation cannot run over `{name}`, a `{role}` dimension"));
        }
    }

    pub(super) fn check_tensor_view(&mut self, program: &Program, origin: &Origin, view: &View, is_written: bool) {
        self.check_view(program, origin, view, is_written);
        if program.buffer(view.buffer).role == BufferRole::Lds {
            self.report(origin, "only a kernel with a `block` can use LDS");
        } else if view.mode != AccessMode::Plain && !(is_written && view.mode.atomic().is_some()) || view.peer.is_some()
        {
            self.report(
                origin,
                "only a kernel's view can have a mode, or name a PE, and only if the kernel has a `block`",
            );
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
            .for_each(|view| self.check_tensor_dims(program, origin, &view.path.from));
    }

    fn check_constant(&mut self, program: &Program, origin: &Origin, dims: impl IntoIterator<Item = Dim>) {
        for dim in dims.into_iter().filter(|&dim| program.static_size(dim).is_none_or(|size| size == 0)) {
            let name = &program[dim].name;
            self.report(
                origin,
                format!("a `dft` or a `relabel` needs constant sizes along its axes, and that of `{name}` is 0 or given at launch"),
            );
        }
    }

    pub(super) fn check_stages(&mut self, origin: &Origin, stages: Option<u32>) {
        if stages.is_some_and(|stages| !(1..=limits::STAGES).contains(&stages)) {
            self.report(origin, format!("`stages` is from 1 to {}", limits::STAGES));
        }
    }

    fn check_hints(&mut self, program: &Program, origin: &Origin, hints: &ContractHints) {
        let is_power = |size: &u32| size.is_power_of_two() && *size <= 1024;
        let is_side = |size: &u32| is_power(size) || size.is_multiple_of(64) && (1..1024).contains(size);
        if hints.tile.is_some_and(|[rows, columns, depth]| !(is_side(&rows) && is_side(&columns) && is_power(&depth)))
            || !hints.waves.iter().flatten().all(is_power)
        {
            let rule = "the sizes of `tile` and `waves` are powers of two up to 1024";
            self.report(origin, format!("{rule}, though a side of the result's tile may be any multiple of 64"));
        }
        if hints.cluster.is_some_and(|both| !both.contains(&1) || both.iter().any(|size| ![1, 2].contains(size))) {
            self.report(origin, "a `cluster` is (1, 1), (2, 1) or (1, 2)");
        }
        self.check_stages(origin, hints.stages);
        if hints.dies == Some(0) {
            self.report(origin, "`dies` is at least 1");
        }
        if let Some(split) = hints.split.filter(|split| !split.is_valid()) {
            self.report(origin, crate::UnknownSplit(split.to_string()).to_string());
        }
        if hints.workgroups == Some(0) {
            self.report(origin, "`workgroups` is at least 1");
        }
        hints.group.into_iter().for_each(|group| self.check_size(program, origin, "group", group, 1));
    }

    pub(super) fn check_dft(&mut self, program: &Program, dft: &TensorDft) {
        let (origin, views) = (&dft.origin, [&dft.source, &dft.destination]);
        for (view, is_written) in views.into_iter().zip([false, true]) {
            self.check_tensor_view(program, origin, view, is_written);
            self.check_tensor_dims(program, origin, &view.path.from);
        }
        self.check_constant(program, origin, dft.axes.iter().flatten().copied());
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
        if self.check_body(program, map.body(), Level::Tensor) {
            self.check_stores(program, map.body(), &Domains::new(program, map.body()));
        }
        if map.ops().iter().any(|op| matches!(op.kind, OpKind::Dft(..) | OpKind::Relabel(_))) {
            // Only the batch, which every store runs over, may be given at launch.
            let mut stored =
                map.ops().iter().zip(map.domains(program)).filter(|own| own.0.results.is_empty()).map(|own| own.1);
            let first = stored.next().unwrap_or_default();
            let batch = stored.fold(first, |batch, own| batch.into_iter().filter(|dim| own.contains(dim)).collect());
            for op in map.ops() {
                let is_free =
                    |dim: &Dim| !op.kind.mixes_points() && (batch.contains(dim) || !program[*dim].role.is_plain());
                self.check_constant(program, &op.origin, op.kind.named_dims().into_iter().filter(|dim| !is_free(dim)));
            }
        }
    }

    pub(super) fn check_stores(&mut self, program: &Program, kernel: &Kernel, domains: &Domains) {
        for op in kernel.body.all_ops().filter(|op| matches!(op.kind, OpKind::Store(_))) {
            let points = domains.of_op(program, op);
            if let Some(&dim) = domains[op.operands[0]].iter().find(|dim| !points.contains(dim)) {
                let name = &program[dim].name;
                self.report(&op.origin, format!("the value varies along `{name}`, and the view does not"));
            }
        }
    }
}

impl Scope<'_> {
    /// One operation of a map or a tile kernel.
    pub(super) fn check_tensor_op(&mut self, op: &Op) {
        let (findings, program, origin) = (&mut *self.findings, self.program, &op.origin);
        if op.kind.path().is_none() {
            findings.check_tensor_dims(program, origin, &op.kind.named_dims());
        }
        let over = if let OpKind::ScanOver(_, over) = &op.kind { over } else { op.kind.consumed_dims() };
        if let Some(place) = (1..over.len()).find(|&place| over[..place].contains(&over[place])) {
            findings.report(
                origin,
                format!("`over` names each dimension once, and has `{}` twice", program[over[place]].name),
            );
        }
        match &op.kind {
            OpKind::Load(view) | OpKind::Store(view) | OpKind::Atomic(view) => {
                findings.check_tensor_view(program, origin, view, !matches!(op.kind, OpKind::Load(_)));
            }
            OpKind::Dft(_, axis, radices) if !radices.is_empty() => {
                let length = radices.iter().try_fold(1u64, |length, &radix| length.checked_mul(radix));
                if length != program.static_size(*axis)
                    || radices.iter().any(|radix| !(2..=limits::RADIX).contains(radix))
                {
                    let most = limits::RADIX;
                    findings.report(origin, format!("`radices` are from 2 to {most}, and their product is the length"));
                }
            }
            OpKind::Contract(_, hints) => {
                findings.check_hints(program, origin, hints);
                let shapes_grid = hints.tile.is_some()
                    || hints.group.is_some()
                    || hints.dies.or(hints.workgroups).is_some()
                    || hints.split.is_some()
                    || hints.cluster.is_some();
                if self.level == Level::Tensor && op.operands.len() > 2 {
                    findings.report(origin, "only in a tile kernel has a `contract` an accumulator; here, `add` it");
                } else if self.level == Level::Tile && shapes_grid {
                    findings.report(
                        origin,
                        "a tile kernel has its own tile and grid, so `cluster`, `split`, `workgroups`, `tile`, `group` and `dies` are for maps",
                    );
                }
            }
            OpKind::Relabel(relabel) => {
                findings.check_tensor_dims(program, origin, &relabel.to);
                findings.check_constant(program, origin, relabel.to.iter().copied());
                findings.check_path(program, origin, &relabel.from, &relabel.to);
                if relabel.axes.is_empty() || program.static_shape(&relabel.axes) != program.static_shape(&relabel.to) {
                    findings.report(origin, "a `relabel` has at least one axis, and for each an end of the same size");
                }
            }
            _ => {}
        }
    }
}
