//! LLVM IR generation for lowered Ordinate kernels.
