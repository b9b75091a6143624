//! Bank conflicts of access patterns whose cost can be worked out on paper.

use ordinate_emulator::Launch;

use crate::support::{assembly, run, wave_size};

/// An access at the address in `v1`, each lane's address, and the extra cycles.
type Case = (&'static str, fn(u32) -> u32, u64);

fn check_on(target: &str, cases: &[Case]) {
    let bodies = cases.iter().map(|(access, ..)| {
        format!("v_lshlrev_b32 v1, 2, v0; global_load_dword v1, v1, s[2:3]; s_waitcnt vmcnt(0); {access}")
    });
    let code = assembly(target, &Vec::from_iter(bodies));
    for (index, (access, address, expected)) in cases.iter().enumerate() {
        let mut addresses = Vec::from_iter((0..64).map(address));
        // The patterns read what nothing wrote.
        let launch = Launch::new(&format!("k{index}"), [1; 3], [wave_size(target), 1, 1]).checks(false);
        let report = run(&code, launch, &mut [&mut addresses]).unwrap();
        assert_eq!(report.counters.lds_bank_conflicts, *expected, "{target}, case {index}, `{access}`");
    }
}

/// For the two targets with 32 banks and 64 lanes.
fn check(cases: &[Case]) {
    check_on("gfx90a", cases);
    check_on("gfx942", cases);
}

#[test]
fn narrow_accesses_go_in_two_phases() {
    check(&[
        ("ds_read_b32 v4, v1", |lane| 4 * lane, 0),
        ("ds_read_b32 v4, v1", |lane| 8 * lane, 2),
        ("ds_write_b32 v1, v4", |lane| 128 * lane, 2 * 31),
        ("ds_write_b32 v1, v4", |lane| 132 * lane, 0),
        // Lanes on one dword share a cycle.
        ("ds_read_b32 v4, v1", |_| 64, 0),
        ("ds_write_b8 v1, v4", |lane| lane, 0),
        ("ds_read_u16 v4, v1", |lane| lane % 2 * 128, 2),
        // Lanes in different phases cannot conflict, nor can inactive ones.
        ("ds_read_b32 v4, v1", |lane| lane / 32 * 128, 0),
        ("s_mov_b64 exec, 7; ds_read_b32 v4, v1", |lane| 128 * lane, 2),
    ]);
}

#[test]
fn eight_byte_accesses_go_in_four_phases() {
    check(&[
        ("ds_read_b64 v[4:5], v1", |lane| 8 * lane, 0),
        ("ds_write_b64 v1, v[4:5]", |lane| 16 * lane, 4),
        ("ds_read_b64 v[4:5], v1", |lane| 128 * lane, 4 * 15),
    ]);
}

#[test]
fn wide_reads_and_writes_group_their_lanes_differently() {
    check(&[
        ("ds_read_b128 v[4:7], v1", |lane| 16 * lane, 0),
        ("ds_write_b128 v1, v[4:7]", |lane| 16 * lane, 0),
        ("ds_write_b128 v1, v[4:7]", |lane| 128 * lane, 8 * 7),
        ("ds_write_b96 v1, v[4:6]", |lane| 32 * lane, 8),
        // Each run of eight lanes has its own row: writes stay in one, and reads span two.
        ("ds_write_b128 v1, v[4:7]", |lane| lane / 8 * 128, 0),
        ("ds_read_b128 v[4:7], v1", |lane| lane / 8 * 128, 8),
        // Lane 0 is written with lane 4 but read with lane 20.
        ("s_mov_b64 exec, 0x11; ds_write_b128 v1, v[4:7]", |lane| 128 * lane, 1),
        ("s_mov_b64 exec, 0x11; ds_read_b128 v[4:7], v1", |lane| 128 * lane, 0),
        ("s_mov_b64 exec, 0x100001; ds_read_b128 v[4:7], v1", |lane| 128 * lane, 1),
    ]);
}

#[test]
fn a_paired_form_is_two_accesses() {
    check(&[
        ("ds_read2_b32 v[4:5], v1 offset1:32", |lane| 4 * lane, 0),
        ("ds_write2_b32 v1, v4, v5 offset1:1", |lane| 8 * lane, 4),
        ("ds_read2st64_b64 v[4:7], v1 offset1:1", |lane| 16 * lane, 8),
    ]);
}

#[test]
fn gfx950_reads_from_64_banks_and_writes_to_32() {
    let cases: [Case; 10] = [
        ("ds_read_b32 v4, v1", |lane| 4 * lane, 0),
        ("ds_read_b32 v4, v1", |lane| lane / 32 * 256, 1),
        ("ds_read_b32 v4, v1", |lane| 128 * lane, 31),
        ("ds_write_b32 v1, v4", |lane| 128 * lane, 2 * 31),
        ("ds_read_b64 v[4:5], v1", |lane| 16 * lane, 2),
        ("ds_write_b64 v1, v[4:5]", |lane| 16 * lane, 4),
        ("ds_read_b128 v[4:7], v1", |lane| 16 * lane, 0),
        ("ds_read_b128 v[4:7], v1", |lane| 256 * lane, 4 * 15),
        // Lane 0 is read with lane 12, unless they read 12 bytes.
        ("s_mov_b64 exec, 0x1001; ds_read_b128 v[4:7], v1", |lane| 256 * lane, 1),
        ("s_mov_b64 exec, 0x1001; ds_read_b96 v[4:6], v1", |lane| 256 * lane, 0),
    ];
    check_on("gfx950", &cases);
}

#[test]
fn the_two_rdna_targets_differ_in_wide_reads() {
    for (target, in_quads) in [("gfx1100", 1), ("gfx1201", 0)] {
        let cases: [Case; 6] = [
            ("ds_read_b32 v4, v1", |lane| 128 * lane, 31),
            ("ds_write_b64 v1, v[4:5]", |lane| 16 * lane, 2),
            ("ds_read_b128 v[4:7], v1", |lane| 16 * lane, 0),
            ("ds_write_b128 v1, v[4:7]", |lane| 128 * lane, 4 * 7),
            ("s_mov_b64 exec, 0x100001; ds_read_b128 v[4:7], v1", |lane| 128 * lane, in_quads),
            ("s_mov_b64 exec, 0x11; ds_read_b128 v[4:7], v1", |lane| 128 * lane, 1 - in_quads),
        ];
        check_on(target, &cases);
    }
}
