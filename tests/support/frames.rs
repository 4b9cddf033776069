//! An HTTP/2 client that writes its own frames, so that it can stall as no library would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

pub struct Http2 {
    socket: TcpStream,
    next_stream: u32,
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
        let mut this = Self { socket: TcpStream::connect(address).unwrap(), next_stream: 1 };
        this.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        this.socket.set_nodelay(true).unwrap();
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

    pub fn allow(&mut self, stream: u32, bytes: u32) {
        self.send(8, 0, stream, &bytes.to_be_bytes());
    }

    pub fn event(&mut self) -> Event {
        loop {
            let mut head = [0; 9];
            if let Err(error) = self.socket.read_exact(&mut head) {
                assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "nothing more came");
                return Event::Closed;
            }
            let [a, b, c, kind, flags, stream @ ..] = head;
            let (mut payload, stream) =
                (vec![0; u32::from_be_bytes([0, a, b, c]) as usize], u32::from_be_bytes(stream));
            match (self.socket.read_exact(&mut payload), kind) {
                (Err(_), _) => return Event::Closed,
                (_, 0) => return Event::Data(stream, payload.len(), flags & 1 == 1),
                (_, 1) => return Event::Head(stream, payload[0] == 0x88),
                (_, 3) => return Event::Reset(stream),
                _ => {}
            }
        }
    }

    /// Reads until `count` heads have come, and says how many were 200.
    pub fn heads(&mut self, count: usize) -> usize {
        let events = std::iter::repeat_with(|| self.event()).take_while(|event| *event != Event::Closed);
        let heads =
            events.filter_map(|event| if let Event::Head(_, is_ok) = event { Some(is_ok) } else { None });
        heads.take(count).filter(|is_ok| *is_ok).count()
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
