//! One wave's line requests, compressed, since those of all the workgroups in flight are kept.
//!
//! A stream is a list of variable-length numbers. A zero is a barrier. An instruction is a list of runs of
//! evenly spaced lines, each with its length, the distance from the line before it, and its spacing.

const BARRIER: u8 = 0;

#[derive(Default)]
pub(super) struct Writer {
    bytes: Vec<u8>,
    line: u64,
}

impl Writer {
    pub fn barrier(&mut self) {
        self.bytes.push(BARRIER);
    }

    /// Adds an instruction. Its lines are distinct, and in rising order.
    pub fn instruction(&mut self, mut lines: &[u64]) {
        while let &[first, ref rest @ ..] = lines {
            let spacing = rest.first().map_or(0, |second| second - first);
            let length = 1 + lines.windows(2).take_while(|pair| pair[1] - pair[0] == spacing).count();
            self.number((length as u64) << 1 | u64::from(length == lines.len()));
            // The sign goes in the lowest bit, so that a short step back is a small number.
            let distance = first.wrapping_sub(self.line) as i64;
            self.number((distance << 1 ^ distance >> 63) as u64);
            if length > 1 {
                self.number(spacing);
            }
            (self.line, lines) = (lines[length - 1], &lines[length..]);
        }
    }

    fn number(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    /// Takes what was written, and starts a new stream.
    pub fn finish(&mut self) -> Reader {
        let reader = Reader { bytes: self.bytes.as_slice().into(), position: 0, line: 0 };
        self.bytes.clear();
        self.line = 0;
        reader
    }
}

pub(super) struct Reader {
    bytes: Box<[u8]>,
    position: usize,
    line: u64,
}

impl Reader {
    /// False at a barrier and at the end.
    pub fn is_at_instruction(&self) -> bool {
        self.bytes.get(self.position).is_some_and(|&byte| byte != BARRIER)
    }

    /// Passes a barrier, and says whether there was one.
    pub fn pass_barrier(&mut self) -> bool {
        let is_at_barrier = self.bytes.get(self.position) == Some(&BARRIER);
        self.position += usize::from(is_at_barrier);
        is_at_barrier
    }

    /// Calls `request` with each line of the instruction that the reader is at.
    pub fn instruction(&mut self, mut request: impl FnMut(u64)) {
        loop {
            let (header, distance) = (self.number(), self.number());
            let (length, is_last) = (header >> 1, header & 1 == 1);
            let spacing = if length > 1 { self.number() } else { 0 };
            let first = self.line.wrapping_add(distance >> 1 ^ (distance & 1).wrapping_neg());
            (0..length).for_each(|index| request(first + index * spacing));
            self.line = first + (length - 1) * spacing;
            if is_last {
                return;
            }
        }
    }

    fn number(&mut self) -> u64 {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = self.bytes[self.position];
            self.position += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value;
            }
            shift += 7;
        }
    }
}
