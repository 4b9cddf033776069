//! Reading a body to its end in order to look inside it, without taking it from its client.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;

use super::{Body, BodyStream, Polled, SEGMENT};
use crate::memory::{Budget, Part};
use crate::net::{BoxError, SharedSlot};
use crate::observe::Reason;

pub struct Gathered {
    /// All of it, or why not.
    pub pieces: Result<Vec<Bytes>, Reason>,
    /// The same body from its start, whether or not all of it was read.
    pub body: Body,
}

/// What was read, and then the rest or the error that ended it.
struct Again {
    read: VecDeque<Bytes>,
    rest: Result<Body, Option<BoxError>>,
}

pub async fn gather(mut body: Body, limit: usize, budget: &Arc<Budget>) -> Gathered {
    match &body {
        _ if body.remaining() > Some(limit as u64) => {
            return Gathered { pieces: Err(Reason::TooLarge), body };
        }
        Body::Bytes(_) => return Gathered { pieces: Ok(body.pieces().into()), body },
        _ => {}
    }
    let mut read = vec![];
    let mut tail = vec![];
    let mut length = 0;
    let mut room = budget.charge(Part::Downloads, 0);
    let (ended, rest) = loop {
        match body.frame().await {
            None => break (Ok(()), Ok(Body::empty())),
            Some(Err(error)) => break (Err(Reason::OriginUnreachable), Err(Some(error))),
            // It is copied, since a small frame can hold on to a large buffer.
            Some(Ok(frame)) => {
                let data = frame.into_data().unwrap_or_default();
                length += data.len();
                tail.extend_from_slice(&data);
            }
        }
        if length > limit {
            break (Err(Reason::TooLarge), Ok(body));
        }
        if !room.grow_to(tail.capacity() as u64).await {
            break (Err(Reason::Overloaded), Ok(body));
        }
        if tail.len() >= SEGMENT {
            read.push(room.split(tail.len() as u64).attach(std::mem::take(&mut tail)));
        }
    };
    room.set(tail.len() as u64);
    read.push(room.attach(tail));
    let body = match (&read[..], ended) {
        ([whole], Ok(())) => Body::bytes(whole.clone()),
        _ => Body::stream(Again {
            read: read.iter().filter(|piece| !piece.is_empty()).cloned().collect(),
            rest,
        }),
    };
    Gathered { pieces: ended.map(|()| read), body }
}

impl BodyStream for Again {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        match (self.read.pop_front(), &mut self.rest) {
            (Some(piece), _) => Poll::Ready(Some(Ok(Frame::data(piece)))),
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
