//! Opening an HTTP/1.1 connection, over TLS that is always verified.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::net::TcpStream;

use super::Upload;
use crate::net::Socket;

const MAX_HEAD: usize = 4 << 20;
const MAX_HEADER_LINES: usize = 12_000;
/// hyper doubles its buffer whenever a read fills it, up to `MAX_HEAD`. Reads just short of 64 KiB
/// stop that, which is what makes a passing body's buffer a fixed one.
const MAX_READ: u64 = (64 << 10) - 1;
/// How long one address has before the next is tried beside it (RFC 8305, 5).
const HEAD_START: Duration = Duration::from_millis(250);

/// Connects to the first of `addresses` that accepts.
pub async fn open(
    addresses: &[SocketAddr],
    tls: Option<(Arc<ClientConfig>, &str)>,
) -> io::Result<(SendRequest<Upload>, SocketAddr)> {
    let stream = first_to_accept(addresses).await?;
    stream.set_nodelay(true)?;
    let (address, stream) = (stream.peer_addr()?, Socket::new(stream, None));
    let Some((config, host)) = tls else { return Ok((handshake(stream).await?, address)) };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok((handshake(tokio_rustls::TlsConnector::from(config).connect(name, stream).await?).await?, address))
}

async fn first_to_accept(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (mut untried, mut tries) = (addresses.iter(), FuturesUnordered::new());
    loop {
        tries.extend(untried.next().map(TcpStream::connect));
        tokio::select! {
            tried = tries.next() => match tried {
                Some(Err(_)) if untried.len() > 0 || !tries.is_empty() => {}
                Some(result) => return result,
                None => return Err(io::Error::other("there is no address to connect to")),
            },
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> io::Result<SendRequest<Upload>> {
    let mut builder = Builder::new();
    builder.max_buf_size(MAX_HEAD).max_headers(MAX_HEADER_LINES);
    // RFC 9112, 5.1 and 5.2: a proxy repairs these two rather than passing them on.
    builder
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    let io = TokioIo::new(OriginStream(stream.take(0)));
    let (sender, connection) = builder.handshake(io).await.map_err(io::Error::other)?;
    // Its errors reach the request that they affect.
    tokio::spawn(async { connection.with_upgrades().await.ok() });
    Ok(sender)
}

struct OriginStream<S>(Take<S>);

impl<S: AsyncRead + Unpin> AsyncRead for OriginStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.0.set_limit(MAX_READ);
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for OriginStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(self.0.get_mut())
            .poll_write(context, data)
            .map(|written| unless_hung_up(written, data.len()))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(self.0.get_mut()).poll_write_vectored(context, data);
        written.map(|written| unless_hung_up(written, data.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.0.get_mut()).poll_flush(context).map(|flushed| unless_hung_up(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.0.get_mut()).poll_shutdown(context)
    }
}

/// An origin may refuse an upload and close. The failed write is passed over so that its answer is
/// read; if there is none, the read fails instead.
fn unless_hung_up<T>(result: io::Result<T>, as_if_written: T) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
            Ok(as_if_written)
        }
        other => other,
    }
}
