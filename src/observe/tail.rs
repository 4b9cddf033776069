//! Live requests for those who watch. A request only appends to each watcher's buffer, so a slow watcher
//! loses lines and costs no time. With nobody watching, a request reads one flag.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use bytes::{BufMut, Bytes, BytesMut};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{LogLine, Verdict};
use crate::config::{Glob, Statuses};

pub const MAX_WATCHERS: usize = 16;
const MAX_BUFFERED: usize = 256 << 10;

/// A request must pass every part. An empty list passes all.
#[derive(Default)]
pub struct Filter {
    pub sites: Vec<Arc<str>>,
    pub paths: Vec<Glob>,
    pub statuses: Vec<Statuses>,
    pub verdicts: Vec<Verdict>,
    pub clients: Vec<IpNet>,
}

#[derive(Default)]
pub struct Tail {
    is_watched: AtomicBool,
    watchers: ArcSwap<Vec<Arc<Watcher>>>,
    /// Held while `watchers` changes.
    turn: Mutex<()>,
}

/// Dropping it ends the watch.
pub struct Watch {
    tail: Arc<Tail>,
    watcher: Arc<Watcher>,
}

struct Watcher {
    filter: Filter,
    unread: Mutex<Unread>,
    news: Notify,
}

#[derive(Default)]
struct Unread {
    lines: BytesMut,
    /// How many came after `lines` had filled up.
    dropped: u64,
}

impl Tail {
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.is_watched.load(Relaxed)
    }

    /// `None` if too many are watching.
    pub fn watch(self: &Arc<Self>, filter: Filter) -> Option<Watch> {
        let watcher = Arc::new(Watcher { filter, unread: Mutex::default(), news: Notify::new() });
        let add = |all: &mut Vec<_>| (all.len() < MAX_WATCHERS).then(|| all.push(watcher.clone()));
        self.change(add).map(|()| Watch { tail: self.clone(), watcher })
    }

    pub fn record(&self, line: &LogLine<'_>) {
        for watcher in self.watchers.load().iter().filter(|watcher| watcher.filter.passes(line)) {
            let mut unread = watcher.unread.lock();
            if unread.lines.len() >= MAX_BUFFERED {
                unread.dropped += 1;
                continue;
            }
            if unread.lines.is_empty() {
                watcher.news.notify_one();
            }
            line.write_for_tail(&mut unread.lines);
        }
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Arc<Watcher>>) -> T) -> T {
        let _turn = self.turn.lock();
        let mut all = Vec::clone(&self.watchers.load());
        let result = edit(&mut all);
        self.is_watched.store(!all.is_empty(), Relaxed);
        self.watchers.store(Arc::new(all));
        result
    }
}

impl Watch {
    /// Waits for lines of JSON. If some were lost, the last is `{"dropped": N}`.
    pub async fn lines(&self) -> Bytes {
        self.watcher.news.notified().await;
        let Unread { mut lines, dropped } = std::mem::take(&mut *self.watcher.unread.lock());
        if dropped > 0 {
            lines.put(format!("{{\"dropped\":{dropped}}}\n").as_bytes());
        }
        lines.freeze()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.tail.change(|all| all.retain(|other| !Arc::ptr_eq(other, &self.watcher)));
    }
}

impl Filter {
    fn passes(&self, line: &LogLine<'_>) -> bool {
        fn any<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
            wanted.is_empty() || wanted.iter().any(matches)
        }
        any(&self.sites, |site| Some(&**site) == line.site)
            && any(&self.statuses, |statuses| statuses.contains(&line.status.as_u16()))
            && any(&self.verdicts, |verdict| *verdict == line.outcome.verdict)
            && any(&self.clients, |network| network.contains(&line.client))
            && any(&self.paths, |glob| glob.matches(line.request.path()))
    }
}
