//! A compiled program, made ready on a device.

use crate::manifest::{Argument, Launch};
use crate::{Device, Dispatch, Executable, ModuleId, RuntimeError, Sizes};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
struct Placed {
    address: u64,
    bytes: u64,
}

/// A loaded module and its buffers, at particular run-time sizes. Dropping it releases them.
pub struct Session<'d> {
    device: &'d dyn Device,
    module: ModuleId,
    allocations: Vec<u64>,
    buffers: BTreeMap<String, Placed>,
    dispatches: Vec<Dispatch>,
}

impl<'d> Session<'d> {
    /// Checks the sizes, loads the module, allocates the buffers and runs the set-up launches.
    pub fn new(device: &'d dyn Device, executable: &Executable, sizes: &Sizes) -> Result<Self, RuntimeError> {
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
        let module = device.load(&executable.module)?;
        let mut session =
            Self { device, module, allocations: Vec::new(), buffers: BTreeMap::new(), dispatches: Vec::new() };
        session.allocate(executable, sizes)?;
        for launch in &manifest.setup {
            device.launch(module, &session.resolve(launch, sizes)?)?;
        }
        session.dispatches =
            manifest.launches.iter().map(|launch| session.resolve(launch, sizes)).collect::<Result<_, _>>()?;
        Ok(session)
    }

    fn allocate(&mut self, executable: &Executable, sizes: &Sizes) -> Result<(), RuntimeError> {
        let buffers = &executable.manifest.buffers;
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
            capacities[owner] = capacities[owner].max(buffer.bytes.resolve(sizes)?);
            if owners.insert(&buffer.name, owner).is_some() {
                return Err(RuntimeError::Manifest(format!("two buffers are named `{}`", buffer.name)));
            }
        }
        for (buffer, capacity) in buffers.iter().zip(capacities) {
            let address = match &buffer.alias {
                Some(alias) => self.placed(alias)?.address,
                None => *self.allocations.push_mut(self.device.allocate(capacity)?),
            };
            self.buffers.insert(buffer.name.clone(), Placed { address, bytes: buffer.bytes.resolve(sizes)? });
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

    fn resolve(&self, launch: &Launch, sizes: &Sizes) -> Result<Dispatch, RuntimeError> {
        let bytes_of = |argument: &Argument| {
            Ok(match argument {
                Argument::Buffer { buffer, offset } => {
                    let (placed, offset) = (self.placed(buffer)?, offset.resolve::<u64>(sizes)?);
                    if offset > placed.bytes {
                        return Err(RuntimeError::Manifest(format!("offset {offset} lies outside `{buffer}`")));
                    }
                    (placed.address + offset).to_le_bytes().to_vec()
                }
                Argument::U32 { u32: value } => value.resolve::<u32>(sizes)?.to_le_bytes().to_vec(),
                Argument::I64 { i64: value } => value.resolve::<i64>(sizes)?.to_le_bytes().to_vec(),
            })
        };
        let [x, y, z] = &launch.grid;
        Ok(Dispatch {
            kernel: launch.kernel.clone(),
            grid: [x.resolve(sizes)?, y.resolve(sizes)?, z.resolve(sizes)?],
            block: launch.block,
            dynamic_lds: launch.dynamic_lds,
            arguments: launch.args.iter().map(bytes_of).collect::<Result<_, _>>()?,
        })
    }

    fn placed(&self, name: &str) -> Result<Placed, RuntimeError> {
        self.buffers
            .get(name)
            .copied()
            .ok_or_else(|| RuntimeError::Request(format!("the program has no buffer `{name}`")))
    }

    /// Where a buffer lies on the device.
    pub fn address(&self, name: &str) -> Result<u64, RuntimeError> {
        Ok(self.placed(name)?.address)
    }

    /// Fills a whole buffer.
    pub fn write(&self, name: &str, contents: &[u8]) -> Result<(), RuntimeError> {
        match self.placed(name)? {
            Placed { address, bytes } if bytes == contents.len() as u64 => self.device.write(address, contents),
            Placed { bytes, .. } => {
                Err(RuntimeError::Request(format!("`{name}` holds {bytes} bytes, and {} were given", contents.len())))
            }
        }
    }

    /// The contents of a buffer, once every launch so far has finished.
    pub fn read(&self, name: &str) -> Result<Vec<u8>, RuntimeError> {
        let Placed { address, bytes } = self.placed(name)?;
        let mut contents = vec![0; bytes as usize];
        self.device.read(address, &mut contents).map(|()| contents)
    }

    /// Starts one execution of the program.
    pub fn launch(&self) -> Result<(), RuntimeError> {
        self.dispatches.iter().try_for_each(|dispatch| self.device.launch(self.module, dispatch))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        for &address in &self.allocations {
            let _ = self.device.free(address);
        }
        let _ = self.device.unload(self.module);
    }
}
