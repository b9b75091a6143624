//! Passes and lowering for Ordinate programs.
