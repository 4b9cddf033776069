//! Unix sockets, the PROXY protocol and HTTP/2 to the origin.

use std::convert::Infallible;
use std::io::{BufReader, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http_body::Frame;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::support::*;

const PROXIED: &str = "server.proxy_protocol = true\nserver.trusted_proxies = '127.0.0.1'";

#[test]
fn a_visitor_and_an_origin_may_both_be_on_unix_sockets() {
    let (folder, file) = (tempfile::tempdir().unwrap(), pattern(300_000));
    let [front, back] = ["edge.sock", "app.sock"].map(|name| folder.path().join(name));
    // An earlier run has left its file.
    drop(UnixListener::bind(&front).unwrap());
    let top = format!("server.listen = ['127.0.0.1:0', 'unix:{}']", front.display());
    let rig =
        Rig::configured(&top, &format!("origins = 'unix://{}'", back.display()), Origin::new(|_| ok("")));
    assert_eq!(rig.request("/").by_socket(&front).detail(), "origin-unreachable");

    let (app, body) = (UnixListener::bind(&back).unwrap(), file.clone());
    let serving = std::thread::spawn(move || {
        [0, 1].map(|_| {
            let mut stream = BufReader::new(app.accept().unwrap().0);
            let request = Message::read_head(&mut stream).unwrap();
            let head = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncache-control: max-age=9\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            stream.get_mut().write_all(&[head.as_bytes(), &body].concat()).unwrap();
            format!("{} {} {}", request.target(), request.header("host"), request.header("x-forwarded-for"))
        })
    });
    assert_eq!([rig.request("/").by_socket(&front).cache(), rig.get("/b").cache()], ["MISS", "MISS"]);
    assert_eq!(serving.join().unwrap(), ["/ site.test 127.0.0.1", "/b site.test 127.0.0.1"]);
    // It becomes hot enough to be sent by `sendfile`.
    assert!((0..200).all(|_| rig.request("/").by_socket(&front).body == file));

    let start = |path: &std::path::Path| {
        let text =
            Rig::toml(&format!("server.listen = 'unix:{}'", path.display()), "").replace("ORIGIN", "a:1");
        block_on(selvedge::Edge::start(selvedge::Config::from_toml(&text).unwrap())).unwrap_err().to_string()
    };
    assert!(start(&front).contains("stop the program"));
    std::fs::write(folder.path().join("notes"), "mine").unwrap();
    assert!(start(&folder.path().join("notes")).contains("a file that is no socket"));
}

#[test]
fn a_trusted_proxy_names_the_client_in_either_version() {
    let origin = Origin::new(|request| ok(request.header("x-forwarded-for")));
    let rig = Rig::configured(PROXIED, "deny = '10.6.6.6'", origin);
    let version_2 = |command: u8, family: u8, rest: &[u8]| {
        [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
    };
    let addresses = [10, 0, 0, 2, 10, 0, 0, 9, 0, 1, 0, 80];
    let request = rig.request("/").with("x-forwarded-for: 10.1.1.1").bytes();
    for (header, expected) in [
        (b"PROXY TCP4 10.0.0.1 10.0.0.9 1 80\r\n".to_vec(), "10.0.0.1"),
        (b"PROXY TCP6 2001:db8::1 ::1 1 80\r\n".to_vec(), "2001:db8::1"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "10.1.1.1, 127.0.0.1"),
        (version_2(0x21, 0x11, &addresses), "10.0.0.2"),
        (version_2(0x21, 0x11, &[&addresses[..], &[4, 0, 2, 0, 0]].concat()), "10.0.0.2"),
        (version_2(0x20, 0, &[]), "10.1.1.1, 127.0.0.1"),
    ] {
        assert_eq!(
            Connection::raw(rig.address(), [&header[..], &request].concat()).whole_reply().text(),
            expected
        );
        let socket = std::net::TcpStream::connect(rig.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut in_pieces = Connection(BufReader::new(Box::new(socket)));
        header.chunks(3).chain([&request[..]]).for_each(|piece| in_pieces.write(piece));
        assert_eq!(in_pieces.whole_reply().text(), expected);
    }
    let denied = [&b"PROXY TCP4 10.6.6.6 10.0.0.9 1 80\r\n"[..], &request].concat();
    assert_eq!(Connection::raw(rig.address(), denied).whole_reply().status, 403);
    for bad in [request.clone(), b"PROXY TCP4 a b c d\r\n".to_vec(), version_2(0x21, 0x11, &[0; 9000])] {
        assert_eq!(Connection::raw(rig.address(), [bad, request.clone()].concat()).drain(), 0);
    }
    assert_eq!(rig.stats()["requests"], 13, "the admin port takes no header");
}

#[test]
fn a_stranger_is_served_without_a_proxy_header_and_refused_with_one() {
    let origin = Origin::new(|request| ok(request.header("x-forwarded-for")));
    let rig = Rig::configured(&PROXIED.replace("127.0.0.1", "10.0.0.0/8"), "", origin);
    assert_eq!(rig.get("/").text(), "127.0.0.1");
    let claim = [&b"PROXY TCP4 10.0.0.1 10.0.0.9 1 80\r\n"[..], &rig.request("/").bytes()].concat();
    assert_eq!((Connection::raw(rig.address(), claim).whole_reply().status, rig.origin.count()), (400, 1));
}

type Answer = http::Response<BoxBody<Bytes, std::io::Error>>;

/// An origin that speaks only HTTP/2, and counts its connections.
struct Http2Origin {
    address: SocketAddr,
    connections: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
}

impl Http2Origin {
    fn new<F: Future<Output = Answer> + Send + 'static>(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(http::Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, connections) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
        let counted = connections.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                counted.fetch_add(1, SeqCst);
                let (answer, server) =
                    (answer.clone(), hyper::server::conn::http2::Builder::new(TokioExecutor::new()));
                let service = hyper::service::service_fn(move |request| {
                    futures_util::FutureExt::map(answer(request), Ok::<_, Infallible>)
                });
                match tls.clone().map(tokio_rustls::TlsAcceptor::from) {
                    None => drop(tokio::spawn(server.serve_connection(TokioIo::new(socket), service))),
                    Some(tls) => {
                        let stream = TokioIo::new(tls.accept(socket).await.unwrap());
                        tokio::spawn(server.serve_connection(stream, service));
                    }
                }
            }
        });
        Self { address, connections, _runtime: runtime }
    }

    fn edge(&self, scheme: &str, more: &str) -> Rig {
        let site =
            format!("origins = '{scheme}://localhost:{}'\norigin_http2 = true\n{more}", self.address.port());
        Rig::configured("server.threads = 1", &site, Origin::new(|_| ok("")))
    }
}

fn page(text: String) -> Answer {
    let page = http::Response::builder().header("cache-control", "max-age=60").header("etag", "\"1\"");
    page.body(Full::from(text).map_err(|never| match never {}).boxed()).unwrap()
}

#[test]
fn misses_at_once_share_one_connection_to_an_http2_origin() {
    let all_there = Arc::new(tokio::sync::Barrier::new(20));
    let origin = Http2Origin::new(None, move |request: http::Request<Incoming>| {
        let all_there = all_there.clone();
        async move {
            if request.uri().path().starts_with("/at-once") {
                all_there.wait().await;
            }
            let url = request.uri().to_string();
            page(format!("{url} {}", request.into_body().collect().await.unwrap().to_bytes().len()))
        }
    });
    let rig =
        origin.edge("http", "origin_idle_timeout = '5m'\n[[site.rule]]\npath = '/passed'\nbypass = true");
    let replies = all_at_once((0..20).map(|number| rig.request(&format!("/at-once/{number}"))))();
    for (number, reply) in replies.iter().enumerate() {
        assert_eq!(reply.summary(), format!("MISS http://site.test/at-once/{number} 0"));
    }
    assert_eq!(rig.get("/at-once/3").cache(), "HIT");
    assert_eq!(
        rig.request("POST /form").body(pattern(2 << 20)).send().text(),
        "http://site.test/form 2097152"
    );
    assert_eq!(rig.get("HEAD /passed").header("content-length"), "25");
    assert_eq!(origin.connections.load(SeqCst), 1);
}

#[test]
fn over_tls_the_origin_chooses_the_version() {
    let authority = Authority::new();
    let mut offering = (*authority.server("localhost")).clone();
    offering.alpn_protocols = vec![b"h2".to_vec()];
    let trust = format!("origin_ca = {:?}", authority.path("ca.pem"));
    let new = Http2Origin::new(Some(Arc::new(offering)), async |request: http::Request<Incoming>| {
        page(request.uri().to_string())
    });
    assert_eq!(new.edge("https", &trust).get("/a").text(), "https://site.test/a");

    let old = Origin::with_tls(authority.server("localhost"), |_| ok("old"));
    let site = format!("origins = 'https://localhost:{}'\norigin_http2 = true\n{trust}", old.address.port());
    let rig = Rig::configured("server.threads = 1", &site, old);
    assert_eq!([rig.get("/a").text(), rig.get("/b").text()], ["old", "old"]);
}

#[test]
fn a_stream_that_the_origin_resets_is_not_stored_as_a_whole_page() {
    let origin = Http2Origin::new(None, async |_| {
        let frames = [Ok(Frame::data(Bytes::from("half"))), Err(std::io::Error::other("crashed"))];
        page(String::new()).map(|_| StreamBody::new(futures_util::stream::iter(frames)).boxed())
    });
    let rig = origin.edge("http", "");
    assert!(rig.request("/").try_send().ok().is_none_or(|reply| reply.status == 502));
    rig.settle();
    assert_eq!(rig.stats()["objects"], 0);
}

#[test]
fn trailers_pass_even_after_a_stated_length() {
    let origin = Http2Origin::new(None, async |request: http::Request<Incoming>| {
        let trailers =
            http::HeaderMap::from_iter([("grpc-status".parse().unwrap(), request.headers()["te"].clone())]);
        let frames = [Ok(Frame::data(Bytes::from("reply"))), Ok(Frame::trailers(trailers))];
        let body = StreamBody::new(futures_util::stream::iter(frames)).boxed();
        http::Response::builder().header("content-length", 5).body(body).unwrap()
    });
    let rig = origin.edge("http", "");
    let trailers = block_on(async {
        let socket = TokioIo::new(tokio::net::TcpStream::connect(rig.address()).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        let call =
            http::Request::post("http://site.test/a").header("te", "trailers").body(Full::<Bytes>::from("a"));
        sender.send_request(call.unwrap()).await.unwrap().collect().await.unwrap().trailers().cloned()
    });
    assert_eq!(trailers.unwrap()["grpc-status"], "trailers");
}

#[test]
fn trailers_pass_both_ways_over_http3() {
    let origin = Http2Origin::new(None, async |request: http::Request<Incoming>| {
        let trailers = request.into_body().collect().await.unwrap().trailers().cloned().unwrap();
        let frames = [Ok(Frame::data(Bytes::from("reply"))), Ok(Frame::trailers(trailers))];
        http::Response::new(StreamBody::new(futures_util::stream::iter(frames)).boxed())
    });
    let (authority, site) =
        (Authority::new(), format!("origins = '{}'\norigin_http2 = true", origin.address));
    let rig = Rig::configured(
        &format!("{}\ntls.http3 = true", authority.edge_settings()),
        &site,
        Origin::new(|_| ok("")),
    );
    let client = Http3::connect(rig.edge.tls_addresses()[0], &authority);
    let call = [h3_head("POST /a", "te: trailers"), h3_frame(0, b"a"), h3_fields("age: 0")];
    // QPACK's static table has that field at index 2.
    let expected = [h3_frame(0, b"reply"), h3_frame(1, b"\0\0\xc2")].concat();
    assert!(client.raw(&call.concat()).end().read().unwrap().ends_with(&expected));
}

/// Counts the calls to `/silent` as they begin, and as the origin is made to drop them.
fn origin_of_silent_calls() -> (Http2Origin, Arc<[AtomicUsize; 2]>) {
    struct Dropped(Arc<[AtomicUsize; 2]>);
    impl Drop for Dropped {
        fn drop(&mut self) {
            self.0[1].fetch_add(1, SeqCst);
        }
    }
    let counts = Arc::<[AtomicUsize; 2]>::default();
    let counted = counts.clone();
    let origin = Http2Origin::new(None, move |request: http::Request<Incoming>| {
        let counted = counted.clone();
        async move {
            if request.uri().path() == "/silent" {
                counted[0].fetch_add(1, SeqCst);
                let _dropped = Dropped(counted);
                std::future::pending::<()>().await;
            }
            page("answer".into())
        }
    });
    (origin, counts)
}

#[test]
fn grpc_streams_with_no_first_message_do_not_open_the_breaker() {
    for kind in ["grpc", "grpc-web+proto", "grpc-web-text"] {
        let (origin, _) = origin_of_silent_calls();
        let rig = origin.edge("http", "[[site.rule]]\npath = '/silent'\norigin_timeout = '200ms'");
        let call = |line| rig.request(line).with(&format!("content-type: application/{kind}")).body("ask");
        let replies = all_at_once((0..6).map(|_| call("POST /silent")))();
        assert!(replies.iter().all(|reply| reply.detail() == "origin-timeout"));
        assert_eq!(call("POST /other").send().text(), "answer", "{kind}");
        assert_eq!(rig.stats()["origins"][0]["state"], "up");
    }
}

#[test]
fn cancelled_grpc_calls_end_at_the_origin_and_hold_no_slot() {
    for (kind, has_whole_request) in [("grpc", true), ("grpc", false), ("grpc-web", true)] {
        let (origin, counts) = origin_of_silent_calls();
        let rig = origin.edge("http", "origin_timeout = '10m'");
        let mut client = Http2::connect(rig.address(), 1 << 16);
        for calls in (10..=260).step_by(10) {
            let content_type = format!("application/{kind}");
            let streams =
                [(); 10].map(|()| client.request("POST", "/silent", &[("content-type", &content_type)]));
            if has_whole_request {
                streams.iter().for_each(|stream| client.end(*stream));
            }
            until("the origin has the calls", || counts[0].load(SeqCst) == calls);
            streams.iter().for_each(|stream| client.cancel(*stream));
            until("the origin has dropped them", || counts[1].load(SeqCst) == calls);
        }
        rig.until_stat("/sites/0/fetches", 0);
        rig.until_stat("/sites/0/transfers", 0);
        assert_eq!(rig.stats()["origin_errors"], 0);
        assert_eq!(rig.request("POST /other").send().text(), "answer");
    }
}
