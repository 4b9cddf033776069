//! A reload opens and closes ports. Those that come and go are on loopback addresses that no other test uses, so a
//! closed one stays closed.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};

use serde_json::{Value, json};

use crate::support::*;

fn write(edge: &Binary, origin: &Origin, top: &str) {
    std::fs::write(edge.path("edge.toml"), Rig::toml(top, "").replace("ORIGIN", &origin.url())).unwrap();
}

#[track_caller]
fn reload(edge: &Binary, origin: &Origin, top: &str) -> Value {
    write(edge, origin, top);
    let reply = edge.admin("POST /reload").send().json();
    assert_eq!(reply["needs_restart"], json!([]), "{reply}");
    reply
}

#[track_caller]
fn address(ports: &Value, what: &str) -> SocketAddr {
    let found = ports.as_array().unwrap().iter().find_map(|port| port.as_str()?.split_once(what));
    found.unwrap_or_else(|| panic!("no {what} in {ports}")).1.parse().unwrap()
}

fn until_refused(address: SocketAddr) {
    until("the port is closed", || TcpStream::connect(address).is_err());
}

#[test]
fn ports_of_every_kind_open_and_close_and_a_response_on_a_closed_one_finishes() {
    let (authority, gate) = (Authority::new(), Gate::new());
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "", &origin);
    edge.get("/");
    let more = format!(
        "server.listen = ['127.0.0.1:0', '127.33.0.1:0', 'unix:edge.sock']
        compat = [{{ dialect = 'varnish', listen = '127.33.0.1:0', allow = '127.0.0.0/8' }}]\n{}",
        authority.edge_settings().replace("127.0.0.1", "127.33.0.1")
    );
    write(&edge, &origin, &more);
    assert_eq!(edge.admin("GET /reload").send().json()["opened"], json!([]));
    let opened = &reload(&edge, &origin, &more)["opened"];
    let [plain, tls, compat] =
        ["listening on http://", "https://", "compat port on http://"].map(|what| address(opened, what));
    assert_eq!(Request::new(plain, "/").send().summary(), "HIT page");
    assert_eq!(Request::new(tls, "/").over(authority.client()).send().text(), "page");
    assert_eq!(edge.request("/").by_socket(&edge.path("edge.sock")).summary(), "HIT page");
    assert_eq!(Request::new(compat, "PURGE /").send().status, 200);
    assert_eq!(edge.get("/").cache(), "MISS");

    let redirected = reload(&edge, &origin, &format!("{more}\ntls.redirect_http = true"));
    assert_eq!([&redirected["opened"], &redirected["closed"]], [&json!([]); 2]);
    assert_eq!(
        edge.get_with("/", "host: site.test:8080").header("location"),
        format!("https://site.test:{}/", tls.port())
    );

    origin.answer(cached("late").after(&gate));
    let under_way = Request::new(tls, "/late").over(authority.client()).spawn();
    gate.expect(1);
    assert_eq!(&reload(&edge, &origin, "")["closed"], opened);
    [plain, tls, compat].into_iter().for_each(until_refused);
    gate.open();
    assert_eq!(under_way.join().unwrap().text(), "late");
    assert_eq!(edge.get("/").summary(), "HIT page");
}

#[test]
fn a_port_that_is_taken_fails_the_whole_reload() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "", &origin);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let top = format!("server.listen = '{}'\nlimits.url_length = 16", taken.local_addr().unwrap());
    write(&edge, &origin, &top);
    let refusal = edge.admin("POST /reload").send();
    assert!(refusal.status == 400 && refusal.text().contains("stop the program that has the port"));
    assert_eq!(edge.get("/a-path-of-more-than-16-bytes").status, 200);

    let compat = |listen| format!("{{ dialect = 'varnish', listen = '{listen}', token = 'a' }}");
    let admin = edge.admin_address().to_string();
    for (top, cause) in [
        (format!("admin.listen = '{admin}'\ncompat = [{}]", compat(&*admin)), "has the same port"),
        (format!("compat = [{}, {}]", compat("127.0.0.1:1"), compat(":1")), "has this port as 127.0.0.1:1"),
    ] {
        write(&edge, &origin, &top);
        let refusal = edge.admin("POST /reload").send().text();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_port_moves_from_loopback_to_every_address_and_back_and_nobody_else_can_have_it() {
    let (origin, authority) = (Origin::new(|_| cached("page")), Authority::new());
    let edge = Binary::configured(&format!("{}\ntls.http3 = true", authority.edge_settings()), "", &origin);
    let ports = [edge.address().port(), edge.tls_address().port()];
    let other = |port| SocketAddr::from(([127, 33, 0, 2], port));
    let settings = |ip: &str| {
        let tls = authority.edge_settings().replace("127.0.0.1:0", &format!("{ip}:{}", ports[1]));
        format!("server.listen = '{ip}:{}'\n{tls}\ntls.http3 = true", ports[0])
    };
    // Until the old UDP socket has closed, it gets the datagrams for its address, and refuses new connections.
    let until_http3_answers = || {
        let connect = || Http3::with_window(edge.tls_address(), &authority, 100_000);
        until("HTTP/3 answers", || connect().is_ok_and(|client| client.get("/", "").status() == 200));
    };
    reload(&edge, &origin, &settings("0.0.0.0"));
    assert_eq!(Request::new(other(ports[0]), "/").send().status, 200);
    assert_eq!(Request::new(other(ports[1]), "/").over(authority.client()).send().status, 200);
    until_http3_answers();
    let sharer = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    sharer.set_reuse_address(true).unwrap();
    assert!(sharer.bind(&other(ports[0]).into()).is_err());

    reload(&edge, &origin, &settings("127.0.0.1"));
    until_refused(other(ports[0]));
    assert_eq!(edge.get("/").status, 200);
    until_http3_answers();
}

#[test]
fn http3_is_turned_on_and_off_and_a_response_under_way_finishes() {
    let (authority, gate) = (Authority::new(), Gate::new());
    let origin = Origin::new(|_| cached("page"));
    let off = authority.edge_settings().replace("127.0.0.1", "127.33.0.3");
    let on = format!("{off}\ntls.http3 = true");
    let edge = Binary::configured(&off, "", &origin);
    let address = edge.tls_address();
    let is_announced = || Request::new(address, "/").over(authority.client()).send().has("alt-svc");
    reload(&edge, &origin, &on);
    assert!(is_announced());
    let client = Http3::connect(address, &authority);
    origin.answer(cached("late").after(&gate));
    let under_way = client.start("/late", "").end();
    gate.expect(1);

    reload(&edge, &origin, &off);
    assert!(!is_announced() && Http3::with_window(address, &authority, 1000).is_err());
    gate.open();
    assert_eq!(under_way.response().unwrap().body(), b"late");
    client.close();
    until("the UDP port is free", || UdpSocket::bind(address).is_ok());
    reload(&edge, &origin, &on);
    assert_eq!(Http3::connect(address, &authority).get("/", "").status(), 200);
}

#[test]
fn a_connection_to_a_closed_admin_port_does_not_outlive_its_token() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Binary::configured("", "", &origin);
    let without_token = Request::new(edge.admin_address(), "/stats").with("host: localhost");
    let mut connection = without_token.send().connection.unwrap();
    let moved = address(
        &reload(&edge, &origin, "admin.listen = '127.33.0.4:0'\nNO_TOKEN")["opened"],
        "admin API on http://",
    );
    assert_eq!(Request::new(moved, "/stats").with("host: localhost").send().status, 200);
    connection.write(without_token.bytes());
    assert_eq!(connection.whole_reply().status, 503);
}

#[test]
fn a_port_that_a_reload_has_opened_is_handed_on_in_an_upgrade() {
    let origin = Origin::new(|_| cached("page"));
    let edge = Upgradable::configured("", "", &origin);
    let opened = address(
        &reload(&edge, &origin, "server.listen = ['127.0.0.1:0', '127.33.0.5:0']")["opened"],
        "http://",
    );
    assert!(edge.upgrade().contains("serves now"));
    assert_eq!(Request::new(opened, "/").send().text(), "page");
    reload(&edge, &origin, "");
    until_refused(opened);
}
