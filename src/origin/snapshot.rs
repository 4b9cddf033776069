//! The configuration of one moment, with the running state of its origins.

use std::sync::Arc;

use super::{Origins, Upstream};
use crate::config::{Config, Route};
use crate::policy::{Audience, Request};

/// A reload replaces it. A request keeps the one that it started with.
pub struct ConfigSnapshot {
    pub config: Config,
    pub origins: Origins,
}

impl ConfigSnapshot {
    pub fn route(&self, request: &Request) -> &Route {
        &self.config.sites.routes[request.route]
    }

    /// For a request that was classified without knowing which cookies the origin has set.
    pub fn note_origins_cookies(&self, request: &mut Request) {
        let route = self.route(request);
        let names = self.origins.cookie_names(route.site_id);
        let by_cookies = Audience::by_cookies(&request.headers, route, |name| names.contains(name));
        request.audience = request.audience.max(by_cookies);
    }

    /// A request's site and URL.
    pub fn locate(&self, request: &Request) -> (Arc<str>, String) {
        (self.route(request).site.clone(), request.url())
    }

    pub fn upstream(&self, request: &Request) -> &Upstream {
        self.origins.for_route(request.route)
    }
}
