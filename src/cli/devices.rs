//! `ordinate devices`, and choosing one.

use super::progress::Progress;
use super::report::{Failure, Report, tell};
use ordinate::runtime::{Device, Driver, Gpu, RuntimeError};
use ordinate::{Emulator, Target};
use serde_json::json;

const DRIVERS: [Driver; 2] = [Driver::Hip, Driver::Cuda];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// A GPU that runs the target if there is one, else the emulator
    Auto,
    Emulator,
    Hip,
    Cuda,
}

pub enum Chosen {
    Emulator(Emulator),
    Gpu(Gpu),
}

impl Chosen {
    pub fn device(&self) -> &dyn Device {
        match self {
            Self::Emulator(emulator) => emulator,
            Self::Gpu(gpu) => gpu,
        }
    }
}

fn reason(error: RuntimeError) -> String {
    if let RuntimeError::Unavailable { reason, .. } = error { reason } else { error.to_string() }
}

/// The driver's GPU of this turn if the machine has any, or why that cannot serve.
fn suitable(driver: Driver, wanted: Option<Target>, turn: u32) -> Result<Option<Gpu>, String> {
    let Some(gpu) = Gpu::open_in_turn_if_present(driver, turn).map_err(reason)? else { return Ok(None) };
    match wanted {
        Some(target) if !gpu.runs(target.name()) => {
            Err(format!("{} ({}) does not run code for {target}", gpu.name(), gpu.target()))
        }
        Some(_) => Ok(Some(gpu)),
        None => Target::for_device(&gpu).map(|_| Some(gpu)).map_err(|error| error.to_string()),
    }
}

fn first_suitable(wanted: Option<Target>, turn: u32) -> Option<Gpu> {
    DRIVERS.into_iter().find_map(|driver| {
        let warn = |why: &String| tell(&format!("warning: --device auto passes over the {} GPU: {why}", driver.name()));
        suitable(driver, wanted, turn).inspect_err(warn).ok()?
    })
}

impl Choice {
    /// The device, and the target: the one asked for, or else the device's own, within the device's limits.
    pub fn open(self, wanted: Option<Target>) -> Result<(Chosen, Target), Failure> {
        self.open_in_turn(wanted, 0)
    }

    /// The same for one of a machine's processes, which take its GPUs in turn.
    pub fn open_in_turn(self, wanted: Option<Target>, turn: u32) -> Result<(Chosen, Target), Failure> {
        let chosen = match self {
            Self::Auto => first_suitable(wanted, turn),
            Self::Emulator => None,
            Self::Hip => Some(Gpu::open_in_turn(Driver::Hip, turn)?),
            Self::Cuda => Some(Gpu::open_in_turn(Driver::Cuda, turn)?),
        };
        let progress = Progress::new();
        let emulator = Emulator::new().on_progress(move |done, total| progress.show(done, total));
        let chosen = chosen.map_or(Chosen::Emulator(emulator), Chosen::Gpu);
        let target = wanted.map_or_else(|| Target::for_device(chosen.device()), Ok)?.within(chosen.device());
        if self == Self::Auto && !chosen.device().runs(target.name()) {
            return Err(Failure::bad_input(format!(
                "no device here runs {target}, and the emulator runs AMD targets only; see `ordinate devices`"
            )));
        }
        Ok((chosen, target))
    }
}

pub fn list() -> Report {
    let present = |device: &dyn Device| {
        let targets: Vec<&str> = Target::all().map(Target::name).filter(|target| device.runs(target)).collect();
        let line = format!(
            "{:<9} {} ({})\n",
            device.kind(),
            device.name(),
            if targets.is_empty() { "no supported target".to_owned() } else { targets.join(", ") }
        );
        (line, json!({ "device": device.kind(), "available": true, "name": device.name(), "targets": targets }))
    };
    let gpus = DRIVERS.map(|driver| match Gpu::open(driver) {
        Ok(gpu) => present(&gpu),
        Err(error) => {
            let reason = reason(error);
            (
                format!("{:<9} not available: {reason}\n", driver.name()),
                json!({ "device": driver.name(), "available": false, "reason": reason }),
            )
        }
    });
    let (text, devices): (String, Vec<_>) = std::iter::once(present(&Emulator::new())).chain(gpus).unzip();
    Report::new(text, json!({ "devices": devices }))
}
