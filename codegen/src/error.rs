//! What can go wrong in a back end.

use inkwell::builder::BuilderError;
use inkwell::support::LLVMString;
use ordinate_ir::Diagnostic;

/// Why no code could be generated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodegenError {
    /// The kernel asks for something that the back end cannot express.
    #[error(transparent)]
    Unsupported(#[from] Diagnostic),
    /// A host's module does not suit the target, or is not valid.
    #[error("the LLVM module cannot be used: {0}")]
    Module(String),
    /// LLVM refused what it was given.
    #[error("LLVM: {0}")]
    Llvm(String),
    /// The object could not be linked or read back.
    #[error("linking: {0}")]
    Link(String),
}

impl From<BuilderError> for CodegenError {
    fn from(error: BuilderError) -> Self {
        Self::Llvm(error.to_string())
    }
}

impl From<LLVMString> for CodegenError {
    fn from(message: LLVMString) -> Self {
        Self::Llvm(message.to_string())
    }
}
