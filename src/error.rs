//! The one error type of this crate.

use ordinate_codegen::CodegenError;
use ordinate_ir::{Diagnostic, InvalidProgram, MapError, ReferenceError};
use ordinate_runtime::RuntimeError;
use ordinate_transforms::{Finding, PassError};

/// Why a program could not be built, compiled or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument makes no sense.
    #[error("{0}")]
    Argument(String),
    /// The program is not valid, or does not suit the target.
    #[error(transparent)]
    Program(#[from] InvalidProgram),
    /// A map between dimensions cannot be derived or evaluated.
    #[error(transparent)]
    Map(#[from] MapError),
    /// A pass stopped.
    #[error(transparent)]
    Pass(#[from] PassError),
    /// The prover found a counterexample. There is at least one finding.
    #[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
    Refuted(Vec<Finding>),
    /// LLVM or the linker failed.
    #[error("{0}")]
    Backend(String),
    /// The program could not be loaded or launched, or the device faulted.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// The reference evaluator stopped.
    #[error(transparent)]
    Reference(#[from] ReferenceError),
}

/// The classes of [`Error`] that the Python package and the C library tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An argument or a file is missing, malformed or does not suit the program.
    Argument,
    /// The program is not valid, or does not suit the target.
    Program,
    /// The prover found a counterexample.
    Refuted,
    /// There is no such device here.
    NoDevice,
    /// The program went wrong as it ran.
    Fault,
    /// Ordinate or LLVM failed.
    Internal,
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Program(diagnostic.into())
    }
}

impl From<CodegenError> for Error {
    fn from(error: CodegenError) -> Self {
        match error {
            CodegenError::Unsupported(diagnostic) => diagnostic.into(),
            CodegenError::Module(_) => Self::Argument(error.to_string()),
            other => Self::Backend(other.to_string()),
        }
    }
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refuted(_) => ErrorKind::Refuted,
            Self::Runtime(RuntimeError::Fault(_)) | Self::Reference(ReferenceError::Fault(_)) => ErrorKind::Fault,
            Self::Program(_) | Self::Pass(_) | Self::Map(_) => ErrorKind::Program,
            Self::Backend(_) => ErrorKind::Internal,
            Self::Runtime(RuntimeError::Unavailable { .. }) => ErrorKind::NoDevice,
            Self::Argument(_) | Self::Runtime(_) | Self::Reference(_) => ErrorKind::Argument,
        }
    }

    /// Whether the program was found to go wrong, by the prover or as it ran, and was not just bad input.
    pub fn is_finding(&self) -> bool {
        matches!(self.kind(), ErrorKind::Refuted | ErrorKind::Fault)
    }

    /// The causes, each with its place in the program's text where it has one.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let prefixed = |prefix: String, cause: &Diagnostic| {
            Diagnostic::new(cause.position, format!("{prefix}: {}", cause.message))
        };
        match self {
            Self::Program(invalid) | Self::Pass(PassError::Invalid(invalid)) => invalid.diagnostics().to_vec(),
            Self::Pass(PassError::Refused { pass, cause }) => vec![prefixed(format!("pass `{pass}`"), cause)],
            Self::Pass(PassError::Broke { pass, cause }) => {
                cause.diagnostics().iter().map(|cause| prefixed(format!("after pass `{pass}`"), cause)).collect()
            }
            Self::Reference(ReferenceError::Fault(cause)) => vec![cause.clone()],
            Self::Refuted(findings) => {
                findings.iter().map(|finding| Diagnostic::new(finding.position, finding.to_string())).collect()
            }
            other => vec![Diagnostic::new(None, other.to_string())],
        }
    }
}
