//! Edits that a sender has just described. Ghost reports one edit twice: by a delivery that names the post, and by a
//! notice that says only that something has changed. A notice with no such delivery beside it must purge every page.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

/// The two may come in either order, within this time. Ghost waits 2 s for an answer.
const TOGETHER: Duration = Duration::from_secs(1);
const MAX_EDITS: usize = 256;

#[derive(Default)]
pub struct Edits {
    recent: Mutex<VecDeque<Edit>>,
    news: Notify,
}

struct Edit {
    site: Arc<str>,
    id: String,
    heard: Instant,
    has_had_notice: bool,
}

impl Edits {
    /// `id` is the same in every delivery about one edit.
    pub fn note(&self, site: &Arc<str>, id: String) {
        let mut recent = self.recent.lock();
        // A change of tags alone leaves the post's time as it was, so a later edit may have the same id.
        if !recent.iter().any(|edit| edit.site == *site && edit.id == id && edit.heard.elapsed() <= TOGETHER)
        {
            recent.push_front(Edit { site: site.clone(), id, heard: Instant::now(), has_had_notice: false });
            recent.truncate(MAX_EDITS);
            self.news.notify_waiters();
        }
    }

    /// Whether an edit explains a notice. Each explains only one.
    pub async fn explain_notice(&self, site: &str) -> bool {
        self.wait_for(site, Instant::now() - TOGETHER, |edit| {
            !std::mem::replace(&mut edit.has_had_notice, true)
        })
        .await
    }

    /// Whether an edit has been described since `start`, or is in a moment.
    pub async fn any_since(&self, site: &str, start: Instant) -> bool {
        self.wait_for(site, start, |_| true).await
    }

    async fn wait_for(&self, site: &str, start: Instant, takes: impl Fn(&mut Edit) -> bool) -> bool {
        let found = async {
            loop {
                let news = self.news.notified();
                if self
                    .recent
                    .lock()
                    .iter_mut()
                    .filter(|edit| *edit.site == *site && edit.heard >= start)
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
