//! Talking to origins. A site never has more requests at its origins than its limits allow.

mod backend;
mod body;
mod health;
mod limits;
pub mod transport;
mod upstream;

use std::sync::Arc;

pub use self::backend::Backend;
pub use self::body::OriginBody;
pub use self::limits::{OriginLimits, Priority, Slot};
pub use self::transport::{Upload, call};
pub use self::upstream::{OriginRequest, Received, Upstream};
use crate::clock::{Clock, Time};
use crate::config::Config;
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
        let limits_for = |site: &crate::config::Site| {
            let mut earlier = previous.iter().flat_map(|previous| &previous.limits_by_site);
            let kept = earlier.find(|(name, limits)| *name == site.name && limits.settings == site.limits);
            kept.cloned().unwrap_or_else(|| (site.name.clone(), Arc::new(OriginLimits::new(site.limits))))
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
            let uses_it = |route: &&crate::config::Route| self.upstreams[route.id].uses(backend);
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
