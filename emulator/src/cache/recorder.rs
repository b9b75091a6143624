//! Turns a running workgroup's accesses into line requests.

use super::stream::{Reader, Writer};
use crate::memory::START_IN_WINDOW;

/// Keeps the waves apart, so that the order in which the emulator ran them leaves no mark.
pub(crate) struct Recorder {
    line_bits: u32,
    waves: Vec<Writer>,
    /// The wave and step of the latest instruction, which may yet make more accesses.
    latest: (u32, u64),
    lines: Vec<u64>,
}

impl Recorder {
    pub(super) fn new(line_bytes: u64, waves: u32) -> Self {
        let waves = (0..waves).map(|_| Writer::default()).collect();
        Self { line_bits: line_bytes.ilog2(), waves, latest: (0, 0), lines: Vec::new() }
    }

    /// Adds accesses of `bytes` each to an instruction, which is a wave and its step.
    pub fn access(&mut self, instruction: (u32, u64), addresses: impl Iterator<Item = u64>, bytes: u64) {
        if self.latest != instruction {
            self.close_instruction();
            self.latest = instruction;
        }
        for address in addresses {
            // This puts each allocation at the start of its window, and so of a line of any size.
            let first = address.wrapping_sub(START_IN_WINDOW);
            for line in first >> self.line_bits..(first.saturating_add(bytes - 1) >> self.line_bits) + 1 {
                if self.lines.last() != Some(&line) {
                    self.lines.push(line);
                }
            }
        }
    }

    pub fn barrier(&mut self, wave: u32) {
        self.close_instruction();
        self.waves[wave as usize].barrier();
    }

    fn close_instruction(&mut self) {
        self.lines.sort_unstable();
        self.lines.dedup();
        self.waves[self.latest.0 as usize].instruction(&self.lines);
        self.lines.clear();
    }

    /// Takes each wave's requests, and is then ready for another workgroup.
    pub(super) fn finish(&mut self) -> Vec<Reader> {
        self.close_instruction();
        self.waves.iter_mut().map(Writer::finish).collect()
    }
}
