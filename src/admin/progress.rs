//! What the routes that work through many URLs share: a steady pace, and an answer that can show progress.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use http::{HeaderMap, header};
use serde::Serialize;
use tokio::time::{Interval, MissedTickBehavior};

use super::error::ApiError;

pub const PROGRESS_TYPE: &str = "application/x-ndjson";
pub const MAX_PROBLEMS: usize = 100;

#[derive(Clone, Serialize)]
pub struct Problem {
    pub url: String,
    pub cause: String,
}

/// Ticks `rate` times a second.
pub fn pace(rate: f64) -> Result<Interval, ApiError> {
    if !(0.001..=1e6).contains(&rate) {
        return Err(ApiError::bad_request("`rate` is requests a second, from 0.001 to 1000000"));
    }
    let mut pace = tokio::time::interval(Duration::from_secs_f64(1.0 / rate));
    // Time lost to a slow origin is not made up with a burst.
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Ok(pace)
}

/// A line for each step if the caller accepts that, and otherwise the last step alone.
pub async fn answer<T: Serialize + Default + Send>(
    request: &HeaderMap,
    steps: impl Stream<Item = T> + Send + 'static,
) -> Response {
    if request.get(header::ACCEPT).is_none_or(|accept| accept != PROGRESS_TYPE) {
        return Json(steps.fold(T::default(), async |_, step| step).await).into_response();
    }
    let lines = steps.map(|step| serde_json::to_string(&step).map(|line| line + "\n"));
    ([(header::CONTENT_TYPE, PROGRESS_TYPE)], Body::from_stream(lines)).into_response()
}
