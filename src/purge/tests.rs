use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;
use crate::clock::Time;

const PAGE: Subject<'static> =
    Subject { site: "news", host: "a.test", target: "/a/b?c", tags: b"one\ntwo\n", tag_filter: b"" };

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
    let ledger = Ledger::new(10);
    let purge_state = PurgeState::new(0);
    ledger.apply(&tags(&["other"], false), Time(0));
    ledger.check(&purge_state, || PAGE).unwrap();
    ledger.check(&purge_state, || unreachable!("the subject was read again")).unwrap();
}

#[test]
fn a_copy_is_stale_from_the_first_soft_purge_even_after_marks_are_dropped() {
    let ledger = Ledger::new(10);
    let purge_state = PurgeState::new(0);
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
fn past_its_share_a_site_is_purged_whole_and_no_other_is() {
    let ledger = Ledger::new(4);
    let purge = |site: &'static str, names: &[&str], soft| {
        let mut selection = tags(names, soft);
        selection.selectors.iter_mut().for_each(|selector| selector.scope = Scope::Site(site.into()));
        ledger.apply_or_widen(&selection, |_| site, Time(7)).1.map(|widened| widened.sites)
    };
    let state_on = |site| {
        let purge_state = PurgeState::new(0);
        ledger.check(&purge_state, || Subject { site, ..PAGE }).ok().map(|()| purge_state.soft_purged())
    };
    assert_eq!(purge("shop", &["a", "b", "c"], false), None);
    assert_eq!(purge("shop", &["a", "b", "c", "d"], false), None, "a mark is counted once");
    assert_eq!(purge("shop", &["e"], true), Some(vec!["shop".into()]));
    assert_eq!([state_on("shop"), state_on("news")], [Some(Some(Time(7))), Some(None)]);
    assert_eq!(purge("shop", &["f"], false), Some(vec!["shop".into()]));
    assert_eq!(purge("news", &["a", "b", "c"], false), None);
    // Together they have used up all the room, and a third site still has its even part.
    assert_eq!(purge("wiki", &["a"], false), None);
    assert_eq!([state_on("shop"), state_on("news"), state_on("wiki")], [None, Some(None), Some(None)]);
    ledger.forget_through(ledger.sequence());
    assert_eq!((purge("shop", &["g", "h", "i", "j"], false), ledger.marks()), (None, 4));
}

#[test]
fn a_tag_filter_hides_no_purge_and_spares_reading_the_tags() {
    let own: String = (0..5000).map(|number| format!("own-{number}\n")).collect();
    let ledger = Ledger::new(usize::MAX);
    let filter = tag_filter::build(own.as_bytes());
    let page = Subject { tags: own.as_bytes(), tag_filter: &filter, ..PAGE };
    let is_purged_by = |subject, names: &[&str]| {
        let purge_state = PurgeState::new(ledger.sequence());
        names.iter().for_each(|name| _ = ledger.apply(&tags(&[name], false), Time(0)));
        ledger.check(&purge_state, || subject).is_err()
    };
    assert!(own.lines().step_by(50).all(|tag| is_purged_by(page, &["other", tag, "another"])));
    assert!(is_purged_by(page, &[&["own-7"][..], &["other"; 5000]].concat()), "long after the purge");
    // These tags are not in the filter, so they are found only where it sends the check on to them.
    let strangers: String = (0..1000).map(|number| format!("other-{number}\n")).collect();
    let disguised = Subject { tags: strangers.as_bytes(), ..page };
    assert!(strangers.lines().filter(|tag| is_purged_by(disguised, &[tag])).count() < 10);
}

#[test]
fn a_very_long_prefix_still_covers_its_urls() {
    let ledger = Ledger::new(2);
    let target = "/x".repeat(2000);
    let selector = Selector { scope: Scope::Everywhere, what: What::Prefix(target[..3000].into()) };
    ledger.apply(&Selection { selectors: vec![selector], soft: false }, Time(0));
    assert!(ledger.check(&PurgeState::new(0), || Subject { target: &target, ..PAGE }).is_err());
    assert!(ledger.check(&PurgeState::new(0), || PAGE).is_ok());
}

#[test]
fn a_check_racing_the_writer_and_the_sweeper_never_misses_a_purge() {
    let ledger = Ledger::new(100);
    let answered = AtomicU64::new(0);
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
