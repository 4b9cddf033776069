//! Which clients are dropped first. It does no I/O.

use std::cmp::Reverse;
use std::time::Duration;

use crate::server::conn::pace::Wait;

/// Any client that has made no step in this long has stopped.
const STOPPED: Duration = Duration::from_secs(20);
/// One that has never kept up is given this long, if it is alone.
const ALONE: Duration = Duration::from_secs(10);
/// Behind this many others from one address, it is given much less.
const CROWD: usize = 8;
const QUIET_READER: Duration = Duration::from_millis(100);
const QUIET_SENDER: Duration = Duration::from_millis(500);
/// A client that makes its steps faster than this moves at more than 10 KB/s.
pub const BRISK: Duration = Duration::from_millis(1600);
/// An address with this many slow responses may lose some that it is reading.
pub const GREEDY: usize = 32;
const TRICKLE: Duration = Duration::from_secs(3);

/// From the first to be dropped to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// It does not read, or does not send.
    Stalled,
    /// It seems not to move, but may be on a slow link. So it goes only when others would be refused.
    Suspect,
    /// It moves, or may be about to.
    Slow,
    /// It has not been waited for long enough to tell.
    New,
}

/// How pressing a shortage is.
#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// Room is made ahead of need, from stalled clients only.
    Ahead,
    /// Others would be refused, so suspects go if nobody is stalled.
    Urgent,
    /// That has gone on although clients were dropped, so suspects go beside the stalled.
    Lasting,
}

/// Of the clients that are being waited for, how many share this one's connection and its address, and how many of
/// those began to wait before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Company {
    pub on_connection: usize,
    pub at_address: usize,
    pub ahead_at_address: usize,
}

pub fn class_of(wait: &Wait, company: Company) -> Class {
    let grace = if wait.for_upload { QUIET_SENDER } else { QUIET_READER };
    let is_suspect = !wait.has_kept_up
        && company.ahead_at_address >= CROWD
        && (wait.since_byte >= grace || wait.since_step >= TRICKLE);
    // No buffer hides a sender's pace, so silence tells against it even if it is alone.
    let has_stopped_sending =
        wait.for_upload && (wait.since_step >= TRICKLE || (wait.since_byte >= BRISK && !wait.has_kept_up));
    let is_sure = company.on_connection >= CROWD || wait.since_step >= TRICKLE;
    if wait.since_step >= if wait.has_kept_up { STOPPED } else { ALONE } || (is_suspect && is_sure) {
        Class::Stalled
    } else if is_suspect || has_stopped_sending {
        Class::Suspect
    } else if wait.in_all >= 2 * grace {
        Class::Slow
    } else {
        Class::New
    }
}

/// The least goes first. Those who hold most go before others, and newcomers before those who have waited longer.
pub fn order(class: Class, wait: &Wait, company: Company) -> impl Ord + use<> {
    let [on_connection, at_address] =
        [company.on_connection, company.at_address].map(|count| Reverse(count.max(1).ilog2()));
    (class, on_connection, at_address, wait.since_step < STOPPED, wait.has_kept_up, Reverse(wait.began))
}

/// How many of those who may go are dropped in one round. `classes` has the class of each, in their order, and `share`
/// is how much of what is short has to be freed.
///
/// The share is taken of the first class, since its clients may hold far more than the others. In a lasting shortage
/// it is taken of them all. Else a trickle of stalled clients who hold little would shield a crowd of suspects.
pub fn how_many_go(classes: &[Class], share: f64, urgency: Urgency) -> usize {
    let Some(&first) = classes.first() else { return 0 };
    let of_first_class = classes.iter().take_while(|class| **class == first).count();
    let a_few = of_first_class.div_ceil(if first == Class::Slow { 64 } else { 8 });
    let among = if urgency == Urgency::Lasting { classes.len() } else { of_first_class };
    a_few.max(among.min((among as f64 * share).ceil() as usize))
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    fn wait(in_all: f64, since_step: f64, has_kept_up: bool) -> Wait {
        let [in_all, since_step] = [in_all, since_step].map(Duration::from_secs_f64);
        Wait {
            for_upload: false,
            began: Instant::now() - in_all,
            in_all,
            since_byte: since_step,
            since_step,
            has_kept_up,
        }
    }

    const ONE: Company = Company { on_connection: 1, at_address: 1, ahead_at_address: 0 };
    const MANY: Company = Company { on_connection: 1, at_address: 100, ahead_at_address: 50 };

    #[test]
    fn a_phone_is_slow_and_a_crowd_that_never_reads_is_stalled() {
        let trickle = Wait { since_byte: Duration::ZERO, ..wait(4.0, 4.0, false) };
        for (wait, company, expected) in [
            (wait(0.05, 0.05, false), MANY, Class::New),
            (wait(0.15, 0.15, false), MANY, Class::Suspect),
            (wait(0.15, 0.15, false), Company { on_connection: 128, ..MANY }, Class::Stalled),
            (wait(6.0, 6.0, false), Company { ahead_at_address: 2, ..MANY }, Class::Slow),
            (Wait { for_upload: true, ..wait(0.15, 0.15, false) }, MANY, Class::New),
            (Wait { for_upload: true, ..wait(1.1, 1.1, false) }, ONE, Class::Slow),
            (Wait { for_upload: true, ..wait(1.7, 1.7, false) }, ONE, Class::Suspect),
            (Wait { for_upload: true, ..wait(60.0, 1.5, true) }, MANY, Class::Slow),
            (wait(6.0, 6.0, false), ONE, Class::Slow),
            (wait(11.0, 11.0, false), ONE, Class::Stalled),
            (wait(60.0, 6.0, true), MANY, Class::Slow),
            (wait(60.0, 21.0, true), ONE, Class::Stalled),
            (trickle, MANY, Class::Stalled),
        ] {
            assert_eq!(class_of(&wait, company), expected, "{wait:?}");
        }
    }

    #[test]
    fn suspects_go_beside_stalled_clients_only_once_dropping_those_has_not_helped() {
        let crowd =
            |stalled, suspects| [vec![Class::Stalled; stalled], vec![Class::Suspect; suspects]].concat();
        assert_eq!(how_many_go(&crowd(0, 0), 0.5, Urgency::Lasting), 0);
        assert_eq!(how_many_go(&crowd(100, 400), 0.25, Urgency::Urgent), 25);
        assert_eq!(how_many_go(&crowd(100, 400), 2.0, Urgency::Urgent), 100);
        assert_eq!(how_many_go(&crowd(4, 396), 0.0, Urgency::Lasting), 1);
        assert_eq!(how_many_go(&crowd(4, 396), 0.25, Urgency::Lasting), 100);
        assert_eq!(how_many_go(&crowd(0, 400), 0.01, Urgency::Urgent), 50);
        assert_eq!(how_many_go(&[Class::Slow; 400], 0.0, Urgency::Urgent), 7);
    }

    #[test]
    fn those_who_hold_most_go_first_and_then_the_newest() {
        let key = |age, company| order(Class::Stalled, &wait(age, age, false), company);
        assert!(key(5.0, Company { on_connection: 128, ..MANY }) < key(1.0, MANY));
        assert!(key(1.0, MANY) < key(5.0, MANY) && key(5.0, MANY) < key(1.0, ONE));
    }
}
