//! What a typed URL, prefix or host selects. Text that could be read in two ways is refused with what to type
//! instead, since a guess would purge too much or nothing.

use std::net::IpAddr;

use super::{Scope, What};
use crate::config::{Keying, Site, Sites, values};
use crate::inspect::found::link_tag;
use crate::policy::Host;
use crate::policy::request::query;

pub struct Place {
    pub scope: Scope,
    pub selected: Vec<What>,
    /// As the sender is shown it.
    pub shown: String,
}

/// A URL taken apart. Its scheme and port are dropped.
struct Typed<'a> {
    host: Option<String>,
    /// It is empty if only a host was typed.
    target: String,
    /// The site that it names or is limited to.
    site: Option<&'a Site>,
}

impl Place {
    pub fn of_url(text: &str, site: Option<&Site>, sites: &Sites) -> Result<Self, String> {
        let mut typed = Typed::parse(text.split('#').next().unwrap_or_default(), site, sites)?;
        if typed.path().contains('*')
            && let Some((start, _)) = text.split_once('*')
        {
            return Err(format!(
                "{text:?} has a *, and a URL is matched as it is written; give {start:?} as a prefix (--prefix), or write %2A for a real star"
            ));
        }
        typed.add_root();
        let selected = if typed.target.contains('?') {
            let spellings = typed.keyed(sites).chain([typed.target.clone()]);
            spellings.flat_map(|target| [as_forms_send(&target), target]).map(What::Target).collect()
        } else {
            vec![What::Path(typed.target.clone())]
        };
        Ok(typed.into_place(selected, false))
    }

    /// `*/post` stands for every URL whose last segment is `post`.
    pub fn of_link(text: &str, site: Option<&Site>, sites: &Sites) -> Result<Self, String> {
        let segment = text.strip_prefix("*/").map(|segment| segment.trim_end_matches('/'));
        let url = segment.map_or_else(
            || text.split('#').next().unwrap_or_default().into(),
            |segment| format!("/{segment}"),
        );
        let mut typed = Typed::parse(&url, site, sites)?;
        if typed.path().contains('*')
            || segment.is_some_and(|segment| segment.is_empty() || segment.contains(['/', '?']))
        {
            return Err(format!(
                r#"{text:?} is not a URL, nor a last segment such as "*/post"; write %2A for a real star"#
            ));
        }
        typed.add_root();
        let tracks = |site: &&Site| sites.tracks_links(site);
        let tags = |site| match segment {
            Some(_) => link_tag::of_last_segment(&typed.target[1..]).to_vec(),
            None => vec![link_tag::of_target(&typed.target, site, sites)],
        };
        let selected: Vec<_> =
            typed.possible_sites(sites).iter().filter(tracks).flat_map(tags).map(What::Tag).collect();
        if selected.is_empty() {
            return Err(format!("no links to {text:?} are known; set `track_links = true` on its site"));
        }
        let shown = if segment.is_some() {
            format!("*{}", typed.target)
        } else {
            format!("{}{}", typed.host.unwrap_or_default(), typed.target)
        };
        Ok(Self { scope: scope_of(typed.site), selected, shown })
    }

    pub fn of_prefix(text: &str, site: Option<&Site>, sites: &Sites) -> Result<Self, String> {
        // `/blog/*` is how people write a prefix.
        let start = text.strip_suffix('*').filter(|rest| !rest.is_empty()).unwrap_or(text);
        let mut typed = Typed::parse(start, site, sites)?;
        if start.contains('#') || typed.path().contains('*') {
            return Err(format!(
                "{text:?} has a # or a * inside it, and a prefix is matched as it is written; cut it short there, or write %23 or %2A for the real character"
            ));
        }
        if typed.target.is_empty() && typed.takes_any_host() {
            return Err(format!(
                "{text:?} names no path, and its site takes any host; write \"{start}/\" for that host alone, or \"/\" for the whole site"
            ));
        }
        typed.add_root();
        let keyed: Vec<_> = typed.keyed(sites).collect();
        if typed.target.contains('?') && keyed.iter().any(|keyed| !keyed.contains('?')) {
            return Err(format!(
                "`strip_query` removes the parameters of {text:?}, so nothing is stored under them; give {:?} as a URL",
                typed.path()
            ));
        }
        let has_parameters = typed.target.split_once('?').is_some_and(|(_, query)| !query.is_empty());
        if has_parameters
            && (keyed.iter().any(|keyed| *keyed != typed.target)
                || typed.keyings(sites).any(|keying| keying.sort_query))
        {
            return Err(format!(
                "`sort_query` or `strip_query` changes the queries that start as {text:?} does; give \"{}?\" as the prefix, or each URL",
                typed.path()
            ));
        }
        let selected = [as_forms_send(&typed.target), typed.target.clone()].map(What::Prefix).into();
        // Taken for every host, the prefix `/` would be the whole site.
        let is_root = typed.target == "/";
        Ok(typed.into_place(selected, is_root))
    }
}

pub fn host(text: &str, site: Option<&Site>, sites: &Sites) -> Result<String, String> {
    let (authority, target) = split(text).1;
    let host = if matches!(target, "" | "/") { parse_host(authority) } else { None };
    let host = host.ok_or_else(|| format!(r#"{text:?} is not a host name, such as "example.com""#))?;
    site_serving(&host, site, sites).map(|_| host)
}

pub fn scope_of(site: Option<&Site>) -> Scope {
    site.map_or(Scope::Everywhere, |site| Scope::Site(site.name.to_string()))
}

impl<'a> Typed<'a> {
    fn parse(url: &str, site: Option<&'a Site>, sites: &'a Sites) -> Result<Self, String> {
        if url.starts_with('/') {
            return Ok(Self { host: None, target: values::as_browsers_send(url).into_owned(), site });
        }
        let (has_scheme, (authority, target)) = split(url);
        let mistake = || {
            let path = if has_scheme || url.is_empty() { "page" } else { url };
            format!(r#"{url:?} is not a URL or a path; write "https://example.com/{path}" or "/{path}""#)
        };
        let host = parse_host(authority).ok_or_else(mistake)?;
        // Without a scheme, `blog/post` and `about.html` may be paths that lost their slash.
        let is_named = sites.for_host(&host).is_some_and(|site| !site.hosts.is_empty());
        if !has_scheme && !is_named && (target.is_empty() || !looks_like_host(authority)) {
            return Err(mistake());
        }
        let site = Some(site_serving(&host, site, sites)?);
        Ok(Self { host: Some(host), target: values::as_browsers_send(target).into_owned(), site })
    }

    fn add_root(&mut self) {
        if !self.target.starts_with('/') {
            self.target.insert(0, '/');
        }
    }

    fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    fn takes_any_host(&self) -> bool {
        self.site.is_some_and(|site| site.hosts.is_empty())
    }

    /// The target as each site's requests for it would be keyed, where settings change it.
    fn keyed(&self, sites: &Sites) -> impl Iterator<Item = String> {
        let keyed =
            self.keyings(sites).filter_map(|keying| Some(query::rewrite(&self.target, keying)?.target));
        keyed.collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    /// The settings for its path, on each site and under each rule that could hold it.
    fn keyings<'s>(&self, sites: &'s Sites) -> impl Iterator<Item = &'s Keying> {
        let routes = self.possible_sites(sites).iter().flat_map(|site| sites.routes_for(site, self.path()));
        routes.map(|route| &route.keying)
    }

    fn possible_sites<'s>(&self, sites: &'s Sites) -> &'s [Site] {
        self.site.map_or(&sites.all[..], |site| &sites.all[site.id..=site.id])
    }

    fn into_place(self, selected: Vec<What>, keeps_host: bool) -> Place {
        // A site without `hosts` is reached by any name, and the sender may know it by another than visitors use.
        let host = if self.takes_any_host() && !keeps_host { None } else { self.host };
        let shown = format!("{}{}", host.as_deref().unwrap_or_default(), self.target);
        Place { scope: host.map_or_else(|| scope_of(self.site), Scope::Host), selected, shown }
    }
}

/// A form writes a space in a query as `+`.
fn as_forms_send(target: &str) -> String {
    target
        .split_once('?')
        .map_or_else(|| target.into(), |(path, query)| format!("{path}?{}", query.replace("%20", "+")))
}

/// Whether it has a scheme, and then its authority and the rest.
fn split(url: &str) -> (bool, (&str, &str)) {
    let scheme =
        url.split_once("://").filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()));
    let rest = scheme.map_or(url, |(_, rest)| rest);
    (scheme.is_some(), rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

fn parse_host(authority: &str) -> Option<String> {
    Host::parse(&values::ascii_host(authority), false).map(|host| host.name().to_owned())
}

/// It has a port, is an address, or ends in a common top-level domain. A folder such as `docs.v2` does not.
fn looks_like_host(authority: &str) -> bool {
    const COMMON: &str = "app biz blog cloud com dev edu example gov info internal local localhost net news online org \
        shop site store tech test xyz";
    let is_domain = |ending: &str| match ending.as_bytes() {
        [a, b] => a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && !["js", "md", "py"].contains(&ending),
        _ => COMMON.split(' ').any(|known| known.eq_ignore_ascii_case(ending)),
    };
    authority.rsplit_once(':').is_some_and(|(_, port)| !port.is_empty())
        || authority == "localhost"
        || authority.parse::<IpAddr>().is_ok()
        || authority
            .trim_end_matches('.')
            .rsplit_once('.')
            .is_some_and(|(name, ending)| !name.is_empty() && is_domain(ending))
}

fn site_serving<'a>(host: &str, named: Option<&Site>, sites: &'a Sites) -> Result<&'a Site, String> {
    match (sites.for_host(host), named) {
        (Some(site), Some(named)) if site.id != named.id => {
            Err(format!("the site {:?} does not serve {host}", named.name))
        }
        (site, _) => site.ok_or_else(|| Sites::unknown_host(host)),
    }
}
