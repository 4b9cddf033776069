//! Waiting a moment for the end of an answer. Most frameworks print a page all at once, and php-fpm sends its last part
//! just after. With that in hand, the page goes out in one write and with its length, and needs no task to read it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;

use super::exchange::Exchange;
use super::socket::READ;

/// The timer rounds it up, to at most twice as long.
const WAIT_FOR_END: Duration = Duration::from_millis(1);

/// Adds to `in_hand` until the output ends, has its stated `length`, or proves to be large or slow. A fault is left for
/// the next read, which meets it again.
pub async fn gather(exchange: &mut Exchange, in_hand: &mut VecDeque<Bytes>, length: Option<u64>) {
    let enough = length.unwrap_or(u64::MAX).min(READ as u64);
    let mut size = total_size(in_hand);
    let reading = async {
        while size < enough
            && let Ok(Some(piece)) = poll_fn(|context| exchange.poll_output(context)).await
        {
            size += piece.len() as u64;
            in_hand.push_back(piece);
        }
    };
    tokio::time::timeout(WAIT_FOR_END, reading).await.ok();
}

pub fn total_size(pieces: &VecDeque<Bytes>) -> u64 {
    pieces.iter().map(|piece| piece.len() as u64).sum()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixStream;
    use std::pin::pin;

    use bytes::BytesMut;
    use futures_util::FutureExt;

    use super::super::exchange::{Broken, Connection};
    use super::super::socket::Socket;
    use super::super::stderr::Stderr;
    use super::*;
    use crate::net::descriptors;

    const END: &[u8] = &[1, 3, 0, 1, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

    fn stdout(content: &[u8]) -> Vec<u8> {
        [&[1, 6, 0, 1][..], &(content.len() as u16).to_be_bytes(), &[0, 0], content].concat()
    }

    /// Gives the bytes gathered when php-fpm acts only once the wait has begun. The runtime looks at sockets before
    /// timers, so no delay can change the result.
    async fn gathered(length: Option<u64>, php_fpm: impl FnOnce(&UnixStream)) -> (u64, Exchange, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let connection = Connection {
            socket: Socket::new(OwnedFd::from(ours).into(), false).unwrap(),
            _descriptor: descriptors::for_outgoing(Duration::from_secs(30)).await.unwrap(),
            charge: None,
        };
        let mut exchange = Exchange::new(connection, BytesMut::new(), None, Stderr::of(b"/index.php"));
        let mut in_hand = VecDeque::new();
        {
            let mut gathering = pin!(gather(&mut exchange, &mut in_hand, length));
            assert!(gathering.as_mut().now_or_never().is_none());
            php_fpm(&theirs);
            gathering.await;
        }
        (total_size(&in_hand), exchange, theirs)
    }

    fn send(bytes: Vec<u8>) -> impl FnOnce(&UnixStream) {
        move |mut socket| socket.write_all(&bytes).unwrap()
    }

    #[tokio::test]
    async fn an_end_that_comes_just_after_the_head_is_waited_for() {
        let (size, exchange, _) = gathered(None, send([&stdout(b"page"), END].concat())).await;
        assert_eq!((size, exchange.has_ended()), (4, true));
    }

    #[tokio::test]
    async fn a_script_that_works_on_is_not_waited_for() {
        let (size, exchange, _) = gathered(None, send(stdout(b"first"))).await;
        assert_eq!((size, exchange.has_ended()), (5, false));
    }

    #[tokio::test]
    async fn it_stops_at_the_stated_length() {
        let (size, ..) = gathered(Some(4), send([stdout(b"page"), stdout(b"more")].concat())).await;
        assert_eq!(size, 4);
    }

    #[tokio::test]
    async fn a_broken_answer_fails_at_the_next_read() {
        let (_, mut exchange, _open) = gathered(None, send([stdout(b"page"), vec![9; 8]].concat())).await;
        let next = poll_fn(|context| exchange.poll_output(context)).await;
        assert!(matches!(next, Err(Broken::Invalid(_))));

        let close = |socket: &UnixStream| socket.shutdown(std::net::Shutdown::Both).unwrap();
        let (_, mut exchange, _) = gathered(None, close).await;
        let next = poll_fn(|context| exchange.poll_output(context)).await;
        assert!(matches!(next, Err(Broken::Closed(_))));
    }
}
