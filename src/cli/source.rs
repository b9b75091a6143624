//! Reading a program, and showing errors in its text.

use super::input::Input;
use super::lint;
use super::report::{Failure, tell};
use ordinate::ir::{Diagnostic, Position, Program};
use ordinate::transforms::{Finding, Verdict};
use std::path::Path;

/// Of errors, and of warnings.
const MOST_SHOWN: usize = 20;

/// A program's text, and what to call it.
pub struct Source {
    name: String,
    pub input: Input,
}

impl Source {
    pub fn load(path: &Path) -> Result<(Self, Program), Failure> {
        Self::parse(path, Input::read(path)?)
    }

    pub fn parse(path: &Path, input: Input) -> Result<(Self, Program), Failure> {
        let name = if path == "-" { "<stdin>".to_owned() } else { path.display().to_string() };
        let source = Self { name, input };
        let program = source.locate(source.input.text.parse())?;
        for slip in lint::slips(&program).iter().take(MOST_SHOWN) {
            tell(&format!("warning: {}", source.quote(slip)));
        }
        Ok((source, program))
    }

    /// Turns an error into a failure that quotes the lines it is about.
    pub fn locate<T>(&self, outcome: Result<T, impl Into<ordinate::Error>>) -> Result<T, Failure> {
        outcome.map_err(|error| {
            let error = error.into();
            let diagnostics = error.diagnostics();
            let mut shown: Vec<String> =
                diagnostics.iter().take(MOST_SHOWN).map(|diagnostic| self.quote(diagnostic)).collect();
            shown.extend(diagnostics.len().checked_sub(MOST_SHOWN + 1).map(|more| format!("and {} more", more + 1)));
            Failure { message: shown.join("\nerror: "), is_finding: error.is_finding() }
        })
    }

    /// `file:line:column: `, or nothing.
    pub fn place(&self, position: Option<Position>) -> String {
        position.map(|Position { line, column }| format!("{}:{line}:{column}: ", self.name)).unwrap_or_default()
    }

    pub fn warn_of(&self, findings: &[Finding]) {
        for Finding { property, subject, position, .. } in
            findings.iter().filter(|finding| finding.verdict == Verdict::Unknown)
        {
            tell(&format!("warning: {}neither proved nor refuted: {property} of `{subject}`", self.place(*position)));
        }
    }

    fn quote(&self, diagnostic: &Diagnostic) -> String {
        const WIDTH: usize = 120;
        let Some(Position { line, column }) = diagnostic.position else { return diagnostic.message.clone() };
        let text = self.input.text.lines().nth(line as usize - 1).unwrap_or_default();
        let skipped = (column as usize).saturating_sub(WIDTH * 3 / 4);
        let excerpt: String =
            text.chars().skip(skipped).take(WIDTH).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = " ".repeat(column as usize - 1 - skipped);
        format!("{}{}\n    {excerpt}\n    {indent}^", self.place(diagnostic.position), diagnostic.message)
    }
}
