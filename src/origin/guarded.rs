//! The running state of one site's guards: the servers of its login checks, and its rules' rates.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::rates::RuleRates;
use super::{Backend, OriginDeps, OriginLimits, Upstream};
use crate::clock::Time;
use crate::config::{self, Config, ForwardAuth, Rate, Route, Site, SiteLimits};
use crate::observe::{Reason, RequestId, SiteCounters};

pub struct SiteGuards {
    pub(super) site: Arc<str>,
    /// By `ForwardAuth::id`.
    checks: HashMap<[u8; 16], Upstream>,
    backends: Vec<Arc<Backend>>,
    /// For the checks that are not on one of the site's origins.
    own_limits: Option<Arc<OriginLimits>>,
    rates: Option<RuleRates>,
}

impl SiteGuards {
    /// `limits` and `counters` are the site's.
    pub(super) fn new(
        config: &Config,
        site: &Site,
        (limits, counters): (&Arc<OriginLimits>, &Arc<SiteCounters>),
        previous: Option<&Self>,
        deps: &OriginDeps,
    ) -> Self {
        let has_rates = site.guards.iter().flat_map(|guards| &guards.rules).any(|guard| guard.rate.is_some());
        let rates = has_rates.then(|| previous.and_then(|old| old.rates.clone()).unwrap_or_default());
        let mut state = Self {
            site: site.name.clone(),
            checks: HashMap::default(),
            backends: vec![],
            own_limits: None,
            rates,
        };
        let fallback = config.sites.fallback(site);
        for check in site.guards.iter().flat_map(|guards| guards.checks()) {
            let ca = fallback.upstream.ca.clone();
            let mut upstream = config::Upstream::of_origins(vec![check.server.clone()]);
            upstream.timeout = check.timeout;
            upstream.ca = ca;
            let route = Route { upstream, ..Route::with_defaults(site.id, site.name.clone()) };
            let known = state.backends.iter().chain(previous.iter().flat_map(|old| &old.backends));
            let backend =
                { known }.find(|backend| backend.serves(&check.server, &route.upstream.ca)).cloned();
            let backend =
                backend.unwrap_or_else(|| Backend::new(&route, &check.server, config.server.threads));
            state.backends.push(backend.clone());
            // A slow origin must not keep members from the pages that are stored, unless it is the check's server too.
            let is_origin = config
                .sites
                .routes_of(site)
                .iter()
                .any(|route| route.upstream.origins.contains(&check.server));
            let own_limits = || {
                let settings = SiteLimits { unknown_path_slots: None, client_rate: None, ..site.limits };
                Arc::new(OriginLimits::new(settings, deps.budget.clone(), deps.clock.clone()))
            };
            let limits =
                if is_origin { limits } else { state.own_limits.get_or_insert_with(own_limits) }.clone();
            state.checks.insert(
                check.id,
                Upstream::new(route.upstream, vec![backend], limits, counters.clone(), deps),
            );
        }
        state
    }

    pub fn upstream_of(&self, check: &ForwardAuth) -> Option<&Upstream> {
        self.checks.get(&check.id)
    }

    /// Counts a request against its client's rate under each of its rules. `from_peer` is its id, if another node took it.
    pub fn admit(&self, rates: &[Rate], client: IpAddr, from_peer: Option<RequestId>) -> Result<(), Reason> {
        self.rates.as_ref().map_or(Ok(()), |counts| counts.admit(rates, client, from_peer))
    }

    pub(super) fn close_idle(&self, is_room_needed: bool) {
        self.backends.iter().for_each(|backend| backend.close_idle(is_room_needed));
    }

    pub(super) fn tend(&self, now: Time) {
        self.close_idle(false);
        self.own_limits.iter().for_each(|limits| limits.tick());
        self.checks.values().for_each(|upstream| upstream.retry_if_due(now));
    }
}
