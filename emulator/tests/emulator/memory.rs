//! Device memory as the host sees it.

use ordinate_emulator::{Memory, MemoryError};

use crate::support::{Random, assert_mentions, download};

#[test]
fn allocations_are_aligned_high_and_apart() {
    let mut memory = Memory::new();
    let mut end = 1 << 32;
    for bytes in [0, 1, 1000] {
        let address = memory.allocate(bytes).unwrap();
        assert!(address.is_multiple_of(256) && address > end);
        assert_eq!(download(&memory, address, bytes as usize), vec![0; bytes as usize]);
        end = address + bytes;
        assert_mentions(memory.write(end, &[0]).unwrap_err(), &["out of bounds"]);
        assert_mentions(memory.read(address - 1, &mut [0]).unwrap_err(), &["offset -1"]);
    }
    assert_mentions(memory.read(u64::MAX, &mut [0; 2]).unwrap_err(), &["nothing is allocated"]);
}

#[test]
fn writes_at_any_alignment_match_a_byte_array() {
    let mut model = vec![0; 100_000];
    let mut memory = Memory::new();
    let base = memory.allocate(model.len() as u64).unwrap();
    let mut random = Random(6);
    for _ in 0..500 {
        let start = random.below(99_000) as usize;
        let bytes = Vec::from_iter((0..random.below(1000)).map(|_| random.word() as u8));
        memory.write(base + start as u64, &bytes).unwrap();
        model[start..][..bytes.len()].copy_from_slice(&bytes);
    }
    assert_eq!(download(&memory, base + 3, model.len() - 3), model[3..]);
}

#[test]
fn the_limit_counts_live_allocations() {
    let mut memory = Memory::new();
    assert_mentions(memory.allocate(u64::MAX).unwrap_err(), &["limit is 8 GiB"]);
    let all = memory.allocate(8 << 30).unwrap();
    memory.write(all + (8 << 30) - 1, &[7]).unwrap();
    assert_eq!(download(&memory, all + (8 << 30) - 2, 2), [0, 7]);
    assert!(matches!(memory.allocate(1), Err(MemoryError::LimitExceeded { .. })));
    memory.free(all).unwrap();
    assert_ne!(memory.allocate(1).unwrap(), all);
}

#[test]
fn freed_memory_is_gone() {
    let mut memory = Memory::new();
    let address = memory.allocate(16).unwrap();
    assert_mentions(memory.free(address + 4).unwrap_err(), &["not the start"]);
    memory.free(address).unwrap();
    assert_eq!(memory.free(address), Err(MemoryError::NotAllocated { address }));
    assert!(matches!(memory.read(address, &mut [0]), Err(MemoryError::Unmapped { .. })));
}
