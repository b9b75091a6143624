//! Pinned host memory, and copies that go on beside the launches.

use super::api::{Handle, NOT_READY};
use super::{Driver, Gpu};
use crate::device::staging::{Host, LiveMemory, Staging};
use crate::internal::lock;
use crate::{Device, RuntimeError, Stream};
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU32, Ordering};

/// A stream that does not wait for the default one.
struct SideStream<'g>(&'g Gpu, Handle);

impl<'g> SideStream<'g> {
    fn new(gpu: &'g Gpu) -> Result<Self, RuntimeError> {
        const NON_BLOCKING: u32 = 1;
        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        gpu.attempt("create a stream", |api| unsafe { (api.create_stream)(&mut handle, NON_BLOCKING) })?;
        Ok(Self(gpu, handle))
    }

    /// `host` must stay valid, and unused, until [`wait`](Self::wait) returns.
    unsafe fn download(&self, host: *mut [u8], address: u64) -> Result<(), RuntimeError> {
        // SAFETY: the caller vouches for the host's side, and the driver checks device addresses.
        self.0.attempt("copy back", |api| unsafe { (api.start_download)(host.cast(), address, host.len(), self.1) })
    }

    /// Likewise.
    unsafe fn upload(&self, host: *const [u8], address: u64) -> Result<(), RuntimeError> {
        // SAFETY: as above.
        self.0.attempt("copy to the device", |api| unsafe {
            (api.start_upload)(address, host.cast(), host.len(), self.1)
        })
    }

    fn wait(&self) -> Result<(), RuntimeError> {
        // SAFETY: the stream is alive.
        self.0.attempt("finish a copy", |api| unsafe { (api.await_stream)(self.1) })
    }
}

impl Drop for SideStream<'_> {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again. A failure here follows one that has been reported.
        let _ = self.0.attempt("destroy a stream", |api| unsafe { (api.destroy_stream)(self.1) });
    }
}

pub(super) struct Pinned<'g> {
    stream: SideStream<'g>,
    address: u64,
    length: usize,
    failure: Option<RuntimeError>,
}

impl<'g> Pinned<'g> {
    pub fn new(gpu: &'g Gpu, length: usize) -> Result<Self, RuntimeError> {
        Ok(Self { stream: SideStream::new(gpu)?, address: gpu.pin(length, false)?, length, failure: None })
    }

    fn part(&self, place: Range<usize>) -> *mut [u8] {
        assert!(place.start <= place.end && place.end <= self.length, "a copy lies within its staging");
        std::ptr::slice_from_raw_parts_mut(
            with_exposed_provenance_mut(self.address as usize + place.start),
            place.len(),
        )
    }

    fn note(&mut self, outcome: Result<(), RuntimeError>) {
        self.failure = self.failure.take().or(outcome.err());
    }
}

impl Staging for Pinned<'_> {
    fn fetch(&mut self, place: Range<usize>, address: u64) {
        // SAFETY: the memory is only lent out, or freed, after a wait.
        self.note(unsafe { self.stream.download(self.part(place), address) });
    }

    fn deliver(&mut self, place: Range<usize>, address: u64) {
        // SAFETY: likewise.
        self.note(unsafe { self.stream.upload(self.part(place), address) });
    }

    fn bytes(&mut self) -> &mut [u8] {
        self.note(self.stream.wait());
        // SAFETY: it is this value's own, it was zeroed, and no copy is under way.
        unsafe { &mut *self.part(0..self.length) }
    }

    fn finish(&mut self) -> Result<(), RuntimeError> {
        self.note(self.stream.wait());
        self.failure.take().map_or(Ok(()), Err)
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // After a fault these fail too, and the fault has been reported already.
        let _ = self.stream.wait();
        let _ = self.stream.0.free(self.address);
    }
}

impl SideStream<'_> {
    /// Calls `access` with the words at `address`, if they lie in pinned memory. A kernel may be using them.
    fn with_words(&self, address: u64, length: usize, access: impl FnOnce(&[AtomicU32])) -> bool {
        let pinned = lock(&self.0.pinned);
        let is_pinned = pinned
            .range(..=address)
            .next_back()
            .is_some_and(|(start, &bytes)| address - start + length as u64 <= bytes as u64);
        let is_words = is_pinned && address.is_multiple_of(4) && length.is_multiple_of(4);
        if is_words {
            // SAFETY: they are aligned, and stay allocated while the lock is held.
            access(unsafe { std::slice::from_raw_parts(with_exposed_provenance_mut(address as usize), length / 4) });
        }
        is_words
    }
}

impl LiveMemory for SideStream<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError> {
        let length = bytes.len();
        let load = |words: &[AtomicU32]| {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(own, word)| *own = word.load(Ordering::Acquire).to_ne_bytes());
        };
        if self.with_words(address, length, load) {
            return Ok(());
        }
        // SAFETY: the wait follows at once.
        unsafe { self.download(bytes, address) }.and(self.wait())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError> {
        let store = |words: &[AtomicU32]| {
            bytes
                .as_chunks()
                .0
                .iter()
                .zip(words)
                .for_each(|(&own, word)| word.store(u32::from_ne_bytes(own), Ordering::Release));
        };
        if self.with_words(address, bytes.len(), store) {
            return Ok(());
        }
        // SAFETY: the wait follows at once.
        unsafe { self.upload(bytes, address) }.and(self.wait())
    }
}

impl Gpu {
    /// Zeroed host memory, at one address for the host and the GPU. If it `is_coherent`, each sees the other's writes during a launch.
    pub(super) fn pin(&self, length: usize, is_coherent: bool) -> Result<u64, RuntimeError> {
        const PORTABLE_AND_MAPPED: u32 = 3;
        const HIP_COHERENT: u32 = 0x4000_0000;
        let flags = PORTABLE_AND_MAPPED | if is_coherent && self.driver == Driver::Hip { HIP_COHERENT } else { 0 };
        let mut pointer = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        self.attempt(format_args!("pin {length} bytes"), |api| unsafe {
            (api.pin)(&mut pointer, length.max(1), flags)
        })?;
        // SAFETY: this fills exactly what was just allocated.
        unsafe { pointer.cast::<u8>().write_bytes(0, length) };
        let address = pointer.expose_provenance() as u64;
        lock(&self.pinned).insert(address, length);
        Ok(address)
    }

    /// Frees what [`pin`](Self::pin) gave, or is `None` for any other address.
    pub(super) fn unpin(&self, address: u64) -> Option<Result<(), RuntimeError>> {
        lock(&self.pinned).remove(&address)?;
        // SAFETY: it was pinned, and nothing leads to it any more.
        Some(self.attempt("free memory", |api| unsafe { (api.unpin)(with_exposed_provenance_mut(address as usize)) }))
    }

    /// Has `start` launch on `stream`, and calls `host` until that has ended.
    pub(super) fn attend(
        &self,
        stream: Stream,
        start: impl FnOnce() -> Result<(), RuntimeError>,
        host: Host<'_>,
    ) -> Result<(), RuntimeError> {
        let (mut memory, mut is_running) = (SideStream::new(self)?, true);
        start()?;
        while is_running {
            if host(&mut memory) {
                continue;
            }
            self.attempt("finish its work", |api| {
                // SAFETY: whoever made the `Stream` vouches for it.
                let status = unsafe { (api.query_stream)(Handle(stream.as_raw())) };
                is_running = status == NOT_READY;
                if is_running { 0 } else { status }
            })?;
            std::thread::yield_now();
        }
        Ok(())
    }
}
