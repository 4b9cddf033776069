//! Whether a request is tried again, and at which origin. It does no I/O.
//!
//! A request moves on when an origin does not take it. Once it may have been seen and has had no answer, it is repeated
//! at most once, and only if that is safe.

use smallvec::SmallVec;

/// The backups' numbers follow the origins'.
pub struct Retries {
    origins: Tier,
    backups: Tier,
    ruled_out: SmallVec<[usize; 4]>,
    /// It may be sent again, even if an origin has seen it.
    pub may_repeat: bool,
    pub needs_new_connection: bool,
}

/// Those of a route's origins that can answer a request, or its backups.
#[derive(Clone, Copy)]
pub struct Tier {
    /// The number of the one that is listed first.
    pub start: usize,
    pub count: usize,
    /// Which of them to begin with. It wraps around.
    pub first: usize,
}

impl Tier {
    fn in_order(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |step| self.start + (self.first % self.count + step) % self.count)
    }
}

impl Retries {
    pub fn new(origins: Tier, backups: Tier, may_repeat: bool) -> Self {
        Self { origins, backups, ruled_out: SmallVec::new(), may_repeat, needs_new_connection: false }
    }

    /// The origins that may still be tried, in order.
    pub fn candidates(&self) -> impl Iterator<Item = usize> {
        self.origins.in_order().chain(self.backups.in_order()).filter(|index| !self.ruled_out.contains(index))
    }

    pub fn is_backup(&self, origin: usize) -> bool {
        origin >= self.backups.start
    }

    /// It cannot be reached, or has answered with one of `retry_statuses`.
    pub fn rule_out(&mut self, origin: usize) {
        self.ruled_out.push(origin);
    }

    /// The origin has not seen the request.
    pub fn unsent(&mut self, origin: usize, was_reused: bool) {
        self.needs_new_connection = true;
        // A pooled connection may simply have expired; a new one that closes speaks against its origin.
        if !was_reused {
            self.rule_out(origin);
        } else if !self.may_repeat {
            self.put_last(origin);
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

    /// Last of its tier, that is. An origin whose idle connection has closed still comes before every backup.
    fn put_last(&mut self, origin: usize) {
        let tier = if self.is_backup(origin) { &mut self.backups } else { &mut self.origins };
        tier.first = origin - tier.start + 1;
    }

    fn has_another(&self) -> bool {
        self.origins.count + self.backups.count > self.ruled_out.len() + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(origins: usize, backups: usize, may_repeat: bool) -> Retries {
        let backups = Tier { start: origins, count: backups, first: 1 };
        Retries::new(Tier { start: 0, count: origins, first: 4 }, backups, may_repeat)
    }

    fn left(retries: &Retries) -> Vec<usize> {
        retries.candidates().collect()
    }

    #[test]
    fn a_request_that_may_have_been_seen_is_repeated_once_and_elsewhere_if_it_can_be() {
        let mut among_three = among(3, 0, true);
        among_three.rule_out(1);
        assert_eq!((among_three.closed(2, true), left(&among_three)), (true, vec![0, 2]));
        assert!(!among_three.closed(0, true));

        let mut alone = among(1, 0, true);
        assert!(!alone.closed(0, false), "a new connection closed, so another would too");
        assert_eq!((alone.closed(0, true), left(&alone)), (true, vec![0]));
        assert!(!among(2, 0, false).closed(0, true));
    }

    #[test]
    fn an_idle_connection_that_has_closed_sends_no_request_to_a_backup() {
        let mut retries = among(1, 2, true);
        assert_eq!((retries.closed(0, true), left(&retries)), (true, vec![0, 2, 1]));
        retries.unsent(0, false);
        assert_eq!(left(&retries), [2, 1]);
    }
}
