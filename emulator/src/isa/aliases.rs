//! GFX11 and GFX12 renamed many instructions. The tables know each by its GFX9 name.

/// Parts of a mnemonic, each with what GFX9 has in its place. They apply in order.
const RENAMED: &[(&str, &str)] = &[
    ("v_dual_", "v_"),
    ("_nc_", "_"),
    ("s_add_co_ci_", "s_addc_"),
    ("s_sub_co_ci_", "s_subb_"),
    ("s_add_co_", "s_add_"),
    ("s_sub_co_", "s_sub_"),
    ("s_addk_co_", "s_addk_"),
    ("_not0_", "n1_"),
    ("_not1_", "n2_"),
    ("s_ctz_", "s_ff1_"),
    ("s_clz_i32_u", "s_flbit_i32_b"),
    ("s_cls_", "s_flbit_"),
    ("v_add_co_ci_", "v_addc_co_"),
    ("v_sub_co_ci_", "v_subb_co_"),
    ("v_subrev_co_ci_", "v_subbrev_co_"),
    ("v_mad_co_", "v_mad_"),
    ("v_clz_i32_", "v_ffbh_"),
    ("v_ctz_i32_", "v_ffbl_"),
    ("v_cls_", "v_ffbh_"),
    ("_cvt_floor_", "_cvt_flr_"),
    ("_cvt_nearest_", "_cvt_rpi_"),
    ("_pk_rtz_", "_pkrtz_"),
    ("_dot2acc_", "_dot2c_"),
    ("_2addr_stride64_", "2st64_"),
    ("_2addr_", "2_"),
    ("ds_load", "ds_read"),
    ("ds_store_", "ds_write_"),
    ("ds_store2", "ds_write2"),
];

/// The GFX9 name of an instruction, without the suffix that names its encoding.
pub(super) fn canonical(mnemonic: &str) -> String {
    let suffixes = ["_dpp", "_sdwa", "_e32", "_e64"];
    let stem = suffixes.iter().fold(mnemonic, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    RENAMED
        .iter()
        .fold(stem.to_owned(), |name, (new, old)| if name.contains(new) { name.replacen(new, old, 1) } else { name })
}
