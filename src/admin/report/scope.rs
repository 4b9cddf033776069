//! What a route's figures are about: the whole edge, or the site that `?site=` names.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use http::Uri;
use http::request::Parts;

use crate::admin::error::ApiError;
use crate::admin::state::Admin;
use crate::config::Site;
use crate::observe::{Counters, Timeline};
use crate::origin::ConfigSnapshot;

pub struct Scope {
    pub admin: Arc<Admin>,
    pub snapshot: Arc<ConfigSnapshot>,
    site: Option<usize>,
}

impl FromRequestParts<Arc<Admin>> for Scope {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, admin: &Arc<Admin>) -> Result<Self, ApiError> {
        let snapshot = admin.snapshot.load_full();
        let site = parameter(&request.uri, "site").map(|name| snapshot.config.sites.require(&name));
        let site = site.transpose().map_err(ApiError::bad_request)?.map(|site| site.id);
        Ok(Self { admin: admin.clone(), snapshot, site })
    }
}

impl Scope {
    pub fn site(&self) -> Option<&Site> {
        self.site.map(|site| &self.snapshot.config.sites.all[site])
    }

    pub fn name(&self) -> Option<&str> {
        self.site().map(|site| &*site.name)
    }

    pub fn covers(&self, site: &str) -> bool {
        self.name().is_none_or(|name| name == site)
    }

    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.snapshot.config.sites.all.iter().filter(|site| self.covers(&site.name))
    }

    pub fn counters(&self) -> &Counters {
        self.site.map_or(&self.admin.counters, |site| &self.snapshot.origins.counters_of(site).own)
    }

    /// It is up to date.
    pub fn timeline(&self) -> &Timeline {
        let timeline =
            self.site.map_or(&self.admin.timeline, |site| &self.snapshot.origins.counters_of(site).timeline);
        timeline.sample(self.counters(), self.admin.clock.now());
        timeline
    }
}

/// A parameter of the query, unless it is blank.
pub fn parameter(uri: &Uri, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(uri.query()?.as_bytes());
    Some(pairs.find(|(found, _)| found == name)?.1.trim().to_owned()).filter(|value| !value.is_empty())
}
