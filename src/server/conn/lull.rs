//! The moment to send GOAWAY, when there is no hurry. Chromium fails a request that it is just starting when one
//! arrives, and does not send it again. So it goes in a pause between the client's requests.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep};

use super::activity::Activity;
use crate::server::ServerContext;

const PAUSE: Duration = Duration::from_millis(500);
/// For a client that never pauses.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// It begins when it is first polled.
#[derive(Default)]
pub struct Lull(Option<Waiting>);

struct Waiting {
    timer: Pin<Box<Sleep>>,
    requests: u32,
    latest: Instant,
}

impl Lull {
    pub fn poll(
        &mut self,
        server: &ServerContext,
        activity: &Activity,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        if server.is_relay_strained.load(Relaxed) {
            return Poll::Ready(());
        }
        let requests = activity.requests();
        let waiting = self.0.get_or_insert_with(|| {
            // Either timeout may end this process, and the last requests need some of that time.
            let server = &server.snapshot.load().config.server;
            let timeout = MAX_WAIT.min(server.upgrade_timeout.min(server.shutdown_timeout) / 2);
            Waiting { timer: Box::pin(sleep(PAUSE.min(timeout))), requests, latest: Instant::now() + timeout }
        });
        if std::mem::replace(&mut waiting.requests, requests) != requests {
            waiting.timer.as_mut().reset((Instant::now() + PAUSE).min(waiting.latest));
        }
        waiting.timer.as_mut().poll(context)
    }
}
