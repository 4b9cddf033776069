//! Other caches' purge protocols, on ports of their own. Each request purges one site. Several of their
//! clients never read the answer, so whatever is refused is also logged and shown in `GET /purges`.

mod call;
mod choose;
mod cloudflare;
mod fastly;
pub mod pattern;
mod varnish;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;

use self::call::Call;
use super::api::MAX_BODY;
use crate::admin::error::{ApiError, read_body};
use crate::admin::state::Admin;
use crate::config::{CompatPort, Dialect};

pub fn router(admin: &Arc<Admin>, port: CompatPort) -> Router {
    let admin = admin.clone();
    Router::new().fallback(async move |request: Request| answer(&admin, port, request).await)
}

async fn answer(admin: &Admin, port: CompatPort, request: Request) -> Response {
    let snapshot = admin.snapshot.load_full();
    let (request, body) = request.into_parts();
    let entries: Vec<_> = snapshot.config.compat.iter().filter(|entry| entry.port == port).collect();
    let Some((first, others)) = entries.split_first() else {
        return ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "a reload has closed this port")
            .into_response();
    };
    let (settings, verdict) = match choose::choose((first, others), &request, &snapshot.config.sites) {
        Ok(entry) => (entry, Ok(())),
        Err((entry, error)) => (entry, Err(error)),
    };
    let (source, refusal): (_, fn(ApiError) -> Response) = match settings.dialect {
        Dialect::Varnish => ("varnish", IntoResponse::into_response),
        Dialect::Fastly => ("fastly", fastly::refusal),
        Dialect::Cloudflare => ("cloudflare", cloudflare::refusal),
    };
    let answered = async {
        verdict?;
        let body = read_body(body, MAX_BODY, &admin.store.budget).await?;
        let call = Call {
            admin,
            sites: &snapshot.config.sites,
            site: &settings.site,
            source,
            request,
            body,
            unconfirmed: Default::default(),
            skipped: Default::default(),
        };
        let mut response = match settings.dialect {
            Dialect::Varnish => varnish::answer(&call).await,
            Dialect::Fastly => fastly::answer(&call).await,
            Dialect::Cloudflare => cloudflare::answer(&call).await,
        }?;
        if let Some(nodes) = call.unconfirmed.get().filter(|nodes| !nodes.is_empty()) {
            *response.status_mut() = StatusCode::ACCEPTED;
            response
                .headers_mut()
                .insert("selvedge-unconfirmed", crate::policy::headers::fields::text_value(nodes.join(", ")));
        }
        Ok::<_, ApiError>(response)
    };
    answered.await.unwrap_or_else(|error| refusal(admin.refused(source, error)))
}
