//! Which copies on disk a start may not serve as they are. They are kept, and each is revalidated once.

use std::collections::BTreeSet;

use crate::clock::Time;
use crate::config::Config;
use crate::invalidate::Invalidator;
use crate::purge::Scope;
use crate::purge::journal::Repeat;
use crate::store::disk::Doubt;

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
