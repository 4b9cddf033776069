use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;
use crate::clock::Time;

const PAGE: Subject<'static> =
    Subject { site: "news", host: "a.test", target: "/a/b?c", tags: b"one\ntwo\n" };

fn tags(names: &[&str], soft: bool) -> Selection {
    let selector = |name: &&str| Selector { scope: Scope::Everywhere, what: What::Tag((*name).into()) };
    Selection { selectors: names.iter().map(selector).collect(), soft }
}

#[test]
fn only_marks_newer_than_the_lease_count() {
    let ledger = Ledger::new(10);
    let before = PurgeState::new(ledger.sequence());
    let id = ledger.apply(&tags(&["two"], false), Time(0));
    let after = PurgeState::new(ledger.sequence());
    ledger.apply(&tags(&["three"], false), Time(0));
    assert_eq!(
        [before, after].map(|purge_state| ledger.check(&purge_state, || PAGE)),
        [Err(Dead { by: Some(id) }), Ok(())]
    );
}

#[test]
fn between_purges_a_check_reads_no_tags() {
    let (ledger, purge_state) = (Ledger::new(10), PurgeState::new(0));
    ledger.apply(&tags(&["other"], false), Time(0));
    ledger.check(&purge_state, || PAGE).unwrap();
    ledger.check(&purge_state, || unreachable!("the subject was read again")).unwrap();
}

#[test]
fn a_copy_is_stale_from_the_first_soft_purge_even_after_marks_are_dropped() {
    let (ledger, purge_state) = (Ledger::new(10), PurgeState::new(0));
    for (tag, time) in [("one", 10), ("one", 20), ("two", 30)] {
        ledger.apply(&tags(&[tag], true), Time(time));
    }
    ledger.check(&purge_state, || PAGE).unwrap();
    ledger.forget_through(3);
    ledger.apply(&tags(&["one"], true), Time(40));
    ledger.check(&purge_state, || PAGE).unwrap();
    assert_eq!((purge_state.soft_purged(), ledger.marks()), (Some(Time(10)), 1));
}

#[test]
fn past_its_bound_the_ledger_purges_everything_rather_than_forget() {
    let (ledger, purge_state) = (Ledger::new(2), PurgeState::new(0));
    ledger.apply(&tags(&["a", "b", "c"], true), Time(0));
    assert_eq!((ledger.check(&purge_state, || PAGE), ledger.marks()), (Err(Dead { by: None }), 0));
    assert_eq!(ledger.check(&PurgeState::new(ledger.sequence()), || PAGE), Ok(()));
}

#[test]
fn a_very_long_prefix_still_covers_its_urls() {
    let (ledger, target) = (Ledger::new(2), "/x".repeat(2000));
    let selector = Selector { scope: Scope::Everywhere, what: What::Prefix(target[..3000].into()) };
    ledger.apply(&Selection { selectors: vec![selector], soft: false }, Time(0));
    assert!(ledger.check(&PurgeState::new(0), || Subject { target: &target, ..PAGE }).is_err());
    assert!(ledger.check(&PurgeState::new(0), || PAGE).is_ok());
}

#[test]
fn a_check_racing_the_writer_and_the_sweeper_never_misses_a_purge() {
    let (ledger, answered) = (Ledger::new(100), AtomicU64::new(0));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..5000 {
                let sequence = ledger.apply(&tags(&["two"], false), Time(0));
                answered.store(sequence, SeqCst);
                ledger.forget_through(sequence);
            }
        });
        let mut purge_state = PurgeState::new(0);
        while !writer.is_finished() {
            let must_see = answered.load(SeqCst);
            match ledger.check(&purge_state, || PAGE) {
                Ok(()) => assert!(purge_state.lease >= must_see),
                Err(_) => purge_state = PurgeState::new(ledger.sequence()),
            }
        }
    });
}
