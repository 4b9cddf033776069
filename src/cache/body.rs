//! The body of an answer, from wherever it comes. Nothing here copies a stored byte or reads ahead.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Body as _, Frame, SizeHint};

use super::slices::Slices;
use crate::flight::Reader;
use crate::net::BoxError;
use crate::origin::OriginBody;
use crate::store::Content;
use crate::store::FileBody;

pub enum Body {
    /// All at once, or nothing.
    Bytes(Bytes),
    Stored(Content, Range<u64>),
    /// From a file, with any read that is under way.
    Reading(Arc<FileBody>, Range<u64>, Option<BoxFuture<'static, io::Result<Bytes>>>),
    Filling(Reader),
    Sliced(Box<Slices>),
    Passing(Box<Passing>),
    /// Made by the admin API.
    Other(axum::body::Body),
}

/// A body that is passed on as it arrives.
pub struct Passing {
    /// What was read before we knew that it would not be stored.
    first: Bytes,
    rest: OriginBody,
    /// The part to pass on, counted from what has not been read yet.
    part: Option<Range<u64>>,
}

impl Body {
    pub fn empty() -> Self {
        Self::Bytes(Bytes::new())
    }

    pub fn stored(content: &Content, range: Range<u64>) -> Self {
        match content {
            Content::Whole(_) => Self::Bytes(content.chunk(&range)),
            Content::File(body) => Self::Reading(body.clone(), range, None),
            _ => Self::Stored(content.clone(), range),
        }
    }

    pub fn passing(first: Bytes, rest: OriginBody) -> Self {
        Self::Passing(Box::new(Passing { first, rest, part: None }))
    }

    /// The pieces that it is sent from, if they are all in memory.
    pub fn pieces(&self) -> &[Bytes] {
        match self {
            Self::Bytes(bytes) => std::slice::from_ref(bytes),
            Self::Stored(content, _) => content.pieces(),
            _ => &[],
        }
    }

    /// Narrows a body of known length that has not been read yet.
    pub fn restrict(&mut self, part: Range<u64>) {
        match self {
            Self::Bytes(bytes) => *bytes = bytes.slice(part.start as usize..part.end as usize),
            Self::Stored(_, range) | Self::Reading(_, range, _) => *range = part,
            Self::Filling(reader) => reader.restrict(part),
            Self::Sliced(slices) => slices.range = part,
            Self::Passing(passing) => passing.part = Some(part),
            Self::Other(_) => {}
        }
    }
}

pub type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Passing {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        while self.part.as_ref().is_none_or(|part| !part.is_empty()) {
            let frame = match std::mem::take(&mut self.first) {
                first if !first.is_empty() => Some(Frame::data(first)),
                _ => ready!(Pin::new(&mut self.rest).poll_frame(context)).transpose()?,
            };
            let (Some(part), Some(data)) = (&mut self.part, frame.as_ref().and_then(Frame::data_ref)) else {
                return Poll::Ready(frame.map(Ok));
            };
            let length = data.len() as u64;
            let wanted = data.slice(part.start.min(length) as usize..part.end.min(length) as usize);
            *part = part.start.saturating_sub(length)..part.end.saturating_sub(length);
            if !wanted.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(wanted))));
            }
        }
        Poll::Ready(None)
    }

    fn remaining(&self) -> Option<u64> {
        let whole = || Some(self.rest.size_hint().exact()? + self.first.len() as u64);
        self.part.as_ref().map(|part| part.end - part.start).or_else(whole)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let data = match self.get_mut() {
            Self::Bytes(bytes) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            Self::Stored(_, range) | Self::Reading(_, range, _) if range.is_empty() => None,
            Self::Reading(body, range, reading) => {
                let read = reading.get_or_insert_with(|| Box::pin(body.clone().read(range.clone())));
                let chunk = ready!(read.as_mut().poll(context));
                *reading = None;
                Some(chunk?).inspect(|chunk| range.start += chunk.len() as u64)
            }
            Self::Stored(content, range) => {
                Some(content.chunk(range)).inspect(|chunk| range.start += chunk.len() as u64)
            }
            Self::Filling(reader) => ready!(reader.poll_next(context)).transpose()?,
            Self::Sliced(slices) => return slices.poll_frame(context),
            Self::Passing(passing) => return passing.poll_frame(context),
            Self::Other(body) => return Pin::new(body).poll_frame(context).map_err(Into::into),
        };
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.size_hint().exact() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        let exact = match self {
            Self::Bytes(bytes) => Some(bytes.len() as u64),
            Self::Stored(_, range) | Self::Reading(_, range, _) => Some(range.end - range.start),
            Self::Filling(reader) => reader.remaining(),
            Self::Sliced(slices) => Some(slices.range.end - slices.range.start),
            Self::Passing(passing) => passing.remaining(),
            Self::Other(body) => body.size_hint().exact(),
        };
        exact.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
