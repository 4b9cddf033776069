//! The templates of webhooks and `find_tags`: text with JSONPath (RFC 9535) placeholders, such as `post-{$.post.id}`.

use serde_json::Value;
use serde_json_path::JsonPath;

use crate::config::read::table::Parsed;
use crate::config::read::values;

/// Placeholders that each name a list multiply; past this, nothing is made.
const MAX_RESULTS: usize = 100_000;
const MAX_RESULT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Template {
    pub text: String,
    /// Each placeholder with the text before it.
    parts: Vec<(String, JsonPath)>,
    ending: String,
    is_url: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unexpanded {
    #[error("the payload has no such field")]
    Missing,
    #[error("it gives more than {MAX_RESULTS} results or 32 MiB")]
    TooMany,
}

impl Template {
    pub fn has_placeholder(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn parse(text: &str) -> Parsed<Self> {
        let mut parts = vec![];
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            let (path, after) =
                after.split_once('}').ok_or_else(|| format!("{text:?} has a {{ without its }}"))?;
            let path = JsonPath::parse(path.trim())
                .map_err(|error| format!("{{{path}}} is not a JSONPath such as {{$.post.id}}: {error}"))?;
            parts.push((before.to_owned(), path));
            rest = after;
        }
        if text.is_empty() {
            return Err("the template is empty".into());
        }
        Ok(Self { text: text.to_owned(), parts, ending: rest.to_owned(), is_url: false })
    }

    /// As `parse`, for a template that must give a URL or a path.
    pub fn parse_url(text: &str) -> Parsed<Self> {
        let plausible = text.starts_with(['/', '{'])
            || text.split('/').next().is_some_and(|host| host.contains(['.', ':']));
        if plausible {
            Ok(Self { is_url: true, ..Self::parse(text)? })
        } else {
            Err(format!(r#"{text:?} is not a URL or a path, such as "/posts/{{$.slug}}""#))
        }
    }

    /// As `parse_url`, and it may also give a last segment, as `*/{$.slug}` does.
    pub fn parse_link(text: &str) -> Parsed<Self> {
        if text.starts_with("*/") {
            Ok(Self { is_url: true, ..Self::parse(text)? })
        } else {
            Self::parse_url(text)
        }
    }

    /// One text for each combination of the values that the placeholders find.
    pub fn expand(&self, payload: &Value) -> Result<Vec<String>, Unexpanded> {
        let mut results = vec![String::new()];
        let mut literal_text = String::new();
        for (before, path) in &self.parts {
            literal_text.push_str(before);
            let found = path.query(payload).all();
            let items = found
                .into_iter()
                .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            let mut values: Vec<_> = items.filter_map(text_of).collect();
            // Before the template's path begins, a value is a URL or a path of its own.
            if self.is_url && literal_text.rsplit("://").next().is_some_and(|rest| rest.contains('/')) {
                values = values.iter().flat_map(|value| spellings_in_url(value)).collect();
            }
            if values.is_empty() {
                return Err(Unexpanded::Missing);
            }
            let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
            let size = bytes(&results)
                .saturating_mul(values.len())
                .saturating_add(bytes(&values).saturating_mul(results.len()));
            if results.len().saturating_mul(values.len()) > MAX_RESULTS || size > MAX_RESULT_BYTES {
                return Err(Unexpanded::TooMany);
            }
            let joined = |start: &String, value: &String| {
                // Some systems store a slug with its leading slash.
                let value =
                    if before.ends_with('/') { value.strip_prefix('/').unwrap_or(value) } else { value };
                format!("{start}{before}{value}")
            };
            results =
                results.iter().flat_map(|start| values.iter().map(|value| joined(start, value))).collect();
        }
        Ok(results.into_iter().map(|start| start + &self.ending).collect())
    }
}

/// A value stands for itself. One that looks percent-encoded may be either, so it gets both spellings.
fn spellings_in_url(value: &str) -> Vec<String> {
    let mut spellings = vec![values::as_literal(value)];
    if percent_encoding::percent_decode_str(value).ne(value.bytes()) {
        spellings.push(values::as_literal(&value.replace('%', "%25")));
    }
    spellings
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
