//! Executes AMDGPU code objects on the CPU.
