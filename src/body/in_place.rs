//! Reading a body to its end in order to look inside it, without taking it from its client.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame};

use super::{Body, BodyStream, Bounds, Content, Polled, Stop, collect};
use crate::memory::{Budget, Part};
use crate::net::{BoxError, SharedSlot};
use crate::observe::Reason;

/// What was read, and then the rest or the error that ended it.
struct Replay {
    read: VecDeque<Frame<Bytes>>,
    rest: Result<Body, Option<BoxError>>,
}

/// All of a body that nobody has read from, or why not. Either way, `body` can still be sent from its start.
pub async fn collect_in_place(
    body: &mut Body,
    limit: usize,
    budget: &Arc<Budget>,
) -> Result<Vec<Bytes>, Reason> {
    if body.remaining() > Some(limit as u64) {
        return Err(Reason::TooLarge);
    }
    if let Body::Bytes(_) = body {
        return Ok(body.pieces().into());
    }
    let mut rest = std::mem::replace(body, Body::empty());
    let mut room = budget.charge(Part::Downloads, 0);
    let mut collected = collect(&mut rest, Bounds::up_to(limit), &mut room).await;
    let pieces = collected.take_segments(room);
    if collected.end.is_ok() && collected.trailers.is_none() {
        *body = Body::stored(&Content::from_segments(pieces.clone()));
        return Ok(pieces);
    }
    let read =
        pieces.iter().cloned().map(Frame::data).chain(collected.trailers.map(Frame::trailers)).collect();
    let (result, rest) = match collected.end {
        Ok(()) => (Ok(pieces), Ok(Body::empty())),
        Err(Stop::TooLarge) => (Err(Reason::TooLarge), Ok(rest)),
        Err(Stop::TimedOut) => (Err(Reason::OriginTimeout), Ok(rest)),
        Err(Stop::NoRoom) => (Err(Reason::Overloaded), Ok(rest)),
        Err(Stop::Broken(error)) => (Err(Reason::OriginUnreachable), Err(Some(error))),
    };
    *body = Body::stream(Replay { read, rest });
    result
}

impl BodyStream for Replay {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        match (self.read.pop_front(), &mut self.rest) {
            (Some(frame), _) => Poll::Ready(Some(Ok(frame))),
            (None, Ok(rest)) => Pin::new(rest).poll_frame(context),
            (None, Err(error)) => Poll::Ready(error.take().map(Err)),
        }
    }

    /// It gives no length, so no range is taken of it.
    fn remaining(&self) -> Option<u64> {
        None
    }

    fn restrict(&mut self, _: Range<u64>) {}

    fn slot(&mut self) -> Option<Arc<SharedSlot>> {
        self.rest.as_mut().ok()?.slot()
    }
}
