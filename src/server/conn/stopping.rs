//! How long a connection is kept once it is to close, as when the edge has begun to stop.

use std::pin::pin;
use std::time::Duration;

use crate::server::ServerContext;

/// After an upgrade, a connection is closed once it has idled this long. Closing it sooner would often
/// cross with its next request.
pub const RETIRED_IDLE: Duration = Duration::from_secs(5);
/// A client that has been sent GOAWAY for being idle has this long to acknowledge it, or to send a last request.
pub const DISMISSED_IDLE: Duration = Duration::from_millis(500);
/// After SIGTERM, a client that has only just connected has this long to send its request.
pub const STOPPING_TIMEOUT: Duration = Duration::from_secs(1);

/// After SIGTERM, what comes before a connection's first request has only a moment more.
pub async fn unless_stopping<T>(server: &ServerContext, opening: impl Future<Output = T>) -> Option<T> {
    let mut opening = pin!(opening);
    match server.draining.run_until_cancelled(&mut opening).await {
        None if server.successor.get().is_some() => Some(opening.await),
        None => tokio::time::timeout(STOPPING_TIMEOUT, opening).await.ok(),
        opened => opened,
    }
}
