//! A response body as hyper sends it. It tells the connection whom it is waiting for, and when it
//! is dropped, logs what was really sent.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http_body::{Frame, SizeHint};

use super::Front;
use super::activity::Open;
use crate::clock::Time;
use crate::net::BoxError;
use crate::observe::{Count, LogLine, Logged, Outcome};
use crate::policy::Arrival;
use crate::store::Body;

pub struct Tracked {
    body: Body,
    open: Open,
    sent: u64,
    deferred: Option<Box<(Entry, Arc<Front>)>>,
    /// Held for one poll, so that hyper first sends what came before it.
    failure: Option<BoxError>,
}

/// A request and its answer, but for the body's size.
pub struct Entry {
    pub logged: Option<Logged>,
    pub arrival: Arrival,
    pub arrived: Time,
    pub started: Instant,
    pub status: StatusCode,
    pub outcome: Outcome,
}

impl Entry {
    pub fn record(&self, front: &Front, bytes: u64, took: Duration) {
        if let Some(request) = &self.logged {
            let (Arrival { id, client, .. }, outcome) = (self.arrival, &self.outcome);
            front.access_log.record(&LogLine {
                request,
                id,
                arrived: self.arrived,
                client,
                status: self.status,
                outcome,
                bytes,
                took,
            });
        }
    }
}

impl Tracked {
    pub fn new(body: Body, mut open: Open, deferred: Option<Box<(Entry, Arc<Front>)>>) -> Self {
        open.answered();
        Self { body, open, sent: 0, deferred, failure: None }
    }
}

impl http_body::Body for Tracked {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        let polled = Pin::new(&mut self.body).poll_frame(context);
        self.open.set_working(polled.is_pending());
        match polled {
            Poll::Ready(Some(Ok(frame))) => {
                self.sent += frame.data_ref().map_or(0, Bytes::len) as u64;
                Poll::Ready(Some(Ok(frame)))
            }
            Poll::Ready(Some(Err(failure))) => {
                self.failure = Some(failure);
                context.waker().wake_by_ref();
                Poll::Pending
            }
            other => other,
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        if let Some((entry, front)) = self.deferred.as_deref() {
            front.counters.add(Count::BytesSent, self.sent);
            entry.record(front, self.sent, entry.started.elapsed());
        }
    }
}
