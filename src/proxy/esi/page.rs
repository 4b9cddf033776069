//! A page's text and fragments in order, some of which may still be on their way. Dropping it gives them up.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::Frame;
use tokio_util::task::AbortOnDropHandle;

use crate::body::{BodyStream, Counted, Polled};
use crate::observe::Reason::{self, FragmentFailed};

pub type Fragment = Result<Vec<Bytes>, Reason>;

pub struct Page {
    ready: VecDeque<Bytes>,
    /// Each fragment that is awaited, with what is in hand between it and the next.
    awaited: VecDeque<(AbortOnDropHandle<Fragment>, Vec<Bytes>)>,
}

impl Page {
    pub fn with_capacity(pieces: usize) -> Self {
        Self { ready: VecDeque::with_capacity(pieces), awaited: VecDeque::new() }
    }

    pub fn push(&mut self, piece: Bytes) {
        match self.awaited.back_mut() {
            _ if piece.is_empty() => {}
            Some((_, after)) => after.push(piece),
            None => self.ready.push_back(piece),
        }
    }

    pub fn spawn(&mut self, fragment: impl Future<Output = Fragment> + Send + 'static) {
        self.awaited.push_back((AbortOnDropHandle::new(tokio::spawn(fragment)), vec![]));
    }

    pub fn is_settled(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Waits for every fragment. Nothing is lost if it is given up.
    pub async fn settle(&mut self) -> Result<(), Reason> {
        while !self.is_settled() {
            poll_fn(|context| self.poll_fragment(context)).await?;
        }
        Ok(())
    }

    pub async fn into_pieces(mut self) -> Fragment {
        self.settle().await.map(|()| self.ready.into())
    }

    fn poll_fragment(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let Some((task, after)) = self.awaited.front_mut() else { return Poll::Ready(Ok(())) };
        let pieces = match ready!(Pin::new(task).poll(context)).unwrap_or(Err(FragmentFailed)) {
            Ok(pieces) => pieces,
            Err(reason) => {
                self.awaited.clear();
                return Poll::Ready(Err(reason));
            }
        };
        self.ready.extend(pieces.into_iter().filter(|piece| !piece.is_empty()).chain(after.drain(..)));
        self.awaited.pop_front();
        Poll::Ready(Ok(()))
    }
}

impl BodyStream for Page {
    fn poll_frame(&mut self, context: &mut Context<'_>) -> Polled {
        while self.ready.is_empty() && !self.is_settled() {
            ready!(self.poll_fragment(context)).map_err(|reason| reason.cause())?;
        }
        Poll::Ready(self.ready.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn remaining(&self) -> Option<u64> {
        self.is_settled().then(|| self.ready.iter().map(|piece| piece.len() as u64).sum())
    }

    /// A page is only sent whole.
    fn restrict(&mut self, _: Range<u64>) {}

    fn counted(&self) -> Counted {
        Counted::AsBoth
    }
}
