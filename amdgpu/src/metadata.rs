//! Reading back what each kernel occupies, from the code object's metadata note.

use object::Endianness;
use object::read::elf::{ElfFile64, ProgramHeader};
use ordinate_codegen::{CodegenError, Resources};
use serde::Deserialize;
use std::error::Error;

const NT_AMDGPU_METADATA: u32 = 32;

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".vgpr_count")]
    vgprs: u32,
    #[serde(rename = ".sgpr_count")]
    sgprs: u32,
    #[serde(rename = ".group_segment_fixed_size")]
    lds_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size")]
    scratch_bytes: u32,
}

fn read(code_object: &[u8]) -> Result<Metadata, Box<dyn Error>> {
    let file = ElfFile64::<Endianness>::parse(code_object)?;
    for segment in file.elf_program_headers() {
        for note in segment.notes(file.endian(), code_object)?.into_iter().flatten() {
            let note = note?;
            if note.name() == b"AMDGPU" && note.n_type(file.endian()) == NT_AMDGPU_METADATA {
                return Ok(rmp_serde::from_slice(note.desc())?);
            }
        }
    }
    Err("the code object has no metadata".into())
}

pub(crate) fn resources<'s>(
    code_object: &[u8],
    symbols: impl Iterator<Item = &'s str>,
) -> Result<Vec<Resources>, CodegenError> {
    let metadata = read(code_object).map_err(|error| CodegenError::Link(error.to_string()))?;
    let of_kernel = |symbol: &str| {
        let kernel = metadata.kernels.iter().find(|kernel| kernel.name == symbol);
        let kernel = kernel.ok_or_else(|| CodegenError::Link(format!("the metadata lacks `{symbol}`")))?;
        Ok(Resources {
            vgprs: Some(kernel.vgprs),
            sgprs: Some(kernel.sgprs),
            lds_bytes: Some(kernel.lds_bytes),
            scratch_bytes: Some(kernel.scratch_bytes),
        })
    };
    symbols.map(of_kernel).collect()
}
