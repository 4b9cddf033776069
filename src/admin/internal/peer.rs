//! The peer port. Every request is signed with the cluster's secret.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};

use crate::admin::error::{ApiError, no_route, parse_json, read_body};
use crate::admin::state::Admin;
use crate::cluster::messages::Changed;
use crate::cluster::{Cluster, peer};
use crate::policy::request::content::MAX_CONTENT;
use crate::proxy;

/// Answers a peer's message about certificates.
pub type AcmeAnswer = Arc<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

pub fn router(admin: Arc<Admin>, cluster: Arc<Cluster>, acme: AcmeAnswer) -> Router {
    Router::new().fallback(async move |request: Request| answer(&admin, &cluster, &acme, request).await)
}

async fn answer(
    admin: &Admin,
    cluster: &Arc<Cluster>,
    acme: &AcmeAnswer,
    request: Request,
) -> Result<Response, ApiError> {
    let (request, body) = request.into_parts();
    let refusal = || {
        ApiError::unauthorized("this port is for the cluster's nodes, and the signature is missing or wrong")
    };
    let signature = request
        .headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Selvedge "));
    let signature = signature.ok_or_else(refusal)?;
    // A visitor's head grows when it is written as JSON.
    let most = admin.snapshot.load().config.limits.head_size as usize * 8 + 2 * MAX_CONTENT;
    let body = read_body(body, most, &admin.store.budget).await?;
    if !cluster.dialer.signer.verifies(&[request.uri.path().as_bytes(), &body], signature) {
        return Err(refusal());
    }
    match request.uri.path() {
        peer::FETCH => {
            Ok(match proxy::answer_peer(&admin.proxy, cluster, admin.snapshot.load_full(), &body).await {
                Some(response) => response.map(axum::body::Body::new),
                None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            })
        }
        peer::CHANGED => {
            let changed: Changed = parse_json(&body)?;
            admin.invalidator.forget_durably(&changed.site, &changed.keys).await;
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        peer::COOKIE_NAMES => {
            admin.snapshot.load().origins.add_cookie_names(&parse_json(&body)?);
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        peer::ACME => Ok(acme(&body).ok_or_else(refusal)?.into_response()),
        peer::PING => Ok(StatusCode::NO_CONTENT.into_response()),
        _ => Err(no_route(request.uri).await),
    }
}
