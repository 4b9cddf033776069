//! The conventions that Varnish's clients use. `PURGE /` has many meanings, so the headers are read
//! first, and it purges the home page only when none of them is there.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use super::call::Call;
use super::pattern::{self, Covered};
use crate::admin::error::ApiError;
use crate::purge::Purge;

const LISTS: [&str; 4] = ["xkey", "xkey-purge", "surrogate-key", "x-hashtwo"];
const SOFT_LIST: &str = "xkey-softpurge";
const PATTERNS: [&str; 6] = [
    "x-cache-tags",
    "cache-tags",
    "purge-cache-tags",
    "apiplatform-ban-regex",
    "x-magento-tags-pattern",
    "x-cache-tags-pattern",
];

pub async fn answer(call: &Call<'_>) -> Result<Response, ApiError> {
    let method = call.request.method.as_str();
    if !matches!(method, "PURGE" | "PURGEKEYS" | "PURGETAGS" | "BAN") {
        return Err(ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this port takes PURGE, PURGEKEYS, PURGETAGS and BAN",
        ));
    }
    let purge = by_tag(call, method)
        .transpose()
        .unwrap_or_else(|| by_url(call, method))
        .map_err(ApiError::bad_request)?;
    let (id, understood) = call.purge(purge).await?;
    let mut reply = json!(understood);
    reply["id"] = id.into();
    if let Some(skipped) = call.skipped.get().filter(|skipped| !skipped.is_empty()) {
        reply["skipped"] = json!(skipped);
    }
    Ok(Json(reply).into_response())
}

/// Other conditions of the same request are left out, which only widens it.
fn by_tag(call: &Call<'_>, method: &str) -> Result<Option<Purge>, String> {
    let mut purge = Purge::default();
    let mut hard = false;
    for name in LISTS.into_iter().chain(PATTERNS).chain([SOFT_LIST]) {
        let is_pattern = PATTERNS.contains(&name) && method != "PURGETAGS";
        let Some(value) = call.header(name, if is_pattern { "|" } else { "," }) else { continue };
        hard |= name != SOFT_LIST;
        purge.soft = !hard;
        if !is_pattern {
            purge.tags.extend(pattern::words(&value));
        } else if pattern::is_everything(&value) {
            purge.all = true;
        } else {
            purge.tags.extend(pattern::literals(&value).map_err(|cause| unmappable(name, &value, &cause))?);
        }
    }
    purge.all |= call.header("clear-cache", ",").is_some();
    Ok((hard || purge.soft || purge.all).then_some(purge))
}

fn by_url(call: &Call<'_>, method: &str) -> Result<Purge, String> {
    let style = call.header("x-purge-method", ",").unwrap_or_default().to_ascii_lowercase();
    if matches!(method, "PURGEKEYS" | "PURGETAGS") || style == "tags" || call.header("x-pool", ",").is_some()
    {
        return Err(format!("{method} names no tags; send xkey-purge, xkey-softpurge or X-Cache-Tags"));
    }
    let has = |name| call.header(name, ",").is_some();
    if has("x-url") || (method == "BAN" && (has("x-host") || has("x-content-type"))) {
        return by_conditions(call);
    }
    let path = call.request.uri.path();
    if method == "BAN" && matches!(call.target(), "/" | "/tags") {
        return Err("BAN names no tags; send them in Cache-Tags or X-Cache-Tags".into());
    }
    // Round brackets and a lone plus are left out, since real paths have them.
    let has_operator = call.target().contains('*')
        || path.contains(['[', '|', '^'])
        || path.contains(".+")
        || path.ends_with('$');
    let is_pattern = style == "regex" || call.target().ends_with(".*") || (method == "BAN" && has_operator);
    if !is_pattern {
        return Ok(Purge { urls: vec![call.on_host(call.target())], ..Purge::default() });
    }
    // The `?` that starts a query is a plain character to these senders. Drupal writes a wildcard as a bare star.
    let path = &call.target().replace("\\?", "?").replacen('?', "\\?", 1);
    let regex = path
        .strip_suffix('*')
        .filter(|rest| !rest.ends_with('.'))
        .map_or_else(|| format!("^{path}"), |rest| format!("^{rest}"));
    let place = pattern::place(&regex).map_err(|cause| unmappable("the path", path, &cause))?;
    Ok(at(&place, [call.on_host("")].into_iter()))
}

/// FOSHttpCache's ban, in which every condition must hold.
fn by_conditions(call: &Call<'_>) -> Result<Purge, String> {
    let condition = |name| call.header(name, "|").filter(|value| !pattern::is_everything(value));
    if let Some(value) = condition("x-content-type") {
        return Err(unmappable("X-Content-Type", &value, "nothing is purged by content type"));
    }
    let hosts = condition("x-host")
        .map(|value| pattern::literals(&value).map_err(|cause| unmappable("X-Host", &value, &cause)));
    let place = condition("x-url")
        .map(|value| pattern::place(&value).map_err(|cause| unmappable("X-Url", &value, &cause)));
    Ok(match (hosts.transpose()?, place.transpose()?) {
        (None, None) => Purge { all: true, ..Purge::default() },
        (Some(hosts), None) => Purge { hosts, ..Purge::default() },
        (None, Some(place)) => at(&place, [String::new()].into_iter()),
        (Some(hosts), Some(place)) => at(&place, hosts.into_iter().map(|host| format!("http://{host}"))),
    })
}

fn at(place: &Covered, hosts: impl Iterator<Item = String>) -> Purge {
    match place {
        Covered::Exactly(target) => {
            Purge { urls: hosts.map(|host| host + target).collect(), ..Purge::default() }
        }
        Covered::Below(prefix) => {
            Purge { prefixes: hosts.map(|host| host + prefix).collect(), ..Purge::default() }
        }
    }
}

fn unmappable(name: &str, value: &str, cause: &str) -> String {
    format!(
        "cannot map {name} {:?} onto literal tags or prefixes: {cause}",
        &value[..value.floor_char_boundary(200)]
    )
}
