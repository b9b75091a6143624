//! The HIP and CUDA launchers.
#![allow(unsafe_code)]

mod api;
mod driver;
mod group;

pub use driver::Driver;
pub use group::GpuGroup;

use crate::{Device, Dispatch, ModuleId, RuntimeError};
use api::{Api, Handle, Status};
use driver::OwnApi;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};
use std::time::Duration;

/// Both drivers give these statuses the same numbers.
const OUT_OF_MEMORY: Status = 2;
const NO_DEVICE: Status = 100;

const DEFAULT_STREAM: Handle = null_mut();

fn describe(api: &Api, status: Status) -> String {
    let mut text = null();
    // SAFETY: the driver either leaves `text` null or points it at a static C string.
    let text = unsafe { ((api.error_string)(status, &mut text) == 0 && !text.is_null()).then(|| CStr::from_ptr(text)) };
    format!("{} (status {status})", text.unwrap_or(c"unknown error").to_string_lossy())
}

/// One GPU of a driver, in its primary context.
pub struct Gpu {
    driver: Driver,
    api: Api,
    own_api: OwnApi,
    device: c_int,
    context: Handle,
    /// Its own, unless it is the default one.
    stream: Handle,
    name: String,
    processor: String,
    /// The loaded modules, so that a stale or foreign id is refused and never reaches the driver.
    modules: RefCell<HashMap<ModuleId, Handle>>,
}

impl Gpu {
    /// Loads the driver and opens its first device, or says which of the two is missing.
    pub fn open(driver: Driver) -> Result<Self, RuntimeError> {
        Self::open_numbered(driver, 0)
    }

    fn open_numbered(driver: Driver, ordinal: u32) -> Result<Self, RuntimeError> {
        Self::try_open(driver, ordinal.cast_signed())
            .map_err(|reason| RuntimeError::Unavailable { driver: driver.name(), reason })
    }

    fn try_open(driver: Driver, ordinal: c_int) -> Result<Self, String> {
        // Drivers start threads of their own, so their libraries must never be unloaded.
        let library = ManuallyDrop::new(driver.load_library()?);
        let (api, own_api) = (Api::resolve(&library, driver)?, OwnApi::resolve(&library, driver)?);
        let check = |status: Status| match status {
            0 => Ok(()),
            NO_DEVICE => Err("the driver is installed, but finds no device".to_owned()),
            _ => Err(format!("the driver is installed, but finds no usable device: {}", describe(&api, status))),
        };
        let (mut device, mut context, mut name) = (0, null_mut(), [0u8; 256]);
        // SAFETY: each pointer is to a local of the type and length that the function fills.
        unsafe {
            check((api.init)(0))?;
            check((api.device)(&mut device, ordinal))?;
            check((api.device_name)(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
            check((api.retain_context)(&mut context, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let processor = own_api.processor(&api, device).ok_or("the device does not tell its architecture")?;
        Ok(Self {
            driver,
            api,
            own_api,
            device,
            context,
            stream: DEFAULT_STREAM,
            name,
            processor,
            modules: RefCell::default(),
        })
    }

    /// Makes the context current, since the thread may have used another, and then runs `call`.
    fn attempt(&self, action: &str, call: impl FnOnce(&Api) -> Status) -> Result<(), RuntimeError> {
        // SAFETY: the context is retained until `self` is dropped.
        let status = match unsafe { (self.api.set_context)(self.context) } {
            0 => call(&self.api),
            status => status,
        };
        let message = || format!("{} failed to {action}: {}", self.driver.name(), describe(&self.api, status));
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(RuntimeError::Request(message())),
            _ => Err(RuntimeError::Fault(message())),
        }
    }

    fn module(&self, id: ModuleId) -> Result<Handle, RuntimeError> {
        self.modules
            .borrow()
            .get(&id)
            .copied()
            .ok_or_else(|| RuntimeError::Request("the module is not loaded".to_owned()))
    }

    /// The kernel of a launch, made ready for it.
    fn function(&self, id: ModuleId, Dispatch { kernel, dynamic_lds, .. }: &Dispatch) -> Result<Handle, RuntimeError> {
        let symbol = CString::new(kernel.as_str())
            .map_err(|_| RuntimeError::Request("a kernel's name holds a zero byte".to_owned()))?;
        let (module, mut function) = (self.module(id)?, null_mut());
        // SAFETY: the module is loaded, the name is a C string, and the pointer is to a local.
        self.attempt(&format!("find `{kernel}`"), |api| unsafe {
            (api.find_function)(&mut function, module, symbol.as_ptr())
        })?;
        if *dynamic_lds > 0 {
            // SAFETY: the function was just found.
            self.attempt(&format!("give `{kernel}` {dynamic_lds} bytes of LDS"), |_| unsafe {
                self.own_api.allow_dynamic_lds(function, *dynamic_lds)
            })?;
        }
        Ok(function)
    }

    /// Starts the driver's own copy within device memory.
    pub fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<(), RuntimeError> {
        // SAFETY: no host memory is involved, and the driver checks device addresses.
        self.attempt("copy", |api| unsafe { (api.copy)(to, from, bytes, DEFAULT_STREAM) })
    }

    /// Calls `work` with `0..count`, and returns the device's time for what each call started.
    ///
    /// The calls are queued back to back with an event between them, so that the device stays
    /// busy and the host's launch overhead is not measured.
    pub fn time(
        &self,
        count: usize,
        mut work: impl FnMut(usize) -> Result<(), RuntimeError>,
    ) -> Result<Vec<Duration>, RuntimeError> {
        let mut events = Events { gpu: self, handles: Vec::new() };
        events.record()?;
        for index in 0..count {
            work(index)?;
            events.record()?;
        }
        let elapsed = |pair: &[Handle]| {
            let mut milliseconds = 0.0;
            // SAFETY: the event is alive, and has been recorded.
            self.attempt("finish its work", |api| unsafe { (api.await_event)(pair[1]) })?;
            // SAFETY: both events have completed, and the pointer is to a local.
            self.attempt("read a timer", |api| unsafe { (api.elapsed_ms)(&mut milliseconds, pair[0], pair[1]) })?;
            Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
        };
        events.handles.windows(2).map(elapsed).collect()
    }
}

struct Events<'g> {
    gpu: &'g Gpu,
    handles: Vec<Handle>,
}

impl Events<'_> {
    fn record(&mut self) -> Result<(), RuntimeError> {
        let mut event = null_mut();
        // SAFETY: the pointer is to a local.
        self.gpu.attempt("create an event", |api| unsafe { (api.create_event)(&mut event, 0) })?;
        self.handles.push(event);
        // SAFETY: the event was just created.
        self.gpu.attempt("record an event", |api| unsafe { (api.record_event)(event, DEFAULT_STREAM) })
    }
}

impl Drop for Events<'_> {
    fn drop(&mut self) {
        for &event in &self.handles {
            // SAFETY: each event is destroyed once, and not used again.
            unsafe { (self.gpu.api.destroy_event)(event) };
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if !self.stream.is_null() {
            // SAFETY: the stream is its own, and is not used again.
            unsafe { (self.api.destroy_stream)(self.stream) };
        }
        // SAFETY: this balances the one retain in `try_open`.
        unsafe { (self.api.release_context)(self.device) };
    }
}

fn compute_capability(processor: &str) -> Option<u32> {
    processor.strip_prefix("sm_")?.parse().ok()
}

impl Device for Gpu {
    fn kind(&self) -> &str {
        self.driver.name()
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn target(&self) -> &str {
        &self.processor
    }

    /// PTX also runs on every later processor; a code object runs on its own alone.
    fn runs(&self, target: &str) -> bool {
        match (compute_capability(target), compute_capability(&self.processor)) {
            (Some(needed), Some(own)) => needed <= own,
            _ => target == self.processor,
        }
    }

    fn load(&self, image: &[u8]) -> Result<ModuleId, RuntimeError> {
        let (terminated, mut module) = ([image, &[0]].concat(), null_mut());
        // SAFETY: the driver takes no length. PTX ends at the zero, and an ELF file gives its own.
        self.attempt("load the module", |api| unsafe { (api.load_module)(&mut module, terminated.as_ptr().cast()) })?;
        let id = ModuleId(module.addr());
        self.modules.borrow_mut().insert(id, module);
        Ok(id)
    }

    fn unload(&self, id: ModuleId) -> Result<(), RuntimeError> {
        let module = self.module(id)?;
        self.modules.borrow_mut().remove(&id);
        // SAFETY: the module was loaded, and its id no longer leads to it.
        self.attempt("unload a module", |api| unsafe { (api.unload_module)(module) })
    }

    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        let (mut address, size) = (0, bytes.max(1) as usize);
        // SAFETY: the pointer is to a local.
        self.attempt(&format!("allocate {bytes} bytes"), |api| unsafe { (api.allocate)(&mut address, size) })?;
        // SAFETY: this fills exactly what was just allocated.
        self.attempt("clear memory", |api| unsafe { (api.fill)(address, 0, size) }).map(|()| address)
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        // SAFETY: the driver refuses an address that it did not give out.
        self.attempt("free memory", |api| unsafe { (api.free)(address) })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        // SAFETY: the slice is read for its length, and no longer needed when the call returns.
        self.attempt("copy to the device", |api| unsafe { (api.upload)(address, bytes.as_ptr().cast(), bytes.len()) })
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        // SAFETY: the slice is written for its length before the call returns.
        self.attempt("finish its work and copy back", |api| unsafe {
            (api.download)(bytes.as_mut_ptr().cast(), address, bytes.len())
        })
    }

    fn finish(&self) -> Result<(), RuntimeError> {
        // SAFETY: it takes no arguments.
        self.attempt("finish its work", |api| unsafe { (api.finish)() })
    }

    fn resident_workgroups(&self, id: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError> {
        let (function, workitems) =
            (self.function(id, dispatch)?, dispatch.block.into_iter().fold(1, u32::saturating_mul));
        let (mut on_each, mut units) = (0, 0);
        // SAFETY: the function is loaded, and the pointer is to a local.
        self.attempt("tell a kernel's occupancy", |api| unsafe {
            (api.occupancy)(&mut on_each, function, workitems.cast_signed(), dispatch.dynamic_lds as usize)
        })?;
        // SAFETY: the pointer is to a local.
        self.attempt("count its compute units", |api| unsafe {
            (api.device_attribute)(&mut units, self.driver.compute_units_attribute(), self.device)
        })?;
        Ok(u64::from(on_each.unsigned_abs()) * u64::from(units.unsigned_abs()))
    }

    fn launch(&self, id: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        let Dispatch { kernel, grid: [gx, gy, gz], block: [bx, by, bz], dynamic_lds, arguments, .. } = dispatch;
        let function = self.function(id, dispatch)?;
        let mut pointers: Vec<*mut c_void> = arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the driver copies each argument before it returns. It takes their number and
        // sizes from the kernel, and the manifest that came with the module lists the same.
        self.attempt(&format!("launch `{kernel}`"), |api| unsafe {
            (api.launch)(
                function,
                *gx,
                *gy,
                *gz,
                *bx,
                *by,
                *bz,
                *dynamic_lds,
                self.stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        })
    }
}
