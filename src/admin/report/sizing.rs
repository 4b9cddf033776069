//! `GET /sizing`: the hit ratio that other sizes of memory would give.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::admin::state::Shared;
use crate::store::sizing::FACTORS;

pub async fn sizing(State(admin): Shared) -> Json<Value> {
    let estimate = admin.store.sizing.estimate(&admin.counters, admin.clock.now());
    let memory = admin.snapshot.load().config.cache.memory;
    let point = |(factor, ratio): (f64, f64)| json!({ "memory": (memory as f64 * factor) as u64, "hit_ratio": (ratio * 1e4).round() / 1e4 });
    Json(json!({
        "curve": FACTORS.into_iter().zip(estimate.hit_ratios).map(point).collect::<Vec<_>>(),
        "memory": memory,
        "ignores_site_memory": !admin.snapshot.load().config.site_memory.is_empty(),
        "requests": estimate.requests,
        "sampled_share": estimate.sampled_share,
    }))
}
