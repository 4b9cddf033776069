//! The task that reads a script's output ahead of its visitor, so that a slow visitor does not hold a worker. The output
//! waits in spare memory, and beyond that in a temporary file. Only when both are full does the script have to wait.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::exchange::{Broken, Exchange};
use crate::memory::{Budget, Charge, Part};
use crate::net::Slot;
use crate::origin::transport::Try;
use crate::origin::transport::spool::{Spool, Spooled};

/// The most memory for one answer.
const MAX_IN_MEMORY: u32 = 4 << 20;
/// What it costs to keep a piece, beside its bytes.
const PIECE_OVERHEAD: u32 = 256;
/// How many pieces of one answer may go to its file. Each leaves a note in memory.
const MAX_SPOOLED_PIECES: usize = 1 << 16;

pub enum Piece {
    InMemory { bytes: Bytes, _share: OwnedSemaphorePermit, _charge: Option<Charge> },
    InFile { part: Spooled, _charge: Charge },
    End,
    Broken(Broken),
}

/// The visitor's end of the task.
pub struct ReadAhead {
    pub pieces: mpsc::UnboundedReceiver<Piece>,
    /// What is sent here is held until the script has ended.
    pub slot: Option<oneshot::Sender<Slot>>,
}

struct Reader {
    exchange: Box<Exchange>,
    pieces: mpsc::UnboundedSender<Piece>,
    _slot: oneshot::Receiver<Slot>,
    /// How many bytes are still to be read, if that is known.
    left: Option<u64>,
    budget: Arc<Budget>,
    room: Arc<Semaphore>,
    spool: Option<Arc<Spool>>,
    spoolable_pieces: usize,
    /// How long a script may go on once its body is whole.
    timeout: Duration,
}

impl ReadAhead {
    pub fn start(exchange: Box<Exchange>, left: Option<u64>, how: &Try<'_>) -> Self {
        let (sender, pieces) = mpsc::unbounded_channel();
        let (slot, _slot) = oneshot::channel();
        let reader = Reader {
            exchange,
            pieces: sender,
            _slot,
            left,
            budget: how.budget.clone(),
            room: Arc::new(Semaphore::new(MAX_IN_MEMORY as usize)),
            spool: None,
            spoolable_pieces: MAX_SPOOLED_PIECES,
            timeout: how.settings.timeout,
        };
        tokio::spawn(reader.run());
        Self { pieces, slot: Some(slot) }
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
        while self.left != Some(0) {
            let piece = match self.next().await {
                Ok(Some(bytes)) => {
                    self.left = self.left.map(|left| left.saturating_sub(bytes.len() as u64));
                    self.keep(bytes).await
                }
                Ok(None) => Piece::End,
                Err(broken) => Piece::Broken(broken),
            };
            let is_last = matches!(piece, Piece::End | Piece::Broken(_));
            if self.pieces.send(piece).is_err() || is_last {
                return;
            }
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

    async fn keep(&mut self, bytes: Bytes) -> Piece {
        let size = bytes.len() as u32 + PIECE_OVERHEAD;
        let charge = self.spare_memory(size.into());
        // Without spare memory there is room for one piece alone.
        let wanted = if charge.is_some() { size } else { MAX_IN_MEMORY };
        if let Ok(share) = self.room.clone().try_acquire_many_owned(wanted) {
            return Piece::InMemory { bytes, _share: share, _charge: charge };
        }
        if let Some(part) = Box::pin(self.write_to_file(bytes.clone())).await {
            return Piece::InFile {
                part,
                _charge: self.budget.charge(Part::Downloads, size_of::<Piece>() as u64),
            };
        }
        let share =
            self.room.clone().acquire_many_owned(wanted).await.expect("the semaphore is never closed");
        Piece::InMemory { bytes, _share: share, _charge: charge }
    }

    /// It leaves half of the part to those who cannot do without.
    fn spare_memory(&self, bytes: u64) -> Option<Charge> {
        let budget = &self.budget;
        let is_spare = budget.used(Part::Downloads) + bytes <= budget.limit(Part::Downloads) / 2;
        is_spare.then(|| budget.reserve_spare(Part::Downloads, bytes))?
    }

    /// After one failure it does not try again.
    async fn write_to_file(&mut self, bytes: Bytes) -> Option<Spooled> {
        let still_spoolable = std::mem::take(&mut self.spoolable_pieces).checked_sub(1)?;
        let spool = match self.spool.take() {
            Some(spool) => spool,
            None => Spool::for_answer().await.ok()?,
        };
        let part = spool.append(bytes).await.ok()?;
        self.spool = Some(spool);
        self.spoolable_pieces = still_spoolable;
        Some(part)
    }
}
