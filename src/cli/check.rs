//! `ordinate check`

use super::arguments::{ProgramArguments, find_dims};
use super::report::{Failure, Report, number, tell};
use ordinate::transforms::{Finding, Pipeline, Point, Prover, Verdict, prove};
use serde_json::{Map, Value, json};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ordinate check graphs/wrong_remap.ord
  ordinate check graphs/transpose.ord --from x --to i,j")]
pub struct Check {
    #[command(flatten)]
    program: ProgramArguments,
    /// Also ask whether the path from these dimensions is a bijection
    #[arg(long, value_delimiter = ',', value_name = "DIM", requires = "to")]
    from: Vec<String>,
    /// The dimensions at the other end of that path
    #[arg(long, value_delimiter = ',', value_name = "DIM", requires = "from")]
    to: Vec<String>,
}

fn point_json<'a>(point: impl IntoIterator<Item = (&'a String, &'a i128)>) -> Map<String, Value> {
    point.into_iter().map(|(name, &value)| (name.clone(), number(value))).collect()
}

fn finding_json(finding: &Finding) -> Value {
    let (verdict, counterexample) = match &finding.verdict {
        Verdict::Proved => ("proved", None),
        Verdict::Unknown => ("unknown", None),
        Verdict::Refuted(found) => {
            let points: Vec<_> = found
                .points
                .iter()
                .map(|point: &Point| point_json(point.iter().map(|(name, value)| (name, value))))
                .collect();
            ("refuted", Some(json!({ "sizes": point_json(&found.sizes), "points": points, "text": found.to_string() })))
        }
    };
    let line = finding.position.map(|position| position.line);
    json!({ "property": finding.property.to_string(), "subject": finding.subject, "line": line, "verdict": verdict, "counterexample": counterexample })
}

impl Check {
    pub fn execute(self) -> Result<Report, Failure> {
        let (source, mut program) = self.program.load(Pipeline::new())?;
        if !self.from.is_empty() {
            let (from, to) = (find_dims(&program, &self.from)?, find_dims(&program, &self.to)?);
            program.claim_bijection(from, to);
        }
        let findings = prove(&program)?;
        source.warn_of(&findings);
        let count = |verdict: Verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
        let (proved, unknown) = (count(Verdict::Proved), count(Verdict::Unknown));
        let refuted = findings.len() - proved - unknown;
        let lines: String =
            findings.iter().map(|finding| format!("{}{finding}\n", source.place(finding.position))).collect();
        let left_out = match Prover::new(&program)?.accepts_all_sizes() {
            Verdict::Proved => None,
            Verdict::Refuted(example) => {
                Some(format!("the verdicts leave out the sizes that a launch refuses: {example}"))
            }
            Verdict::Unknown => Some("the verdicts leave out any sizes that a launch refuses".to_owned()),
        };
        left_out.iter().for_each(|note| tell(&format!("warning: {note}")));
        let first_refuted = findings.iter().find(|finding| matches!(finding.verdict, Verdict::Refuted(_)));
        Ok(Report::new(
            format!("{lines}{proved} proved, {refuted} refuted, {unknown} unknown\n"),
            json!({ "proved": proved, "refuted": refuted, "unknown": unknown, "sizes_left_out": left_out, "findings": findings.iter().map(finding_json).collect::<Vec<_>>() }),
).with_finding(first_refuted.map(Finding::to_string)))
    }
}
