//! Fastly's purge API. Any service id will do, unless it has to tell apart the sites that share a port.

use axum::Json;
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::call::Call;
use crate::admin::error::{ApiError, parse_json};
use crate::purge::Purge;

#[derive(serde::Deserialize)]
struct Keys {
    surrogate_keys: Vec<String>,
}

pub async fn answer(call: &Call<'_>) -> Result<Response, ApiError> {
    let blank = Purge { soft: call.request.headers.contains_key("fastly-soft-purge"), ..Purge::default() };
    // A key or URL keeps its slashes and its `?`, so it is all the rest of the target.
    let purge = match (call.request.method.as_str(), &call.target().splitn(5, '/').collect::<Vec<_>>()[1..]) {
        // The WordPress plugin sends no purge unless this succeeds.
        ("GET", ["service", id] | ["service", id, "details"]) => {
            return Ok(Json(json!({ "id": id, "name": call.site })).into_response());
        }
        ("POST", ["service", _, "purge_all"]) => Purge { all: true, ..Purge::default() },
        ("POST", ["service", _, "purge"]) => return purge_keys(call, blank).await,
        // One SDK escapes the key and another does not.
        ("POST", ["service", _, "purge", key]) => Purge { tags: vec![decoded(key), (*key).into()], ..blank },
        ("POST", ["purge", ..]) => {
            let url = &call.target()["/purge".len()..].trim_start_matches('/');
            let url = if url.contains('/') { (*url).to_owned() } else { decoded(url) };
            Purge {
                urls: vec![if url.starts_with("http://") || url.starts_with("https://") {
                    url
                } else {
                    format!("http://{url}")
                }],
                ..blank
            }
        }
        ("PURGE", _) => Purge { urls: vec![call.on_host(call.target())], ..blank },
        _ => return Err(call.no_route()),
    };
    Ok(Json(json!({ "status": "ok", "id": call.purge(purge).await?.0.to_string() })).into_response())
}

pub fn refusal(error: ApiError) -> Response {
    (error.status, Json(json!({ "msg": error.message }))).into_response()
}

async fn purge_keys(call: &Call<'_>, blank: Purge) -> Result<Response, ApiError> {
    let mut keys: Vec<_> =
        call.header("surrogate-key", " ").unwrap_or_default().split_whitespace().map(String::from).collect();
    if keys.is_empty() {
        keys = parse_json::<Keys>(&call.body)?.surrogate_keys;
    }
    let id = call.purge(Purge { tags: keys.clone(), ..blank }).await?.0.to_string();
    Ok(Json(keys.into_iter().map(|key| (key, id.clone())).collect::<Value>()).into_response())
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
