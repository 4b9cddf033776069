//! A connection between requests holds next to nothing, and is the first to go.

use super::crowds::ask_again;
use crate::support::*;

fn rig(settings: &str) -> Rig {
    Rig::configured(settings, "", Origin::new(|_| cached("page")))
}

/// The one connection has given hyper's buffers back. `beside` is what else the edge holds.
fn until_it_rests(edge: &impl EdgeApi, beside: usize) {
    until("it rests", || {
        edge.figure("connections") == 1 && edge.figure("visitor_memory_bytes") < beside + (20 << 10)
    });
}

#[test]
fn a_connection_that_has_rested_has_the_same_client_and_login() {
    // The scripted origin has a thread for each connection.
    let origin = Origin::new(|request| {
        ok(format!("{} {:?}", request.header("x-forwarded-for"), std::thread::current().id()))
    });
    let rig = Rig::configured("server.proxy_protocol = '127.0.0.1'", "", origin);
    let login = rig.request("/").with("authorization: NTLM abc").bytes();
    let first =
        Connection::raw(rig.address(), [b"PROXY TCP4 192.0.2.7 192.0.2.1 1 80\r\n", &login[..]].concat());
    let first = first.whole_reply();
    let (seen, mut connection) = (first.text(), first.connection.unwrap());
    assert!(seen.starts_with("192.0.2.7 "), "{seen}");
    for _ in 0..2 {
        // It keeps its connection to the origin.
        until_it_rests(&rig, 24 << 10);
        let reply = ask_again(&rig, connection);
        assert_eq!(reply.text(), seen);
        connection = reply.connection.unwrap();
    }
}

#[test]
fn a_connection_rests_over_tls_and_after_an_upload_and_can_then_become_a_tunnel() {
    let authority = Authority::new();
    let origin = Origin::new(|request| match request.target() {
        "/socket" => status(101).with("connection: upgrade\nupgrade: websocket").then_echo(),
        _ => ok(request.body.len().to_string()),
    });
    let rig = Rig::configured(&authority.edge_settings(), "", origin);
    let upload = Request::new(rig.edge.tls_addresses()[0], "POST /").body(vec![0; 300_000]);
    let mut connection = upload.over(authority.client()).send().connection.unwrap();
    until_it_rests(&rig, 0);
    connection.write(rig.request("/socket").with("connection: upgrade").with("upgrade: websocket").bytes());
    connection.whole_reply().connection.unwrap().assert_echoes();
}

#[test]
fn a_head_that_began_behind_the_last_request_is_kept_and_has_its_own_timeout() {
    // With one connection allowed, room is short, so each is taken for idle as soon as it is answered.
    let rig = rig("limits = { connections = 1, head_timeout = '3s' }");
    let request = rig.request("/").bytes();
    let (start, rest) = request.split_at(9);
    let mut connection =
        Connection::raw(rig.address(), [&request, start].concat()).whole_reply().connection.unwrap();
    connection.write([rest, start].concat());
    let second = connection.whole_reply();
    assert_eq!(second.summary(), "HIT page");
    assert_eq!(second.connection.unwrap().drain(), 0);
}

#[test]
fn a_resting_connection_is_closed_by_its_timeout_and_by_a_shutdown() {
    let rig = rig("server.idle_timeout = '3s'");
    assert_eq!(rig.get("/").connection.unwrap().drain(), 0);

    let rig = self::rig("server.shutdown_timeout = '1h'");
    let resting = rig.get("/").connection.unwrap();
    until_it_rests(&rig, 0);
    block_on(rig.edge.shutdown());
    assert_eq!(resting.drain(), 0);
}

#[test]
fn at_the_limit_the_oldest_idle_connection_goes_and_nobody_is_refused() {
    let rig = rig("limits.connections = 4");
    let mut idle = std::collections::VecDeque::new();
    for count in 1..=4 {
        idle.push_back(rig.get("/").connection.unwrap());
        until("it rests", || rig.figure("visitor_memory_bytes") <= count * (5 << 10));
    }
    for _ in 0..2 {
        idle.push_back(rig.get("/").connection.unwrap());
        assert_eq!(idle.pop_front().unwrap().drain(), 0);
    }
    assert!(idle.into_iter().all(|connection| ask_again(&rig, connection).status == 200));
    let figures = ["idle_connections_closed", "connections_refused", "clients_dropped"];
    assert_eq!(figures.map(|name| rig.figure(name)), [2, 0, 0]);
}

#[test]
fn idle_http2_connections_are_sent_goaway_when_memory_is_short_and_the_store_keeps_its_objects() {
    let body = cached(pattern(100 << 10));
    let origin =
        Origin::new(move |request| if request.target() == "/" { cached("page") } else { body.clone() });
    let rig = Rig::configured("cache = { memory = '16MiB', visitor_memory = '4MiB' }", "", origin);
    (0..120).for_each(|number| _ = rig.get(&format!("/{number}")));
    let arrive = |_| {
        let mut client = Http2::connect(rig.address(), 65_535);
        client.request("GET", "/", &[]);
        client.finish(1);
        client
    };
    let mut oldest: Vec<_> = (0..40).map(arrive).collect();
    rig.until_stat("/idle_connections", 40);
    let _newer: Vec<_> = (0..300).map(arrive).collect();
    assert!(oldest.iter_mut().all(Http2::is_told_to_go_away));
    let figures = ["objects", "connections_refused", "clients_dropped"];
    assert_eq!(figures.map(|name| rig.figure(name)), [121, 0, 0]);
}

#[test]
fn an_http2_connection_is_idle_once_its_last_stream_is_reset() {
    let gate = Gate::new();
    let slow = ok("late").after(&gate);
    let origin = Origin::new(move |request| match request.target() {
        "/slow" => slow.clone(),
        "/small" => cached(pattern(1000)),
        "/large" => cached(pattern(1 << 20)),
        _ => ok(pattern(1 << 20)),
    });
    // A connection that seems to be working is looked at only eight times in that timeout.
    let rig = Rig::configured("limits.write_timeout = '1h'", "", origin);
    ["/small", "/large"].iter().for_each(|path| _ = rig.get(path));
    for path in ["/slow", "/small", "/large", "/passed"] {
        rig.until_stat("/connections", 0);
        let mut client = Http2::connect(rig.address(), 10);
        let stream = client.request("GET", path, &[]);
        if path == "/slow" {
            gate.expect(1);
        } else {
            assert_eq!(client.heads(1), 1);
        }
        client.cancel(stream);
        until(&format!("the client of {path} is idle"), || rig.figure("idle_connections") == 1);
    }
}

#[test]
fn an_http2_connection_that_times_out_is_sent_goaway() {
    let rig = rig("server.idle_timeout = '300ms'");
    let mut client = Http2::connect(rig.address(), 65_535);
    client.request("GET", "/", &[]);
    client.finish(1);
    assert!(client.is_told_to_go_away());
    assert_eq!(client.event(), Event::Closed);
}

#[test]
fn a_tunnel_whose_client_does_not_read_is_counted_and_loses_no_byte() {
    let origin = Origin::new(|_| status(101).with("connection: upgrade\nupgrade: websocket").then_echo());
    let rig = Rig::configured("", "", origin);
    let mut socket = std::net::TcpStream::connect(rig.address()).unwrap();
    let mut sender = socket.try_clone().unwrap();
    let head = rig.request("/").with("connection: upgrade").with("upgrade: websocket").bytes();
    std::io::Write::write_all(&mut socket, &head).unwrap();
    let mut tunnel = Connection(std::io::BufReader::new(Box::new(socket))).whole_reply().connection.unwrap();
    until("it holds no buffer", || rig.figure("visitor_memory_bytes") < 16 << 10);
    let sending = std::thread::spawn(move || {
        std::io::Write::write_all(&mut sender, &pattern(16 << 20)).unwrap();
        sender.shutdown(std::net::Shutdown::Write).unwrap();
    });
    until("what is unsent is counted", || rig.figure("visitor_memory_bytes") > 64 << 10);
    let mut echoed = vec![];
    std::io::Read::read_to_end(&mut tunnel.0, &mut echoed).unwrap();
    assert!(echoed == pattern(16 << 20));
    sending.join().unwrap();
    until("its room is given back", || rig.figure("visitor_memory_bytes") == 0);
}
