//! Talking to origins. A site never has more requests at its origins than its limits allow.

mod allowance;
mod backend;
mod body;
mod condition;
mod cookie_names;
mod guarded;
mod health;
mod known_paths;
mod limits;
mod passing;
pub mod probes;
mod queue;
mod rates;
mod retry;
mod retry_budget;
mod rotation;
mod skew;
mod snapshot;
mod spooling;
mod standing;
pub mod transport;
mod tries;
mod unknown_paths;
mod upstream;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::backend::Backend;
pub use self::body::OriginBody;
pub use self::condition::{Condition, State};
pub use self::cookie_names::{CookieNameBits, CookieNames};
pub use self::guarded::SiteGuards;
pub use self::limits::{OriginLimits, Priority};
pub use self::snapshot::ConfigSnapshot;
pub use self::standing::Standing;
pub use self::transport::{Pinned, Upload, call, call_for_host};
pub use self::upstream::{OriginDeps, OriginRequest, Received, Upstream};
use crate::clock::Clock;
use crate::config::{Config, OriginUrl, Site};
use crate::observe::SiteCounters;

/// The running state behind every route of one configuration.
pub struct Origins {
    /// By route.
    upstreams: Vec<Upstream>,
    /// By site.
    limits_by_site: Vec<(Arc<str>, Arc<OriginLimits>)>,
    /// By site.
    counters_by_site: Vec<Arc<SiteCounters>>,
    /// By site.
    cookie_names: Vec<Arc<CookieNames>>,
    /// By site.
    guards: Vec<SiteGuards>,
    backends: Vec<Arc<Backend>>,
    /// The backends that have a health check, each with the route that sets it.
    checked: Vec<(Arc<Backend>, usize)>,
}

impl Origins {
    /// Connections, health and queues carry over from `previous` wherever the settings allow.
    pub fn new(config: &Config, previous: Option<&Self>, deps: &OriginDeps) -> Self {
        let mut earlier: HashMap<_, _> = previous.iter().flat_map(|old| old.limits_by_site.clone()).collect();
        let mut known = HashMap::<&str, Vec<Arc<Backend>>>::default();
        for backend in previous.iter().flat_map(|previous| &previous.backends) {
            known.entry(&backend.site).or_default().push(backend.clone());
        }
        let gone: Vec<_> = known.iter().filter(|(name, _)| config.sites.named(name).is_none()).collect();
        let limits_for = |site: &Site| {
            // A site that has an origin of one that is gone has only been renamed.
            let has = |url: &OriginUrl| {
                config.sites.routes_of(site).iter().any(|route| route.upstream.origins.contains(url))
            };
            let mut renamed =
                gone.iter().filter(|(_, backends)| backends.iter().any(|backend| has(&backend.url)));
            let kept =
                earlier.remove(&site.name).or_else(|| renamed.find_map(|(name, _)| earlier.remove(**name)));
            let new = || OriginLimits::new(site.limits, deps.budget.clone(), deps.clock.clone());
            (site.name.clone(), Arc::new(kept.map_or_else(new, |kept| kept.reconfigured(site.limits))))
        };
        let limits_by_site = config.sites.all.iter().map(limits_for).collect();
        deps.counters.forget_unused();
        let counters_by_site = config.sites.all.iter().map(|site| deps.counters.named(&site.name)).collect();
        let earlier_names: HashMap<_, _> =
            previous.iter().flat_map(|old| old.cookie_names_by_site()).collect();
        let names_for = |site: &Site| earlier_names.get(&site.name).copied().cloned().unwrap_or_default();
        let cookie_names = config.sites.all.iter().map(names_for).collect();
        let has_lost_a_site = earlier_names.keys().any(|name| config.sites.named(name).is_none());
        let mut origins = Self {
            upstreams: vec![],
            limits_by_site,
            counters_by_site,
            cookie_names,
            guards: vec![],
            backends: vec![],
            checked: vec![],
        };
        let earlier_guards: HashMap<_, _> =
            previous.iter().flat_map(|old| &old.guards).map(|old| (&old.site, old)).collect();
        for site in &config.sites.all {
            origins.add_site(config, site, known.remove(&*site.name).unwrap_or_default(), deps);
            let shared = (&origins.limits_by_site[site.id].1, origins.counters_of(site.id));
            let guards = SiteGuards::new(config, site, shared, earlier_guards.get(&site.name).copied(), deps);
            origins.guards.push(guards);
        }
        if let Some(previous) = previous.filter(|_| has_lost_a_site) {
            origins.inherit_cookie_names(&previous.cookie_name_bits());
        }
        origins
    }

    fn add_site(&mut self, config: &Config, site: &Site, earlier: Vec<Arc<Backend>>, deps: &OriginDeps) {
        let mut own: Vec<(Arc<Backend>, Option<usize>)> = vec![];
        for route in config.sites.routes_of(site) {
            let mut backend_for = |url| {
                let is_same = |backend: &Arc<Backend>| backend.serves(url, &route.upstream.ca);
                let index = own.iter().position(|(backend, _)| is_same(backend)).unwrap_or_else(|| {
                    let kept = earlier.iter().find(|backend| is_same(backend)).cloned();
                    own.push((kept.unwrap_or_else(|| Backend::new(route, url, config.server.threads)), None));
                    own.len() - 1
                });
                // Last is the site's own check, which is the one that people expect to count.
                if route.upstream.health_check.is_some() && !route.upstream.maintenance {
                    own[index].1 = Some(route.id);
                }
                own[index].0.clone()
            };
            let backends = route.upstream.all_origins().map(&mut backend_for).collect();
            let limits = self.limits_by_site[site.id].1.clone();
            let counters = self.counters_of(site.id).clone();
            self.upstreams.push(Upstream::new(route.upstream.clone(), backends, limits, counters, deps));
        }
        for (backend, checked_by) in own {
            match checked_by {
                Some(route) => self.checked.push((backend.clone(), route)),
                // A reload may have taken away the check that it was failing.
                None => _ = backend.health.checked(true),
            }
            self.backends.push(backend);
        }
    }

    pub fn for_route(&self, route: usize) -> &Upstream {
        &self.upstreams[route]
    }

    pub fn limits_by_site(&self) -> &[(Arc<str>, Arc<OriginLimits>)] {
        &self.limits_by_site
    }

    pub fn guards_of(&self, site: usize) -> &SiteGuards {
        &self.guards[site]
    }

    pub fn counters_of(&self, site: usize) -> &Arc<SiteCounters> {
        &self.counters_by_site[site]
    }

    #[inline]
    pub fn cookie_names(&self, site: usize) -> &CookieNames {
        &self.cookie_names[site]
    }

    pub fn cookie_names_by_site(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<CookieNames>)> {
        self.limits_by_site.iter().map(|(name, _)| name).zip(&self.cookie_names)
    }

    /// If any site has learned a name, every site is listed, so that a reader can tell which of its own are new.
    pub fn cookie_name_bits(&self) -> CookieNameBits {
        if self.cookie_names.iter().all(|names| names.is_empty()) {
            return CookieNameBits::new();
        }
        self.cookie_names_by_site().map(|(site, names)| (site.to_string(), names.positions())).collect()
    }

    pub fn add_cookie_names(&self, bits: &CookieNameBits) {
        for (site, names) in self.cookie_names_by_site() {
            names.add(bits.get(&**site).map_or(&[], Vec::as_slice));
        }
    }

    /// `earlier` is from another configuration. A site's name changes with its first host, so a site that is new takes the
    /// names of the sites that are gone.
    pub fn inherit_cookie_names(&self, earlier: &CookieNameBits) {
        let sites: HashSet<&str> = self.cookie_names_by_site().map(|(site, _)| &**site).collect();
        let gone = earlier.iter().filter(|(site, _)| !sites.contains(site.as_str()));
        let mut of_gone_sites: Vec<u16> = gone.flat_map(|(_, bits)| bits).copied().collect();
        of_gone_sites.sort_unstable();
        of_gone_sites.dedup();
        for (site, names) in self.cookie_names_by_site() {
            names.add(earlier.get(&**site).unwrap_or(&of_gone_sites));
        }
    }

    pub fn backends(&self) -> &[Arc<Backend>] {
        &self.backends
    }

    /// Gives back the memory and the descriptors of every connection that no request is using.
    pub fn close_unused_connections(&self) {
        self.backends.iter().for_each(|backend| backend.close_idle(true));
        self.guards.iter().for_each(|guards| guards.close_idle(true));
    }

    /// Closes idle connections and starts the health checks and retries that are due. Call it on a timer.
    pub fn tend(&self, config: &Config, clock: &Clock) {
        let now = clock.now();
        self.backends.iter().for_each(|backend| backend.close_idle(false));
        self.limits_by_site.iter().for_each(|(_, limits)| limits.tick());
        self.guards.iter().for_each(|guards| guards.tend(now));
        // A site may have thousands of routes, and they share its few backends.
        if self.backends.iter().any(|backend| backend.results.is_retry_due(now)) {
            self.upstreams.iter().for_each(|upstream| upstream.retry_if_due(now));
        }
        for (backend, route) in &self.checked {
            let route = &config.sites.routes[*route];
            backend.check_if_due(route, &config.sites.all[route.site_id], clock);
        }
    }
}
