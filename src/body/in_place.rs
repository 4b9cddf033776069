//! Reading a body to its end in order to look inside it, without taking it from its client.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame};

use super::{Body, BodyStream, Bounds, Content, Counted, Polled, Reservation, Stop, collect};
use crate::memory::{Budget, Charge, MAX_HELD_WHILE_WAITING, Part, Slack};
use crate::net::{BoxError, SharedSlot};
use crate::observe::Reason;

/// What was read, and then the rest or the error that ended it.
struct Replay {
    read: VecDeque<Frame<Bytes>>,
    rest: Result<Body, Option<BoxError>>,
}

/// A whole body that is counted as a download.
struct InHand {
    body: Body,
    is_untouched: bool,
}

/// The bytes that the same response already holds in other bodies, such as a page's other fragments.
#[derive(Clone, Copy)]
pub struct Holding(pub u64);

struct DownloadRoom {
    charge: Charge,
    holding: Holding,
}

/// All of a body that nobody has read from, or why not. Either way, `body` can still be sent from its start.
pub async fn collect_in_place(
    body: &mut Body,
    limit: usize,
    budget: &Arc<Budget>,
) -> Result<Vec<Bytes>, Reason> {
    collect_in_place_while(Holding(0), body, limit, budget).await
}

pub async fn collect_in_place_while(
    holding: Holding,
    body: &mut Body,
    limit: usize,
    budget: &Arc<Budget>,
) -> Result<Vec<Bytes>, Reason> {
    if body.remaining() > Some(limit as u64) {
        return Err(Reason::TooLarge);
    }
    match body {
        Body::Bytes(_) => return Ok(body.pieces().into()),
        Body::Stream(stream) if let Some(pieces) = stream.pieces() => return Ok(pieces.into()),
        _ => {}
    }
    let room = DownloadRoom { charge: budget.charge(Part::Downloads, 0), holding };
    collect_and_put_back(body, Bounds::up_to(limit), room).await
}

/// For a body that is still arriving, with room that has been reserved as a download.
pub async fn collect_in_place_within(
    body: &mut Body,
    bounds: Bounds,
    charge: Charge,
) -> Result<Vec<Bytes>, Reason> {
    collect_and_put_back(body, bounds, DownloadRoom { charge, holding: Holding(0) }).await
}

async fn collect_and_put_back(
    body: &mut Body,
    bounds: Bounds,
    mut room: DownloadRoom,
) -> Result<Vec<Bytes>, Reason> {
    let mut rest = std::mem::replace(body, Body::empty());
    let mut collected = collect(&mut rest, bounds, &mut room).await;
    let pieces = collected.take_segments(room.charge);
    if collected.end.is_ok() && collected.trailers.is_none() {
        let whole = Body::stored(&Content::from_segments(pieces.clone()));
        *body = Body::stream(InHand { body: whole, is_untouched: true });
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

impl Reservation for DownloadRoom {
    fn covered(&self) -> u64 {
        self.charge.bytes()
    }

    /// A response that holds much may not wait. It may pass the limit instead, so that some such response can always end.
    async fn cover(&mut self, bytes: u64, _: u64) -> bool {
        if self.holding.0 + self.charge.bytes() > MAX_HELD_WHILE_WAITING {
            self.charge.try_grow_within(bytes, Slack::Begun)
        } else {
            self.charge.grow_to(bytes).await
        }
    }

    fn keep_only(&mut self, bytes: u64) {
        self.charge.set(bytes);
    }
}

impl BodyStream for InHand {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        self.is_untouched = false;
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn remaining(&self) -> Option<u64> {
        self.body.remaining()
    }

    fn restrict(&mut self, part: Range<u64>) {
        self.is_untouched = false;
        self.body.restrict(part);
    }

    fn counted(&self) -> Counted {
        Counted::AsDownload
    }

    fn pieces(&self) -> Option<&[Bytes]> {
        self.is_untouched.then(|| self.body.pieces())
    }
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
