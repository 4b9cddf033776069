//! The configuration of one moment, with the running state of its origins.

use std::sync::Arc;

use super::{Origins, Upstream};
use crate::config::{Config, Route};
use crate::policy::Request;

/// A reload replaces it. A request keeps the one that it started with.
pub struct ConfigSnapshot {
    pub config: Config,
    pub origins: Origins,
}

impl ConfigSnapshot {
    pub fn route(&self, request: &Request) -> &Route {
        &self.config.sites.routes[request.route]
    }

    /// A request's site and URL.
    pub fn locate(&self, request: &Request) -> (Arc<str>, String) {
        (self.route(request).site.clone(), request.url())
    }

    pub fn upstream(&self, request: &Request) -> &Upstream {
        self.origins.for_route(request.route)
    }
}
