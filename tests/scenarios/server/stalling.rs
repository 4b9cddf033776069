//! Clients that stall cannot use up memory, descriptors or slots at the origin.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Each asks for 128 URLs of its own, and reads the heads and none of the bodies.
fn never_reading(edge: &impl EdgeApi, connections: usize, window: u32) -> Vec<Http2> {
    let stall = |number| {
        let mut client = Http2::connect(edge.address(), window);
        (0..128).for_each(|stream| _ = client.request("GET", &format!("/stalled/{number}/{stream}"), &[]));
        client.heads(128);
        client
    };
    (0..connections).map(stall).collect()
}

/// An edge with little memory, whose origin answers `/page` only once the gate is open.
fn short_of_memory(gate: &Gate) -> Rig {
    let body = cached(pattern(200 << 10));
    let held = body.clone().after(gate);
    let origin =
        Origin::new(move |request| if request.target() == "/page" { held.clone() } else { body.clone() });
    Rig::configured("cache.memory = '16MiB'", "", origin)
}

#[test]
fn those_who_do_not_read_lose_their_room_and_the_rest_still_share_a_fetch() {
    for window in [0, 1000] {
        let gate = Gate::new();
        let rig = short_of_memory(&gate);
        let _stalled = never_reading(&rig, 3, window);
        assert!(
            rig.figure("memory_bytes") <= 19 * MIB && rig.figure("clients_dropped") > 0,
            "{}",
            rig.stats()
        );

        rig.settle();
        let before = rig.origin.count();
        // Each has a thread. Read in turn, the later ones would be stalled clients themselves.
        let readers: Vec<_> = (0..100).map(|_| rig.request("/page").spawn()).collect();
        rig.until_stat("/waiters", 99);
        gate.open();
        for reader in readers {
            let reply = reader.join().unwrap();
            assert_eq!((reply.body.len(), reply.detail()), (200 << 10, "".into()));
        }
        assert_eq!(rig.origin.count() - before, 1);
    }
}

#[test]
fn a_rush_that_takes_the_last_of_the_room_waits_for_stalled_clients_to_lose_theirs() {
    let gate = Gate::new();
    let rig = short_of_memory(&gate);
    let _stalled = never_reading(&rig, 3, 1000);
    rig.settle();
    let refused = || rig.stats()["reasons"]["overloaded"].clone();
    let before = (refused(), rig.figure("requests"));

    let _rush: Vec<_> = (0..250).map(|_| rig.request("/page").start().unwrap()).collect();
    rig.until_stat("/waiters", 249);
    gate.open();
    until("all of them are answered", || rig.figure("requests") == before.1 + 250);
    assert_eq!(refused(), before.0);
}

#[test]
fn a_few_who_pin_large_bodies_and_never_read_lose_them_too() {
    let (body, origin) = (pattern(3 << 20), Origin::new(|_| cached(pattern(3 << 20))));
    let rig = Rig::configured("cache.memory = '16MiB'", "", origin);
    let _stalled: Vec<_> = (0..5).map(|number| rig.request(&format!("/{number}")).open()).collect();
    rig.settle();
    rig.purge(json!({ "all": true }));
    let reply = rig.get("/page");
    assert!(reply.body == body && reply.detail().is_empty(), "{}", reply.cache_status());
    assert!(rig.figure("clients_dropped") > 0);
}

#[test]
fn readers_who_keep_reading_are_not_cut_for_room_or_for_turns() {
    for (settings, site, lifetime) in
        [("cache.memory = '16MiB'", "", "max-age=60"), ("", "max_fetches = 2", "no-store")]
    {
        let body = ok(pattern(3 << 20)).with(&format!("cache-control: {lifetime}"));
        let rig = Rig::configured(
            settings,
            &format!("queue_timeout = '1h'\n{site}"),
            Origin::new(move |_| body.clone()),
        );
        let read = |number| {
            let mut reply = rig.request(&format!("/{number}")).open();
            for length in (0..3 << 20).step_by(64 << 10) {
                reply.read_at_least(length);
                // The pause is the reader's pace, which is what is under test.
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            assert_eq!(reply.finish().unwrap().body.len(), 3 << 20);
        };
        std::thread::scope(|scope| (0..8).for_each(|number| _ = scope.spawn(move || read(number))));
    }
}

#[test]
fn stalled_uploads_give_up_their_descriptors_to_other_requests() {
    let origin = Origin::new(|_| ok("page"));
    let edge = Binary::with_descriptors(256, "origin_connect_timeout = '1h'\norigin_timeout = '1h'", &origin);
    let _stalled: Vec<_> = (0..80).map(|_| stalled_upload(&edge, "/", 70_000)).collect();
    until("they have most of the descriptors", || origin.connections() > 45);
    assert_eq!(edge.get("/").text(), "page");
    edge.process.after("short of open files");
}

#[test]
fn large_heads_that_wait_are_bounded_and_keep_no_ordinary_request_out() {
    let gate = Gate::new();
    let slow = cached("slow").after(&gate);
    let origin =
        Origin::new(move |request| if request.target() == "/slow" { slow.clone() } else { cached("page") });
    let rig = Rig::configured("cache.visitor_memory = '8MiB'", "", origin);
    let mut client = Http2::connect(rig.address(), 65_535);
    (0..128).for_each(|_| _ = client.request("GET", "/slow", &[("x-padding", &"x".repeat(60_000))]));
    assert_eq!(client.heads(128 - 16), 0);
    rig.until_stat("/waiters", 15);
    assert_eq!(rig.stats()["reasons"]["overloaded"], 128 - 16);
    assert_eq!(rig.get_with("/", &format!("cookie: a={}", "x".repeat(8000))).status, 200);
    gate.open();
    assert_eq!(client.heads(16), 16);
}

#[test]
fn a_small_upload_takes_no_turn_until_it_has_arrived() {
    let rig = Rig::with("max_fetches = 1\nmax_queue = 0", |request| ok(&request.body));
    let mut client = Http2::connect(rig.address(), 65_535);
    for headers in
        [&[("content-length", "100")][..], &[], &[("content-length", "9"), ("expect", "100-continue")]]
    {
        let stream = client.request("POST", "/", headers);
        client.data(stream, b"x");
    }
    let mut slow = rig.request("POST /").with("content-length: 4").start().unwrap();
    slow.write("ab");
    client.request("GET", "/", &[]);
    assert_eq!((client.heads(1), rig.origin.connections()), (1, 1));
    slow.write("cd");
    assert_eq!(slow.whole_reply().text(), "abcd");
}

fn stalled_upload(edge: &impl EdgeApi, path: &str, sent: usize) -> Connection {
    let head = edge.request(&format!("POST {path}")).with("content-length: 15000000");
    Connection::raw(edge.address(), [head.bytes(), vec![b' '; sent]].concat())
}

#[test]
fn large_uploads_have_a_share_of_their_own_which_stalled_ones_lose() {
    let rig = Rig::with("max_fetches = 1\nmax_transfers = 8\nqueue_timeout = '1h'", |request| {
        ok(request.body.len().to_string())
    });
    let stalled: Vec<_> = (0..8).map(|_| stalled_upload(&rig, "/", 100_000)).collect();
    rig.until_stat("/sites/0/transfers", 8);
    assert_eq!([rig.get("/").text(), rig.request("POST /").body("ab").send().text()], ["0", "2"]);
    assert_eq!(rig.figure("clients_dropped"), 0);
    assert_eq!(rig.request("POST /").body(vec![0; 300_000]).send().text(), "300000");
    assert_eq!(
        (&rig.stats()["reasons"]["slow-body"], &rig.stats()["origins"][0]["up"]),
        (&json!(1), &json!(true))
    );
    drop(stalled);
}

#[test]
fn readers_who_stall_hold_no_turn_and_one_who_is_only_slow_is_not_dropped() {
    let (large, endless) = (pattern(4 << 20), cached("").chunked().repeat(vec![0; 1 << 20], 100));
    let body = ok(&large);
    let origin = Origin::new(move |request| match request.target() {
        "/large" => body.clone(),
        target if target.starts_with("/endless") => endless.clone(),
        _ => ok("page"),
    });
    let rig = Rig::configured("cache.max_object = '300KiB'", "max_fetches = 2\nqueue_timeout = '1h'", origin);
    let slow = [rig.request("/large").open(), rig.request("/large").open()];
    assert_eq!(rig.get("/").text(), "page");
    assert!(slow.into_iter().all(|reply| reply.finish().unwrap().body == large));
    assert_eq!(rig.figure("clients_dropped"), 0);

    let paths = (0..12).flat_map(|number| ["/large".into(), format!("/endless/{number}")]);
    let _stalled: Vec<_> = paths.map(|path| rig.request(&path).open()).collect();
    assert_eq!(rig.get("/").text(), "page");
    assert!(rig.stats()["sites"][0]["transfers"].as_u64().unwrap() <= 2);
}

#[test]
fn a_large_webhook_gets_the_room_of_stalled_ones() {
    let hook = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'a secret of some length'";
    let rig = Rig::configured("cache.visitor_memory = '8MiB'", hook, Origin::new(|_| ok("")));
    let _stalled: Vec<_> = (0..10).map(|_| stalled_upload(&rig, "/.selvedge/hooks/cms", 500_000)).collect();
    until("they hold most of the room", || rig.figure("visitor_memory_bytes") > 4 * MIB);
    let body = json!({ "tags": ["a"], "padding": "x".repeat(3 << 20) }).to_string();
    let delivery =
        rig.request("POST /.selvedge/hooks/cms").with("authorization: Bearer a secret of some length");
    assert_eq!(delivery.body(body).send().json()["status"], "purged");
    assert!(rig.figure("clients_dropped") > 0);
}

#[test]
fn an_upload_that_is_drawn_out_is_never_the_breakers_probe() {
    for sent in [1, 100_000] {
        let rig = Rig::answering(ok("page"));
        rig.origin.stop();
        (0..6).for_each(|_| assert!(rig.get("/").status >= 502));
        rig.origin.resume();
        let _slow = stalled_upload(&rig, "/", sent);
        until("the upload is under way", || rig.origin.connections() == usize::from(sent > 1));
        rig.advance(2);
        assert_eq!(rig.get("/").status, 200);
    }
}

#[test]
fn each_stream_has_its_own_write_timeout() {
    for (window, length) in [(0, 100), (0, 1 << 20), (65_535, 100_000), (65_535, 1 << 20)] {
        let body = cached(pattern(length));
        let large = cached(pattern(4 << 20));
        let origin = Origin::new(
            move |request| if request.target() == "/moving" { large.clone() } else { body.clone() },
        );
        let rig = Rig::configured("limits.write_timeout = '1s'", "", origin);
        let mut client = Http2::connect(rig.address(), window);
        let mut stalled: Vec<_> = (0..20).map(|_| client.request("GET", "/stalled", &[])).collect();
        let moving = client.request("GET", "/moving", &[]);
        client.allow(moving, 1);
        loop {
            match client.event() {
                Event::Data(stream, _, true) if stream == moving => break,
                Event::Data(stream, ..) if stream == moving => {
                    client.allow(moving, if stalled.is_empty() { 1 << 20 } else { 1 })
                }
                Event::Reset(stream) => {
                    _ = stalled.remove(stalled.iter().position(|it| *it == stream).unwrap())
                }
                event => assert_ne!(event, Event::Closed),
            }
        }
        assert_eq!(stalled, [0; 0]);
    }
}

#[test]
fn idle_connections_and_mirrors_leave_descriptors_for_operators_and_visitors() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let origin = Origin::new(|_| cached(pattern(40 << 10)));
    let edge = Binary::with_descriptors(256, "", &origin);
    let mut connection = edge.get("/").connection.unwrap();
    for number in (0..300).flat_map(|number| [number; 20]) {
        connection.write(edge.request(&format!("/{number}")).bytes());
        connection = connection.whole_reply().connection.unwrap();
    }
    let _idle: Vec<_> = (0..300).map(|_| Connection::raw(edge.address(), "")).collect();
    assert!(edge.figure("requests") > 6000);
    until("a visitor is served", || edge.request("/new").try_send().is_ok_and(|reply| reply.status == 200));
    let stats = edge.stats();
    assert_eq!((&stats["origin_errors"], &stats["origins"][0]["up"]), (&json!(0), &json!(true)));
    assert!(!edge.process.output().contains("Too many open files"));
}

#[test]
fn a_lack_of_descriptors_is_the_edges_fault_and_not_the_origins() {
    let gate = Gate::new();
    let held = ok("page").after(&gate);
    let origin = Origin::new(move |_| held.clone());
    let edge =
        Binary::with_descriptors(128, "origin_connect_timeout = '200ms'\nbreaker_failures = 1", &origin);
    let mut client = Http2::connect(edge.address(), 65_535);
    (0..100).for_each(|number| _ = client.request("GET", &format!("/{number}"), &[]));
    assert_eq!(client.heads(60), 0);
    let refused = edge.get("/other");
    assert_eq!((refused.status, refused.detail()), (503, "overloaded".into()));
    edge.process.after("raise its limit on open files");
    gate.open();
    until("it has recovered", || edge.get("/other").status == 200);
    assert_eq!(edge.figure("origin_errors"), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_kernel_holds_little_for_a_reader_who_stalls_and_that_is_counted() {
    let rig = Rig::answering(cached(pattern(5 << 20)));
    rig.get("/");
    let stall = |_| {
        let mut socket = TcpStream::connect(rig.address()).unwrap();
        socket.write_all(&rig.request("/").bytes()).unwrap();
        socket.read_exact(&mut [0]).unwrap();
        socket
    };
    let stalled: Vec<_> = (0..20).map(stall).collect();
    until("their unsent bytes are counted", || rig.figure("visitor_memory_bytes") > 20 * (64 << 10));
    let ours = format!(":{:04X}", rig.address().port());
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table
        .lines()
        .map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row[1].ends_with(&ours));
    let most = rows.map(|row| u64::from_str_radix(&row[4][..8], 16).unwrap()).max().unwrap();
    assert!((1..256 << 10).contains(&most), "{most}");
    drop(stalled);
    until("the room is given back", || rig.figure("visitor_memory_bytes") < 64 << 10);
}

#[test]
fn visitors_who_wait_borrow_from_the_store_and_past_that_are_refused() {
    let gate = Gate::new();
    let (slow, body) = (cached("slow").after(&gate), cached(pattern(100 << 10)));
    let origin =
        Origin::new(move |request| if request.target() == "/slow" { slow.clone() } else { body.clone() });
    let rig = Rig::configured("cache = { memory = '16MiB', visitor_memory = '2MiB' }", "", origin);
    (0..120).for_each(|number| _ = rig.get(&format!("/{number}")));
    let (stored, mut waiting) = (rig.figure("objects"), vec![]);
    until("most of what may be lent is", || {
        waiting.extend(rig.request("/slow").start());
        rig.figure("waiters") > 280
    });
    assert!(rig.figure("objects") < stored);
    until("a visitor is refused", || {
        waiting.extend(rig.request("/slow").start());
        rig.figure("connections_refused") > 0 || !rig.stats()["reasons"]["overloaded"].is_null()
    });
    assert!(rig.figure("visitor_memory_bytes") <= 12 * MIB + (64 << 10));
    gate.open();
}

#[test]
fn a_head_is_refused_past_its_limit_however_it_arrives() {
    let rig = Rig::answering(ok("page"));
    let request = |length| rig.request("/").with(&format!("x: {}", "a".repeat(length))).bytes();
    for length in [65_600, 70_000, 130_000] {
        assert_eq!(Connection::raw(rig.address(), request(length)).whole_reply().status, 431);
        let first = Connection::raw(rig.address(), [request(60_000), request(length)].concat()).whole_reply();
        assert_eq!((first.status, first.connection.unwrap().whole_reply().status), (200, 431));
    }
}
