//! What a verb prints, and the exit status.

use serde_json::{Value, json};
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

const FINDING: u8 = 1;
const BAD_INPUT: u8 = 2;

/// Whether this is a rank of an MPI job that leaves the talking to another.
static IS_SILENT: AtomicBool = AtomicBool::new(false);

#[cfg(feature = "mpi")]
pub fn set_silent(is_silent: bool) {
    IS_SILENT.store(is_silent, Ordering::Relaxed);
}

/// A verb's result, for people and as a JSON object.
pub struct Report {
    pub text: String,
    pub json: Value,
    /// What is wrong, if the verb did its work and found something.
    finding: Option<String>,
}

impl Report {
    pub fn new(text: String, json: Value) -> Self {
        Self { text, json, finding: None }
    }

    pub fn with_finding(self, finding: Option<String>) -> Self {
        Self { finding, ..self }
    }

    /// Turns a finding into a failure.
    #[cfg(feature = "mpi")]
    pub fn without_finding(self) -> Result<Self, Failure> {
        self.finding.clone().map_or(Ok(self), |message| Err(Failure { message, is_finding: true }))
    }

    /// A suite's results, which count only if all are right.
    pub fn of_suite(text: String, json: Value, is_right: bool) -> Self {
        Self::new(text, json).with_finding((!is_right).then(|| "a result of the suite is wrong".to_owned()))
    }

    /// A document, which JSON carries under `key`.
    pub fn document(key: &str, text: String) -> Self {
        Self::new(text.clone(), json!({ key: text }))
    }
}

/// JSON's numbers stop at 64 bits, so a larger one is written as a string.
pub fn number(value: i128) -> Value {
    i64::try_from(value).map_or_else(|_| value.to_string().into(), Value::from)
}

/// Why a verb could not do its work.
pub struct Failure {
    pub message: String,
    pub is_finding: bool,
}

impl Failure {
    pub fn bad_input(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_finding: false }
    }

    /// Says which file or argument the failure is about.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl<E: Into<ordinate::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        Self { message: error.to_string(), is_finding: error.is_finding() }
    }
}

/// Standard error may be closed too, and then there is nobody left to tell.
pub fn tell(message: &str) {
    if !IS_SILENT.load(Ordering::Relaxed) {
        let _ = writeln!(std::io::stderr(), "{message}");
    }
}

/// Answers a command line that does not parse, or that asks for help.
pub fn refuse_arguments(error: &clap::Error, as_json: bool) -> u8 {
    if !(as_json && error.use_stderr()) {
        error.exit();
    }
    let message = error.render().to_string();
    finish(Err(Failure::bad_input(message.trim_start_matches("error: ").trim_end())), true)
}

pub fn finish(outcome: Result<Report, Failure>, as_json: bool) -> u8 {
    let (mut report, status) = match outcome {
        Ok(report) => {
            let status = if report.finding.is_none() { 0 } else { FINDING };
            (report, status)
        }
        Err(Failure { message, is_finding }) => {
            tell(&format!("error: {message}"));
            let report = Report::new(String::new(), json!({})).with_finding(Some(message));
            (report, if is_finding { FINDING } else { BAD_INPUT })
        }
    };
    if IS_SILENT.load(Ordering::Relaxed) {
        return status;
    }
    report.json["ok"] = report.finding.is_none().into();
    if let Some(finding) = report.finding {
        report.json["error"] = finding.into();
    }
    let text = if as_json { format!("{}\n", report.json) } else { report.text };
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            tell(&format!("error: cannot write to standard output: {error}"));
            BAD_INPUT
        }
        _ => status,
    }
}
