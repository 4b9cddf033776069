//! When the origin has a queue, those who have had hits go before those who only miss.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

const BEHIND_PROXY: &str = "server.trusted_proxies = '127.0.0.1'";
const READER: &str = "192.0.2.1";
const CRAWLER: &str = "198.51.100.1";

fn from(rig: &Rig, address: &str, line: &str) -> Request {
    rig.request(line).with(&format!("x-forwarded-for: {address}"))
}

/// A site whose `READER` has had a hit, and whose `CRAWLER` has only missed.
fn site(settings: &str) -> Rig {
    let rig = Rig::configured(BEHIND_PROXY, settings, Origin::new(|_| cached("page")));
    assert_eq!([(); 2].map(|()| from(&rig, READER, "/").send().cache()), ["MISS", "HIT"]);
    (0..3).for_each(|number| _ = from(&rig, CRAWLER, &format!("/?{number}")).send());
    rig
}

/// One slot, which is taken, and the requests that wait for it.
struct Queue<'a> {
    rig: &'a Rig,
    gate: Gate,
    seen_before: usize,
    waiting: Vec<Connection>,
}

impl<'a> Queue<'a> {
    fn new(rig: &'a Rig) -> Self {
        let gate = Gate::new();
        rig.origin.answer(cached("page").after(&gate));
        let holder = from(rig, "203.0.113.99", "/?holder").start().unwrap();
        gate.expect(1);
        Self { rig, gate, seen_before: rig.origin.count(), waiting: vec![holder] }
    }

    fn add(&mut self, request: Request) {
        let queued = self.rig.stats()["sites"][0]["queued"].as_u64().unwrap();
        self.waiting.push(request.start().unwrap());
        self.rig.until_stat("/sites/0/queued", queued as usize + 1);
    }

    fn add_from(&mut self, address: &str, line: &str) {
        self.add(from(self.rig, address, line));
    }

    /// The order in which the origin gets them.
    fn order(self) -> Vec<String> {
        self.gate.open();
        assert!(self.waiting.into_iter().all(|connection| connection.whole_reply().status == 200));
        self.rig.origin.seen()[self.seen_before..].iter().map(|request| request.target().to_owned()).collect()
    }
}

#[test]
fn readers_go_first_then_newcomers_and_logged_in_visitors_and_then_crawlers() {
    let rig = site("max_fetches = 1");
    let logged_in = |line: &str| from(&rig, "192.0.2.7", line).with("cookie: session=1");
    (0..5).for_each(|number| _ = logged_in(&format!("/account?{number}")).send());
    rig.settle();
    let mut queue = Queue::new(&rig);
    queue.add_from(CRAWLER, "/crawled");
    queue.add_from("192.0.2.8", "/first-visit");
    queue.add(logged_in("/account").with("cache-control: no-store"));
    queue.add_from(READER, "/read");
    assert_eq!(queue.order(), ["/read", "/first-visit", "/account", "/crawled"]);
    assert_eq!(rig.stats()["prioritized"], 3);
    assert!(rig.admin("/metrics").send().text().contains("selvedge_prioritized_requests_total 3"));
}

#[test]
fn readers_do_not_starve_a_crawler() {
    let rig = site("max_fetches = 1");
    let mut queue = Queue::new(&rig);
    queue.add_from(CRAWLER, "/crawled");
    (0..10).for_each(|number| queue.add_from(READER, &format!("/read/{number}")));
    assert_eq!(queue.order()[4], "/crawled");
}

#[test]
fn a_full_queue_refuses_its_newest_crawler_and_not_a_reader_or_a_newcomer() {
    for settings in ["", "unknown_path_share = 1"] {
        let rig = site(&format!("max_fetches = 1\nmax_queue = 3\n{settings}"));
        let mut queue = Queue::new(&rig);
        (0..3).for_each(|number| queue.add_from(CRAWLER, &format!("/?crawled{number}")));
        assert_eq!(from(&rig, CRAWLER, "/?more").send().detail(), "origin-busy");
        for (address, path) in [("192.0.2.8", "/?first-visit"), (READER, "/new")] {
            let newest = queue.waiting.remove(if address == READER { 2 } else { 3 });
            queue.waiting.push(from(&rig, address, path).start().unwrap());
            let refused = newest.whole_reply();
            assert_eq!((refused.status, refused.detail()), (503, "origin-busy".into()));
            rig.until_stat("/sites/0/queued", 3);
        }
        assert_eq!(queue.order(), ["/new", "/?first-visit", "/?crawled0"]);
    }
}

#[test]
fn a_reader_who_joins_a_crawlers_fetch_takes_it_to_the_front() {
    // With one thread, the fetch has moved before the origin's next answer is read.
    let top = format!("{BEHIND_PROXY}\nserver.threads = 1");
    let rig = Rig::configured(&top, "max_fetches = 1", Origin::new(|_| cached("page")));
    assert_eq!([(); 2].map(|()| from(&rig, READER, "/").send().cache()), ["MISS", "HIT"]);
    let mut queue = Queue::new(&rig);
    ["/a", "/b", "/c", "/shared"].into_iter().for_each(|path| queue.add_from(CRAWLER, path));
    queue.waiting.push(from(&rig, READER, "/shared").start().unwrap());
    rig.until_stat("/waiters", 1);
    assert_eq!(queue.order(), ["/shared", "/a", "/b", "/c"]);
}

#[test]
fn a_hit_counts_for_a_whole_ipv6_subscriber_and_not_for_ever() {
    let rig = site("max_fetches = 1");
    rig.advance(700);
    assert_eq!([(); 2].map(|()| from(&rig, "2001:db8::1", "/").send().cache()), ["MISS", "HIT"]);
    rig.origin.answer(status(404).with("cache-control: max-age=60"));
    assert_eq!([(); 2].map(|()| from(&rig, CRAWLER, "/missing").send().cache()), ["MISS", "HIT"]);
    let mut queue = Queue::new(&rig);
    queue.add_from("2001:db8:0:1::1", "/neighbour");
    queue.add_from(READER, "/long-ago");
    queue.add_from(CRAWLER, "/hit-an-error");
    queue.add_from("2001:db8::2", "/same-subscriber");
    assert_eq!(queue.order(), ["/same-subscriber", "/neighbour", "/long-ago", "/hit-an-error"]);
}

#[test]
fn one_hit_does_not_cover_endless_misses() {
    let rig = site("max_fetches = 1");
    (0..70).for_each(|number| _ = from(&rig, READER, &format!("/archive/{number}")).send());
    let mut queue = Queue::new(&rig);
    queue.add_from(READER, "/archive/more");
    queue.add_from("192.0.2.8", "/first-visit");
    assert_eq!(queue.order(), ["/first-visit", "/archive/more"]);
}

#[test]
fn after_a_purge_a_hot_page_does_not_queue_behind_the_archive() {
    let rig = site("max_fetches = 1");
    (0..120).for_each(|_| _ = from(&rig, READER, "/").send());
    rig.purge(json!({ "all": true }));
    let mut queue = Queue::new(&rig);
    queue.add_from(READER, "/archive");
    queue.add_from(CRAWLER, "/");
    assert_eq!(queue.order(), ["/", "/archive"]);
}

/// 120 addresses ask at once, on default settings. The origin answers 16 every 100 ms, in order, with `script`.
/// It gives the requests that are still open, once 80 have been answered.
fn swarm(rig: &Rig, script: Script) -> (Vec<Connection>, Gate) {
    let gates: Arc<Vec<Gate>> = Arc::new((0..6).map(|_| Gate::new()).collect());
    let held = gates.clone();
    rig.origin.set(move |request| match request.target().strip_prefix("/?swarm=") {
        Some(number) => script.clone().after(&held[(number.parse::<usize>().unwrap() / 16).min(5)]),
        None => cached("page"),
    });
    let before = rig.origin.count();
    let start =
        |number| from(rig, &format!("10.0.0.{number}"), &format!("/?swarm={number}")).start().unwrap();
    let mut open: Vec<_> = (0..120).map(start).collect();
    until("all are at the origin", || rig.origin.count() == before + 120);
    for gate in &gates[..5] {
        rig.advancer()(Duration::from_millis(100));
        gate.open();
        assert!(open.drain(..16).all(|connection| connection.whole_reply().status == 200));
    }
    (open, gates[5].clone())
}

#[test]
fn on_default_settings_a_queue_inside_the_origin_moves_to_the_edge_and_readers_pass_it() {
    let rig = site("");
    let (mut open, gate) = swarm(&rig, cached("page"));
    assert_eq!(rig.stats()["sites"][0]["crawler_allowance"], 4);
    open.push(from(&rig, CRAWLER, "/?held").start().unwrap());
    rig.until_stat("/sites/0/queued", 1);
    assert_eq!(from(&rig, READER, "/?read").send().summary(), "MISS page");
    assert_eq!(["POST /form", "/logo.png"].map(|line| from(&rig, CRAWLER, line).send().status), [200; 2]);
    assert_eq!(rig.stats()["sites"][0]["queued"], 1);
    gate.open();
    assert!(open.into_iter().all(|connection| connection.whole_reply().status == 200));
    rig.advance(11);
    until("the limit is lifted", || rig.stats()["sites"][0]["crawler_allowance"].is_null());
}

#[test]
fn the_same_delays_hold_nobody_back_if_they_are_long_polls_or_the_site_has_no_readers() {
    let polled = (site(""), ok("[]").with("content-type: application/json"));
    let unread = (Rig::configured(BEHIND_PROXY, "", Origin::new(|_| ok(""))), cached("page"));
    for (rig, script) in [polled, unread] {
        let (open, gate) = swarm(&rig, script);
        assert!(rig.stats()["sites"][0]["crawler_allowance"].is_null());
        assert_eq!(from(&rig, CRAWLER, "/?not-held").send().status, 200);
        gate.open();
        assert!(open.into_iter().all(|connection| connection.whole_reply().status == 200));
    }
}

#[test]
fn a_first_visit_does_not_wait_behind_all_the_first_requests_of_a_swarm() {
    let rig = site("");
    let (mut open, gate) = swarm(&rig, cached("page"));
    let stuck = Gate::new();
    let held = stuck.clone();
    rig.origin.set(
        move |request| {
            if request.target() == "/?visit" { cached("page") } else { cached("page").after(&held) }
        },
    );
    open.extend(
        (0..100).map(|number| {
            from(&rig, &format!("10.1.0.{number}"), &format!("/?more={number}")).start().unwrap()
        }),
    );
    rig.until_stat("/sites/0/queued", 100);
    let visit = from(&rig, "192.0.2.8", "/?visit").spawn();
    rig.until_stat("/sites/0/queued", 101);
    gate.open();
    assert_eq!(visit.join().unwrap().summary(), "MISS page");
    assert!(rig.stats()["sites"][0]["queued"].as_u64() > Some(90));
    stuck.open();
    assert!(open.into_iter().all(|connection| connection.whole_reply().status == 200));
}
