//! Where things came from, and errors that point there.

use std::fmt;
use std::sync::Arc;

/// A place in a program's text. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The line number.
    pub line: u32,
    /// The column number.
    pub column: u32,
}

/// The source text and the pass that an entity is owed to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The statement that declared the entity, or the one that a pass made it from.
    pub position: Option<Position>,
    /// The pass that added the entity, if the author did not write it.
    pub pass: Option<Arc<str>>,
}

/// One thing wrong with a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The cause.
    pub message: String,
    /// Where, if the program came from text.
    pub position: Option<Position>,
}

impl Diagnostic {
    /// A diagnostic at `position`.
    pub fn new(position: Option<Position>, message: impl Into<String>) -> Self {
        Self { message: message.into(), position }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = self.position {
            write!(f, "line {line}, column {column}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Everything that the parser or the verifier found wrong with a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidProgram(pub(crate) Vec<Diagnostic>);

impl InvalidProgram {
    /// The findings. There is at least one.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl From<Diagnostic> for InvalidProgram {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl fmt::Display for InvalidProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.0.iter().map(Diagnostic::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for InvalidProgram {}
