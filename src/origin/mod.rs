//! Talking to origins. A site never has more requests at its origins than its shield allows.

mod backend;
mod body;
mod health;
mod shield;
pub mod transport;
mod upstream;

use std::sync::Arc;

pub use self::backend::Backend;
pub use self::body::OriginBody;
pub use self::shield::{Priority, Shield, Slot};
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
    shields: Vec<(Arc<str>, Arc<Shield>)>,
    backends: Vec<Arc<Backend>>,
}

impl Origins {
    /// Connections, health and queues carry over from `previous` wherever the settings allow.
    pub fn new(config: &Config, previous: Option<&Self>, clock: &Clock, counters: &Arc<Counters>) -> Self {
        let shield_for = |site: &crate::config::Site| {
            let mut earlier = previous.iter().flat_map(|previous| &previous.shields);
            let kept = earlier.find(|(name, shield)| *name == site.name && shield.limits == site.shield);
            kept.cloned().unwrap_or_else(|| (site.name.clone(), Arc::new(Shield::new(site.shield))))
        };
        let mut origins = Self {
            upstreams: vec![],
            shields: config.sites.all.iter().map(shield_for).collect(),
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
            let shield = origins.shields[route.site_id].1.clone();
            origins.upstreams.push(Upstream::new(
                route.upstream.clone(),
                backends,
                shield,
                clock.clone(),
                counters.clone(),
            ));
        }
        origins
    }

    pub fn for_route(&self, route: usize) -> &Upstream {
        &self.upstreams[route]
    }

    pub fn shields(&self) -> &[(Arc<str>, Arc<Shield>)] {
        &self.shields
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
