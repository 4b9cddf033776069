//! Runs a node's part in its cluster, on a thread of its own so that nothing delays a confirmation.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::StartError;
use crate::admin::Admin;
use crate::cluster::Cluster;
use crate::cluster::messages::Changed;
use crate::invalidate::{Invalidator, LogReplica};
use crate::purge::Purge;
use crate::server::Worker;

/// How long a start waits for the log. After that the node serves as one that is out of touch.
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Membership {
    cluster: Arc<Cluster>,
    following: JoinHandle<()>,
    _thread: Worker,
}

/// A changed URL is not in the log, so the next process cannot catch up on those that are announced before it has joined.
/// This keeps them for it.
pub struct Overheard {
    changes: BoxStream<'static, Changed>,
    _thread: Worker,
}

impl Membership {
    /// Fails only if a running node has this one's name.
    pub async fn join(
        cluster: Arc<Cluster>,
        admin: &Admin,
        running: impl Send + 'static,
    ) -> Result<Self, StartError> {
        let thread = Worker::start("selvedge-cluster".into(), running)?;
        let (first_try, tried) = oneshot::channel();
        let bookmark = *admin.invalidator.bookmark.lock();
        let snapshot = admin.snapshot.clone();
        let invalidator = admin.invalidator.clone();
        let resolve = move |purge: &Purge| purge.resolve(&snapshot.load().config.sites);
        let replica = LogReplica::new(invalidator.clone(), resolve);
        let on_change = move |changed: Changed| invalidator.forget(&changed.site, &changed.keys);
        let following =
            thread.runtime.spawn(cluster.clone().run(replica, bookmark, on_change, Some(first_try)));
        match thread.runtime.spawn(async { tokio::time::timeout(JOIN_TIMEOUT, tried).await }).await {
            Ok(Ok(Ok(Err(name_taken)))) => Err(StartError(name_taken)),
            _ => Ok(Self { cluster, following, _thread: thread }),
        }
    }

    /// Resolves once the log is no longer followed. The future that it gives tells the other nodes.
    pub async fn leave(self, has_successor: bool) -> impl Future<Output = Option<Overheard>> {
        let Self { cluster, following, _thread: thread } = self;
        let changes = if has_successor { cluster.overhear_changes().await } else { None };
        following.abort();
        following.await.ok();
        async move {
            cluster.leave().await;
            changes.map(|changes| Overheard { changes: changes.boxed(), _thread: thread })
        }
    }
}

impl Overheard {
    /// Call it once the next process serves, and so hears of later ones by itself.
    pub async fn hand_over(mut self, invalidator: &Invalidator) {
        let next = || tokio::task::unconstrained(self.changes.next()).now_or_never().flatten();
        let heard: Vec<_> = std::iter::from_fn(next).collect();
        drop(self);
        for Changed { site, keys, .. } in heard {
            invalidator.forget_durably(&site, &keys).await;
        }
    }
}
