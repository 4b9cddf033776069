//! The tags that a response carries. They are never truncated: past the limit, nothing is stored.

use http::{HeaderMap, HeaderName};
use sfv::{BareItem, List, ListEntry};

use super::fields;

pub const MAX_TAGS: usize = 20_000;

static CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");
static GROUP_INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// Lower-case tags, each ended by a line break.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tags(pub Vec<u8>);

#[derive(Clone, Copy, PartialEq)]
enum Separator {
    Comma,
    Space,
    Either,
}

impl Tags {
    /// `None` if the response has no tag field at all, which on a 304 leaves the old tags standing.
    pub fn of(response: &HeaderMap, from_rules: &[String]) -> Option<Self> {
        let mut found: Option<Vec<&[u8]>> = None;
        for (name, value) in response {
            if let Some(separator) = separator(name) {
                split(value.as_bytes(), separator, found.get_or_insert_default());
            }
        }
        let groups = strings(response, &CACHE_GROUPS);
        if groups.is_none() && found.is_none() {
            return None;
        }
        let named = groups.iter().flatten().chain(from_rules).map(String::as_bytes);
        Some(Self::from_names(found.into_iter().flatten().chain(named)))
    }

    pub fn from_names<'a>(names: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut names: Vec<_> =
            names.into_iter().map(<[u8]>::trim_ascii).filter(|name| !name.is_empty()).collect();
        names.sort_unstable();
        names.dedup();
        Self(
            names
                .into_iter()
                .flat_map(|name| name.iter().map(u8::to_ascii_lowercase).chain([b'\n']))
                .collect(),
        )
    }
}

pub fn each(tags: &[u8]) -> impl Iterator<Item = &[u8]> {
    tags.split(|&byte| byte == b'\n').filter(|tag| !tag.is_empty())
}

/// Whether a field carries tags that clients are not shown.
pub fn is_tag_field(name: &HeaderName) -> bool {
    separator(name).is_some()
}

/// The groups that a response to an unsafe request invalidates (RFC 9875, 3).
pub fn invalidated_groups(response: &HeaderMap) -> Vec<String> {
    strings(response, &GROUP_INVALIDATION).unwrap_or_default()
}

fn separator(name: &HeaderName) -> Option<Separator> {
    match name.as_str() {
        "cache-tag" | "x-magento-tags" => Some(Separator::Comma),
        "surrogate-key" | "purge-cache-tags" => Some(Separator::Space),
        "xkey" | "cache-tags" | "x-cache-tags" => Some(Separator::Either),
        _ => None,
    }
}

/// Where senders disagree on the separator, both readings are kept: an extra tag purges too much,
/// which is safe, and a missing one does not purge at all.
fn split<'a>(value: &'a [u8], separator: Separator, tags: &mut Vec<&'a [u8]>) {
    let by_comma = |text: &'a [u8]| text.split(|&byte| byte == b',');
    if separator == Separator::Comma || (separator == Separator::Either && value.contains(&b',')) {
        tags.extend(by_comma(value));
    }
    for word in value.split(u8::is_ascii_whitespace).filter(|_| separator != Separator::Comma) {
        if separator == Separator::Space {
            tags.push(word.strip_suffix(b",").unwrap_or(word));
        }
        tags.extend(by_comma(word));
    }
}

fn strings(headers: &HeaderMap, name: &HeaderName) -> Option<Vec<String>> {
    let list: List = sfv::Parser::new(&fields::joined(headers, name, b", ")?).parse().ok()?;
    let string = |entry: ListEntry| match entry {
        ListEntry::Item(sfv::Item { bare_item: BareItem::String(text), .. }) => {
            Some(text.as_str().to_owned())
        }
        ListEntry::Item(sfv::Item { bare_item: BareItem::Token(text), .. }) => Some(text.as_str().to_owned()),
        _ => None,
    };
    Some(list.into_iter().filter_map(string).collect())
}
