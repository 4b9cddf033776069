//! A script's output after its head.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use super::exchange::{Broken, Exchange, READ};
use crate::body::Polled;
use crate::origin::transport::Download;

pub struct Output {
    /// It is gone once the request has ended.
    exchange: Option<Box<Exchange>>,
    in_hand: VecDeque<Bytes>,
    /// How many bytes are still to be passed on, if that is known.
    left: Option<u64>,
    /// How long a script may go on once its body is whole.
    timeout: Duration,
}

impl Output {
    /// `start` has arrived with the head.
    pub fn new(
        mut exchange: Box<Exchange>,
        start: Bytes,
        length: Option<u64>,
        timeout: Duration,
    ) -> Result<Self, Broken> {
        let mut in_hand: VecDeque<_> = Some(start).into_iter().filter(|start| !start.is_empty()).collect();
        while let Some(piece) = exchange.output_in_hand()? {
            in_hand.push_back(piece);
        }
        exchange.stderr.log();
        // A small answer comes all at once, and can then be sent with its length.
        let whole = exchange.has_ended().then(|| in_hand.iter().map(|piece| piece.len() as u64).sum());
        let exchange = (!exchange.has_ended()).then_some(exchange);
        let mut output = Self { exchange, in_hand, left: length.or(whole), timeout };
        output.finish_if_whole();
        Ok(output)
    }

    /// A script may work on after the length that it has stated. It is left to, and what it says is still logged.
    fn finish_if_whole(&mut self) {
        let Some(mut exchange) = self.exchange.take_if(|_| self.left == Some(0)) else { return };
        while let Ok(Some(_)) = exchange.output_in_hand() {}
        if !exchange.has_ended() {
            exchange.stop_upload();
            tokio::spawn(tokio::time::timeout(self.timeout, async move {
                while let Ok(Some(_)) = poll_fn(|context| exchange.poll_output(context)).await {}
            }));
        }
    }
}

impl Download for Output {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        if self.left == Some(0) {
            return Poll::Ready(None);
        }
        let mut piece = self.in_hand.pop_front();
        if let (None, Some(exchange)) = (&piece, &mut self.exchange) {
            let polled = exchange.poll_output(context);
            exchange.stderr.log();
            piece = ready!(polled)?;
        }
        let Some(mut piece) = piece else {
            self.exchange = None;
            let is_short = self.left.replace(0).is_some();
            return Poll::Ready(is_short.then(|| Err("the script sent less than its Content-Length".into())));
        };
        if let Some(left) = &mut self.left {
            piece.truncate((*left).min(piece.len() as u64) as usize);
            *left -= piece.len() as u64;
        }
        self.finish_if_whole();
        Poll::Ready(Some(Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }

    fn buffered(&self, _: u64, _: u64) -> u64 {
        if self.exchange.is_some() { READ as u64 } else { 0 }
    }
}
