//! The disk tier when nothing goes wrong.

use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

pub fn disk_settings(folder: &Path, size: &str) -> String {
    format!("disk = {{ path = '{}', size = '{size}' }}", folder.display())
}

pub fn with_disk(site: &str, handler: impl Fn(&Message) -> Script + Send + Sync + 'static) -> (Rig, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Rig::configured(&disk_settings(folder.path(), "256MiB"), site, Origin::new(handler)), folder)
}

/// Every file under `folder`, in order.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut all: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    all.sort();
    all
}

/// Each page is its own path, and has it as a tag.
pub fn pages(request: &Message) -> Script {
    cached(request.target()).with(&format!("surrogate-key: {}", &request.target()[1..]))
}

#[test]
fn a_restart_keeps_copies_with_their_ages_and_variants() {
    let (rig, _folder) =
        with_disk("", |request| cached(request.header("x-kind")).with("vary: x-kind\nage: 5"));
    for kind in ["a", "b"] {
        rig.get_with("/", &format!("x-kind: {kind}"));
    }
    rig.advance(20);
    let rig = rig.restart();
    for kind in ["a", "b"] {
        let reply = rig.get_with("/", &format!("x-kind: {kind}"));
        assert_eq!(
            (reply.cache(), reply.text(), reply.header("age")),
            ("HIT".into(), kind.into(), "25".into())
        );
    }
    assert_eq!(rig.get_with("/", "x-kind: c").cache(), "MISS");
    rig.advance(35);
    assert_eq!(rig.restart().get_with("/", "x-kind: a").cache(), "MISS");
}

#[test]
fn what_was_read_from_disk_is_then_served_from_memory() {
    let (rig, _folder) = with_disk("", pages);
    rig.get("/a");
    let rig = rig.restart();
    assert!(all_at_once((0..50).map(|_| rig.request("/a")))().iter().all(|reply| reply.cache() == "HIT"));
    let reads = rig.stats()["disk"]["reads"].clone();
    rig.get("/a");
    assert_eq!((&rig.stats()["disk"]["reads"], rig.origin.count()), (&reads, 1));
}

#[test]
fn purges_hold_across_restarts_and_spare_the_rest() {
    for purge in [json!({ "tags": "a" }), json!({ "urls": "/a" }), json!({ "prefixes": "/a" })] {
        let (rig, _folder) = with_disk("", pages);
        rig.get("/a");
        rig.get("/b");
        let rig = rig.restart();
        rig.purge(purge);
        let rig = rig.restart().restart();
        assert_eq!([rig.get("/a").cache(), rig.get("/b").cache()], ["MISS", "HIT"]);
        assert_eq!(rig.restart().get("/a").cache(), "HIT");
    }
}

#[test]
fn purges_still_hold_once_their_marks_have_been_dropped() {
    let (rig, _folder) = with_disk("stale_while_revalidate = '10s'", pages);
    _ = ["/hard", "/soft", "/kept"].map(|path| rig.get(path));
    let rig = rig.restart();
    rig.purge(json!({ "tags": "hard" }));
    rig.purge(json!({ "tags": "soft", "soft": true }));
    rig.until_stat("/purge_marks", 0);
    assert_eq!(rig.stats()["disk"]["files"], 2);
    rig.advance(4);
    let rig = rig.restart();
    assert_eq!(rig.get("/soft").cache_status(), "selvedge; hit; ttl=-4");
    assert_eq!([rig.get("/hard").cache(), rig.get("/kept").cache()], ["MISS", "HIT"]);
}

#[test]
fn a_fetch_that_was_in_flight_during_a_purge_is_not_there_after_a_restart() {
    let gate = Gate::new();
    let (rig, _folder) = with_disk("", pages);
    rig.origin.answer(cached("old").with("surrogate-key: a").after(&gate));
    let early = rig.request("/a").spawn();
    gate.expect(1);
    rig.purge(json!({ "tags": "a" }));
    gate.open();
    early.join().unwrap();
    rig.origin.answer(cached("new"));
    assert_eq!(rig.restart().get("/a").text(), "new");
}

#[test]
fn a_waiting_repeat_is_carried_out_after_a_restart_and_only_once() {
    let hook = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'a-long-enough-secret'\nrepeat_after = '20s'";
    let (rig, _folder) = with_disk(hook, pages);
    let delivery =
        rig.request("POST /.selvedge/hooks/cms").with("authorization: Bearer a-long-enough-secret");
    assert_eq!(delivery.body(r#"{"tags": ["a"]}"#).send().status, 200);
    rig.get("/a");
    let rig = rig.restart();
    rig.get("/a");
    assert_eq!(rig.get("/a").cache(), "HIT");
    rig.advance(20);
    rig.until_stat("/purges", 1);
    assert_eq!(rig.get("/a").cache(), "MISS");
    let rig = rig.restart();
    rig.get("/a");
    rig.purge(json!({ "tags": "other" }));
    assert_eq!((rig.get("/a").cache(), &rig.stats()["purges"]), ("HIT".into(), &json!(1)));
}

#[test]
fn a_replaced_or_invalidated_copy_does_not_come_back() {
    let (rig, _folder) = with_disk("", pages);
    _ = ["/posted", "/private"].map(|path| rig.get(path));
    let rig = rig.restart();
    rig.get("POST /posted");
    let rig = rig.restart();
    assert_eq!(rig.get("/posted").cache(), "MISS");
    rig.advance(61);
    rig.origin.answer(ok("mine").with("cache-control: private"));
    rig.get("/private");
    rig.origin.stop();
    assert_eq!(rig.restart().get("/private").status, 502);
}

#[test]
fn a_changed_origin_or_key_rule_never_meets_the_old_copies() {
    let other = Origin::new(|_| cached("other"));
    let (rig, _folder) = with_disk("", pages);
    rig.get("/a");
    let rig = rig.restart_after(|text| *text += "key_headers = 'x-plan'");
    assert_eq!(rig.get("/a").cache(), "MISS");
    let url = rig.origin.url();
    let rig = rig.restart_after(|text| *text = text.replace(&url, &other.url()));
    assert_eq!(rig.get("/a").text(), "other");
}

#[test]
fn it_holds_more_than_memory_within_its_size_and_a_scan_evicts_nothing_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.memory = '1MiB'\n{}", disk_settings(folder.path(), "5MiB"));
    let rig = Rig::configured(&top, "", Origin::new(|_| cached(pattern(50_000))));
    let visit = |kind: &str, count| -> Vec<_> {
        let get = |index| (rig.get(&format!("/{kind}/{index}")), rig.until_stat("/disk/queued", 0)).0;
        (0..count)
            .map(get)
            .inspect(|reply| assert_eq!(reply.body, pattern(50_000)))
            .map(|r| r.cache())
            .collect()
    };
    visit("used", 60);
    assert_eq!(visit("used", 60), ["HIT"; 60]);
    visit("scanned", 300);
    let taken: u64 =
        files(&folder.path().join("objects")).iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!((4 << 20..=5 << 20).contains(&taken), "{taken}");
    assert!(visit("used", 60).iter().filter(|cache| *cache == "HIT").count() >= 55);
}

#[test]
fn the_limit_on_variants_holds_on_disk() {
    let (rig, _folder) = with_disk("[limits]\nvariants = 3", |_| cached("a").with("vary: x-kind"));
    (0..10).for_each(|kind| drop(rig.get_with("/", &format!("x-kind: {kind}"))));
    assert_eq!(rig.stats()["disk"]["files"], 3);
}

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/disk-1");
/// The origin's URL is in the keys, and nothing listens on this port.
const FIXTURE_SITE: &str = "origins = ['http://127.0.0.1:1']\nname = 'news'";

fn copy_of(fixture: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in files(Path::new(fixture)) {
        let copy = folder.path().join(file.strip_prefix(fixture).unwrap());
        std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
        std::fs::copy(file, copy).unwrap();
    }
    folder
}

#[test]
fn what_a_release_stored_is_a_hit_under_the_same_settings() {
    let folder = copy_of(&format!("{FIXTURE}-settings"));
    let config = selvedge::Config::load(folder.path().join("edge.toml")).unwrap();
    let edge =
        block_on(selvedge::Edge::start_with_clock(config, selvedge::Clock::manual(start_time()).0)).unwrap();
    let browser = "accept: text/html,application/xhtml+xml,*/*;q=0.8\naccept-encoding: gzip, br";
    for (target, headers, expected) in [
        ("/a?b=2&utm_y=1&z=1", "host: news.test\ncookie: _ga=2", "HIT /a?b=2&z=1"),
        ("/secure", "host: www.news.test:8443\nx-forwarded-proto: https", "HIT /secure"),
        ("/shop/a", "host: news.test\nx-device: phone\ncookie: currency=eur", "HIT /shop/a"),
        ("/accept", &format!("host: news.test\n{browser}"), "HIT /accept"),
        ("/b", "host: other.test", "HIT /b"),
    ] {
        let request = headers.lines().fold(Request::new(edge.addresses()[0], target), Request::with);
        assert_eq!(request.send().summary(), expected);
    }
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let folder = copy_of(FIXTURE);
    let rig = Rig::configured(&disk_settings(folder.path(), "64MiB"), FIXTURE_SITE, Origin::new(pages));
    rig.advance(10);
    let plain = rig.get("/plain");
    assert_eq!((plain.summary(), plain.header("age")), ("HIT /plain".into(), "10".into()));
    assert_eq!(rig.get_with("/varied", "accept-language: fr").summary(), "HIT fr");
    assert_eq!(rig.get_with("/varied", "accept-language: de").status, 502);
    assert_eq!(rig.get("/purged").status, 502);
    assert_eq!(rig.get("/softened").summary(), "STALE /softened");
    let end = rig.get_with("/video", "range: bytes=10485760-");
    assert_eq!(
        (end.cache(), &end.body),
        ("HIT".into(), &crate::deliver::bodies::file_bytes(10 << 20..(10 << 20) + 100))
    );
    assert_eq!(rig.get("/repeated").cache(), "HIT");
    rig.advance(10);
    rig.until_stat("/purges", 1);
    assert_eq!(rig.get("/repeated").status, 502);
    assert_eq!(rig.stats()["disk"]["errors"], 0);
}

#[test]
fn a_stale_copy_is_refreshed_when_memory_is_too_full_to_hold_it() {
    let (folder, gate) = (tempfile::tempdir().unwrap(), Gate::new());
    let top = format!("cache.memory = '4MiB'\n{}", disk_settings(folder.path(), "64MiB"));
    let page = ok(pattern(700 << 10)).with("cache-control: max-age=10, stale-while-revalidate=60");
    let rig = Rig::configured(&top, "", Origin::new(move |_| page.clone()));
    rig.get("/page");
    let rig = rig.restart();
    rig.advance(11);
    rig.origin.answer(cached("a").pause(&gate).then(pattern(700 << 10)));
    let _filling: Vec<_> = (0..5).map(|index| rig.request(&format!("/{index}")).open()).collect();
    rig.origin.answer(cached("new"));
    assert_eq!(rig.get("/page").cache(), "STALE");
    until("it is refreshed", || rig.get("/page").summary() == "HIT new");
    gate.open();
}

#[test]
fn what_a_release_stored_under_rewrite_esi_graphql_and_a_preset_is_a_hit_with_the_same_answer() {
    let folder = copy_of(&format!("{FIXTURE}-features"));
    let config = selvedge::Config::load(folder.path().join("edge.toml")).unwrap();
    let written = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_798_685_352);
    let edge =
        block_on(selvedge::Edge::start_with_clock(config, selvedge::Clock::manual(written).0)).unwrap();
    let request = |line: &str| Request::new(edge.addresses()[0], line);
    let post = |line: &str, body: &str| request(line).with("content-type: application/json").body(body);
    for (request, expected) in [
        (request("/plain"), "HIT /plain"),
        (request("/api/"), "HIT /v2/index.html"),
        (request("/caf%c3%a9/a"), "HIT /v2/a"),
        (request("/page"), "HIT [/part]"),
        (request("/post/").with("host: blog.test"), "HIT /post/"),
        (post("POST /search", r#"{"q":1}"#), "HIT /search"),
        (
            post("POST /graphql", r#"{"query":"{ post { id } }"}"#),
            r#"HIT {"data":{"post":{"__typename":"Post","id":1}}}"#,
        ),
    ] {
        assert_eq!(request.send().summary(), expected);
    }
    // Its file has the origin's own address and path. The second answer comes from memory.
    for _ in 0..2 {
        let moved = request("/api/moved").send();
        assert_eq!([moved.cache(), moved.header("location")], ["HIT", "http://site.test/api/v2/new"]);
    }
    let film = request("/film").send();
    assert!(film.cache() == "HIT" && film.body == crate::deliver::bodies::file_bytes(0..20_000));
    assert_eq!(request("/purged").send().status, 502);
}

/// Starts an edge at the second when its disk was `written`, and sends it each target with its headers.
/// Nothing listens at the origin's address, so a copy that may not be used gives an error.
fn answers_from_disk(file: &Path, written: u64, requests: &[(&str, &str)]) -> Vec<String> {
    let config = selvedge::Config::load(file).unwrap();
    let (clock, _) = selvedge::Clock::manual(std::time::UNIX_EPOCH + std::time::Duration::from_secs(written));
    let edge = block_on(selvedge::Edge::start_with_clock(config, clock)).unwrap();
    let send = |(target, headers): &(&str, &str)| {
        let reply = headers.lines().fold(Request::new(edge.addresses()[0], target), Request::with).send();
        format!("{} {}", reply.status, reply.cache())
    };
    let answers = requests.iter().map(send).collect();
    block_on(edge.shutdown());
    answers
}

#[test]
fn what_a_release_stored_is_a_hit_unless_its_record_shows_it_to_be_unsafe() {
    let folder = copy_of(&format!("{FIXTURE}-careless"));
    let file = folder.path().join("edge.toml");
    let answers = |requests: &[(&str, &str)]| answers_from_disk(&file, 1_798_697_170, requests);
    for (request, expected) in [
        (("/post/", "host: blog.test\ncookie: _ga=1"), "200 HIT"),
        (("/style.css", "host: blog.test\ncookie: PHPSESSID=1"), "200 HIT"),
        (("/page", "cookie: theme=a"), "200 HIT"),
        (("/page", "cookie: sid=a"), "502 MISS"),
        (("/moved", ""), "302 HIT"),
        (("/moved", "cookie: theme=a"), "502 MISS"),
        (("/guessed", ""), "502 MISS"),
        (("/token", ""), "502 MISS"),
        (("/built", ""), "502 MISS"),
    ] {
        assert_eq!(answers(&[request]), [expected], "{request:?}");
    }
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, text.replace(r#"["x-preview"]"#, r#"["x-preview", "x-tenant"]"#)).unwrap();
    assert_eq!(answers(&[("/page", ""), ("/post/", "host: blog.test")]), ["502 MISS", "200 HIT"]);
}

#[test]
fn what_a_release_stored_by_a_presets_lifetime_is_not_served_if_it_may_be_one_visitors() {
    let folder = copy_of(&format!("{FIXTURE}-preset"));
    let file = folder.path().join("edge.toml");
    for (request, expected) in [
        (("/post/", "host: blog.test"), "200 HIT"),
        (("/logo.png", "host: blog.test"), "200 HIT"),
        (("/captcha.png", "host: blog.test"), "502 MISS"),
        (("/data.json", "host: blog.test"), "502 MISS"),
        (("/report.pdf", "host: blog.test"), "502 MISS"),
        // This site has written its own `default_ttl`.
        (("/report.pdf", "host: site.test"), "200 HIT"),
    ] {
        assert_eq!(answers_from_disk(&file, 1_798_754_120, &[request]), [expected], "{request:?}");
    }
}
