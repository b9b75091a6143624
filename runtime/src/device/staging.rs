//! How the host reaches a device's memory without waiting for its launches.

use crate::{Device, RuntimeError};
use std::ops::Range;

/// Host memory with a queue of copies of its own.
pub trait Staging: Send {
    /// Starts to fill some of it from the device.
    fn fetch(&mut self, place: Range<usize>, address: u64);

    /// Starts to copy some of it to the device.
    fn deliver(&mut self, place: Range<usize>, address: u64);

    /// Its contents, once its copies have ended.
    fn bytes(&mut self) -> &mut [u8];

    /// Waits for its copies, and reports the first that failed since the last call.
    fn finish(&mut self) -> Result<(), RuntimeError>;
}

/// Memory as the host sees it while a kernel waits.
pub trait LiveMemory {
    /// Copies to the host.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), RuntimeError>;

    /// Copies from the host.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), RuntimeError>;
}

/// Answers at least one of a kernel's requests if it has any, and says whether it did.
pub type Host<'a> = &'a mut dyn FnMut(&mut dyn LiveMemory) -> bool;

/// For a device with no copies in the background.
pub(crate) struct Plain<'d, D: ?Sized> {
    pub device: &'d D,
    pub bytes: Vec<u8>,
    pub failure: Option<RuntimeError>,
}

impl<D: Device + ?Sized> Staging for Plain<'_, D> {
    fn fetch(&mut self, place: Range<usize>, address: u64) {
        self.failure = self.failure.take().or(self.device.read(address, &mut self.bytes[place]).err());
    }

    fn deliver(&mut self, place: Range<usize>, address: u64) {
        self.failure = self.failure.take().or(self.device.write(address, &self.bytes[place]).err());
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    fn finish(&mut self) -> Result<(), RuntimeError> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
