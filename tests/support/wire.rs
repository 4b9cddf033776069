//! HTTP/1.1 as bytes, written here so that the tests do not share the product's parser.

use std::io::{self, BufRead, Read};

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The request line or the status line.
    pub line: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read_head(input: &mut impl BufRead) -> io::Result<Self> {
        let mut message = Self { line: read_line(input)?, ..Self::default() };
        while let Some((name, value)) = read_line(input)?.split_once(':') {
            message.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Ok(message)
    }

    /// Reads one chunk, or all of a body that is not chunked. False at the end.
    pub fn read_more(&mut self, input: &mut impl BufRead, until_close: bool) -> io::Result<bool> {
        if self.header("transfer-encoding") == "chunked" {
            let size = usize::from_str_radix(&read_line(input)?, 16).map_err(io::Error::other)?;
            self.read_up_to(input, self.body.len() + size)?;
            return read_line(input).map(|_| size > 0);
        }
        match self.header("content-length").parse() {
            Ok(length) => self.read_up_to(input, length)?,
            Err(_) if until_close => _ = input.read_to_end(&mut self.body)?,
            Err(_) => {}
        }
        Ok(false)
    }

    pub fn read_up_to(&mut self, input: &mut impl BufRead, length: usize) -> io::Result<()> {
        input.take((length - self.body.len()) as u64).read_to_end(&mut self.body)?;
        if self.body.len() == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    /// All its lines joined; empty if it is absent.
    pub fn header(&self, name: &str) -> String {
        self.headers
            .iter()
            .filter(|(own, _)| own == name)
            .map(|(_, value)| &**value)
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn has(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| own == name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn method(&self) -> &str {
        self.line.split(' ').next().unwrap()
    }

    pub fn target(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = vec![];
    input.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}
