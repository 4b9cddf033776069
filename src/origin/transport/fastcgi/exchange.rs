//! One request on its connection. The body is written while the output is read, since a script may answer before it has
//! read everything.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::{Buf, Bytes, BytesMut};
use http_body::Body;

use super::record::{self, Decoder, Event};
use super::socket::Socket;
use super::stderr::Stderr;
use crate::memory::Charge;
use crate::net::BoxError;
use crate::net::descriptors::Outgoing;
use crate::origin::transport::Upload;

pub struct Connection {
    pub socket: Socket,
    pub _descriptor: Outgoing,
    pub charge: Option<Charge>,
}

pub struct Exchange {
    pub connection: Connection,
    unwritten: BytesMut,
    /// It is gone once its end is in `unwritten`.
    upload: Option<Upload>,
    /// When php-fpm last took a part of the request.
    pub last_written: Instant,
    unread: BytesMut,
    decoder: Decoder,
    has_ended: bool,
    pub stderr: Stderr,
}

#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("closed the connection early, as when a worker is killed: {0}")]
    Closed(io::Error),
    #[error(transparent)]
    Invalid(#[from] record::Invalid),
    #[error(transparent)]
    Upload(BoxError),
}

impl Exchange {
    /// `upload` follows what is `unwritten`.
    pub fn new(connection: Connection, unwritten: BytesMut, upload: Option<Upload>, stderr: Stderr) -> Self {
        Self {
            connection,
            unwritten,
            upload,
            last_written: Instant::now(),
            unread: BytesMut::new(),
            decoder: Decoder::default(),
            has_ended: false,
            stderr,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The next piece of the script's output, or `None` at the end of the request.
    pub fn poll_output(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Broken>> {
        loop {
            if let Some(output) = self.output_in_hand()? {
                return Poll::Ready(Ok(Some(output)));
            }
            if self.has_ended {
                return Poll::Ready(Ok(None));
            }
            self.write(context)?;
            match ready!(self.connection.socket.poll_read(context, &mut self.unread)) {
                Ok(0) => return Poll::Ready(Err(Broken::Closed(ErrorKind::UnexpectedEof.into()))),
                Ok(_) => {}
                Err(error) => return Poll::Ready(Err(Broken::Closed(error))),
            }
        }
    }

    /// The next piece, if that has been read already.
    pub fn output_in_hand(&mut self) -> Result<Option<Bytes>, Broken> {
        while !self.has_ended {
            match self.decoder.next(&mut self.unread)? {
                Some(Event::Stdout(output)) => return Ok(Some(output)),
                Some(Event::Stderr(text)) => self.stderr.push(&text),
                Some(Event::End) => self.has_ended = true,
                None => break,
            }
        }
        Ok(None)
    }

    /// Sends nothing more of the body.
    pub fn stop_upload(&mut self) {
        if self.upload.take().is_some() {
            record::end_stdin(&mut self.unwritten);
        }
    }

    /// Writes as much as there is, and as php-fpm takes.
    fn write(&mut self, context: &mut Context<'_>) -> Result<(), Broken> {
        loop {
            if !self.unwritten.is_empty() {
                match self.connection.socket.poll_write(context, &self.unwritten) {
                    Poll::Pending => return Ok(()),
                    Poll::Ready(Ok(count)) => self.unwritten.advance(count),
                    // A script may refuse an upload and end. Its answer is still to be read.
                    Poll::Ready(Err(_)) => (self.unwritten, self.upload) = (BytesMut::new(), None),
                }
                self.last_written = Instant::now();
                continue;
            }
            let Some(upload) = &mut self.upload else { return Ok(()) };
            match Pin::new(upload).poll_frame(context) {
                Poll::Pending => return Ok(()),
                Poll::Ready(None) => self.stop_upload(),
                Poll::Ready(Some(frame)) => {
                    let data = frame.map_err(Broken::Upload)?.into_data().unwrap_or_default();
                    record::put_stdin(&mut self.unwritten, &data);
                }
            }
        }
    }
}
