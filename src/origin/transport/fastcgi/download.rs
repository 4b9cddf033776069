//! A script's output after its head. It is read ahead of the visitor, so that a slow one does not hold a worker.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::exchange::{Broken, Exchange, READ};
use crate::body::Polled;
use crate::memory::{Budget, Charge, Part};
use crate::origin::transport::{Download, Try};

/// The most that is read ahead of one visitor.
const MAX_AHEAD: u32 = 8 << 20;
/// What it costs to keep a piece, beside its bytes.
const PIECE_OVERHEAD: u32 = 256;

pub struct Output {
    in_hand: VecDeque<Bytes>,
    /// Absent if the request had ended by the time of its head.
    rest: Option<mpsc::UnboundedReceiver<Result<Piece, Broken>>>,
    /// How many bytes are still to be passed on, if that is known.
    left: Option<u64>,
}

/// An empty one is the end.
struct Piece {
    bytes: Bytes,
    _share: OwnedSemaphorePermit,
    _charge: Option<Charge>,
}

/// The task that reads the rest.
struct Reader {
    exchange: Box<Exchange>,
    pieces: mpsc::UnboundedSender<Result<Piece, Broken>>,
    /// How many bytes are still to be read, if that is known.
    left: Option<u64>,
    budget: Arc<Budget>,
    /// How long a script may go on once its body is whole.
    timeout: Duration,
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
            return Ok(Self { in_hand, rest: None, left: length.or(Some(arrived)) });
        }
        let (pieces, rest) = mpsc::unbounded_channel();
        let left = length.map(|length| length.saturating_sub(arrived));
        tokio::spawn(
            Reader { exchange, pieces, left, budget: how.budget.clone(), timeout: how.settings.timeout }
                .run(),
        );
        Ok(Self { in_hand, rest: Some(rest), left: length })
    }
}

impl Reader {
    async fn run(mut self) {
        let pieces = self.pieces.clone();
        tokio::select! {
            biased;
            () = self.read_body() => {}
            // Closing the connection tells the script that its visitor has left.
            () = pieces.closed() => return,
        }
        // A script may work on after the length that it has stated. It is left to, and what it says is still logged.
        if self.left == Some(0) {
            self.exchange.stop_upload();
            let timeout = self.timeout;
            tokio::time::timeout(timeout, async { while let Ok(Some(_)) = self.next().await {} }).await.ok();
        }
    }

    async fn read_body(&mut self) {
        let room = Arc::new(Semaphore::new(MAX_AHEAD as usize));
        while self.left != Some(0) {
            let bytes = match self.next().await {
                Ok(bytes) => bytes.unwrap_or_default(),
                Err(broken) => {
                    self.pieces.send(Err(broken)).ok();
                    return;
                }
            };
            let length = bytes.len();
            let size = length as u32 + PIECE_OVERHEAD;
            let charge = self.spare_memory(size.into());
            // Without spare memory, it waits until the visitor has taken every piece before it.
            let wanted = if charge.is_some() { size } else { MAX_AHEAD };
            let Ok(share) = room.clone().acquire_many_owned(wanted).await else { return };
            self.pieces.send(Ok(Piece { bytes, _share: share, _charge: charge })).ok();
            if length == 0 {
                return;
            }
            self.left = self.left.map(|left| left.saturating_sub(length as u64));
        }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Broken> {
        poll_fn(|context| {
            let polled = self.exchange.poll_output(context);
            self.exchange.stderr.log();
            polled
        })
        .await
    }

    /// It leaves half of the part to those who cannot do without.
    fn spare_memory(&self, bytes: u64) -> Option<Charge> {
        let budget = &self.budget;
        let is_spare = budget.used(Part::Downloads) + bytes <= budget.limit(Part::Downloads) / 2;
        is_spare.then(|| budget.reserve_spare(Part::Downloads, bytes))?
    }
}

impl Download for Output {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        if self.left == Some(0) {
            return Poll::Ready(None);
        }
        let mut piece = match (self.in_hand.pop_front(), &mut self.rest) {
            (Some(piece), _) => piece,
            (None, Some(rest)) => {
                ready!(rest.poll_recv(context)).ok_or("the edge stopped reading the script")??.bytes
            }
            (None, None) => Bytes::new(),
        };
        if piece.is_empty() {
            let is_short = self.left.replace(0).is_some();
            return Poll::Ready(is_short.then(|| Err("the script sent less than its Content-Length".into())));
        }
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
}
