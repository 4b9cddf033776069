//! A site that works without the edge works behind it.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::json;

use crate::support::*;

/// Logs in the connection, as IIS does. The origin serves each connection on a thread of its own.
fn ntlm(request: &Message) -> Script {
    thread_local!(static STATE: RefCell<&'static str> = const { RefCell::new("anonymous") });
    STATE.with_borrow_mut(|state| {
        *state = match (*state, request.header("authorization").as_str()) {
            (_, "NTLM first") => "challenged",
            ("challenged", "NTLM third") | ("known", _) | (_, "Negotiate ticket") => "known",
            _ => "anonymous",
        };
        if *state == "known" { cached("private") } else { status(401).then(*state) }
    })
}

/// Sends a request on the connection that `previous` came over.
fn then_on(previous: Reply, request: Request) -> Reply {
    let mut connection = previous.connection.unwrap();
    connection.write(request.bytes());
    connection.whole_reply()
}

#[test]
fn a_connection_that_is_logged_in_serves_its_own_client_alone() {
    let other = Origin::new(ntlm);
    let site = format!("origins = ['ORIGIN', '{}']", other.url());
    let rig = Rig::configured("server.threads = 1", &site, Origin::new(ntlm));
    let strangers = || [(); 4].map(|()| rig.get("/").text());
    let first = rig.get_with("/", "authorization: NTLM first");
    assert_eq!((first.text(), strangers()), ("challenged".into(), ["anonymous"; 4].map(String::from)));
    let third = then_on(first, rig.request("/").with("authorization: NTLM third"));
    let later = then_on(third, rig.request("/"));
    assert_eq!((later.summary(), later.detail()), ("BYPASS private".into(), "connection-login".into()));
    assert_eq!(rig.get_with("POST /", "authorization: Negotiate ticket").text(), "private");
    assert_eq!(strangers(), ["anonymous"; 4]);
}

#[test]
fn what_a_signature_may_cover_reaches_the_origin_unchanged() {
    let rig =
        Rig::with("strip_query = 'utm'\nstrip_cookies = '*'\ncompress = true\nshare_personal = true", |_| {
            ok("file").with("cache-control: public, max-age=60")
        });
    let signed = "authorization: AWS4-HMAC-SHA256 SignedHeaders=";
    for (line, headers) in [
        ("HEAD /1", format!("{signed}host")),
        ("HEAD /2", "authorization: Bearer a".into()),
        ("HEAD /3?X-Amz-Signature=1", String::new()),
        ("GET /4", format!("{signed}host\nif-none-match: \"a\"")),
        ("GET /5", format!("{signed}accept-encoding;host\naccept-encoding: br")),
        ("GET /6?utm=1", format!("{signed}cookie;host\ncookie: a=1")),
        ("GET /7", "authorization: SharedKey a:b\nrange: bytes=0-1\nif-range: \"a\"".into()),
    ] {
        rig.get_with(line, &headers);
        let seen = rig.origin.last();
        assert_eq!(format!("{} {}", seen.method(), seen.target()), line);
        for (name, value) in headers.lines().filter_map(|line| line.split_once(": ")) {
            assert_eq!(seen.header(name), value, "{line}");
        }
    }
    let get = |line| rig.get_with(line, &format!("{signed}host"));
    assert_eq!(get("HEAD /8").detail(), "signed");
    assert_eq!([get("/8").cache(), get("HEAD /8").cache()], ["MISS", "HIT"]);
}

#[test]
fn http_1_0_needs_no_host() {
    for (site, host) in [("", None), ("hosts = ['*.site.test', 'site.test']", Some("site.test"))] {
        let rig = Rig::with(site, |_| cached("page"));
        for method in ["OPTIONS", "GET"] {
            let reply = Connection::raw(rig.address(), format!("{method} / HTTP/1.0\r\n\r\n")).whole_reply();
            assert_eq!((reply.status, reply.text()), (200, "page".into()));
            assert_eq!(
                rig.origin.last().header("host"),
                host.map_or(rig.origin.address.to_string(), String::from)
            );
        }
    }
}

#[test]
fn a_redirect_that_names_the_origin_is_given_the_visitors_host() {
    let rig = Rig::with("hosts = ['site.test', 'www.site.test']\norigin_host = 'backend.test'", |request| {
        status(301).with(&format!("cache-control: max-age=60\nlocation: {}", request.header("x-to")))
    });
    let (own, port) = (rig.origin.url(), rig.origin.address.port());
    for (index, (sent, expected)) in [
        ("http://backend.test/x?a#b", "http://site.test:8080/x?a#b"),
        ("//BACKEND.test", "http://site.test:8080"),
        (&format!("http://backend.test:{port}/x"), "http://site.test:8080/x"),
        (&format!("{own}/x"), "http://site.test:8080/x"),
        ("https://backend.test/x", "https://backend.test/x"),
        ("http://backend.test.other.test/x", "http://backend.test.other.test/x"),
        ("http://www.site.test/x", "http://www.site.test/x"),
        ("/x//y", "/x//y"),
    ]
    .into_iter()
    .enumerate()
    {
        for cache in ["MISS", "HIT"] {
            let reply = rig.get_with(&format!("/{index}"), &format!("host: site.test:8080\nx-to: {sent}"));
            assert_eq!((reply.cache(), reply.header("location")), (cache.into(), expected.into()));
        }
    }
}

#[test]
fn a_move_removes_its_destination_on_its_own_site_only() {
    let rig = Rig::with(
        "hosts = ['site.test', 'www.site.test']\n[[site]]\nhosts = 'other.test'\norigins = 'ORIGIN'",
        |_| cached("doc"),
    );
    for (destination, host, expected) in [
        ("/doc", "site.test", "MISS"),
        ("https://www.site.test/doc", "www.site.test", "MISS"),
        ("http://other.test/doc", "other.test", "HIT"),
    ] {
        let get = || rig.get_with("/doc", &format!("host: {host}")).cache();
        get();
        rig.get_with("MOVE /doc.tmp", &format!("host: site.test\ndestination: {destination}"));
        assert_eq!(get(), expected, "{destination}");
    }
}

#[test]
fn what_is_in_the_key_is_named_in_vary() {
    let rig = Rig::with("key_headers = ['X-Device', 'Accept']\nkey_cookies = 'plan'", |_| {
        cached("page").with("vary: Accept")
    });
    assert_eq!(
        [rig.get("/"), rig.get("/")].map(|reply| reply.header("vary")),
        ["Accept, x-device, Cookie"; 2]
    );
}

#[test]
fn an_origins_oversized_head_has_its_own_cause() {
    for lines in ["x-a: 1\r\n".repeat(12_001), format!("x-a: {}\r\n", "a".repeat(5 << 20))] {
        let reply = Rig::answering(Script::raw(&format!("HTTP/1.1 200 OK\r\n{lines}\r\n"))).get("/");
        assert_eq!((reply.status, reply.detail()), (502, "origin-head-too-large".into()));
    }
}

#[test]
fn a_client_that_shuts_its_write_side_gets_its_answer() {
    let gate = Gate::new();
    let rig = Rig::answering(cached("page").after(&gate));
    let requests = [
        "GET /1 HTTP/1.0\r\n\r\n",
        "GET /2 HTTP/1.1\r\nhost: a\r\n\r\n",
        "POST /3 HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\n\r\na",
    ];
    let clients = requests.map(|request| {
        let mut client = TcpStream::connect(rig.address()).unwrap();
        client.write_all(request.as_bytes()).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        client
    });
    // The edge has seen that they closed once it sends the first bytes ahead.
    clients
        .iter()
        .for_each(|client| until("bytes are sent ahead", || client.peek(&mut [0; 3]).unwrap() == 3));
    gate.open();
    for (mut client, version) in clients.into_iter().zip(["1.0", "1.1", "1.1"]) {
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert!(
            reply.starts_with(&format!("HTTP/{version} 200 ")) && reply.ends_with("\r\n\r\npage"),
            "{reply}"
        );
    }
}

#[test]
fn a_target_that_hyper_would_refuse_is_escaped_and_a_body_never_is() {
    let rig = Rig::new(|request| ok(format!("{} {}", request.target(), request.text())));
    let body = "GET /<a> HTTP/1.1\r\n";
    let mut connection = Connection::raw(rig.address(), "");
    for (target, expected) in [
        (&b"/s?q=\"a\""[..], "/s?q=%22a%22"),
        (b"/<`\">?q=a<b>`", "/%3C%60\"%3E?q=a%3Cb%3E`"),
        (b"/caf\xe9?q=\xff", "/caf%E9?q=%FF"),
        ("/café?q=<".as_bytes(), "/café?q=%3C"),
    ] {
        // In pieces, and on a connection that has carried bodies before.
        let head = format!(" HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n", body.len());
        [b"PO", &b"ST "[..], &target[..4], &target[4..], head.as_bytes(), body.as_bytes()]
            .into_iter()
            .for_each(|piece| connection.write(piece));
        let reply = connection.whole_reply();
        assert_eq!(reply.text(), format!("{expected} {body}"));
        connection = reply.connection.unwrap();
    }
}

#[test]
fn a_head_that_is_only_passed_keeps_its_spelling() {
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    let rig = Rig::with(&format!("origins = '{}'", origin.local_addr().unwrap()), |_| status(500));
    let head_of = |stream: &mut TcpStream| {
        let (mut head, mut byte) = (vec![], [0]);
        while !head.ends_with(b"\r\n\r\n") {
            stream.read_exact(&mut byte).unwrap();
            head.push(byte[0]);
        }
        String::from_utf8(head).unwrap()
    };
    let mut client = TcpStream::connect(rig.address()).unwrap();
    client.write_all(b"POST / HTTP/1.1\r\nHost: a\r\nSOAPAction: b\r\nContent-Length: 0\r\n\r\n").unwrap();
    let (mut served, _) = origin.accept().unwrap();
    let request = head_of(&mut served);
    assert!(request.starts_with("POST / HTTP/1.1\r\nHost: a\r\nSOAPAction: b\r\n"), "{request}");
    served.write_all(b"HTTP/1.1 200 Fine\r\nX-MyApp-ID: 7\r\nContent-Length: 0\r\n\r\n").unwrap();
    let response = head_of(&mut client);
    assert!(response.starts_with("HTTP/1.1 200 Fine\r\nX-MyApp-ID: 7\r\n"), "{response}");
}

#[test]
fn an_origin_connection_that_served_http_2_does_not_cost_a_later_client_its_header_names() {
    let rig = Rig::answering(ok("page").with("X-MyApp-ID: 7"));
    let over_http_2 = || {
        let request = http::Request::get("http://site.test/").body("").unwrap();
        assert_eq!(h2_get(rig.address(), None, request).headers()["x-myapp-id"], "7");
    };
    over_http_2();
    let (mut client, mut response) = (TcpStream::connect(rig.address()).unwrap(), String::new());
    client.write_all(b"GET / HTTP/1.1\r\nHost: site.test\r\nConnection: close\r\n\r\n").unwrap();
    client.read_to_string(&mut response).unwrap();
    assert!(response.contains("\r\nX-MyApp-ID: 7\r\n"), "{response}");
}

#[test]
fn a_stalled_http_2_upload_does_not_block_another_on_its_connection() {
    use http_body_util::Full;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let rule = format!(
        "[[site.rule]]\npath = '/deaf'\norigins = '{}'\norigin_timeout = '1h'",
        deaf.local_addr().unwrap()
    );
    let rig = Rig::with(&rule, |request| ok(request.body.len().to_string()));
    let upload = |path: &str| {
        http::Request::post(format!("http://a{path}"))
            .body(Full::new(bytes::Bytes::from(vec![0; 32 << 20])))
            .unwrap()
    };
    let status = block_on(async {
        let socket = TokioIo::new(tokio::net::TcpStream::connect(rig.address()).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        let _stalled = sender.send_request(upload("/deaf"));
        tokio::time::timeout(PATIENCE, sender.send_request(upload("/"))).await.unwrap().unwrap().status()
    });
    assert_eq!((status.as_u16(), rig.origin.last().body.len()), (200, 32 << 20));
}

#[test]
fn an_international_name_matches_its_ascii_form() {
    let rig = Rig::with("hosts = ['Bücher.example', '*.bücher.example']", |_| cached("page"));
    let get = |host| rig.get_with("/a", &format!("host: {host}xn--bcher-kva.example")).cache();
    assert_eq!([get(""), get("www.")], ["MISS"; 2]);
    let explained = rig.admin("POST /explain").body(r#"{"url": "http://bücher.example/a"}"#).send();
    assert_eq!(explained.json()["cache"], "HIT");
    for purge in [json!({ "urls": "https://bücher.example/a" }), json!({ "hosts": "BÜCHER.example" })] {
        rig.purge(purge);
        assert_eq!([get(""), get("www.")], ["MISS", "HIT"]);
    }
}

#[test]
fn an_origin_whose_clock_is_behind_is_cached_and_named() {
    let rig = Rig::answering(cached("page").with(&format!("date: {}", Rig::date(-90))));
    assert_eq!([(); 3].map(|()| rig.get("/").cache()), ["MISS", "MISS", "HIT"]);
    let explained = rig.admin("POST /explain").body(r#"{"url": "http://site.test/"}"#).send().json();
    assert!(explained["warnings"].to_string().contains("clock is 90 s behind"), "{explained}");
    rig.advance(1);
    rig.origin.answer(cached("old").with(&format!("date: {}", Rig::date(-200))));
    assert_eq!(rig.get("/old").detail(), "expired");
    rig.origin.answer(cached("page").with(&format!("date: {}", Rig::date(1))));
    rig.get("/set-right");
    rig.origin.answer(cached("old").with(&format!("date: {}", Rig::date(-90))));
    assert_eq!(rig.get("/old").detail(), "expired");
}

#[test]
fn waiters_get_the_origins_error_page_unless_it_may_be_personal() {
    for (request, response, shared) in [
        ("", "", true),
        ("cookie: a=1", "", false),
        ("", "set-cookie: a=1", false),
        ("", "cache-control: private", false),
    ] {
        let gate = Gate::new();
        let page = status(503).with(&format!("retry-after: 120\n{response}")).then("back soon").after(&gate);
        let rig = Rig::with("share_personal = true", move |_| page.clone());
        let replies = all_at_once((0..5).map(|_| rig.request("/").with(request)));
        rig.until_stat("/waiters", 4);
        gate.open();
        let origins = replies()
            .into_iter()
            .filter(|reply| reply.text() == "back soon" && reply.header("retry-after") == "120");
        assert_eq!(
            (origins.count(), rig.origin.count()),
            (if shared { 5 } else { 1 }, 1),
            "{request}{response}"
        );
    }
}

#[test]
fn a_loop_over_more_than_fits_still_gets_hits_and_stats_blames_memory() {
    let origin = Origin::new(|_| ok(pattern(100 << 10)).with("cache-control: max-age=600"));
    let edge = Binary::configured("cache.memory = '4MiB'", "", &origin);
    let hits = (0..8 * 60).filter(|index| edge.get(&format!("/{}", index % 60)).cache() == "HIT").count();
    assert!(hits > 8 * 60 / 4, "{hits} hits");
    assert!(edge.command(&["stats"]).1.contains("memory is too small"));
}

#[test]
fn a_login_on_a_trusted_proxys_connection_serves_no_request_without_credentials() {
    let rig = Rig::configured("server.trusted_proxies = '127.0.0.1'", "", Origin::new(ntlm));
    let from = |address: &str| rig.request("/").with(&format!("x-forwarded-for: {address}"));
    let first = from("203.0.113.1").with("authorization: NTLM first").send();
    let third = then_on(first, from("203.0.113.1").with("authorization: NTLM third"));
    assert_eq!(third.text(), "private");
    let neighbour = then_on(third, from("203.0.113.1"));
    assert_eq!(neighbour.text(), "anonymous");
    assert_eq!(then_on(neighbour, from("203.0.113.9").with("authorization: NTLM third")).text(), "anonymous");
}

#[test]
fn nor_does_a_login_on_the_connection_of_a_proxy_that_is_not_trusted() {
    let rig = Rig::new(ntlm);
    let from = |address: &str| rig.request("/").with(&format!("x-forwarded-for: {address}"));
    let first = from("203.0.113.1").with("authorization: NTLM first").send();
    let third = then_on(first, from("203.0.113.1").with("authorization: NTLM third"));
    assert_eq!(third.text(), "private");
    assert_eq!(then_on(third, from("203.0.113.9")).text(), "anonymous");
}

#[test]
fn a_logged_in_connections_page_is_not_compressed_for_another_site() {
    let rig = Rig::with("compress = true", |_| ok("text ".repeat(200)).with("content-type: text/html"));
    let request =
        |site| rig.request("/").with("accept-encoding: gzip").with(&format!("sec-fetch-site: {site}"));
    let login = request("same-origin").with("authorization: Negotiate ticket").send();
    assert_eq!(login.header("content-encoding"), "gzip");
    assert_eq!(then_on(login, request("cross-site")).header("content-encoding"), "");
}

#[test]
fn a_signed_request_stores_nothing_under_a_target_that_no_purge_names() {
    let rig = Rig::with("strip_query = 'utm*'\nsort_query = true\nshare_personal = true", |_| {
        ok("").with("cache-control: public, max-age=60")
    });
    let twice = |target| [(); 2].map(|()| rig.get_with(target, "authorization: Token abc").cache());
    assert_eq!(
        ["/?a=1&utm=x", "/?b=1&a=1", "/?a=1&b=1"].map(twice),
        [["MISS"; 2], ["MISS"; 2], ["MISS", "HIT"]]
    );
}

#[test]
fn a_presigned_url_keeps_the_conditions_that_it_signs_and_a_passed_host_its_spelling() {
    let rig = Rig::answering(cached("file"));
    rig.get_with(
        "/?X-Amz-Signature=1&X-Amz-SignedHeaders=host%3Bif-none-match",
        "if-none-match: \"a\"\nhost: Site.test:80",
    );
    assert_eq!(
        ["if-none-match", "host"].map(|name| rig.origin.last().header(name)),
        ["\"a\"", "Site.test:80"]
    );
}

#[test]
fn a_move_removes_its_destination_however_its_escapes_are_written() {
    let rig = Rig::answering(cached("file"));
    rig.get("/caf%C3%A9");
    rig.get_with("MOVE /draft", "destination: /caf%c3%a9");
    assert_eq!(rig.get("/caf%C3%A9").cache(), "MISS");
}

#[test]
fn an_http_1_0_client_is_promised_keep_alive_only_if_its_connection_stays_open() {
    let rig = Rig::new(|request| match request.target() {
        "/endless" => ok("page").chunked(),
        "/refused" => status(413),
        _ => ok("page"),
    });
    for (path, expected) in [("/endless", "close"), ("/refused", "close"), ("/", "keep-alive")] {
        let request = format!("GET {path} HTTP/1.0\r\nconnection: keep-alive\r\n\r\n");
        let reply = Connection::raw(rig.address(), &request).whole_reply();
        assert_eq!(reply.header("connection"), expected, "{path}");
        let mut connection = reply.connection.unwrap();
        if expected == "close" {
            assert_eq!(connection.drain(), 0);
        } else {
            connection.write(&request);
            assert_eq!(connection.whole_reply().text(), "page");
        }
    }
}
