//! The client's half of a request stream, as frames. What it may hold while it waits is counted.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use h3::error::Code;
use tokio::io::ReadBuf;

use super::fields::Fault;
use super::frames::{DATA, Frame, Frames, HEADERS};
use super::link::{Link, to_quic};

const READ: usize = 16 << 10;
/// quinn keeps the whole packets that a stream's unread bytes came in, up to this much beyond those bytes.
const PACKETS: u64 = 32 << 10;

pub struct Receiver {
    pub link: Arc<Link>,
    stream: quinn::RecvStream,
    frames: Frames,
    has_ended: bool,
    counted: u64,
}

impl Receiver {
    pub fn new(stream: quinn::RecvStream, link: Arc<Link>, head_size: u64) -> Self {
        Self { link, stream, frames: Frames::new(head_size), has_ended: false, counted: 0 }
    }

    /// DATA or HEADERS, or `None` at the stream's end.
    pub fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Frame>, Fault>> {
        loop {
            match self.frames.next().map_err(|_| Fault::TooLarge)? {
                Some(frame @ Frame { kind: DATA | HEADERS, .. }) => return Poll::Ready(Ok(Some(frame))),
                Some(_) => return Poll::Ready(Err(self.close(Code::H3_FRAME_UNEXPECTED))),
                None if self.is_at_end() => return Poll::Ready(Ok(None)),
                None if self.has_ended => return Poll::Ready(Err(self.close(Code::H3_FRAME_ERROR))),
                None => {}
            }
            if self.poll_read(context)?.is_pending() {
                self.count(0)?;
                return Poll::Pending;
            }
        }
    }

    /// Takes in some of what has arrived, which may be the end.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let mut space = [MaybeUninit::uninit(); READ];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(self.stream.poll_read_buf(context, &mut buffer))
            .map_err(|_| Fault::Stream(Code::H3_REQUEST_INCOMPLETE))?;
        self.has_ended = buffer.filled().is_empty();
        self.frames.push(buffer.filled());
        Poll::Ready(Ok(()))
    }

    pub fn is_at_end(&self) -> bool {
        self.has_ended && self.frames.is_between_frames()
    }

    /// Counts what it holds, and `more`. It fails if there is no room.
    pub fn count(&mut self, more: u64) -> Result<(), Fault> {
        let needed = more + self.frames.capacity() + if self.has_ended { 0 } else { PACKETS };
        let activity = &self.link.activity;
        if needed > self.counted {
            if !activity.footprint.try_add(needed - self.counted, activity.streams.slack()) {
                return Err(Fault::Stream(Code::H3_REQUEST_REJECTED));
            }
            self.counted = needed;
        }
        Ok(())
    }

    /// For a fault that RFC 9114 makes one of the whole connection.
    pub fn close(&self, code: Code) -> Fault {
        self.link.close(code);
        Fault::Stream(code)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if !self.has_ended {
            self.stream.stop(to_quic(Code::H3_NO_ERROR)).ok();
        }
        if self.counted > 0 {
            self.link.activity.footprint.remove(self.counted);
        }
    }
}
