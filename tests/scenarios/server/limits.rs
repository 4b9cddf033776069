//! The edge stays up: what is past a limit is refused, and what is too slow is dropped.

use crate::support::*;

fn limited(settings: &str) -> Rig {
    Rig::configured(settings, "", Origin::new(|_| cached("page")))
}

#[test]
fn what_is_too_large_is_refused_before_the_origin_sees_it() {
    let rig = limited("limits = { head_size = '16KiB', url_length = 100, request_body = 10 }");
    assert_eq!(rig.get(&format!("/{}", "a".repeat(100))).status, 414);
    assert_eq!(rig.request("POST /").with("content-length: 11").send().status, 413);
    assert_eq!(
        Connection::raw(rig.address(), rig.request("/").with(&format!("x: {}", "a".repeat(16_400))).bytes())
            .whole_reply()
            .status,
        431
    );
    let chunked =
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\nb\r\n12345678901\r\n0\r\n\r\n";
    assert_eq!(Connection::raw(rig.address(), chunked).whole_reply().status, 413);
    assert_eq!(rig.origin.count(), 0);
    assert_eq!(
        rig.request(&format!("POST /{}", "a".repeat(99)))
            .with(&format!("x: {}", "a".repeat(15_000)))
            .body([0; 10])
            .send()
            .status,
        200
    );
}

#[test]
fn past_the_connection_limit_visitors_are_refused_and_operators_are_not() {
    let gate = Gate::new();
    let page = cached("page").after(&gate);
    let rig = Rig::configured("limits.connections = 2", "", Origin::new(move |_| page.clone()));
    let replies = all_at_once(vec![rig.request("/"); 2]);
    rig.until_stat("/waiters", 1);
    assert_eq!(Connection::raw(rig.address(), "").whole_reply().status, 503);
    assert_eq!(rig.stats()["connections_refused"], 1);
    gate.open();
    drop(replies());
    until("there is room again", || rig.request("/").try_send().is_ok_and(|reply| reply.status == 200));
}

#[test]
fn a_slow_head_is_dropped_even_while_it_trickles() {
    let rig = limited("limits.head_timeout = '300ms'");
    assert_eq!(Connection::raw(rig.address(), "").drain(), 0);
    let mut socket = std::net::TcpStream::connect(rig.address()).unwrap();
    std::io::Write::write_all(&mut socket, b"GET / HTTP/1.1\r\nx: ").unwrap();
    until("it is dropped", || std::io::Write::write_all(&mut socket, b"a").is_err());

    let mut kept = rig.get("/").connection.unwrap();
    kept.write("GET / HT");
    assert_eq!(kept.drain(), 0);
}

#[test]
fn idle_connections_handshakes_and_slow_bodies_time_out() {
    let authority = Authority::new();
    let rig = limited(
        &(authority.edge_settings()
            + "\nserver.idle_timeout = '200ms'\nlimits = { handshake_timeout = '100ms', body_timeout = '100ms' }"),
    );
    assert_eq!(rig.get("/").connection.unwrap().drain(), 0);
    assert_eq!(Connection::raw(rig.edge.tls_addresses()[0], [0x16]).drain(), 0);
    for _ in 0..6 {
        assert_eq!(rig.request("POST /").with("content-length: 5").send().status, 408);
    }
    assert_eq!(rig.stats()["origins"][0]["up"], true, "a visitor's fault is not the origin's");
}

#[test]
fn a_stalled_reader_is_dropped_and_frees_its_place_at_the_origin() {
    let origin = Origin::new(|_| status(200).repeat(vec![0; 1 << 20], 1000));
    let rig = Rig::configured("limits.write_timeout = '200ms'", "", origin);
    let _stalled = rig.request("/").open();
    until("the origin is hung up on", || rig.origin.broken() == 1);
    rig.until_stat("/sites/0/fetches", 0);
}

#[test]
fn fills_that_nobody_reads_are_bounded() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig = Rig::configured(
        "limits.detached_fills = 2",
        "",
        Origin::new(move |_| cached("a").pause(&held).then("b")),
    );
    (0..5).for_each(|index| drop(rig.request(&format!("/{index}")).open()));
    rig.until_stat("/flights", 2);
    gate.open();
    rig.until_stat("/objects", 2);
}

#[test]
fn fills_past_the_memory_budget_pass_through_whole() {
    let (body, gate) = (pattern(1 << 20), Gate::new());
    let script = cached(&body[..1000]).pause(&gate).then(&body[1000..]);
    let rig = Rig::configured("cache.memory = '5500KiB'", "", Origin::new(move |_| script.clone()));
    let readers: Vec<_> = (0..8).map(|index| rig.request(&format!("/{index}")).open()).collect();
    assert_eq!(readers.iter().filter(|reply| reply.detail() == "memory-full").count(), 3);
    assert!(rig.stats()["memory_bytes"].as_u64().unwrap() <= 5500 << 10);
    gate.open();
    assert!(readers.into_iter().all(|reply| reply.finish().unwrap().body == body));
}

#[test]
fn a_loop_is_detected_but_two_edges_in_a_row_work() {
    let origin = Origin::new(|_| cached("page"));
    let inner = Binary::configured("", "", &origin);
    let outer = Binary::configured("", &format!("origins = '{}'", inner.address()), &origin);
    assert_eq!(outer.get("/").text(), "page");

    std::fs::write(inner.path("edge.toml"), Rig::toml("", &format!("origins = '{}'", outer.address())))
        .unwrap();
    assert_eq!(inner.admin("POST /reload").send().status, 200);
    assert_eq!([outer.get("/loop").status, outer.get("POST /loop").status], [508, 508]);
}

#[test]
fn running_out_of_descriptors_is_survived() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::with_descriptors(64, "", &origin);
    let mut kept = edge.get("/").connection.unwrap();
    let flood: Vec<_> = (0..100).map(|_| Connection::raw(edge.address(), "")).collect();
    edge.process.after("cannot accept connections for now");
    kept.write(edge.request("/").bytes());
    assert_eq!(kept.whole_reply().summary(), "HIT page");
    drop(flood);
    until("it has recovered", || edge.get("/other").status == 200);
}

#[test]
fn an_origin_that_is_down_at_the_start_does_not_stop_the_edge() {
    let origin = Origin::new(|_| cached("page"));
    origin.stop();
    let rig = Rig::configured(
        "",
        &format!("origins = 'localhost:{}'\nhealth_check = '/'", origin.address.port()),
        origin,
    );
    assert_eq!((rig.get("/").status, rig.get("/.selvedge/readyz").status), (502, 200));
    rig.origin.resume();
    assert_eq!(rig.get("/").text(), "page");
}

#[test]
fn a_stalled_log_reader_costs_lines_and_never_stalls_a_request() {
    let origin = Origin::new(|_| cached("page"));
    let folder = std::sync::Arc::new(tempfile::tempdir().unwrap());
    std::fs::write(
        folder.path().join("edge.toml"),
        Rig::toml("log.access = 'text'", "").replace("ORIGIN", &origin.url()),
    )
    .unwrap();
    let mut edge =
        Binary::watch(Process::start_reading(selvedge(&["serve"]).current_dir(folder.path()), false), folder);
    let request = edge.request(&format!("/{}", "a".repeat(15_000)));
    until("lines are dropped", || {
        (0..50).all(|_| request.send().status == 200) && edge.stats()["log_lines_dropped"] != 0
    });
    edge.process.signal("TERM");
    assert_eq!(edge.process.exit_code(), Some(0));
}
