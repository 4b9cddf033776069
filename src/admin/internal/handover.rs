//! Takes the purges that reach an earlier process after it has handed over. Only the relay leads here.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;

use crate::admin::state::{Admin, Shared};
use crate::invalidate::Receipt;

/// Far above the largest purge that any route takes.
const MAX_BODY: usize = 256 << 20;

impl Admin {
    pub fn handover_router(self: &Arc<Self>) -> Router {
        Router::new().route("/", post(take)).layer(DefaultBodyLimit::max(MAX_BODY)).with_state(self.clone())
    }
}

async fn take(State(admin): Shared, body: Bytes) -> Json<Result<Receipt, String>> {
    Json(match serde_json::from_slice(&body) {
        Ok(handed) => admin.invalidator.take_over(handed).await,
        Err(error) => Err(format!("the process that took over cannot read it ({error})")),
    })
}
