//! Query strings. Nothing is decoded or reordered in what the origin sees unless a setting asks.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::config::{Glob, Keying};

/// What advertising, mail and social networks add to a link to count its clicks. No page depends on one.
const CLICK_IDS: [&str; 22] = [
    "_ga",
    "_gl",
    "_hsenc",
    "_hsmi",
    "_kx",
    "dclid",
    "gad_campaignid",
    "gad_source",
    "gbraid",
    "gclsrc",
    "igshid",
    "li_fat_id",
    "mc_cid",
    "mc_eid",
    "mkt_tok",
    "msclkid",
    "rdt_cid",
    "srsltid",
    "ttclid",
    "twclid",
    "wbraid",
    "yclid",
];

/// A target after `strip_query` and `sort_query`.
pub struct Rewritten {
    pub target: String,
    /// The parameters that were taken out, as they were written.
    pub stripped: String,
}

/// `None` when the target stands as it is. Requests and purges both pass through here.
pub fn rewrite(target: &str, keying: &Keying) -> Option<Rewritten> {
    if keying.strip_query.is_empty() && !keying.sort_query && !keying.strip_click_ids {
        return None;
    }
    let (path, query) = target.split_once('?')?;
    let is_stripped = |parameter: &&str| {
        is_named(parameter, &keying.strip_query)
            || (keying.strip_click_ids && CLICK_IDS.contains(&&*name(parameter)))
    };
    let (stripped, mut kept): (Vec<_>, Vec<_>) = query.split('&').partition(is_stripped);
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
