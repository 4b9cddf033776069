//! A purge as its sender wrote it, and how it is understood under a configuration.

use serde::{Deserialize, Deserializer, Serialize};

use super::{Scope, Selection, Selector, What};
use crate::config::{Site, Sites, values};
use crate::policy::{Host, query};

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

/// A URL or prefix, taken apart.
struct Place<'a> {
    scope: Scope,
    /// The sites that could hold it.
    sites: &'a [Site],
    target: String,
    /// As shown to the sender.
    host: String,
}

impl Purge {
    pub(crate) fn is_empty(&self) -> bool {
        !self.all && [&self.tags, &self.urls, &self.prefixes, &self.hosts].iter().all(|list| list.is_empty())
    }

    /// The selectors, and the purge as understood.
    pub(crate) fn resolve(&self, sites: &Sites) -> Result<(Selection, Self), PurgeError> {
        self.try_resolve(sites).map_err(PurgeError::Invalid)
    }

    fn try_resolve(&self, sites: &Sites) -> Result<(Selection, Self), String> {
        self.check_size()?;
        let site = self.site.as_deref().map(str::trim).map(|name| {
            sites
                .named(name)
                .ok_or_else(|| format!("no site is named {name:?}; the sites are {}", sites.names()))
        });
        let site = site.transpose()?;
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
            let host = match split_url(text)? {
                (Some(host), target) if target == "/" => host,
                _ => return Err(format!("{text:?} is not a host name")),
            };
            site_serving(&host, site, sites)?;
            select(Scope::Host(host.clone()), What::All);
            understood.hosts.push(host);
        }
        for text in filled(&self.urls) {
            let place = Place::parse(text, site, sites)?;
            for target in place.spellings(sites) {
                select(
                    place.scope.clone(),
                    if target.contains('?') { What::Target(target) } else { What::Path(target) },
                );
            }
            understood.urls.push(place.host + &place.target);
        }
        for text in filled(&self.prefixes) {
            // `/blog/*` is how people write a prefix, and dropping the star only widens it.
            let place = Place::parse(
                text.strip_suffix('*').filter(|rest| !rest.is_empty()).unwrap_or(text),
                site,
                sites,
            )?;
            for target in place.spellings(sites) {
                select(place.scope.clone(), What::Prefix(target));
            }
            understood.prefixes.push(place.host + &place.target);
        }
        if selectors.is_empty() {
            return Err("the purge selects nothing; give tags, urls, prefixes, hosts, or all".into());
        }
        selectors.sort();
        selectors.dedup();
        Ok((Selection { selectors, soft: self.soft }, understood))
    }

    fn check_size(&self) -> Result<(), String> {
        let all = || [&self.tags, &self.urls, &self.prefixes, &self.hosts].into_iter().flatten();
        if all().count() > MAX_SELECTORS {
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

impl<'a> Place<'a> {
    fn parse(text: &str, site: Option<&'a Site>, sites: &'a Sites) -> Result<Self, String> {
        let (host, target) = split_url(text)?;
        let site = match &host {
            Some(host) => Some(site_serving(host, site, sites)?),
            None => site,
        };
        // A site without `hosts` is reached by any name, and the sender may know it by another.
        let host = if site.is_some_and(|site| !site.hosts.is_empty()) { host } else { None };
        Ok(Self {
            scope: host.clone().map_or_else(|| scope_of(site), Scope::Host),
            sites: site.map_or(&sites.all, std::slice::from_ref),
            target,
            host: host.unwrap_or_default(),
        })
    }

    /// The target as written, and as each site's requests for it would be keyed.
    fn spellings(&self, sites: &Sites) -> Vec<String> {
        let path = self.target.split('?').next().unwrap_or_default();
        let keyed = self
            .sites
            .iter()
            .filter_map(|site| query::rewrite(&self.target, &sites.route_for(site, path).keying));
        keyed.map(|rewritten| rewritten.target).chain([self.target.clone()]).collect()
    }
}

/// Reads a JSON object as people send it.
pub(crate) fn parse_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(body).map_err(|_| "the body is not UTF-8 text")?;
    // serde would also read a list, as the fields in order.
    let object = Some(text.trim_start_matches('\u{feff}')).filter(|text| text.trim_start().starts_with('{'));
    let object = object.ok_or("the body is not a JSON object, which starts with {")?;
    serde_json::from_str(object).map_err(|error| format!("cannot read the body: {error}"))
}

fn filled(texts: &[String]) -> impl Iterator<Item = &str> {
    texts.iter().map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn scope_of(site: Option<&Site>) -> Scope {
    site.map_or(Scope::Everywhere, |site| Scope::Site(site.name.to_string()))
}

fn site_serving<'a>(host: &str, named: Option<&Site>, sites: &'a Sites) -> Result<&'a Site, String> {
    match (sites.for_host(host), named) {
        (Some(site), Some(named)) if site.id != named.id => {
            Err(format!("the site {:?} does not serve {host}", named.name))
        }
        (site, _) => site.ok_or_else(|| format!("no site serves the host {host}")),
    }
}

/// The host, if there is one, and the target. Scheme, port and fragment are dropped.
fn split_url(text: &str) -> Result<(Option<String>, String), String> {
    let url = text.split('#').next().unwrap_or_default();
    if url.starts_with('/') {
        return Ok((None, values::as_browsers_send(url).into_owned()));
    }
    let scheme =
        url.split_once("://").filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let rest = scheme.map_or(url, |(_, rest)| rest);
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    // `blog/post` is a path that lost its slash; read as a host, it would purge the wrong page.
    let plausible =
        scheme.is_some() || target.is_empty() || authority.contains(['.', ':']) || authority == "localhost";
    let host = if plausible { Host::parse(&values::ascii_host(authority), false) } else { None };
    let host = host.ok_or_else(|| {
        format!(r#"{text:?} is not a URL or a path; write "https://example.com/page" or "/page""#)
    })?;
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok((Some(host.name().to_owned()), format!("{slash}{}", values::as_browsers_send(target))))
}

/// A list of strings or numbers, or just one.
fn texts<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    use serde_json::Value;
    let text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(serde::de::Error::custom("tags, urls, prefixes and hosts are lists of strings")),
    };
    match Value::deserialize(input)? {
        Value::Null => Ok(vec![]),
        Value::Array(items) => items.into_iter().map(text).collect(),
        one => Ok(vec![text(one)?]),
    }
}
