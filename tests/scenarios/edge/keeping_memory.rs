//! An upgrade hands over the copies in memory.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixDatagram, UnixStream};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde_json::json;

use super::upgrading::DIES_LATE;
use crate::store::disk::files;
use crate::support::*;

const DISK: &str = "disk = { path = 'cache', size = '64MiB' }";

fn lasting(body: impl AsRef<[u8]>) -> Script {
    ok(body).with("cache-control: max-age=3600")
}

/// Each page has its own path as a tag.
fn version(text: &'static str) -> impl Fn(&Message) -> Script {
    move |request| lasting(text).with(&format!("surrogate-key: {}", &request.target()[1..]))
}

fn edit_settings(edge: &Upgradable, edit: impl FnOnce(String) -> String) {
    let file = edge.path("edge.toml");
    fs::write(&file, edit(fs::read_to_string(&file).unwrap())).unwrap();
}

#[test]
fn copies_of_every_kind_stay_hits_and_the_old_process_exits() {
    for top in ["", DISK] {
        let origin = Origin::new(|request| match request.target() {
            "/varied" => lasting(request.header("x-kind")).with("vary: x-kind\nage: 500"),
            "/large" => lasting(pattern(3 << 20)),
            "/text" => lasting("words ".repeat(2000)).with("content-type: text/plain"),
            _ => status(404).with("cache-control: max-age=3600"),
        });
        let mut edge = Upgradable::configured(top, "compress = true", &origin);
        let requests = [
            edge.request("/varied").with("x-kind: a"),
            edge.request("/varied").with("x-kind: b"),
            edge.request("/large"),
            edge.request("/missing"),
            edge.request("/text").with("accept-encoding: br"),
        ]
        .map(|request| request.with("connection: close"));
        requests.iter().for_each(|request| drop(request.send()));
        edge.settle();
        let before = requests.each_ref().map(Request::send);
        assert_eq!(before[4].header("content-encoding"), "br");
        let stored_bytes = edge.stats()["stored_bytes"].as_u64().unwrap();
        for nth in 1..=2 {
            edge.upgrade();
            assert_eq!(edge.took_over(nth), "5 of 5 copies");
            // The compressed body counts, and nobody has asked for it again.
            assert!(edge.stats()["stored_bytes"].as_u64() >= Some(stored_bytes));
        }
        for (request, before) in requests.iter().zip(before) {
            let reply = request.send();
            assert!(reply.cache() == "HIT" && reply.status == before.status && reply.body == before.body);
        }
        assert!(requests[0].send().header("age").parse::<u64>().unwrap() >= 500);
        assert_eq!((origin.count(), edge.0.process.exit_code()), (5, Some(0)));
    }
}

#[test]
fn what_is_purged_changed_or_fetched_before_or_while_copies_arrive_stays_so() {
    for top in ["", DISK] {
        let origin = Origin::new(version("old"));
        let edge = Upgradable::configured(top, "", &origin);
        let paths = ["/before", "/soft-before", "/during", "/soft-during", "/posted", "/after", "/kept"];
        paths.iter().for_each(|path| drop(edge.get(path)));
        origin.set(version("new"));
        edge.purge(json!({ "tags": ["before"] }));
        edge.purge(json!({ "tags": ["soft-before"], "soft": true }));
        let go_on = edge.upgrade_with_copies_held(|| {});
        edge.purge(json!({ "tags": ["during"] }));
        edge.purge(json!({ "tags": ["soft-during"], "soft": true }));
        edge.get("POST /posted");
        // Once the sweeper has freed this one, it would drop the marks, were it not for the copies to come.
        edge.get("/swept");
        edge.purge(json!({ "tags": ["swept"] }));
        edge.until_stat("/objects", 0);
        go_on();
        assert_eq!(edge.took_over(1), "4 of 6 copies");
        edge.purge(json!({ "tags": ["after"] }));
        for path in ["/before", "/during", "/posted", "/after"] {
            assert_eq!(edge.get(path).summary(), "MISS new", "{path}");
        }
        for path in ["/soft-before", "/soft-during"] {
            until("it is fetched again", || edge.get(path).text() == "new");
        }
        assert_eq!(edge.get("/kept").summary(), "HIT old");
        edge.until_stat("/purge_marks", 0);
    }
}

#[test]
fn a_copy_that_arrives_late_does_not_replace_a_newer_one_and_is_replaced_by_the_next() {
    let origin = Origin::new(version("old"));
    let edge = Upgradable::configured("", "", &origin);
    // Their fetches have larger numbers than the new process's first.
    _ = ["/a", "/b", "/c", "/fetched", "/refreshed"].map(|path| edge.get(path));
    let go_on = edge.upgrade_with_copies_held(|| {});
    origin.set(version("new"));
    assert_eq!(edge.get("/fetched").summary(), "MISS new");
    go_on();
    assert_eq!(edge.took_over(1), "4 of 5 copies");
    assert_eq!(edge.get("/fetched").summary(), "HIT new");
    edge.purge(json!({ "tags": ["refreshed"], "soft": true }));
    until("the refresh is stored", || edge.get("/refreshed").summary() == "HIT new");
    assert_eq!(origin.count(), 7);
}

#[test]
fn copies_pass_through_a_process_that_is_upgraded_before_they_have_arrived() {
    let origin = Origin::new(version("old"));
    let edge = Upgradable::configured("", "", &origin);
    let paths = ["/second", "/third", "/posted", "/kept"];
    _ = paths.map(|path| edge.get(path));
    origin.set(version("new"));
    let go_on = edge.upgrade_with_copies_held(|| {});
    edge.purge(json!({ "tags": ["second"] }));
    edge.get("POST /posted");
    assert!(edge.upgrade().contains("serves now"));
    edge.purge(json!({ "tags": ["third"] }));
    go_on();
    edge.took_over(2);
    assert_eq!(paths.map(|path| edge.get(path).summary()), ["MISS new", "MISS new", "MISS new", "HIT old"]);
}

#[test]
fn a_smaller_memory_takes_the_copies_that_were_in_demand() {
    let origin = Origin::new(|_| lasting(pattern(200 << 10)));
    let edge = Upgradable::configured("cache.memory = '64MiB'\ncache.max_object = '1MiB'", "", &origin);
    let paths: Vec<_> = (0..200).map(|number| format!("/{number}")).collect();
    paths.iter().for_each(|path| drop(edge.get(path)));
    edge.settle();
    edit_settings(&edge, |text| text.replace("64MiB", "16MiB"));
    let binary = binary_path();
    edge.install(Some(&format!("until [ -e go ]; do sleep 0.01; done; exec '{binary}' serve")));
    edge.process.signal("USR2");
    edge.process.after("upgrading");
    let all_hot_are_hits = || paths.iter().step_by(10).all(|path| edge.get(path).cache() == "HIT");
    assert!(all_hot_are_hits());
    fs::write(edge.path("go"), "").unwrap();
    edge.took_over(1);
    assert!(edge.stats()["objects"].as_u64() < Some(100) && all_hot_are_hits());
}

#[test]
fn new_settings_keep_the_copies_that_a_reload_would() {
    let [first, second, third] = ["first", "second", "third"].map(|text| Origin::new(version(text)));
    let edge = Upgradable::configured("", "", &first);
    edge.get("/");
    let set_origins = |nth, origins: &[&Origin], more: &str| {
        let urls: Vec<_> = origins.iter().map(|origin| origin.url()).collect();
        edit_settings(&edge, |_| Rig::toml("", &format!("origins = {urls:?}\n{more}")));
        edge.upgrade();
        edge.took_over(nth);
        edge.get("/").summary()
    };
    assert_eq!(set_origins(1, &[&first, &second], ""), "HIT first");
    assert_eq!(set_origins(2, &[&third], ""), "MISS third");
    assert_eq!(set_origins(3, &[&third], "credential_headers = ['x-member']"), "MISS third");
}

#[test]
fn an_upgrade_that_fails_keeps_memory_unless_the_new_process_may_have_heard_of_a_purge() {
    let origin = Origin::new(version("page"));
    let edge = Upgradable::configured("", "", &origin);
    edge.get("/");
    fs::create_dir(edge.path("cache")).unwrap();
    let lock = fs::File::create(edge.path("cache/selvedge-format")).unwrap();
    lock.lock().unwrap();
    edit_settings(&edge, |text| format!("{DISK}\n{text}"));
    assert!(edge.upgrade().contains("another selvedge is using"));
    assert_eq!((edge.took_over(1), edge.get("/").cache()), ("1 of 1 copies".into(), "HIT".into()));

    // It says nothing of what it has done, as an earlier release would not.
    edge.install(Some(DIES_LATE));
    assert!(edge.upgrade().contains("status: 3"));
    assert_eq!(edge.get("/").cache(), "MISS");

    // A disk that is new gets the copies too.
    edge.install(None);
    drop(lock);
    edge.upgrade();
    edge.until_stat("/disk/writes", 1);
    assert_eq!(edge.get("/").cache(), "HIT");
}

#[test]
fn the_old_process_exits_if_the_next_knows_nothing_of_copies() {
    let origin = Origin::new(|_| lasting(pattern(2 << 20)));
    let mut edge = Upgradable::configured("", "", &origin);
    edge.get_with("/", "connection: close");
    edge.install(Some(&DIES_LATE.replace("exit 3", r#"printf '"Serving"' >&0; exec sleep 600"#)));
    assert!(edge.upgrade().contains("serves now"));
    assert_eq!(edge.0.process.exit_code(), Some(0));
}

/// The test stands for the old process, so this also holds the bytes that another release sends.
#[test]
fn a_copy_that_cannot_be_read_is_a_miss_and_the_next_is_taken() {
    let origin = Origin::new(version("old"));
    let mut first = Binary::configured(DISK, "", &origin);
    let paths = ["/a", "/b", "/c"];
    _ = paths.map(|path| first.get(path));
    first.until_stat("/disk/writes", 3);
    first.process.kill();
    fs::write(first.path("edge.toml"), Rig::toml("", "").replace("ORIGIN", &origin.url())).unwrap();

    let (channel, their_channel) = UnixDatagram::pair().unwrap();
    let (mut copies, their_copies) = UnixStream::pair().unwrap();
    channel.send(br#""NoMorePorts""#).unwrap();
    let mut space = [std::mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [their_copies.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(&channel, &[std::io::IoSlice::new(br#""Released""#)], &mut control, SendFlags::empty()).unwrap();
    let framed = |json: serde_json::Value| {
        let text = json.to_string();
        [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat()
    };
    let lead = json!({ "secs": 0, "nanos": 0 });
    copies.write_all(&framed(json!({ "format": 1, "routes": [], "leftovers": [], "lead": lead }))).unwrap();
    for (file, path) in paths.map(|path| (file_of(&first, path), path)) {
        let mut bytes = fs::read(&file).unwrap();
        let key = &file.file_name().unwrap().to_str().unwrap()[..32];
        bytes[8] += u8::from(path == "/a");
        let label = json!({
            "key": key, "order": 1, "is_unwritten": true, "demand": 0, "size": bytes.len(),
            "codings": [["unheard-of", 2]], "unheard-of": 1,
        });
        bytes.extend(if path == "/c" { &b"x"[..] } else { b"xx" });
        copies.write_all(&[framed(label), bytes].concat()).unwrap();
    }
    copies.shutdown(std::net::Shutdown::Write).unwrap();

    let mut command = selvedge(&["serve"]);
    command.current_dir(first.folder.path()).env("SELVEDGE_TAKE_OVER", std::process::id().to_string());
    let process =
        Process::start_with_input(&mut command, std::os::fd::OwnedFd::from(their_channel).into(), true);
    let edge = Binary::watch(process, first.folder.clone());
    edge.process.after("memory took over 1 copies, and no more");
    let mut said = [0; 2];
    copies.read_exact(&mut said).unwrap();
    assert_eq!(
        (&said, paths.map(|path| edge.get(path).cache())),
        (b"UA", ["MISS", "HIT", "MISS"].map(Into::into))
    );
}

fn file_of(edge: &Binary, path: &str) -> std::path::PathBuf {
    let has_target = |file: &std::path::PathBuf| {
        String::from_utf8_lossy(&fs::read(file).unwrap()).contains(&format!(r#""target":"{path}""#))
    };
    files(&edge.path("cache/objects")).into_iter().find(has_target).unwrap()
}
