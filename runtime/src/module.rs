//! An executable's code on a device.

use crate::device::check_lds;
use crate::{Device, Executable, ModuleId, RuntimeError};
use std::sync::Arc;

/// A loaded module, which any number of [`Session`](crate::Session)s can share. Dropping its last clone waits for the device, and unloads it.
#[derive(Clone)]
pub struct Module<'d>(Arc<Loaded<'d>>);

struct Loaded<'d> {
    device: &'d dyn Device,
    id: ModuleId,
}

impl<'d> Module<'d> {
    /// Checks that the device can run the executable, and loads it. CUDA's driver compiles its PTX then, and can do so on several threads.
    pub fn load(device: &'d dyn Device, executable: &Executable) -> Result<Self, RuntimeError> {
        let manifest = &executable.manifest;
        if !device.runs(&manifest.target) {
            let (kind, own, target) = (device.kind(), device.target(), &manifest.target);
            return Err(RuntimeError::Request(format!("the {kind} device ({own}) cannot run code for {target}")));
        }
        for kernel in &manifest.kernels {
            check_lds(device, &kernel.name, kernel.lds_bytes.unwrap_or(0))?;
        }
        Ok(Self(Arc::new(Loaded { device, id: device.load(&executable.module)? })))
    }

    pub(crate) fn device(&self) -> &'d dyn Device {
        self.0.device
    }

    pub(crate) fn id(&self) -> ModuleId {
        self.0.id
    }
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        let _ = self.device.finish();
        let _ = self.device.unload(self.id);
    }
}
