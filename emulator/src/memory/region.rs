//! A bounded run of bytes that threads can share.

use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::MemoryError;

const PAGE_WORDS: usize = 4096;

type Page = Box<[AtomicU32; PAGE_WORDS]>;

/// An allocation, a segment of a code object, or a launch's arguments.
///
/// Accessors take device addresses, which the caller has passed through [`Region::check`].
pub(crate) struct Region {
    base: u64,
    size: u64,
    writable: bool,
    /// A page that was never written reads as zeros.
    pages: Box<[OnceLock<Page>]>,
    /// Makes read-modify-writes of two words indivisible too.
    atomics: Mutex<()>,
}

impl Region {
    pub fn new(base: u64, size: u64, writable: bool) -> Self {
        let pages = size.div_ceil(4 * PAGE_WORDS as u64);
        Self { base, size, writable, pages: (0..pages).map(|_| OnceLock::new()).collect(), atomics: Mutex::new(()) }
    }

    pub fn read_only(base: u64, contents: &[u8]) -> Self {
        let region = Self::new(base, contents.len() as u64, false);
        region.write(base, contents);
        region
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    pub fn check(&self, address: u64, bytes: u64, is_write: bool) -> Result<(), MemoryError> {
        let offset = address.wrapping_sub(self.base);
        if offset > self.size || bytes > self.size - offset {
            Err(MemoryError::OutOfBounds { address, bytes, base: self.base, size: self.size })
        } else if is_write && !self.writable {
            Err(MemoryError::ReadOnly { address })
        } else {
            Ok(())
        }
    }

    /// Reads up to 16 bytes as a little-endian number.
    #[inline]
    pub fn load(&self, address: u64, bytes: u32) -> u128 {
        if let Some(words) = self.whole_words(address, bytes) {
            let words = words.iter().rev();
            return words.fold(0, |value, word| value << 32 | u128::from(word.load(Relaxed)));
        }
        let mut value = 0;
        for piece in self.pieces(address, bytes) {
            let page = self.pages[piece.word / PAGE_WORDS].get();
            let word = page.map_or(0, |page| page[piece.word % PAGE_WORDS].load(Relaxed));
            value |= u128::from((word & piece.mask) >> piece.shift) << piece.position;
        }
        value
    }

    /// Writes the low `bytes` of `value`, leaving the other bytes of shared words alone.
    #[inline]
    pub fn store(&self, address: u64, bytes: u32, mut value: u128) {
        if let Some(words) = self.whole_words(address, bytes) {
            for word in words {
                word.store(value as u32, Relaxed);
                value >>= 32;
            }
            return;
        }
        for piece in self.pieces(address, bytes) {
            let page = self.pages[piece.word / PAGE_WORDS].get_or_init(zeroed_page);
            let word = &page[piece.word % PAGE_WORDS];
            let bits = ((value >> piece.position) as u32) << piece.shift;
            if piece.mask == u32::MAX {
                word.store(bits, Relaxed);
            } else {
                word.update(Relaxed, Relaxed, |old| old & !piece.mask | bits & piece.mask);
            }
        }
    }

    /// Replaces a value by `change` of it, indivisibly among updates, and returns the old one.
    pub fn update(&self, address: u64, bytes: u32, change: impl FnOnce(u64) -> u64) -> u64 {
        let _guard = self.atomics.lock().unwrap_or_else(PoisonError::into_inner);
        let old = self.load(address, bytes) as u64;
        self.store(address, bytes, change(old).into());
        old
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) {
        for (chunk, address) in bytes.chunks_mut(16).zip((address..).step_by(16)) {
            let value = self.load(address, chunk.len() as u32);
            chunk.copy_from_slice(&value.to_le_bytes()[..chunk.len()]);
        }
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        for (chunk, address) in bytes.chunks(16).zip((address..).step_by(16)) {
            let mut value = [0; 16];
            value[..chunk.len()].copy_from_slice(chunk);
            self.store(address, chunk.len() as u32, u128::from_le_bytes(value));
        }
    }

    /// The common case: an access of whole words, all in one page that exists.
    #[inline]
    fn whole_words(&self, address: u64, bytes: u32) -> Option<&[AtomicU32]> {
        let (offset, bytes) = ((address - self.base) as usize, bytes as usize);
        if !(offset | bytes).is_multiple_of(4) {
            return None;
        }
        let page = self.pages[offset / 4 / PAGE_WORDS].get()?;
        page[offset / 4 % PAGE_WORDS..].get(..bytes / 4)
    }

    /// Cuts an access at word boundaries.
    #[inline]
    fn pieces(&self, address: u64, bytes: u32) -> impl Iterator<Item = Piece> {
        let start = (address - self.base) as usize;
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < bytes).then(|| {
                let offset = start + done as usize;
                let skipped = (offset % 4) as u32;
                let length = (4 - skipped).min(bytes - done);
                let position = 8 * done;
                done += length;
                Piece {
                    word: offset / 4,
                    shift: 8 * skipped,
                    mask: u32::MAX >> (32 - 8 * length) << (8 * skipped),
                    position,
                }
            })
        })
    }
}

/// The part of an access that lies in one word.
struct Piece {
    word: usize,
    /// Where the part starts in the word, in bits.
    shift: u32,
    mask: u32,
    /// Where the part starts in the value, in bits.
    position: u32,
}

#[cold]
fn zeroed_page() -> Page {
    Box::new([const { AtomicU32::new(0) }; PAGE_WORDS])
}

impl fmt::Debug for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes at {:#x}", self.size, self.base)
    }
}
