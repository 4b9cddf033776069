//! What the commands print, and how they fail.

use std::io::Write;

use crate::config::ConfigError;

pub enum Failure {
    Failed(String),
    Usage(String),
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Names and values in two columns. An origin's text cannot steer the terminal.
pub fn rows(rows: Vec<(&str, String)>) -> String {
    let row = |(name, value): (&str, String)| format!("{name:<10} {}", value.replace(char::is_control, "?"));
    rows.into_iter().map(row).collect::<Vec<_>>().join("\n")
}

/// The items of a JSON list.
pub fn list(value: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    value.as_array().into_iter().flatten()
}

/// A JSON string, made safe for a terminal.
pub fn printable(text: &serde_json::Value) -> String {
    text.as_str().unwrap_or_default().replace('\t', " ").replace(char::is_control, "?")
}

/// Unlike `println!`, this does not panic when the reader has gone, as after `| head`.
pub fn say(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}

/// As `say`, on standard error.
pub fn warn(text: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "{text}").ok();
}
