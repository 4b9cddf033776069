//! The one pool for work that is too long for a thread that serves visitors: compressing, parsing and hashing.
//!
//! Small and large work have threads of their own, so small work never waits for large. Within each, sites take turns,
//! and a site's smaller jobs go first.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Work on up to this many bytes takes a few milliseconds.
pub const SMALL_WORK: usize = 256 << 10;
/// Parsing takes several times a body's size in memory, so only a few large ones are read at once.
const MAX_LARGE_THREADS: usize = 4;
/// Work that can be done without is not added behind this many small jobs of its site.
const MAX_WAITING_SMALL: usize = 32;

/// It does the work, and gives what hands the result over.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce()> + Send>;

pub struct CpuPool {
    small: Arc<Mutex<Lane>>,
    large: Arc<Mutex<Lane>>,
}

struct Lane {
    idle_threads: usize,
    waiting: FairQueue<Job>,
}

impl CpuPool {
    /// `threads` is how many serve visitors.
    pub fn new(threads: usize) -> Self {
        let lane = |idle_threads| Arc::new(Mutex::new(Lane { idle_threads, waiting: FairQueue::new() }));
        // One more, since a password's hash may occupy a thread for a long time.
        Self { small: lane(threads + 1), large: lane(threads.div_ceil(2).min(MAX_LARGE_THREADS)) }
    }

    /// Queues `work` on about `size` bytes at once. It is skipped if the future is dropped before it has begun.
    /// The result is `None` if it panics, or the edge is stopping.
    pub fn run<T, W>(
        &self,
        site: &Arc<str>,
        size: usize,
        work: W,
    ) -> impl Future<Output = Option<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> T + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let job = move || -> Box<dyn FnOnce()> {
            let done = (!sender.is_closed()).then(|| catch_unwind(AssertUnwindSafe(work)).ok()).flatten();
            Box::new(move || _ = sender.send(done))
        };
        let shared = if size <= SMALL_WORK { &self.small } else { &self.large };
        let mut lane = shared.lock();
        lane.waiting.push(site, size, Box::new(job));
        if lane.idle_threads > 0 {
            lane.idle_threads -= 1;
            let shared = shared.clone();
            tokio::task::spawn_blocking(move || run_until_empty(&shared));
        }
        result.map(|done| done.ok().flatten())
    }

    /// Whether work that can be done without should be left undone for now.
    pub fn is_busy(&self, site: &str, size: usize) -> bool {
        if size <= SMALL_WORK {
            self.small.lock().waiting.count_of(site) >= MAX_WAITING_SMALL
        } else {
            self.large.lock().idle_threads == 0
        }
    }
}

fn run_until_empty(shared: &Mutex<Lane>) {
    let next_or_idle = || {
        let mut lane = shared.lock();
        let job = lane.waiting.pop();
        lane.idle_threads += usize::from(job.is_none());
        job
    };
    let mut next = next_or_idle();
    while let Some(job) = next {
        let hand_over = job();
        // In this order, whoever asks for more work once it has this result does not find the lane busy.
        next = next_or_idle();
        hand_over();
    }
}

/// The sites that have jobs waiting, with the next to be served first.
struct FairQueue<T> {
    sites: VecDeque<SiteQueue<T>>,
    arrivals: u64,
}

struct SiteQueue<T> {
    site: Arc<str>,
    /// The sizes of the jobs that have been taken, together.
    taken: usize,
    /// Each job with its size, by its rank and then its arrival. The rank is its size plus what had been taken when it
    /// came. So small jobs pass a large one only until they add up to its size.
    jobs: BTreeMap<(usize, u64), (usize, T)>,
}

impl<T> FairQueue<T> {
    fn new() -> Self {
        Self { sites: VecDeque::new(), arrivals: 0 }
    }

    fn push(&mut self, site: &Arc<str>, size: usize, job: T) {
        let index = self.sites.iter().position(|queue| queue.site == *site).unwrap_or_else(|| {
            self.sites.push_back(SiteQueue { site: site.clone(), taken: 0, jobs: BTreeMap::new() });
            self.sites.len() - 1
        });
        self.arrivals += 1;
        let queue = &mut self.sites[index];
        queue.jobs.insert((queue.taken + size, self.arrivals), (size.max(1), job));
    }

    fn pop(&mut self) -> Option<T> {
        let mut queue = self.sites.pop_front()?;
        let (_, (size, job)) = queue.jobs.pop_first()?;
        queue.taken += size;
        if !queue.jobs.is_empty() {
            self.sites.push_back(queue);
        }
        Some(job)
    }

    fn count_of(&self, site: &str) -> usize {
        self.sites.iter().find(|queue| *queue.site == *site).map_or(0, |queue| queue.jobs.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_take_turns_and_small_jobs_go_first_without_starving_a_large_one() {
        let mut queue = FairQueue::new();
        for (site, size) in [("a", 900), ("a", 800), ("a", 10), ("b", 5000), ("b", 6000)] {
            queue.push(&site.into(), size, size);
        }
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), [10, 5000, 800, 6000, 900]);

        queue.push(&"a".into(), 1000, 1000);
        let passed_by = (0..100).position(|_| {
            queue.push(&"a".into(), 100, 100);
            queue.pop() == Some(1000)
        });
        assert_eq!(passed_by, Some(9));
    }

    #[tokio::test]
    async fn small_work_does_not_wait_for_large_and_a_panic_costs_no_thread() {
        let pool = CpuPool::new(1);
        let site = "a".into();
        let (release, gate) = std::sync::mpsc::channel::<()>();
        let large = pool.run(&site, SMALL_WORK + 1, move || {
            gate.recv().ok();
            std::panic::resume_unwind(Box::new(()))
        });
        assert!(pool.is_busy("b", SMALL_WORK + 1));
        assert_eq!(pool.run(&site, 1, || 7).await, Some(7));
        drop(release);
        assert_eq!(large.await, None::<()>);
        assert_eq!(pool.run(&site, SMALL_WORK + 1, || 8).await, Some(8));
    }
}
