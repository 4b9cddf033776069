//! Query strings. Nothing is decoded or reordered in what the origin sees unless a setting asks.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::config::{Glob, Keying};

/// A target after `strip_query` and `sort_query`.
pub struct Rewritten {
    pub target: String,
    /// The parameters that were taken out, as they were written.
    pub stripped: String,
}

/// `None` when the target stands as it is. Requests and purges both pass through here.
pub fn rewrite(target: &str, keying: &Keying) -> Option<Rewritten> {
    if keying.strip_query.is_empty() && !keying.sort_query {
        return None;
    }
    let (path, query) = target.split_once('?')?;
    let (stripped, mut kept): (Vec<_>, Vec<_>) =
        query.split('&').partition(|p| is_named(p, &keying.strip_query));
    if keying.sort_query {
        // Stable, since the order of a repeated parameter's values may matter.
        kept.sort_by_key(|parameter| name(parameter));
    }
    let target = if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) };
    Some(Rewritten { target, stripped: stripped.join("&") })
}

pub fn has_parameter(query: &str, patterns: &[Glob]) -> bool {
    query.split('&').any(|parameter| is_named(parameter, patterns))
}

pub fn name(parameter: &str) -> Cow<'_, str> {
    percent_decode_str(parameter.split_once('=').map_or(parameter, |(name, _)| name)).decode_utf8_lossy()
}

fn is_named(parameter: &str, patterns: &[Glob]) -> bool {
    let name = name(parameter);
    patterns.iter().any(|pattern| pattern.matches(&name))
}
