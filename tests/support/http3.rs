//! A blocking HTTP/3 client. It makes ordinary requests with h3, and beside them can write any bytes to a stream.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use h3::error::StreamError;
use h3::proto::varint::BufMutExt;
use quinn::crypto::rustls::QuicClientConfig;
use tokio::runtime::Runtime;

use super::{Authority, PATIENCE};

pub struct Http3 {
    pub quic: quinn::Connection,
    requests: h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>,
    endpoint: quinn::Endpoint,
    runtime: Arc<Runtime>,
}

/// One request that is under way.
pub struct Exchange {
    stream: h3::client::RequestStream<h3_quinn::BidiStream<Bytes>, Bytes>,
    pub body: Vec<u8>,
    runtime: Arc<Runtime>,
}

pub struct RawStream {
    pub send: quinn::SendStream,
    pub receive: quinn::RecvStream,
    runtime: Arc<Runtime>,
}

/// How a stream ended, if not cleanly: the code that it was reset with, or that its connection was closed with.
#[derive(Debug, PartialEq)]
pub enum Broken {
    Reset(u64),
    Closed(String),
}

pub fn h3_frame(kind: u64, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![];
    frame.write_var(kind);
    frame.write_var(payload.len() as u64);
    [&frame, payload].concat()
}

/// A HEADERS frame of plain literals (RFC 9204, 4.5.6), from lines such as `a: 1`.
pub fn h3_fields(lines: &str) -> Vec<u8> {
    fn push(out: &mut Vec<u8>, flags: u8, most: usize, text: &str) {
        out.push(flags | text.len().min(most) as u8);
        let mut rest = text.len().checked_sub(most);
        while let Some(left) = rest {
            out.push(if left < 128 { left as u8 } else { left as u8 | 128 });
            rest = (left >= 128).then_some(left / 128);
        }
        out.extend(text.as_bytes());
    }
    let mut block = vec![0, 0];
    for (name, value) in lines.lines().filter_map(|line| line.split_once(": ")) {
        push(&mut block, 0x20, 7, name);
        push(&mut block, 0, 127, value);
    }
    h3_frame(1, &block)
}

pub fn h3_head(line: &str, headers: &str) -> Vec<u8> {
    let (method, path) = line.split_once(' ').unwrap_or(("GET", line));
    h3_fields(&format!(":method: {method}\n:scheme: https\n:authority: site.test\n:path: {path}\n{headers}"))
}

fn wait<T>(runtime: &Runtime, future: impl Future<Output = T>) -> T {
    runtime
        .block_on(async { tokio::time::timeout(PATIENCE, future).await })
        .expect("the edge has not answered")
}

impl Http3 {
    pub fn connect(address: SocketAddr, authority: &Authority) -> Self {
        Self::with_window(address, authority, 1 << 20).unwrap()
    }

    /// The edge may send `window` bytes of each response before they are read.
    pub fn with_window(
        address: SocketAddr,
        authority: &Authority,
        window: u32,
    ) -> Result<Self, quinn::ConnectionError> {
        let runtime = Arc::new(
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap(),
        );
        let (endpoint, quic) = Self::dial(&runtime, address, authority.client(), window)?;
        let (mut driver, requests) = wait(
            &runtime,
            h3::client::builder().send_grease(false).build(h3_quinn::Connection::new(quic.clone())),
        )
        .unwrap();
        runtime.spawn(async move { driver.wait_idle().await });
        Ok(Self { quic, requests, endpoint, runtime })
    }

    /// QUIC alone, with no control stream.
    pub fn dial(
        runtime: &Runtime,
        address: SocketAddr,
        tls: Arc<rustls::ClientConfig>,
        window: u32,
    ) -> Result<(quinn::Endpoint, quinn::Connection), quinn::ConnectionError> {
        let (mut tls, mut transport) = ((*tls).clone(), quinn::TransportConfig::default());
        tls.alpn_protocols = vec![b"h3".to_vec()];
        transport
            .stream_receive_window(window.into())
            .max_idle_timeout(None)
            .keep_alive_interval(Some(Duration::from_secs(5)));
        let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
        config.transport_config(Arc::new(transport));
        wait(runtime, async {
            let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
            let quic = endpoint.connect_with(config, address, "site.test").unwrap().await?;
            Ok((endpoint, quic))
        })
    }

    /// Sends a head. It fails once the edge has sent GOAWAY.
    pub fn try_start(&self, line: &str, headers: &str) -> Result<Exchange, Broken> {
        let (method, path) = line.split_once(' ').unwrap_or(("GET", line));
        let request = http::Request::builder().method(method).uri(format!("https://site.test{path}"));
        let lines = headers.lines().filter_map(|line| line.split_once(": "));
        let request = lines.fold(request, |request, (name, value)| request.header(name, value));
        let stream = wait(&self.runtime, self.requests.clone().send_request(request.body(()).unwrap()))?;
        Ok(Exchange { stream, body: vec![], runtime: self.runtime.clone() })
    }

    /// Sends a whole request, and reads nothing yet.
    pub fn start(&self, line: &str, headers: &str) -> Exchange {
        self.try_start(line, headers).unwrap().end()
    }

    #[track_caller]
    pub fn get(&self, line: &str, headers: &str) -> http::Response<Vec<u8>> {
        self.start(line, headers).response().unwrap()
    }

    pub fn raw(&self, bytes: &[u8]) -> RawStream {
        let (send, receive) = wait(&self.runtime, self.quic.open_bi()).unwrap();
        RawStream { send, receive, runtime: self.runtime.clone() }.then(bytes)
    }

    /// Goes on from another port, as a phone does that changes networks. Gives its new socket.
    pub fn migrate(&self) -> std::net::UdpSocket {
        let _context = self.runtime.enter();
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        self.endpoint.rebind(socket.try_clone().unwrap()).unwrap();
        socket
    }

    /// Stops the client's one thread, so that it acknowledges nothing, until the result is dropped.
    pub fn freeze(&self) -> impl Sized + use<> {
        let (frozen, thawed) = std::sync::mpsc::channel::<()>();
        self.runtime.spawn(async move { thawed.recv().ok() });
        frozen
    }

    /// Dropping it would tell the edge nothing.
    pub fn close(self) {
        self.quic.close(0x100_u32.into(), b"");
        wait(&self.runtime, self.endpoint.wait_idle());
    }

    /// Waits until the edge closes it, and says why.
    pub fn closed(&self) -> String {
        wait(&self.runtime, self.quic.closed()).to_string()
    }
}

impl Exchange {
    /// The edge may have stopped reading.
    pub fn send(mut self, data: &[u8]) -> Self {
        wait(&self.runtime, self.stream.send_data(Bytes::copy_from_slice(data))).ok();
        self
    }

    pub fn end(mut self) -> Self {
        wait(&self.runtime, self.stream.finish()).ok();
        self
    }

    pub fn head(&mut self) -> Result<http::Response<()>, Broken> {
        Ok(wait(&self.runtime, self.stream.recv_response())?)
    }

    /// Reads until the body so far has at least `length` bytes, or ends.
    pub fn read(&mut self, length: usize) -> Result<&[u8], Broken> {
        while self.body.len() < length
            && let Some(mut data) = wait(&self.runtime, self.stream.recv_data())?
        {
            self.body.extend(data.copy_to_bytes(data.remaining()));
        }
        Ok(&self.body)
    }

    pub fn response(mut self) -> Result<http::Response<Vec<u8>>, Broken> {
        let head = self.head()?;
        self.read(usize::MAX)?;
        Ok(head.map(|()| self.body))
    }
}

impl RawStream {
    pub fn then(mut self, bytes: &[u8]) -> Self {
        wait(&self.runtime, self.send.write_all(bytes)).ok();
        self
    }

    pub fn end(mut self) -> Self {
        self.send.finish().ok();
        self
    }

    /// It reads nothing meanwhile.
    pub fn await_reset(mut self) -> Broken {
        Broken::Reset(wait(&self.runtime, self.receive.received_reset()).unwrap().unwrap().into())
    }

    /// The response's frames.
    pub fn read(mut self) -> Result<Vec<u8>, Broken> {
        wait(&self.runtime, self.receive.read_to_end(usize::MAX)).map_err(|error| match error {
            quinn::ReadToEndError::Read(quinn::ReadError::Reset(code)) => Broken::Reset(code.into()),
            quinn::ReadToEndError::Read(quinn::ReadError::ConnectionLost(why)) => {
                Broken::Closed(why.to_string())
            }
            other => panic!("{other}"),
        })
    }
}

impl From<StreamError> for Broken {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::RemoteTerminate { code, .. } => Self::Reset(code.value()),
            other => Self::Closed(other.to_string()),
        }
    }
}
