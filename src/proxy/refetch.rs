//! Brings hot pages back after a purge, hottest first. Each is a prefetch: it is a stranger's, yields to any flight for
//! its page, and takes only a slot that no visitor wants.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::Proxy;
use super::auth::access::{self, Access};
use super::hot_pages::{Checked, Recipe};
use crate::cache::Source;
use crate::clock::Time;
use crate::fetch::{Purpose, RequestContext};
use crate::observe::{Count, Reason, Verdict};
use crate::origin::ConfigSnapshot;

const TICK: Duration = Duration::from_millis(100);
/// Purges come in bursts, and an application may send one just before it commits its change.
const SETTLING: Duration = Duration::from_millis(250);
const AT_ONCE_FOR_A_SITE: usize = 4;

/// The ledger's sequence as it was at least `SETTLING` ago.
#[derive(Default)]
struct Settled {
    sequence: u64,
    next: Option<(u64, Time)>,
}

impl Settled {
    fn advance(&mut self, current: u64, now: Time) -> u64 {
        if let Some((sequence, _)) = self.next.take_if(|(_, seen)| now.since(*seen) >= SETTLING) {
            self.sequence = sequence;
        }
        if current > self.sequence {
            self.next.get_or_insert((current, now));
        }
        self.sequence
    }
}

/// It never ends.
pub async fn refetch_hot_pages(proxy: Arc<Proxy>, snapshot: Arc<ArcSwap<ConfigSnapshot>>) {
    let mut settled = Settled::default();
    let mut done_to = 0;
    let mut fetches = FuturesUnordered::new();
    let mut running = HashMap::<Arc<str>, usize>::default();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Some(site) = fetches.next() => {
                running.entry(site).and_modify(|count| *count -= 1);
                running.retain(|_, count| *count > 0);
                continue;
            }
            _ = ticks.tick() => {}
        }
        let now = proxy.cache.clock.now();
        let sequence = settled.advance(proxy.cache.store.ledger.sequence(), now);
        if sequence == done_to || proxy.hot_pages.are_checked_to(sequence) {
            done_to = sequence;
            continue;
        }
        let snapshot = snapshot.load_full();
        for (id, recipe) in proxy.hot_pages.due(sequence, now) {
            let Some(context) = allowed_request(&proxy, &snapshot, &recipe) else {
                proxy.hot_pages.checked(id, Checked::Gone, now);
                continue;
            };
            if proxy.cache.has_unpurged_copy(&context) {
                proxy.hot_pages.checked(id, Checked::NeedsNothing(sequence), now);
                continue;
            }
            let site = context.route().site.clone();
            let most = AT_ONCE_FOR_A_SITE.min(context.upstream().limits.free_slots());
            if running.get(&site).copied().unwrap_or(0) < most {
                *running.entry(site.clone()).or_default() += 1;
                proxy.hot_pages.begin_fetch(id);
                let proxy = &proxy;
                fetches.push(async move {
                    let result = fetch(proxy, &context).await;
                    proxy.hot_pages.checked(id, result, proxy.cache.clock.now());
                    site
                });
            }
        }
    }
}

/// `None` if, by the settings now in force, a stranger who sent it would not fill the store.
fn allowed_request(
    proxy: &Proxy,
    snapshot: &Arc<ConfigSnapshot>,
    recipe: &Recipe,
) -> Option<Arc<RequestContext>> {
    let context =
        RequestContext::of_operator(snapshot.clone(), recipe.request(&snapshot.config)?, Purpose::Prefetch);
    let request = &context.request;
    let is_allowed = context.route().refetch_purged
        && super::synthetic::own_answer(request, context.route()).is_none()
        && request.bypass.is_none()
        && request.read_only.is_none()
        && !request.audience.is_personal()
        && matches!(access::check(request, &snapshot.config, &proxy.https_port), Access::Granted);
    is_allowed.then_some(context)
}

async fn fetch(proxy: &Proxy, context: &Arc<RequestContext>) -> Checked {
    let sequence = proxy.cache.store.ledger.sequence();
    let served = match proxy.cache.get(context).await {
        Ok(served) => served,
        Err(failure) if failure.reason == Reason::OriginBusy => return Checked::NoRoom,
        Err(failure) if failure.reason == Reason::Superseded => return Checked::NeedsNothing(sequence),
        Err(_) => return Checked::Failed,
    };
    // After a soft purge, the old copy stands in for these failures.
    match served.outcome.reason {
        Some(Reason::OriginBusy) => return Checked::NoRoom,
        Some(Reason::Superseded) => return Checked::NeedsNothing(sequence),
        _ => {}
    }
    if let Source::Passed(response) = &served.source {
        return if response.status().is_server_error() { Checked::Failed } else { Checked::Gone };
    }
    // A hit is a copy that had only left memory for the disk, or that the key's owner has fetched.
    if served.outcome.verdict != Verdict::Hit {
        context.upstream().counters.add(Count::Refetches, 1);
    }
    Checked::Fetched(sequence)
}
