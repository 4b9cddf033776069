//! The admin API, and the little of it that the public ports expose.

mod access;
mod error;
mod purge;
mod stats;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use http::StatusCode;
use serde_json::{Value, json};

use self::error::ApiError;
use crate::cache::Cache;
use crate::config::ConfigError;

pub struct Admin {
    pub cache: Arc<Cache>,
    pub ready: AtomicBool,
    pub started: Instant,
    /// Reads the file again, and names the changed settings that need a restart. It blocks.
    pub reload: Box<dyn Fn() -> Result<Vec<&'static str>, ConfigError> + Send + Sync>,
}

/// Who sent a request; the server puts it in the request's extensions.
#[derive(Clone, Copy)]
pub struct Peer(pub IpAddr);

type Shared = State<Arc<Admin>>;
type Reply = Result<Json<Value>, ApiError>;

impl Admin {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/purges", get(purge::recent))
            .route("/stats", get(stats::stats))
            .route("/reload", post(reload))
            .route_layer(middleware::from_fn_with_state(self.clone(), access::require_admin))
            .route("/purge", post(purge::purge))
            .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
            .route("/readyz", get(readyz))
            .fallback(error::no_route)
            .method_not_allowed_fallback(error::wrong_method)
            .with_state(self.clone())
    }

    pub fn public_router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/.selvedge/readyz", get(readyz))
            .fallback(purge::purge_method)
            .method_not_allowed_fallback(error::wrong_method)
            .with_state(self.clone())
    }
}

async fn readyz(State(admin): Shared) -> Reply {
    if admin.ready.load(SeqCst) {
        Ok(Json(json!({ "status": "ready" })))
    } else {
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the edge is shutting down"))
    }
}

async fn reload(State(admin): Shared) -> Reply {
    let reloaded = tokio::task::spawn_blocking(move || (admin.reload)()).await?;
    let needs_restart =
        reloaded.map_err(|error| ApiError::bad_request(format!("nothing was changed: {error}")))?;
    Ok(Json(json!({ "status": "reloaded", "needs_restart": needs_restart })))
}
