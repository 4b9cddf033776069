//! A purge as its sender wrote it, and how it is understood under a configuration.

use serde::{Deserialize, Deserializer, Serialize};

use super::place::{self, Place, scope_of};
use super::{Scope, Selection, Selector, What};
use crate::config::Sites;

const MAX_SELECTORS: usize = 100_000;
const MAX_SELECTOR_LENGTH: usize = 64 << 10;

/// What to purge. Everything that any field selects is purged.
///
/// ```
/// let mut purge = selvedge::Purge::default();
/// purge.tags.push("article-7".into());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Purge {
    /// Matched whole, without regard to ASCII case.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Full URLs or bare paths. One without a query covers that path under any query.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub urls: Vec<String>,
    /// The starts of full URLs or of bare paths.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub prefixes: Vec<String>,
    /// Everything stored for these hosts.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Full URLs or bare paths. It covers the pages that link to them, where `track_links` is set.
    #[serde(deserialize_with = "texts", skip_serializing_if = "Vec::is_empty")]
    pub links_to: Vec<String>,
    /// Everything.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// Limits the purge to the site of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    /// Marks copies stale instead of removing them.
    pub soft: bool,
    /// Asks the admin API how many objects it covers.
    #[serde(skip_serializing)]
    pub(crate) count: bool,
}

/// Why a purge was refused, or is not fully in force.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PurgeError {
    /// It selects nothing, or names a host or site that is not served. Nothing was purged.
    #[error("{0}")]
    Invalid(String),
    /// It is in force here and now, but might not hold after a restart, or has not reached the
    /// cluster's log. It is safe to send again.
    #[error("the purge is in force on this node, but {0}")]
    Incomplete(String),
    /// It is in the cluster's log, but these nodes have not confirmed it.
    #[error("the purge is in force, but not confirmed by {}", .0.join(", "))]
    Unconfirmed(Vec<String>),
}

impl Purge {
    pub(crate) fn lists(&self) -> [&Vec<String>; 5] {
        [&self.tags, &self.urls, &self.prefixes, &self.hosts, &self.links_to]
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.all && self.lists().iter().all(|list| list.is_empty())
    }

    pub(crate) fn is_too_large(&self) -> bool {
        self.lists().map(Vec::len).iter().sum::<usize>() > MAX_SELECTORS
    }

    /// The selectors, and the purge as understood.
    pub(crate) fn resolve(&self, sites: &Sites) -> Result<(Selection, Self), PurgeError> {
        self.try_resolve(sites).map_err(PurgeError::Invalid)
    }

    /// Takes out each URL, prefix, host or tag that would be refused, and says why. It is for senders that send
    /// many at once and never try again, where one stray must not cost the rest.
    pub(crate) fn remove_strays(&mut self, sites: &Sites) -> Vec<String> {
        let blank = Self { site: self.site.clone(), ..Self::default() };
        let mut causes = vec![];
        type Field = fn(&mut Purge) -> &mut Vec<String>;
        let fields: [Field; 5] =
            [|p| &mut p.tags, |p| &mut p.urls, |p| &mut p.prefixes, |p| &mut p.hosts, |p| &mut p.links_to];
        for field in fields {
            field(self).retain(|text| {
                let mut alone = blank.clone();
                field(&mut alone).push(text.clone());
                !text.trim().is_empty()
                    && alone.try_resolve(sites).map_err(|cause| causes.push(cause)).is_ok()
            });
        }
        causes
    }

    fn try_resolve(&self, sites: &Sites) -> Result<(Selection, Self), String> {
        self.check_size()?;
        let site = self.site.as_deref().map(|name| sites.require(name.trim())).transpose()?;
        let mut selectors = vec![];
        let mut select = |scope, what| selectors.push(Selector { scope, what });
        let mut understood = Self {
            all: self.all,
            soft: self.soft,
            site: site.map(|s| s.name.to_string()),
            ..Self::default()
        };
        if self.all {
            select(scope_of(site), What::All);
        }
        for tag in filled(&self.tags).map(str::to_ascii_lowercase) {
            select(scope_of(site), What::Tag(tag.clone()));
            understood.tags.push(tag);
        }
        for text in filled(&self.hosts) {
            let host = place::host(text, site, sites)?;
            select(Scope::Host(host.clone()), What::All);
            understood.hosts.push(host);
        }
        for text in filled(&self.urls) {
            let place = Place::of_url(text, site, sites)?;
            place.selected.into_iter().for_each(|what| select(place.scope.clone(), what));
            understood.urls.push(place.shown);
        }
        for text in filled(&self.prefixes) {
            let place = Place::of_prefix(text, site, sites)?;
            place.selected.into_iter().for_each(|what| select(place.scope.clone(), what));
            understood.prefixes.push(place.shown);
        }
        for text in filled(&self.links_to) {
            let place = Place::of_link(text, site, sites)?;
            place.selected.into_iter().for_each(|what| select(place.scope.clone(), what));
            understood.links_to.push(place.shown);
        }
        if selectors.is_empty() {
            return Err(
                "the purge selects nothing; give tags, urls, prefixes, hosts, links_to, or all".into()
            );
        }
        selectors.sort();
        selectors.dedup();
        Ok((Selection { selectors, soft: self.soft }, understood))
    }

    fn check_size(&self) -> Result<(), String> {
        let all = || self.lists().into_iter().flatten();
        if self.is_too_large() {
            Err(format!("a purge may name at most {MAX_SELECTORS} tags, URLs, prefixes and hosts"))
        } else if all().any(|text| text.len() > MAX_SELECTOR_LENGTH) {
            Err(format!("a tag or URL may be at most {MAX_SELECTOR_LENGTH} bytes long"))
        } else if let Some(text) = all().find(|text| text.trim().contains(['\n', '\r'])) {
            Err(format!("{text:?} holds a line break; give each tag or URL as an item of its own"))
        } else {
            Ok(())
        }
    }
}

fn filled(texts: &[String]) -> impl Iterator<Item = &str> {
    texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty())
}

/// A list of strings or numbers, or just one.
fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    use serde_json::Value;
    let text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(serde::de::Error::custom("tags, urls, prefixes, hosts and links_to are lists of strings")),
    };
    match Value::deserialize(input)? {
        Value::Null => Ok(vec![]),
        Value::Array(items) => items.into_iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}
