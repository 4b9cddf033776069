//! Runs a call on a root's disk: at once if it need not wait, or else on another thread. So a root that hangs, as one on
//! a network may, holds a few threads and delays no other site.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use super::system::Wait;
use crate::clock::Clock;
use crate::net::BlockingCalls;

/// How many threads may wait for one root.
const THREADS: usize = 16;

#[derive(Clone)]
pub struct DiskCalls(Arc<BlockingCalls>);

impl Default for DiskCalls {
    fn default() -> Self {
        Self(BlockingCalls::new(THREADS, Clock::default()))
    }
}

impl DiskCalls {
    pub async fn run<T: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl Fn(Wait) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        match call(Wait::Never) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Box::pin(self.blocking(timeout, move || call(Wait::ForDisk))).await
            }
            result => result,
        }
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let result = self.0.run(0, self.0.clock.now() + timeout, call).await;
        result.unwrap_or_else(|| {
            Err(io::Error::new(ErrorKind::TimedOut, "its disk did not answer within `origin_timeout`"))
        })
    }
}
