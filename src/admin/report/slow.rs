//! `GET /slow`: the slowest recent requests, and where their time went.

use axum::Json;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::observe::{SLOW_THRESHOLD, SLOW_WINDOW};

pub async fn slow(scope: Scope) -> Json<Value> {
    Json(json!({
        "window_seconds": SLOW_WINDOW.as_secs(),
        "threshold_ms": SLOW_THRESHOLD.as_millis() as u64,
        "requests": scope.admin.slow.list(scope.name(), scope.admin.clock.now()),
    }))
}
