//! Escapes the bytes of a request's target that hyper would refuse, such as `"` and `<`, before hyper reads them.
//! Clients do send them, and other servers take them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use percent_encoding::percent_encode_byte;
use tokio::io::{AsyncRead, ReadBuf};

/// hyper refuses a longer target anyway.
const MAX_LINE: usize = 64 << 10;

#[derive(Default)]
pub struct RequestLine {
    /// The number of the request whose first line has been dealt with.
    done_for: Option<u32>,
    /// A line that has yet to end, or once it is done, what hyper has yet to read of it and behind it.
    held: BytesMut,
    is_releasing: bool,
}

impl RequestLine {
    /// `request` numbers the request that is about to begin. It is `None` if the bytes may belong to a body.
    pub fn poll_read(
        &mut self,
        mut stream: Pin<&mut impl AsyncRead>,
        request: Option<u32>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while !self.is_releasing {
            let before = buffer.filled().len();
            ready!(stream.as_mut().poll_read(context, buffer))?;
            let read = &buffer.filled()[before..];
            if request.is_none() || request == self.done_for {
                return Poll::Ready(Ok(()));
            }
            if self.held.is_empty()
                && read.iter().find(|byte| !IS_PLAIN[usize::from(**byte)]) == Some(&b'\r')
                && read[0] != b'\r'
            {
                self.done_for = request;
                return Poll::Ready(Ok(()));
            }
            self.held.extend_from_slice(read);
            let may_have_ended = read.iter().any(u8::is_ascii_control)
                && self.held.trim_ascii_start().iter().any(u8::is_ascii_control);
            if may_have_ended || read.is_empty() || self.held.len() > MAX_LINE {
                (self.held, self.done_for, self.is_releasing) = (escaped(&self.held), request, true);
            }
            buffer.set_filled(before);
        }
        let count = self.held.len().min(buffer.remaining());
        buffer.put_slice(&self.held[..count]);
        self.held.advance(count);
        if self.held.is_empty() {
            (self.held, self.is_releasing) = (BytesMut::new(), false);
        }
        Poll::Ready(Ok(()))
    }
}

/// The bytes that are fine anywhere in the line.
const IS_PLAIN: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], b' ');
    while byte <= b'~' {
        table[byte as usize] = !matches!(byte, b'"' | b'<' | b'>' | b'`');
        byte += 1;
    }
    table
};

/// Changes only the first line, and only what `http::Uri` refuses there.
fn escaped(bytes: &[u8]) -> BytesMut {
    let start = bytes.len() - bytes.trim_ascii_start().len();
    let end =
        bytes[start..].iter().position(u8::is_ascii_control).map_or(bytes.len(), |length| start + length);
    let is_text = str::from_utf8(&bytes[..end]).is_ok();
    let mut in_query = false;
    let mut out = BytesMut::with_capacity(bytes.len() + 16);
    let mut in_target = false;
    for &byte in &bytes[..end] {
        in_target |= byte == b' ';
        in_query |= byte == b'?';
        let is_refused = match byte {
            b'<' | b'>' => true,
            b'"' => in_query,
            b'`' => !in_query,
            _ => !byte.is_ascii() && !is_text,
        };
        if in_target && is_refused {
            out.extend_from_slice(percent_encode_byte(byte).as_bytes());
        } else {
            out.extend_from_slice(&[byte]);
        }
    }
    out.extend_from_slice(&bytes[end..]);
    out
}
