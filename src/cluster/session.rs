//! A node's life on NATS: join, follow the log, confirm that it is up to date, and on any fault start over.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::oneshot;

use super::follow::Follower;
use super::link::{Link, NATS_TIMEOUT, nanoseconds};
use super::messages::{Changed, Position};
use super::{Cluster, Replica};
use crate::clock::Time;
use crate::config::NatsServer;
use crate::net::BoxError;
use crate::purge::journal::Bookmark;

/// How long a confirmation lasts at most. Three are sought in that time.
const LAPSE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
#[error("a running node is already named {0:?}; give each its own `cluster.node`")]
struct NameTaken(String);

/// Told once how the first try went.
type FirstTry = Option<oneshot::Sender<Result<(), String>>>;

impl Cluster {
    /// Runs until it is dropped. `first_try` hears when we have caught up or failed to, and fails if our name is taken.
    pub async fn run(
        self: Arc<Self>,
        mut replica: impl Replica,
        mut bookmark: Bookmark,
        on_change: impl Fn(Changed),
        mut first_try: FirstTry,
    ) {
        let servers = &self.settings.nats.servers;
        let mut logged = vec![];
        loop {
            for server in servers {
                let Err(error) =
                    self.session(server, &mut replica, &mut bookmark, &on_change, &mut first_try).await;
                if self.confirmed_until.swap(0, SeqCst) != 0 {
                    logged.clear();
                }
                if let Some(link) = self.link.swap(None) {
                    link.broken.cancel();
                }
                if let Some(first_try) = first_try.take_if(|_| error.is::<NameTaken>()) {
                    first_try.send(Err(error.to_string())).ok();
                    return;
                }
                let fault = format!("NATS at {}: {error}", server.address);
                if !logged.contains(&fault) && logged.len() < 16 {
                    let bound = humantime::format_duration(self.settings.unconfirmed_max_age);
                    tracing::warn!(
                        "out of touch with the cluster, so no copy older than {bound} is served; {fault}"
                    );
                    logged.push(fault.clone());
                }
                *self.fault.lock() = Some(fault);
            }
            first_try.take().map(|first_try| first_try.send(Ok(())));
            tokio::time::sleep(RETRY_PAUSE.mul_f64(1.0 + fastrand::f64())).await;
        }
    }

    /// Hears of the URLs that visitors of other nodes change, apart from any session and for as long as the link lasts.
    pub async fn overhear_changes(&self) -> Option<impl Stream<Item = Changed> + use<>> {
        let link = self.link.load_full()?;
        let subscribing = link.client.subscribe(self.subjects.changed.clone());
        let messages = tokio::time::timeout(NATS_TIMEOUT, subscribing).await.ok()?.ok()?;
        Some(messages.filter_map(|message| std::future::ready(serde_json::from_slice(&message.payload).ok())))
    }

    async fn session(
        &self,
        server: &NatsServer,
        replica: &mut impl Replica,
        bookmark: &mut Bookmark,
        on_change: &impl Fn(Changed),
        first_try: &mut FirstTry,
    ) -> Result<Infallible, BoxError> {
        let subjects = &self.subjects;
        let node = &self.settings.node;
        let link = Arc::new(Link::open(&self.settings.nats, server, subjects).await?);
        let holder =
            tokio::time::timeout(NATS_TIMEOUT / 2, link.client.request(subjects.taken(node), Bytes::new()))
                .await;
        if let Ok(Ok(_)) = holder {
            return Err(NameTaken(node.clone()).into());
        }
        let mut subscriptions = vec![];
        for subject in
            [subjects.status.clone(), subjects.confirm(node), subjects.taken(node), subjects.changed.clone()]
        {
            subscriptions.push(link.client.subscribe(subject).await?);
        }
        for member in &self.members.load().all {
            // What we knew of their positions may be of another stream, and their silence may have been ours.
            let mut report = member.report.lock();
            (report.position, report.expires) =
                (Position::default(), Instant::now() + self.settings.member_timeout);
            report.heard = Instant::now();
        }
        self.applied.send_replace(Position::default());
        let joined = self.announce(&link).await?;
        self.newest.store(joined, SeqCst);
        self.link.store(Some(link.clone()));
        let listen = async {
            let mut messages = futures_util::stream::select_all(subscriptions);
            while let Some(message) = messages.next().await {
                if let Some(requester) = message.reply {
                    link.client.publish(requester, Bytes::new()).await?;
                } else if *message.subject == *subjects.changed {
                    let changed = serde_json::from_slice::<Changed>(&message.payload);
                    changed.into_iter().filter(|changed| changed.node != *node).for_each(on_change);
                } else if let Ok(status) = serde_json::from_slice(&message.payload) {
                    self.hear(&status);
                }
            }
            Err("the connection was lost".into())
        };
        tokio::select! {
            biased;
            () = link.broken.cancelled() => Err("the connection was lost".into()),
            ended = Follower { cluster: self, link: &link, replica, bookmark, joined }.run() => ended,
            // Statuses wait until we know whose they are.
            ended = async { self.applied.subscribe().wait_for(|applied| applied.stream != 0).await.ok(); listen.await } => ended,
            ended = self.keep_confirming(&link, joined, first_try) => ended,
        }
    }

    async fn keep_confirming(
        &self,
        link: &Link,
        joined: u64,
        first_try: &mut FirstTry,
    ) -> Result<Infallible, BoxError> {
        let bound = self.settings.unconfirmed_max_age;
        // When the last acknowledged probe was sent, and its sequence.
        let lapse = LAPSE.min(bound);
        let mut proof = (Time(0), 0);
        let mut announced = (Instant::now(), joined);
        let mut applied = self.applied.subscribe();
        loop {
            let asked = self.clock.now();
            let info = link.stream.get_info().await?;
            if nanoseconds(info.created) != link.identity() {
                return Err("the stream has been created anew".into());
            }
            link.max_entry.store(info.config.max_message_size, SeqCst);
            // A leader that has lost its quorum still answers for the stream, and knows nothing of newer purges.
            // Only a write that is acknowledged shows that no other leader had taken any by then.
            if info.config.num_replicas <= 1 {
                proof = (asked, 0);
            } else if asked.since(proof.0) >= bound / 3 {
                proof = (asked, link.append(self.subjects.probe.clone(), Bytes::new()).await?);
            }
            let end = Position { stream: link.identity(), sequence: info.state.last_sequence.max(proof.1) };
            self.newest.fetch_max(end.sequence, SeqCst);
            while !applied.borrow_and_update().has_reached(end) {
                let advanced = tokio::time::timeout(NATS_TIMEOUT * 2, applied.changed()).await;
                advanced.map_err(|_| "the log's entries have stopped arriving")??;
            }
            self.confirmed_until.store((asked + lapse).min(proof.0 + bound).0.max(1), SeqCst);
            // After a long catching up, the confirmation is already too old, and another is sought at once.
            if !self.is_current() {
                continue;
            }
            self.has_caught_up.store(true, SeqCst);
            if self.fault.lock().take().is_some() {
                tracing::info!(
                    "up to date with the cluster {:?} as {:?}",
                    self.settings.name,
                    self.settings.node
                );
            }
            self.report(link, self.subjects.status.clone()).await?;
            first_try.take().map(|first_try| first_try.send(Ok(())));
            self.expire_members();
            // A newcomer knows of us only by an entry that is recent, and still in the stream.
            if announced.0.elapsed() >= self.settings.member_timeout / 4
                || announced.1 < info.state.first_sequence
            {
                announced = (Instant::now(), self.announce(link).await?);
            }
            tokio::time::sleep(lapse / 3).await;
        }
    }
}
