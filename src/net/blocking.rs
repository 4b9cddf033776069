//! Calls that may wait for a disk. Nothing can interrupt one, so its caller leaves at a deadline, and the call keeps its
//! turn until it really ends. A disk that hangs therefore holds only so many threads.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::clock::{Clock, Time};

/// How often a caller that waits looks at the clock.
const POLL: Duration = Duration::from_millis(50);

pub struct BlockingCalls {
    pub clock: Clock,
    turns: Arc<Semaphore>,
    /// The subject and the deadline of each call that has a thread.
    running: Mutex<Slab<(u64, Time)>>,
    last_timeout: Mutex<Option<Time>>,
}

struct Running {
    calls: Arc<BlockingCalls>,
    index: usize,
    _turn: OwnedSemaphorePermit,
}

impl BlockingCalls {
    pub fn new(most: usize, clock: Clock) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(most));
        Arc::new(Self { clock, turns, running: Mutex::default(), last_timeout: Mutex::default() })
    }

    /// `None` if the deadline comes first. `subject` is any number for what it works on.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        subject: u64,
        deadline: Time,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let call = async {
            let turn = self.turns.clone().acquire_owned().await.ok()?;
            let index = self.running.lock().insert((subject, deadline));
            let running = Running { calls: self.clone(), index, _turn: turn };
            let work = move || {
                let _running = running;
                work()
            };
            tokio::task::spawn_blocking(work).await.ok()
        };
        self.until(deadline, call).await?
    }

    /// Waits for the disk in some other way, with the same deadline and record.
    pub async fn until<T>(&self, deadline: Time, waiting: impl Future<Output = T>) -> Option<T> {
        let mut waiting = pin!(waiting);
        loop {
            if let Ok(result) = tokio::time::timeout(POLL, &mut waiting).await {
                return Some(result);
            }
            let now = self.clock.now();
            if now >= deadline {
                *self.last_timeout.lock() = Some(now);
                return None;
            }
        }
    }

    /// The subjects of the calls that are still running past their deadlines.
    pub fn overdue(&self) -> Vec<u64> {
        let now = self.clock.now();
        let running = self.running.lock();
        running
            .iter()
            .filter(|(_, (_, deadline))| now >= *deadline)
            .map(|(_, (subject, _))| *subject)
            .collect()
    }

    /// Whether a call is overdue, or a caller has given up within `span`.
    pub fn has_been_slow(&self, span: Duration) -> bool {
        let last_timeout = *self.last_timeout.lock();
        last_timeout.is_some_and(|time| self.clock.now().since(time) < span) || !self.overdue().is_empty()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.calls.running.lock().try_remove(self.index);
    }
}

#[tokio::test]
async fn a_call_keeps_its_turn_after_its_caller_has_left() {
    let (clock, _) = Clock::manual(std::time::UNIX_EPOCH);
    let calls = BlockingCalls::new(1, clock);
    let (end, ended) = std::sync::mpsc::channel::<()>();
    assert_eq!(calls.run(1, Time(0), move || ended.recv()).await, None);
    assert_eq!(calls.run(2, Time(0), || ()).await, None);
    assert_eq!(calls.overdue(), [1]);
    drop(end);
    assert_eq!(calls.run(3, Time::NEVER, || ()).await, Some(()));
    assert!(calls.overdue().is_empty());
}
