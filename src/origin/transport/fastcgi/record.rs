//! FastCGI's records, for one request on one connection. It does no I/O.

use std::iter;

use bytes::{Buf, BufMut, Bytes, BytesMut};

const VERSION: u8 = 1;
const REQUEST_ID: u16 = 1;
const HEADER: usize = 8;
/// php-fpm refuses a record whose content and padding come to more.
const MAX_CONTENT: usize = 0xffff;

const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;

/// Writes the start of a request: its variables.
pub struct Variables {
    bytes: Vec<u8>,
    /// Where the header of the record that is being filled stands.
    record: usize,
    is_too_large: bool,
}

/// What the server has sent. Output comes in pieces as it arrives, and never waits for the end of its record.
#[derive(Debug, PartialEq)]
pub enum Event {
    Stdout(Bytes),
    Stderr(Bytes),
    End,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error("does not speak FastCGI; `php_fpm` must be the `listen` of php-fpm's pool")]
    NotFastCgi,
    #[error("refused the request with FastCGI's status {0}")]
    Refused(u8),
}

/// Where the reading is within a record.
#[derive(Default)]
pub struct Decoder {
    kind: u8,
    content_left: usize,
    padding_left: usize,
}

fn put_header(out: &mut impl BufMut, kind: u8, length: usize) {
    let [id_high, id_low] = REQUEST_ID.to_be_bytes();
    let [length_high, length_low] = (length as u16).to_be_bytes();
    out.put_slice(&[VERSION, kind, id_high, id_low, length_high, length_low, 0, 0]);
}

pub fn put_stdin(out: &mut BytesMut, data: &[u8]) {
    for content in data.chunks(MAX_CONTENT) {
        put_header(out, STDIN, content.len());
        out.put_slice(content);
    }
}

pub fn end_stdin(out: &mut BytesMut) {
    put_header(out, STDIN, 0);
}

impl Default for Variables {
    fn default() -> Self {
        let mut bytes = Vec::with_capacity(2048);
        put_header(&mut bytes, BEGIN_REQUEST, 8);
        // The role of a responder. The connection is not kept, since an idle one would hold a worker.
        bytes.put_slice(&[0, 1, 0, 0, 0, 0, 0, 0]);
        let record = bytes.len();
        put_header(&mut bytes, PARAMS, 0);
        Self { bytes, record, is_too_large: false }
    }
}

impl Variables {
    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.add_prefixed(name, iter::empty(), value.as_ref());
    }

    /// The name is `prefix`, and then `rest`. Inlined for each variable, it would crowd the processor's cache.
    #[inline(never)]
    pub fn add_prefixed(&mut self, prefix: &str, rest: impl ExactSizeIterator<Item = u8>, value: &[u8]) {
        self.start_variable(prefix.len() + rest.len(), value.len());
        self.bytes.extend_from_slice(prefix.as_bytes());
        self.bytes.extend(rest);
        self.bytes.extend_from_slice(value);
    }

    /// Writes the lengths of a name and a value, which must follow.
    fn start_variable(&mut self, name: usize, value: usize) {
        let size_of = |length: usize| length + if length < 0x80 { 1 } else { 4 };
        let size = size_of(name) + size_of(value);
        self.is_too_large |= size > MAX_CONTENT;
        // php-fpm cannot read a variable that goes on in the next record.
        if self.filled() + size > MAX_CONTENT {
            self.start_next_record();
        }
        for length in [name, value] {
            if length < 0x80 {
                self.bytes.push(length as u8);
            } else {
                self.bytes.extend_from_slice(&(length as u32 | 1 << 31).to_be_bytes());
            }
        }
    }

    /// `None` if one variable was too large for a record.
    pub fn finish(mut self) -> Option<BytesMut> {
        if self.filled() > 0 {
            self.start_next_record();
        }
        (!self.is_too_large).then(|| Bytes::from(self.bytes).into())
    }

    fn filled(&self) -> usize {
        self.bytes.len() - self.record - HEADER
    }

    fn start_next_record(&mut self) {
        let length = (self.filled() as u16).to_be_bytes();
        self.bytes[self.record + 4..self.record + 6].copy_from_slice(&length);
        self.record = self.bytes.len();
        put_header(&mut self.bytes, PARAMS, 0);
    }
}

impl Decoder {
    /// Takes the next event off `input`. `None` means that more must be read first, and then fewer than 16 bytes are left.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Event>, Invalid> {
        loop {
            if self.content_left > 0 {
                if input.is_empty() {
                    return Ok(None);
                }
                let piece = input.split_to(self.content_left.min(input.len())).freeze();
                self.content_left -= piece.len();
                return Ok(Some(if self.kind == STDOUT {
                    Event::Stdout(piece)
                } else {
                    Event::Stderr(piece)
                }));
            }
            let padding = self.padding_left.min(input.len());
            input.advance(padding);
            self.padding_left -= padding;
            let Some(&[version, kind, id_high, id_low, length_high, length_low, padding, _]) =
                input.get(..HEADER)
            else {
                return Ok(None);
            };
            if version != VERSION || u16::from_be_bytes([id_high, id_low]) != REQUEST_ID {
                return Err(Invalid::NotFastCgi);
            }
            let length = usize::from(u16::from_be_bytes([length_high, length_low]));
            match kind {
                STDOUT | STDERR => {
                    input.advance(HEADER);
                    *self = Self { kind, content_left: length, padding_left: padding.into() };
                }
                END_REQUEST if length == 8 => {
                    return match input.get(HEADER + 4) {
                        None => Ok(None),
                        Some(0) => Ok(Some(Event::End)),
                        Some(&status) => Err(Invalid::Refused(status)),
                    };
                }
                _ => return Err(Invalid::NotFastCgi),
            }
        }
    }
}
