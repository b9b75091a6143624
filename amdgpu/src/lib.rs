//! The AMDGPU back end of Ordinate.
