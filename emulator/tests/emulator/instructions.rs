//! Single instructions and modifiers, with results worked out from their definitions.

use ordinate_emulator::CodeObject;

use crate::support::{
    CDNA, RDNA, TARGETS, assemblable, assemble, assembly, assert_mentions, compute_assembly, fault_of,
};

/// An instruction, the values of `v1`..`v3` and of `s11`..`s13`, and what it leaves in `v4`, which
/// starts as `0xaaaabbbb`. A scalar instruction's result is in `s4`.
type Case = (&'static str, [u32; 3], u32);

const ONE: u32 = 1f32.to_bits();
const TWO: u32 = 2f32.to_bits();
const THREE: u32 = 3f32.to_bits();

/// Runs each case on those of `targets` that have its instructions.
fn check(targets: &[&str], directives: &str, cases: &[Case]) {
    let bodies = Vec::from_iter(cases.iter().map(|(code, [a, b, c], _)| {
        let result = if code.contains("v4") { "" } else { "v_mov_b32 v4, s4" };
        format!(
            "s_mov_b32 s11, {a}; s_mov_b32 s12, {b}; s_mov_b32 s13, {c}
            v_mov_b32 v1, s11; v_mov_b32 v2, s12; v_mov_b32 v3, s13
            s_mov_b32 s4, 0xaaaabbbb; v_mov_b32 v4, s4
            {code}; {result}; global_store_dword v0, v4, s[2:3]"
        )
    }));
    let mut ran = vec![false; cases.len()];
    for target in targets {
        let present = assemblable(target, &bodies);
        let bodies = Vec::from_iter(present.iter().map(|&index| &bodies[index]));
        let code = CodeObject::load(&assemble(target, &bodies, directives, "")).unwrap();
        for (kernel, index) in present.into_iter().enumerate() {
            let ((text, inputs, expected), mut result) = (cases[index], [0]);
            compute_assembly(&code, kernel, 1, &mut result).unwrap_or_else(|error| panic!("{target}: {error}"));
            let [actual] = result;
            assert!(actual == expected, "{target} `{text}` of {inputs:x?}: {actual:#x}, not {expected:#x}");
            ran[index] = true;
        }
    }
    assert_eq!(ran.iter().position(|ran| !ran).map(|index| cases[index].0), None, "no target has this");
}

#[test]
#[rustfmt::skip]
fn scalar_alu() {
    check(TARGETS, "", &[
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
    check(TARGETS, "", &[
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
        ("v_dot4_u32_u8 v4, v1, v2, v3", [0xff02_0304, 0x0201_0101, 100], 619),
        ("v_dot4c_i32_i8 v4, v1, v2", [0x0101_0101, 0x0101_0101, 0], 0xaaaa_bbbf),
        ("v_dot2_i32_i16 v4, v1, v2, v3 clamp", [0x8000_8000, 0x8000_8000, 0], 0x7fff_ffff),
        ("v_swap_b32 v1, v2; v_sub_u32 v4, v1, v2", [1, 5, 0], 4),
        ("v_cvt_pk_i16_i32 v4, v1, v2", [70000, u32::MAX, 0], 0xffff_7fff),
    ]);
    // On RDNA, the assembler takes these names for the forms whose signs are modifiers.
    check(CDNA, "", &[
        ("v_dot4_i32_i8 v4, v1, v2, v3", [0xff02_0304, 0x0201_0101, 100], 107),
        ("v_dot8_i32_i4 v4, v1, v2, v3", [0xf000_0002, 0x3000_0004, 0], 5),
    ]);
}

#[test]
#[rustfmt::skip]
fn parts_of_registers() {
    check(CDNA, "", &[
        ("v_add_u16 v4, v1, v2", [0x1_ffff, 0x1_0002, 0], 1),
        ("v_sat_pk_u8_i16 v4, v1", [0x0100_ffff, 0, 0], 0xff00),
        ("v_mad_legacy_u16 v4, v1, v2, v3", [2, 3, 4], 10),
        ("v_mad_u16 v4, v1, v2, v3", [2, 3, 4], 0xaaaa_000a),
        ("v_mad_u16 v4, v1, v2, v3 op_sel:[1,0,0,1]", [0x5_0002, 3, 4], 0x0013_bbbb),
        ("v_mad_u32_u16 v4, v1, v2, v3 op_sel:[0,1,0,0]", [0xffff, 0x2_0000, 2], 0x2_0000),
        ("v_mov_b32_sdwa v4, v1 dst_sel:BYTE_2 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1", [0x8100, 0, 0], 0xaa81_bbbb),
        ("v_mov_b32_sdwa v4, v1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD", [0x181, 0, 0], 0xffff_8100),
        ("v_mov_b32_sdwa v4, sext(v1) dst_sel:WORD_1 dst_unused:UNUSED_PAD src0_sel:BYTE_3", [0x8100_0000, 0, 0], 0xff81_0000),
    ]);
    check(RDNA, "", &[
        ("v_add_nc_u16 v4.l, v1.l, v2.l", [0x1_ffff, 0x1_0002, 0], 0xaaaa_0001),
        ("v_add_nc_u16 v4.h, v1.h, v2.l op_sel:[1,0,1]", [0x5_ffff, 0x1_0002, 0], 0x0007_bbbb),
        ("v_add_f16 v4.h, v1.l, v2.h", [0x3c00, 0x4000_0000, 0], 0x4200_bbbb),
        ("v_mov_b32 v4, v3; v_fmac_f16 v4.h, v1.l, v2.l", [0x4000, 0x4000, 0x3c00_1234], 0x4500_1234),
        ("v_cvt_f32_f16 v4, v1.h", [0x4200_0000, 0, 0], THREE),
        ("v_swap_b16 v4.l, v1.h", [0x1234_5678, 0, 0], 0xaaaa_1234),
        ("v_swap_b16 v4.l, v4.h", [0; 3], 0xbbbb_aaaa),
        // Its constant is one that LLVM's disassembler cannot print.
        ("v_fmaak_f16 v4.l, v1.l, v2.l, 0xff", [1, 0x3c00, 0], 0xaaaa_0100),
    ]);
    check(TARGETS, "", &[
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
    check(TARGETS, ".amdhsa_float_denorm_mode_32 3", &[
        ("v_min_f32 v4, v1, v2", [0, 0x8000_0000, 0], 0x8000_0000),
        ("v_max_f32 v4, v1, v2", [0x7fc0_0000, TWO, 0], TWO),
        ("v_add_f32 v4, v1, v2", [1, 1, 0], 2),
        ("v_add_f32 v4, v1, v2 clamp", [ONE, TWO, 0], ONE),
        ("v_add_f32 v4, v1, v2 clamp", [0x7fc0_0000, TWO, 0], 0),
        ("v_add_f32 v4, v1, v2 mul:2", [ONE, TWO, 0], THREE),
        ("ds_write_b32 v0, v1; ds_max_f32 v0, v2; ds_add_f32 v0, v3; ds_read_b32 v4, v0; s_waitcnt lgkmcnt(0)", [ONE, TWO, ONE], THREE),
        ("v_fract_f32 v4, v1", [(-1e-20f32).to_bits(), 0, 0], ONE - 1),
        ("v_frexp_exp_i32_f32 v4, v1", [THREE, 0, 0], 2),
        ("v_frexp_mant_f32 v4, v1", [THREE, 0, 0], 0.75f32.to_bits()),
        ("v_exp_f32 v4, v1", [THREE, 0, 0], 8f32.to_bits()),
        ("v_exp_f32 v4, v1", [(-127f32).to_bits(), 0, 0], 0),
        ("v_rcp_f32 v4, v1", [f32::MAX.to_bits(), 0, 0], 0),
        ("v_sqrt_f32 v4, v1", [0x8000_0001, 0, 0], 0x8000_0000),
        ("v_rsq_f32 v4, v1", [1, 0, 0], f32::INFINITY.to_bits()),
        ("v_log_f32 v4, v1", [1, 0, 0], f32::NEG_INFINITY.to_bits()),
        ("v_log_f32 v4, v1", [8f32.to_bits(), 0, 0], THREE),
        ("v_sin_f32 v4, v1", [0.25f32.to_bits(), 0, 0], ONE),
        ("v_cos_f32 v4, v1", [0.5f32.to_bits(), 0, 0], (-1f32).to_bits()),
        ("v_cvt_pkrtz_f16_f32 v4, v1, v2", [TWO - 1, 1e9f32.to_bits(), 0], 0x7bff_3fff),
        ("v_cmp_class_f32 vcc, v1, v2; s_mov_b32 s4, vcc_lo", [0x8000_0001, 1 << 4, 0], 1),
        ("v_cmp_class_f32 vcc, v1, v2; s_mov_b32 s4, vcc_lo", [0x8000_0001, !(1 << 4), 0], 0),
    ]);
    check(&TARGETS[..4], ".amdhsa_float_denorm_mode_32 3", &[("v_max_f32 v4, v1, v2", [0x7f80_0001, TWO, 0], 0x7fc0_0001)]);
    check(&["gfx1201"], "", &[("v_max_num_f32 v4, v1, v2", [0x7f80_0001, TWO, 0], TWO)]);
}

#[test]
#[rustfmt::skip]
fn flushing_and_scaling_follow_the_descriptor() {
    check(&TARGETS[..4], ".amdhsa_float_denorm_mode_32 0\n.amdhsa_ieee_mode 0", &[
        ("v_mul_f32 v4, v1, v2", [0x40_0000, 4f32.to_bits(), 0], 0),
        ("v_mul_f32 v4, -0.5, v1", [0x80_0000, 0, 0], 0x8000_0000),
        ("v_add_f32 v4, v1, v2 mul:4", [ONE, TWO, 0], 12f32.to_bits()),
        ("v_add_f32 v4, v1, v2 div:2", [ONE, TWO, 0], 1.5f32.to_bits()),
    ]);
}

#[test]
#[rustfmt::skip]
fn the_subnormal_mode_can_change() {
    check(TARGETS, ".amdhsa_float_denorm_mode_32 0", &[
        ("v_add_f32 v4, v1, v2", [1, 1, 0], 0),
        ("s_denorm_mode 15; v_add_f32 v4, v1, v2", [1, 1, 0], 2),
        ("s_setreg_imm32_b32 hwreg(1, 4, 2), 3; v_add_f32 v4, v1, v2", [1, 1, 0], 2),
        ("s_setreg_b32 hwreg(1, 6, 2), s13; v_add_f32 v4, v1, v2", [1, 1, 3], 0),
    ]);
}

#[test]
#[rustfmt::skip]
fn instructions_that_few_targets_have() {
    check(TARGETS, "", &[
        ("v_bitop3_b32 v4, v1, v2, v3 bitop3:0x6c", [0xf0, 0xcc, 0xaa], 0x6c),
        ("v_bitop3_b16 v4, v1, v2, v3 bitop3:0x1", [0xf0, 0xcc, 0xaa], 0xaaaa_ff01),
        ("v_cvt_pk_bf16_f32 v4, v1, v2", [0x3f80_8000, 0x3f81_8000, 0], 0x3f82_3f80),
        ("v_ashr_pk_i8_i32 v4, v1, v2, v3; v_and_b32 v4, 0xffff, v4", [0x1000, -8i32 as u32, 2], 0xfe7f),
        ("v_mad_f32 v4, v1, v1, v3", [0x3f80_0001, 0, 0xbf80_0002], 0),
        ("v_minmax_i32 v4, v1, v2, v3", [9, 5, 7], 7),
        ("v_maxmin_u32 v4, v1, v2, v3", [9, 5, 11], 9),
        ("v_dot4_i32_iu8 v4, v1, v2, v3 neg_lo:[1,0,0]", [0xff, 0xff, 300], 45),
        ("v_dot2_f32_bf16 v4, v1, v2, v3", [0x4000_3f80, 0x4040_4000, ONE], 9f32.to_bits()),
        ("s_mov_b32 m0, 2; v_movrels_b32 v4, v1", [1, 2, 3], 3),
        ("s_mov_b32 m0, 3; v_movreld_b32 v1, v2; v_nop; v_mov_b32 v4, v4", [1, 2, 3], 2),
        ("s_mov_b32 null, s11; s_mov_b32 s4, null", [5, 0, 0], 0),
        ("s_pack_hl_b32_b16 s4, s11, s12", [0x1111_2222, 0x3333_4444, 0], 0x4444_1111),
        ("s_mul_u64 s[6:7], s[12:13], s[12:13]; s_mov_b32 s4, s7", [0, 3, 5], 30),
        ("s_mov_b32 s4, s13; s_fmac_f32 s4, s11, s12", [TWO, THREE, ONE], 7f32.to_bits()),
        ("s_cvt_hi_f32_f16 s4, s11", [0x4200_0000, 0, 0], THREE),
        ("v_s_rcp_f32 s4, -s11", [TWO, 0, 0], (-0.5f32).to_bits()),
    ]);
}

#[test]
#[rustfmt::skip]
fn both_halves_of_a_dual_instruction_read_first() {
    check(RDNA, "", &[
        ("v_dual_mov_b32 v1, v2 :: v_dual_mov_b32 v2, v1; v_lshl_or_b32 v4, v1, 8, v2", [1, 2, 0], 0x201),
        ("v_dual_fmac_f32 v1, v2, v3 :: v_dual_add_f32 v4, v1, v1", [ONE, TWO, THREE], TWO),
        ("s_mov_b32 vcc_lo, 1; v_dual_mov_b32 v3, v0 :: v_dual_cndmask_b32 v4, v1, v3", [1, 2, 3], 3),
    ]);
}

#[test]
#[rustfmt::skip]
fn indexing_moves_the_operands_that_the_guides_list() {
    // The index is 1, and `v[2:5]` start as 1, 2, 3 and 4. `s4` ends up in `v5`.
    let cases = [
        ("DST", "v_mov_b32 v1, 1; v_writelane_b32 v2, 7, 0; v_mov_b32 v3, 1; s_mov_b32 s4, 9", [1, 7, 1, 9]),
        ("SRC0,SRC1,SRC2", "v_writelane_b32 v2, 7, 0", [7, 2, 3, 0]),
        ("SRC0", "v_readlane_b32 s4, v2, 0", [1, 2, 3, 2]),
        ("SRC0", "v_readfirstlane_b32 s4, v3", [1, 2, 3, 3]),
        ("SRC1,SRC2,DST", "v_readlane_b32 s4, v2, 0", [1, 2, 3, 1]),
        ("SRC1,SRC2,DST", "v_readfirstlane_b32 s4, v3", [1, 2, 3, 2]),
        ("SRC0", "s_set_gpr_idx_idx 3; v_readlane_b32 s4, v2, 0", [1, 2, 3, 4]),
        // An accumulator follows the destination's bit.
        ("DST", "v_dot4c_i32_i8 v2, 10, v5", [1, 42, 3, 0]),
        ("SRC2", "v_dot4c_i32_i8 v2, 10, v5", [41, 2, 3, 0]),
        ("SRC0", "v_accvgpr_write_b32 a0, 7; v_accvgpr_write_b32 a1, 8; v_accvgpr_read_b32 v2, a0", [8, 2, 3, 0]),
    ];
    let body = |operands: &str, code: &str| format!(
        "v_mov_b32 v2, 1; v_mov_b32 v3, 2; v_mov_b32 v4, 3; v_mov_b32 v5, 4; s_mov_b32 s4, 0
        s_set_gpr_idx_on 1, gpr_idx({operands}); {code}; s_set_gpr_idx_off
        v_mov_b32 v5, s4; global_store_dwordx4 v0, v[2:5], s[2:3]"
    );
    for target in CDNA {
        let code = assembly(target, &cases.map(|(operands, code, _)| body(operands, code)));
        for (index, (operands, text, expected)) in cases.into_iter().enumerate() {
            let mut result = [0; 4];
            compute_assembly(&code, index, 1, &mut result).unwrap();
            assert_eq!(result, expected, "{target}: `{text}` with {operands}");
        }
        let code = assembly(target, &[body("DST", "v_writelane_b32 v23, 7, 0"), body("DST", "v_swap_b32 v2, v3")]);
        assert_mentions(fault_of(compute_assembly(&code, 0, 1, &mut [0; 4])), &["register v24 is beyond"]);
        assert_mentions(fault_of(compute_assembly(&code, 1, 1, &mut [0; 4])), &["modifier `gpr_idx"]);
    }
}

#[test]
fn scalar_stores_and_atomics_and_skipped_vectors() {
    let body = "s_mov_b32 s4, 7; s_store_dword s4, s[2:3], 0 glc; s_mov_b32 s5, 2; s_atomic_inc s5, s[2:3], 4 glc
        s_waitcnt lgkmcnt(0); s_store_dword s5, s[2:3], 8 glc; s_atomic_dec s4, s[2:3], 12
        v_mov_b32 v1, 1; s_setvskip s4, 2; v_mov_b32 v1, 2; global_store_dword v0, v1, s[2:3] offset:16
        s_setvskip s4, 3; global_store_dword v0, v1, s[2:3] offset:20
        v_cvt_off_f32_i4 v2, 25; v_cvt_pk_u8_f32 v3, 4.0, 1, -1; global_store_dwordx2 v0, v[2:3], s[2:3] offset:24";
    let mut data = [0, 2, 0, 0, 9, 9, 0, 0];
    crate::support::run_assembly(&assembly("gfx942", &[body]), 0, 1, &mut data).unwrap();
    assert_eq!(data, [7, 0, 2, 7, 9, 1, (-7.0f32 / 16.0).to_bits(), 0xffff_04ff]);
}
