//! A request's body as it comes from the client. It notes when the client is being waited for, and can be cut off.

use std::pin::Pin;
use std::task::{Context, Poll};

use http_body::{Body, SizeHint};
use hyper::body::Incoming;

use super::activity::Paced;
use crate::net::{BoxError, Stalled};
use crate::store::Polled;

pub struct Inbound {
    pub body: Incoming,
    pub paced: Paced,
}

impl Body for Inbound {
    type Data = bytes::Bytes;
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

impl Drop for Inbound {
    fn drop(&mut self) {
        self.paced.pace().lock().await_upload(None);
    }
}
