//! Timing launches on a GPU, and the copy that they are compared with.

use super::Gpu;
use super::api::Handle;
use crate::RuntimeError;
use std::time::Duration;

impl Gpu {
    /// Starts the driver's own copy within device memory, on the default stream.
    pub fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<(), RuntimeError> {
        // SAFETY: no host memory is involved, and the driver checks device addresses.
        self.attempt("copy", |api| unsafe { (api.copy)(to, from, bytes, Handle::NULL) })
    }

    /// Calls `work` with `0..count`, and returns the device's time for what each call started on the default stream.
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
        let mut event = Handle::NULL;
        // SAFETY: the pointer is to a local.
        self.gpu.attempt("create an event", |api| unsafe { (api.create_event)(&mut event, 0) })?;
        self.handles.push(event);
        // SAFETY: the event was just created.
        self.gpu.attempt("record an event", |api| unsafe { (api.record_event)(event, Handle::NULL) })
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
