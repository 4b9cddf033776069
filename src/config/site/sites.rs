//! Sites and their rules. Every host belongs to at most one site.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::guard::read_rate;
use super::hosts::HostIndex;
use super::root;
use super::routing::{Routing, index_of};
use super::rules::{check_bucket_folder, check_routes, check_rule, complete, read_rule, require_origin};
use crate::config::matching::rule_index::RuleIndex;
use crate::config::read::certificate::CertificateFiles;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::{escapes, preset, values};
use crate::config::{
    ConfigError, Guard, Guards, OnResponse, Overrides, OwnAnswer, Respond, Route, Secret, VariantHeader,
};

/// Fewer patterns than this are as quickly tried one by one.
const MIN_INDEXED: usize = 8;

#[derive(Clone, Debug)]
pub struct Site {
    /// Position in `Sites::all`.
    pub id: usize,
    pub name: Arc<str>,
    /// The file that it is written in.
    pub file: Arc<str>,
    /// Lower case; `*.example.com` covers every depth below. Empty means any host.
    pub hosts: Vec<String>,
    /// Positions in `Sites::routes`: the rules in order, then the fallback.
    routes: Range<usize>,
    /// Its rules without a condition are all in this index, if they are many.
    path_index: Option<Arc<RuleIndex>>,
    /// Positions in `Sites::routes`: those rules if they are few, and then the fallback.
    unindexed: Vec<usize>,
    pub routing: Option<Arc<Routing>>,
    pub has_bypass: bool,
    pub guards: Option<Arc<Guards>>,
    /// Whether responses are made private where a client's address chooses the rule.
    pub marks_private: bool,
    pub request_body: Option<u64>,
    /// How many rules it has, of all kinds.
    pub rule_count: usize,
    pub limits: SiteLimits,
    pub cert: Option<CertificateFiles>,
    /// Each may purge this site, and do nothing else. There are two during a rotation.
    pub purge_tokens: Vec<Secret>,
    /// Memory set aside for this site alone.
    pub memory: Option<u64>,
    /// The paths of edits that a webhook describes, so that their `X-Cache-Invalidate: /*` may be left to it.
    pub webhook_covers: Vec<values::Glob>,
    /// The pages that list posts. Each is a path, or a prefix and a `*`.
    pub list_paths: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SiteLimits {
    pub max_fetches: usize,
    pub max_queue: usize,
    pub queue_timeout: Duration,
    pub max_streams: usize,
    pub max_transfers: usize,
    /// How many of `max_fetches` may be for paths that have never answered below 400.
    pub unknown_path_slots: Option<usize>,
    /// Requests a second that one client may send to the origin, and how many at once.
    pub client_rate: Option<(f64, usize)>,
}

#[derive(Clone, Debug, Default)]
pub struct Sites {
    pub all: Vec<Site>,
    pub routes: Vec<Route>,
    /// Keyed by the name in lower case.
    by_name: HashMap<String, usize>,
    pub hosts: HostIndex,
}

impl Sites {
    /// An exact name wins, then the longest wildcard, then the site without `hosts`.
    pub fn for_host(&self, host: impl AsRef<[u8]>) -> Option<&Site> {
        Some(&self.all[self.hosts.site_of(host.as_ref())?])
    }

    pub fn named(&self, name: &str) -> Option<&Site> {
        self.by_name
            .get(name)
            .or_else(|| self.by_name.get(&name.to_ascii_lowercase()))
            .map(|id| &self.all[*id])
    }

    /// As `named`, with what to write instead.
    pub fn require(&self, name: &str) -> Parsed<&Site> {
        self.named(name).ok_or_else(|| format!("no site is named {name:?}; the sites are {}", self.names()))
    }

    /// What to tell an operator who has named a host that no site has. A site's own token can cause this too, so it
    /// lists no other site's hosts.
    pub fn unknown_host(host: &str) -> String {
        format!(
            "no site serves the host {host}; check its spelling, or add it to a site's `hosts` and reload"
        )
    }

    /// The rules without a condition that match `path`, in order, and last the site's fallback.
    pub fn matching<'a>(&'a self, site: &'a Site, path: &str) -> impl Iterator<Item = &'a Route> {
        let path = escapes::upper_case(path);
        let has_path = |id: usize| self.routes[id].matcher.has_path(&path);
        let indexed =
            site.path_index.as_ref().map(|index| index.candidates(Some(&[&path]), None, has_path).rules);
        let others = site
            .unindexed
            .iter()
            .map(|id| &self.routes[*id])
            .filter(move |route| route.matcher.has_path(&path));
        indexed.into_iter().flatten().map(|id| &self.routes[id]).chain(others)
    }

    /// Every route that some request for `path` could have. The last is the one that needs no condition.
    pub fn routes_for<'a>(&'a self, site: &'a Site, path: &str) -> impl Iterator<Item = &'a Route> {
        let last = self.route_for(site, path);
        let earlier = if site.routing.is_some() { &self.routes[site.routes.start..last.id] } else { &[] };
        let path = escapes::upper_case(path);
        earlier
            .iter()
            .filter(move |route| route.condition_key.is_some() && route.matcher.has_path(&path))
            .chain([last])
    }

    /// Its rules, and last its fallback.
    pub fn routes_of(&self, site: &Site) -> &[Route] {
        &self.routes[site.routes.clone()]
    }

    pub fn tracks_links(&self, site: &Site) -> bool {
        self.routes_of(site).iter().any(|route| route.bodies.track_links)
    }

    /// The route of a request for which no rule's condition holds.
    #[inline]
    pub fn route_for(&self, site: &Site, path: &str) -> &Route {
        if site.unindexed.len() == 1 && site.path_index.is_none() {
            self.fallback(site)
        } else {
            self.first_matching(site, path)
        }
    }

    #[inline(never)]
    fn first_matching(&self, site: &Site, path: &str) -> &Route {
        let path = escapes::upper_case(path);
        let has_path = |id: usize| self.routes[id].matcher.has_path(&path);
        let indexed = site
            .path_index
            .as_ref()
            .and_then(|index| index.candidates(Some(&[&path]), None, has_path).rules.first().copied());
        let first = indexed.or_else(|| site.unindexed.iter().copied().find(|id| has_path(*id)));
        first.map_or(self.fallback(site), |id| &self.routes[id])
    }

    /// The site's own settings, for paths that no rule matches.
    pub fn fallback(&self, site: &Site) -> &Route {
        &self.routes[site.routes.end - 1]
    }

    /// Keeps every root from sending what is at or under these paths. They need not exist yet.
    pub fn hide_from_roots<P: Iterator<Item = PathBuf>>(&mut self, paths: impl FnOnce() -> P) {
        let mut roots = self.routes.iter_mut().filter_map(|route| route.upstream.root.as_mut()).peekable();
        if roots.peek().is_some() {
            let real: Arc<[_]> = paths().filter_map(|path| root::real_path(&path)).collect();
            for root in roots {
                Arc::make_mut(root).own_paths = real.clone();
            }
        }
    }

    pub fn names(&self) -> String {
        self.all.iter().map(|site| &*site.name).collect::<Vec<_>>().join(", ")
    }

    pub fn read<'a>(mut tables: Vec<Table<'a>>, root: &mut Table<'a>, overrides: &Overrides) -> Result<Self> {
        if tables.len() > 1 && overrides.change_site() {
            let message = "flags and variables for a site, such as --origin or --root, cannot choose among several sites";
            return Err(ConfigError(message.into()));
        }
        if tables.is_empty() && overrides.make_site() {
            tables.push(root.table("site")?);
        }
        let mut sites = Self::default();
        for table in tables {
            match overrides.written_into(table.entries()) {
                Some(entries) => sites.add_with_preset(table.with_entries(&entries), overrides)?,
                None => sites.add_with_preset(table, overrides)?,
            }
        }
        Ok(sites)
    }

    fn add_with_preset(&mut self, mut table: Table<'_>, overrides: &Overrides) -> Result<()> {
        match preset::expand(&mut table)? {
            Some(expanded) => self.add(table.with_entries(&expanded), overrides),
            None => self.add(table, overrides),
        }
    }

    fn add(&mut self, mut table: Table<'_>, overrides: &Overrides) -> Result<()> {
        let id = self.all.len();
        let hosts = table.list("hosts", host_pattern)?.unwrap_or_default();
        let unnamed = || hosts.first().map_or("default", |host| host.trim_start_matches("*.")).to_owned();
        let name: Arc<str> = table.get("name", values::name)?.unwrap_or_else(unnamed).into();
        let mut fallback = Route::with_defaults(id, name.clone());
        fallback.read(&mut table, &hosts)?;
        fallback.on_response = OnResponse::read_all(&mut table)?.into();
        let variants = VariantHeader::read_all(&mut table)?;
        let marks_private = table.get("mark_private", values::flag)?.unwrap_or(true);
        let own_guard = Guard::read(&mut table, None, &name, marks_private)?;
        let request_body = table.get("request_body", values::size)?;
        let limits = SiteLimits::read(&mut table)?;
        let memory = table.get("memory", values::memory)?;
        let webhook_covers = table.list("webhook_covers", values::path_glob)?.unwrap_or_default();
        let list_paths = table.list("list_paths", path_or_prefix)?.unwrap_or_default();
        let cert = table.table_like("cert", r#"{ cert = "site.pem", key = "site.key" }"#)?;
        let purge_tokens = table.list("purge_token", values::secret)?.unwrap_or_default();
        let rules = table.tables("rule")?;
        table.finish()?;
        let cert =
            cert.is_present().then(|| CertificateFiles::read_for_site(cert, id, &hosts)).transpose()?;

        if let Some(origin) = &overrides.origin {
            fallback.upstream.origins = vec![origin.clone()];
        }
        fallback.upstream.host = overrides.origin_host.clone().or(fallback.upstream.host);
        if fallback.redirects.is_some() && fallback.upstream.origins.is_empty() {
            fallback
                .own_answer
                .get_or_insert(Box::new(OwnAnswer::Respond(Respond::status(http::StatusCode::NOT_FOUND))));
        }
        check_bucket_folder(&fallback, &table)?;
        require_origin(&fallback, &table)?;
        self.claim_hosts(id, &hosts, &table)?;
        if self.named(&name).is_some() {
            return Err(
                table.error("name", format_args!("another site is named {name:?}; give each its own name"))
            );
        }

        let rule_count = rules.len();
        let mut routes = vec![];
        let mut guards = vec![];
        for mut rule in rules {
            let route = read_rule(&mut rule, &fallback, &hosts)?;
            guards.extend(Guard::read(&mut rule, Some(&route.matcher), &name, marks_private)?);
            check_rule(&route, &rule)?;
            if !rule.entries().is_some_and(preset::is_only_guard) {
                routes.push(route);
            }
        }
        routes.push(fallback);
        let first = self.routes.len();
        complete(&mut routes, first, &variants, own_guard.iter().chain(&guards));
        check_routes(&routes, &table)?;
        let guards = Guards::new(own_guard, guards, &routes)?;
        let routing = Routing::new(&routes, guards.as_ref(), variants).map_err(|name| {
            let cause = "is a header of `forward_auth`, which comes after rules are chosen; no condition or variant can have it";
            table.error("forward_auth", format_args!("{name} {cause}"))
        })?;
        let (path_index, unindexed) = index_by_path(&routes);
        self.by_name.insert(name.to_ascii_lowercase(), id);
        self.all.push(Site {
            id,
            name,
            file: table.file().into(),
            hosts,
            routes: first..first + routes.len(),
            path_index,
            unindexed,
            routing: routing.map(Arc::new),
            has_bypass: routes.iter().any(|route| route.bypass.is_set()),
            guards: guards.map(Arc::new),
            marks_private,
            request_body,
            rule_count,
            limits,
            cert,
            purge_tokens,
            memory,
            webhook_covers,
            list_paths,
        });
        self.routes.append(&mut routes);
        Ok(())
    }

    fn claim_hosts(&mut self, id: usize, hosts: &[String], table: &Table<'_>) -> Result<()> {
        if hosts.is_empty() && self.hosts.any_host.replace(id).is_some() {
            return Err(
                table.error("hosts", r#"only one site may serve any host; write hosts = ["example.com"]"#)
            );
        }
        for host in hosts {
            if let Some(other) = self.hosts.insert(host, id).and_then(|other| self.all.get(other)) {
                return Err(
                    table.error("hosts", format_args!("{host} already belongs to the site {:?}", other.name))
                );
            }
        }
        Ok(())
    }
}

impl SiteLimits {
    fn read(table: &mut Table<'_>) -> Result<Self> {
        let client_rate = read_rate(table)?;
        let max_fetches = table.get("max_fetches", values::positive_count)?.unwrap_or(256);
        let unknown_share = table.get("unknown_path_share", share)?;
        Ok(Self {
            max_fetches,
            unknown_path_slots: unknown_share
                .map(|share| ((max_fetches as f64 * share + 1e-9) as usize).max(1)),
            max_transfers: table.get("max_transfers", values::positive_count)?.unwrap_or(max_fetches),
            max_queue: table.get("max_queue", values::count)?.unwrap_or(2048),
            queue_timeout: table.get("queue_timeout", values::timeout)?.unwrap_or(Duration::from_secs(15)),
            max_streams: table.get("max_streams", values::count)?.unwrap_or(100_000),
            client_rate,
        })
    }
}

fn path_or_prefix(text: &str) -> Parsed<String> {
    if !text.starts_with('/') || text.strip_suffix('*').unwrap_or(text).contains(['*', '?', '#']) {
        return Err(format!(r#"{text:?} is not a path such as "/rss/", nor a prefix such as "/tag/*""#));
    }
    Ok(text.into())
}

fn share(text: &str) -> Parsed<f64> {
    let share = values::number_in(text, f64::MIN_POSITIVE, 1.0);
    share.map_err(|_| format!("{text:?} is not a share above 0 and up to 1; write 0.25 for a quarter"))
}

/// `routes` are one site's, with its fallback last.
fn index_by_path(routes: &[Route]) -> (Option<Arc<RuleIndex>>, Vec<usize>) {
    let mut by_path: Vec<_> = routes.iter().filter(|route| route.condition_key.is_none()).collect();
    let patterns: usize = by_path.iter().map(|route| route.matcher.globs.len().max(1)).sum();
    let index = (patterns > MIN_INDEXED).then(|| Arc::new(index_of(by_path.drain(..by_path.len() - 1))));
    (index, by_path.iter().map(|route| route.id).collect())
}

fn host_pattern(text: &str) -> Parsed<String> {
    let host = values::ascii_host(text.trim_end_matches('.')).to_ascii_lowercase();
    let name = host.strip_prefix("*.").unwrap_or(&host);
    let is_name =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let is_ipv6 =
        name.starts_with('[') && name.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
    if is_name || is_ipv6 {
        Ok(host)
    } else {
        Err(format!(
            r#"{text:?} is not a host name; write "example.com" or "*.example.com", without scheme or port, or leave out `hosts` for any host"#
        ))
    }
}
