//! Runs HTTP/2 streams for hyper, which asks for that straight after it has handed us the request.

use std::sync::Arc;

use futures_util::FutureExt;

use crate::server::conn::activity::Activity;

#[derive(Clone)]
pub struct Executor(pub Arc<Activity>);

impl<F: Future<Output = ()> + Send + Unpin + 'static> hyper::rt::Executor<F> for Executor {
    /// A hit that fits its client's window is handed over whole in one poll, and so needs no task.
    fn execute(&self, mut stream: F) {
        let is_done = self.0.is_latest_answered() && (&mut stream).now_or_never().is_some();
        self.0.streams.started((!is_done).then(|| tokio::spawn(stream).abort_handle()));
    }
}
