//! Cloudflare's purge API. Any zone id will do, unless it has to tell apart the sites that share a port.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use crate::admin::error::{ApiError, parse_json};
use crate::purge::Purge;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    tags: Vec<String>,
    hosts: Vec<String>,
    prefixes: Vec<String>,
    files: Vec<File>,
    purge_everything: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a URL, or an object with a url")]
enum File {
    Url(String),
    /// Its headers pick a variant, and we purge them all.
    Variant {
        url: String,
    },
}

pub async fn answer(call: &Call<'_>) -> Result<Response, ApiError> {
    let path = call.request.uri.path().trim_start_matches("/client/v4").trim_matches('/');
    let soft = match (call.request.method.as_str(), &path.split('/').collect::<Vec<_>>()[..]) {
        ("GET", ["zones"]) => {
            let mut query = form_urlencoded::parse(call.request.uri.query().unwrap_or_default().as_bytes());
            let name = query
                .find(|(key, name)| key == "name" && !name.is_empty())
                .map_or(call.site.into(), |(_, name)| name);
            // SDKs turn pages until one is empty.
            let first_page = !call
                .request
                .uri
                .query()
                .unwrap_or_default()
                .split('&')
                .any(|p| p.starts_with("page=") && p != "page=1");
            return Ok(success(
                first_page
                    .then(|| json!({ "id": call.site, "name": name, "status": "active" }))
                    .into_iter()
                    .collect(),
            ));
        }
        // The WordPress plugin asks for these before it purges, and leaves URLs out if one of them fails.
        ("GET", ["zones", id]) => {
            return Ok(success(json!({ "id": id, "name": call.site, "status": "active" })));
        }
        ("GET", ["zones", _, "pagerules" | "settings" | "dns_records"]) => return Ok(success(json!([]))),
        ("GET", ["zones", _, "settings", name]) => {
            return Ok(success(json!({ "id": name, "value": "off", "editable": false })));
        }
        ("GET", ["user", "tokens", "verify"]) => {
            return Ok(success(json!({ "id": call.site, "status": "active" })));
        }
        ("POST" | "DELETE", ["zones", _, "purge_cache"]) => false,
        ("POST", ["zones", _, "invalidate_cache"]) => true,
        _ => return Err(call.no_route()),
    };
    let Body { tags, hosts, prefixes, files, purge_everything } = parse_json(&call.body)?;
    // Cloudflare's prefixes begin with a host, whatever it looks like.
    let is_bare = |prefix: &str| {
        !prefix.contains("://")
            && prefix
                .split_once('/')
                .is_some_and(|(host, _)| host.contains('.') && host.ends_with(char::is_alphabetic))
    };
    let prefixes = prefixes
        .into_iter()
        .map(|prefix| if is_bare(&prefix) { format!("https://{prefix}") } else { prefix })
        .collect();
    let urls = files.into_iter().map(|(File::Url(url) | File::Variant { url })| url).collect();
    let (id, _) = call
        .purge(Purge { tags, hosts, prefixes, urls, all: purge_everything, soft, ..Purge::default() })
        .await?;
    let skipped = call.skipped.get().into_iter().flatten();
    let messages: Vec<_> =
        skipped.map(|cause| json!({ "code": 1400, "message": format!("skipped: {cause}") })).collect();
    Ok(Json(
        json!({ "success": true, "errors": [], "messages": messages, "result": { "id": id.to_string() } }),
    )
    .into_response())
}

pub fn refusal(error: ApiError) -> Response {
    let errors = json!([{ "code": 1000 + error.status.as_u16(), "message": error.message }]);
    (error.status, Json(json!({ "success": false, "errors": errors, "messages": [], "result": null })))
        .into_response()
}

fn success(result: Value) -> Response {
    Json(json!({ "success": true, "errors": [], "messages": [], "result": result })).into_response()
}
