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

use super::transport::Connection;
use super::transport::http2::WINDOW;
use super::{Backend, Pinned};
use crate::clock::Clock;
use crate::memory::{Budget, Charge, Part};
use crate::net::{BoxError, SharedSlot, Slot, Stall};
use crate::observe::{Count, SiteCounters};

/// The most that a connection's buffers hold of a body.
const BUFFERS: u64 = 96 << 10;

pub struct OriginBody {
    inner: Inner,
    connection: Option<(Connection, Arc<Backend>)>,
    /// Where the connection goes back to, if not to the pool.
    pinned: Option<Arc<Pinned>>,
    slot: Option<Slot>,
    shared_slot: Option<Arc<SharedSlot>>,
    /// For its connection's buffers, once they have grown.
    charge: Charge,
    stall: Stall,
    /// For reporting that it broke off.
    report: Option<(Arc<SiteCounters>, Clock)>,
}

enum Inner {
    Direct(Incoming),
    /// By way of a peer, with how much is left. The lock is never taken; it only makes this `Sync`.
    Relayed(Mutex<BoxStream<'static, Result<Bytes, BoxError>>>, Option<u64>),
}

impl OriginBody {
    pub(super) fn new(
        inner: Incoming,
        connection: Connection,
        backend: Arc<Backend>,
        pinned: Option<Arc<Pinned>>,
        timeout: Duration,
        budget: &Arc<Budget>,
    ) -> Self {
        Self {
            inner: Inner::Direct(inner),
            connection: Some((connection, backend)),
            pinned,
            slot: None,
            shared_slot: None,
            charge: budget.charge(Part::Downloads, 0),
            stall: Stall::new(timeout),
            report: None,
        }
    }

    /// `chunks` has time limits of its own.
    pub fn relayed(
        chunks: BoxStream<'static, Result<Bytes, BoxError>>,
        length: Option<u64>,
        budget: &Arc<Budget>,
    ) -> Self {
        Self {
            inner: Inner::Relayed(chunks.into(), length),
            connection: None,
            pinned: None,
            slot: None,
            shared_slot: None,
            charge: budget.charge(Part::Downloads, length.unwrap_or(BUFFERS).min(BUFFERS)),
            stall: Stall::new(Duration::ZERO),
            report: None,
        }
    }

    /// Holds `slot` in place of any that it had.
    pub fn hold(&mut self, slot: Slot) {
        self.slot = Some(slot);
    }

    /// Lets its place be moved from outside, should its visitor be slow.
    pub fn share_slot(&mut self, is_paced: bool) -> Option<Arc<SharedSlot>> {
        if let Some(slot) = self.slot.take() {
            self.shared_slot = Some(SharedSlot::new(slot, is_paced));
        }
        self.shared_slot.clone()
    }

    /// For streams, which may rightly be silent for longer than a page.
    pub fn allow_silence(&mut self, limit: Duration) {
        self.stall.set_limit(limit);
        // Being cut off is how a stream usually ends.
        self.report = None;
    }

    pub(super) fn report_to(&mut self, counters: Arc<SiteCounters>, clock: Clock) {
        self.report = Some((counters, clock));
    }

    fn report_failure(&mut self, cause: &str) {
        if let (Some((counters, clock)), Some((_, backend))) = (self.report.take(), &self.connection) {
            counters.add(Count::OriginErrors, 1);
            backend.results.failed(cause.into(), false, clock.now());
        }
    }

    fn release_slot(&mut self) {
        self.slot = None;
        if let Some(slot) = self.shared_slot.take() {
            slot.release();
        }
    }

    fn release(&mut self) {
        self.release_slot();
        self.charge.set(0);
        if let Some((connection, backend)) = self.connection.take() {
            match &self.pinned {
                Some(pinned) => pinned.put(backend, connection),
                None => backend.pool.put(connection),
            }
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
        let watched = ready!(self.stall.watch(polled, context));
        let frame = watched.inspect_err(|_| self.report_failure("a body stalled for `origin_timeout`"))?;
        if matches!(frame, Some(Err(_))) {
            self.report_failure("it broke off a body");
        }
        let arrived =
            frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum::<usize>() as u64;
        if frame.is_none() || self.is_end_stream() {
            self.release();
        } else if self.connection.as_ref().is_some_and(|(connection, _)| connection.is_multiplexed()) {
            let most = u64::from(WINDOW);
            let window = match self.size_hint().exact() {
                Some(left) => left.min(most),
                None => (self.charge.bytes() + 3 * arrived).min(most),
            };
            self.charge.set(window);
        } else {
            // hyper holds the next piece, and a buffer for the one after it.
            let buffers = (3 * arrived).clamp(self.charge.bytes(), BUFFERS);
            self.charge.set(buffers);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.inner {
            // Over HTTP/2, trailers may follow the last byte.
            Inner::Direct(body) => body.is_end_stream(),
            Inner::Relayed(_, left) => *left == Some(0),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            // Over HTTP/2, hyper takes the `Content-Length` of a HEAD or a 304 for that of a body.
            Inner::Direct(body) if body.is_end_stream() => SizeHint::with_exact(0),
            Inner::Direct(body) => body.size_hint(),
            Inner::Relayed(_, left) => left.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}

impl Drop for OriginBody {
    fn drop(&mut self) {
        if self.is_end_stream() {
            self.release();
        } else {
            self.release_slot();
        }
    }
}
