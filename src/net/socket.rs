//! A TCP stream that picks the cheapest system call for each write.
//!
//! A small head and body go in one `send`: `writev` goes through the kernel's file layer first, which
//! costs more than copying a few kilobytes together. A body that has a mirror goes by `sendfile`.

use std::cell::RefCell;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Mirrors;

const MAX_JOINED: usize = 8 << 10;
/// The kernel takes no more while it holds this much that it cannot send yet. It would otherwise take megabytes.
#[cfg(target_os = "linux")]
const MAX_UNSENT: u32 = 32 << 10;

/// What the kernel then holds in all for a client that is not reading.
pub const KERNEL_UNSENT: u64 = 48 << 10;

pub struct Socket {
    stream: TcpStream,
    mirrors: Option<Arc<Mirrors>>,
    /// The last write had to wait.
    is_blocked: bool,
}

impl Socket {
    pub fn new(stream: TcpStream, mirrors: Option<Arc<Mirrors>>) -> Self {
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT).ok();
        Self { stream, mirrors, is_blocked: false }
    }

    /// Ready when a read may give something, or when the other end has closed.
    pub fn poll_read_ready(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_read_ready(context)
    }

    /// Sends from a mirror, or sends the head that comes before one. `None` leaves it to an ordinary
    /// write, which waits for room and reports errors.
    #[cfg(target_os = "linux")]
    fn try_mirror(&self, parts: &[IoSlice<'_>]) -> Option<usize> {
        use rustix::net::SendFlags;
        let mirrors = self.mirrors.as_ref()?;
        let stream = &self.stream;
        let (index, place) =
            parts.iter().take(2).enumerate().find_map(|(index, part)| Some((index, mirrors.find(part)?)))?;
        let mut offset = place.offset;
        let mut send = || match index {
            0 => rustix::fs::sendfile(stream, place.file(), Some(&mut offset), parts[0].len()),
            _ => rustix::net::send(stream, &parts[0], SendFlags::MORE | SendFlags::NOSIGNAL),
        };
        stream.try_io(tokio::io::Interest::WRITABLE, || Ok(send()?)).ok().filter(|sent| *sent > 0)
    }

    #[cfg(not(target_os = "linux"))]
    fn try_mirror(&self, _: &[IoSlice<'_>]) -> Option<usize> {
        self.mirrors.as_ref().and(None)
    }
}

/// A response that is given up half way is reset. After an ordinary close the kernel would keep its unsent bytes.
impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_blocked {
            self.stream.set_zero_linger().ok();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, data);
        self.is_blocked = written.is_pending();
        written
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        thread_local! {
            static JOINED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
        }
        if let Some(sent) = self.try_mirror(parts) {
            self.is_blocked = false;
            return Poll::Ready(Ok(sent));
        }
        match parts {
            [only] => self.poll_write(context, only),
            _ if parts.iter().map(|part| part.len()).sum::<usize>() <= MAX_JOINED => {
                JOINED.with_borrow_mut(|joined| {
                    joined.clear();
                    parts.iter().for_each(|part| joined.extend_from_slice(part));
                    self.poll_write(context, joined)
                })
            }
            _ => {
                let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
                self.is_blocked = written.is_pending();
                written
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
