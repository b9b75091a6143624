//! The ELF container: its target, notes, symbols, segments and relocations.
//!
//! Addresses that leave this module are device addresses, with the image at [`IMAGE_BASE`].

use std::collections::BTreeMap;

use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{
    LittleEndian, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, SymbolKind, elf,
};

use crate::LoadError;
use crate::architecture::{ARCHITECTURES, Architecture, TARGETS};
use crate::decode::FunctionCode;
use crate::memory::{IMAGE_BASE, Region};

const MAX_IMAGE_BYTES: u64 = 1 << 30;
const ABI_VERSION_OF_V4: u8 = 2;
const NT_AMDGPU_METADATA: u32 = 32;
const MACHINE_MASK: u32 = 0xff;
/// Set for `sramecc` on and for either, and clear for off and for a GPU without it.
const MAY_HAVE_SRAM_ECC: u32 = 0x400;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_RELATIVE64: u32 = 13;

pub(crate) struct Elf<'data> {
    file: ElfFile64<'data, LittleEndian>,
    /// In order of address, without overlap.
    segments: Vec<Segment<'data>>,
}

struct Segment<'data> {
    address: u64,
    size: u64,
    flags: u32,
    file_offset: usize,
    contents: &'data [u8],
}

impl<'data> Elf<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self, LoadError> {
        let file = ElfFile64::<LittleEndian>::parse(bytes).map_err(LoadError::malformed)?;
        let header = file.elf_header();
        if header.e_machine(LittleEndian) != elf::EM_AMDGPU {
            return Err(LoadError::malformed("it is an ELF file for another machine"));
        }
        if header.e_type(LittleEndian) != elf::ET_DYN {
            return Err(LoadError::malformed("it is not linked; link it with `ld.lld -shared`"));
        }
        if header.e_ident().abi_version < ABI_VERSION_OF_V4 {
            return Err(LoadError::Unsupported("a code object older than version 4".to_owned()));
        }

        let mut segments = Vec::new();
        let mut end = 0;
        for header in file.elf_program_headers() {
            if header.p_type(LittleEndian) != elf::PT_LOAD {
                continue;
            }
            let contents = header
                .data(LittleEndian, bytes)
                .map_err(|()| LoadError::malformed("a segment runs past the end of the file"))?;
            let (start, size) = (header.p_vaddr(LittleEndian), header.p_memsz(LittleEndian));
            if start < end || size < contents.len() as u64 {
                return Err(LoadError::malformed("its segments overlap"));
            }
            end = start.saturating_add(size);
            if end > MAX_IMAGE_BYTES {
                return Err(LoadError::Unsupported("a code object above 1 GiB".to_owned()));
            }
            segments.push(Segment {
                address: IMAGE_BASE + start,
                size,
                flags: header.p_flags(LittleEndian),
                file_offset: header.p_offset(LittleEndian) as usize,
                contents,
            });
        }
        Ok(Self { file, segments })
    }

    /// The GPU in the header. `processor`, from the metadata, names one that is not modelled.
    pub fn architecture(&self, processor: Option<&str>) -> Result<&'static Architecture, LoadError> {
        let machine = self.flags() & MACHINE_MASK;
        ARCHITECTURES.iter().find(|known| known.elf_machine == machine).ok_or_else(|| LoadError::UnsupportedTarget {
            target: processor
                .filter(|name| !TARGETS.contains(name))
                .map_or_else(|| format!("{machine:#x}"), str::to_owned),
            supported: TARGETS.join(", "),
        })
    }

    pub fn may_have_sram_ecc(&self) -> bool {
        self.flags() & MAY_HAVE_SRAM_ECC != 0
    }

    fn flags(&self) -> u32 {
        self.file.elf_header().e_flags(LittleEndian)
    }

    pub fn metadata_note(&self) -> Result<&'data [u8], LoadError> {
        for header in self.file.elf_program_headers() {
            let notes = header.notes(LittleEndian, self.file.data());
            for note in notes.map_err(LoadError::malformed)?.into_iter().flatten() {
                let note = note.map_err(LoadError::malformed)?;
                if note.name() == b"AMDGPU" && note.n_type(LittleEndian) == NT_AMDGPU_METADATA {
                    return Ok(note.desc());
                }
            }
        }
        Err(LoadError::malformed("it has no metadata note"))
    }

    /// The address and bytes of the kernel descriptor named `symbol`.
    pub fn descriptor(&self, symbol: &str) -> Result<(u64, &'data [u8; 64]), LoadError> {
        self.symbols()
            .find(|candidate| candidate.name() == Ok(symbol))
            .and_then(|found| {
                let address = IMAGE_BASE.wrapping_add(found.address());
                let (_, bytes) = self.contents_from(address, elf::PF_R)?;
                Some((address, bytes.first_chunk()?))
            })
            .ok_or_else(|| LoadError::Malformed(format!("descriptor `{symbol}` is missing")))
    }

    /// The code of the kernels at `entries` and of every other function, in order of address.
    pub fn functions<'a>(
        &'a self,
        entries: impl Iterator<Item = (u64, &'a str)>,
    ) -> Result<Vec<FunctionCode<'a>>, LoadError> {
        let mut starts = BTreeMap::new();
        for symbol in self.symbols() {
            if symbol.kind() == SymbolKind::Text && !symbol.is_undefined() {
                let name = symbol.name().map_err(LoadError::malformed)?;
                starts.insert(IMAGE_BASE.wrapping_add(symbol.address()), (name, symbol.size()));
            }
        }
        for (address, name) in entries {
            starts.entry(address).or_insert((name, 0)).0 = name;
        }

        let next_starts = starts.keys().skip(1).copied().chain([u64::MAX]);
        let code = starts.iter().zip(next_starts).map(|((&address, &(name, size)), next)| {
            let (file_offset, rest) = self
                .contents_from(address, elf::PF_X)
                .filter(|_| address.is_multiple_of(4))
                .ok_or_else(|| LoadError::Malformed(format!("`{name}` starts outside the code")))?;
            // Hand-written assembly often gives its symbols no size.
            let declared = if size == 0 { u64::MAX } else { size };
            let length = declared.min(next - address).min(rest.len() as u64);
            Ok(FunctionCode { name, address, file_offset, bytes: &rest[..length as usize] })
        });
        code.collect()
    }

    /// The loadable segments in device memory, relocated.
    pub fn map_segments(&self) -> Result<Vec<Region>, LoadError> {
        let map = |segment: &Segment| {
            let region = Region::new(segment.address, segment.size, segment.flags & elf::PF_W != 0);
            region.write(segment.address, segment.contents);
            region
        };
        let regions: Vec<_> = self.segments.iter().map(map).collect();
        for (offset, relocation) in self.file.dynamic_relocations().into_iter().flatten() {
            let symbol = match (relocation.flags(), relocation.target()) {
                (RelocationFlags::Elf { r_type: R_AMDGPU_RELATIVE64 }, _) => 0,
                (RelocationFlags::Elf { r_type: R_AMDGPU_ABS64 }, RelocationTarget::Symbol(index)) => {
                    self.defined_symbol(index)?
                }
                (flags, _) => return Err(LoadError::Unsupported(format!("relocation {flags:?}"))),
            };
            let value = IMAGE_BASE.wrapping_add(symbol).wrapping_add_signed(relocation.addend());
            let address = IMAGE_BASE.wrapping_add(offset);
            regions
                .iter()
                .find(|region| region.check(address, 8, false).is_ok())
                .ok_or_else(|| LoadError::malformed("a relocation lies outside its segments"))?
                .write(address, &value.to_le_bytes());
        }
        Ok(regions)
    }

    fn defined_symbol(&self, index: object::SymbolIndex) -> Result<u64, LoadError> {
        let symbol = self
            .file
            .dynamic_symbol_table()
            .and_then(|table| table.symbol_by_index(index).ok())
            .ok_or_else(|| LoadError::malformed("a relocation names no symbol"))?;
        if symbol.is_undefined() {
            let name = symbol.name().map_err(LoadError::malformed)?;
            return Err(LoadError::Malformed(format!("symbol `{name}` is undefined")));
        }
        Ok(symbol.address())
    }

    fn symbols(&self) -> impl Iterator<Item = impl ObjectSymbol<'data>> {
        self.file.dynamic_symbols().chain(self.file.symbols())
    }

    /// The file offset of `address` and the bytes from there to the end of its segment.
    fn contents_from(&self, address: u64, permission: u32) -> Option<(usize, &'data [u8])> {
        let permitted = self.segments.iter().filter(|segment| segment.flags & permission != 0);
        permitted.rev().find_map(|segment| {
            let offset = address.checked_sub(segment.address)? as usize;
            let rest = segment.contents.get(offset..)?;
            Some((segment.file_offset + offset, rest))
        })
    }
}
