//! Splits a stream into frames (RFC 9114, 7.1), in bounded memory whatever lengths they declare. It does no I/O.

use bytes::{Buf, Bytes, BytesMut};
use h3::proto::varint::{BufExt, BufMutExt};

pub const DATA: u64 = 0;
pub const HEADERS: u64 = 1;
/// The most that a frame's type and length take.
const PREFIX: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub kind: u64,
    /// All of it, except that DATA comes in pieces as it arrives.
    pub payload: Bytes,
}

#[derive(Debug, PartialEq)]
pub struct TooLarge;

pub struct Frames {
    buffer: BytesMut,
    /// The longest frame that is kept until it is whole.
    limit: u64,
    /// What is left of a frame that is not kept: DATA, or one of an unknown type, which is skipped.
    left: u64,
    is_data: bool,
}

impl Frames {
    pub fn new(limit: u64) -> Self {
        Self { buffer: BytesMut::new(), limit, left: 0, is_data: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn capacity(&self) -> u64 {
        self.buffer.capacity() as u64
    }

    pub fn is_between_frames(&self) -> bool {
        self.left == 0 && self.buffer.is_empty()
    }

    /// The integer that comes before the frames of a one-way stream.
    pub fn stream_type(&mut self) -> Option<u64> {
        let mut rest = &self.buffer[..];
        let kind = rest.get_var().ok()?;
        self.buffer.advance(self.buffer.len() - rest.len());
        Some(kind)
    }

    /// `None` until more has been pushed.
    pub fn next(&mut self) -> Result<Option<Frame>, TooLarge> {
        loop {
            if self.left > 0 {
                let count = self.left.min(self.buffer.len() as u64) as usize;
                self.left -= count as u64;
                match count {
                    0 => return Ok(None),
                    _ if self.is_data => return Ok(Some(self.take(DATA, count))),
                    _ => self.buffer.advance(count),
                }
                continue;
            }
            let mut rest = &self.buffer[..];
            let Ok((kind, length)) = rest.get_var().and_then(|kind| Ok((kind, rest.get_var()?))) else {
                return Ok(None);
            };
            // RFC 9114, 11.2.1. These include the types of HTTP/2 that are errors here.
            let is_kept = matches!(kind, 1..=9 | 0xd);
            if is_kept && length > self.limit {
                return Err(TooLarge);
            } else if is_kept && (rest.len() as u64) < length {
                return Ok(None);
            }
            self.buffer.advance(self.buffer.len() - rest.len());
            if is_kept || (kind, length) == (DATA, 0) {
                return Ok(Some(self.take(kind, length as usize)));
            }
            (self.left, self.is_data) = (length, kind == DATA);
        }
    }

    /// It copies, so that a small payload does not keep a large buffer alive.
    fn take(&mut self, kind: u64, count: usize) -> Frame {
        let payload = Bytes::copy_from_slice(&self.buffer[..count]);
        self.buffer.advance(count);
        Frame { kind, payload }
    }
}

/// A frame's type and length.
pub fn prefix(kind: u64, length: usize) -> Vec<u8> {
    let mut prefix = Vec::with_capacity(PREFIX);
    prefix.write_var(kind);
    prefix.write_var(length as u64);
    prefix
}

pub fn encode(kind: u64, payload: &[u8]) -> Bytes {
    [&prefix(kind, payload.len()), payload].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_frames_come_out_however_the_stream_is_cut() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut wire = vec![];
            let mut data = vec![];
            let mut kept = vec![];
            for _ in 0..random.usize(..12) {
                let kind = random.choice([DATA, DATA, HEADERS, 7, 0x21, 0x41, 0xf0700]).unwrap();
                let payload: Vec<_> =
                    (0..random.choice([0, 1, 63, 64, 300]).unwrap()).map(|_| random.u8(..)).collect();
                wire.extend(encode(kind, &payload));
                match kind {
                    DATA => data.extend(payload),
                    HEADERS | 7 => kept.push(Frame { kind, payload: payload.into() }),
                    _ => {}
                }
            }
            let mut frames = Frames::new(300);
            let mut got_data = vec![];
            let mut got_kept = vec![];
            for piece in wire.chunks(random.choice([1, 2, 7, 100, 5000]).unwrap()) {
                frames.push(piece);
                while let Some(frame) = frames.next().unwrap() {
                    if frame.kind == DATA { got_data.extend(frame.payload) } else { got_kept.push(frame) }
                }
            }
            assert_eq!((got_data, got_kept, frames.is_between_frames()), (data, kept, true));
        }
    }

    #[test]
    fn no_declared_length_is_buffered_past_the_limit() {
        let mut frames = Frames::new(300);
        frames.push(&prefix(HEADERS, 301));
        assert_eq!(frames.next(), Err(TooLarge));
        for kind in [DATA, 0x21] {
            let mut frames = Frames::new(300);
            frames.push(&prefix(kind, (1 << 62) - 1));
            for _ in 0..1000 {
                frames.push(&[0; 1000]);
                while frames.next().unwrap().is_some() {}
                assert!(frames.capacity() < 4000 && !frames.is_between_frames());
            }
        }
    }
}
