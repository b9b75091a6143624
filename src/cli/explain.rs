//! `ordinate explain`

use super::arguments::{CompileArguments, ProgramArguments};
use super::report::{Failure, Report, number};
use ordinate::ir::{BufferRole, Kernel, OpKind, Program};
use ordinate::runtime::manifest;
use ordinate::transforms::{Fusion, Machine, Pipeline, Plan};
use ordinate::{Compilation, Compiler};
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
    for op in kernel.body.all_ops().filter(|op| matches!(op.kind, OpKind::Store(_)) == is_write) {
        let Some(info) =
            op.kind.view().map(|view| program.buffer(view.buffer)).filter(|info| info.role != BufferRole::Lds)
        else {
            continue;
        };
        let name = info
            .alias
            .map_or_else(|| info.name.clone(), |owner| format!("{} in {}", info.name, program.buffer(owner).name));
        names.extend((!names.contains(&name)).then_some(name));
    }
    names
}

fn launch(program: &Program, kernel: &Kernel, resources: &manifest::Kernel, machine: &Machine) -> (String, Value) {
    let [reads, writes] = [false, true].map(|is_write| buffers(program, kernel, is_write));
    let grid = kernel.grid.map(|size| program.exprs().display(size).to_string());
    let lds_bytes = resources.lds_bytes.unwrap_or(0);
    let resident = resources
        .vgprs
        .map(|vgprs| machine.resident_workgroups(kernel.workitems() as u64, vgprs.into(), lds_bytes.into()));
    let waves = resident.map(|workgroups| workgroups * (kernel.workitems() as u64).div_ceil(machine.wave_size.into()));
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
        "  {}: grid ({}), {} workitems\n    reads {}; writes {}\n    {}\n",
        kernel.name,
        grid.join(", "),
        kernel.workitems(),
        reads.join(", "),
        writes.join(", "),
        figures.join(", ")
    );
    let mut json = json!(resources);
    (json["reads"], json["writes"], json["block"], json["occupancy_waves"]) =
        (json!(reads), json!(writes), json!(kernel.block), json!(waves));
    (text, json)
}

impl Explain {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, program) = self.program.load(Pipeline::new())?;
        let target = self.program.target.unwrap_or_default();
        let Compilation { executable, program, explanation, .. } =
            self.settings.compile(Compiler::new(target), &source, &program)?;
        let (fusion_lines, fusions): (String, Vec<Value>) = explanation.fusions.iter().map(fusion).unzip();
        let launches = program.kernels().zip(&executable.manifest.kernels);
        let (kernel_lines, kernels): (String, Vec<Value>) =
            launches.map(|(kernel, resources)| launch(&program, kernel, resources, &target.machine())).unzip();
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
        ];
        let mut text: String = sections
            .iter()
            .filter(|section| !section.1.is_empty())
            .map(|(title, lines)| format!("{title}\n{lines}"))
            .collect();
        text += &format!(
            "work memory: {} bytes ({}), constants: {constant_bytes} bytes\n",
            explanation.work_bytes,
            program.strategy()
        );
        let json = json!({
            "target": target.name(), "plans": explanation.plans.iter().map(plan_json).collect::<Vec<_>>(), "fusions": fusions,
            "launches": kernels.len(), "kernels": kernels, "strategy": program.strategy().to_string(),
            "work_bytes": number(explanation.work_bytes.cast_signed()), "constant_bytes": constant_bytes,
        });
        Ok(Report::new(text, json))
    }
}
