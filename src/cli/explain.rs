//! `ordinate explain`

use super::arguments::{CompileArguments, ProgramArguments};
use super::report::{Failure, Report, number};
use ordinate::ir::{BufferRole, Kernel, Program};
use ordinate::runtime::manifest;
use ordinate::transforms::{Fusion, Machine, Pipeline, Plan};
use ordinate::{AccessWidth, Compilation, Compiler, KernelSchedule, Target, Variant};
use serde_json::{Value, json};

#[derive(clap::Args)]
#[command(after_help = "Example:
  ordinate gen conv --length 8192 --batch 16 | ordinate explain -")]
pub struct Explain {
    #[command(flatten)]
    program: ProgramArguments,
    #[command(flatten)]
    settings: CompileArguments,
}

fn plan_json(plan: &Plan) -> Value {
    json!({ "node": plan.node, "children": plan.children.iter().map(plan_json).collect::<Vec<_>>() })
}

fn fusion(Fusion { buffer, producer, consumer, outcome, .. }: &Fusion) -> (String, Value) {
    let mut json = json!({ "buffer": buffer, "producer": producer, "consumer": consumer, "made": outcome.is_ok() });
    let line = match outcome {
        Ok(rule) => {
            json["rule"] = rule.to_string().into();
            format!("  made: {producer} and {consumer}, across `{buffer}` ({rule})\n")
        }
        Err(reason) => {
            json["reason"] = reason.as_str().into();
            format!("  declined: {producer} and {consumer}, across `{buffer}`: {reason}\n")
        }
    };
    (line, json)
}

/// The buffers in device memory that a kernel reads, or writes. A temporary shows whose memory it is in.
fn buffers(program: &Program, kernel: &Kernel, is_write: bool) -> Vec<String> {
    let mut names = Vec::new();
    for (view, _) in kernel.body.all_ops().flat_map(|op| op.kind.accesses()).filter(|access| access.1 == is_write) {
        let Some(info) = Some(program.buffer(view.buffer)).filter(|info| info.role != BufferRole::Lds) else {
            continue;
        };
        let name = info
            .alias
            .map_or_else(|| info.name.clone(), |owner| format!("{} in {}", info.name, program.buffer(owner).name));
        names.extend((!names.contains(&name)).then_some(name));
    }
    names
}

fn access_text(AccessWidth { buffer, is_write, bytes: [least, most], .. }: &AccessWidth) -> String {
    let bytes = if least == most { most.to_string() } else { format!("{least} to {most}") };
    format!("{bytes} {} {buffer}", if *is_write { "to" } else { "from" })
}

fn schedule(schedule: &KernelSchedule, waves: u64) -> (String, Value) {
    let joined = |parts: Vec<String>, between: &str| parts.join(between);
    let tile = joined(schedule.tile.iter().map(|(name, size)| format!("{name}: {size}")).collect(), ", ");
    let mut parts = Vec::from_iter((!tile.is_empty()).then(|| format!("tile ({tile})")));
    parts.push(format!("{waves} wave{}", if waves == 1 { "" } else { "s" }));
    parts.extend(
        schedule
            .contractions
            .iter()
            .map(|(instruction, [rows, columns])| format!("{} on {rows} by {columns} waves", instruction.name)),
    );
    parts.extend(
        schedule
            .stages
            .iter()
            .map(|&(stages, is_async)| format!("stages {stages}{}", if is_async { " async" } else { "" })),
    );
    parts.extend(schedule.is_ping_pong.then(|| "pingpong".to_owned()));
    parts.extend(
        schedule
            .radices
            .iter()
            .map(|own| format!("radices ({})", joined(own.iter().map(u64::to_string).collect(), ", "))),
    );
    let mut text = format!("    schedule: {}\n", parts.join(", "));
    for (is_lds, memory) in [(false, "memory"), (true, "LDS")] {
        let accesses: Vec<String> =
            schedule.accesses.iter().filter(|own| own.is_lds == is_lds).map(access_text).collect();
        text.extend(
            (!accesses.is_empty()).then(|| format!("    bytes in each access to {memory}: {}\n", accesses.join(", "))),
        );
    }
    let json = json!({
        "tile": Vec::from_iter(schedule.tile.iter().map(|(name, size)| json!({ "dim": name, "size": size }))),
        "waves": waves,
        "contractions": Vec::from_iter(schedule.contractions.iter().map(|own| json!({ "instruction": own.0.name, "waves": own.1 }))),
        "pingpong": schedule.is_ping_pong,
        "loops": Vec::from_iter(schedule.stages.iter().map(|own| json!({ "stages": own.0, "async": own.1 }))),
        "radices": schedule.radices,
        "accesses": Vec::from_iter(schedule.accesses.iter().map(|own| {
            json!({ "buffer": own.buffer, "lds": own.is_lds, "write": own.is_write, "least_bytes": own.bytes[0], "most_bytes": own.bytes[1] })
        })),
    });
    (text, json)
}

fn launch(
    program: &Program,
    (kernel, chosen): (&Kernel, &KernelSchedule),
    resources: &manifest::Kernel,
    machine: &Machine,
) -> (String, Value) {
    let [reads, writes] = [false, true].map(|is_write| buffers(program, kernel, is_write));
    let grid = kernel.grid.map(|size| program.exprs().display(size).to_string());
    let lds_bytes = resources.lds_bytes.unwrap_or(0);
    let resident = resources
        .vgprs
        .map(|vgprs| machine.resident_workgroups(kernel.workitems() as u64, vgprs.into(), lds_bytes.into()));
    let own_waves = (kernel.workitems() as u64).div_ceil(machine.wave_size.into());
    let (waves, (schedule_lines, schedule)) =
        (resident.map(|workgroups| workgroups * own_waves), schedule(chosen, own_waves));
    let known = [
        ("VGPRs", resources.vgprs),
        ("SGPRs", resources.sgprs),
        ("LDS bytes", resources.lds_bytes),
        ("scratch bytes", resources.scratch_bytes),
    ];
    let mut figures: Vec<String> =
        known.into_iter().filter_map(|(name, figure)| Some(format!("{name}: {}", figure?))).collect();
    figures.extend(waves.map(|waves| format!("occupancy: {waves} waves on a compute unit")));
    let text = format!(
        "  {}: grid ({}), {} workitems{}\n    reads {}; writes {}\n{schedule_lines}    {}\n",
        kernel.name,
        grid.join(", "),
        kernel.workitems(),
        if kernel.across > 1 { format!(" across a cluster of {}", kernel.across) } else { String::new() },
        reads.join(", "),
        writes.join(", "),
        figures.join(", ")
    );
    let mut json = json!(resources);
    (json["schedule"], json["across"]) = (schedule, json!(kernel.across));
    (json["reads"], json["writes"], json["block"], json["occupancy_waves"]) =
        (json!(reads), json!(writes), json!(kernel.block), json!(waves));
    (text, json)
}

fn transfer(manifest::Transfer { after, beside, collective: own, .. }: &manifest::Transfer) -> String {
    let (name, [source, destination]) =
        (json!(own.operation), [&own.source, &own.destination].map(|place| &place.buffer));
    format!(
        "  {} among {}, in blocks of {} {}: {source} to {destination}, after {after} launches and beside {beside}\n",
        name.as_str().unwrap_or_default(),
        own.team[2],
        own.count,
        own.element
    )
}

impl Explain {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, program) = self.program.load(Pipeline::new())?;
        let target = self.program.target();
        let (text, json) = explanation(self.settings.compile(Compiler::new(target), &source, &program)?, target);
        Ok(Report::new(text, json))
    }
}

/// What a compilation decided, for people and as JSON.
pub fn explanation(compilation: Compilation, target: Target) -> (String, Value) {
    let Compilation { executable, program, explanation, schedules, variants, .. } = compilation;
    let (fusion_lines, fusions): (String, Vec<Value>) = explanation.fusions.iter().map(fusion).unzip();
    let mut resources = executable.manifest.kernels.iter();
    let mut launches = |program: &Program, schedules: &[KernelSchedule]| -> (String, Vec<Value>) {
        let kernels = program.kernels().zip(schedules).zip(resources.by_ref());
        kernels.map(|(kernel, resources)| launch(program, kernel, resources, &target.machine())).unzip()
    };
    let (kernel_lines, kernels) = launches(&program, &schedules);
    let variant = |(variant, entry): (&Variant, &manifest::Variant)| {
        let (lines, kernels) = launches(&variant.program, &variant.schedules);
        let when: Vec<String> = entry.when.iter().map(ToString::to_string).collect();
        (format!("variant where {}\n{lines}", when.join(", ")), json!({ "when": when, "kernels": kernels }))
    };
    let (variant_lines, variants): (String, Vec<Value>) =
        variants.iter().zip(&executable.manifest.variants).map(variant).unzip();
    let constant_bytes: usize = executable.constants.values().map(Vec::len).sum();
    let plan_lines: String = explanation
        .plans
        .iter()
        .flat_map(|plan| plan.to_string().lines().map(|line| format!("  {line}\n")).collect::<Vec<_>>())
        .collect();
    let on_pes = program.pes().map(|pes| format!(", on each of {} PEs", pes.count)).unwrap_or_default();
    let sections = [
        ("plan", plan_lines),
        ("fusions", fusion_lines),
        (&format!("launches on {target}: {}{on_pes}", kernels.len()), kernel_lines),
        ("transfers", executable.manifest.transfers.iter().map(transfer).collect()),
    ];
    let mut text: String = sections
        .iter()
        .filter(|section| !section.1.is_empty())
        .map(|(title, lines)| format!("{title}\n{lines}"))
        .collect();
    text += &format!(
        "{variant_lines}work memory: {} bytes ({}), constants: {constant_bytes} bytes\n",
        explanation.work_bytes,
        program.strategy()
    );
    let json = json!({
        "transfers": executable.manifest.transfers,
        "target": target.name(), "plans": explanation.plans.iter().map(plan_json).collect::<Vec<_>>(), "fusions": fusions,
        "launches": kernels.len(), "kernels": kernels, "variants": variants, "strategy": program.strategy().to_string(),
        "work_bytes": number(explanation.work_bytes.cast_signed()), "constant_bytes": constant_bytes,
    });
    (text, json)
}
