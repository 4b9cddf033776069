//! A body on its way to a client: bytes, a file or a stream. Nothing here copies a stored byte or reads ahead.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body::{Frame, SizeHint};

use super::{Content, FileBody};
use crate::net::{BoxError, KERNEL_UNSENT, SharedSlot};

/// What a request is counted for anyway covers a piece of this size.
pub const UNCOUNTED: usize = 2 << 10;

pub enum Body {
    Bytes(InMemory),
    File(Box<FileReader>),
    Stream(Box<dyn BodyStream>),
}

pub enum InMemory {
    Whole(Bytes),
    /// The part of a segmented body that is still to be sent.
    Segments(Content, Range<u64>),
}

pub struct FileReader {
    file: Arc<FileBody>,
    range: Range<u64>,
    reading: Option<BoxFuture<'static, io::Result<Bytes>>>,
}

/// A body whose bytes are not all here yet.
pub trait BodyStream: Send {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled;
    fn remaining(&self) -> Option<u64>;
    /// Narrows it to `part`. It is only called before reading, and when those bytes are known to exist.
    fn restrict(&mut self, part: Range<u64>);

    /// As `Body::part`.
    fn part(&mut self, _part: Range<u64>) -> Option<Body> {
        None
    }

    /// The place at the origin that it holds until it has been read.
    fn slot(&mut self) -> Option<Arc<SharedSlot>> {
        None
    }

    /// Where the bytes that it holds, and last gave, are in the memory account.
    fn counted(&self) -> Counted {
        Counted::Nowhere
    }

    /// All of it, if that is in memory and none has been read.
    fn pieces(&self) -> Option<&[Bytes]> {
        None
    }
}

/// A body cannot say that it is counted without saying where. That is how its reader is found, and dropped if need be,
/// when that part of the account is short.
#[derive(Clone, Copy, PartialEq)]
pub enum Counted {
    /// Each piece is counted as a download when it is sent.
    Nowhere,
    AsStored,
    AsDownload,
    /// Some of its pieces in each way.
    AsBoth,
}

impl Counted {
    pub fn holds_bodies(self) -> bool {
        matches!(self, Self::AsStored | Self::AsBoth)
    }

    pub fn holds_downloads(self) -> bool {
        self != Self::AsStored
    }
}

pub type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Body {
    pub fn empty() -> Self {
        Self::bytes(Bytes::new())
    }

    pub fn bytes(bytes: impl Into<Bytes>) -> Self {
        Self::Bytes(InMemory::Whole(bytes.into()))
    }

    pub fn stream(stream: impl BodyStream + 'static) -> Self {
        Self::Stream(Box::new(stream))
    }

    /// A stored body. That of a sliced file is not here: `deliver` streams it, and reading this one fails.
    pub fn stored(content: &Content) -> Self {
        match content {
            Content::Whole(bytes) => Self::bytes(bytes.clone()),
            Content::Segments(_) => Self::Bytes(InMemory::Segments(content.clone(), 0..content.len())),
            Content::File(file) => {
                Self::File(Box::new(FileReader { file: file.clone(), range: 0..file.length, reading: None }))
            }
            Content::Sliced(_) => Self::stream(Absent),
        }
    }

    /// The pieces that it is sent from, if they are all in memory.
    pub fn pieces(&self) -> &[Bytes] {
        match self {
            Self::Bytes(InMemory::Whole(bytes)) => std::slice::from_ref(bytes),
            Self::Bytes(InMemory::Segments(content, _)) => content.pieces(),
            Self::File(_) | Self::Stream(_) => &[],
        }
    }

    pub fn remaining(&self) -> Option<u64> {
        match self {
            Self::Bytes(InMemory::Whole(bytes)) => Some(bytes.len() as u64),
            Self::Bytes(InMemory::Segments(_, range)) => Some(range.end - range.start),
            Self::File(reader) => Some(reader.range.end - reader.range.start),
            Self::Stream(stream) => stream.remaining(),
        }
    }

    /// Its length, if it is all in hand and the kernel will take it at once, however slowly its client reads.
    #[inline]
    pub fn length_if_sent_at_once(&self) -> Option<u64> {
        match self {
            Self::Bytes(InMemory::Whole(bytes)) => {
                Some(bytes.len() as u64).filter(|length| *length <= KERNEL_UNSENT)
            }
            _ => None,
        }
    }

    pub fn slot(&mut self) -> Option<Arc<SharedSlot>> {
        if let Self::Stream(stream) = self { stream.slot() } else { None }
    }

    /// As `BodyStream::counted`.
    pub fn counted(&self) -> Counted {
        match self {
            Self::Bytes(_) => Counted::AsStored,
            Self::File(_) => Counted::Nowhere,
            Self::Stream(stream) => stream.counted(),
        }
    }

    pub fn is_counted(&self) -> bool {
        self.counted() != Counted::Nowhere
    }

    /// One of several parts of a whole body that has not been read yet, if it can be read in any order.
    pub fn part(&mut self, part: Range<u64>) -> Option<Self> {
        let mut copy = match self {
            Self::Bytes(InMemory::Whole(bytes)) => Self::bytes(bytes.clone()),
            Self::Bytes(InMemory::Segments(content, _)) => Self::stored(content),
            Self::File(reader) => Self::stored(&Content::File(reader.file.clone())),
            Self::Stream(stream) => return stream.part(part),
        };
        copy.restrict(part);
        Some(copy)
    }

    /// Narrows a body of known length that has not been read yet.
    pub fn restrict(&mut self, part: Range<u64>) {
        match self {
            Self::Bytes(InMemory::Whole(bytes)) => {
                *bytes = bytes.slice(part.start as usize..part.end as usize)
            }
            Self::Bytes(InMemory::Segments(_, range)) => *range = part,
            Self::File(reader) => reader.range = part,
            Self::Stream(stream) => stream.restrict(part),
        }
    }
}

/// Stands for bytes that are kept elsewhere, so that they can never be taken for an empty body.
struct Absent;

impl BodyStream for Absent {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Polled {
        Poll::Ready(Some(Err("the body is kept in slices".into())))
    }

    fn remaining(&self) -> Option<u64> {
        None
    }

    fn restrict(&mut self, _: Range<u64>) {}
}

impl InMemory {
    fn next(&mut self) -> Bytes {
        match self {
            Self::Whole(bytes) => std::mem::take(bytes),
            Self::Segments(_, range) if range.is_empty() => Bytes::new(),
            Self::Segments(content, range) => {
                let chunk = content.chunk(range);
                range.start += chunk.len() as u64;
                chunk
            }
        }
    }
}

impl FileReader {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        if self.range.is_empty() {
            return Poll::Ready(Ok(Bytes::new()));
        }
        let read = self.reading.get_or_insert_with(|| Box::pin(self.file.clone().read(self.range.clone())));
        let chunk = ready!(read.as_mut().poll(context));
        self.reading = None;
        Poll::Ready(chunk.inspect(|chunk| self.range.start += chunk.len() as u64))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let data = match self.get_mut() {
            Self::Bytes(bytes) => bytes.next(),
            Self::File(reader) => ready!(reader.poll_next(context))?,
            Self::Stream(stream) => return stream.poll_frame(context),
        };
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
