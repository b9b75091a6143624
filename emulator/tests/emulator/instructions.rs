//! Single instructions and modifiers, with results worked out from their definitions.

use ordinate_emulator::CodeObject;

use crate::support::{assemble, assembly, run_assembly};

/// An instruction, the values of `v1`..`v3` and of `s11`..`s13`, and what it leaves in `v4`, which
/// starts as `0xaaaabbbb`. A scalar instruction's result is in `s4`.
type Case = (&'static str, [u32; 3], u32);

const ONE: u32 = 1f32.to_bits();
const TWO: u32 = 2f32.to_bits();
const THREE: u32 = 3f32.to_bits();

fn check(directives: &str, cases: &[Case]) {
    let bodies = Vec::from_iter(cases.iter().map(|(code, [a, b, c], _)| {
        let result = if code.contains("v4") { "" } else { "v_mov_b32 v4, s4" };
        format!(
            "s_mov_b32 s11, {a}; s_mov_b32 s12, {b}; s_mov_b32 s13, {c}
            v_mov_b32 v1, s11; v_mov_b32 v2, s12; v_mov_b32 v3, s13
            s_mov_b32 s4, 0xaaaabbbb; v_mov_b32 v4, s4
            {code}; {result}; global_store_dword v0, v4, s[2:3]"
        )
    }));
    let code = CodeObject::load(&assemble(&bodies, directives, "")).unwrap();
    for (index, (text, inputs, expected)) in cases.iter().enumerate() {
        let mut result = [0];
        run_assembly(&code, index, 1, &mut result).unwrap();
        let [actual] = result;
        assert!(actual == *expected, "`{text}` of {inputs:x?}: {actual:#x}, not {expected:#x}");
    }
}

#[test]
#[rustfmt::skip]
fn scalar_alu() {
    check("", &[
        ("s_movk_i32 s4, 0x8001", [0; 3], 0xffff_8001),
        ("s_mulk_i32 s4, 0xffff", [0; 3], 0x5555_4445),
        ("s_cmpk_lt_u32 s11, 0x8000; s_cselect_b32 s4, 1, 0", [0x9000, 0, 0], 0),
        ("s_cmpk_lt_i32 s11, 0x8000; s_cselect_b32 s4, 1, 0", [0, 0, 0], 0),
        ("s_add_i32 s4, s11, s12; s_cselect_b32 s4, 1, 0", [0x7fff_ffff, 1, 0], 1),
        ("s_add_u32 s4, s11, s12; s_mov_b32 s4, src_scc", [0x7fff_ffff, 1, 0], 0),
        ("s_cmp_eq_u32 0, 1; s_cmov_b32 s4, s11", [5, 0, 0], 0xaaaa_bbbb),
        ("s_cmp_eq_u32 1, 1; s_cmov_b32 s4, s11", [5, 0, 0], 5),
        ("s_lshl3_add_u32 s4, s11, s12", [5, 2, 0], 42),
        ("s_absdiff_i32 s4, s11, s12", [2, 5, 0], 3),
        ("s_bfe_i32 s4, s11, 0x40008", [0xa00, 0, 0], 0xffff_fffa),
        ("s_bfe_u64 s[4:5], s[12:13], 0x8001c", [0, 0xa000_0000, 0xb], 0xba),
        ("s_bfm_b32 s4, s11, s12", [3, 4, 0], 0x70),
        ("s_pack_lh_b32_b16 s4, s11, s12", [0x1111_2222, 0x3333_4444, 0], 0x3333_2222),
        ("s_pack_hh_b32_b16 s4, s11, s12", [0x1111_2222, 0x3333_4444, 0], 0x3333_1111),
        ("s_ff1_i32_b64 s4, s[12:13]", [0, 0, 4], 34),
        ("s_flbit_i32 s4, s11", [u32::MAX, 0, 0], u32::MAX),
        ("s_mov_b64 s[6:7], 0x80000000; s_mov_b32 s4, s7", [0; 3], 0),
        ("s_mov_b32 m0, 2; s_movrels_b32 s4, s11", [1, 2, 3], 3),
        ("s_mov_b32 m0, 3; s_movreld_b32 s1, s12", [1, 2, 3], 2),
        ("s_mov_b32 s4, lit(1)", [0; 3], 1),
        ("s_mov_b64 s[6:7], -2; s_mov_b32 s4, s7", [0; 3], u32::MAX),
    ]);
}

#[test]
#[rustfmt::skip]
fn vector_integers() {
    check("", &[
        ("v_perm_b32 v4, v1, v2, v3", [0x8877_6655, 0x4433_2211, 0x0700_0403], 0x8811_5544),
        ("v_perm_b32 v4, v1, v2, v3", [0x8877_6655, 0x4433_2211, 0x0d0c_0b0a], 0xff00_ff00),
        ("v_alignbyte_b32 v4, v1, v2, v3", [0x8877_6655, 0x4433_2211, 1], 0x5544_3322),
        ("v_bfe_i32 v4, v1, 28, 8", [0x8000_0000, 0, 0], 0xffff_fff8),
        ("v_bfm_b32 v4, v1, v2", [3, 4, 0], 0x70),
        ("v_xad_u32 v4, v1, v2, v3", [6, 3, 10], 15),
        ("v_sad_u8 v4, v1, v2, v3", [0x0100_0509, 0x0003_0502, 10], 21),
        ("v_med3_i32 v4, v1, v2, v3", [5, u32::MAX, 9], 5),
        ("v_mul_hi_u32_u24 v4, v1, v2", [0xff80_0000, 0x80_0000, 0], 0x4000),
        ("v_mul_hi_i32_i24 v4, v1, v2", [0x80_0000, 0x40_0000, 0], 0xffff_e000),
        ("v_mad_u32_u24 v4, v1, v2, v3 clamp", [0x80_0000, 0x80_0000, 0], u32::MAX),
        ("v_sub_co_u32 v4, vcc, v1, v2 clamp", [1, 2, 0], 0),
        ("v_accvgpr_write_b32 a7, v1; v_accvgpr_mov_b32 a0, a7; v_accvgpr_read_b32 v4, a0", [9, 0, 0], 9),
        ("v_dot4_i32_i8 v4, v1, v2, v3", [0xff02_0304, 0x0201_0101, 100], 107),
        ("v_dot4_u32_u8 v4, v1, v2, v3", [0xff02_0304, 0x0201_0101, 100], 619),
        ("v_dot4c_i32_i8 v4, v1, v2", [0x0101_0101, 0x0101_0101, 0], 0xaaaa_bbbf),
        ("v_dot8_i32_i4 v4, v1, v2, v3", [0xf000_0002, 0x3000_0004, 0], 5),
        ("v_dot2_i32_i16 v4, v1, v2, v3 clamp", [0x8000_8000, 0x8000_8000, 0], 0x7fff_ffff),
        ("v_sat_pk_u8_i16 v4, v1", [0x0100_ffff, 0, 0], 0xff00),
        ("v_swap_b32 v1, v2; v_sub_u32 v4, v1, v2", [1, 5, 0], 4),
        ("v_cvt_pk_i16_i32 v4, v1, v2", [70000, u32::MAX, 0], 0xffff_7fff),
    ]);
}

#[test]
#[rustfmt::skip]
fn parts_of_registers() {
    check("", &[
        ("v_add_u16 v4, v1, v2", [0x1_ffff, 0x1_0002, 0], 1),
        ("v_mad_legacy_u16 v4, v1, v2, v3", [2, 3, 4], 10),
        ("v_mad_u16 v4, v1, v2, v3", [2, 3, 4], 0xaaaa_000a),
        ("v_mad_u16 v4, v1, v2, v3 op_sel:[1,0,0,1]", [0x5_0002, 3, 4], 0x0013_bbbb),
        ("v_mad_u32_u16 v4, v1, v2, v3 op_sel:[0,1,0,0]", [0xffff, 0x2_0000, 2], 0x2_0000),
        ("v_mov_b32_sdwa v4, v1 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1", [0x8100, 0, 0], 0xaa81_bbbb),
        ("v_mov_b32_sdwa v4, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD", [0x181, 0, 0], 0xffff_8100),
        ("v_mov_b32_sdwa v4, sext(v1) dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_3", [0x8100_0000, 0, 0], 0xff81_0000),
        ("v_pk_sub_u16 v4, v1, v2 op_sel:[1,0] op_sel_hi:[0,1]", [0x9_0005, 0x2_0001, 0], 0x3_0008),
        ("v_pk_add_u16 v4, v1, 1", [0x9_0005, 0, 0], 0x9_0006),
        ("v_pk_add_f16 v4, v1, 1.0 op_sel_hi:[1,0] neg_hi:[1,0]", [0x4200_4200, 0, 0], 0xc000_4400),
        ("v_pack_b32_f16 v4, v1, -v2 op_sel:[1,0,0]", [0x3c00_0000, 0x4000, 0], 0xc000_3c00),
        ("v_pk_mov_b32 v[6:7], v[2:3], s[12:13] op_sel:[1,0]; v_lshl_or_b32 v4, v7, 8, v6", [0, 1, 2], 0x102),
        ("v_pk_mul_f32 v[6:7], v[2:3], 2.0 op_sel:[1,0] op_sel_hi:[0,0] neg_lo:[1,0]; v_sub_f32 v4, v7, v6", [0, ONE, THREE], 8f32.to_bits()),
        ("v_fma_mix_f32 v4, v1, v2, -v3 op_sel:[1,0,0] op_sel_hi:[1,0,1]", [0x4000_0000, TWO, 0x3c00], THREE),
        ("v_fma_mixlo_f16 v4, v1, v2, v3", [ONE, TWO, ONE], 0xaaaa_4200),
        ("v_fma_mixhi_f16 v4, v1, v2, v3", [ONE, TWO, ONE], 0x4200_bbbb),
        ("v_dot2_f32_f16 v4, v1, v2, v3", [0x4000_3c00, 0x4200_4000, ONE], 9f32.to_bits()),
    ]);
}

#[test]
#[rustfmt::skip]
fn special_floats() {
    check(".amdhsa_float_denorm_mode_32 3", &[
        ("v_min_f32 v4, v1, v2", [0, 0x8000_0000, 0], 0x8000_0000),
        ("v_max_f32 v4, v1, v2", [0x7fc0_0000, TWO, 0], TWO),
        ("v_max_f32 v4, v1, v2", [0x7f80_0001, TWO, 0], 0x7fc0_0001),
        ("v_add_f32 v4, v1, v2", [1, 1, 0], 2),
        ("v_add_f32 v4, v1, v2 clamp", [ONE, TWO, 0], ONE),
        ("v_add_f32 v4, v1, v2 clamp", [0x7fc0_0000, TWO, 0], 0),
        ("v_add_f32 v4, v1, v2 mul:2", [ONE, TWO, 0], THREE),
        ("ds_write_b32 v0, v1; ds_max_f32 v0, v2; ds_add_f32 v0, v3; ds_read_b32 v4, v0", [ONE, TWO, ONE], THREE),
        ("v_fract_f32 v4, v1", [(-1e-20f32).to_bits(), 0, 0], ONE - 1),
        ("v_frexp_exp_i32_f32 v4, v1", [THREE, 0, 0], 2),
        ("v_frexp_mant_f32 v4, v1", [THREE, 0, 0], 0.75f32.to_bits()),
        ("v_exp_f32 v4, v1", [THREE, 0, 0], 8f32.to_bits()),
        ("v_log_f32 v4, v1", [8f32.to_bits(), 0, 0], THREE),
        ("v_sin_f32 v4, v1", [0.25f32.to_bits(), 0, 0], ONE),
        ("v_cos_f32 v4, v1", [0.5f32.to_bits(), 0, 0], (-1f32).to_bits()),
        ("v_cvt_pkrtz_f16_f32 v4, v1, v2", [TWO - 1, 1e9f32.to_bits(), 0], 0x7bff_3fff),
        ("v_cmp_class_f32 vcc, v1, v2; s_mov_b32 s4, vcc_lo", [0x8000_0001, 1 << 4, 0], 1),
        ("v_cmp_class_f32 vcc, v1, v2; s_mov_b32 s4, vcc_lo", [0x8000_0001, !(1 << 4), 0], 0),
    ]);
}

#[test]
#[rustfmt::skip]
fn flushing_and_scaling_follow_the_descriptor() {
    check(".amdhsa_float_denorm_mode_32 0\n.amdhsa_ieee_mode 0", &[
        ("v_mul_f32 v4, v1, v2", [0x40_0000, 4f32.to_bits(), 0], 0),
        ("v_mul_f32 v4, -0.5, v1", [0x80_0000, 0, 0], 0x8000_0000),
        ("v_add_f32 v4, v1, v2 mul:4", [ONE, TWO, 0], 12f32.to_bits()),
        ("v_add_f32 v4, v1, v2 div:2", [ONE, TWO, 0], 1.5f32.to_bits()),
    ]);
}

#[test]
fn lanes_and_masks() {
    // A body, what each lane's `v1` ends as, and the number of cross-lane operations.
    type Expected = fn(u32) -> u32;
    let cases: [(&str, Expected, u64); 8] = [
        (
            "v_mbcnt_lo_u32_b32 v1, 5, 0; v_mbcnt_hi_u32_b32 v1, -1, v1",
            |lane| u32::from(lane > 0) + u32::from(lane > 2) + lane.saturating_sub(32),
            0,
        ),
        ("v_cmpx_gt_u32 vcc, 40, v0; v_mov_b32 v1, 1", |lane| if lane < 40 { 1 } else { 99 }, 0),
        ("s_mov_b64 exec, 12; v_cmp_eq_u32 vcc, v0, v0; s_mov_b64 exec, -1; v_mov_b32 v1, vcc_lo", |_| 12, 0),
        ("s_mov_b64 exec, 48; v_readfirstlane_b32 s4, v0; s_mov_b64 exec, -1; v_mov_b32 v1, s4", |_| 4, 1),
        (
            "s_mov_b64 exec, 0; v_readlane_b32 s4, v0, 45; v_writelane_b32 v1, s4, 3",
            |lane| if lane == 3 { 45 } else { 99 },
            2,
        ),
        ("v_mov_b32 v1, v0; ds_bpermute_b32 v1, v2, v1 offset:12", |lane| (lane + 3) % 64, 1),
        ("ds_permute_b32 v1, v2, v0 offset:12", |lane| (lane + 61) % 64, 1),
        (
            "s_mov_b64 exec, 7; ds_bpermute_b32 v1, v2, v0 offset:4",
            |lane| [1, 2, 0].get(lane as usize).copied().unwrap_or(99),
            1,
        ),
    ];
    let code = assembly(&cases.map(|(body, ..)| {
        format!(
            "v_mov_b32 v1, 99; v_lshlrev_b32 v2, 2, v0; {body}
            s_mov_b64 exec, -1; s_waitcnt lgkmcnt(0); global_store_dword v2, v1, s[2:3]"
        )
    }));
    for (index, (body, expected, crossings)) in cases.into_iter().enumerate() {
        let mut result = [0; 64];
        let report = run_assembly(&code, index, 64, &mut result).unwrap();
        assert_eq!(result.to_vec(), Vec::from_iter((0..64).map(expected)), "{body}");
        assert_eq!(report.counters.cross_lane_ops, crossings, "{body}");
    }
}
