//! One fetch for many clients, and only where each could have had it as a hit.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::support::*;

fn many(rig: &Rig, count: usize) -> impl FnOnce() -> Vec<Reply> + use<> {
    all_at_once(vec![rig.request("/"); count])
}

/// Holds the first request at one gate and all later ones at another.
fn two_rounds(rig: &Rig, script: impl Fn(usize, &Message) -> Script + Send + Sync + 'static) -> (Gate, Gate) {
    let (gates, count) = ((Gate::new(), Gate::new()), AtomicUsize::new(0));
    let (first, rest) = gates.clone();
    rig.origin.set(move |request| {
        let number = count.fetch_add(1, SeqCst);
        script(number, request).after(if number == 0 { &first } else { &rest })
    });
    gates
}

#[test]
fn a_thousand_simultaneous_misses_make_one_fetch() {
    let gate = Gate::new();
    let rig = Rig::answering(cached("page").after(&gate));
    let replies = many(&rig, 1000);
    rig.until_stat("/waiters", 999);
    gate.open();
    let replies = replies();
    assert!(replies.iter().all(|reply| reply.summary() == "MISS page"));
    assert_eq!(replies.iter().filter(|reply| reply.cache_status().ends_with("; collapsed")).count(), 999);
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn thirty_private_pages_take_two_round_trips_and_the_next_wave_one() {
    for headers in [
        "cache-control: private",
        "cache-control: no-store",
        "cache-control: max-age=0",
        "cache-control: no-cache\netag: \"a\"",
    ] {
        let rig = Rig::answering(ok(""));
        let sets_cookie = headers.ends_with("private");
        let personal = move |number: usize, _: &Message| {
            ok(number.to_string()).with(headers).with(&if sets_cookie {
                format!("set-cookie: sid={number}")
            } else {
                String::new()
            })
        };
        let (first, rest) = two_rounds(&rig, personal);
        let replies = many(&rig, 30);
        rig.until_stat("/waiters", 29);
        first.open();
        rest.expect(29);
        rest.open();
        let replies = replies();
        assert_eq!(replies.iter().map(|reply| reply.text()).collect::<HashSet<_>>().len(), 30, "{headers}");
        assert!(
            replies
                .iter()
                .all(|reply| !sets_cookie || reply.header("set-cookie") == format!("sid={}", reply.text()))
        );

        let gate = Gate::new();
        rig.origin.answer(cached("now public").after(&gate));
        let second_wave = many(&rig, 30);
        gate.expect(30);
        gate.open();
        second_wave();

        // The storable answer has cleared the marker.
        rig.advance(20);
        rig.purge(serde_json::json!({ "all": true }));
        let gate = Gate::new();
        rig.origin.answer(cached("public").after(&gate));
        let third_wave = many(&rig, 30);
        rig.until_stat("/waiters", 29);
        gate.open();
        third_wave();
        assert_eq!(rig.origin.count(), 61);
    }
}

#[test]
fn a_logged_in_visitors_answer_does_not_stop_anonymous_ones_coalescing() {
    let rig = Rig::answering(ok(""));
    let (first, rest) =
        two_rounds(&rig, |_, request| if request.has("cookie") { ok("mine") } else { cached("public") });
    let editor = rig.request("/").with("cookie: sid=a").spawn();
    first.expect(1);
    let visitors = many(&rig, 10);
    rest.expect(1);
    rig.until_stat("/waiters", 9);
    first.open();
    assert_eq!(editor.join().unwrap().text(), "mine");
    rest.open();
    assert!(visitors().iter().all(|reply| reply.text() == "public"));
    assert_eq!(rig.origin.count(), 2);
}

#[test]
fn a_waiter_with_cookies_does_not_take_a_configured_lifetime() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig = Rig::with("default_ttl = 60", move |request| ok(request.header("cookie")).after(&held));
    let anonymous = rig.request("/").spawn();
    gate.expect(1);
    let known = rig.request("/").with("cookie: theme=a").spawn();
    rig.until_stat("/waiters", 1);
    gate.open();
    assert_eq!([anonymous, known].map(|reply| reply.join().unwrap().text()), ["", "theme=a"]);
}

#[test]
fn an_origin_failure_is_one_fetch_and_its_page_is_not_shared() {
    for (script, code) in [(status(500).then("secret trace"), 500), (Script::hang_up(), 502)] {
        let gate = Gate::new();
        let rig = Rig::answering(script.after(&gate));
        let replies = many(&rig, 50);
        rig.until_stat("/waiters", 49);
        gate.open();
        let replies = replies();
        assert!(replies.iter().all(|reply| reply.status == code));
        assert_eq!(
            replies.iter().filter(|reply| reply.text().contains("secret")).count(),
            usize::from(code == 500)
        );
        assert_eq!(rig.origin.count(), 1);
    }
}

#[test]
fn three_languages_take_three_fetches_in_two_rounds() {
    let rig = Rig::answering(ok(""));
    let (first, rest) = two_rounds(&rig, |_, request| {
        cached(request.header("accept-language")).with("vary: Accept-Language")
    });
    let language = |index: usize| ["en", "de", "fr"][index % 3];
    let request = |index| {
        rig.request("/")
            .with(&format!("accept-language: {}", language(index)))
            .with(&format!("x-trace: {index}"))
    };
    let replies = all_at_once((0..30).map(request));
    rig.until_stat("/waiters", 29);
    first.open();
    rest.expect(2);
    rig.until_stat("/waiters", 18);
    rest.open();
    assert!(replies().iter().enumerate().all(|(index, reply)| reply.text() == language(index)));
    assert_eq!(rig.origin.count(), 3);
}

#[test]
fn waiters_stream_the_body_as_it_fills_even_after_the_first_client_leaves() {
    let (body, gate) = (pattern(1 << 20), Gate::new());
    for framing in ["", "transfer-encoding: chunked"] {
        let gate = if framing.is_empty() { gate.clone() } else { Gate::new() };
        let rig = Rig::answering(cached(&body[..300_000]).with(framing).pause(&gate).then(&body[300_000..]));
        let first = rig.request("/").open();
        let mut others: Vec<_> = (0..10).map(|_| rig.request("/").open()).collect();
        drop(first);
        for reply in &mut others {
            assert_eq!(reply.read_at_least(300_000).body, body[..300_000]);
        }
        gate.open();
        assert!(others.into_iter().all(|reply| reply.finish().unwrap().body == body));
        let hit = rig.get("/");
        assert!(hit.cache() == "HIT" && hit.body == body);
        assert_eq!(rig.origin.count(), 1);
    }
}

#[test]
fn a_stalled_first_client_holds_nobody_back() {
    let body = pattern(20 << 20);
    let rig = Rig::answering(cached(&body));
    let stalled = rig.request("/").open();
    assert!(rig.get("/").body == body);
    assert!(stalled.finish().unwrap().body == body);
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn with_no_reader_left_a_small_fill_finishes_and_a_large_one_is_dropped() {
    for (megabytes, kept) in [(1, true), (40, false)] {
        let gate = Gate::new();
        let rig = Rig::answering(cached("x").pause(&gate).repeat(vec![b'x'; 1 << 20], megabytes));
        drop(rig.request("/").open());
        if kept {
            rig.until_stat("/bytes_sent", 1);
            gate.open();
        }
        rig.settle();
        assert_eq!(rig.stats()["objects"], u8::from(kept));
        gate.open();
    }
}

#[test]
fn a_broken_fill_is_a_visible_error_for_every_reader_and_is_not_stored() {
    for framing in ["content-length: 1000", "transfer-encoding: chunked"] {
        let gate = Gate::new();
        let rig = Rig::answering(cached("half").with(framing).pause(&gate).then_close());
        let readers: Vec<_> = (0..3).map(|_| rig.request("/").open()).collect();
        gate.open();
        assert!(readers.into_iter().all(|reply| reply.finish().is_err()), "{framing}");
        rig.origin.answer(cached("whole"));
        assert_eq!(rig.get("/").summary(), "MISS whole");
    }
}

#[test]
fn a_hung_fetch_times_out_and_leaves_the_key_free() {
    let gate = Gate::new();
    let rig = Rig::with("origin_timeout = '300ms'", |_| ok(""));
    rig.origin.answer(cached("never").after(&gate));
    assert!(many(&rig, 5)().iter().all(|reply| reply.status == 504 && reply.detail() == "origin-timeout"));
    rig.origin.answer(cached("half").with("content-length: 99").pause(&gate));
    rig.advance(10);
    assert!(rig.request("/").open().finish().is_err(), "a body that stops times out too");
    rig.origin.answer(cached("back"));
    assert_eq!(rig.get("/").summary(), "MISS back");
    gate.open();
}

#[test]
fn waiters_are_bounded_and_freed_as_soon_as_they_leave() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig = Rig::configured("limits.waiters = 100", "", Origin::new(move |_| cached("page").after(&held)));
    let clients: Vec<_> = (0..101).map(|_| rig.request("/").start().unwrap()).collect();
    rig.until_stat("/waiters", 100);
    let refused = rig.get("/");
    assert_eq!(
        (refused.status, refused.detail(), refused.has("retry-after")),
        (503, "too-many-waiters".into(), true)
    );
    drop(clients);
    rig.until_stat("/waiters", 0);
    gate.open();
    rig.settle();
    assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT page".into(), 1));
}

#[test]
fn a_body_that_is_not_kept_is_not_read_ahead() {
    const MEGABYTES: usize = 96;
    for (headers, detail) in [
        ("cache-control: no-store", "no-store"),
        ("cache-control: max-age=60", "too-large"),
        ("cache-control: max-age=60\ntransfer-encoding: chunked", ""),
    ] {
        let megabyte = pattern(1 << 20);
        let script = status(200).with(headers).repeat(&megabyte, MEGABYTES);
        let rig = Rig::configured("cache.memory = '8MiB'", "", Origin::new(move |_| script.clone()));
        let mut reply = rig.request("/").open();
        assert_eq!(reply.detail(), detail);
        for read in 1..=MEGABYTES {
            reply.read_at_least(read << 20);
            // The four socket buffers between them hold most of the allowance.
            assert!(rig.origin.bytes_sent() < (read + 48) << 20, "{headers}");
            assert!(rig.stats()["memory_bytes"].as_u64().unwrap() < 3 << 20);
        }
        assert!(reply.finish().unwrap().body.chunks(1 << 20).all(|chunk| chunk == megabyte));
        assert_eq!(rig.stats()["objects"], 0);
    }
}

#[test]
fn one_clients_refusal_does_not_send_the_others_to_the_origin() {
    for code in [400, 403] {
        let rig = Rig::answering(ok(""));
        let (first, rest) =
            two_rounds(&rig, move |number, _| if number == 0 { status(code) } else { cached("page") });
        let bot = rig.request("/").spawn();
        first.expect(1);
        let visitors = many(&rig, 20);
        rig.until_stat("/waiters", 20);
        first.open();
        rest.expect(1);
        rig.until_stat("/waiters", 19);
        rest.open();
        assert!(bot.join().unwrap().status == code && visitors().iter().all(|reply| reply.text() == "page"));
        assert_eq!(rig.origin.count(), 2);
    }
}

#[test]
fn a_fetch_that_a_later_one_overtakes_says_so() {
    for length in [10, 1 << 20] {
        let gate = Gate::new();
        let rig = Rig::with("coalesce = false", |_| status(500));
        rig.origin.answer(cached(pattern(length)).after(&gate));
        let slow = rig.request("/").spawn();
        gate.expect(1);
        rig.origin.answer(cached("later"));
        assert_eq!(rig.get("/").summary(), "MISS later");
        gate.open();
        let slow = slow.join().unwrap();
        assert_eq!((slow.detail(), slow.cache_status().contains("stored")), ("superseded".into(), false));
        assert_eq!(rig.get("/").summary(), "HIT later");
    }
}
