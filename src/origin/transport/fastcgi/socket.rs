//! The socket of one request. It lives for so short a time that each system call shows in the cost of a page.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::unix::pipe;

/// The most that one read takes. Most pages come in one, with the end of their request.
pub const READ: usize = 64 << 10;

thread_local! {
    /// Every read goes here first, so that a request holds no more memory than it has been sent.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ].into());
}

pub enum Socket {
    /// The whole request has been written. The runtime watches a pipe's end only for reading, so this spares the two
    /// wake-ups by which it would report room to write.
    ReadOnly(pipe::Receiver),
    BothWays(TcpStream),
}

impl Socket {
    /// `stream` does not block.
    pub fn new(stream: std::net::TcpStream, has_more_to_write: bool) -> io::Result<Self> {
        if has_more_to_write {
            TcpStream::from_std(stream).map(Self::BothWays)
        } else {
            pipe::Receiver::from_owned_fd_unchecked(stream.into()).map(Self::ReadOnly)
        }
    }

    /// Gives how many bytes it has added to `unread`, which is none at the end.
    pub fn poll_read(&mut self, context: &mut Context<'_>, unread: &mut BytesMut) -> Poll<io::Result<usize>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let mut read = ReadBuf::new(scratch);
            ready!(match self {
                Self::ReadOnly(socket) => Pin::new(socket).poll_read(context, &mut read),
                Self::BothWays(socket) => Pin::new(socket).poll_read(context, &mut read),
            })?;
            unread.extend_from_slice(read.filled());
            Poll::Ready(Ok(read.filled().len()))
        })
    }

    pub fn poll_write(&mut self, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        match self {
            Self::ReadOnly(_) => Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            Self::BothWays(socket) => Pin::new(socket).poll_write(context, data),
        }
    }
}
