//! Requests over HTTP/3 take the same path as any other.

use serde_json::json;

use super::*;
use crate::deliver::bodies::{file, file_bytes};
use crate::proxy::guarding::{htpasswd, login};
use crate::store::disk::disk_settings;

#[test]
fn the_protocols_share_one_cache_and_its_purges() {
    let edge =
        Quic::new("", "", |_| cached("page").with("cache-tag: page\netag: \"1\"\nkeep-alive: timeout=5"));
    let client = edge.connect();
    let miss = client.get("/", "cookie: a=1\ncookie: b=2");
    // The store gets its copy by a fetch of its own, without the cookies.
    edge.settle();
    let over_tcp = Request::new(edge.tls_address(), "/").over(edge.authority.client()).send();
    assert_eq!((summary(&miss), over_tcp.summary()), ("MISS page".into(), "HIT page".into()));
    assert!(miss.headers().contains_key("date") && !miss.headers().contains_key("keep-alive"));
    let sent = edge.origin.last();
    assert_eq!(
        ["via", "x-forwarded-proto", "x-forwarded-for"].map(|name| sent.header(name)),
        ["3 selvedge", "https", "127.0.0.1"]
    );

    let range = client.get("/", "range: bytes=1-2");
    assert_eq!((range.status().as_u16(), summary(&range)), (206, "HIT ag".into()));
    assert_eq!(client.get("/", "if-none-match: \"1\"").status(), 304);
    let head = client.get("HEAD /", "");
    assert!(head.headers()["content-length"] == "4" && head.body().is_empty());
    edge.purge(json!({ "tags": ["page"] }));
    assert_eq!(summary(&client.get("/", "")), "MISS page");
    assert_eq!((edge.figure("hits"), edge.figure("misses")), (4, 2));
}

#[test]
fn it_is_announced_only_where_it_is_served() {
    let origin = || Origin::new(|_| cached("page").with("alt-svc: h3=\":8443\""));
    let authority = Authority::new();
    let said = |rig: &Rig, host: &str| {
        let request = Request::new(rig.edge.tls_addresses()[0], "/").with(&format!("host: {host}"));
        request.over(authority.client()).send().header("alt-svc")
    };
    let on = Rig::configured(&settings(&authority, ""), "", origin());
    assert_eq!(said(&on, "site.test"), r#"h3=":443"; ma=86400"#);
    assert_eq!(said(&on, "site.test:4443"), r#"h3=":4443"; ma=86400"#);
    assert_eq!(on.get("/").header("alt-svc"), "");

    let off = Rig::configured(&authority.edge_settings(), "", origin());
    assert_eq!([said(&off, "site.test"), said(&off, "site.test")], ["", ""], "on a miss or a hit");
    let proxied =
        Rig::configured(&settings(&authority, "server.trusted_proxies = '127.0.0.1'"), "", origin());
    assert_eq!(said(&proxied, "site.test"), "");
    let by_hand =
        Rig::configured(&authority.edge_settings(), "response_headers.set.alt-svc = 'clear'", origin());
    assert_eq!(said(&by_hand, "site.test"), "clear");

    let balanced =
        Rig::configured(&settings(&authority, "server.proxy_protocol = '127.0.0.1'"), "", origin());
    let mut socket = std::net::TcpStream::connect(balanced.edge.tls_addresses()[0]).unwrap();
    std::io::Write::write_all(&mut socket, b"PROXY TCP4 192.0.2.7 192.0.2.1 1 443\r\n").unwrap();
    let session = rustls::ClientConnection::new(authority.client(), "site.test".try_into().unwrap()).unwrap();
    let mut connection =
        Connection(std::io::BufReader::new(Box::new(rustls::StreamOwned::new(session, socket))));
    connection.write(balanced.request("/").bytes());
    let reply = connection.whole_reply();
    assert_eq!((reply.status, reply.header("alt-svc")), (200, String::new()));
    let removed = Rig::configured(&settings(&authority, ""), "response_headers.remove = 'alt-svc'", origin());
    assert_eq!(said(&removed, "site.test"), "");
}

#[test]
fn a_miss_is_streamed_to_all_who_share_its_fetch() {
    let (gate, half) = (Gate::new(), pattern(2 << 20));
    let script = cached(&half).pause(&gate).then(&half);
    let edge = Quic::new("", "", move |_| script.clone());
    let clients = [edge.connect(), edge.connect(), edge.connect()];
    let mut exchanges = clients.each_ref().map(|client| client.start("/file", ""));
    for exchange in &mut exchanges {
        assert_eq!(exchange.head().unwrap().status(), 200);
        exchange.read(1 << 20).unwrap();
    }
    clients[0].migrate();
    gate.open();
    for exchange in &mut exchanges {
        assert!(exchange.read(usize::MAX).unwrap() == half.repeat(2));
    }
    assert_eq!(edge.origin.count(), 1);
}

#[test]
fn a_body_that_fails_is_reset_and_never_ends_cleanly() {
    for headers in [
        "transfer-encoding: chunked",
        "content-length: 900000",
        "transfer-encoding: chunked\ncache-control: max-age=60",
    ] {
        let gate = Gate::new();
        let script = ok(pattern(300_000)).with(headers).pause(&gate).then_close();
        let edge = Quic::new("", "", move |_| script.clone());
        let client = edge.connect();
        let mut exchange = client.start("/", "");
        exchange.head().unwrap();
        exchange.read(200_000).unwrap();
        gate.open();
        assert_eq!(exchange.read(usize::MAX).err(), Some(INTERNAL_ERROR));
    }
}

#[test]
fn uploads_arrive_whole_within_their_limit() {
    let edge = Quic::new("limits.request_body = '3MiB'", "", |_| ok("taken"));
    let client = edge.connect();
    for size in [0, 1, 70_000, 3 << 20] {
        for headers in [format!("content-length: {size}"), String::new()] {
            let response =
                client.try_start("POST /", &headers).unwrap().send(&pattern(size)).end().response();
            assert_eq!(response.unwrap().body(), b"taken");
            assert!(edge.origin.last().body == pattern(size), "{size} {headers}");
        }
    }
    for headers in ["content-length: 4194304", ""] {
        let response = client.try_start("POST /", headers).unwrap().send(&pattern(4 << 20)).end().response();
        assert_eq!(response.unwrap().status(), 413);
    }
}

#[test]
fn guards_and_the_log_see_the_client() {
    let (authority, origin) = (Authority::new(), Origin::new(|_| cached("page")));
    let rule = "[[site.rule]]\npath = '/staff/*'\ndeny = '127.0.0.1'";
    let edge = Binary::configured(&settings(&authority, "log.access = 'combined'"), rule, &origin);
    assert_eq!(edge.process.after("HTTP/3 on udp://"), edge.tls_address().to_string());
    let client = Http3::connect(edge.tls_address(), &authority);
    assert_eq!([client.get("/staff/a", "").status(), client.get("/open", "").status()], [403, 200]);
    assert!(edge.process.after("GET /open HTTP/3.0").starts_with("\" 200 4 "));
}

#[test]
fn each_request_on_a_connection_needs_the_password() {
    let users = htpasswd(&["editor"], 4);
    let edge = Quic::new("", &format!("basic_auth = {:?}", users.path()), |_| cached("page"));
    let client = edge.connect();
    let tries = [String::new(), login("editor:secret"), login("editor:wrong"), String::new()];
    assert_eq!(tries.map(|header| client.get("/", &header).status()), [401, 200, 401, 401]);
    assert_eq!(summary(&client.get("/", &login("editor:secret"))), "HIT page");
}

#[test]
fn a_file_larger_than_memory_is_served_from_its_slices_on_disk() {
    const MIB: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "64MiB"));
    let edge = Quic::new(&top, "", |request| file(12 * MIB + 7, request));
    assert!(*edge.connect().get("/video", "").body() == file_bytes(0..12 * MIB + 7));
    let edge = Quic { rig: edge.rig.restart(), ..edge };
    let (client, fetches) = (edge.connect(), edge.origin.count());
    assert!(*client.get("/video", "").body() == file_bytes(0..12 * MIB + 7));
    let across = client.get("/video", &format!("range: bytes={}-{}", MIB - 50, MIB + 49));
    assert_eq!((across.status().as_u16(), across.body()), (206, &file_bytes(MIB - 50..MIB + 50)));
    assert_eq!(edge.origin.count(), fetches);
}

#[test]
fn a_page_with_fragments_is_assembled_and_compressed() {
    let edge = Quic::new("", "esi = 'always'\ncompress = true", |request| {
        let text = if request.target() == "/" {
            "<esi:include src='/part'/>".repeat(3)
        } else {
            "part ".repeat(9000)
        };
        cached(text).with("content-type: text/html")
    });
    let page = edge.connect().get("/", "accept-encoding: gzip");
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(&page.body()[..])).unwrap();
    assert!(text == "part ".repeat(27_000));
}

#[test]
fn a_client_that_leaves_no_longer_waits() {
    let gate = Gate::new();
    let script = cached("page").after(&gate);
    let edge = Quic::new("", "", move |_| script.clone());
    let client = edge.connect();
    let leader = client.start("/", "");
    gate.expect(1);
    let waiter = client.start("/", "");
    edge.until_stat("/waiters", 1);
    drop(waiter);
    edge.until_stat("/waiters", 0);
    gate.open();
    assert_eq!(summary(&leader.response().unwrap()), "MISS page");
}

#[test]
fn a_certificate_that_is_replaced_is_served_and_no_early_data_is_taken() {
    let (first, second, origin) = (Authority::new(), Authority::new(), Origin::new(|_| cached("page")));
    let edge = Binary::configured(&settings(&first, "tls.refresh_interval = '10ms'"), "", &origin);
    assert!(Http3::with_window(edge.tls_address(), &second, 1000).is_err());
    second.issue("site", "site.test");
    for name in ["site.key", "site.pem"] {
        std::fs::copy(second.path(name), first.path(name)).unwrap();
    }
    until("the new certificate is served", || Http3::with_window(edge.tls_address(), &second, 1000).is_ok());

    let mut tls = (*second.client()).clone();
    (tls.enable_early_data, tls.alpn_protocols) = (true, vec![b"h3".to_vec()]);
    let tls = quinn::crypto::rustls::QuicClientConfig::try_from(tls).unwrap();
    let config = quinn::ClientConfig::new(std::sync::Arc::new(tls));
    block_on(async {
        let endpoint = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        let connect = || endpoint.connect_with(config.clone(), edge.tls_address(), "site.test").unwrap();
        // The session's tickets come before the control stream.
        connect().await.unwrap().accept_uni().await.unwrap();
        let Err(connecting) = connect().into_0rtt() else { panic!("a ticket allows early data") };
        connecting.await.unwrap();
    });
}

#[test]
fn a_load_balancer_that_must_name_the_client_cannot_pass_for_one() {
    let edge =
        Quic::new("server.trusted_proxies = '127.0.0.1'\nserver.proxy_protocol = true", "", |_| ok(""));
    let refusal = Http3::with_window(edge.tls_address(), &edge.authority, 1000).err().unwrap();
    assert!(refusal.to_string().contains("refused"), "{refusal}");
}

#[test]
fn a_setting_that_cannot_work_says_why() {
    let (authority, (_reserved, address)) = (Authority::new(), reserve_port());
    let start = |listen: &str| {
        let text = Rig::toml(
            &settings(&authority, "").replace("127.0.0.1:0", listen),
            "origins = 'http://127.0.0.1:9'",
        );
        let config = selvedge::Config::from_toml(&text).map_err(|error| error.to_string())?;
        block_on(selvedge::Edge::start(config)).map_err(|error| error.to_string())
    };
    assert!(start("unix:/run/edge.sock").unwrap_err().contains("a Unix socket has no UDP"));
    let _taken = std::net::UdpSocket::bind(address);
    let error = start(&address.to_string()).unwrap_err();
    assert!(error.contains("stop the program that has the port, or change tls.http3"), "{error}");
}

#[test]
fn a_client_keeps_its_connection_when_it_changes_its_keys() {
    let edge = Quic::new("", "", |_| cached("page"));
    let client = edge.connect();
    assert_eq!(summary(&client.get("/", "")), "MISS page");
    client.quic.force_key_update();
    assert_eq!(summary(&client.get("/", "")), "HIT page");
}

/// Sends one packet that is for no connection, and says whether a stateless reset answers it.
fn gets_a_reset(client: &std::net::UdpSocket, edge: &Quic) -> bool {
    const LONG_HEADER: u8 = 0x80;
    let (id, mut answer) = ([7; 13], [0; 1500]);
    let of_no_connection = [&[0x40][..], &id, &[0; 100]].concat();
    let of_unknown_version = [&[0xc0, 0x1a, 0x2a, 0x3a, 0x4a, 13][..], &id, &[0; 1200]].concat();
    client.set_nonblocking(true).unwrap();
    while client.recv(&mut answer).is_ok() {}
    // They are answered in order, and the second always is, by a list of versions in a long header.
    for packet in [of_no_connection, of_unknown_version] {
        client.send_to(&packet, edge.tls_address()).unwrap();
    }
    until("the edge answers", || client.recv(&mut answer).is_ok());
    answer[0] & LONG_HEADER == 0
}

#[test]
fn a_late_packet_gets_no_stateless_reset_but_a_client_that_keeps_sending_does() {
    let edge = Quic::new("", "", |_| ok("page"));
    let client = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    assert!(!gets_a_reset(&client, &edge));
    until("a stateless reset comes", || gets_a_reset(&client, &edge));
}

#[test]
fn the_first_packet_after_a_connection_has_ended_gets_a_stateless_reset() {
    let edge = Quic::new("", "", |_| ok("page"));
    let client = edge.connect();
    let socket = client.migrate();
    client.get("/", "");
    client.close();
    edge.until_stat("/connections", 0);
    assert!(gets_a_reset(&socket, &edge));
}

#[test]
fn interim_responses_come_before_the_final_one() {
    let gate = Gate::new();
    let hinting = ok("page").after(&gate).hinting("link: </a.css>; rel=preload; as=style");
    let edge = Quic::new("", "early_hints = true", move |request| match request.method() {
        "POST" => ok(request.text()),
        _ => hinting.clone(),
    });
    let client = edge.connect();
    let mut page = client.start("/", "");
    let early = page.head().unwrap();
    assert_eq!(early.status(), 103);
    assert_eq!(early.headers()["link"], "</a.css>; rel=preload; as=style");
    gate.open();
    assert_eq!(page.response().unwrap().body(), b"page");

    let mut upload = client.try_start("POST /", "expect: 100-continue\ncontent-length: 3").unwrap();
    assert_eq!(upload.head().unwrap().status(), 100);
    assert_eq!(upload.send(b"a=1").end().response().unwrap().body(), b"a=1");
}

#[test]
fn each_thread_reads_a_socket_of_its_own() {
    let edge = Quic::new("server.threads = 4", "", |_| cached("page"));
    let ours = format!("0100007F:{:04X}", edge.tls_address().port());
    let sockets = || {
        let table = std::fs::read_to_string("/proc/net/udp").unwrap();
        table.lines().filter(|row| row.split_whitespace().nth(1) == Some(&ours)).count()
    };
    until("there are four sockets", || sockets() == 4);
    // Each has a port of its own, by which the kernel chooses the socket. A new port then takes it to another.
    for client in (0..16).map(|_| edge.connect()) {
        assert_eq!(client.get("/", "").body(), b"page");
        client.migrate();
        assert_eq!(summary(&client.get("/", "")), "HIT page");
    }
}
