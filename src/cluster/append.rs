//! Sending to the other nodes: a purge through the log, and a visitor's change directly.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::{join_all, try_join_all};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::messages::{Changed, PurgeEntry, encode};
use super::{Cluster, Member, peer};
use crate::policy::Key;
use crate::purge::Selection;

/// What the server's own framing may take of a message.
const MARGIN: usize = 512;

pub struct Appended {
    /// In our ledger.
    pub sequence: u64,
    pub unconfirmed: Vec<String>,
}

/// Stops awaiting an entry when it is dropped.
struct Awaited<'a>(&'a Cluster, u64);

impl Cluster {
    pub fn is_linked(&self) -> bool {
        self.link.load().is_some()
    }

    /// Resolves once the purge is in force here, and every member has confirmed it or had its time.
    /// After an error it may or may not be in the log.
    pub async fn append(&self, selection: Selection, about: serde_json::Value) -> Result<Appended, String> {
        let link = self.link.load_full().ok_or_else(|| self.fault.lock().clone().unwrap_or_default())?;
        let entry = PurgeEntry {
            id: fastrand::u64(..),
            node: self.settings.node.clone(),
            selection,
            about: Some(about),
        };
        let entries = entry.split(link.max_payload().saturating_sub(MARGIN));
        let deadline = Instant::now() + self.settings.confirm_timeout * entries.len() as u32;
        let through_log = entries.into_iter().map(async |(id, entry)| {
            let (sender, applied) = oneshot::channel();
            let _awaited = Awaited(self, id);
            self.awaited.lock().insert(id, sender);
            let stored =
                link.append(self.subjects.log.clone(), entry).await.map_err(|error| error.to_string())?;
            self.newest.fetch_max(stored, SeqCst);
            applied.await.map_err(|error| error.to_string())
        });
        let applied = timeout_at(deadline, link.broken.run_until_cancelled(try_join_all(through_log))).await;
        let applied = applied.ok().flatten().ok_or("NATS did not answer in time")??;
        let last = applied.into_iter().max_by_key(|applied| applied.sequence).ok_or("nothing was sent")?;
        loop {
            let mut news = pin!(self.news.notified());
            news.as_mut().enable();
            let members = self.members.load_full();
            let still_there = last.members.all.iter().filter_map(|member| members.named(&member.node));
            let is_behind = |member: &&Arc<Member>| {
                !self.is_self(member) && !member.report.lock().position.has_reached(last.position)
            };
            let behind: Vec<_> = still_there.filter(is_behind).collect();
            if behind.iter().all(|member| member.is_silent()) || timeout_at(deadline, news).await.is_err() {
                let unconfirmed = behind.into_iter().map(|member| member.node.clone()).collect();
                return Ok(Appended { sequence: last.sequence, unconfirmed });
            }
        }
    }

    /// Has the keys' owners drop them, and then, without waiting, everyone with a copy.
    pub async fn tell_changed(&self, site: &str, keys: Vec<Key>) {
        let mut owners: Vec<_> =
            keys.iter().filter_map(|key| self.peers_for(*key).into_iter().next()).collect();
        // Otherwise we might fill again from there.
        owners.extend(keys.iter().filter_map(|key| self.previous_owner(*key)));
        owners.sort_by_key(Arc::as_ptr);
        owners.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let message = encode(&Changed { node: self.settings.node.clone(), site: site.into(), keys });
        join_all(owners.iter().map(|owner| owner.call(peer::CHANGED, message.clone()))).await;
        if let Some(link) = self.link.load_full() {
            let published = link.client.publish(self.subjects.changed.clone(), message);
            tokio::time::timeout(self.settings.peer_timeout, published).await.ok();
        }
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.0.awaited.lock().remove(&self.1);
    }
}
