//! Whether a request is tried again, and at which origin. It does no I/O.
//!
//! A request moves on when an origin does not take it. Once it may have been seen, it is repeated at most once, and only
//! if that is safe.

use smallvec::SmallVec;

pub struct Retries {
    origins: usize,
    first: usize,
    ruled_out: SmallVec<[usize; 4]>,
    /// It may be sent again, even if an origin has seen it.
    pub may_repeat: bool,
    pub needs_new_connection: bool,
}

impl Retries {
    /// `first` is the origin to begin with, and wraps around.
    pub fn new(origins: usize, first: usize, may_repeat: bool) -> Self {
        Self { origins, first, ruled_out: SmallVec::new(), may_repeat, needs_new_connection: false }
    }

    /// The origins that may still be tried, in order.
    pub fn candidates(&self) -> impl Iterator<Item = usize> {
        let in_order = (0..self.origins).map(|step| self.first.wrapping_add(step) % self.origins);
        in_order.filter(|index| !self.ruled_out.contains(index))
    }

    pub fn unreachable(&mut self, origin: usize) {
        self.ruled_out.push(origin);
    }

    /// The origin has not seen the request.
    pub fn unsent(&mut self, origin: usize, was_reused: bool) {
        self.needs_new_connection = true;
        // A pooled connection may simply have expired; a new one that closes speaks against its origin.
        if !was_reused || (self.has_another() && !self.may_repeat) {
            self.ruled_out.push(origin);
        }
    }

    /// The origin may have seen the request. True if it is to be sent again.
    pub fn closed(&mut self, origin: usize, was_reused: bool) -> bool {
        let repeats = self.may_repeat && (was_reused || self.has_another());
        if repeats {
            self.may_repeat = false;
            self.unsent(origin, was_reused);
        }
        repeats
    }

    fn has_another(&self) -> bool {
        self.origins > self.ruled_out.len() + 1
    }
}

#[test]
fn a_request_that_may_have_been_seen_is_repeated_once_and_elsewhere_if_it_can_be() {
    let left = |retries: &Retries| retries.candidates().collect::<Vec<_>>();
    let mut among_three = Retries::new(3, 4, true);
    among_three.unreachable(1);
    assert_eq!((among_three.closed(2, true), left(&among_three)), (true, vec![0]));
    assert!(!among_three.closed(0, true));

    let mut alone = Retries::new(1, 0, true);
    assert!(!alone.closed(0, false), "a new connection closed, so another would too");
    assert_eq!((alone.closed(0, true), left(&alone)), (true, vec![0]));
    assert!(!Retries::new(2, 0, false).closed(0, true));
}
