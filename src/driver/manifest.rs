//! Describing a compiled program in a launch manifest.

use crate::{Error, Target};
use ordinate_codegen::Resources;
use ordinate_ir::{
    AccessMode, BinaryOp, Buffer, BufferInfo, BufferRole, CollectiveKind, Expr, Exprs, Panel, Parameter, Program,
};
use ordinate_runtime::manifest::{self as format, Count, Manifest};
use ordinate_transforms::internal::{Argument, BoxedArray, HostCollective, HostTurn, LoweredKernel, pe_bytes, proves};
use std::collections::BTreeMap;

/// A default value with some fields set. The format's structures may grow, so they have no literals.
pub(super) fn filled<T: Default>(fill: impl FnOnce(&mut T)) -> T {
    let mut value = T::default();
    fill(&mut value);
    value
}

fn count(exprs: &Exprs, expr: Expr) -> Count {
    match exprs.value(expr).map(i64::try_from) {
        Some(Ok(value)) => Count::Fixed(value),
        _ => Count::Formula(exprs.display(expr).to_string()),
    }
}

pub(crate) fn describe(
    program: &Program,
    kernels: &[LoweredKernel<'_>],
    target: Target,
    resources: &[Resources],
) -> Result<Manifest, Error> {
    let mut manifest = Manifest::default();
    manifest.apart = program.pes().is_some() && target.machine().pes_are_apart;
    // A host of format 1 would pass an address for a scalar, and knows no tensor maps, clusters or transfers.
    let is_hopper = kernels.iter().any(|kernel| !kernel.arrays().is_empty() || kernel.kernel().across > 1);
    manifest.format =
        if is_hopper || manifest.apart || program.buffers().any(|(_, info)| info.is_by_value) { 2 } else { 1 };
    manifest.target = target.name().to_owned();
    manifest.module = target.0.file_name().to_owned();
    (manifest.pes, manifest.spread) =
        (program.pes().map(|pes| pes.count), program.pes().is_some_and(|pes| pes.is_spread && !manifest.apart));
    manifest.parameters = program.parameters().iter().map(parameter).collect();
    manifest.requires = requirements(program, target)?;
    let mut exprs = program.exprs().clone();
    manifest.buffers = program
        .buffers_with_owners_first()
        .filter_map(|(id, _)| buffer(program, id, manifest.apart, &mut exprs))
        .collect();
    manifest.launches = kernels.iter().map(|kernel| launch(kernel, target)).collect::<Result<_, _>>()?;
    manifest.kernels = kernels.iter().zip(resources).map(|(kernel, resources)| occupancy(kernel, resources)).collect();
    Ok(manifest)
}

pub(super) fn parameter(declared: &Parameter) -> format::Parameter {
    filled(|entry: &mut format::Parameter| {
        entry.name = declared.name.clone();
        // Declarations are made of 64-bit bounds.
        entry.range = [declared.range.lo as i64, declared.range.hi as i64];
        entry.multiple = Some(declared.multiple).filter(|&multiple| multiple > 1);
    })
}

fn requirements(program: &Program, target: Target) -> Result<Vec<format::Requirement>, Error> {
    let (mut exprs, machine) = (program.exprs().clone(), target.machine());
    let mut tests: Vec<(Expr, String)> = program
        .launch_conditions(&mut exprs)?
        .into_iter()
        .map(|condition| (condition.holds, condition.otherwise))
        .collect();
    for kernel in program.kernels() {
        for axis in 0..3 {
            let across = if axis == 0 { kernel.across } else { 1 };
            let most = machine.most_workgroups(axis, kernel.block[axis] / across) / u64::from(across);
            let otherwise = format!(
                "kernel `{}` needs more than the {most} workgroups that one launch allows along an axis",
                kernel.name
            );
            tests.push((exprs.binary(BinaryOp::Le, kernel.grid[axis], most), otherwise));
        }
    }
    let open = tests.into_iter().filter(|&(holds, _)| exprs.value(holds) != Some(1) && !proves(&exprs, holds));
    Ok(open
        .map(|(holds, otherwise)| {
            filled(|entry: &mut format::Requirement| (entry.holds, entry.otherwise) = (count(&exprs, holds), otherwise))
        })
        .collect())
}

/// The id keeps apart names that differ only in what a file's name cannot hold.
fn constant_file(info: &BufferInfo) -> String {
    let stem: String =
        info.name.chars().take_while(|&c| c != '.').filter(char::is_ascii_alphanumeric).take(32).collect();
    format!("{stem}-{}.bin", info.dim.index())
}

/// The contents of the files that the manifest names.
pub(crate) fn constants(program: &Program) -> BTreeMap<String, Vec<u8>> {
    program.buffers().filter_map(|(buffer, info)| Some((constant_file(info), program.table_bytes(buffer)?))).collect()
}

fn buffer(program: &Program, id: Buffer, is_apart: bool, exprs: &mut Exprs) -> Option<format::Buffer> {
    let info = program.buffer(id);
    let role = match info.role {
        BufferRole::Input if info.is_by_value => format::Role::Scalar,
        BufferRole::Input => format::Role::Input,
        BufferRole::Output => format::Role::Output,
        BufferRole::InOut => format::Role::InOut,
        BufferRole::Constant => format::Role::Constant,
        BufferRole::Lds => return None,
        _ => format::Role::Scratch,
    };
    let pes = (program.is_symmetric(id) && !is_apart).then(|| exprs.constant(program.pe_count().into()));
    let bytes = match pes {
        Some(pes) => (pe_bytes(program, id, exprs), pes),
        None if info.is_packed() => {
            ((exprs.terms().of(program[info.dim].size) * info.scalar.bits() / 8).expr(), exprs.constant(1))
        }
        None => (program[info.dim].size, exprs.constant(info.scalar.bytes() as i128)),
    };
    let bytes = exprs.binary(BinaryOp::Mul, bytes.0, bytes.1);
    let (scalar, shape) = if info.is_packed() {
        (ordinate_ir::Scalar::U8, program.shape_in_bytes(id, exprs))
    } else {
        (info.scalar, info.shape.clone())
    };
    let mut views = program.steps().iter().flat_map(|step| step.accesses()).map(|(view, _)| view);
    let is_waited_on = views.any(|view| view.buffer == id && view.mode == AccessMode::Wait);
    Some(filled(|entry: &mut format::Buffer| {
        entry.name = info.name.clone();
        entry.role = role;
        entry.alias = info.alias.map(|owner| program.buffer(owner).name.clone());
        entry.file = info.table.map(|_| constant_file(info));
        entry.bytes = count(exprs, bytes);
        entry.element = Some(scalar.to_string());
        entry.shape = Some(pes.iter().chain(&shape).map(|&size| count(exprs, size)).collect());
        entry.semaphores = is_waited_on;
        entry.align = Some(info.alignment).filter(|&bytes| bytes != BufferInfo::ALIGNMENT);
    }))
}

fn tensor_map(lowered: &LoweredKernel<'_>, array: &BoxedArray) -> format::TensorMap {
    let (info, mut exprs) = (lowered.program().buffer(array.buffer), lowered.exprs().clone());
    let mut bytes = |elements: Expr| {
        let bytes = exprs.binary(BinaryOp::Mul, elements, info.scalar.bytes());
        count(&exprs, bytes)
    };
    filled(|entry: &mut format::TensorMap| {
        (entry.buffer, entry.offset, entry.element_bytes) =
            (info.name.clone(), bytes(array.offset), info.scalar.bytes() as u32);
        entry.sizes = array.axes.iter().map(|axis| count(lowered.exprs(), axis[0])).collect();
        entry.strides = array.axes[1..].iter().map(|axis| bytes(axis[1])).collect();
        entry.box_sizes = vec![Panel::of(info.scalar).columns as u32, array.rows as u32];
        entry.box_sizes.resize(array.axes.len(), 1);
    })
}

fn launch(lowered: &LoweredKernel<'_>, target: Target) -> Result<format::Launch, Error> {
    let argument = |argument: &Argument| match *argument {
        Argument::Buffer(buffer) if lowered.program().buffer(buffer).is_by_value => {
            Ok(format::Argument::Scalar { scalar: lowered.program().buffer(buffer).name.clone() })
        }
        Argument::Buffer(buffer) => Ok(format::Argument::Buffer {
            buffer: lowered.program().buffer(buffer).name.clone(),
            offset: Count::Fixed(0),
        }),
        Argument::Size(size) => Ok(format::Argument::I64 { i64: count(lowered.exprs(), size) }),
        Argument::PeStride(buffer) => {
            Ok(format::Argument::PeStride { pe_stride: lowered.program().buffer(buffer).name.clone() })
        }
        Argument::Array(place) => {
            Ok(format::Argument::TensorMap { tensor_map: tensor_map(lowered, &lowered.arrays()[place]) })
        }
        Argument::FirstPe => Ok(format::Argument::FirstPe { first_pe: true }),
        other => Err(Error::Backend(format!("a manifest cannot describe {other:?}"))),
    };
    let args = lowered.arguments().iter().map(argument).collect::<Result<_, _>>()?;
    Ok(filled(|entry: &mut format::Launch| {
        entry.kernel = lowered.symbol().to_owned();
        entry.grid = lowered.kernel().grid.map(|size| count(lowered.exprs(), size));
        if let across @ 2.. = lowered.kernel().across {
            let mut exprs = lowered.program().exprs().clone();
            let workgroups = exprs.binary(BinaryOp::Mul, lowered.kernel().grid[0], across);
            (entry.grid[0], entry.cluster) = (count(&exprs, workgroups), Some(across));
        }
        if let Some(pes) = lowered.program().pes().filter(|_| !target.machine().pes_are_apart) {
            entry.grid[2] = Count::Fixed(pes.count.into());
        }
        entry.waits = lowered.waits();
        let mut views = lowered.kernel().body.all_ops().filter_map(|op| op.kind.view());
        entry.scatters = views.any(|view| view.mode == AccessMode::Scatter);
        (entry.block, entry.overlaps) = (lowered.block(), lowered.overlaps());
        entry.dynamic_lds = target.0.dynamic_lds(lowered);
        entry.args = args;
    }))
}

/// Adds what the host must do for a program whose PEs are apart.
pub(crate) fn add_collective(manifest: &mut Manifest, program: &Program, own: &HostCollective) {
    let (mut exprs, scalar) = (program.exprs().clone(), program.buffer(own.places[0].0).scalar);
    let collective = filled(|entry: &mut format::Collective| {
        entry.operation = match own.kind {
            CollectiveKind::Alltoall => format::Operation::Alltoall,
            CollectiveKind::Broadcast { root, skips_root } => {
                (entry.root, entry.outward) = (root, skips_root);
                format::Operation::Broadcast
            }
            CollectiveKind::Reduce(op) => {
                entry.combine = Some(op.to_string());
                format::Operation::Reduce
            }
            _ => format::Operation::Fcollect,
        };
        (entry.team, entry.repeated) = ([own.team.start, own.team.stride, own.team.size], own.is_repeated);
        (entry.element, entry.count) = (scalar.to_string(), count(&exprs, own.count));
        [entry.source, entry.destination] = own.places.map(|(buffer, first)| {
            let offset = exprs.binary(BinaryOp::Mul, first, scalar.bytes());
            filled(|place: &mut format::Place| {
                (place.buffer, place.offset) = (program.buffer(buffer).name.clone(), count(&exprs, offset))
            })
        });
    });
    match own.turn {
        HostTurn::Step { after, beside } => manifest.transfers.push(filled(|entry: &mut format::Transfer| {
            (entry.after, entry.beside, entry.collective) = (after, beside, collective);
        })),
        HostTurn::Request { kernel, mailbox } => {
            let name = &program.buffer(mailbox).name;
            manifest.buffers.iter_mut().filter(|buffer| buffer.name == *name).for_each(|buffer| buffer.host = true);
            let request =
                filled(|entry: &mut format::Request| (entry.mailbox, entry.collective) = (name.clone(), collective));
            manifest.launches[kernel].requests.push(request);
        }
    }
}

fn occupancy(lowered: &LoweredKernel<'_>, resources: &Resources) -> format::Kernel {
    filled(|entry: &mut format::Kernel| {
        entry.name = lowered.symbol().to_owned();
        (entry.vgprs, entry.sgprs) = (resources.vgprs, resources.sgprs);
        (entry.lds_bytes, entry.scratch_bytes) = (resources.lds_bytes, resources.scratch_bytes);
    })
}
