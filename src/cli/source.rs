//! Reading a program, and showing errors in its text.

use super::lint;
use super::report::{Failure, tell};
use ordinate::ir::{Diagnostic, Position, Program, limits};
use ordinate::runtime::internal::read_at_most;
use ordinate::transforms::{Finding, Verdict};
use std::io::Read;
use std::path::Path;

/// Of errors, and of warnings.
const MOST_SHOWN: usize = 20;

/// The contents of a text file, or of standard input for `-`.
pub fn read_text(path: &Path) -> Result<String, Failure> {
    let read = || -> Result<String, Box<dyn std::error::Error>> {
        let reader: Box<dyn Read> =
            if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
        let bytes = read_at_most(reader, limits::TEXT_BYTES)?;
        let text = String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text")?;
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().map_err(|error| Failure::bad_input(error.to_string()).about(path.display()))
}

/// A program's text, and what to call it.
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    pub fn load(path: &Path) -> Result<(Self, Program), Failure> {
        let name = if path == "-" { "<stdin>".to_owned() } else { path.display().to_string() };
        let source = Self { name, text: read_text(path)? };
        let program = source.locate(source.text.parse())?;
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
        let text = self.text.lines().nth(line as usize - 1).unwrap_or_default();
        let skipped = (column as usize).saturating_sub(WIDTH * 3 / 4);
        let excerpt: String =
            text.chars().skip(skipped).take(WIDTH).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = " ".repeat(column as usize - 1 - skipped);
        format!("{}{}\n    {excerpt}\n    {indent}^", self.place(diagnostic.position), diagnostic.message)
    }
}
