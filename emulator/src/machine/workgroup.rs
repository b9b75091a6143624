//! Schedules the waves of a workgroup.

use super::dispatch::Dispatch;
use super::{Context, Status, Trap, Wave};
use crate::decode::Instruction;
use crate::{Fault, FaultKind, Report};

/// A wave yields after this many instructions, so that one which polls another cannot starve it.
const TIME_SLICE: u32 = 4096;

/// The storage of one workgroup, reused for each one that it runs.
pub(super) struct Workgroup<'a> {
    dispatch: &'a Dispatch<'a>,
    waves: Vec<Wave>,
    context: Context<'a>,
}

impl<'a> Workgroup<'a> {
    pub fn new(dispatch: &'a Dispatch<'a>) -> Self {
        let wave = |index| Wave::new(index, &dispatch.kernel.descriptor, dispatch.scratch_bytes);
        Self {
            dispatch,
            waves: (0..dispatch.waves_per_workgroup()).map(wave).collect(),
            context: Context::new(dispatch),
        }
    }

    pub fn run(&mut self, id: [u32; 3]) -> Result<(), Box<Fault>> {
        self.context.start_workgroup(id);
        for wave in &mut self.waves {
            self.dispatch.start_wave(wave, id);
        }
        while self.any(Status::Running) {
            for wave in self.waves.iter_mut().filter(|wave| wave.status == Status::Running) {
                resume(self.dispatch, wave, &mut self.context)?;
            }
            self.context.barrier.release(&mut self.waves);
        }
        self.context.report.counters.wave_instructions += self.waves.iter().map(|wave| wave.steps).sum::<u64>();
        Ok(())
    }

    pub fn into_report(self) -> Report {
        self.context.report
    }

    fn any(&self, status: Status) -> bool {
        self.waves.iter().any(|wave| wave.status == status)
    }
}

/// Runs a wave until it ends, reaches a barrier or has used its time slice.
fn resume(dispatch: &Dispatch, wave: &mut Wave, context: &mut Context) -> Result<(), Box<Fault>> {
    let program = &dispatch.code.program;
    let mut next = program.at(wave.pc);
    for _ in 0..TIME_SLICE {
        let instruction = next.expect("loading and each step check where a wave goes next");
        let mut outcome = step(dispatch, instruction, wave, context);
        next = program.at(wave.pc);
        if outcome.is_ok() && next.is_none() && wave.status != Status::Ended {
            outcome = Err(Trap::of_wave(FaultKind::LeftTheCode { address: wave.pc }));
        }
        if let Err(trap) = outcome {
            return Err(Box::new(Fault {
                kernel: dispatch.launch.kernel.clone(),
                function: program.function_name(instruction).to_owned(),
                offset: instruction.listing.offset,
                instruction: instruction.listing.text.clone(),
                workgroup: context.workgroup,
                wave: wave.index,
                lane: trap.lane.unwrap_or_else(|| wave.first_active_lane()) as u32,
                kind: trap.kind,
            }));
        }
        if wave.status != Status::Running {
            break;
        }
    }
    Ok(())
}

#[inline]
fn step(
    dispatch: &Dispatch,
    instruction: &Instruction,
    wave: &mut Wave,
    context: &mut Context,
) -> Result<(), Box<Trap>> {
    let limit = dispatch.launch.step_limit;
    if wave.steps == limit {
        return Err(Trap::of_wave(FaultKind::StepLimit { limit }));
    }
    instruction.needs.check_within(&context.allocation).map_err(Trap::of_wave)?;
    wave.steps += 1;
    wave.pc = instruction.address + instruction.listing.size as u64;
    context.instruction_offset = instruction.listing.offset;
    (instruction.action)(wave, context)
}
