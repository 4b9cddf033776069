//! A client's one-way stream, as h3 may read it: its type, and from the control stream only whole, small frames.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h3::proto::varint::BufMutExt;
use h3::quic::{RecvStream, StreamErrorIncoming, StreamId};

use super::frames::{self, Frames};

const CONTROL: u64 = 0;
/// All that h3 is ever given of one. A client has its settings to say, and a GOAWAY or two. Frames of unknown types,
/// such as a browser's priorities, are skipped and do not count.
const ALLOWANCE: usize = 4 << 10;

pub struct OneWay {
    stream: h3_quinn::RecvStream,
    frames: Frames,
    kind: Option<u64>,
    given: usize,
}

impl OneWay {
    pub fn new(stream: h3_quinn::RecvStream) -> Self {
        Self { stream, frames: Frames::new(ALLOWANCE as u64), kind: None, given: 0 }
    }

    fn next(&mut self) -> Result<Option<Bytes>, frames::TooLarge> {
        if self.kind.is_some() {
            let frame = self.frames.next()?.map(|frame| frames::encode(frame.kind, &frame.payload));
            self.given += frame.as_ref().map_or(0, Bytes::len);
            return if self.given > ALLOWANCE { Err(frames::TooLarge) } else { Ok(frame) };
        }
        self.kind = self.frames.stream_type();
        let Some(kind) = self.kind else { return Ok(None) };
        if kind != CONTROL {
            self.frames = Frames::new(0);
        }
        let mut encoded = vec![];
        encoded.write_var(kind);
        Ok(Some(encoded.into()))
    }
}

impl RecvStream for OneWay {
    type Buf = Bytes;

    fn poll_data(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamErrorIncoming>> {
        while self.kind.is_none_or(|kind| kind == CONTROL) {
            if let Some(bytes) =
                self.next().map_err(|_| StreamErrorIncoming::Unknown("it is too large".into()))?
            {
                return Poll::Ready(Ok(Some(bytes)));
            }
            let Some(bytes) = ready!(self.stream.poll_data(context))? else { break };
            self.frames.push(&bytes);
        }
        Poll::Ready(Ok(None))
    }

    /// h3-quinn panics if a read is pending. h3 calls this only straight after it has been given the type.
    fn stop_sending(&mut self, code: u64) {
        self.stream.stop_sending(code);
    }

    fn recv_id(&self) -> StreamId {
        self.stream.recv_id()
    }
}
