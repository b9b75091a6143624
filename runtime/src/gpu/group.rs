//! Several GPUs as one device, with a PE or more on each.
//!
//! A symmetric allocation is one range of addresses, in which each PE's part is backed by its own GPU and mapped for all.
//! So a peer's copy is a fixed stride away, and kernels need no table of pointers.

use super::api::{AccessDescription, AllocationProperties, Handle};
use super::{Driver, Gpu};
use crate::internal::lock;
use crate::{Device, Dispatch, ModuleId, Placement, RuntimeError, Stream};
use std::collections::HashMap;
use std::sync::Mutex;

/// A reserved range, and how many of its parts are mapped.
struct Range {
    part_bytes: usize,
    parts: usize,
    mapped: usize,
}

/// GPUs of one kind with peer access. **It has been run only with one GPU named several times.**
pub struct GpuGroup {
    members: Vec<Gpu>,
    /// One for each member.
    streams: Vec<Handle>,
    /// By the first member's id.
    modules: Mutex<HashMap<ModuleId, Vec<ModuleId>>>,
    ranges: Mutex<HashMap<u64, Range>>,
}

impl GpuGroup {
    /// Opens the GPUs of these numbers, each with a stream of its own. A number may be given more than once.
    pub fn open(driver: Driver, ordinals: &[u32]) -> Result<Self, RuntimeError> {
        const NON_BLOCKING: u32 = 1;
        let members =
            ordinals.iter().map(|&ordinal| Gpu::open_numbered(driver, ordinal)).collect::<Result<Vec<_>, _>>()?;
        let unavailable = |reason: String| Err(RuntimeError::Unavailable { driver: driver.name(), reason });
        for (gpu, peer) in members.iter().flat_map(|gpu| members.iter().map(move |peer| (gpu, peer))) {
            let mut has_access = i32::from(gpu.device == peer.device);
            if has_access == 0 {
                // SAFETY: the pointer is to a local, and both devices are open.
                gpu.attempt("ask for peer access", |api| unsafe {
                    (api.can_access_peer)(&mut has_access, gpu.device, peer.device)
                })?;
            }
            if has_access == 0 || gpu.processor != peer.processor {
                return unavailable(format!(
                    "GPUs {} and {} are of different kinds, or have no peer access",
                    gpu.device, peer.device
                ));
            }
        }
        if members.is_empty() {
            return unavailable("a group has at least one GPU".to_owned());
        }
        let mut group = Self { members, streams: Vec::new(), modules: Mutex::default(), ranges: Mutex::default() };
        for gpu in &group.members {
            let mut stream = Handle::NULL;
            // SAFETY: the pointer is to a local.
            gpu.attempt("create a stream", |api| unsafe { (api.create_stream)(&mut stream, NON_BLOCKING) })?;
            group.streams.push(stream);
        }
        Ok(group)
    }

    fn map_parts(&self, address: u64, range: &mut Range) -> Result<(), RuntimeError> {
        let mut access: Vec<AccessDescription> =
            self.members.iter().map(|gpu| AccessDescription::read_write(gpu.device)).collect();
        access.sort_unstable();
        access.dedup();
        let bytes = range.part_bytes;
        while range.mapped < range.parts {
            let gpu = &self.members[range.mapped * self.members.len() / range.parts];
            let (start, properties, mut memory) =
                (address + (range.mapped * bytes) as u64, AllocationProperties::on(gpu.device), 0);
            // SAFETY: the pointers are to locals, of the driver's layouts.
            gpu.attempt(format_args!("allocate {bytes} bytes"), |api| unsafe {
                (api.create_memory)(&mut memory, bytes, &properties, 0)
            })?;
            // SAFETY: the part lies in the reserved range and is not mapped. The mapping keeps the memory alive.
            gpu.attempt("map memory", |api| unsafe {
                [(api.map)(start, bytes, 0, memory, 0), (api.release_memory)(memory)][0]
            })?;
            range.mapped += 1;
            // SAFETY: the part is mapped, and the descriptions are passed with their number.
            gpu.attempt("share memory", |api| unsafe {
                (api.set_access)(start, bytes, access.as_ptr(), access.len())
            })?;
            // SAFETY: this fills exactly that part.
            gpu.attempt("clear memory", |api| unsafe { (api.fill)(start, 0, bytes) })?;
        }
        self.finish()
    }

    fn member(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(&Gpu, ModuleId), RuntimeError> {
        let (number, modules) = (dispatch.device.unwrap_or(0) as usize, lock(&self.modules));
        let found = self.members.get(number).zip(modules.get(&module).and_then(|ids| ids.get(number).copied()));
        found.ok_or_else(|| RuntimeError::Request(format!("the module is not loaded on GPU {number} of the group")))
    }
}

impl Drop for GpuGroup {
    fn drop(&mut self) {
        for (gpu, &stream) in self.members.iter().zip(&self.streams) {
            // SAFETY: the stream is the group's own, and is not used again.
            let _ = gpu.attempt("destroy a stream", |api| unsafe { (api.destroy_stream)(stream) });
        }
    }
}

impl Device for GpuGroup {
    fn kind(&self) -> &str {
        self.members[0].kind()
    }

    fn name(&self) -> &str {
        self.members[0].name()
    }

    fn target(&self) -> &str {
        self.members[0].target()
    }

    fn runs(&self, target: &str) -> bool {
        self.members[0].runs(target)
    }

    fn load(&self, image: &[u8]) -> Result<ModuleId, RuntimeError> {
        let ids = self.members.iter().map(|gpu| gpu.load(image)).collect::<Result<Vec<_>, _>>()?;
        Ok(*lock(&self.modules).entry(ids[0]).insert_entry(ids).key())
    }

    fn unload(&self, module: ModuleId) -> Result<(), RuntimeError> {
        self.finish()?;
        let ids = lock(&self.modules)
            .remove(&module)
            .ok_or_else(|| RuntimeError::Request("the module is not loaded".to_owned()))?;
        self.members.iter().zip(ids).try_for_each(|(gpu, id)| gpu.unload(id))
    }

    fn allocate(&self, bytes: u64) -> Result<u64, RuntimeError> {
        Ok(self.allocate_symmetric(1, bytes)?.address)
    }

    fn allocate_symmetric(&self, pes: u32, bytes: u64) -> Result<Placement, RuntimeError> {
        let (first, mut grain, mut address) = (&self.members[0], 0, 0);
        let properties = AllocationProperties::on(first.device);
        // SAFETY: the pointers are to locals, of the driver's layouts.
        first.attempt("ask for its page size", |api| unsafe { (api.granularity)(&mut grain, &properties, 0) })?;
        let part_bytes = (bytes.max(1) as usize).checked_next_multiple_of(grain.max(1));
        let sizes = part_bytes.and_then(|part| Some((part, part.checked_mul(pes as usize)?)));
        let (part_bytes, total) =
            sizes.ok_or_else(|| RuntimeError::Request(format!("{pes} times {bytes} bytes are too many")))?;
        // SAFETY: the pointer is to a local.
        first.attempt("reserve addresses", |api| unsafe { (api.reserve)(&mut address, total, 0, 0, 0) })?;
        let mut range = Range { part_bytes, parts: pes as usize, mapped: 0 };
        let outcome = self.map_parts(address, &mut range);
        lock(&self.ranges).insert(address, range);
        outcome.inspect_err(|_| _ = self.free(address)).map(|()| Placement::new(address, part_bytes as u64))
    }

    fn free(&self, address: u64) -> Result<(), RuntimeError> {
        let first = self.finish().map(|()| &self.members[0])?;
        let range = lock(&self.ranges).remove(&address);
        let Range { part_bytes, parts, mapped } =
            range.ok_or_else(|| RuntimeError::Request("the address was not allocated".to_owned()))?;
        for start in (0..mapped).map(|part| address + (part * part_bytes) as u64) {
            // SAFETY: the part is mapped, and no launch is running.
            first.attempt("unmap memory", |api| unsafe { (api.unmap)(start, part_bytes) })?;
        }
        // SAFETY: this is the whole reserved range, and none of it is mapped.
        first.attempt("free addresses", |api| unsafe { (api.free_addresses)(address, parts * part_bytes) })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        self.finish().and_then(|()| self.members[0].write(address, bytes))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        self.finish().and_then(|()| self.members[0].read(address, bytes))
    }

    fn prepare(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        self.member(module, dispatch).and_then(|(gpu, module)| gpu.prepare(module, dispatch))
    }

    fn launch(&self, module: ModuleId, dispatch: &Dispatch) -> Result<(), RuntimeError> {
        let (gpu, module) = self.member(module, dispatch)?;
        // SAFETY: the group made the stream in this member's context, and keeps it.
        let stream = unsafe { Stream::from_raw(self.streams[dispatch.device.unwrap_or(0) as usize].0) };
        // A launch for no device in particular is ordered against all.
        let order = || if dispatch.device.is_none() { self.finish() } else { Ok(()) };
        order().and_then(|()| gpu.launch_on(stream, module, dispatch)).and_then(|()| order())
    }

    fn finish(&self) -> Result<(), RuntimeError> {
        self.members.iter().try_for_each(Gpu::finish)
    }

    fn devices_for(&self, _pes: u32) -> u32 {
        self.members.len() as u32
    }

    fn resident_workgroups(&self, module: ModuleId, dispatch: &Dispatch) -> Result<u64, RuntimeError> {
        let (gpu, module) = self.member(module, dispatch)?;
        let sharers = self.members.iter().filter(|other| other.device == gpu.device).count();
        Ok(gpu.resident_workgroups(module, dispatch)? / sharers as u64)
    }
}
