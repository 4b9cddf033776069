//! The one way to read a body into memory. Every reading has a limit, a deadline and a reservation.
//! A large body waits for room once, for all that it is likely to need, before it holds more than a socket's buffer would.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use smallvec::SmallVec;

use super::SEGMENT;
use crate::memory::{Charge, MAX_HELD_WHILE_WAITING};

/// What a large body of unknown length is taken to need.
const LIKELY_LENGTH: usize = 1 << 20;
/// It gives back what it has not used of that once its sender has been silent this long.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Bounds {
    /// The most bytes. A body that states a greater length is not read at all.
    pub limit: usize,
    /// For the whole body, including any wait for room.
    pub timeout: Duration,
}

/// Where the room for a body comes from.
pub trait Reservation: Send {
    /// The bytes that it covers already.
    fn covered(&self) -> u64;

    /// Covers `bytes` in all, of which `received` have arrived. False if there is no room.
    fn cover(&mut self, bytes: u64, received: u64) -> impl Future<Output = bool> + Send;

    /// Hears that the body is large, and likely to take `bytes`. False if there is no room.
    fn expect(&mut self, bytes: u64) -> impl Future<Output = bool> + Send {
        self.cover(bytes, 0)
    }

    /// Gives back what `expect` has reserved beyond `bytes`.
    fn keep_only(&mut self, _bytes: u64) {}
}

/// Why a body was not read to its end.
#[derive(Debug)]
pub enum Stop<E> {
    TooLarge,
    TimedOut,
    NoRoom,
    Broken(E),
}

/// What was read. No byte is lost when the reading stops early, so the rest of the body can follow it.
pub struct Collected<E> {
    pub end: Result<(), Stop<E>>,
    pub trailers: Option<HeaderMap>,
    /// Each but the last is `SEGMENT` long.
    segments: SmallVec<[Vec<u8>; 1]>,
}

impl Bounds {
    /// For a body that already fails when it falls silent. The deadline only ends one that trickles without end.
    pub fn up_to(limit: usize) -> Self {
        Self { limit, timeout: Duration::from_mins(10) }
    }
}

impl Reservation for Charge {
    fn covered(&self) -> u64 {
        self.bytes()
    }

    fn cover(&mut self, bytes: u64, _: u64) -> impl Future<Output = bool> + Send {
        self.grow_to(bytes)
    }
}

pub async fn collect<B>(body: &mut B, bounds: Bounds, room: &mut impl Reservation) -> Collected<B::Error>
where
    B: Body<Data = Bytes> + Unpin,
{
    let mut collected = Collected { end: Err(Stop::TooLarge), trailers: None, segments: SmallVec::new() };
    if body.size_hint().lower() > bounds.limit as u64 {
        return collected;
    }
    let stated = body.size_hint().exact().map(|length| length as usize);
    let most = stated.unwrap_or(bounds.limit);
    let is_large = |length: usize| length as u64 > MAX_HELD_WHILE_WAITING;
    // A frame waits here for its room, so that it is not lost if the time runs out meanwhile.
    let mut in_hand = Bytes::new();
    let reading = async {
        if stated.is_some_and(is_large) && !room.expect(most as u64).await {
            return Err(Stop::NoRoom);
        }
        let mut has_guessed = false;
        while !body.is_end_stream() {
            let next = if has_guessed {
                tokio::time::timeout(PAUSE, body.frame()).await
            } else {
                Ok(body.frame().await)
            };
            let Ok(frame) = next else {
                room.keep_only(collected.capacity() as u64);
                has_guessed = false;
                continue;
            };
            let Some(frame) = frame else { break };
            match frame.map_err(Stop::Broken)?.into_data() {
                Ok(data) => in_hand = data,
                Err(frame) => collected.trailers = frame.into_trailers().ok(),
            }
            let length = collected.length() + in_hand.len();
            let capacity = capacity_for(length, collected.capacity(), room.covered() as usize, most);
            let has_turned_large = is_large(capacity.min(most)) && !is_large(collected.capacity());
            if stated.is_none() && has_turned_large {
                has_guessed = true;
                if !room.expect(LIKELY_LENGTH.min(most).max(capacity) as u64).await {
                    return Err(Stop::NoRoom);
                }
            }
            if !room.cover(capacity as u64, length as u64).await {
                return Err(Stop::NoRoom);
            }
            collected.append(&std::mem::take(&mut in_hand), capacity);
            if length > bounds.limit {
                return Err(Stop::TooLarge);
            }
        }
        Ok(())
    };
    let end = tokio::time::timeout(bounds.timeout, reading).await.unwrap_or(Err(Stop::TimedOut));
    collected.append(&in_hand, collected.length() + in_hand.len());
    Collected { end, ..collected }
}

/// How much to allocate for `length` bytes. It doubles, so a sender's word on its length earns it no memory that is not
/// `reserved` already. It never passes the end of the last segment, or the `most` that can come.
fn capacity_for(length: usize, allocated: usize, reserved: usize, most: usize) -> usize {
    if length <= allocated {
        return allocated;
    }
    (2 * allocated).max(reserved).min(length.next_multiple_of(SEGMENT)).min(most).max(length)
}

impl<E> Collected<E> {
    pub fn length(&self) -> usize {
        self.segments.iter().map(Vec::len).sum()
    }

    fn capacity(&self) -> usize {
        self.segments.iter().map(Vec::capacity).sum()
    }

    /// It copies, since a small frame can keep a large buffer alive. `capacity` is for all the segments together.
    fn append(&mut self, mut data: &[u8], capacity: usize) {
        while !data.is_empty() {
            if self.segments.last().is_none_or(|last| last.len() == SEGMENT) {
                self.segments.push(vec![]);
            }
            let index = self.segments.len() - 1;
            let last = &mut self.segments[index];
            last.reserve_exact((capacity - index * SEGMENT).min(SEGMENT) - last.len());
            let (fitting, rest) = data.split_at(data.len().min(SEGMENT - last.len()));
            last.extend_from_slice(fitting);
            data = rest;
        }
    }

    /// Takes the bytes as segments, each of which carries its part of `room`.
    pub fn take_segments(&mut self, mut room: Charge) -> Vec<Bytes> {
        room.set(self.length() as u64);
        self.segments.drain(..).map(|segment| room.split(segment.len() as u64).attach(segment)).collect()
    }

    /// Takes the bytes in one piece. The caller keeps the reservation for as long as it keeps them.
    pub fn take_bytes(&mut self) -> Vec<u8> {
        let mut segments = std::mem::take(&mut self.segments);
        if segments.len() == 1 { segments.remove(0) } else { segments.concat() }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::memory::{Budget, Part};

    fn frames(
        bytes: &[u8],
        size: usize,
    ) -> impl stream::Stream<Item = Result<Frame<Bytes>, Infallible>> + use<> {
        let frames: Vec<_> =
            bytes.chunks(size).map(|piece| Ok(Frame::data(Bytes::copy_from_slice(piece)))).collect();
        stream::iter(frames)
    }

    #[tokio::test]
    async fn no_byte_is_lost_or_left_uncounted_wherever_the_reading_stops() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut all = vec![0; 3 * SEGMENT + 5];
        random.fill(&mut all);
        for _ in 0..60 {
            let bytes = &all[..random.choice([0, 9000, SEGMENT, SEGMENT + 1, all.len()]).unwrap()];
            let limit = random.choice([0, 9000, SEGMENT, all.len()]).unwrap();
            let mut body = StreamBody::new(frames(bytes, random.choice([999, SEGMENT, 600_000]).unwrap()));
            let budget = Budget::new(64 << 20, 64 << 20);
            let mut room = budget.charge(Part::Downloads, 0);
            let mut collected = collect(&mut body, Bounds::up_to(limit), &mut room).await;
            assert_eq!(collected.end.is_ok(), bytes.len() <= limit);
            assert!(room.bytes() >= collected.capacity() as u64);
            let segments = collected.take_segments(room);
            assert!(segments.iter().rev().skip(1).all(|segment| segment.len() == SEGMENT));
            assert_eq!(budget.total(), segments.concat().len() as u64);
            let rest = BodyExt::collect(body).await.unwrap().to_bytes();
            assert!([&segments.concat(), &rest[..]].concat() == bytes);
        }
    }

    #[tokio::test]
    async fn a_frame_that_finds_no_room_in_time_is_kept() {
        let mut body = StreamBody::new(frames(&[7; 100_000], 100_000).chain(stream::pending()));
        let bounds = Bounds { limit: SEGMENT, timeout: Duration::from_millis(1) };
        let mut collected =
            collect(&mut body, bounds, &mut Budget::new(0, 0).charge(Part::Downloads, 0)).await;
        assert!(matches!(collected.end, Err(Stop::TimedOut)));
        assert!(collected.take_bytes() == [7; 100_000]);
    }
}
