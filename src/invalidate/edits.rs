//! Edits that a sender has just described. Ghost reports one edit up to three times: by a delivery that names the post,
//! by a notice that says only that something has changed, and by a header on its answer to the editor. The last two
//! must purge every page unless their own edit has been described, and another editor's must not pass for that.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::Time;

/// The reports of one edit may come in any order, within this time. Ghost waits 2 s for an answer.
const TOGETHER: Duration = Duration::from_secs(1);
const MAX_REMEMBERED: usize = 256;

/// It is the same in every delivery about one edit.
#[derive(PartialEq)]
pub struct Edit {
    /// The id of the post, page or tag.
    pub subject: String,
    pub version: String,
    /// By the sender's clock, rounded down. A deletion or a change of tags alone does not say when it was made.
    pub made: Option<Time>,
}

#[derive(Default)]
pub struct Edits {
    recent: Mutex<Recent>,
    news: Notify,
}

/// Each list has the newest first.
#[derive(Default)]
struct Recent {
    described: VecDeque<Described>,
    /// The notices that no edit explained, with their site and the time at which they were sent.
    unexplained: VecDeque<(Arc<str>, Time)>,
}

struct Described {
    site: Arc<str>,
    edit: Edit,
    heard: Time,
    has_had_notice: bool,
    has_had_request: bool,
}

impl Edits {
    pub fn note(&self, site: &Arc<str>, edit: Edit, now: Time) {
        let mut recent = self.recent.lock();
        // An edit that does not say when it was made may look just like an earlier one.
        let is_known = recent.described.iter().any(|known| {
            known.site == *site
                && known.edit == edit
                && (edit.made.is_some() || now <= known.heard + TOGETHER)
        });
        if is_known {
            return;
        }
        // A late delivery's notice has come and gone, so it must not explain the next editor's.
        let has_had_notice = edit.made.is_some_and(|made| {
            recent.unexplained.iter().any(|(notified, sent)| notified == site && made <= *sent)
        });
        let site = site.clone();
        recent.described.push_front(Described {
            site,
            edit,
            heard: now,
            has_had_notice,
            has_had_request: false,
        });
        recent.described.truncate(MAX_REMEMBERED);
        self.news.notify_waiters();
    }

    /// Whether an edit explains a notice, which was `sent` by the sender's clock. Each explains only one.
    pub async fn explain_notice(&self, site: &Arc<str>, sent: Time, now: Time) -> bool {
        let takes = |described: &mut Described| {
            described.edit.made.is_none_or(|made| made <= sent)
                && !std::mem::replace(&mut described.has_had_notice, true)
        };
        let is_explained = self.wait_for(site, now - TOGETHER, takes).await;
        if !is_explained {
            let mut recent = self.recent.lock();
            recent.unexplained.push_front((site.clone(), sent));
            recent.unexplained.truncate(MAX_REMEMBERED);
        }
        is_explained
    }

    /// Whether an edit explains a request that has changed `subject`. Each explains only one.
    pub async fn explain_request(&self, site: &str, subject: &str, requested: Time) -> bool {
        let takes = |described: &mut Described| {
            described.edit.subject == subject && !std::mem::replace(&mut described.has_had_request, true)
        };
        self.wait_for(site, requested, takes).await
    }

    /// Offers `takes` the edits that have been described since `start`, and those that are in a moment.
    async fn wait_for(&self, site: &str, start: Time, takes: impl Fn(&mut Described) -> bool) -> bool {
        let found = async {
            loop {
                let news = self.news.notified();
                if self
                    .recent
                    .lock()
                    .described
                    .iter_mut()
                    .filter(|described| *described.site == *site && described.heard >= start)
                    .any(&takes)
                {
                    return;
                }
                news.await;
            }
        };
        tokio::time::timeout(TOGETHER, found).await.is_ok()
    }
}
