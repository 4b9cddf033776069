//! One HTTP/2 or HTTP/3 stream, from its request until its client has taken the last byte. One that has to wait has a task,
//! and ending that task resets the stream.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::footprint::{self, Footprint};
use super::pace::Pace;
use super::registry::{Registration, Registry};
use crate::memory::Slack;

pub const MAX_STREAMS: u32 = 128;
const MANY: usize = 8;

pub struct Stream {
    pub pace: Pace,
    /// How much its connection had written when this stream was last seen to move.
    pub written_when_moving: AtomicU64,
    task: OnceLock<AbortHandle>,
    footprint: Arc<Footprint>,
    _registration: Registration<Stream>,
}

/// One connection's.
#[derive(Default)]
pub struct Streams {
    pub open: Arc<Registry<Stream>>,
    /// The stream whose response is about to be started.
    starting: Mutex<Option<Arc<Stream>>>,
}

impl Streams {
    pub fn are_many(&self) -> bool {
        self.open.count() > MANY
    }

    /// How far the account may go for one more stream's needs.
    pub fn slack(&self) -> Slack {
        if self.are_many() { Slack::LeaveLast } else { Slack::Reserve }
    }

    /// For a request that is about to be answered. `None` if there is no room for one more.
    pub fn add(&self, footprint: &Arc<Footprint>, written: u64) -> Option<Arc<Stream>> {
        let stream = self.register(footprint, written)?;
        *self.starting.lock() = Some(stream.clone());
        Some(stream)
    }

    pub fn register(&self, footprint: &Arc<Footprint>, written: u64) -> Option<Arc<Stream>> {
        footprint.try_add(footprint::STREAM, self.slack()).then_some(())?;
        let pace = Pace::default();
        let task = OnceLock::new();
        let footprint = footprint.clone();
        Some(self.open.add(|_registration| Stream {
            pace,
            written_when_moving: written.into(),
            task,
            footprint,
            _registration,
        }))
    }

    /// Hears that the latest response has been started, and of its task if it needs one.
    pub fn started(&self, task: Option<AbortHandle>) {
        if let (Some(stream), Some(task)) = (self.starting.lock().take(), task) {
            stream.task.set(task).ok();
        }
    }
}

impl Stream {
    /// False if it is too late: the h2 crate has been given its last byte, and keeps that until the client reads it.
    pub fn reset(&self) -> bool {
        self.task.get().filter(|task| !task.is_finished()).map(AbortHandle::abort).is_some()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.footprint.remove(footprint::STREAM);
    }
}
