//! What the fuzz targets for our own wire code run. The first byte of the input says how the rest is cut into reads.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, ReadBuf};

use super::http1::request_line::RequestLine;
use super::http3::frames::{DATA, Frames};

const MAX_FRAME: u64 = 300;

/// The start of an HTTP/1 connection. Only the first line may change, and only by being escaped.
pub fn request_line(input: &[u8]) {
    let Some((size, wire)) = input.split_first() else { return };
    let read = through_request_line(wire, usize::from(*size) + 1);
    let start = wire.len() - wire.trim_ascii_start().len();
    let end = wire[start..].iter().position(u8::is_ascii_control).map_or(wire.len(), |length| start + length);
    let line = read.strip_suffix(&wire[end..]).expect("what follows the first line is unchanged");

    let mut rest = line;
    for byte in &wire[..end] {
        let escaped = percent_encoding::percent_encode_byte(*byte).as_bytes();
        rest = rest.strip_prefix(&[*byte]).or(rest.strip_prefix(escaped)).expect("a byte is kept or escaped");
    }
    assert!(rest.is_empty());
    // hyper refuses a line that starts with a space, whatever is escaped in it.
    if start == 0 && wire.len() < 64 << 10 {
        assert_eq!(read, through_request_line(wire, wire.len().max(1)));
    }
}

fn through_request_line(wire: &[u8], read_size: usize) -> Vec<u8> {
    let mut stream = Reads(wire.chunks(read_size));
    let mut line = RequestLine::default();
    let mut all = vec![];
    let mut space = vec![0; read_size];
    loop {
        let mut buffer = ReadBuf::new(&mut space);
        let polled = line.poll_read(
            Pin::new(&mut stream),
            Some(1),
            &mut Context::from_waker(Waker::noop()),
            &mut buffer,
        );
        assert!(matches!(polled, Poll::Ready(Ok(()))));
        if buffer.filled().is_empty() {
            return all;
        }
        all.extend(buffer.filled());
    }
}

struct Reads<'a>(std::slice::Chunks<'a, u8>);

impl AsyncRead for Reads<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        buffer.put_slice(self.0.next().unwrap_or_default());
        Poll::Ready(Ok(()))
    }
}

/// An HTTP/3 stream. The same frames come out however it is cut, and no declared length is buffered past the limit.
pub fn http3_frames(input: &[u8]) {
    let Some((size, wire)) = input.split_first() else { return };
    assert_eq!(through_frames(wire, usize::from(*size) + 1), through_frames(wire, wire.len().max(1)));
}

/// Each frame's type and payload, with DATA joined. Then whether it ended between frames, unless one was too large.
fn through_frames(wire: &[u8], read_size: usize) -> (Vec<(u64, Vec<u8>)>, Option<bool>) {
    let mut frames = Frames::new(MAX_FRAME);
    let mut all: Vec<(u64, Vec<u8>)> = vec![];
    for piece in wire.chunks(read_size) {
        frames.push(piece);
        loop {
            match (frames.next(), all.last_mut()) {
                (Err(_), _) => return (all, None),
                (Ok(None), _) => break,
                (Ok(Some(frame)), Some((DATA, data))) if frame.kind == DATA => data.extend(frame.payload),
                (Ok(Some(frame)), _) => all.push((frame.kind, frame.payload.into())),
            }
        }
        assert!(frames.capacity() <= 4 * (MAX_FRAME + 16 + read_size as u64));
    }
    (all, Some(frames.is_between_frames()))
}
