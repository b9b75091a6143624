//! TMA, `mbarrier`, `setmaxnreg` and clusters.

use crate::Nvptx;
use inkwell::IntPredicate;
use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::types::AnyType;
use inkwell::values::{BasicValueEnum, FunctionValue, IntValue, PointerValue};
use ordinate_codegen::{BoxAccess, BulkTarget, CodegenError, Emitter, Released};
use ordinate_ir::OpKind;
use ordinate_transforms::Machine;
use ordinate_transforms::internal::LoweredKernel;

type Emitted = Result<(), CodegenError>;

/// Barrier 0 is for the whole workgroup, with its producer.
const PARTIAL_BARRIER: u32 = 1;
/// The most registers that `setmaxnreg` is asked for.
const MOST_REGISTERS: u32 = 240;

/// The workgroups that a compute unit is to hold. With a producer it is one, since ptxas refuses a `wgmma` that the registers of the
/// launch could not hold.
pub(crate) fn resident(kernel: &LoweredKernel<'_>) -> Option<u32> {
    kernel.kernel().producer().map(|_| 1).or(kernel.kernel().resident)
}

/// The registers of each workitem at the launch, in the producer's waves, and in the others. `None` if all have enough at the launch.
pub(crate) fn registers(kernel: &LoweredKernel<'_>, machine: &Machine) -> Option<[u32; 3]> {
    let (all, own) = (kernel.block()[0], kernel.kernel().block[0]);
    let usual = machine.registers / (resident(kernel).unwrap_or(1) * all) / 8 * 8;
    // A producer that gathers keeps the addresses of its rows, unless the others need their registers for factors too.
    let holds_factors =
        kernel.kernel().body.all_ops().any(|op| matches!(&op.kind, OpKind::LdsMma(_, views) if views.len() == 1));
    let producer = match (usual, kernel.kernel().has_wide_producer()) {
        (168.., true) => {
            if holds_factors {
                56
            } else {
                104
            }
        }
        (128.., _) => 40,
        _ => 24,
    };
    let others = ((usual * all).checked_sub(producer * (all - own))? / own / 8 * 8).min(MOST_REGISTERS);
    (all > own && others > usual && usual > producer).then_some([usual, producer, others])
}

fn address<'c>(emitter: &Emitter<'_, 'c>, lds: PointerValue<'c>) -> Result<BasicValueEnum<'c>, CodegenError> {
    Ok(emitter.builder.build_ptr_to_int(lds, emitter.context.i32_type(), "")?.into())
}

/// Emits a copy of a box. In `text`, `RANK` stands for the array's rank, `BOX` for its place there, `$1` for that in LDS, and `$2` for the barrier.
fn copy<'c>(
    emitter: &Emitter<'_, 'c>,
    text: &str,
    access: &BoxAccess<'c>,
    barrier: Option<PointerValue<'c>>,
) -> Emitted {
    let mut operands = vec![access.array.into(), address(emitter, access.panels)?];
    operands.extend(barrier.map(|barrier| address(emitter, barrier)).transpose()?);
    let places = Vec::from_iter((operands.len()..).take(access.coordinates.len()).map(|place| format!("${place}")));
    operands.extend(access.coordinates.iter().map(|&own| BasicValueEnum::from(own)));
    let text =
        text.replace("RANK", &places.len().to_string()).replace("BOX", &format!("[$0, {{{}}}]", places.join(", ")));
    emitter.assembly(&text, &[&["l"][..], &vec!["r"; operands.len() - 1]].concat(), &operands)
}

impl BulkTarget for Nvptx {
    fn declare_array<'c>(&self, emitter: &Emitter<'_, 'c>, function: FunctionValue<'c>, place: u32) {
        let (context, kind) = (emitter.context, Attribute::get_named_enum_kind_id);
        let attributes = [
            context.create_type_attribute(kind("byval"), context.i8_type().array_type(128).as_any_type_enum()),
            context.create_enum_attribute(kind("align"), 64),
            context.create_string_attribute("nvvm.grid_constant", ""),
        ];
        attributes.into_iter().for_each(|attribute| function.add_attribute(AttributeLoc::Param(place), attribute));
    }

    fn prefetch_array<'c>(&self, emitter: &Emitter<'_, 'c>, array: PointerValue<'c>) -> Emitted {
        emitter.assembly("prefetch.tensormap [$0];", &["l"], &[array.into()])
    }

    fn elect<'c>(&self, emitter: &Emitter<'_, 'c>) -> Result<IntValue<'c>, CodegenError> {
        let elected = emitter.wave_assembly("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 $0, 1, 0, p; }")?;
        Ok(emitter.builder.build_int_compare(IntPredicate::NE, elected, emitter.word(0), "")?)
    }

    fn first_lane<'c>(&self, emitter: &Emitter<'_, 'c>, value: IntValue<'c>) -> Result<IntValue<'c>, CodegenError> {
        let arguments = [emitter.word(u32::MAX), value, emitter.word(0), emitter.word(crate::WARP - 1)];
        Ok(emitter.compute("llvm.nvvm.shfl.sync.idx.i32", &[], &arguments.map(Into::into))?.into_int_value())
    }

    fn share_registers(&self, emitter: &Emitter<'_, '_>, kernel: &LoweredKernel<'_>, is_producer: bool) -> Emitted {
        let Some([_, producer, others]) = registers(kernel, &self.machine) else { return Ok(()) };
        let (way, count) = if is_producer { ("dec", producer) } else { ("inc", others) };
        emitter.assembly(&format!("setmaxnreg.{way}.sync.aligned.u32 {count};"), &[], &[])
    }

    fn partial_barrier(&self, emitter: &Emitter<'_, '_>, workitems: u32) -> Emitted {
        let arguments = [PARTIAL_BARRIER, workitems].map(|own| emitter.word(own).into());
        emitter.call("llvm.nvvm.barrier.cta.sync.aligned.count", &[], &arguments).map(drop)
    }

    fn arrive_in_cluster(&self, emitter: &Emitter<'_, '_>, released: Option<Released>) -> Emitted {
        // A load that has its value, or an access to the workgroup's own LDS, is finished at every scope.
        let fence = match released {
            Some(Released::All) => return emitter.call("llvm.nvvm.barrier.cluster.arrive.aligned", &[], &[]).map(drop),
            Some(Released::Loads) => "fence.acq_rel.cta; ",
            Some(Released::Lds) => "bar.sync 0; ",
            None => "",
        };
        emitter.assembly(&format!("{fence}barrier.cluster.arrive.relaxed.aligned;"), &[], &[])
    }

    fn send<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        words: &[BasicValueEnum<'c>],
        barrier: PointerValue<'c>,
    ) -> Emitted {
        let data =
            ["b32 [$0], $2", "v2.b32 [$0], {$2, $3}", "v4.b32 [$0], {$2, $3, $4, $5}"][words.len().ilog2() as usize];
        let operands = [&[address(emitter, place)?, address(emitter, barrier)?], words].concat();
        let text = format!("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{data}, [$1];");
        emitter.assembly(&text, &vec!["r"; operands.len()], &operands)
    }

    fn await_cluster(&self, emitter: &Emitter<'_, '_>) -> Emitted {
        emitter.call("llvm.nvvm.barrier.cluster.wait.aligned", &[], &[]).map(drop)
    }

    fn in_member<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        place: PointerValue<'c>,
        member: IntValue<'c>,
    ) -> Result<PointerValue<'c>, CodegenError> {
        Ok(emitter.compute("llvm.nvvm.mapa.shared.cluster", &[], &[place.into(), member.into()])?.into_pointer_value())
    }

    fn set_up<'c>(&self, emitter: &Emitter<'_, 'c>, barriers: &[(PointerValue<'c>, u32)]) -> Emitted {
        for &(barrier, arrivals) in barriers {
            emitter.assembly(
                &format!("mbarrier.init.shared::cta.b64 [$0], {arrivals};"),
                &["r"],
                &[address(emitter, barrier)?],
            )?;
        }
        emitter.assembly("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;", &[], &[])
    }

    fn wait<'c>(&self, emitter: &Emitter<'_, 'c>, barrier: PointerValue<'c>, parity: IntValue<'c>) -> Emitted {
        let text = "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra again; }";
        emitter.assembly(text, &["r"; 2], &[address(emitter, barrier)?, parity.into()])
    }

    fn expect<'c>(&self, emitter: &Emitter<'_, 'c>, barrier: PointerValue<'c>, bytes: u32) -> Emitted {
        emitter.assembly(
            &format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], {bytes};"),
            &["r"],
            &[address(emitter, barrier)?],
        )
    }

    fn arrive<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        barrier: PointerValue<'c>,
        condition: IntValue<'c>,
        member: Option<IntValue<'c>>,
    ) -> Emitted {
        let condition = emitter.builder.build_int_z_extend(condition, emitter.context.i32_type(), "")?;
        let operands =
            Vec::from_iter([address(emitter, barrier)?, condition.into()].into_iter().chain(member.map(Into::into)));
        let arrival = match member {
            Some(_) => {
                ".reg .b32 far; @p mapa.shared::cluster.u32 far, $0, $2; @p mbarrier.arrive.shared::cluster.b64 _, [far];"
            }
            None => "@p mbarrier.arrive.shared::cta.b64 _, [$0];",
        };
        emitter.assembly(
            &format!("{{ .reg .pred p; setp.ne.b32 p, $1, 0; {arrival} }}"),
            &vec!["r"; operands.len()],
            &operands,
        )
    }

    fn load_box<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        access: &BoxAccess<'c>,
        barrier: PointerValue<'c>,
        workgroups: u32,
    ) -> Emitted {
        let name = "cp.async.bulk.tensor.RANKd.shared::cluster.global.mbarrier::complete_tx::bytes";
        let text = match workgroups {
            1 => format!("{name} [$1], BOX, [$2];"),
            _ => format!("{name}.multicast::cluster [$1], BOX, [$2], {};", (1 << workgroups) - 1),
        };
        copy(emitter, &text, access, Some(barrier))
    }

    fn arrive_after_copies<'c>(
        &self,
        emitter: &Emitter<'_, 'c>,
        barrier: PointerValue<'c>,
        has_stored: bool,
    ) -> Emitted {
        // Without `noinc` the copies only hold the phase open, and the plain arrival releases the stores.
        let text = match has_stored {
            true => "cp.async.mbarrier.arrive.shared::cta.b64 [$0]; mbarrier.arrive.shared::cta.b64 _, [$0];",
            false => "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [$0];",
        };
        emitter.assembly(text, &["r"], &[address(emitter, barrier)?])
    }

    fn store_boxes<'c>(&self, emitter: &Emitter<'_, 'c>, accesses: &[BoxAccess<'c>]) -> Emitted {
        let text = "cp.async.bulk.tensor.RANKd.global.shared::cta.bulk_group BOX, [$1];";
        accesses.iter().try_for_each(|access| copy(emitter, text, access, None))?;
        emitter.assembly("cp.async.bulk.commit_group;", &[], &[])
    }

    fn await_boxes(&self, emitter: &Emitter<'_, '_>) -> Emitted {
        emitter.assembly("cp.async.bulk.wait_group.read 0;", &[], &[])
    }
}
