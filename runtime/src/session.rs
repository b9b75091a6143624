//! A compiled program, made ready on a device.

use crate::manifest::{Argument, Launch, Role};
use crate::{Device, Dispatch, Executable, Manifest, ModuleId, Placement, RuntimeError, Sizes, check_resident, spread};
use std::collections::BTreeMap;

/// What every address and stride of a buffer is a multiple of.
const ALIGNMENT: u64 = 16;

#[derive(Clone, Copy, Debug)]
struct Placed {
    placement: Placement,
    /// It has this many parts, each of these bytes.
    parts: u32,
    part_bytes: u64,
}

/// A loaded module and its buffers, at particular run-time sizes. Dropping it releases them.
pub struct Session<'d> {
    device: &'d dyn Device,
    module: ModuleId,
    manifest: Manifest,
    sizes: Sizes,
    allocations: Vec<u64>,
    buffers: BTreeMap<String, Placed>,
    dispatches: Vec<Dispatch>,
}

impl<'d> Session<'d> {
    /// Checks the sizes, loads the module, allocates the buffers and runs the set-up launches.
    pub fn new(device: &'d dyn Device, executable: &Executable, sizes: &Sizes) -> Result<Self, RuntimeError> {
        Self::with_buffers(device, executable, sizes, &[])
    }

    /// Like [`new`](Self::new), with some buffers in memory of the caller's, which must be large enough and outlast
    /// the launches. Addresses and strides are multiples of 16. A stride counts only in a spread program.
    pub fn with_buffers(
        device: &'d dyn Device,
        executable: &Executable,
        sizes: &Sizes,
        given: &[(&str, Placement)],
    ) -> Result<Self, RuntimeError> {
        let manifest = &executable.manifest;
        if !device.runs(&manifest.target) {
            return Err(RuntimeError::Request(format!(
                "the {} device ({}) cannot run code for {}",
                device.kind(),
                device.target(),
                manifest.target
            )));
        }
        manifest.check_sizes(sizes)?;
        let mut session = Self {
            device,
            module: device.load(&executable.module)?,
            manifest: manifest.clone(),
            sizes: sizes.clone(),
            allocations: Vec::new(),
            buffers: BTreeMap::new(),
            dispatches: Vec::new(),
        };
        session.allocate(executable, given)?;
        session.rebind(given)?;
        for dispatch in session.resolve(&manifest.setup)? {
            device.launch(session.module, &dispatch)?;
        }
        Ok(session)
    }

    fn allocate(&mut self, executable: &Executable, given: &[(&str, Placement)]) -> Result<(), RuntimeError> {
        let Manifest { buffers, pes, spread, .. } = &executable.manifest;
        // Memory that is shared must hold the largest of the buffers that share it.
        let mut owners: BTreeMap<&str, usize> = BTreeMap::new();
        let mut capacities = vec![0u64; buffers.len()];
        for (index, buffer) in buffers.iter().enumerate() {
            let unknown = |alias: &str| {
                RuntimeError::Manifest(format!(
                    "`{}` is an alias of `{alias}`, which is no earlier buffer",
                    buffer.name
                ))
            };
            let owner = buffer
                .alias
                .as_deref()
                .map_or(Ok(index), |alias| owners.get(alias).copied().ok_or_else(|| unknown(alias)))?;
            capacities[owner] = capacities[owner].max(buffer.bytes.resolve(&self.sizes)?);
            if owners.insert(&buffer.name, owner).is_some() {
                return Err(RuntimeError::Manifest(format!("two buffers are named `{}`", buffer.name)));
            }
        }
        for (buffer, capacity) in buffers.iter().zip(capacities) {
            let (parts, bytes) =
                (pes.filter(|_| buffer.role != Role::Constant).unwrap_or(1), buffer.bytes.resolve::<u64>(&self.sizes)?);
            if !(1..=ordinate_ir::limits::PES).contains(&parts) || !bytes.is_multiple_of(parts.into()) {
                return Err(RuntimeError::Manifest(format!("`{}` cannot be shared among {parts} PEs", buffer.name)));
            }
            let stride = capacity / u64::from(parts);
            let placement = match (&buffer.alias, given.iter().find(|given| given.0 == buffer.name)) {
                (Some(alias), _) => self.placed(alias)?.placement,
                (None, Some(given)) => Placement::new(given.1.address, stride),
                (None, None) => {
                    let own = match spread {
                        true => self.device.allocate_symmetric(parts, stride)?,
                        false => Placement::new(self.device.allocate(capacity)?, stride),
                    };
                    self.allocations.push(own.address);
                    own
                }
            };
            self.buffers.insert(buffer.name.clone(), Placed { placement, parts, part_bytes: bytes / u64::from(parts) });
            if let Some(file) = &buffer.file {
                let contents = executable
                    .constants
                    .get(file)
                    .ok_or_else(|| RuntimeError::Manifest(format!("`{file}` is missing")))?;
                self.write(&buffer.name, contents)?;
            }
        }
        Ok(())
    }

    /// Moves some buffers to memory of the caller's, as for [`with_buffers`](Self::with_buffers). Their aliases follow.
    pub fn rebind(&mut self, given: &[(&str, Placement)]) -> Result<(), RuntimeError> {
        for &(name, Placement { address, pe_stride }) in given {
            let (old, is_spread) = (self.placed(name)?, self.manifest.spread);
            let pe_stride = if is_spread { pe_stride } else { old.placement.pe_stride };
            let is_stride_bad =
                is_spread && old.parts > 1 && (!pe_stride.is_multiple_of(ALIGNMENT) || pe_stride < old.part_bytes);
            let is_own = |buffer: &crate::manifest::Buffer| {
                buffer.name == name && buffer.alias.is_none() && buffer.file.is_none()
            };
            if !address.is_multiple_of(ALIGNMENT) || is_stride_bad || !self.manifest.buffers.iter().any(is_own) {
                return Err(RuntimeError::Request(format!(
                    "`{name}` cannot be placed there: it must be no alias or constant, and be aligned to {ALIGNMENT} bytes on each PE"
                )));
            }
            let mut moved = vec![name];
            for buffer in &self.manifest.buffers {
                moved.extend(
                    buffer.alias.as_deref().is_some_and(|owner| moved.contains(&owner)).then_some(&*buffer.name),
                );
            }
            let sharers = self.buffers.iter_mut().filter(|(name, _)| moved.contains(&name.as_str()));
            sharers.for_each(|(_, placed)| placed.placement = Placement::new(address, pe_stride));
        }
        self.dispatches = self.resolve(&self.manifest.launches)?;
        Ok(())
    }

    fn resolve(&self, launches: &[Launch]) -> Result<Vec<Dispatch>, RuntimeError> {
        let mut all = Vec::new();
        for launch in launches {
            let own = match self.manifest.pes.filter(|_| self.manifest.spread) {
                Some(pes) => spread(self.device, pes, |first_pe| self.dispatch(launch, first_pe))?,
                None => vec![self.dispatch(launch, 0)?],
            };
            own.iter()
                .filter(|_| launch.waits)
                .try_for_each(|dispatch| check_resident(self.device, self.module, dispatch))?;
            all.extend(own);
        }
        Ok(all)
    }

    fn dispatch(&self, launch: &Launch, first_pe: u32) -> Result<Dispatch, RuntimeError> {
        let sizes = &self.sizes;
        let bytes_of = |argument: &Argument| {
            Ok(match argument {
                Argument::Buffer { buffer, offset } => {
                    let (placed, offset) = (self.placed(buffer)?, offset.resolve::<u64>(sizes)?);
                    if offset > placed.part_bytes {
                        return Err(RuntimeError::Manifest(format!("offset {offset} lies outside `{buffer}`")));
                    }
                    (placed.placement.address + offset).to_le_bytes().to_vec()
                }
                Argument::U32 { u32: value } => value.resolve::<u32>(sizes)?.to_le_bytes().to_vec(),
                Argument::I64 { i64: value } => value.resolve::<i64>(sizes)?.to_le_bytes().to_vec(),
                Argument::PeStride { pe_stride } => self.placed(pe_stride)?.placement.pe_stride.to_le_bytes().to_vec(),
                Argument::FirstPe { .. } => u64::from(first_pe).to_le_bytes().to_vec(),
            })
        };
        let [x, y, z] = &launch.grid;
        let mut dispatch =
            Dispatch::new(&launch.kernel, [x.resolve(sizes)?, y.resolve(sizes)?, z.resolve(sizes)?], launch.block);
        dispatch.dynamic_lds = launch.dynamic_lds;
        dispatch.arguments = launch.args.iter().map(bytes_of).collect::<Result<_, _>>()?;
        Ok(dispatch)
    }

    fn placed(&self, name: &str) -> Result<Placed, RuntimeError> {
        self.buffers
            .get(name)
            .copied()
            .ok_or_else(|| RuntimeError::Request(format!("the program has no buffer `{name}`")))
    }

    /// The manifest that it runs.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Where a buffer lies on the device, or on PE 0.
    pub fn address(&self, name: &str) -> Result<u64, RuntimeError> {
        Ok(self.placed(name)?.placement.address)
    }

    /// Fills a whole buffer, with any PEs' parts end to end.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<(), RuntimeError> {
        let Placed { placement, parts, part_bytes } = self.placed(name)?;
        let bytes = part_bytes * u64::from(parts);
        if bytes != contents.len() as u64 {
            return Err(RuntimeError::Request(format!(
                "`{name}` holds {bytes} bytes, and {} were given",
                contents.len()
            )));
        }
        let mut parts = (0..).zip(contents.chunks(part_bytes.max(1) as usize));
        self.explained(parts.try_for_each(|(pe, part)| self.device.write(placement.on(pe), part)))
    }

    /// The contents of a buffer, once every launch so far has finished.
    pub fn read(&self, name: &str) -> Result<Vec<u8>, RuntimeError> {
        let Placed { placement, parts, part_bytes } = self.placed(name)?;
        let mut contents = vec![0; part_bytes as usize * parts as usize];
        let mut parts = (0..).zip(contents.chunks_mut(part_bytes.max(1) as usize));
        self.explained(parts.try_for_each(|(pe, part)| self.device.read(placement.on(pe), part))).map(|()| contents)
    }

    /// Starts one execution of the program.
    pub fn launch(&self) -> Result<(), RuntimeError> {
        self.explained(self.dispatches.iter().try_for_each(|dispatch| self.device.launch(self.module, dispatch)))
    }

    /// Waits for every launch so far.
    pub fn finish(&self) -> Result<(), RuntimeError> {
        self.explained(self.device.finish())
    }

    fn explained(&self, outcome: Result<(), RuntimeError>) -> Result<(), RuntimeError> {
        let semaphores = self
            .manifest
            .buffers
            .iter()
            .filter(|buffer| buffer.semaphores)
            .filter_map(|buffer| self.buffers.get(&buffer.name));
        let semaphores = semaphores.map(|placed| (placed.placement, placed.part_bytes));
        outcome.map_err(|error| error.naming_absent_pes(self.device, self.manifest.pes.unwrap_or(1), semaphores))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        let _ = self.device.finish();
        for &address in &self.allocations {
            let _ = self.device.free(address);
        }
        let _ = self.device.unload(self.module);
    }
}
