//! A response body on its way in. It holds its slot and its connection until it ends, and fails
//! if the origin falls silent while we are waiting for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::time::{Instant, Sleep};

use super::pool::Connection;
use super::{Backend, Slot};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct OriginBody {
    inner: Incoming,
    connection: Option<(Connection, Arc<Backend>)>,
    slot: Option<Slot>,
    stall: Stall,
}

/// Times how long a body has kept us waiting. One that never does costs no timer.
pub struct Stall {
    limit: Duration,
    timer: Option<Pin<Box<Sleep>>>,
    waiting: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the body stalled")]
pub struct Stalled;

impl OriginBody {
    pub(super) fn new(
        inner: Incoming,
        connection: Connection,
        backend: Arc<Backend>,
        timeout: Duration,
    ) -> Self {
        Self { inner, connection: Some((connection, backend)), slot: None, stall: Stall::new(timeout) }
    }

    /// Holds `slot` in place of any that it had.
    pub fn hold(&mut self, slot: Slot) {
        self.slot = Some(slot);
    }

    /// For streams, which may rightly be silent for longer than a page.
    pub fn allow_silence(&mut self, limit: Duration) {
        self.stall.limit = limit;
    }

    fn release(&mut self) {
        self.slot = None;
        if let Some((connection, backend)) = self.connection.take() {
            backend.pool.put(connection);
        }
    }
}

impl Body for OriginBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = Pin::new(&mut self.inner).poll_frame(context);
        let frame = ready!(self.stall.watch(polled, context))?;
        if frame.is_none() || self.inner.is_end_stream() {
            self.release();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

impl Drop for OriginBody {
    fn drop(&mut self) {
        if self.inner.is_end_stream() {
            self.release();
        }
    }
}

impl Stall {
    pub fn new(limit: Duration) -> Self {
        Self { limit, timer: None, waiting: false }
    }

    /// Passes a poll's result on, unless it has been pending for too long.
    pub fn watch<T>(&mut self, polled: Poll<T>, context: &mut Context<'_>) -> Poll<Result<T, Stalled>> {
        if let Poll::Ready(value) = polled {
            self.waiting = false;
            return Poll::Ready(Ok(value));
        }
        let timer = self.timer.get_or_insert_with(|| Box::pin(tokio::time::sleep(self.limit)));
        if !std::mem::replace(&mut self.waiting, true) {
            timer.as_mut().reset(Instant::now() + self.limit);
        }
        timer.as_mut().poll(context).map(|()| Err(Stalled))
    }
}
