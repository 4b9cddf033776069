//! A visitor is not kept waiting for a deletion that the disk is slow to make, yet a crash must not undo it. So one
//! byte in the folder says that the disk owes a change, and a start that finds it set drops every file.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{CHANGE_TIMEOUT, Disk, State};
use crate::clock::Time;
use crate::purge::Selection;
use crate::purge::journal::Change;

impl Disk {
    /// Drops every file if the last run ended in debt. Call it before anything is served.
    pub async fn honour_last_debt(&self) -> Result<(), String> {
        if !self.state.lock().is_in_debt {
            return Ok(());
        }
        tracing::warn!(
            "the last run ended before its disk had made a deletion, so every copy on disk is dropped"
        );
        let everything = Selection::everything();
        let sequence = self.ledger.apply(&everything, Time(0));
        let selection = serde_json::json!(everything).to_string();
        self.journal.commit(Change::Purge { sequence, time: Time(0), selection }).await
    }

    /// Commits a purge that a visitor is waiting for. If the journal is slow, the debt stands in for it.
    pub async fn commit_for_visitor(self: &Arc<Self>, changes: Vec<Change>) -> Result<(), String> {
        let queued = join_all(changes.into_iter().map(|change| self.journal.enqueue(change))).await;
        let mut committed = Box::pin(join_all(queued));
        let results = match self.changes.until(self.clock.now() + CHANGE_TIMEOUT, &mut committed).await {
            Some(results) => results,
            None if self.go_into_debt().await => vec![],
            None => committed.await,
        };
        results.into_iter().collect()
    }

    /// True once no start can overlook what has been retired or sent to the journal so far.
    pub(super) async fn go_into_debt(self: &Arc<Self>) -> bool {
        let file = self.debt.clone().lock_owned().await;
        if self.state.lock().is_in_debt {
            return true;
        }
        let disk = self.clone();
        let set = move || {
            let is_set = disk.report(file.set(true)).is_some();
            disk.state.lock().is_in_debt = is_set;
            is_set
        };
        tokio::task::spawn_blocking(set).await.unwrap_or(false)
    }

    /// Clears the byte once nothing is owed. Only the writer calls it, between its own changes.
    pub(super) fn settle_debt(&self) {
        if !self.state.lock().is_in_debt {
            return;
        }
        let Ok(file) = self.debt.try_lock() else { return };
        let mut state = self.state.lock();
        if !owes_deletions(&state) && self.journal.is_idle() {
            state.is_in_debt = false;
            drop(state);
            self.report(file.set(false));
        }
    }
}

fn owes_deletions(state: &State) -> bool {
    state.undeleted().next().is_some() || !state.unlisted.is_empty()
}
