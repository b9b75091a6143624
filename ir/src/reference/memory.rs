//! Bytes, with what is known of the numbers in them.

use super::element::{self, Certainty, Element, Number, is_nan};
use crate::Scalar;
use std::ops::Range;

/// The memory of a buffer and its aliases. Marks and bounds take room only once some number needs them.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    pub bytes: Vec<u8>,
    /// For each byte, its number's certainty and the type that it was written as. Empty while all are exact.
    marks: Vec<u8>,
    /// The numbers' lower and upper bounds, laid out as `bytes`.
    bounds: [Vec<u8>; 2],
}

/// A mark has one of these or a [`Certainty`] in its low bits, and above them the type of a number that is not exact.
const EXACT: u8 = Certainty::Exact as u8;
/// A computed NaN, whose bits are not known.
const ANY_NAN: u8 = Certainty::ALL.len() as u8;
/// Undefined, and not even written with an undefined value.
const UNWRITTEN: u8 = ANY_NAN + 1;
const TYPE_SHIFT: u32 = 3;

fn mark(scalar: Scalar, certainty: Certainty, bits: u128) -> u8 {
    match certainty {
        Certainty::Exact | Certainty::Undefined => certainty as u8,
        Certainty::Computed if is_nan(scalar, bits) => ANY_NAN | (scalar as u8) << TYPE_SHIFT,
        _ => certainty as u8 | (scalar as u8) << TYPE_SHIFT,
    }
}

fn kind_of(mark: u8) -> u8 {
    mark & ((1 << TYPE_SHIFT) - 1)
}

fn certainty_of(mark: u8) -> Certainty {
    match kind_of(mark) {
        ANY_NAN => Certainty::Computed,
        UNWRITTEN => Certainty::Undefined,
        kind => Certainty::ALL[usize::from(kind)],
    }
}

fn places(scalar: Scalar, index: usize) -> Range<usize> {
    index * scalar.bytes()..(index + 1) * scalar.bytes()
}

impl From<Vec<u8>> for Memory {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }
}

impl Memory {
    /// Memory that nothing has written, unless the host has no room for it.
    pub fn undefined(length: usize) -> Option<Self> {
        let mut memory = Self::default();
        memory.bytes.try_reserve_exact(length).and_then(|()| memory.marks.try_reserve_exact(length)).ok()?;
        memory.grow(length);
        Some(memory)
    }

    /// Adds undefined bytes until there are `length`.
    pub fn grow(&mut self, length: usize) {
        if length > self.bytes.len() {
            self.marks.resize(self.bytes.len(), EXACT);
            self.marks.resize(length, UNWRITTEN);
            self.bytes.resize(length, 0xff);
        }
    }

    pub fn is_exact(&self) -> bool {
        self.marks.is_empty()
    }

    /// Whether all of element `index` has been written.
    pub fn is_written(&self, scalar: Scalar, index: usize) -> bool {
        self.marks.get(places(scalar, index)).is_none_or(|marks| !marks.contains(&UNWRITTEN))
    }

    /// Makes element `index` as if nothing had written it.
    pub fn erase(&mut self, scalar: Scalar, index: usize) {
        self.marks.resize(self.bytes.len(), EXACT);
        self.marks[places(scalar, index)].fill(UNWRITTEN);
    }

    /// The first byte that is undefined.
    pub fn first_undefined(&self) -> Option<usize> {
        self.marks.iter().position(|&mark| certainty_of(mark) == Certainty::Undefined)
    }

    fn number(&self, scalar: Scalar, index: usize) -> Number {
        let bits = scalar.read(&self.bytes, index);
        let Some(marks) = self.marks.get(places(scalar, index)) else { return Number::exact(bits) };
        let certainty = certainty_of(marks[0]);
        let expected = mark(scalar, certainty, bits);
        if marks.iter().all(|&own| own == expected) {
            let bounds = if certainty.has_bounds() {
                self.bounds.each_ref().map(|end| scalar.read(end, index))
            } else {
                [bits; 2]
            };
            return Number { bits, bounds, certainty };
        }
        // The bytes were written as other types, through an alias.
        if marks.iter().any(|&own| certainty_of(own) == Certainty::Undefined) {
            Number::undefined(bits)
        } else if marks.iter().all(|&own| certainty_of(own).is_certain() && kind_of(own) != ANY_NAN) {
            Number::exact(bits)
        } else {
            Number::anything(scalar, bits)
        }
    }

    fn set_number(&mut self, scalar: Scalar, index: usize, Number { bits, bounds, certainty }: Number) {
        scalar.write(&mut self.bytes, index, bits);
        if certainty == Certainty::Exact && self.is_exact() {
            return;
        }
        self.marks.resize(self.bytes.len(), EXACT);
        self.marks[places(scalar, index)].fill(mark(scalar, certainty, bits));
        if certainty.has_bounds() {
            for (end, bits) in self.bounds.iter_mut().zip(bounds) {
                end.resize(self.bytes.len(), 0);
                scalar.write(end, index, bits);
            }
        }
    }

    /// Element `index`, if the memory is an array of `scalar`.
    pub fn get(&self, scalar: Scalar, index: usize) -> Element {
        match scalar.is_complex() {
            true => [0, 1].map(|part| self.number(scalar.part(), 2 * index + part)),
            false => [self.number(scalar, index), Number::default()],
        }
    }

    pub fn set(&mut self, scalar: Scalar, index: usize, [re, im]: Element) {
        if scalar.is_complex() {
            self.set_number(scalar.part(), 2 * index, re);
            self.set_number(scalar.part(), 2 * index + 1, im);
        } else {
            self.set_number(scalar, index, re);
        }
    }

    /// Forgets what is known of an array of `scalar`, after a store whose place is in doubt.
    pub fn forget(&mut self, scalar: Scalar) {
        for index in 0..self.bytes.len() / scalar.bytes() {
            self.set(scalar, index, element::steered(scalar, self.get(scalar, index), Certainty::Bounded));
        }
    }
}

/// Elements of one type.
#[derive(Clone, Debug)]
pub(super) struct Array {
    pub scalar: Scalar,
    memory: Memory,
}

impl Array {
    pub fn zeros(scalar: Scalar, length: usize) -> Self {
        Self { scalar, memory: vec![0; length * scalar.bytes()].into() }
    }

    pub fn new(scalar: Scalar, elements: impl ExactSizeIterator<Item = Element>) -> Self {
        let mut array = Self::zeros(scalar, elements.len());
        elements.enumerate().for_each(|(index, element)| array.set(index, element));
        array
    }

    /// Its bytes, and then its marks and its bounds, each of which is as long or absent, with those after it.
    pub fn encoded(&self) -> Vec<u8> {
        let Memory { bytes, marks, bounds: [low, high] } = &self.memory;
        [&bytes[..], marks, low, high].concat()
    }

    pub fn decoded(scalar: Scalar, length: usize, encoded: &[u8]) -> Self {
        let mut parts = encoded.chunks(length * scalar.bytes());
        let [bytes, marks, low, high] = std::array::from_fn(|_| parts.next().unwrap_or_default().to_vec());
        Self { scalar, memory: Memory { bytes, marks, bounds: [low, high] } }
    }

    pub fn len(&self) -> usize {
        self.memory.bytes.len() / self.scalar.bytes()
    }

    pub fn get(&self, index: usize) -> Element {
        self.memory.get(self.scalar, index)
    }

    pub fn set(&mut self, index: usize, element: Element) {
        self.memory.set(self.scalar, index, element);
    }
}
