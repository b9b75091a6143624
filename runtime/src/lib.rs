//! Launch manifests and the HIP and CUDA launchers of Ordinate.
