//! What the emulator counts and models, as flags, text and JSON.

use ordinate::emulator::{CacheCounts, CacheModel, CacheReport, Counters};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct CacheArguments {
    /// Model the L2 caches on the emulator; may set any of dies=8,units=38,l2=4MiB,line=128,ways=16,workgroups=2
    #[arg(long, value_name = "NAME=VALUE,...", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub cache_model: Option<CacheModel>,
}

pub fn describe_cache(CacheReport { parameters, workgroups_in_flight, .. }: &CacheReport) -> String {
    format!(
        "modelled L2: dies={},units={},l2={},line={},ways={}; workgroups in flight on a die: {workgroups_in_flight}\n",
        parameters.dies, parameters.units, parameters.l2_bytes, parameters.line_bytes, parameters.ways
    )
}

/// Puts what the emulator counted and modelled in `json`, and returns it as text.
pub fn describe_figures(counters: &Counters, cache: Option<&CacheReport>, json: &mut Value) -> String {
    json["counters"] = json!(counters);
    let mut text = counters_text(counters);
    let Some(cache) = cache else { return text };
    let total = cache.total();
    json["counters"]["l2_hits"] = total.hits.into();
    json["counters"]["l2_misses"] = total.misses.into();
    json["cache_model"] = json!(cache);
    json["cache_model"]["total"] = json!(total);
    json["cache_model"]["modelled"] = true.into();

    text += &describe_cache(cache);
    let line = |place: &str, CacheCounts { hits, misses, bytes_fetched, .. }| {
        format!("modelled L2, {place}: hits: {hits}, misses: {misses}, bytes fetched: {bytes_fetched}\n")
    };
    text.extend(cache.by_die.iter().enumerate().map(|(die, &counts)| line(&format!("die {die}"), counts)));
    text + &line("total", total)
}

pub fn counters_text(counters: &ordinate::emulator::Counters) -> String {
    format!(
        "wave instructions: {}, cross-lane operations: {}, matrix operations: {}, LDS bank conflicts: {}, \
         global bytes: {}\n",
        counters.wave_instructions,
        counters.cross_lane_ops,
        counters.matrix_ops,
        counters.lds_bank_conflicts,
        counters.global_bytes
    )
}
