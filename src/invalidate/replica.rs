//! Purges that arrive by the cluster's log, our own among them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::history::{Detail, SentUrl, abridged};
use super::{Invalidator, Order};
use crate::cluster::{Logged, Replica};
use crate::purge::journal::{Bookmark, Change};
use crate::purge::{Purge, PurgeError, Selection};

/// What other nodes' histories say of a purge.
#[derive(serde::Serialize, serde::Deserialize)]
struct About {
    source: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    event: Option<String>,
    purge: Purge,
    omitted: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    urls: Vec<SentUrl>,
}

pub struct LogReplica<F> {
    invalidator: Arc<Invalidator>,
    /// Understands a purge under the configuration of the moment.
    resolve: F,
    unsaved: Vec<Change>,
}

impl Order {
    pub(super) fn about(&self) -> serde_json::Value {
        let (purge, omitted) = abridged(&self.understood);
        let urls = self.detail.urls.clone();
        serde_json::json!(About {
            source: self.source.clone(),
            event: self.event.clone(),
            purge,
            omitted,
            urls
        })
    }
}

impl<F> LogReplica<F> {
    pub fn new(invalidator: Arc<Invalidator>, resolve: F) -> Self {
        Self { invalidator, resolve, unsaved: vec![] }
    }
}

impl<F: Fn(&Purge) -> Result<(Selection, Purge), PurgeError> + Send> Replica for LogReplica<F> {
    fn apply(&mut self, logged: Logged, age: Duration) -> u64 {
        let invalidator = &self.invalidator;
        let mut notes = vec![];
        let about = |source: &str, purge| About {
            source: source.into(),
            event: None,
            purge,
            omitted: 0,
            urls: vec![],
        };
        let understood = match logged {
            Logged::Ours(selection) => Ok((selection, None)),
            Logged::Theirs(entry) => {
                let about = entry.about.and_then(|about| serde_json::from_value::<About>(about).ok());
                let named =
                    |about: About| About { source: format!("{} on {}", about.source, entry.node), ..about };
                Ok((entry.selection, about.map(named)))
            }
            Logged::Published(json) => crate::inspect::json::parse_json(&json)
                .and_then(|purge| (self.resolve)(&purge).map_err(|error| error.to_string()))
                .map(|(selection, purge)| (selection, Some(about("nats", purge)))),
            Logged::Malformed(error) => Err(error),
            Logged::Missed(why) => {
                why.inspect(|why| {
                    tracing::warn!("{why}, so purges may have been missed and every copy is dropped")
                });
                notes.extend(why.map(str::to_owned));
                Ok((
                    Selection::everything(),
                    why.map(|_| about("cluster", Purge { all: true, ..Purge::default() })),
                ))
            }
        };
        let Ok((selection, about)) = understood.map_err(|error| invalidator.refuse("nats", error)) else {
            return 0;
        };
        let (sequence, change) = invalidator.put_in_force(&selection, invalidator.clock.now() - age);
        self.unsaved.extend(change);
        if let Some(About { source, event, purge, omitted, urls }) = about {
            let detail = Detail { urls, matched: None };
            invalidator.record(sequence, (source, event), &purge, omitted, notes, detail);
        }
        sequence
    }

    async fn save(&mut self, bookmark: Bookmark) {
        *self.invalidator.bookmark.lock() = bookmark;
        let Some(disk) = &self.invalidator.store.disk else { return };
        // They are kept until the end, in case this is dropped half way and the bookmark goes on.
        let changes = self.unsaved.iter().cloned().chain([Change::Bookmark(bookmark)]);
        let saved = join_all(changes.map(|change| disk.journal.commit(change))).await;
        if let Some(error) = saved.into_iter().find_map(Result::err) {
            tracing::error!("{error}");
        }
        self.unsaved.clear();
    }
}
