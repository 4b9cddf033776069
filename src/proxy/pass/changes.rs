//! What an unsafe request has changed, by its answer (RFC 9111, 4.4). It does no I/O.

use http::{HeaderMap, StatusCode, header};

use crate::config::values::is_any;
use crate::config::{Config, Site, Sites, escapes};
use crate::policy::forward::{location, rewrite};
use crate::policy::headers::{fields, tags};
use crate::policy::request::query;
use crate::policy::{Host, Key, Request};
use crate::purge::Purge;

/// In `X-Cache-Invalidate`, this stands for the whole site.
const EVERYTHING: &str = "/*";

pub struct Changes {
    /// The URLs whose copies are removed. Any visitor can cause these, so they write no marks in the ledger.
    pub keys: Vec<Key>,
    /// What the origin itself has asked to have purged.
    pub purge: Purge,
    /// It has also asked for everything, but a webhook may say more narrowly what has changed about the post with this id.
    pub everything_unless_described: Option<String>,
}

pub fn changes(
    request: &Request,
    status: StatusCode,
    response: &HeaderMap,
    config: &Config,
) -> Option<Changes> {
    if request.method.is_safe() || status.as_u16() >= 400 {
        return None;
    }
    let sites = &config.sites;
    let route = &sites.routes[request.route];
    let site = &sites.all[route.site_id];

    let references = [
        response.get(header::LOCATION),
        response.get(header::CONTENT_LOCATION),
        request.headers.get(&fields::DESTINATION),
    ];
    let named = references
        .into_iter()
        .flatten()
        .filter_map(|reference| location::on_same_site(request, route, sites, reference));
    let mut keys = vec![];
    for (host, target) in named {
        keys.extend(keys_of(&host, &target, site, sites, |_| true));
    }
    // The request itself has chosen among the prefixes of its rule. It changes its own, and that one's index.
    let path = request.target.path();
    let is_changed = |alias: &str| {
        sites.routes_for(site, alias).any(|other| other.id != route.id)
            || alias.starts_with(path)
            || path.starts_with(alias)
    };
    keys.extend(keys_of(&request.host, request.target.as_str(), site, sites, is_changed));
    keys.sort();
    keys.dedup();

    let mut purge = Purge {
        tags: tags::invalidated_groups(response),
        site: Some(site.name.to_string()),
        ..Purge::default()
    };
    let mut everything_unless_described = None;
    for path in fields::list(response, "x-cache-invalidate").filter(|path| path.starts_with(b"/")) {
        let path = String::from_utf8_lossy(path).into_owned();
        if path == EVERYTHING && is_covered_by_webhook(request, site, config) {
            everything_unless_described = Some(edited_id(request, status, response));
            continue;
        }
        // The origin may have written its own path or the visitor's, so both go.
        let rewrite = route.upstream.rewrite.as_ref();
        let visitors =
            rewrite.and_then(|rewrite| rewrite::visitor_target(&path, request.target.path(), rewrite));
        let list = if path.ends_with('*') { &mut purge.prefixes } else { &mut purge.urls };
        list.extend([path].into_iter().chain(visitors));
    }
    Some(Changes { keys, purge, everything_unless_described })
}

impl Changes {
    pub fn add_everything(&mut self) {
        self.purge.prefixes.push(EVERYTHING.into());
    }
}

/// The keys that a URL's copies may have: under each rule, by either scheme, either case of its escapes, and each other path that leads
/// to the same thing at the origin, if that `is_changed` too.
fn keys_of(
    host: &Host,
    target: &str,
    site: &Site,
    sites: &Sites,
    is_changed: impl Fn(&str) -> bool,
) -> Vec<Key> {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let mut keys = vec![];
    // Rules that differ only in their conditions have their copies under one key.
    let with_distinct_keys = |path: &str| {
        let mut routes: Vec<_> = sites.routes_for(site, path).collect();
        routes.sort_by_key(|route| route.fingerprint);
        routes.dedup_by_key(|route| route.fingerprint);
        routes
    };
    let aliases: Vec<_> = with_distinct_keys(path)
        .into_iter()
        .flat_map(|route| rewrite::aliases(path, route, site, sites))
        .collect();
    let paths = aliases.iter().map(String::as_str).filter(|alias| is_changed(alias)).chain([path]);
    for (path, route) in
        paths.flat_map(|path| with_distinct_keys(path).into_iter().map(move |route| (path, route)))
    {
        let target = [path, query].concat();
        let keyed = query::rewrite(&target, &route.keying).map(|rewritten| rewritten.target);
        let mut spellings = vec![];
        for target in keyed.into_iter().chain([target]) {
            spellings.extend([
                escapes::upper_case(&target).into_owned(),
                escapes::lower_case(&target),
                target,
            ]);
        }
        spellings.dedup();
        for target in spellings {
            keys.extend(
                [false, true].map(|https| Key::of_url(route, https, host.header().as_bytes(), &target)),
            );
        }
    }
    keys
}

/// The last segment of the URL of what was edited or created.
fn edited_id(request: &Request, status: StatusCode, response: &HeaderMap) -> String {
    let created = response.get(header::LOCATION).filter(|_| status == StatusCode::CREATED);
    let url = created.and_then(|location| location.to_str().ok()).unwrap_or(request.target.path());
    url.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into()
}

fn is_covered_by_webhook(request: &Request, site: &Site, config: &Config) -> bool {
    is_any(&site.webhook_covers, request.target.path())
        && config.webhooks.iter().any(|hook| hook.purges_by_post && hook.site == site.name)
}
