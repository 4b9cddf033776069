//! The origin stays up when the cache is cold, purged or attacked.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::json;

use crate::support::*;

fn pair(settings: &str) -> (Rig, Origin) {
    let other = Origin::new(|_| ok("b"));
    (Rig::with(&format!("origins = ['ORIGIN', '{}']\n{settings}", other.url()), |_| ok("a")), other)
}

/// Runs `load` on several threads for as long as `meanwhile` takes.
fn under_load(load: impl Fn(usize) + Sync, meanwhile: impl FnOnce()) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for thread in 0..12 {
            let (done, load) = (&done, &load);
            scope.spawn(move || {
                (0..).take_while(|_| !done.load(SeqCst)).for_each(|round| load(thread * 7 + round))
            });
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        done.store(true, SeqCst);
        result.unwrap();
    });
}

#[test]
fn purging_everything_under_load_never_exceeds_max_fetches() {
    let rig = Rig::with("max_fetches = 3", |_| {
        std::thread::sleep(std::time::Duration::from_millis(2));
        cached("page").with("cache-control: stale-while-revalidate=60")
    });
    under_load(
        |index| assert_eq!(rig.get(&format!("/{}", index % 40)).text(), "page"),
        || {
            for round in 1..=12 {
                rig.purge(json!({ "all": true, "soft": round % 3 == 0 }));
                until("the cache refills", || rig.origin.count() >= round * 20);
            }
        },
    );
    assert_eq!(rig.origin.busiest(), 3);
}

#[test]
fn the_queue_is_fair_and_bounded_and_hits_never_wait() {
    let (rig, gate) = (Rig::with("max_fetches = 1\nmax_queue = 3", |_| cached("page")), Gate::new());
    rig.get("/stale");
    rig.origin.answer(cached("page").with("cache-control: stale-while-revalidate=600"));
    rig.get("/refreshable");
    rig.advance(61);
    // The hit makes this client a reader from the start, so all that it sends has the same claim.
    assert_eq!([rig.get("/fresh").cache(), rig.get("/fresh").cache()], ["MISS", "HIT"]);
    rig.origin.answer(cached("page").after(&gate));
    let enqueue = |position: usize| {
        let waiting = rig.request(&format!("/{position}")).spawn();
        gate.expect(1);
        rig.until_stat("/sites/0/queued", position);
        waiting
    };
    let mut waiting = vec![enqueue(0), enqueue(1)];
    assert_eq!(rig.get("/refreshable").cache(), "STALE");
    rig.until_stat("/flights", 2);
    waiting.extend([enqueue(2), enqueue(3)]);

    let shed = rig.get("/one-too-many");
    assert_eq!(
        (shed.status, shed.detail(), shed.header("retry-after")),
        (503, "origin-busy".into(), "2".into())
    );
    assert_eq!([rig.get("/fresh").summary(), rig.get("/stale").summary()], ["HIT page", "STALE page"]);
    gate.open();
    assert!(waiting.into_iter().all(|reply| reply.join().unwrap().status == 200));
    let order: Vec<_> = rig.origin.seen()[3..].iter().map(|request| request.target().to_owned()).collect();
    assert_eq!(order, ["/0", "/1", "/2", "/3"], "in order, and the refresh yielded");
}

#[test]
fn a_request_does_not_queue_for_ever() {
    let (rig, gate) = (Rig::with("max_fetches = 1\nqueue_timeout = '50ms'", |_| ok("")), Gate::new());
    rig.origin.answer(ok("").after(&gate));
    let first = rig.request("/a").spawn();
    gate.expect(1);
    assert_eq!(rig.get("/b").detail(), "origin-busy");
    gate.open();
    first.join().unwrap();
}

#[test]
fn with_one_of_two_origins_killed_no_get_fails() {
    let (rig, other) = pair("");
    assert_eq!([(); 4].map(|()| rig.get("/").text()), ["a", "b", "a", "b"]);
    under_load(
        |index| assert_eq!(rig.get(&format!("/{index}")).status, 200),
        || {
            for victim in [&other, &rig.origin, &other] {
                let seen = victim.count();
                until("it has its share", || {
                    rig.advance(1);
                    victim.count() > seen + 30
                });
                victim.stop();
                until("it is known to be down", || {
                    rig.stats()["origins"].as_array().unwrap().iter().any(|origin| origin["up"] == false)
                });
                victim.resume();
                until("both are up", || {
                    rig.advance(1);
                    rig.stats()["origins"].as_array().unwrap().iter().all(|origin| origin["up"] == true)
                });
            }
        },
    );
    other.stop();
    assert_eq!(
        [(); 2].map(|()| rig.request("POST /").body("x").send().text()),
        ["a", "a"],
        "a POST that was never sent moves on too"
    );
}

#[test]
fn an_active_check_takes_an_origin_out_and_back_but_never_the_last() {
    let (rig, other) = pair("health_check = '/healthz'\nhealth_interval = '10ms'");
    let failing = |name: &'static str| {
        move |request: &Message| if request.target() == "/healthz" { status(503) } else { ok(name) }
    };
    let wait_for =
        |index: usize, up: bool| until("the check is noticed", || rig.stats()["origins"][index]["up"] == up);
    other.set(failing("b"));
    wait_for(1, false);
    assert_eq!([(); 3].map(|()| rig.get("/").text()), ["a"; 3]);
    rig.origin.set(failing("a"));
    wait_for(0, false);
    assert_eq!(rig.get("/").status, 200);
    other.answer(ok("b"));
    wait_for(1, true);
    assert_eq!([(); 3].map(|()| rig.get("/").text()), ["b"; 3]);
}

#[test]
fn the_breaker_opens_and_lets_one_probe_through_at_a_time() {
    let lenient = Rig::with("breaker_failures = 2", |_| status(500));
    assert!((0..5).all(|_| lenient.get("/").status == 500), "by default an answer is not a failure");

    let (rig, gate) = (
        Rig::with("breaker_failures = 2\nbreaker_counts_5xx = true\nbreaker_cooldown = 5", |_| status(500)),
        Gate::new(),
    );
    assert_eq!([(); 3].map(|()| rig.get("/").status), [500, 500, 503]);
    rig.origin.answer(ok("back").after(&gate));
    rig.advance(4);
    assert_eq!(rig.get("/").detail(), "origin-down");
    rig.advance(1);
    let probe = rig.request("/probe").spawn();
    gate.expect(1);
    assert_eq!((rig.get("/").detail(), rig.origin.count()), ("origin-down".into(), 3));
    gate.open();
    assert_eq!([probe.join().unwrap().text(), rig.get("/").text()], ["back"; 2]);
}

#[test]
fn timeouts_open_the_breaker() {
    let (rig, gate) = (Rig::with("breaker_failures = 2\norigin_timeout = '100ms'", |_| ok("")), Gate::new());
    rig.origin.answer(ok("").after(&gate));
    assert_eq!([(); 3].map(|()| rig.get("/").status), [504, 504, 503]);
    gate.open();
}

#[test]
fn a_hot_object_is_refreshed_before_it_expires_and_a_cold_one_is_not() {
    for (settings, requests, refreshed) in [
        ("early_refresh = 100", 100, true),
        ("early_refresh = 100", 10, false),
        ("early_refresh = 0", 100, false),
    ] {
        let (rig, gate) = (Rig::with(settings, |_| ok("")), Gate::new());
        rig.origin.answer(cached("v1").after(&gate));
        let slow = rig.request("/").spawn();
        gate.expect(1);
        rig.advance(5);
        gate.open();
        slow.join().unwrap();
        rig.origin.answer(cached("v2"));
        rig.advance(54);
        assert!((0..requests).all(|_| rig.get("/").cache() == "HIT"));
        rig.settle();
        assert_eq!(rig.origin.count(), 1 + usize::from(refreshed), "{settings}");
    }
}

#[test]
fn jitter_only_shortens() {
    let rig = Rig::with("ttl_jitter = 0.5", |_| cached(""));
    let ttl = |index| {
        rig.get(&format!("/{index}"));
        rig.get(&format!("/{index}")).cache_status().rsplit('=').next().unwrap().parse().unwrap()
    };
    let ttls: std::collections::BTreeSet<u32> = (0..40).map(ttl).collect();
    assert!(ttls.len() > 5 && ttls.iter().all(|ttl| (30..=60).contains(ttl)), "{ttls:?}");
}

#[test]
fn soft_purges_refetch_an_object_no_more_often_than_set_but_hard_ones_always_do() {
    let rig = Rig::with("min_refetch_interval = 10", |_| cached("v1"));
    rig.get("/");
    rig.origin.answer(cached("v2"));
    for expected in ["STALE v1", "STALE v1", "MISS v2"] {
        rig.advance(4);
        rig.purge(json!({ "all": true, "soft": true }));
        assert_eq!(rig.get("/").summary(), expected);
    }
    rig.purge(json!({ "all": true }));
    assert_eq!(rig.get("/").cache(), "MISS");
}

#[test]
fn negative_caching_covers_missing_and_failing_urls_and_nothing_personal() {
    let rig = Rig::with("negative_ttl = 30", |request| {
        status(request.target()[1..4].parse().unwrap()).with("surrogate-key: new-page")
    });
    for (path, header, expected) in [
        ("/404", "", "hit; ttl=30"),
        ("/410", "", "hit; ttl=30"),
        ("/503", "", "hit; ttl=3"),
        ("/401", "", "detail=status"),
        ("/403", "", "detail=status"),
        ("/404", "cookie: a=1", "detail=request-cookie"),
    ] {
        rig.get_with(path, header);
        assert!(rig.get_with(path, header).cache_status().ends_with(expected), "{path} {header}");
    }
    rig.origin.answer(cached("created"));
    for (path, purge) in [("/404", json!({ "urls": "/404" })), ("/410", json!({ "tags": "new-page" }))] {
        rig.purge(purge);
        assert_eq!([rig.get(path).summary(), rig.get(path).summary()], ["MISS created", "HIT created"]);
    }
}

#[test]
fn neither_missing_urls_nor_another_site_can_push_pages_out() {
    let sites = "hosts = 'site.test'\nmemory = '400KiB'\nnegative_ttl = 30\n[[site]]\nname = 'noisy'\norigins = 'ORIGIN'";
    let origin = Origin::new(|request| {
        if request.target().starts_with("/gone") { status(404) } else { cached("") }.then([0; 10_000])
    });
    let rig = Rig::configured("cache.memory = '1MiB'\ncache.eviction = 'lru'", sites, origin);
    (0..20).for_each(|index| drop(rig.get(&format!("/{index}"))));
    (0..200).for_each(|index| {
        drop((rig.get(&format!("/gone{index}")), rig.get_with(&format!("/{index}"), "host: noisy.test")))
    });
    assert!(rig.stats()["evictions"].as_u64().unwrap() > 300);
    assert!((0..20).all(|index| rig.get(&format!("/{index}")).cache() == "HIT"));
}

#[test]
fn a_newly_wanted_object_gets_into_a_cache_full_of_popular_ones() {
    let origin = Origin::new(|request| {
        cached(vec![0; if request.target().starts_with("/new") { 150_000 } else { 10_000 }])
    });
    let rig = Rig::configured("cache.memory = '1MiB'", "", origin);
    for _ in 0..6 {
        (0..74).for_each(|index| drop(rig.get(&format!("/{index}"))));
        rig.stats();
    }
    let settled_get = |path| {
        rig.stats();
        rig.get(path).cache()
    };
    assert_eq!([(); 3].map(|()| settled_get("/new")).last().unwrap(), "HIT");
    assert_eq!(
        rig.admin("POST /warm").body(r#"{"urls": ["http://site.test/new-warmed"]}"#).send().json()["stored"],
        1
    );
    assert_eq!(settled_get("/new-warmed"), "HIT");
}

#[test]
fn a_clients_rate_counts_only_what_reaches_the_origin() {
    let rig = Rig::configured(
        "server.trusted_proxies = '127.0.0.1'",
        "rate_limit = 0.001\nrate_burst = 2",
        Origin::new(|_| cached("")),
    );
    let from =
        |client: &str, line: &str| rig.get_with(line, &format!("x-forwarded-for: 9.9.9.9, {client}")).status;
    assert_eq!(
        ["/1", "/1", "/1", "POST /2", "/3", "POST /4", "/1"].map(|line| from("2001:db8::1", line)),
        [200, 200, 200, 200, 429, 429, 200]
    );
    assert_eq!([from("2001:db8::2", "/3"), from("203.0.113.1", "/3")], [429, 200]);
}

#[test]
fn a_crawler_reads_without_filling() {
    let rig = Rig::with("read_only_user_agents = ['*Bot*']", |_| cached("page"));
    let crawl = || rig.get_with("/", "user-agent: Mozilla/5.0 (compatible; Examplebot/2.1)");
    assert_eq!([crawl().detail(), crawl().detail()], ["read-only"; 2]);
    assert_eq!([rig.get("/").cache(), crawl().cache()], ["MISS", "HIT"]);
}

#[test]
fn one_slow_url_does_not_open_the_breaker_of_an_origin_that_answers_others() {
    let gate = Gate::new();
    let held = gate.clone();
    let origin =
        move |request: &Message| if request.target() == "/poll" { ok("").after(&held) } else { ok("") };
    let rig = Rig::with("breaker_failures = 1\norigin_timeout = '2s'", origin);
    let poll = rig.request("/poll").spawn();
    gate.expect(1);
    assert_eq!([rig.get("/").status, poll.join().unwrap().status, rig.get("/").status], [200, 504, 200]);
    gate.open();
}
