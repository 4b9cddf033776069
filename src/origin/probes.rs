//! Trying quiet origins for an operator who is looking. While all traffic hits, nothing else shows that one has died.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Backend, ConfigSnapshot};
use crate::clock::Time;

/// An edge may have thousands of origins. Those that have been quiet longest go first.
const MOST_AT_ONCE: usize = 16;
/// A probe that takes longer goes on, and the next look has its result.
const WAIT: Duration = Duration::from_millis(500);

/// Opens a connection to each of `backends` that has been quiet, and sends nothing on it.
pub async fn probe_quiet(snapshot: &ConfigSnapshot, backends: &[&Arc<Backend>], now: Time) {
    let sites = &snapshot.config.sites;
    let mut quiet: Vec<_> =
        backends.iter().filter_map(|backend| Some((backend.results.quiet_since(now)?, *backend))).collect();
    quiet.sort_by_key(|(since, _)| *since);
    let start = |(_, backend): (Time, &Arc<Backend>)| {
        let mut settings = sites.routes_of(sites.named(&backend.site)?).iter().map(|route| &route.upstream);
        let in_use = settings.find(|settings| {
            !settings.maintenance && settings.all_origins().any(|url| backend.serves(url, &settings.ca))
        })?;
        Some(backend.probe(in_use, now))
    };
    let probes: Vec<_> = quiet.into_iter().filter_map(start).take(MOST_AT_ONCE).collect();
    tokio::time::timeout(WAIT, join_all(probes)).await.ok();
}
