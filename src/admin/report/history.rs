//! `GET /history`: the figures behind the status page's charts.

use axum::Json;
use http::Uri;
use serde_json::json;

use super::scope::{Scope, parameter};
use crate::admin::error::ApiError;
use crate::admin::state::Reply;
use crate::config::values;
use crate::observe::SPANS;

pub async fn history(scope: Scope, uri: Uri) -> Reply {
    let position = |text: String| {
        let length = values::duration(&text).ok();
        let found = SPANS.iter().position(|span| Some(span.length) == length);
        found.ok_or_else(|| ApiError::bad_request(format!("`span`: {text:?} is not 5m, 1h or 24h")))
    };
    let span = parameter(&uri, "span").map_or(Ok(0), position)?;
    let timeline = scope.timeline();
    let started = scope.admin.started.0;
    let now = scope.admin.clock.now();
    let steps = timeline.steps(span, started, now).into_iter().map(|(start, activity)| {
        let mut step = json!(activity);
        step["time"] = start.rfc3339().to_string().into();
        step
    });
    Ok(Json(json!({
        "now": now.rfc3339().to_string(),
        "span_seconds": SPANS[span].length.as_secs(),
        "step_seconds": SPANS[span].step.as_secs(),
        "steps": steps.collect::<Vec<_>>(),
    })))
}
