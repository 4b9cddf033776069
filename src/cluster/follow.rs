//! Applying the log, in order. Whenever entries may have been missed, every copy is dropped first.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_nats::jetstream::consumer::DeliverPolicy;
use bytes::Bytes;
use futures_util::StreamExt;

use super::link::{Link, NATS_TIMEOUT, nanoseconds};
use super::messages::{MemberEntry, Position, PurgeEntry};
use super::reader::{Entry, Reader};
use super::{Applied, Cluster};
use crate::config;
use crate::net::BoxError;
use crate::purge::Selection;
use crate::purge::journal::Bookmark;

/// What the log is applied to.
pub trait Replica {
    /// Puts a purge that was sent `age` ago in force, and returns its sequence in the ledger.
    fn apply(&mut self, logged: Logged, age: Duration) -> u64;
    /// Makes what has been applied durable, and then the bookmark.
    fn save(&mut self, bookmark: Bookmark) -> impl Future<Output = ()> + Send;
}

pub enum Logged {
    Ours(Selection),
    Theirs(PurgeEntry),
    /// The JSON of `POST /purge`, from another system.
    Published(Bytes),
    Malformed(String),
    /// Entries have been missed, and why; or this node has never followed the log.
    Missed(Option<&'static str>),
}

pub struct Follower<'a, R> {
    pub cluster: &'a Cluster,
    pub link: &'a Link,
    pub replica: &'a mut R,
    pub bookmark: &'a mut Bookmark,
    /// The sequence of the entry by which we joined this time.
    pub joined: u64,
}

impl<R: Replica> Follower<'_, R> {
    pub async fn run(mut self) -> Result<std::convert::Infallible, BoxError> {
        let joined_at = self.read_members().await?;
        let stream = self.link.identity();
        let Bookmark { stream: followed, sequence, .. } = *self.bookmark;
        let missed = match () {
            () if followed == 0 => Some(None),
            () if followed != stream => Some(Some("the stream has been created anew")),
            () if sequence >= self.joined => Some(Some("the stream has lost its end")),
            () => None,
        };
        if let Some(why) = missed {
            self.begin(self.joined);
            self.replica.apply(Logged::Missed(why), Duration::ZERO);
            *self.bookmark = Bookmark { stream, sequence: self.joined, stamp: joined_at };
        }
        // The last entry that we applied is read again, to see that it is still the same one.
        let mut reader = Reader::new(self.link, &self.cluster.newest, self.bookmark.sequence);
        loop {
            let batch = reader.next().await;
            let mut ours = vec![];
            let mut senders = vec![];
            let saved = self.bookmark.sequence;
            for message in &batch {
                self.apply(message, joined_at, &mut ours, &mut senders).await?;
            }
            // Probes alone are not worth a sync. After a restart they are read again.
            let is_probes = (saved + 1..)
                .zip(&batch)
                .all(|(next, entry)| entry.sequence == next && entry.subject == self.cluster.subjects.probe);
            if !is_probes {
                self.replica.save(*self.bookmark).await;
            }
            self.cluster.applied.send_replace(Position { stream, sequence: self.bookmark.sequence });
            self.cluster.newest.fetch_max(self.bookmark.sequence, SeqCst);
            for (id, applied) in ours {
                self.cluster.awaited.lock().remove(&id).map(|sender| sender.send(applied));
            }
            senders.sort();
            senders.dedup();
            for node in senders {
                self.cluster.report(self.link, self.cluster.subjects.confirm(&node)).await?;
            }
        }
    }

    async fn apply(
        &mut self,
        message: &Entry,
        joined_at: u64,
        ours: &mut Vec<(u64, Applied)>,
        senders: &mut Vec<String>,
    ) -> Result<(), BoxError> {
        let cluster = self.cluster;
        let sequence = message.sequence;
        let stamp = message.stamp;
        let last = *self.bookmark;
        if (sequence, stamp) == (last.sequence, last.stamp) {
            self.begin(sequence);
            return Ok(());
        }
        let position = self.begin(sequence);
        if sequence != last.sequence + 1 {
            self.replica.apply(Logged::Missed(Some("entries are gone from the stream")), Duration::ZERO);
        }
        *self.bookmark = Bookmark { sequence, stamp, ..last };
        // Both stamps are the server's, so our own clock may be wrong.
        let age = Duration::from_nanos(joined_at.saturating_sub(stamp));
        if *message.subject == *cluster.subjects.purge {
            self.replica.apply(Logged::Published(message.payload.clone()), age);
        } else if *message.subject == *cluster.subjects.log {
            match serde_json::from_slice::<PurgeEntry>(&message.payload) {
                Ok(PurgeEntry { id, selection, .. }) if cluster.awaited.lock().contains_key(&id) => {
                    let sequence = self.replica.apply(Logged::Ours(selection), age);
                    ours.push((id, Applied { sequence, position, members: cluster.members.load_full() }));
                }
                Ok(entry) => {
                    senders.extend(config::Cluster::node_name(&entry.node));
                    self.replica.apply(Logged::Theirs(entry), age);
                }
                Err(error) => {
                    _ = self.replica.apply(Logged::Malformed(format!("entry {sequence}: {error}")), age)
                }
            }
        } else if sequence > self.joined
            && let Some((node, entry)) = self.member_entry(message)
        {
            match entry {
                MemberEntry::Join(card)
                    if node == cluster.settings.node && card.instance != cluster.instance =>
                {
                    return Err("another process has taken this node's name".into());
                }
                MemberEntry::Leave { instance } if instance == cluster.instance => {
                    _ = cluster.announce(self.link).await?
                }
                entry => cluster.enrol(vec![(node, entry, age)]),
            }
        }
        Ok(())
    }

    fn begin(&self, sequence: u64) -> Position {
        let position = Position { stream: self.link.identity(), sequence };
        *self.cluster.begun.lock() = position;
        position
    }

    /// Learns the members from each node's last entry, and returns the stamp of our own.
    async fn read_members(&self) -> Result<u64, BoxError> {
        let mut messages =
            self.link.read(DeliverPolicy::LastPerSubject, self.cluster.subjects.member(">")).await?;
        let mut entries = vec![];
        let mut joined_at = None;
        let mut pending = 1;
        while pending > 0 || joined_at.is_none() {
            let message = tokio::time::timeout(NATS_TIMEOUT, messages.next())
                .await?
                .ok_or("the stream has ended")??;
            let info = message.info()?;
            let stamp = nanoseconds(info.published);
            entries
                .extend(self.member_entry(&Entry::of(&message)?).map(|(node, entry)| (node, entry, stamp)));
            (joined_at, pending) =
                (joined_at.or((info.stream_sequence == self.joined).then_some(stamp)), info.pending);
        }
        let joined_at = joined_at.unwrap_or_default();
        let aged =
            |(node, entry, stamp)| (node, entry, Duration::from_nanos(joined_at.saturating_sub(stamp)));
        self.cluster.enrol(entries.into_iter().map(aged).collect());
        Ok(joined_at)
    }

    fn member_entry(&self, message: &Entry) -> Option<(String, MemberEntry)> {
        let node =
            config::Cluster::node_name(message.subject.strip_prefix(&self.cluster.subjects.member(""))?)
                .ok()?;
        Some((node, serde_json::from_slice(&message.payload).ok()?))
    }
}
