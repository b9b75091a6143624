//! The GPUs that have been opened, and the target for a device.

use crate::errors::{Outcome, bad_argument};
use ordinate::runtime::internal::lock;
use ordinate::runtime::{Device, Driver, Gpu};
use ordinate::{Emulator, Target};
use std::sync::Mutex;

/// A GPU, by its driver's name and its number, or `None` for the emulator.
pub type Place = Option<(String, u32)>;

/// The GPU, which stays open, and the target to compile for.
pub fn open(place: Place, wanted: Option<&str>) -> Outcome<(Option<&'static dyn Device>, Target)> {
    static OPENED: Mutex<Vec<((String, u32), &Gpu)>> = Mutex::new(Vec::new());
    let open = |place: (String, u32)| -> Outcome<&'static dyn Device> {
        let driver = [Driver::Cuda, Driver::Hip].into_iter().find(|own| own.name() == place.0);
        let driver = driver
            .ok_or_else(|| bad_argument(format!("unknown device `{}`; there are emulator, cuda and hip", place.0)))?;
        let mut opened = lock(&OPENED);
        if let Some(&(_, gpu)) = opened.iter().find(|own| own.0 == place) {
            return Ok(gpu);
        }
        let gpu = Box::leak(Box::new(Gpu::open_numbered(driver, place.1)?));
        Ok(opened.push_mut((place, gpu)).1)
    };
    let (gpu, emulator) = (place.map(open).transpose()?, Emulator::new());
    let device = gpu.unwrap_or(&emulator);
    let target = wanted.map_or_else(|| Target::for_device(device), str::parse)?.within(device);
    match device.runs(target.name()) {
        true => Ok((gpu, target)),
        false => {
            Err(bad_argument(format!("the arrays are on the {}, which does not run code for {target}", device.name())))
        }
    }
}
