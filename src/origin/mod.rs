//! Talking to origins. A site never has more requests at its origins than its limits allow.

mod backend;
mod body;
mod cap;
mod health;
mod limits;
mod passing;
mod pinned;
mod skew;
mod snapshot;
pub mod transport;
mod upstream;

use std::sync::Arc;

pub use self::backend::Backend;
pub use self::body::OriginBody;
pub use self::cap::Slot;
pub use self::limits::{OriginLimits, Priority};
pub use self::pinned::Pinned;
pub use self::snapshot::ConfigSnapshot;
pub use self::transport::{Upload, call};
pub use self::upstream::{Downstream, OriginRequest, Received, Upstream};
use crate::clock::{Clock, Time};
use crate::config::{Config, OriginUrl, Route, Site};
use crate::observe::Counters;

/// The running state behind every route of one configuration.
pub struct Origins {
    /// By route.
    upstreams: Vec<Upstream>,
    /// By site.
    limits_by_site: Vec<(Arc<str>, Arc<OriginLimits>)>,
    backends: Vec<Arc<Backend>>,
}

impl Origins {
    /// Connections, health and queues carry over from `previous` wherever the settings allow.
    pub fn new(config: &Config, previous: Option<&Self>, clock: &Clock, counters: &Arc<Counters>) -> Self {
        let mut earlier = previous.map_or(vec![], |previous| previous.limits_by_site.clone());
        let limits_for = |site: &Site| {
            let kept = earlier.iter().position(|(name, _)| *name == site.name).or_else(|| {
                earlier
                    .iter()
                    .position(|(name, _)| previous.is_some_and(|old| old.is_renamed(name, site, config)))
            });
            let limits = match kept {
                Some(index) => earlier.swap_remove(index).1.reconfigured(site.limits),
                None => OriginLimits::new(site.limits),
            };
            (site.name.clone(), Arc::new(limits))
        };
        let mut origins = Self {
            upstreams: vec![],
            limits_by_site: config.sites.all.iter().map(limits_for).collect(),
            backends: vec![],
        };
        for route in &config.sites.routes {
            let mut backends = vec![];
            for url in &route.upstream.origins {
                let is_same = |backend: &&Arc<Backend>| backend.serves(&route.site, url, &route.upstream.ca);
                if !origins.backends.iter().any(|backend| is_same(&backend)) {
                    let kept = previous.and_then(|previous| previous.backends.iter().find(is_same)).cloned();
                    origins
                        .backends
                        .push(kept.unwrap_or_else(|| Backend::new(route, url, config.server.threads)));
                }
                backends.extend(origins.backends.iter().find(is_same).cloned());
            }
            let limits = origins.limits_by_site[route.site_id].1.clone();
            origins.upstreams.push(Upstream::new(
                route.upstream.clone(),
                backends,
                limits,
                clock.clone(),
                counters.clone(),
            ));
        }
        origins
    }

    /// Whether the site called `name` is gone from `config`, and `site` has one of its origins.
    fn is_renamed(&self, name: &str, site: &Site, config: &Config) -> bool {
        let routes = config.sites.routes.iter().filter(|route| route.site_id == site.id);
        let had = |url: &OriginUrl| {
            self.backends.iter().any(|backend| *backend.site == *name && backend.url == *url)
        };
        config.sites.named(name).is_none() && routes.flat_map(|route| &route.upstream.origins).any(had)
    }

    pub fn for_route(&self, route: usize) -> &Upstream {
        &self.upstreams[route]
    }

    pub fn limits_by_site(&self) -> &[(Arc<str>, Arc<OriginLimits>)] {
        &self.limits_by_site
    }

    pub fn backends(&self) -> &[Arc<Backend>] {
        &self.backends
    }

    /// Closes idle connections and starts the health checks that are due. Call it on a timer.
    pub fn tend(&self, config: &Config, now: Time) {
        for backend in &self.backends {
            backend.close_idle();
            let uses_it = |route: &&Route| self.upstreams[route.id].uses(backend);
            // Last is the site's own, which is the one that people expect to count.
            let checked = config
                .sites
                .routes
                .iter()
                .filter(uses_it)
                .rfind(|route| route.upstream.health_check.is_some());
            backend.check_if_due(checked.map(|route| (route, &config.sites.all[route.site_id])), now);
        }
    }
}
