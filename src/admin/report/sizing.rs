//! `GET /sizing`: the hit ratio that other sizes of memory would give.

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};

use crate::admin::state::Shared;
use crate::store::sizing::{Advice, FACTORS};

pub async fn sizing(State(admin): Shared) -> Json<Value> {
    let estimate = admin.store.sizing.estimate(&admin.counters, admin.clock.now());
    let memory = admin.snapshot.load().config.cache.memory;
    let point = |size: usize| {
        let hit_ratio = (estimate.hit_ratios[size] * 1e4).round() / 1e4;
        json!({ "memory": (memory as f64 * FACTORS[size]) as u64, "hit_ratio": hit_ratio })
    };
    let advice = match estimate.advice() {
        Advice::TooEarly => json!({ "verdict": "too-early" }),
        Advice::Raise { size, may_gain_more } => {
            json!({ "verdict": "raise", "point": point(size), "may_gain_more": may_gain_more })
        }
        Advice::Enough { size } => json!({ "verdict": "enough", "point": point(size) }),
    };
    Json(json!({
        "advice": advice,
        "curve": (0..FACTORS.len()).map(point).collect::<Vec<_>>(),
        "memory": memory,
        "ignores_site_memory": !admin.snapshot.load().config.site_memory.is_empty(),
        "requests": estimate.requests,
        "sampled_share": estimate.sampled_share,
    }))
}
