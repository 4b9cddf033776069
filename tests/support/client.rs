//! A blocking client that sends exactly what it is told to.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::JoinHandle;

use super::{Message, PATIENCE};

#[derive(Clone)]
pub struct Request {
    pub address: SocketAddr,
    line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

pub trait Stream: Read + Write + Send {}
impl<S: Read + Write + Send> Stream for S {}

pub struct Connection(pub BufReader<Box<dyn Stream>>);

/// A response whose head has been read.
pub struct Reply {
    pub status: u16,
    message: Message,
    pub connection: Option<Connection>,
}

impl Request {
    /// `line` is a path, or a method and a path.
    pub fn new(address: SocketAddr, line: &str) -> Self {
        let line = if line.contains(' ') { line.to_owned() } else { format!("GET {line}") };
        Self { address, line, headers: vec![("host".into(), "site.test".into())], body: vec![], tls: None }
    }

    /// Adds a line such as `cookie: a=1`; an empty one adds nothing. `host` replaces.
    pub fn with(mut self, header: &str) -> Self {
        let Some((name, value)) = header.split_once(':') else { return self };
        self.headers.retain(|(own, _)| !(own == "host" && name == "host"));
        self.headers.push((name.to_owned(), value.trim().to_owned()));
        self
    }

    pub fn body(mut self, body: impl AsRef<[u8]>) -> Self {
        self.body = body.as_ref().to_vec();
        self.with(&format!("content-length: {}", body.as_ref().len()))
    }

    pub fn over(self, tls: Arc<rustls::ClientConfig>) -> Self {
        Self { tls: Some(tls), ..self }
    }

    #[track_caller]
    pub fn send(&self) -> Reply {
        self.try_send().unwrap()
    }

    pub fn try_send(&self) -> io::Result<Reply> {
        self.start()?.reply(self.line.starts_with("HEAD"))?.finish()
    }

    /// Sends it to a Unix socket in place of its address.
    pub fn by_socket(&self, path: &std::path::Path) -> Reply {
        let mut connection =
            Connection(BufReader::new(Box::new(std::os::unix::net::UnixStream::connect(path).unwrap())));
        connection.write(self.bytes());
        connection.whole_reply()
    }

    /// Returns once the head has arrived.
    pub fn open(&self) -> Reply {
        self.start().unwrap().reply(false).unwrap()
    }

    pub fn spawn(&self) -> JoinHandle<Reply> {
        let this = self.clone();
        std::thread::spawn(move || this.send())
    }

    /// Sends it, and reads nothing yet.
    pub fn start(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        let stream: Box<dyn Stream> = match &self.tls {
            None => Box::new(socket),
            Some(tls) => {
                let host = &self.headers.iter().find(|(name, _)| name == "host").unwrap().1;
                let name = host.split(':').next().unwrap().to_owned().try_into().unwrap();
                Box::new(rustls::StreamOwned::new(
                    rustls::ClientConnection::new(tls.clone(), name).unwrap(),
                    socket,
                ))
            }
        };
        let mut connection = Connection(BufReader::new(stream));
        connection.try_write(self.bytes())?;
        Ok(connection)
    }

    pub fn bytes(&self) -> Vec<u8> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        [format!("{} HTTP/1.1\r\n{headers}\r\n", self.line).as_bytes(), &self.body].concat()
    }
}

impl Connection {
    pub fn raw(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self(BufReader::new(Box::new(socket)));
        // A refusal may close it before all is written.
        connection.try_write(bytes).ok();
        connection
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes).unwrap();
    }

    /// For a tunnel whose origin sends back what it gets.
    #[track_caller]
    pub fn assert_echoes(&mut self) {
        self.write("ping");
        let mut echoed = [0; 4];
        self.0.read_exact(&mut echoed).unwrap();
        assert_eq!(&echoed, b"ping");
    }

    fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())?;
        self.0.get_mut().flush()
    }

    pub fn reply(mut self, to_head: bool) -> io::Result<Reply> {
        let message = Message::read_head(&mut self.0)?;
        let status = message.target().parse().unwrap();
        Ok(Reply { status, message, connection: (!to_head).then_some(self) })
    }

    pub fn whole_reply(self) -> Reply {
        self.reply(false).unwrap().finish().unwrap()
    }

    /// Reads until the other end closes, and returns how many bytes came first.
    pub fn drain(mut self) -> usize {
        let mut rest = vec![];
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the connection stayed open");
        }
        rest.len()
    }
}

impl Reply {
    pub fn finish(mut self) -> io::Result<Self> {
        if let Some(connection) =
            self.connection.as_mut().filter(|_| !matches!(self.status, ..200 | 204 | 304))
        {
            while self.message.read_more(&mut connection.0, true)? {}
        }
        Ok(self)
    }

    /// Reads until the body so far has at least `length` bytes.
    pub fn read_at_least(&mut self, length: usize) -> &Self {
        let input = &mut self.connection.as_mut().unwrap().0;
        if self.message.has("content-length") {
            self.message.read_up_to(input, length).unwrap();
        }
        while self.message.body.len() < length {
            assert!(self.message.read_more(input, true).unwrap());
        }
        self
    }

    pub fn cache(&self) -> String {
        self.header("x-cache")
    }

    /// `X-Cache` and the body, as in `HIT v1`.
    pub fn summary(&self) -> String {
        format!("{} {}", self.cache(), self.text())
    }

    pub fn cache_status(&self) -> String {
        self.header("cache-status")
    }

    pub fn detail(&self) -> String {
        self.cache_status().split_once("detail=").map(|(_, detail)| detail.to_owned()).unwrap_or_default()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

impl std::ops::Deref for Reply {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.message
    }
}

/// Sends every request before reading any answer; call the result to read them.
pub fn all_at_once<I: IntoIterator<Item = Request>>(requests: I) -> impl FnOnce() -> Vec<Reply> + use<I> {
    let connections: Vec<_> = requests.into_iter().map(|request| request.start().unwrap()).collect();
    || connections.into_iter().map(Connection::whole_reply).collect()
}
