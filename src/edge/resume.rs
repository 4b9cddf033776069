//! Which of the last run's copies a start may serve. Those on disk that are in doubt are kept, and each is revalidated once.

use std::collections::BTreeSet;
use std::time::Duration;

use super::copies::Summary;
use crate::clock::Time;
use crate::config::{Config, Lineage};
use crate::invalidate::Invalidator;
use crate::purge::Scope;
use crate::purge::journal::{Bookmark, Repeat};
use crate::store::disk::Doubt;
use crate::store::handover::{Intake, Numbering};

/// More copies than any memory holds, and far fewer than the leap of the orders between two runs with a disk.
const ORDERS_FOR_COPIES: u64 = 1 << 32;
/// A smaller lead lengthens no lifetime by a whole second.
const LEAST_LEAD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// The ports have been closed.
    AfterStop,
    /// The ports have stayed open, so no purge was lost.
    ByHandover,
}

/// Resolves once a crash cannot undo it.
pub async fn doubt_copies(
    invalidator: &Invalidator,
    config: &Config,
    start: Start,
    doubt: Option<Doubt>,
) -> Result<(), String> {
    if !invalidator.store.disk.as_ref().is_some_and(|disk| disk.is_in_use() && !disk.journal.is_new) {
        return Ok(());
    }
    if let Some(doubt) = doubt {
        tracing::warn!("{}, so each copy on disk is revalidated before it is served", doubt.describe());
        return invalidator.doubt(vec![Scope::Everywhere]).await;
    }
    let sites = sites_with_senders(config);
    if start == Start::ByHandover || sites.is_empty() {
        return Ok(());
    }
    for site in &sites {
        tracing::info!(
            "purges for {site} may have been lost while the edge was stopped, so each of its copies on disk is revalidated before it is served"
        );
    }
    invalidator.doubt(sites.into_iter().map(|site| Scope::Site(site.into())).collect()).await
}

/// Gets the store ready for the copies in the last process's memory, unless they cannot be trusted here.
/// `routes` are those from which `config` has inherited its keys.
pub async fn expect_copies(
    invalidator: &Invalidator,
    config: &Config,
    routes: &[Lineage],
    summary: &Summary,
) -> Result<Option<Intake>, String> {
    let store = &invalidator.store;
    let disk = store.disk.as_ref();
    let same_disk = disk.filter(|disk| Some(disk.journal.identity) == summary.journal);
    if let Some(disk) = same_disk {
        disk.retire_leftovers(&summary.leftovers);
    }
    if disk.is_none() {
        *invalidator.bookmark.lock() = summary.bookmark.unwrap_or_default();
    }
    let resumes_log_at = config.cluster.as_ref().map(|_| *invalidator.bookmark.lock());
    if let Some(why) = objection(summary, routes, resumes_log_at) {
        tracing::warn!("the copies in memory are not kept: {why}");
        return Ok(None);
    }
    let numbering = match same_disk {
        Some(_) => Numbering::Kept,
        None => Numbering::Anew(invalidator.flights.reserve_orders(ORDERS_FOR_COPIES)),
    };
    let intake = Intake::begin(store.clone(), numbering, config.limits.variants);
    if summary.lead >= LEAST_LEAD {
        tracing::warn!(
            "the clock has been set back, so each copy in memory is revalidated before it is served"
        );
        invalidator.doubt(vec![Scope::Everywhere]).await?;
    }
    Ok(Some(intake))
}

fn objection(
    summary: &Summary,
    routes: &[Lineage],
    resumes_log_at: Option<Bookmark>,
) -> Option<&'static str> {
    match (summary.bookmark, resumes_log_at) {
        // The same key might stand for another origin's page.
        _ if summary.routes != routes => Some("the disk was last used under other settings"),
        (None, None) => None,
        (Some(_), None) => Some("this node has left its cluster"),
        (None, Some(_)) => Some("this node has joined a cluster"),
        (Some(applied), Some(next)) if next.stream != applied.stream || next.sequence > applied.sequence => {
            Some("the disk has followed another part of the cluster's log")
        }
        (Some(_), Some(_)) => None,
    }
}

/// A repeat is due after its delay, and not when a clock that has been set back shows its time again.
pub fn bring_forward(repeats: &mut [Repeat], doubt: Option<Doubt>) {
    if let Some(Doubt::ClockSetBack(step)) = doubt {
        for repeat in repeats.iter_mut().filter(|repeat| repeat.due != Time::NEVER) {
            repeat.due = repeat.due - step;
        }
    }
}

/// Most of those that send webhooks, or another cache's purges, try only once.
fn sites_with_senders(config: &Config) -> BTreeSet<&str> {
    let hooked = config.webhooks.iter().map(|hook| &*hook.site);
    hooked.chain(config.compat.iter().map(|port| &*port.site)).collect()
}

#[test]
fn copies_are_refused_unless_the_log_resumes_where_they_left_it_or_before() {
    let at = |stream, sequence| Some(Bookmark { stream, sequence, stamp: 0 });
    for (applied, resumed, is_refused) in [
        (None, None, false),
        (at(1, 5), at(1, 5), false),
        (at(1, 5), at(1, 4), false),
        (at(1, 5), at(1, 6), true),
        (at(1, 5), at(2, 5), true),
        (at(1, 5), None, true),
        (None, at(1, 5), true),
    ] {
        let lead = Duration::ZERO;
        let summary =
            Summary { format: 1, routes: vec![], bookmark: applied, journal: None, leftovers: vec![], lead };
        assert_eq!(objection(&summary, &[], resumed).is_some(), is_refused);
    }
}
