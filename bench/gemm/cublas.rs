//! cuBLAS, in its default mode: TF32 and fp8's fast accumulation are off, and 16-bit products are summed in f32.
#![allow(unsafe_code)]

use super::Problem;
use crate::cli::bench::Spare;
use crate::cli::bench::library::{PeerLibrary, Status, checked, int};
use crate::cli::report::Failure;
use ordinate::ir::Scalar;
use ordinate::runtime::{Device, Gpu, Stream};
use std::ffi::{c_int, c_void};

type Handle = *mut c_void;
type Factor = *const c_void;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int,
    Factor, u64, c_int, c_int, u64, c_int, c_int,
    Factor, u64, c_int, c_int, c_int, c_int,
) -> Status;

const COMPUTE_32F: c_int = 68;
const COMPUTE_64F: c_int = 70;
const DEFAULT_ALGORITHM: c_int = -1;

/// What NVIDIA advises for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

pub struct Cublas<'g> {
    library: PeerLibrary,
    handle: Handle,
    /// Without one of its own, a captured graph would allocate on each replay.
    workspace: Spare<'g>,
}

fn data_type(scalar: Scalar) -> Result<c_int, String> {
    let found = Cublas::TYPES.iter().find(|own| own.0 == scalar);
    found.map(|own| own.1).ok_or_else(|| format!("cuBLAS has no type for {scalar}"))
}

impl<'g> Cublas<'g> {
    /// Each with its `cudaDataType`.
    pub const TYPES: [(Scalar, c_int); 5] =
        [(Scalar::F32, 0), (Scalar::F64, 1), (Scalar::F16, 2), (Scalar::Bf16, 14), (Scalar::F8E4M3, 28)];

    /// In the thread's current context.
    pub fn open(gpu: &'g Gpu) -> Result<Self, Failure> {
        Self::with(Spare(gpu, gpu.allocate(WORKSPACE_BYTES as u64)?)).map_err(Failure::bad_input)
    }

    fn with(workspace: Spare<'g>) -> Result<Self, String> {
        let files = ["libcublas.so.13", "libcublas.so.12", "libcublas.so", "/usr/local/cuda/lib64/libcublas.so"];
        let library = PeerLibrary::open("cuBLAS", "cublas", &files, "ORDINATE_BLAS_LIBRARY")?;
        let mut handle = std::ptr::null_mut();
        // SAFETY: this is the signature in `cublas_api.h`, and the handle outlives the call.
        let status =
            unsafe { library.function::<unsafe extern "C" fn(*mut Handle) -> Status>("Create_v2")?(&mut handle) };
        checked(status, "starting cuBLAS").map(|()| Self { library, handle, workspace })
    }

    /// Starts the product on `stream`.
    pub fn launch(&self, stream: Stream, problem: &Problem, [a, b, d]: [u64; 3]) -> Result<(), String> {
        type SetStream = unsafe extern "C" fn(Handle, *mut c_void) -> Status;
        type SetWorkspace = unsafe extern "C" fn(Handle, u64, usize) -> Status;
        // SAFETY: these are the signatures in `cublas_api.h`, and the stream and the workspace are alive.
        unsafe {
            checked(
                self.library.function::<SetStream>("SetStream_v2")?(self.handle, stream.as_raw()),
                "setting the stream",
            )?;
            let status = self.library.function::<SetWorkspace>("SetWorkspace_v2")?(
                self.handle,
                self.workspace.1,
                WORKSPACE_BYTES,
            );
            checked(status, "setting the workspace")?;
        }
        let ([m, n, k], [a_is_transposed, b_is_transposed]) = (problem.sizes.map(int), problem.layout.0);
        let (m, n, k, singles, doubles) = (m?, n?, k?, [1f32, 0.0], [1f64, 0.0]);
        let (compute, [alpha, beta]): (c_int, [Factor; 2]) = match problem.scalar {
            Scalar::F64 => (COMPUTE_64F, doubles.each_ref().map(|factor| std::ptr::from_ref(factor).cast())),
            _ => (COMPUTE_32F, singles.each_ref().map(|factor| std::ptr::from_ref(factor).cast())),
        };
        let (data, result) = (data_type(problem.scalar)?, data_type(problem.result)?);
        let (a_pitch, b_pitch) = (if a_is_transposed { m } else { k }, if b_is_transposed { k } else { n });
        // cuBLAS is column-major, so it is asked for the transpose: b' times a'.
        if problem.scalar.is_narrow() {
            if problem.layout.0 != [false, true] {
                return Err("cuBLAS multiplies fp8 only in the layout nt".into());
            }
            return self.launch_light(
                stream,
                [alpha, beta],
                [(b, data, [k, n]), (a, data, [k, m]), (d, result, [n, m])],
            );
        }
        // SAFETY: this is the signature in `cublas_api.h`, and the factors, its only host memory, outlive the call.
        #[rustfmt::skip]
        let status = unsafe {
            self.library.function::<GemmEx>("GemmEx")?(
                self.handle, b_is_transposed.into(), a_is_transposed.into(), n, m, k,
                alpha, b, data, b_pitch, a, data, a_pitch,
                beta, d, result, n, compute, DEFAULT_ALGORITHM,
            )
        };
        checked(status, "cuBLAS's product")
    }

    /// The first matrix, transposed, times the second, through cuBLASLt. Each has its address, its type, and its rows and columns.
    fn launch_light(
        &self,
        stream: Stream,
        [alpha, beta]: [Factor; 2],
        matrices: [(u64, c_int, [c_int; 2]); 3],
    ) -> Result<(), String> {
        type CreateProduct = unsafe extern "C" fn(*mut Handle, c_int, c_int) -> Status;
        type SetAttribute = unsafe extern "C" fn(Handle, c_int, *const c_int, usize) -> Status;
        type CreateLayout = unsafe extern "C" fn(*mut Handle, c_int, u64, u64, i64) -> Status;
        type Destroy = unsafe extern "C" fn(Handle) -> Status;
        #[rustfmt::skip]
        type Matmul = unsafe extern "C" fn(
            Handle, Handle, Factor, u64, Handle, u64, Handle, Factor, u64, Handle, u64, Handle,
            *const c_void, u64, usize, *mut c_void,
        ) -> Status;
        const TRANSPOSE_A: c_int = 3;
        let (library, mut product, mut layouts) = (&self.library, std::ptr::null_mut(), [std::ptr::null_mut(); 3]);
        // SAFETY: these are the signatures in `cublasLt.h`, which takes cuBLAS's handle as its own. The descriptions and the factors
        // outlive the call that reads them.
        unsafe {
            let status = library.function::<CreateProduct>("LtMatmulDescCreate")?(&mut product, COMPUTE_32F, 0);
            checked(status, "describing the product")?;
            let set = library.function::<SetAttribute>("LtMatmulDescSetAttribute")?;
            checked(set(product, TRANSPOSE_A, &1, size_of::<c_int>()), "describing the product")?;
            for (layout, (_, data, [rows, columns])) in layouts.iter_mut().zip(matrices) {
                let create = library.function::<CreateLayout>("LtMatrixLayoutCreate")?;
                checked(create(layout, data, rows as u64, columns as u64, rows.into()), "describing a matrix")?;
            }
            let ([a, b, d], [of_a, of_b, of_d]) = (matrices.map(|own| own.0), layouts);
            #[rustfmt::skip]
            let status = library.function::<Matmul>("LtMatmul")?(
                self.handle, product, alpha, a, of_a, b, of_b, beta, d, of_d, d, of_d,
                std::ptr::null(), self.workspace.1, WORKSPACE_BYTES, stream.as_raw(),
            );
            let destroy = library.function::<Destroy>("LtMatrixLayoutDestroy")?;
            layouts.into_iter().for_each(|layout| _ = destroy(layout));
            library.function::<Destroy>("LtMatmulDescDestroy")?(product);
            checked(status, "cuBLASLt's product")
        }
    }
}

impl Drop for Cublas<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the signature in `cublas_api.h`, and the handle is not used again.
        let _ = unsafe {
            self.library
                .function::<unsafe extern "C" fn(Handle) -> Status>("Destroy_v2")
                .map(|destroy| destroy(self.handle))
        };
    }
}
