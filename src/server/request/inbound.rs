//! A request's body as it comes from the client. It notes when the client is being waited for, and can be cut off.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, SizeHint};

use crate::body::Polled;
use crate::net::{BoxError, Stalled};
use crate::server::conn::activity::Paced;

/// A request's body as its protocol gives it.
pub trait Received: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + Unpin + 'static> Received for B {}

pub struct Inbound<B> {
    pub body: B,
    pub paced: Paced,
}

impl<B: Received> Body for Inbound<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let polled = Pin::new(&mut self.body).poll_frame(context);
        let mut pace = self.paced.pace().lock();
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            pace.moved(frame.data_ref().map_or(0, |data| data.len()));
        }
        let is_awaited = polled.is_pending() && !pace.is_cut_off;
        pace.await_upload(is_awaited.then(|| context.waker().clone()));
        if pace.is_cut_off { Poll::Ready(Some(Err(Stalled.into()))) } else { polled.map_err(Into::into) }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B> Drop for Inbound<B> {
    fn drop(&mut self) {
        self.paced.pace().lock().await_upload(None);
    }
}
