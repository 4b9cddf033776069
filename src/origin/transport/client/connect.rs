//! Opening a connection, over TLS that is always verified.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::uri::Scheme;
use hyper::client::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::Sender;
use super::http2::Multiplexed;
use crate::net::Socket;
use crate::net::descriptors::Outgoing;
use crate::origin::transport::{Connection, Needs, Spelling};

pub const MAX_HEAD: usize = 4 << 20;
/// hyper allocates room for the most header lines on every response, which for `MAX_HEADER_LINES` is a tenth
/// of the cost of passing one on. So connections start with the usual limit, where the request can be repeated.
pub const USUAL_HEADER_LINES: usize = 2_000;
pub const MAX_HEADER_LINES: usize = 12_000;
/// hyper doubles its buffer whenever a read fills it, up to `MAX_HEAD`. Reads just short of 32 KiB
/// stop that, which is what makes a passing body's buffer a fixed one.
const MAX_READ: u64 = (32 << 10) - 1;
/// How long one address has before the next is tried beside it (RFC 8305, 5).
const HEAD_START: Duration = Duration::from_millis(250);

/// Connects to the first of `addresses` that accepts.
pub async fn open(
    addresses: &[SocketAddr],
    tls: Option<(Arc<ClientConfig>, &str)>,
    needs: Needs,
    descriptor: Option<Outgoing>,
) -> io::Result<Connection> {
    let stream = first_to_accept(addresses).await?;
    stream.set_nodelay(true)?;
    let address = Some(stream.peer_addr()?);
    let Some((config, host)) = tls else {
        return Ok(Connection { address, ..over(stream, needs, descriptor).await? });
    };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let offered = if needs.http2 { vec![b"h2".to_vec(), b"http/1.1".to_vec()] } else { vec![] };
    let stream =
        TlsConnector::from(config).with_alpn(offered).connect(name, Socket::new(stream, None)).await?;
    let http2 = (stream.get_ref().1.alpn_protocol() == Some(b"h2")).then_some(Scheme::HTTPS);
    Ok(Connection {
        sender: handshake(stream, http2, needs, descriptor).await?,
        address,
        opened_for: needs,
        _charge: None,
    })
}

/// Speaks HTTP, without TLS, on a stream that is connected.
pub async fn over(stream: TcpStream, needs: Needs, descriptor: Option<Outgoing>) -> io::Result<Connection> {
    let sender =
        handshake(Socket::new(stream, None), needs.http2.then_some(Scheme::HTTP), needs, descriptor).await?;
    Ok(Connection { sender, address: None, opened_for: needs, _charge: None })
}

pub async fn first_to_accept(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut untried = addresses.iter();
    let mut tries = FuturesUnordered::new();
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
    http2: Option<Scheme>,
    needs: Needs,
    _descriptor: Option<Outgoing>,
) -> io::Result<Sender> {
    let spelling = Arc::<Mutex<_>>::default();
    let stream =
        OriginStream { stream: stream.take(0), spelling: spelling.clone(), head: vec![], _descriptor };
    if let Some(scheme) = http2 {
        return Multiplexed::handshake(stream, scheme, MAX_HEAD as u32).await.map(Sender::Http2);
    }
    let mut builder = Builder::new();
    builder.max_buf_size(MAX_HEAD).max_headers(needs.header_lines).preserve_header_case(needs.header_case);
    // RFC 9112, 5.1 and 5.2: a proxy repairs these two rather than passing them on.
    builder
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // Its errors reach the request that they affect.
    tokio::spawn(async { connection.with_upgrades().await.ok() });
    Ok(Sender::Http1(sender, spelling))
}

struct OriginStream<S> {
    stream: Take<S>,
    /// Set for the request that is about to be written.
    spelling: Arc<Mutex<Option<Spelling>>>,
    /// What is left to write of a respelled head.
    head: Vec<u8>,
    _descriptor: Option<Outgoing>,
}

impl<S: AsyncRead + Unpin> AsyncRead for OriginStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream.set_limit(MAX_READ);
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for OriginStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, spelling, head, .. } = self.get_mut();
        let stream = Pin::new(stream.get_mut());
        let first = data.first().map_or(&[][..], |first| first);
        if let Some(spelling) = spelling.lock().take() {
            *head = spelling.apply(first);
        }
        let written = if head.is_empty() {
            ready!(stream.poll_write_vectored(context, data))
        } else {
            let respelled = [IoSlice::new(head), IoSlice::new(first.get(head.len()..).unwrap_or_default())];
            let parts: Vec<_> = respelled.into_iter().chain(data.iter().skip(1).copied()).collect();
            ready!(stream.poll_write_vectored(context, &parts))
        };
        let written = unless_hung_up(written, data.iter().map(|part| part.len()).sum())?;
        head.drain(..written.min(head.len()));
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.get_ref().is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_flush(context).map(|flushed| unless_hung_up(flushed, ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream.get_mut()).poll_shutdown(context)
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
