//! Follows a route that answers with a line for each step, and draws a bar if a person is watching.

use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::client::Client;
use super::output::{Failure, printable};
use crate::admin::PROGRESS_TYPE;

/// Sends `order` to `path`, and returns the last step, which `is_last` must recognise.
pub async fn follow(
    client: &Client,
    path: &str,
    order: Value,
    is_last: impl Fn(&Value) -> bool,
) -> Result<Value, Failure> {
    let mut response = client.send(path, Some(order), PROGRESS_TYPE).await?;
    if response.headers().get(http::header::CONTENT_TYPE).is_none_or(|kind| kind != PROGRESS_TYPE) {
        let mistake = Failure::Failed("that is not the admin API; check --admin".into());
        return client.read(response).await.and(Err(mistake));
    }
    let style = ProgressStyle::with_template("{bar:30} {pos} of {len} URLs, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (mut pending, mut last) = (vec![], Value::Null);
    while let Some(Ok(frame)) = response.frame().await {
        pending.extend_from_slice(&frame.into_data().unwrap_or_default());
        while let Some(end) = memchr::memchr(b'\n', &pending) {
            last = serde_json::from_slice(pending.drain(..=end).as_slice()).unwrap_or_default();
            bar.set_length(last["total"].as_u64().unwrap_or(0));
            bar.set_position(last["done"].as_u64().unwrap_or(0));
        }
    }
    bar.finish_and_clear();
    if last.is_null() || !is_last(&last) {
        return Err(Failure::Failed("the edge hung up before it had finished".into()));
    }
    Ok(last)
}

/// A line for each URL that went wrong.
pub fn problems(last: &Value) -> String {
    let problems = last["problems"].as_array().into_iter().flatten();
    problems
        .map(|problem| format!("{}: {}\n", printable(&problem["url"]), printable(&problem["cause"])))
        .collect()
}
