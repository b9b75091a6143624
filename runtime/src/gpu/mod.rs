//! The HIP and CUDA launchers.
#![allow(unsafe_code)]

mod api;
mod driver;
mod group;
mod hopper;
mod libraries;
mod peer_memory;
mod pinned;
mod timing;

pub use driver::Driver;
pub use group::GpuGroup;

use crate::device::check_lds;
use crate::device::staging::{Host, Staging};
use crate::internal::lock;
use crate::loader::Unusable;
use crate::{ArrayShape, Device, Dispatch, ModuleId, RuntimeError, Stream};
use api::{Api, Handle, OUT_OF_MEMORY, Status};
use driver::OwnApi;
use hopper::{HopperApi, TensorMap};
use libloading::Library;
use libraries::LibraryApi;
use smallvec::SmallVec;
use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, CString, c_int, c_void};
use std::fmt::Display;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::Mutex;

/// A kernel has 4 KiB of arguments, and the compiler's are 8 bytes each.
const MOST_ARGUMENTS: usize = 512;

struct Module {
    handle: Handle,
    /// The driver's library that owns it, if it was loaded as one.
    owner: Option<Handle>,
    /// HIP reads from it until the module is unloaded.
    image: Vec<u8>,
    /// The kernels found so far, each with the dynamic LDS that it has been allowed.
    functions: HashMap<String, (Handle, u32)>,
}

/// One GPU of a driver, in one context.
///
/// Every call leaves current the context that its thread had before, if it had one. Launches are asynchronous.
/// Allocating, reading and writing wait for all the work in the context.
pub struct Gpu {
    driver: Driver,
    library: ManuallyDrop<Library>,
    api: Api,
    own_api: OwnApi,
    hopper: Option<HopperApi>,
    libraries: Option<LibraryApi>,
    device: c_int,
    context: Handle,
    /// Whether the context is the primary one, retained by this value.
    is_retained: bool,
    name: String,
    processor: String,
    lds_bytes: Option<u32>,
    /// The loaded modules, so that a stale or foreign id is refused and never reaches the driver.
    modules: Mutex<HashMap<ModuleId, Module>>,
    /// The length of each piece of pinned memory, by its address.
    pinned: Mutex<BTreeMap<u64, usize>>,
}

/// How a context is come by.
enum Context {
    PrimaryOf(c_int),
    /// That of the device which is so many places on, round and round.
    InTurn(u32),
    Callers(Handle),
}

impl Gpu {
    /// Loads the driver and opens its first device, or says which of the two is missing.
    pub fn open(driver: Driver) -> Result<Self, RuntimeError> {
        Self::open_numbered(driver, 0)
    }

    /// Like [`open`](Self::open), with `None` if the machine shows no sign of such a GPU. An error is then about a
    /// driver or a GPU that is there, and cannot be used.
    pub fn open_if_present(driver: Driver) -> Result<Option<Self>, RuntimeError> {
        Self::open_in_turn_if_present(driver, 0)
    }

    /// Opens the device whose turn it is, if processes take the devices one after another and then start again.
    #[doc(hidden)]
    pub fn open_in_turn(driver: Driver, turn: u32) -> Result<Self, RuntimeError> {
        Self::try_open(driver, Context::InTurn(turn)).map_err(|reason| driver.unavailable(reason))
    }

    /// The same, as [`open_if_present`](Self::open_if_present) does it.
    #[doc(hidden)]
    pub fn open_in_turn_if_present(driver: Driver, turn: u32) -> Result<Option<Self>, RuntimeError> {
        match Self::try_open(driver, Context::InTurn(turn)) {
            Err(Unusable { is_absent: true, .. }) => Ok(None),
            outcome => outcome.map(Some).map_err(|reason| driver.unavailable(reason)),
        }
    }

    /// Opens the device of this number in its primary context, which is the one that the CUDA runtime and HIP use.
    pub fn open_numbered(driver: Driver, ordinal: u32) -> Result<Self, RuntimeError> {
        Self::try_open(driver, Context::PrimaryOf(ordinal.cast_signed())).map_err(|reason| driver.unavailable(reason))
    }

    /// Works in a context of the caller's, and does not take it over.
    ///
    /// # Safety
    ///
    /// `context` must be a `CUcontext` or a `hipCtx_t` of this driver, and must outlive the result.
    pub unsafe fn from_context(driver: Driver, context: *mut c_void) -> Result<Self, RuntimeError> {
        if context.is_null() {
            return Err(RuntimeError::Request("the context is null".to_owned()));
        }
        Self::try_open(driver, Context::Callers(Handle(context))).map_err(|reason| driver.unavailable(reason))
    }

    fn try_open(driver: Driver, wanted: Context) -> Result<Self, Unusable> {
        let (library, api, own_api) = driver.start()?;
        let check = |status: Status| api.check_opening(status);
        let (mut device, mut name) = (0, [0u8; 256]);
        // SAFETY: each pointer is to a local of the type and length that the function fills, and
        // the caller of `from_context` vouches for its context.
        unsafe {
            check(match wanted {
                Context::PrimaryOf(ordinal) => (api.device)(&mut device, ordinal),
                Context::InTurn(turn) => {
                    let mut count = 0;
                    check((api.device_count)(&mut count))?;
                    (api.device)(&mut device, (turn % count.unsigned_abs().max(1)).cast_signed())
                }
                Context::Callers(context) => api.within(context, || (api.context_device)(&mut device)),
            })?;
            check((api.device_name)(name.as_mut_ptr().cast(), name.len() as c_int - 1, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let processor =
            own_api.processor(&api, device).ok_or_else(|| "the device does not tell its architecture".to_owned())?;
        let lds_bytes =
            api.attribute(device, driver.lds_attribute()).filter(|&bytes| bytes > 0).map(c_int::unsigned_abs);
        let (mut context, is_retained) = match wanted {
            Context::PrimaryOf(_) | Context::InTurn(_) => (Handle::NULL, true),
            Context::Callers(context) => (context, false),
        };
        if is_retained {
            // SAFETY: the pointer is to a local.
            check(unsafe { (api.retain_context)(&mut context, device) })?;
        }
        let (modules, hopper, libraries) =
            (Mutex::default(), HopperApi::resolve(&library), LibraryApi::resolve(&library));
        Ok(Self {
            driver,
            library,
            api,
            own_api,
            hopper,
            libraries,
            device,
            context,
            is_retained,
            name,
            processor,
            lds_bytes,
            modules,
            pinned: Mutex::default(),
        })
    }

    /// Runs `call` in the context. `action` is formatted only if it fails.
    fn attempt(&self, action: impl Display, call: impl FnOnce(&Api) -> Status) -> Result<(), RuntimeError> {
        // SAFETY: the context outlives `self`.
        let status = unsafe { self.api.within(self.context, || call(&self.api)) };
        let message = || format!("{} failed to {action}: {}", self.driver.name(), self.api.describe(status));
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(RuntimeError::Request(message())),
            _ => Err(RuntimeError::Fault(message())),
        }
    }

    fn attribute(&self, which: c_int) -> Result<c_int, RuntimeError> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        self.attempt(format_args!("tell attribute {which} of the device"), |api| unsafe {
            (api.device_attribute)(&mut value, which, self.device)
        })?;
        Ok(value)
    }

    /// Clears the memory that `allocate` gives, which has `size` bytes.
    fn allocate_zeroed(&self, size: usize, allocate: impl FnOnce(&mut u64) -> Status) -> Result<u64, RuntimeError> {
        let mut address = 0;
        self.attempt(format_args!("allocate {size} bytes"), |_| allocate(&mut address))?;
        // SAFETY: this fills exactly what was just allocated.
        let cleared = self.attempt("clear memory", |api| unsafe { (api.fill)(address, 0, size) });
        cleared.and_then(|()| self.finish()).map(|()| address).inspect_err(|_| _ = self.free(address))
    }

    /// The kernel of a launch, made ready for it. Only the first time does that allocate or call the driver.
    fn function(
        &self,
        id: ModuleId,
        Dispatch { kernel, dynamic_lds, cluster, .. }: &Dispatch,
    ) -> Result<Handle, RuntimeError> {
        let mut modules = lock(&self.modules);
        let module = modules.get_mut(&id).ok_or_else(not_loaded)?;
        if let Some(&(function, _)) = module.functions.get(kernel).filter(|(_, allowed)| allowed >= dynamic_lds) {
            return Ok(function);
        }
        check_lds(self, kernel, *dynamic_lds)?;
        let symbol = CString::new(kernel.as_str())
            .map_err(|_| RuntimeError::Request("a kernel's name holds a zero byte".to_owned()))?;
        let mut function = Handle::NULL;
        // SAFETY: the module is loaded, the name is a C string, and the pointer is to a local.
        self.attempt(format_args!("find `{kernel}`"), |api| unsafe {
            (api.find_function)(&mut function, module.handle, symbol.as_ptr())
        })?;
        if *dynamic_lds > 0 {
            // SAFETY: the function was just found.
            self.attempt(format_args!("give `{kernel}` {dynamic_lds} bytes of LDS"), |_| unsafe {
                self.own_api.allow_dynamic_lds(function, *dynamic_lds)
            })?;
        }
        if let Some(workgroups @ 9..) = cluster {
            // SAFETY: likewise.
            self.attempt(format_args!("give `{kernel}` clusters of {workgroups}"), |_| unsafe {
                self.own_api.allow_large_clusters(function)
            })?;
        }
        module.functions.insert(kernel.clone(), (function, *dynamic_lds));
        Ok(function)
    }
}

fn not_loaded() -> RuntimeError {
    RuntimeError::Request("the module is not loaded".to_owned())
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // The context may live on, and would keep them.
        let left: Vec<ModuleId> = lock(&self.modules).keys().copied().collect();
        left.into_iter().for_each(|module| _ = self.unload(module));
        if self.is_retained {
            // SAFETY: this balances the one retain in `try_open`.
            unsafe { (self.api.release_context)(self.device) };
        }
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
            // Code for `sm_90a` runs on `sm_90` and on nothing later, and needs a recent driver.
            (None, Some(_)) => target.strip_suffix('a') == Some(&self.processor) && self.hopper.is_some(),
            _ => target == self.processor,
        }
    }

    fn lds_bytes(&self) -> Option<u32> {
        self.lds_bytes
    }

    fn load(&self, image: &[u8]) -> Result<ModuleId, RuntimeError> {
        let (terminated, mut module, mut owner) = ([image, &[0]].concat(), Handle::NULL, None);
        // SAFETY: the driver takes no length. PTX ends at the zero, and an ELF file gives its own.
        self.attempt("load the module", |api| unsafe {
            match &self.libraries {
                Some(own) => own.load(terminated.as_ptr().cast(), owner.insert(Handle::NULL), &mut module),
                None => (api.load_module)(&mut module, terminated.as_ptr().cast()),
            }
        })?;
        let id = ModuleId(module.0.addr());
        lock(&self.modules).insert(id, Module { handle: module, owner, image: terminated, functions: HashMap::new() });
        Ok(id)
    }

    fn unload(&self, id: ModuleId) -> Result<(), RuntimeError> {
        let Module { handle, owner, image, .. } = lock(&self.modules).remove(&id).ok_or_else(not_loaded)?;
        // SAFETY: the module was loaded, and its id no longer leads to it.
        let unloaded = self.attempt("unload a module", |api| unsafe {
            self.libraries
                .as_ref()
                .zip(owner)
                .map_or_else(|| (api.unload_module)(handle), |(own, owner)| (own.unload)(owner))
        });
        // A driver that has kept the module may still read its image.
        unloaded.inspect_err(|_| std::mem::forget(image))
    }

    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        let size = bytes.max(1) as usize;
        // SAFETY: the pointer is that of a live integer.
        self.allocate_zeroed(size, |address| unsafe { (self.api.allocate)(address, size) })
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        // SAFETY: the driver refuses an address that it did not give out.
        self.unpin(address).unwrap_or_else(|| self.attempt("free memory", |api| unsafe { (api.free)(address) }))
    }

    fn allocate_on_host(&self, bytes: u64) -> Result<u64, RuntimeError> {
        self.pin(bytes as usize, true)
    }

    fn staging(&self, bytes: usize) -> Result<Box<dyn Staging + '_>, RuntimeError> {
        Ok(Box::new(pinned::Pinned::new(self, bytes)?))
    }

    fn launch_served(
        &self,
        stream: Stream,
        id: ModuleId,
        dispatch: &Dispatch,
        host: Host<'_>,
    ) -> Result<(), RuntimeError> {
        self.attend(stream, || self.launch_on(stream, id, dispatch), host)
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.finish()?;
        // SAFETY: the slice is read for its length, and no longer needed when the call returns.
        self.attempt("copy to the device", |api| unsafe { (api.upload)(address, bytes.as_ptr().cast(), bytes.len()) })?;
        // The copy may still be on its way when the driver returns, and a non-blocking stream does not wait for it.
        self.finish()
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        self.finish()?;
        // SAFETY: the slice is written for its length before the call returns.
        self.attempt("copy back", |api| unsafe { (api.download)(bytes.as_mut_ptr().cast(), address, bytes.len()) })
    }

    fn finish(&self) -> Result<(), RuntimeError> {
        // SAFETY: it takes no arguments.
        self.attempt("finish its work", |api| unsafe { (api.finish)() })
    }

    fn resident_workgroups(&self, id: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError> {
        let (function, workitems) =
            (self.function(id, dispatch)?, dispatch.block.into_iter().fold(1, u32::saturating_mul));
        let mut on_each = 0;
        // SAFETY: the function is loaded, and the pointer is to a local.
        self.attempt("tell a kernel's occupancy", |api| unsafe {
            (api.occupancy)(&mut on_each, function, workitems.cast_signed(), dispatch.dynamic_lds as usize)
        })?;
        let units = self.attribute(self.driver.compute_units_attribute())?;
        Ok(u64::from(on_each.unsigned_abs()) * u64::from(units.unsigned_abs()))
    }

    fn tensor_map(&self, address: u64, shape: &ArrayShape) -> Result<[u8; 128], RuntimeError> {
        let lacking = || RuntimeError::Request("the driver has no tensor maps, which came with CUDA 12".to_owned());
        let (hopper, mut map) = (self.hopper.as_ref().ok_or_else(lacking)?, TensorMap([0; _]));
        self.attempt(format_args!("make a tensor map of {shape:?}"), |_| hopper.encode(&mut map, address, shape))
            .map(|()| map.0)
    }

    fn prepare(&self, id: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        self.function(id, dispatch).map(drop)
    }

    fn launch(&self, id: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        self.launch_on(Stream::DEFAULT, id, dispatch)
    }

    fn launch_on(&self, stream: Stream, id: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        let Dispatch { kernel, grid: [gx, gy, gz], block: [bx, by, bz], dynamic_lds, arguments, .. } = dispatch;
        let function = self.function(id, dispatch)?;
        let mut pointers: SmallVec<[*mut c_void; MOST_ARGUMENTS]> =
            arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: the driver copies each argument before it returns. It takes their number and
        // sizes from the kernel, and the manifest that came with the module lists the same.
        self.attempt(format_args!("launch `{kernel}`"), |api| unsafe {
            if let Some(hopper) = self.hopper.as_ref().filter(|_| dispatch.overlaps) {
                return hopper.launch_early(function, dispatch, Handle(stream.as_raw()), pointers.as_mut_ptr());
            }
            (api.launch)(
                function,
                *gx,
                *gy,
                *gz,
                *bx,
                *by,
                *bz,
                *dynamic_lds,
                Handle(stream.as_raw()),
                pointers.as_mut_ptr(),
                null_mut(),
            )
        })
    }
}
