//! The timeouts and the memory account hold over HTTP/3.

use super::*;

#[test]
fn a_stream_that_is_not_read_is_reset_alone() {
    let gate = Gate::new();
    let events = ok("first ").chunked().with("content-type: text/event-stream").pause(&gate).then("last");
    let handler = move |request: &Message| {
        if request.target() == "/events" { events.clone() } else { cached(pattern(1 << 20)) }
    };
    let edge = Quic::new("limits.write_timeout = '2s'", "", handler);
    let client = edge.with_window(10_000);
    let (events, unread) = (client.start("/events", ""), client.raw(&h3_head("/file", "")).end());
    assert_eq!(unread.await_reset(), INTERNAL_ERROR);
    gate.open();
    assert_eq!(events.response().unwrap().body(), b"first last");
}

#[test]
fn a_head_an_upload_and_an_idle_connection_each_have_their_timeout() {
    let edge = Quic::new(
        "limits.head_timeout = '2s'\nlimits.body_timeout = '200ms'\nserver.idle_timeout = '1s'",
        "",
        |_| ok("page"),
    );
    let (silent, client) = (edge.connect(), edge.connect());
    let (head, upload) =
        (client.raw(&h3_head("/", "")[..9]), client.try_start("POST /", "").unwrap().send(b"a"));
    assert_eq!(upload.response().unwrap().status(), 408);
    assert_eq!(head.read(), Err(REJECTED));
    for client in [silent, client] {
        assert!(client.closed().contains("256"), "{}", client.closed());
    }
    until("all of their room is given back", || edge.figure("visitor_memory_bytes") == 0);
}

#[test]
fn those_who_do_not_read_lose_their_room() {
    let body = cached(pattern(200 << 10));
    let edge = Quic::new("cache.memory = '16MiB'", "", move |_| body.clone());
    let clients = [edge.with_window(1000), edge.with_window(1000)];
    let mut stalled = vec![];
    // The first have stalled before memory is short. If all came at once, the edge might stop waiting for room
    // before any had been quiet for long enough to be dropped.
    for batch in [0..32, 32..256] {
        let first = batch.start;
        stalled.extend(batch.map(|number| clients[number / 128].start(&format!("/{number}"), "")));
        stalled[first..].iter_mut().for_each(|exchange| _ = exchange.head());
    }
    assert!(
        edge.figure("memory_bytes") <= 19 << 20 && edge.figure("clients_dropped") > 0,
        "{}",
        edge.stats()
    );
    edge.settle();
    until_served(&edge, |response| {
        *response.body() == pattern(200 << 10) && !format!("{:?}", response.headers()).contains("detail")
    });
}

#[test]
fn heads_that_never_end_are_counted_and_keep_nobody_out() {
    let edge = Quic::new(
        "cache.memory = '16MiB'\ncache.visitor_memory = '8MiB'\nlimits.head_timeout = '1h'",
        "",
        |_| ok("page"),
    );
    let head = h3_head("/", &format!("x-padding: {}", "x".repeat(60_000)));
    let clients = [edge.connect(), edge.connect(), edge.connect()];
    let mut stalled = vec![];
    for client in &clients {
        stalled.extend((0..128).map(|_| client.raw(&head[..50_000])));
        assert!(edge.figure("visitor_memory_bytes") <= 18 << 20, "{}", edge.stats());
    }
    until("some are cut off", || edge.figure("clients_dropped") > 0);
    assert_eq!(edge.get("/").text(), "page");
    until_served(&edge, |response| response.body() == b"page");
}

/// While room is being made, a new QUIC connection may be refused, and its client uses TCP instead.
fn until_served(edge: &Quic, is_right: impl Fn(&http::Response<Vec<u8>>) -> bool) {
    until("a new connection is served", || {
        Http3::with_window(edge.tls_address(), &edge.authority, 1 << 20)
            .is_ok_and(|client| is_right(&client.get("/page", "")))
    });
}

#[test]
fn a_connection_has_128_streams_and_counts_towards_the_limit_on_connections() {
    let gate = Gate::new();
    let script = cached("page").after(&gate);
    let edge = Quic::new("limits.connections = 1", "", move |_| script.clone());
    let client = edge.connect();
    let waiting: Vec<_> = (0..128).map(|_| client.start("/", "")).collect();
    edge.until_stat("/waiters", 127);
    assert!(futures_util::FutureExt::now_or_never(client.quic.open_bi()).is_none());
    assert!(Http3::with_window(edge.tls_address(), &edge.authority, 1000).is_err());
    assert!(edge.figure("connections_refused") > 0);
    gate.open();
    waiting.into_iter().for_each(|exchange| assert_eq!(exchange.response().unwrap().body(), b"page"));
}

#[test]
fn a_client_that_vanishes_holds_little_and_is_dropped() {
    let edge = Quic::new("limits.write_timeout = '2s'", "", |_| ok("").repeat(pattern(1 << 20), 200));
    let client = edge.with_window(1 << 30);
    let mut exchange = client.start("/", "");
    exchange.head().unwrap();
    let _frozen = client.freeze();
    until("it is dropped", || {
        let held = edge.figure("visitor_memory_bytes");
        assert!(held < 4 << 20, "{held}");
        held == 0
    });
    until("the origin is let go", || edge.origin.broken() == 1);
}

#[test]
fn a_client_that_gives_up_every_response_is_soon_asked_to_connect_again() {
    let edge = Quic::new("", "", |_| cached(pattern(100_000)));
    let client = edge.with_window(2000);
    let given_up = (0..1000).map_while(|_| client.try_start("/", "").ok()?.end().head().ok()).count();
    assert!((256..600).contains(&given_up), "{given_up}");
}
