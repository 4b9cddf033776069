//! The edge as a plain reverse proxy.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn hop_by_hop_fields_stop_at_the_edge_and_others_pass() {
    let rig = Rig::answering(cached("").with("connection: x-hop\nx-hop: 1\nkeep-alive: timeout=5\nproxy-authenticate: a\nx-end: 1\nx-end: 2\nvia: 1.1 inner\ncache-status: inner; hit\nx-cache: HIT"));
    let reply = rig.get_with(
        "/",
        "connection: x-mine\nx-mine: 1\nte: gzip\nproxy-authorization: a\nupgrade: h2c\nx-end: 3",
    );
    assert!(["x-hop", "keep-alive", "proxy-authenticate"].iter().all(|name| !reply.has(name)));
    assert_eq!(
        ["x-end", "via", "x-cache"].map(|name| reply.header(name)),
        ["1, 2", "1.1 inner, 1.1 selvedge", "MISS"]
    );
    assert!(reply.cache_status().starts_with("inner; hit, selvedge; fwd=uri-miss"));
    let seen = rig.origin.last();
    assert!(
        ["connection", "x-mine", "te", "proxy-authorization", "upgrade"].iter().all(|name| !seen.has(name))
    );
    assert_eq!(["x-end", "via", "host"].map(|name| seen.header(name)), ["3", "1.1 selvedge", "site.test"]);
}

#[test]
fn sites_are_chosen_by_host() {
    let site = |host: &str, name: &str| {
        format!("[[site]]\nname = '{name}'\n{host}\norigins = ['ORIGIN']\norigin_host = '{name}'\n")
    };
    let others =
        [site("hosts = ['*.a.test']", "wide"), site("hosts = ['*.x.a.test']", "narrow"), site("", "any")]
            .concat();
    let rig = Rig::with(&format!("hosts = ['www.a.test']\n{others}"), |request| ok(request.header("host")));
    for (host, expected) in [
        ("WWW.a.test:81", "www.a.test:81"),
        ("p.q.a.test", "wide"),
        ("p.x.a.test", "narrow"),
        ("a.test", "any"),
        ("[::1]:8080", "any"),
    ] {
        assert_eq!(rig.get_with("/", &format!("host: {host}")).text(), expected);
    }
}

#[test]
fn tls_serves_http1_and_http2_from_one_cache() {
    let authority = Authority::new();
    let rig = Rig::configured(
        &authority.edge_settings(),
        "",
        Origin::new(|request| cached(request.header("x-forwarded-proto"))),
    );
    let address = rig.edge.tls_addresses()[0];
    assert_eq!(Request::new(address, "/").over(authority.client()).send().summary(), "MISS https");
    let reply =
        h2_get(address, Some(authority.client()), http::Request::get("https://site.test/").body("").unwrap());
    assert_eq!((reply.headers()["x-cache"].to_str().unwrap(), &reply.body()[..]), ("HIT", &b"https"[..]));
    let head = h2_get(
        address,
        Some(authority.client()),
        http::Request::head("https://site.test/").body("").unwrap(),
    );
    assert_eq!((head.headers()["content-length"].to_str().unwrap(), head.body().len()), ("5", 0));
    assert_eq!(rig.get("/").summary(), "MISS http");
}

#[test]
fn an_https_origin_is_verified_against_its_own_name() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    for (certified, trusted, expected) in [
        ("localhost", Some(&authority), 200),
        ("localhost", Some(&stranger), 502),
        ("localhost", None, 502),
        ("site.test", Some(&authority), 502),
    ] {
        let origin = Origin::with_tls(authority.server(certified), |_| ok("secure"));
        let ca =
            trusted.map(|trusted| format!("origin_ca = {:?}", trusted.path("ca.pem"))).unwrap_or_default();
        let rig = Rig::configured(
            "",
            &format!("origins = ['https://localhost:{}']\n{ca}", origin.address.port()),
            origin,
        );
        assert_eq!(rig.get("/").status, expected, "{certified} {ca}");
    }
}

#[test]
fn a_pooled_connection_that_closes_costs_a_get_nothing_and_never_repeats_a_post() {
    for (method, code, requests) in [("GET", 200, 5), ("POST", 502, 4)] {
        let closing = std::sync::Arc::new(AtomicBool::new(false));
        let flag = closing.clone();
        let origin =
            Origin::new(move |_| if flag.swap(false, SeqCst) { Script::hang_up() } else { ok("page") });
        let rig = Rig::configured("server.threads = 1", "origin_idle_timeout = 600", origin);
        (0..3).for_each(|_| drop(rig.get("/")));
        assert_eq!(rig.origin.connections(), 1);
        closing.store(true, SeqCst);
        assert_eq!((rig.get(&format!("{method} /")).status, rig.origin.count()), (code, requests));
    }
}

#[test]
fn malformed_requests_get_400_and_cost_no_stored_copy() {
    let rig = Rig::answering(cached("page"));
    rig.get("/");
    for request in [
        "nonsense\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: site.test\r\nhost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: site.test/x\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: user@site.test\r\n\r\n",
        "GET / HTTP/1.1\r\nhost: site.test:99999\r\n\r\n",
        "GET / HTTP/1.1\r\nhost : site.test\r\n\r\n",
        "GET * HTTP/1.1\r\nhost: site.test\r\n\r\n",
        "CONNECT site.test:443 HTTP/1.1\r\nhost: site.test:443\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: site.test\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab",
        "POST / HTTP/1.1\r\nhost: site.test\r\ncontent-length: 5\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: site.test\r\ntransfer-encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: site.test\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: site.test\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n",
    ] {
        assert_eq!(Connection::raw(rig.address(), request).whole_reply().status, 400, "{request:?}");
    }
    assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT page".into(), 1));
}

#[test]
fn whatever_an_origin_sends_is_an_answer_or_a_502() {
    let rig = Rig::answering(ok(""));
    for (sent, expected) in [
        ("garbage\r\n\r\n", "502"),
        ("HTTP/1.1 200 OK\r\ncontent-length: 1\r\ncontent-length: 2\r\n\r\nab", "502"),
        ("HTTP/1.1 101 Switching\r\n\r\n", "502"),
        ("HTTP/1.1 304 Not Modified\r\n\r\n", "502"),
        ("HTTP/1.0 200 OK\r\n\r\nuntil close", "until close"),
        ("HTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage", "page"),
        (
            "HTTP/1.1 200 OK\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n4\r\npage\r\n0\r\n\r\n",
            "page",
        ),
        (
            "HTTP/1.1 200 OK\r\nexpires: Fri, 31 Dec 9999 23:59:59 GMT\r\ndate: Thu, 01 Jan 1970 00:00:00 GMT\r\nage: 99999999999999999999\r\n\r\npage",
            "page",
        ),
    ] {
        rig.origin.answer(Script::raw(sent));
        let reply = rig.get(&format!("/{}", rig.origin.count()));
        assert!(
            reply.text().starts_with(expected) && reply.has("age") && reply.has("cache-status"),
            "{sent:?}: {}",
            reply.text()
        );
    }
}

#[test]
fn shutdown_turns_unready_then_finishes_what_is_in_flight() {
    let gate = Gate::new();
    let rig = Rig::answering(ok("slow").pause(&gate).then(" page"));
    let (address, idle) = (rig.address(), rig.get("POST /.selvedge/none").connection.unwrap());
    assert_eq!(rig.get_with("/.selvedge/readyz", "host: 10.1.2.3").status, 200);
    let reading = rig.request("/").open();
    let Rig { edge, origin: _origin, .. } = rig;
    let stopping = std::thread::spawn(|| block_on(edge.shutdown()));
    assert_eq!(idle.drain(), 0);
    until("it stops accepting", || std::net::TcpStream::connect(address).is_err());
    gate.open();
    assert_eq!(reading.finish().unwrap().text(), "slow page");
    stopping.join().unwrap();
}

#[test]
fn http2_bodies_around_the_size_of_a_batch_arrive_whole() {
    let rig = Rig::new(|request| cached(pattern(request.target()[1..].parse().unwrap())));
    for length in [0, 1, 16_000, 16_384, 16_385, 3_000_000].repeat(2) {
        let request = http::Request::get(format!("http://site.test/{length}")).body("").unwrap();
        assert!(*h2_get(rig.address(), None, request).body() == pattern(length), "{length}");
    }
}
