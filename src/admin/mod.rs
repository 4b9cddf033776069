//! The admin API, and the little of it that the public ports expose.

mod access;
mod error;
pub mod internal;
mod objects;
mod parameters;
mod progress;
mod purge;
mod report;
mod state;
pub mod tools;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, delete, get, post};
use axum::{Json, Router, middleware};
use http::{Method, StatusCode, header};
use serde_json::json;

use self::error::ApiError;
pub use self::progress::PROGRESS_TYPE;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::purge::compat::pattern;
use self::purge::{api, compat, webhook};
use self::report::{cluster, history, metrics, purges, sizing, slow, stats, status, tail, top};
pub use self::state::{Admin, Changes, Peer, Unapplied};
use self::state::{Reply, Shared};
use self::tools::{audit, explain, warm};
use crate::config::CompatPort;

impl Admin {
    pub fn router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/purges", get(purges::purges))
            .route("/stats", get(stats::stats))
            .route("/history", get(history::history))
            .route("/top", get(top::top))
            .route("/slow", get(slow::slow))
            .route("/tail", get(tail::tail))
            .route("/sizing", get(sizing::sizing))
            .route("/metrics", get(metrics::metrics))
            .route("/objects", get(objects::list))
            .route("/explain", post(explain::explain))
            .route("/openapi.json", get(openapi))
            .route("/cluster", get(cluster::describe))
            .route("/cluster/members/{node}", delete(cluster::remove))
            .route("/warm", post(warm::warm))
            .route("/audit", post(audit::audit))
            .route("/reload", post(reload).get(reload))
            .route_layer(middleware::from_fn_with_state(self.clone(), access::require_admin))
            .route("/", get(status::page))
            .route("/purge", post(api::purge))
            .route("/hooks/{name}", hook())
            .route("/hooks/{name}/", hook())
            .route("/healthz", get(async || Json(json!({ "status": "ok" }))))
            .route("/readyz", get(readyz))
            .fallback(error::no_route)
            .method_not_allowed_fallback(error::wrong_method)
            .with_state(self.clone())
    }

    pub fn compat_router(self: &Arc<Self>, port: CompatPort) -> Router {
        compat::router(self, port)
    }

    pub fn public_router(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/.selvedge/readyz", get(readyz))
            .route("/.selvedge/hooks/{name}", hook())
            .route("/.selvedge/hooks/{name}/", hook())
            .fallback(api::purge_method)
            .method_not_allowed_fallback(error::wrong_method)
            .with_state(self.clone())
    }
}

/// Sanity lets people choose the method.
fn hook() -> MethodRouter<Arc<Admin>> {
    post(webhook::receive).put(webhook::receive).patch(webhook::receive).delete(webhook::receive).fallback(
        // A redirect in front of the edge turns a delivery into a GET.
        async |State(admin): Shared, method, uri| {
            admin.refused("webhook", error::wrong_method(method, uri).await)
        },
    )
}

async fn openapi() -> impl IntoResponse {
    let text = include_str!("openapi.json").replace("VERSION", env!("CARGO_PKG_VERSION"));
    ([(header::CONTENT_TYPE, "application/json")], text)
}

async fn readyz(State(admin): Shared) -> Reply {
    if admin.ready.load(SeqCst) {
        Ok(Json(json!({ "status": "ready" })))
    } else {
        Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the edge is shutting down"))
    }
}

/// A GET only says what a POST would do.
async fn reload(State(admin): Shared, method: Method) -> Reply {
    let applies = method == Method::POST;
    let changes = tokio::task::spawn_blocking(move || (admin.reload)(applies)).await?;
    let changes = changes.map_err(|error| ApiError::bad_request(format!("nothing was changed: {error}")))?;
    let mut reply = json!(changes);
    reply["status"] = if applies { "reloaded" } else { "valid" }.into();
    Ok(Json(reply))
}
