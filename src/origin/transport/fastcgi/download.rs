//! A script's output after its head.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::exchange::{Broken, Exchange};
use super::read_ahead::{Piece, ReadAhead};
use super::socket::READ;
use crate::body::Polled;
use crate::net::{BoxError, Slot};
use crate::origin::transport::spool::Spooled;
use crate::origin::transport::{Download, Try};

pub struct Output {
    /// What arrived with the head.
    in_hand: VecDeque<Bytes>,
    /// Absent if that was all.
    rest: Option<ReadAhead>,
    /// The piece that is being read back from a file.
    in_file: Option<Spooled>,
    /// How many bytes are still to be passed on, if that is known.
    left: Option<u64>,
}

impl Output {
    /// `start` has arrived with the head.
    pub fn new(
        mut exchange: Box<Exchange>,
        start: Bytes,
        length: Option<u64>,
        how: &Try<'_>,
    ) -> Result<Self, Broken> {
        let mut in_hand: VecDeque<_> = Some(start).into_iter().filter(|start| !start.is_empty()).collect();
        while let Some(piece) = exchange.output_in_hand()? {
            in_hand.push_back(piece);
        }
        let arrived: u64 = in_hand.iter().map(|piece| piece.len() as u64).sum();
        if exchange.has_ended() {
            // A small answer comes all at once, and can then be sent with its length.
            return Ok(Self { in_hand, rest: None, in_file: None, left: length.or(Some(arrived)) });
        }
        let rest = ReadAhead::start(exchange, length.map(|length| length.saturating_sub(arrived)), how);
        Ok(Self { in_hand, rest: Some(rest), in_file: None, left: length })
    }

    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Bytes>, BoxError>> {
        if let Some(bytes) = self.in_hand.pop_front() {
            return Poll::Ready(Ok(Some(bytes)));
        }
        let Some(rest) = &mut self.rest else { return Poll::Ready(Ok(None)) };
        loop {
            if let Some(part) = &mut self.in_file
                && let Some(bytes) = ready!(part.poll_read(context))?
            {
                return Poll::Ready(Ok(Some(bytes)));
            }
            match ready!(rest.pieces.poll_recv(context)).ok_or("the edge stopped reading the script")? {
                Piece::InMemory { bytes, .. } => return Poll::Ready(Ok(Some(bytes))),
                Piece::InFile { part, .. } => self.in_file = Some(part),
                Piece::End => return Poll::Ready(Ok(None)),
                Piece::Broken(broken) => return Poll::Ready(Err(broken.into())),
            }
        }
    }
}

impl Download for Output {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        if self.left == Some(0) {
            return Poll::Ready(None);
        }
        let Some(mut piece) = ready!(self.poll_next(context))? else {
            let is_short = self.left.replace(0).is_some();
            return Poll::Ready(is_short.then(|| Err("the script sent less than its Content-Length".into())));
        };
        if let Some(left) = &mut self.left {
            piece.truncate((*left).min(piece.len() as u64) as usize);
            *left -= piece.len() as u64;
        }
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }

    fn buffered(&self, _: u64, _: u64) -> u64 {
        if self.rest.is_some() { READ as u64 } else { 0 }
    }

    /// A slot stands for a worker, which is free when the script ends and not when its visitor has read all.
    fn take_slot(&mut self, slot: Slot) -> Option<Slot> {
        if let Some(holder) = self.rest.as_mut().and_then(|rest| rest.slot.take()) {
            holder.send(slot).ok();
        }
        None
    }
}
