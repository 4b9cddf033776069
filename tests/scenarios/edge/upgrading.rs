//! SIGUSR2 and SIGTERM: one process takes over from another.

use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use crate::deliver::bodies;
use crate::support::*;

const DISK: &str = "disk = { path = 'cache', size = '64MiB' }";
/// It says that it is ready for the disk, waits until the old process has let go of that, and dies.
pub const DIES_LATE: &str =
    r#"printf '"Prepared"' >&0; until dd count=1 2>/dev/null | grep -q Released; do :; done; exit 3"#;
const DIES_EARLY: &str = "exit 7";

/// Sends a request on a connection that is already open.
fn again(reply: Reply, request: &Request) -> Reply {
    let mut connection = reply.connection.unwrap();
    connection.write(request.bytes());
    connection.whole_reply()
}

/// Repeats a request as a client with a connection pool does, and never retries.
struct KeepAlive(Option<Reply>);

impl KeepAlive {
    fn send(&mut self, request: &Request) -> &Reply {
        let open = self.0.take().filter(|last| last.header("connection") != "close");
        let reply = self.0.insert(open.map_or_else(|| request.send(), |last| again(last, request)));
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply
    }
}

/// Runs `upgrades` while clients read a page, another purges it, and a download stands still.
fn under_load(top: &str, upgrades: impl FnOnce(&Upgradable)) {
    let (version, gate, file) = (Arc::new(AtomicUsize::new(0)), Gate::new(), pattern(1 << 20));
    let (current, download) = (version.clone(), ok(&file).pause(&gate).then(&file));
    let origin = Origin::new(move |request| match request.target() {
        "/download" => download.clone(),
        _ => ok(current.load(SeqCst).to_string()).with("cache-control: max-age=600\ncache-tag: page"),
    });
    let authority = Authority::new();
    let edge = Upgradable::configured(&format!("{top}\n{}", authority.edge_settings()), "", &origin);
    let mut download = edge.request("/download").open();
    download.read_at_least(1000);
    let (purged, reads, done) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let secure = Request::new(edge.tls_address(), "/").over(authority.client());
    std::thread::scope(|threads| {
        for request in [edge.request("/"), edge.request("/").with("connection: close"), secure] {
            let (purged, reads, done) = (&purged, &reads, &done);
            threads.spawn(move || {
                let mut client = KeepAlive(None);
                while !done.load(SeqCst) {
                    let least = purged.load(SeqCst);
                    assert!(
                        client.send(&request).text().parse::<usize>().unwrap() >= least,
                        "a purged page was read"
                    );
                    reads.fetch_add(1, SeqCst);
                }
            });
        }
        threads.spawn(|| {
            let (mut client, purge) =
                (KeepAlive(None), edge.admin("POST /purge").body(r#"{"tags": ["page"]}"#));
            while !done.load(SeqCst) {
                let changed = version.fetch_add(1, SeqCst) + 1;
                client.send(&purge);
                purged.store(changed, SeqCst);
                let seen = reads.load(SeqCst);
                until("the page is read again", || done.load(SeqCst) || reads.load(SeqCst) > seen + 6);
            }
        });
        let upgraded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            until("the load is running", || purged.load(SeqCst) > 1);
            upgrades(&edge);
            let so_far = purged.load(SeqCst);
            until("purges go on", || purged.load(SeqCst) > so_far + 1);
        }));
        done.store(true, SeqCst);
        upgraded.unwrap();
    });
    gate.open();
    assert!(download.finish().unwrap().body == [&file[..], &file].concat());
}

#[test]
fn twenty_upgrades_under_load_fail_no_request_and_undo_no_purge() {
    for top in [DISK, ""] {
        under_load(top, |edge| {
            let mut processes = std::collections::HashSet::from([edge.serving()]);
            for _ in 0..20 {
                let said = edge.upgrade();
                assert!(said.contains("serves now") && processes.insert(edge.serving()), "{said}");
            }
        });
    }
}

#[test]
fn under_load_an_upgrade_that_fails_changes_nothing_and_says_why() {
    under_load(DISK, |edge| {
        let (first, file) = (edge.serving(), edge.path("edge.toml"));
        let fails = |why: &str| {
            let said = edge.upgrade();
            assert!(said.contains("not upgraded") && said.contains(why), "{said}");
            assert_eq!(edge.serving(), first);
        };
        for (script, why) in
            [(DIES_EARLY, "status: 7"), ("kill -SEGV $$", "signal: 11"), (DIES_LATE, "status: 3")]
        {
            edge.install(Some(script));
            fails(why);
        }
        std::fs::remove_file(edge.path("selvedge")).unwrap();
        fails("cannot start ./selvedge: No such file");
        edge.install(None);
        let good = std::fs::read_to_string(&file).unwrap();
        for (bad, why) in [
            (format!("{good}ttl = 'soon'"), "`site.ttl`: \"soon\" is not a duration"),
            (good.replace("'cache'", "'edge.toml/cache'"), "cannot use the cache folder"),
            (
                good.replace("server.listen = '127.0.0.1:0'", "server.listen = 'unix:gone/a'"),
                "cannot listen on unix:gone/a",
            ),
        ] {
            std::fs::write(&file, bad).unwrap();
            fails(why);
        }
        std::fs::write(&file, good).unwrap();
        assert!(edge.upgrade().contains("serves now"));
    });
}

#[test]
fn the_disk_stays_warm_new_settings_apply_and_the_old_process_exits() {
    let origin = Origin::new(|_| cached("page"));
    let mut edge = Upgradable::configured(DISK, "", &origin);
    edge.get("/");
    edge.until_stat("/disk/writes", 1);
    let text = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    let text =
        text.replace("server.listen = '127.0.0.1:0'", "server.listen = ['127.0.0.1:0', 'unix:new.sock']");
    std::fs::write(edge.path("edge.toml"), text).unwrap();
    edge.upgrade();
    assert_eq!(edge.get("/").summary(), "HIT page");
    assert_eq!(edge.request("/").by_socket(&edge.path("new.sock")).summary(), "HIT page");
    until("the old process has exited", || edge.0.process.child.try_wait().unwrap().is_some());
    assert_eq!((edge.0.process.exit_code(), edge.get("/").status), (Some(0), 200));
}

#[test]
fn a_request_on_an_old_connection_is_answered_by_the_newest_process_as_its_own() {
    let authority = Authority::new();
    let origin = Origin::new(|request| match request.header("upgrade").as_str() {
        "" => cached(format!("{} {}", request.header("x-forwarded-proto"), request.text())),
        _ => status(101).with("connection: upgrade\nupgrade: websocket").then_echo(),
    });
    let edge = Upgradable::configured(&authority.edge_settings(), "", &origin);
    let secure = Request::new(edge.tls_address(), "/").over(authority.client());
    // A connection that has begun a request is not idle, so it is kept however slowly the test runs.
    let begin = |request: &Request| {
        let mut connection = request.send().connection.unwrap();
        connection.write("G");
        connection
    };
    let (mut reader, mut writer, mut late_tunnel) =
        (begin(&secure), begin(&edge.request("/")), begin(&edge.request("/")));
    let opening = edge.request("/").with("connection: upgrade").with("upgrade: websocket");
    let mut early_tunnel = opening.open().connection.unwrap();
    edge.upgrade();
    edge.upgrade();
    edge.purge(json!({ "all": true }));

    assert_eq!(secure.send().summary(), "MISS https ");
    reader.write(&secure.bytes()[1..]);
    let relayed = reader.whole_reply();
    assert_eq!((relayed.summary(), relayed.header("connection")), ("HIT https ".into(), "close".into()));
    assert_eq!(relayed.cache_status().matches("selvedge").count(), 1);
    writer.write("O / HTTP/1.1\r\nhost: site.test\r\nSOAPAction: a\r\ntransfer-encoding: chunked\r\n\r\n4\r\nform\r\n0\r\n\r\n");
    assert_eq!(writer.whole_reply().text(), "http form");
    late_tunnel.write(&opening.bytes()[1..]);
    let mut late_tunnel = late_tunnel.reply(false).unwrap().connection.unwrap();
    for tunnel in [&mut early_tunnel, &mut late_tunnel] {
        tunnel.assert_echoes();
    }
}

#[test]
fn a_purge_or_a_change_that_began_in_the_old_process_holds_in_the_new_one() {
    let gate = Gate::new();
    let saved = ok("saved").with("x-cache-invalidate: /listed").after(&gate);
    let origin =
        Origin::new(move |request| if request.method() == "POST" { saved.clone() } else { cached("page") });
    let edge = Upgradable::configured("", "", &origin);
    let posting = edge.request("POST /edited").spawn();
    gate.expect(1);
    let body = json!({ "urls": ["/purged"] }).to_string();
    let head = edge
        .admin("POST /purge")
        .with(&format!("content-length: {}", body.len()))
        .with("expect: 100-continue");
    let mut purging = head.open().connection.unwrap();
    edge.upgrade();

    let paths = ["/edited", "/listed", "/purged", "/other"];
    assert_eq!(paths.map(|path| edge.get(path).cache()), ["MISS"; 4]);
    purging.write(body);
    gate.open();
    assert_eq!([purging.whole_reply().status, posting.join().unwrap().status], [200; 2]);
    assert_eq!(paths.map(|path| edge.get(path).cache()), ["MISS", "MISS", "MISS", "HIT"]);
}

#[test]
fn a_repeat_that_was_waiting_runs_once_in_the_new_process() {
    for top in [DISK, ""] {
        let origin = Origin::new(|_| cached("page"));
        let hook =
            "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'a'\nall = true\nrepeat_after = '5s'";
        let edge = Upgradable::configured(top, hook, &origin);
        let delivery = edge.request("POST /.selvedge/hooks/cms").with("authorization: Bearer a").body("{}");
        assert_eq!(delivery.send().status, 200);
        edge.upgrade();
        until("a repeat has run", || edge.stats()["purges"].as_u64() >= Some(1));
        edge.purge(json!({ "all": true }));
        assert_eq!(edge.stats()["purges"], 2);
    }
}

#[test]
fn after_sigterm_another_process_has_the_ports_and_the_disk_while_a_download_finishes() {
    let (gate, (_reserved, address)) = (Gate::new(), reserve_port());
    let download = ok("first").pause(&gate).then(" second");
    let origin = Origin::new(
        move |request| if request.target() == "/download" { download.clone() } else { cached("page") },
    );
    let mut old = Binary::configured(
        &format!("{DISK}\nserver.listen = '{address}'\nserver.shutdown_timeout = '5m'"),
        "",
        &origin,
    );
    old.get("/kept");
    let download = old.request("/download").open();
    old.process.signal("TERM");

    let new = Binary::in_folder(old.folder.clone());
    assert_eq!((new.address(), new.get("/kept").cache()), (address, "HIT".into()));
    gate.open();
    assert_eq!(
        (download.finish().unwrap().text(), old.process.exit_code()),
        ("first second".into(), Some(0))
    );
}

#[test]
fn after_sigterm_a_request_that_was_on_its_way_is_answered_and_not_from_the_store() {
    let origin = Origin::new(|_| cached("page"));
    // It has a second to arrive, which a busy machine may not manage.
    until("one has arrived in time", || {
        let edge = Binary::configured("", "", &origin);
        let mut late = Connection::raw(edge.address(), "GET / HTTP/1.1\r\n");
        edge.get("/");
        edge.process.signal("TERM");
        until("the port is closed", || std::net::TcpStream::connect(edge.address()).is_err());
        std::io::Write::write_all(late.0.get_mut(), b"host: site.test\r\n\r\n").ok();
        let Ok(reply) = late.reply(false) else { return false };
        assert_eq!((reply.status, reply.cache(), reply.detail()), (200, "BYPASS".into(), "draining".into()));
        true
    });
}

#[test]
fn a_download_in_slices_goes_on_from_the_disk_after_an_upgrade() {
    let file = bodies::file_bytes(0..24 << 20);
    let origin = Origin::new(|request| bodies::file(24 << 20, request));
    let edge = Upgradable::configured(&format!("{DISK}\ncache.max_object = '2MiB'"), "", &origin);
    assert!(edge.get("/").body == file);
    edge.until_stat("/disk/writes", 25);
    origin.stop();
    let mut download = edge.request("/").open();
    download.read_at_least(1000);
    edge.upgrade();
    assert!(download.finish().unwrap().body == file);
}

#[test]
fn a_signal_during_an_upgrade_is_not_lost() {
    let origin = Origin::new(|_| ok(""));
    let begin = |script: &str| {
        let edge = Upgradable::configured("", "", &origin);
        edge.install(Some(script));
        edge.process.signal("USR2");
        edge.process.after("upgrading");
        edge
    };
    let held = begin(&format!("until [ -e go ]; do sleep 0.01; done; exec '{}' serve", binary_path()));
    held.process.signal("HUP");
    std::fs::write(held.path("go"), "").unwrap();
    held.process.after("reloaded");

    let mut hung = begin("exec sleep 600");
    hung.process.signal("TERM");
    assert_eq!(
        (hung.process.after("goes on: "), hung.0.process.exit_code()),
        ("it has been told to stop".into(), Some(0))
    );
}

#[test]
fn systemd_is_told_of_the_start_and_of_the_new_main_process() {
    let (origin, folder) =
        (Origin::new(|_| ok("a").pause(&Gate::new()).then("b")), tempfile::tempdir().unwrap());
    let (path, mut told) = (folder.path().join("notify"), [0; 100]);
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let edge = Upgradable::with_file(
        &[("NOTIFY_SOCKET", path.to_str().unwrap())],
        &Rig::toml("", "").replace("ORIGIN", &origin.url()),
    );
    for _ in 0..2 {
        let length = systemd.recv(&mut told).unwrap();
        assert_eq!(
            str::from_utf8(&told[..length]).unwrap(),
            format!("MAINPID={}\nREADY=1\n", edge.serving())
        );
        edge.upgrade();
    }
    // systemd supervises only its own children, so the new process must not be the old one's.
    let (old, _download) = (edge.serving(), edge.request("/held").open());
    edge.upgrade();
    let status = std::fs::read_to_string(format!("/proc/{}/status", edge.serving())).unwrap();
    let parent = status.split_once("PPid:").unwrap().1.split_whitespace().next().unwrap();
    assert!(
        parent != old.to_string()
            && !std::fs::read_to_string(format!("/proc/{parent}/cmdline"))
                .unwrap_or_default()
                .contains("./selvedge")
    );
    edge.install(Some(DIES_LATE));
    assert!(edge.upgrade().contains("status: 3"));
}
