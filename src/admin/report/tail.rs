//! `GET /tail`: requests as they are answered, one line of JSON each.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::{StatusCode, Uri, header};

use crate::admin::error::ApiError;
use crate::admin::progress::PROGRESS_TYPE;
use crate::admin::state::Shared;
use crate::config::{self, Sites, values};
use crate::observe::{Filter, MAX_WATCHERS, Verdict};

/// Lines gather for this long between writes. With the size of the buffer, it bounds what a watcher can cost.
const PAUSE: Duration = Duration::from_millis(25);
const MAX_CONDITIONS: usize = 50;

pub async fn tail(State(admin): Shared, uri: Uri) -> Result<Response, ApiError> {
    let filter = filter(uri.query().unwrap_or_default(), &admin.snapshot.load().config.sites);
    let watch = admin.tail.watch(filter.map_err(ApiError::bad_request)?).ok_or_else(|| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, format!("{MAX_WATCHERS} are watching already"))
    })?;
    let lines = stream::unfold(watch, async |watch| {
        tokio::time::sleep(PAUSE).await;
        Some((Ok::<_, Infallible>(watch.lines().await), watch))
    });
    let body = Body::from_stream(lines.take_until(admin.draining.clone().cancelled_owned()));
    Ok(([(header::CONTENT_TYPE, PROGRESS_TYPE), (header::CACHE_CONTROL, "no-store")], body).into_response())
}

fn filter(query: &str, sites: &Sites) -> Result<Filter, String> {
    let mut filter = Filter::default();
    for (index, (name, value)) in form_urlencoded::parse(query.as_bytes()).enumerate() {
        // A path may have a comma in it.
        let items: Vec<_> = value.split(|mark| mark == ',' && name != "path").map(str::trim).collect();
        if index.max(items.len()) > MAX_CONDITIONS {
            return Err(format!("give at most {MAX_CONDITIONS} filters"));
        }
        for text in items.into_iter().filter(|text| !text.is_empty()) {
            add(&mut filter, &name, text, sites).map_err(|error| format!("`{name}`: {error}"))?;
        }
    }
    Ok(filter)
}

fn add(filter: &mut Filter, name: &str, text: &str, sites: &Sites) -> Result<(), String> {
    match name {
        "site" => filter.sites.push(sites.require(text)?.name.clone()),
        "path" => filter.paths.push(values::path_glob(text)?),
        "status" => filter.statuses.push(config::statuses(text, 100)?),
        "outcome" => filter.verdicts.push(values::choice(text, &Verdict::ALL.map(|one| (one.token(), one)))?),
        "client" => filter.clients.push(values::network(text)?),
        _ => return Err("there is no such filter; use site, path, status, outcome or client".into()),
    }
    Ok(())
}
