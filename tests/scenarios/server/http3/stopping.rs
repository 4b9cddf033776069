//! A shutdown or an upgrade loses no request over HTTP/3.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::*;

/// Its download stands still half way, and its other pages hold `version`.
fn origin(gate: &Gate, version: Arc<AtomicUsize>) -> Origin {
    let download = ok(pattern(1 << 20)).pause(gate).then(pattern(1 << 20));
    Origin::new(move |request| match request.target() {
        "/download" => download.clone(),
        _ => cached(version.load(SeqCst).to_string()).with("cache-tag: page"),
    })
}

fn fixed(address: SocketAddr) -> String {
    format!("tls.listen = '{address}'")
}

fn begin_download(client: &Http3) -> Exchange {
    let mut download = client.start("/download", "");
    download.head().unwrap();
    download.read(1000).unwrap();
    download
}

fn finish_download(mut download: Exchange, gate: &Gate) {
    gate.open();
    assert!(download.read(usize::MAX).unwrap() == pattern(1 << 20).repeat(2));
}

#[test]
fn upgrades_under_load_fail_no_request_and_undo_no_purge() {
    let (gate, version, authority) = (Gate::new(), Arc::new(AtomicUsize::new(0)), Authority::new());
    let origin = origin(&gate, version.clone());
    let edge = Upgradable::configured(&settings(&authority, ""), "", &origin);
    let connect = || Http3::connect(edge.tls_address(), &authority);
    let downloader = connect();
    let download = begin_download(&downloader);
    let (purged, reads, done) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| {
            let mut client = connect();
            while !done.load(SeqCst) {
                let least = purged.load(SeqCst);
                // As a browser does, it connects again after GOAWAY, and repeats only what was not acted on.
                match client
                    .try_start("/", "")
                    .map_err(|_| REJECTED)
                    .and_then(|exchange| exchange.end().response())
                {
                    Ok(page) => {
                        assert!(str::from_utf8(page.body()).unwrap().parse::<usize>().unwrap() >= least)
                    }
                    Err(REJECTED) => client = connect(),
                    Err(broken) => panic!("{broken:?}"),
                }
                if reads.fetch_add(1, SeqCst) % 20 == 0 {
                    std::mem::replace(&mut client, connect()).close();
                }
            }
        });
        let upgraded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 1..=8 {
                let fails = round == 4;
                edge.install(fails.then_some(crate::edge::upgrading::DIES_LATE));
                assert_eq!(edge.upgrade().contains("not upgraded"), fails);
                version.store(round, SeqCst);
                edge.purge(json!({ "tags": ["page"] }));
                purged.store(round, SeqCst);
                let seen = reads.load(SeqCst);
                until("the page is read again", || reader.is_finished() || reads.load(SeqCst) > seen + 6);
            }
        }));
        done.store(true, SeqCst);
        upgraded.unwrap();
    });
    downloader.migrate();
    finish_download(download, &gate);
}

#[test]
fn a_request_that_crosses_the_goaway_is_answered_by_the_new_process() {
    let (version, authority) = (Arc::new(AtomicUsize::new(0)), Authority::new());
    let origin = origin(&Gate::new(), version.clone());
    let edge = Upgradable::configured(&settings(&authority, "limits.head_timeout = '1h'"), "", &origin);
    let (client, head) = (Http3::connect(edge.tls_address(), &authority), h3_head("/", ""));
    let late = client.raw(&head[..5]);
    assert_eq!(summary(&client.get("/", "")), "MISS 0");
    edge.upgrade();
    version.store(1, SeqCst);
    edge.purge(json!({ "tags": ["page"] }));
    until("a client that takes no notice is refused", || {
        let answer = client.raw(&h3_head("/other", "")).end().read();
        answer
            .map(|frames| assert!(frames.ends_with(b"1")))
            .map_err(|broken| assert_eq!(broken, REJECTED))
            .is_err()
    });
    assert!(late.then(&head[5..]).end().read().unwrap().ends_with(b"1"));
    assert_eq!(Request::new(edge.tls_address(), "/").over(authority.client()).send().summary(), "HIT 1");
}

/// How many requests a client sends, with no pause, before it is asked to leave.
fn requests_until_goaway(client: &Http3) -> usize {
    let mut sent = 0;
    until("the client is asked to leave", || {
        sent += 1;
        client.try_start("/", "").and_then(|exchange| exchange.end().response()).is_err()
    });
    sent
}

#[test]
fn a_client_that_never_pauses_is_asked_to_leave_at_once_if_the_new_process_has_gone() {
    let (authority, origin) = (Authority::new(), Origin::new(|_| cached("page")));
    let edge = Upgradable::configured(&settings(&authority, ""), "", &origin);
    let client = Http3::connect(edge.tls_address(), &authority);
    edge.upgrade();
    kill_process(edge.serving(), Signal::TERM).unwrap();
    until("a request fails", || {
        let answer = client.try_start("/", "").and_then(|exchange| exchange.end().response());
        !answer.is_ok_and(|page| page.status() == 200)
    });
    assert!(requests_until_goaway(&client) < 50);
}

#[test]
fn relayed_requests_leave_the_new_process_room_for_its_own_clients() {
    let (gate, authority) = (Gate::new(), Authority::new());
    let origin = origin(&gate, Arc::default());
    let edge = Upgradable::configured(&settings(&authority, "limits.connections = 24"), "", &origin);
    let client = Http3::connect(edge.tls_address(), &authority);
    edge.upgrade();
    let mut downloads: Vec<_> =
        (0..3).flat_map(|_| client.try_start("/download", "").map(Exchange::end)).collect();
    downloads.retain_mut(|download| download.head().is_ok());
    assert!(requests_until_goaway(&client) < 50);
    downloads.into_iter().for_each(|download| finish_download(download, &gate));
}

#[test]
fn a_client_that_never_pauses_is_asked_to_leave_before_the_old_process_must_end() {
    let (authority, origin) = (Authority::new(), Origin::new(|_| cached("page")));
    let edge = Upgradable::configured(&settings(&authority, "server.upgrade_timeout = '10s'"), "", &origin);
    let client = Http3::connect(edge.tls_address(), &authority);
    edge.upgrade();
    until("a client that takes no notice is refused", || {
        client.raw(&h3_head("/", "")).end().read().map_err(|broken| assert_eq!(broken, REJECTED)).is_err()
    });
}

#[test]
fn an_upgrade_turns_it_off_and_on_and_a_download_goes_on() {
    let (gate, authority) = (Gate::new(), Authority::new());
    let origin = origin(&gate, Arc::default());
    let edge = Upgradable::configured(&settings(&authority, ""), "", &origin);
    let client = Http3::connect(edge.tls_address(), &authority);
    let (mut download, file) =
        (begin_download(&client), std::fs::read_to_string(edge.path("edge.toml")).unwrap());
    std::fs::write(edge.path("edge.toml"), file.replace("http3 = true", "http3 = false")).unwrap();
    assert!(edge.upgrade().contains("serves now"));
    assert!(!Request::new(edge.tls_address(), "/").over(authority.client()).send().has("alt-svc"));
    assert!(edge.upgrade().contains("serves now"));
    download.read(1 << 20).unwrap();

    std::fs::write(edge.path("edge.toml"), file).unwrap();
    assert!(edge.upgrade().contains("serves now"));
    assert_eq!(Http3::connect(edge.tls_address(), &authority).get("/", "").body(), b"0");
    finish_download(download, &gate);
}

#[test]
fn an_old_process_outlives_its_successor_and_lets_another_start() {
    for (signal, starts_another) in [(Signal::TERM, false), (Signal::KILL, false), (Signal::KILL, true)] {
        let (gate, authority) = (Gate::new(), Authority::new());
        let origin = origin(&gate, Arc::default());
        let edge = Upgradable::configured(&settings(&authority, ""), "", &origin);
        let (address, file) = (edge.tls_address(), std::fs::read_to_string(edge.path("edge.toml")).unwrap());
        let client = Http3::connect(address, &authority);
        let download = begin_download(&client);
        edge.upgrade();
        kill_process(edge.serving(), signal).unwrap();
        let another = starts_another
            .then(|| Binary::with_file(&file.replace("tls.listen = '127.0.0.1:0'", &fixed(address))));
        if another.is_some() {
            assert_eq!(Http3::connect(address, &authority).get("/", "").body(), b"0");
        }
        finish_download(download, &gate);
    }
}

#[test]
fn after_sigterm_another_process_has_the_port_while_a_download_finishes() {
    let (gate, authority) = (Gate::new(), Authority::new());
    let origin = origin(&gate, Arc::default());
    let mut old = Binary::configured(&settings(&authority, "server.shutdown_timeout = '5m'"), "", &origin);
    let (address, file) = (old.tls_address(), std::fs::read_to_string(old.path("edge.toml")).unwrap());
    let (client, idle) = (Http3::connect(address, &authority), Http3::connect(address, &authority));
    let download = begin_download(&client);
    old.process.signal("TERM");

    let new = Binary::with_file(&file.replace("tls.listen = '127.0.0.1:0'", &fixed(address)));
    assert_eq!(Http3::connect(new.tls_address(), &authority).get("/", "").body(), b"0");
    finish_download(download, &gate);
    assert!(idle.closed().contains("256"), "{}", idle.closed());
    client.close();
    assert_eq!(old.process.exit_code(), Some(0));
}

#[test]
fn a_response_that_outlasts_the_shutdown_is_broken_off_and_its_client_is_told() {
    let (gate, authority) = (Gate::new(), Authority::new());
    let origin = origin(&gate, Arc::default());
    let mut edge =
        Binary::configured(&settings(&authority, "server.shutdown_timeout = '100ms'"), "", &origin);
    let client = Http3::connect(edge.tls_address(), &authority);
    let mut download = begin_download(&client);
    download.read(1 << 20).unwrap();
    edge.process.signal("TERM");
    assert!(download.read(usize::MAX).is_err());
    assert!(client.closed().contains("268"), "{}", client.closed());
    assert_eq!(edge.process.exit_code(), Some(0));
}
