//! A response body as it is sent. It tells the connection whom it is waiting for, and when it
//! is dropped, counts what was really sent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use tokio::time::Sleep;

use super::chunk::Chunk;
use super::entry::Deferred;
use crate::body::{Body, Polled, UNCOUNTED};
use crate::memory::{Budget, Part};
use crate::net::BoxError;
use crate::server::conn::activity::Open;
use crate::server::conn::stream::Stream;

/// A piece of up to this size does not put off its request's entry in the log.
const SENT_AT_ONCE: usize = 16 << 10;
const LARGE: u64 = 512 << 10;
/// A response that has sent this much slows down while memory is short.
const PAUSES_AFTER: u64 = 32 << 10;
const PAUSE: Duration = Duration::from_millis(50);

pub struct Tracked {
    body: Body,
    open: Open,
    sent: u64,
    deferred: Option<Arc<Deferred>>,
    /// Whether its last poll found nothing to send.
    awaits_body: bool,
    /// Held for one poll, so that what came before it is sent first.
    failure: Option<BoxError>,
    /// What only a body that is not all in hand needs.
    flow: Option<Box<Flow>>,
}

struct Flow {
    budget: Arc<Budget>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Tracked {
    #[inline]
    pub fn new(
        mut body: Body,
        mut open: Open,
        deferred: Option<Arc<Deferred>>,
        budget: &Arc<Budget>,
    ) -> Self {
        open.answered();
        let is_small = body.remaining().is_some_and(|length| length <= UNCOUNTED as u64);
        // A small body is read at once, unless the client has yet to take an earlier one.
        if !matches!(body, Body::Bytes(_)) && (!is_small || open.activity().is_blocked()) {
            let mut pace = open.paced().pace().lock();
            pace.slot = body.slot();
            pace.is_passing = body.counted().holds_downloads();
            pace.is_unstored = !body.counted().holds_bodies();
        }
        if !is_small
            && let Some(length @ LARGE..) = body.remaining()
            && body.counted().holds_bodies()
        {
            open.paced().pace().lock().pinned = length;
        }
        let needs_flow = !is_small && !matches!(body, Body::Bytes(_));
        let flow = needs_flow.then(|| Box::new(Flow { budget: budget.clone(), pause: None }));
        Self { body, open, sent: 0, deferred, awaits_body: false, failure: None, flow }
    }

    pub fn stream(&self) -> Option<&Arc<Stream>> {
        self.open.paced().stream.as_ref()
    }

    fn chunk_of(&mut self, data: Bytes) -> Chunk {
        let stream = self.open.paced().stream.as_ref();
        let mut charge = None;
        if let Some(flow) = &self.flow
            && data.len() > UNCOUNTED
            && !self.body.is_counted()
        {
            charge = Some(flow.budget.charge(Part::Downloads, data.len() as u64));
            self.open.paced().pace().lock().is_passing = true;
        }
        self.sent += data.len() as u64;
        let entry = if data.len() > SENT_AT_ONCE { self.deferred.clone() } else { None };
        Chunk::new(data, stream, charge, entry)
    }

    #[inline]
    fn set_awaiting_body(&mut self, is_awaited: bool) {
        if std::mem::replace(&mut self.awaits_body, is_awaited) != is_awaited
            && let Some(deferred) = &self.deferred
        {
            deferred.stopwatch.set_awaiting_body(is_awaited);
        }
    }

    fn poll_data(&mut self, context: &mut Context<'_>) -> Polled {
        if let Some(flow) = &mut self.flow {
            // It goes on after each pause, or responses that all wait for each other's room would never end.
            if self.sent >= PAUSES_AFTER
                && !self.body.is_counted()
                && (flow.budget.is_exceeded(Part::Downloads) || flow.budget.is_nearly_full())
            {
                ready!(
                    flow.pause
                        .get_or_insert_with(|| Box::pin(tokio::time::sleep(PAUSE)))
                        .as_mut()
                        .poll(context)
                );
            }
            flow.pause = None;
        }
        Pin::new(&mut self.body).poll_frame(context)
    }
}

impl http_body::Body for Tracked {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let polled = self.poll_data(context);
        self.open.set_working(polled.is_pending());
        self.set_awaiting_body(polled.is_pending());
        match ready!(polled) {
            Some(Ok(frame)) => Poll::Ready(Some(Ok(frame.map_data(|data| self.chunk_of(data))))),
            Some(Err(failure)) => {
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.remaining().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        if let Some(deferred) = &self.deferred {
            deferred.end_body(self.sent);
        }
    }
}
