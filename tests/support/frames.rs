//! An HTTP/2 client that writes its own frames, so that it can stall as no library would.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use super::PATIENCE;
use super::client::Stream;

pub struct Http2 {
    socket: Box<dyn Stream>,
    next_stream: u32,
    /// What has come of each stream's body.
    pub bodies: HashMap<u32, Vec<u8>>,
    /// Every byte that has come, before any decryption.
    wire: Arc<Mutex<Vec<u8>>>,
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: Vec<u8>,
}

struct Recorded(TcpStream, Arc<Mutex<Vec<u8>>>);

impl Read for Recorded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| self.1.lock().unwrap().extend(&buffer[..*count]))
    }
}

impl Write for Recorded {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The stream, and whether its status is 200.
    Head(u32, bool),
    /// The stream, a length, and whether it is the last.
    Data(u32, usize, bool),
    Reset(u32),
    Closed,
}

impl Http2 {
    /// Each stream may be sent `window` bytes until `allow` gives it more.
    pub fn connect(address: SocketAddr, window: u32) -> Self {
        Self::connect_over(None, address, window)
    }

    pub fn connect_over(tls: Option<Arc<rustls::ClientConfig>>, address: SocketAddr, window: u32) -> Self {
        let (socket, wire) = (TcpStream::connect(address).unwrap(), Arc::<Mutex<_>>::default());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let socket: Box<dyn Stream> = match tls.map(Arc::unwrap_or_clone) {
            None => Box::new(socket),
            Some(mut tls) => {
                tls.alpn_protocols = vec![b"h2".to_vec()];
                let session = rustls::ClientConnection::new(tls.into(), "site.test".try_into().unwrap());
                Box::new(rustls::StreamOwned::new(session.unwrap(), Recorded(socket, wire.clone())))
            }
        };
        let mut this = Self { socket, next_stream: 1, bodies: HashMap::new(), wire };
        this.socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
        this.send(4, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
        this.allow(0, 1 << 30);
        this
    }

    /// Returns the stream. A POST's body is left to `data`.
    pub fn request(&mut self, method: &str, path: &str, headers: &[(&str, &str)]) -> u32 {
        let (stream, mut block) = (self.next_stream, vec![]);
        self.next_stream += 2;
        let pseudo = [(":method", method), (":scheme", "http"), (":authority", "site.test"), (":path", path)];
        for (name, value) in pseudo.iter().chain(headers) {
            block.push(0);
            [name, value].into_iter().for_each(|text| push_text(&mut block, text));
        }
        let parts: Vec<_> = block.chunks(16 << 10).collect();
        for (index, part) in parts.iter().enumerate() {
            let flags =
                u8::from(index == 0 && method == "GET") | if index + 1 == parts.len() { 4 } else { 0 };
            self.send(if index == 0 { 1 } else { 9 }, flags, stream, part);
        }
        stream
    }

    pub fn data(&mut self, stream: u32, bytes: &[u8]) {
        self.send(0, 0, stream, bytes);
    }

    /// Ends a request's body.
    pub fn end(&mut self, stream: u32) {
        self.send(0, 1, stream, b"");
    }

    pub fn cancel(&mut self, stream: u32) {
        self.send(3, 0, stream, &8u32.to_be_bytes());
    }

    pub fn allow(&mut self, stream: u32, bytes: u32) {
        self.send(8, 0, stream, &bytes.to_be_bytes());
    }

    pub fn event(&mut self) -> Event {
        while let Some(Frame { kind, flags, stream, payload }) = self.frame() {
            match kind {
                0 => {
                    self.bodies.entry(stream).or_default().extend(&payload);
                    return Event::Data(stream, payload.len(), flags & 1 == 1);
                }
                1 => return Event::Head(stream, payload[0] == 0x88),
                3 => return Event::Reset(stream),
                _ => {}
            }
        }
        Event::Closed
    }

    /// Whether a GOAWAY that names no error comes before the close.
    pub fn is_told_to_go_away(&mut self) -> bool {
        std::iter::from_fn(|| self.frame()).any(|frame| frame.kind == 7 && frame.payload[4..8] == [0; 4])
    }

    fn frame(&mut self) -> Option<Frame> {
        let mut head = [0; 9];
        if let Err(error) = self.socket.read_exact(&mut head) {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "nothing more came");
            return None;
        }
        let [a, b, c, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, a, b, c]) as usize];
        self.socket.read_exact(&mut payload).ok()?;
        Some(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
    }

    /// Reads until `count` heads have come, and says how many were 200.
    pub fn heads(&mut self, count: usize) -> usize {
        let events = std::iter::repeat_with(|| self.event()).take_while(|event| *event != Event::Closed);
        let heads =
            events.filter_map(|event| if let Event::Head(_, is_ok) = event { Some(is_ok) } else { None });
        heads.take(count).filter(|is_ok| *is_ok).count()
    }

    /// Reads until `count` bodies have ended.
    pub fn finish(&mut self, mut count: usize) {
        while count > 0 {
            match self.event() {
                Event::Data(_, _, is_last) => count -= usize::from(is_last),
                event => assert!(matches!(event, Event::Head(_, true)), "{event:?}"),
            }
        }
    }

    /// How many TLS records have come.
    pub fn records(&self) -> usize {
        let wire = self.wire.lock().unwrap();
        let after =
            |at: &usize| Some(at + 5 + usize::from(u16::from_be_bytes(*wire.get(at + 3..)?.first_chunk()?)));
        std::iter::successors(Some(0), after).count() - 1
    }

    /// The edge may have dropped the connection, which the test sees when it reads.
    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        let length = (payload.len() as u32).to_be_bytes();
        self.socket.write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()).ok();
    }
}

/// RFC 7541, 5.1 and 5.2.
fn push_text(block: &mut Vec<u8>, text: &str) {
    block.push(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.push((rest % 128 + 128) as u8);
            rest /= 128;
        }
        block.push(rest as u8);
    }
    block.extend(text.as_bytes());
}
