//! Follows a route that answers with a line for each step, and draws a bar if a person is watching.

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;

use super::client::Client;
use super::lines::Lines;
use super::output::{Failure, printable};

/// Sends `order` to `path`, and returns the last step, which `is_last` must recognise.
pub async fn follow(
    client: &Client,
    path: &str,
    order: Value,
    is_last: impl Fn(&Value) -> bool,
) -> Result<Value, Failure> {
    let mut lines = Lines::ask(client, path, Some(order)).await?;
    let style = ProgressStyle::with_template("{bar:30} {pos} of {len} URLs, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut last = Value::Null;
    while let Some(step) = lines.next().await {
        bar.set_length(step["total"].as_u64().unwrap_or(0));
        bar.set_position(step["done"].as_u64().unwrap_or(0));
        last = step;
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
