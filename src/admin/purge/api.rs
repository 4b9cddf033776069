//! `POST /purge`, and `PURGE` on the public ports.

use axum::Json;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use serde_json::json;

use super::matches;
use crate::admin::access::{self, Grant};
use crate::admin::error::{self, ApiError, parse_json, read_body};
use crate::admin::parameters::add_query;
use crate::admin::state::{Admin, Shared};
use crate::invalidate::Receipt;
use crate::policy::Host;
use crate::purge::Purge;

pub const MAX_BODY: usize = 8 << 20;
/// A count delays its purge, so one that was not asked for is made only among this many objects.
const MAX_QUICK_COUNT: u64 = 100_000;
/// Counting a file takes about as long as counting this many objects in memory.
const FILE_COST: u64 = 10;
/// The source that a `PURGE` has on the record.
const PURGE_METHOD: &str = "purge-method";

pub async fn purge(State(admin): Shared, request: Request) -> Result<Response, ApiError> {
    let (parts, body) = request.into_parts();
    let grant = access::on_admin_port(&parts, &admin.snapshot.load().config.admin)
        .map_err(|error| admin.refused("api", error))?;
    let body = read_body(body, MAX_BODY, &admin.store.budget).await?;
    let purge = if body.trim_ascii().is_empty() { Ok(Purge::default()) } else { parse_json(&body) };
    let purge = purge.and_then(|purge| {
        add_query(purge, parts.uri.query().unwrap_or_default()).map_err(ApiError::bad_request)
    });
    let purge = purge.map_err(|error| admin.refused("api", error))?;
    // The command and the page ask for this, so that they can say when a purge matched nothing.
    let is_quick = || {
        let files = admin.store.disk.as_ref().map_or(0, |disk| disk.size().0 as u64);
        admin.store.size().0 + files * FILE_COST <= MAX_QUICK_COUNT
    };
    let count = purge.count || (parts.headers.contains_key("selvedge-count-if-quick") && is_quick());
    carry_out(&admin, Purge { count, ..purge }, grant, "api").await
}

pub async fn purge_method(State(admin): Shared, request: Request) -> Result<Response, ApiError> {
    let (parts, _) = request.into_parts();
    if parts.method.as_str() != "PURGE" {
        return Err(error::no_route(parts.uri).await);
    }
    let settings = admin.snapshot.load().config.admin.clone();
    if settings.token.is_none() {
        return Err(ApiError::forbidden(
            "PURGE on a public port needs `admin.token` to be set, and sent as a bearer token",
        ));
    }
    let grant =
        access::by_token(&parts.headers, &settings).map_err(|error| admin.refused(PURGE_METHOD, error))?;
    let host = Host::of_request(&parts.uri, parts.headers.get(header::HOST), false);
    let host = host.ok_or_else(|| ApiError::bad_request("the Host header is missing or malformed"))?;
    let url =
        format!("http://{}{}", host.name(), parts.uri.path_and_query().map_or("/", |target| target.as_str()));
    carry_out(
        &admin,
        Purge { urls: vec![url], soft: parts.headers.contains_key("fastly-soft-purge"), ..Purge::default() },
        grant,
        PURGE_METHOD,
    )
    .await
}

async fn carry_out(
    admin: &Admin,
    mut purge: Purge,
    grant: Grant,
    source: &str,
) -> Result<Response, ApiError> {
    let snapshot = admin.snapshot.load_full();
    let sites = &snapshot.config.sites;
    let confined = grant != Grant::Everything;
    let is_valid_unconfined = confined && purge.resolve(sites).is_ok();
    if let Grant::Site(site) = grant {
        if purge.site.as_ref().is_some_and(|named| !named.trim().eq_ignore_ascii_case(&site)) {
            return Err(admin.refused(
                source,
                ApiError::forbidden(format!("this token may only purge the site {site:?}")),
            ));
        }
        purge.site = Some(site.to_string());
    }
    let mut order =
        admin.invalidator.understand(&purge, sites, source).map_err(|error| match is_valid_unconfined {
            true => ApiError::forbidden(format!("this token may only purge one site, and {error}")),
            false => error.into(),
        })?;
    let mut reply = json!(order.understood);
    let mut unmatched = vec![];
    if purge.count {
        let matched;
        (matched, unmatched) = matches::count(&admin.store, &purge, &order, sites).await?;
        reply["matched"] = matched.into();
        order.detail.matched = Some(matched);
    }
    if source == PURGE_METHOD {
        // Its sender gave no scheme or port, and visitors may use others than it did.
        for sent in &mut order.detail.urls {
            sent.url = order.understood.urls.first().cloned().unwrap_or_default();
        }
    }
    let status = acknowledge(admin.invalidator.apply(&order).await?, &mut reply);
    if !unmatched.is_empty() {
        reply["hints"] = json!(matches::hints(&admin.store, &purge, unmatched, sites, confined).await?);
    }
    Ok((status, Json(reply)).into_response())
}

/// Adds a receipt to a reply, and returns the reply's status.
pub fn acknowledge(receipt: Receipt, reply: &mut serde_json::Value) -> StatusCode {
    reply["id"] = receipt.id.into();
    if let Some(widened) = receipt.widened {
        reply["widened"] = widened.into();
    }
    if receipt.unconfirmed.is_empty() {
        return StatusCode::OK;
    }
    reply["unconfirmed"] = receipt.unconfirmed.into();
    StatusCode::ACCEPTED
}
