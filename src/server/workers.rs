//! One single-threaded runtime for each core. A connection stays on the thread that it was given
//! to, so serving it never takes a lock or wakes another thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Its thread ends, and its tasks are dropped, when it is dropped.
pub struct Worker {
    pub runtime: Handle,
    connections: AtomicUsize,
    _stop: oneshot::Sender<()>,
}

/// Threads that share one limit on connections.
#[derive(Clone)]
pub struct Workers(Arc<[Worker]>);

/// One connection's count on its worker.
pub struct Assignment {
    workers: std::sync::Weak<[Worker]>,
    index: usize,
    pub runtime: Handle,
}

impl Worker {
    /// `ended` is dropped once the thread has closed all its sockets.
    pub fn start(name: String, ended: impl Send + 'static) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (started, handle) = std::sync::mpsc::channel();
        // Built on its own thread, since a runtime may not be dropped inside the caller's.
        std::thread::Builder::new().name(name).spawn(move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            match runtime {
                Ok(runtime) => {
                    started.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopped).ok();
                    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
                }
                Err(error) => _ = started.send(Err(error)),
            }
            drop(ended);
        })?;
        Ok(Self { runtime: handle.recv().map_err(io::Error::other)??, connections: 0.into(), _stop: stop })
    }
}

impl Workers {
    pub fn new(workers: Vec<Worker>) -> Self {
        Self(workers.into())
    }

    pub fn first(&self) -> &Handle {
        &self.0[0].runtime
    }

    pub fn runtimes(&self) -> impl Iterator<Item = &Handle> {
        self.0.iter().map(|worker| &worker.runtime)
    }

    /// Runs a function once on each thread.
    pub fn on_each(&self) -> impl Fn(fn()) + Send + use<> {
        let runtimes: Vec<_> = self.runtimes().cloned().collect();
        move |work| runtimes.iter().for_each(|runtime| _ = runtime.spawn(async move { work() }))
    }

    /// A handle for accept loops, which run on these threads and so must not keep them alive. It chooses the
    /// thread with the fewest connections, unless there is `only` one to take.
    pub fn assigner(
        &self,
        only: Option<usize>,
    ) -> impl Fn(usize) -> Option<Assignment> + Send + Sync + use<> {
        let weak = Arc::downgrade(&self.0);
        move |limit| {
            let workers = weak.upgrade()?;
            let load = |worker: &Worker| worker.connections.load(Relaxed);
            (workers.iter().map(load).sum::<usize>() < limit).then_some(())?;
            let index = only.or_else(|| (0..workers.len()).min_by_key(|index| load(&workers[*index])))?;
            let worker = &workers[index];
            worker.connections.fetch_add(1, Relaxed);
            Some(Assignment { workers: weak.clone(), index, runtime: worker.runtime.clone() })
        }
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        if let Some(workers) = self.workers.upgrade() {
            workers[self.index].connections.fetch_sub(1, Relaxed);
        }
    }
}
