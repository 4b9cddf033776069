//! Thousands of honest visitors are all served on default settings, and past a limit the right ones give way.

use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use socket2::{Domain, Socket, Type};

use crate::support::*;

const KIB: usize = 1 << 10;

/// One large crowd at a time has this process's open files.
pub struct Crowd {
    pub size: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Crowd {
    /// It is smaller than `wanted` only where the limit on open files allows no more.
    pub fn of(wanted: usize) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let files = rlimit::increase_nofile_limit(u64::MAX).unwrap() as usize;
        let size = wanted.min(if wanted > 5000 { files / 2 } else { files / 4 });
        Self { size, _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// With a small buffer, since loopback's would swallow a whole download.
pub fn slow_reader(request: &Request) -> Connection {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4 * KIB).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&request.address.into()).unwrap();
    (&socket).write_all(&request.bytes()).unwrap();
    Connection(BufReader::new(Box::new(socket)))
}

/// How many were refused, dropped or asked to leave.
pub fn turned_away(edge: &impl EdgeApi) -> usize {
    let stats = edge.stats();
    let figures =
        ["connections_refused", "clients_dropped", "idle_connections_closed"].map(|name| &stats[name]);
    let overloaded = stats["reasons"]["overloaded"].as_u64().unwrap_or(0);
    (figures.iter().map(|figure| figure.as_u64().unwrap()).sum::<u64>() + overloaded) as usize
}

fn site() -> Origin {
    let large = cached(pattern(250_000));
    Origin::new(move |request| match request.target() {
        "/socket" => status(101).with("connection: upgrade\nupgrade: websocket").then_echo(),
        "/events" => ok("first").chunked().with("content-type: text/event-stream").then_echo(),
        target if target.starts_with("/large") => large.clone(),
        _ => cached("page"),
    })
}

fn upgrade(address: SocketAddr) -> Request {
    Request::new(address, "/socket").with("connection: upgrade").with("upgrade: websocket")
}

pub fn ask_again(edge: &impl EdgeApi, mut connection: Connection) -> Reply {
    connection.write(edge.request("/").bytes());
    connection.whole_reply()
}

#[test]
fn idle_websockets_over_tls_hold_little_and_keep_nobody_out() {
    let crowd = Crowd::of(2200);
    let (origin, authority) = (site(), Authority::new());
    let edge = Binary::configured(&authority.edge_settings(), "", &origin);
    edge.get("/");
    let request = upgrade(edge.tls_address()).over(authority.client());
    let mut tunnels: Vec<_> = (0..crowd.size).map(|_| request.send().connection.unwrap()).collect();
    assert_eq!([edge.get("/").summary(), edge.get("/new").summary()], ["HIT page", "MISS page"]);
    tunnels.iter_mut().for_each(Connection::assert_echoes);
    assert_eq!(turned_away(&edge), 0);
    assert!(edge.figure("visitor_memory_bytes") < crowd.size * 32 * KIB, "{}", edge.stats());
}

#[test]
fn past_any_limit_only_new_streams_are_refused() {
    let _crowd = Crowd::of(0);
    let origin = site();
    let small = "cache = { memory = '4MiB', visitor_memory = '2MiB' }";
    for (edge, path, limit) in [
        (Binary::configured(small, "", &origin), "/socket", "`cache.visitor_memory`"),
        (Binary::configured(small, "", &origin), "/events", "`cache.visitor_memory`"),
        (Binary::configured("limits.connections = 40", "", &origin), "/socket", "`limits.connections`"),
        (Binary::with_descriptors(256, "", &origin), "/socket", "the limit on open files"),
        (Binary::with_descriptors(256, "", &origin), "/events", "the limit on open files"),
    ] {
        edge.get("/large");
        let request = if path == "/socket" { upgrade(edge.address()) } else { edge.request(path) };
        let replies = std::iter::repeat_with(|| request.open()).take(500);
        let open: Vec<_> = replies.take_while(|reply| reply.status != 503).collect();
        assert!((25..500).contains(&open.len()), "{path}, {limit}: {}", open.len());
        assert_eq!(request.open().detail(), "overloaded");
        assert_eq!(edge.process.after("they have their whole share of "), limit);
        assert_eq!([edge.get("/large").cache(), edge.get("/new").summary()], ["HIT", "MISS page"]);
        for reply in open.into_iter().filter(|reply| reply.status == 101) {
            reply.connection.unwrap().assert_echoes();
        }
        until("there is room again", || request.open().status != 503 || path == "/events");
    }
}

#[test]
fn idle_http2_connections_are_all_kept_while_others_arrive() {
    let crowd = Crowd::of(1900);
    let (origin, authority) = (site(), Authority::new());
    let edge = Binary::configured(&authority.edge_settings(), "", &origin);
    let (address, tls) = (edge.tls_address(), authority.client());
    let used = |mut client: Http2| {
        client.request("GET", "/", &[]);
        client.finish(1);
        client
    };
    let arrive = |_| used(Http2::connect_over(Some(tls.clone()), address, 65_535));
    let idle: Vec<_> = (0..crowd.size + 600).map(arrive).collect();
    idle.into_iter().for_each(|client| drop(used(client)));
    assert_eq!(turned_away(&edge), 0);
}

#[test]
fn idle_connections_are_all_kept_and_take_nothing_from_the_store() {
    let crowd = Crowd::of(10_000);
    let origin = site();
    let edge = Binary::configured("", "", &origin);
    (0..900).for_each(|number| _ = edge.get(&format!("/large/{number}")));
    edge.get("/");
    let evictions = || edge.stats()["sites"][0]["evictions"].as_u64().unwrap();
    let evicted = evictions();
    assert!(evicted > 0, "the store is full");
    let idle: Vec<_> = (0..crowd.size).map(|_| edge.get("/").connection.unwrap()).collect();
    until("their buffers are given back", || edge.figure("visitor_memory_bytes") <= crowd.size * 5 * KIB);
    assert_eq!((edge.figure("connections"), evictions(), turned_away(&edge)), (crowd.size, evicted, 0));
    assert!(idle.into_iter().all(|connection| ask_again(&edge, connection).status == 200));
}

#[test]
fn slow_phones_all_finish_and_quick_visitors_are_served_meanwhile() {
    let crowd = Crowd::of(5000);
    let origin = site();
    let edge = Binary::configured("limits.write_timeout = '1h'", "", &origin);
    // Together these are more than the store holds, so many are evicted while they are read.
    let start =
        |number| slow_reader(&edge.request(&format!("/large/{}", number % 1500))).reply(false).unwrap();
    let phones: Vec<_> = (0..crowd.size).map(start).collect();
    assert!((0..50).all(|_| edge.get("/large/0").body.len() == 250_000));
    let whole = pattern(250_000);
    assert!(phones.into_iter().all(|reply| reply.finish().unwrap().body == whole));
    assert_eq!(turned_away(&edge), 0);
}

#[test]
fn slow_phones_that_read_private_pages_leave_the_origins_slots_to_others() {
    let crowd = Crowd::of(500);
    let page = ok(pattern(600_000)).with("cache-control: private");
    let origin = Origin::new(move |_| page.clone());
    let edge =
        Binary::configured("limits.write_timeout = '1h'", "max_fetches = 32\nqueue_timeout = '1h'", &origin);
    let start = |number| slow_reader(&edge.request(&format!("/{number}"))).reply(false).unwrap();
    let phones: Vec<_> = (0..crowd.size).map(start).collect();
    let whole = pattern(600_000);
    assert!(phones.into_iter().all(|reply| reply.finish().unwrap().body == whole));
    assert_eq!(turned_away(&edge), 0);
}

#[test]
fn a_rush_for_one_page_is_served_by_one_fetch() {
    let crowd = Crowd::of(8000);
    let gate = Gate::new();
    let page = cached("page").after(&gate);
    let origin = Origin::new(move |_| page.clone());
    let edge = Binary::configured("", "origin_timeout = '1h'", &origin);
    let replies = all_at_once(vec![edge.request("/"); crowd.size]);
    edge.until_stat("/waiters", crowd.size - 1);
    gate.open();
    assert!(replies().iter().all(|reply| reply.text() == "page"));
    assert_eq!(origin.count(), 1);
}
