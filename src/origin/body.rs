//! A response body on its way in. It holds its slot and its connection until it ends, and fails
//! if the origin falls silent while we are waiting for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep};

use super::pool::Connection;
use super::{Backend, Slot};

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct OriginBody {
    inner: Inner,
    connection: Option<(Connection, Arc<Backend>)>,
    slot: Option<Slot>,
    stall: Stall,
}

enum Inner {
    Direct(Incoming),
    /// By way of a peer, with how much is left. The lock is never taken; it only makes this `Sync`.
    Relayed(Mutex<BoxStream<'static, Result<Bytes, BoxError>>>, Option<u64>),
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
        Self {
            inner: Inner::Direct(inner),
            connection: Some((connection, backend)),
            slot: None,
            stall: Stall::new(timeout),
        }
    }

    /// `chunks` has time limits of its own.
    pub fn relayed(chunks: BoxStream<'static, Result<Bytes, BoxError>>, length: Option<u64>) -> Self {
        Self {
            inner: Inner::Relayed(chunks.into(), length),
            connection: None,
            slot: None,
            stall: Stall::new(Duration::ZERO),
        }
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
        let polled = match &mut self.inner {
            Inner::Direct(body) => Pin::new(body).poll_frame(context),
            Inner::Relayed(_, Some(0)) => return Poll::Ready(None),
            Inner::Relayed(chunks, left) => {
                let data = ready!(chunks.get_mut().poll_next_unpin(context)).transpose()?;
                *left = data
                    .as_ref()
                    .map_or(Some(0), |data| left.map(|left| left.saturating_sub(data.len() as u64)));
                return Poll::Ready(data.map(|data| Ok(Frame::data(data))));
            }
        };
        let frame = ready!(self.stall.watch(polled, context))?;
        if frame.is_none() || self.is_end_stream() {
            self.release();
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Inner::Direct(body) => body.size_hint(),
            Inner::Relayed(_, left) => left.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}

impl Drop for OriginBody {
    fn drop(&mut self) {
        if self.is_end_stream() {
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
