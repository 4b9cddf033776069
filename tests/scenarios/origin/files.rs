//! A `root` as an origin: what its files are sent with, and that a change shows at once.

use std::fs::{File, FileTimes};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::support::*;

fn set_modified(folder: &Folder, path: &str, seconds: u64) {
    let times = FileTimes::new().set_modified(UNIX_EPOCH + Duration::from_secs(seconds));
    File::open(folder.path(path)).unwrap().set_times(times).unwrap();
}

#[test]
fn a_file_has_its_type_and_browsers_check_those_that_change_in_place() {
    let cases = [
        ("/a.html", "text/html", "max-age=0"),
        ("/a.css", "text/css; charset=utf-8", "max-age=0"),
        ("/b.css?v=2", "text/css; charset=utf-8", ""),
        ("/a.js", "text/javascript; charset=utf-8", "max-age=0"),
        ("/a.json", "application/json", "max-age=0"),
        ("/a.SVG", "image/svg+xml", ""),
        ("/a.avif", "image/avif", ""),
        ("/a.woff2", "font/woff2", ""),
        ("/a.wasm", "application/wasm", "max-age=0"),
        ("/a.webmanifest", "application/manifest+json", "max-age=0"),
        ("/unknown", "application/octet-stream", "max-age=0"),
    ];
    let folder = Folder::with(&cases.map(|(target, ..)| target.split('?').next().unwrap()));
    let rig = folder.serve("");
    for (target, media_type, cache_control) in cases {
        for outcome in ["MISS", "HIT"] {
            let reply = rig.get(target);
            let sent = (reply.cache(), reply.header("content-type"), reply.header("cache-control"));
            assert_eq!(sent, (outcome.into(), media_type.into(), cache_control.into()), "{target}");
        }
    }
    rig.advance(3000);
    let later = rig.get("/a.avif");
    assert_eq!((later.header("date"), later.header("age")), (Rig::date(3000), "0".into()));
}

#[test]
fn conditions_and_ranges_are_answered_alike_from_the_store_and_from_the_file() {
    let folder = Folder::with(&[]);
    let content = pattern(300_000);
    folder.write("/a.bin", &content);
    folder.write("/empty", "");
    set_modified(&folder, "/a.bin", 1_000_000_000);
    for settings in ["", "bypass = true"] {
        let rig = folder.serve(settings);
        assert_eq!(rig.get_with("/a.bin", "range: bytes=70000-200000").body, content[70_000..=200_000]);
        let whole = rig.get("/a.bin");
        let (etag, date) = (whole.header("etag"), "Sun, 09 Sep 2001 01:46:40 GMT");
        assert_eq!((&whole.body, &*whole.header("last-modified")), (&content, date));
        for (headers, status) in [
            (format!("if-none-match: {etag}"), 304),
            (format!("if-none-match: \"other\"\nif-modified-since: {date}"), 200),
            (format!("if-modified-since: {date}"), 304),
            (format!("if-match: {etag}"), 200),
            ("if-match: \"other\"".into(), 412),
            ("if-unmodified-since: Sat, 08 Sep 2001 00:00:00 GMT".into(), 412),
            (format!("range: bytes=-5\nif-range: {etag}"), 206),
            ("range: bytes=-5\nif-range: \"other\"".into(), 200),
            ("range: bytes=300000-".into(), 416),
        ] {
            assert_eq!(rig.get_with("/a.bin", &headers).status, status, "{settings} {headers}");
        }
        assert_eq!(rig.get("HEAD /a.bin").header("content-length"), "300000");
        assert_eq!((rig.get("/empty").status, rig.get("/empty").text()), (200, "".into()));
        let posted = rig.request("POST /a.bin").body("a").send();
        assert_eq!((posted.status, posted.header("allow")), (405, "GET, HEAD".into()));
    }
}

#[test]
fn a_change_shows_at_once_whatever_the_lifetime_and_even_with_the_same_size_and_date() {
    for settings in
        ["", "ttl = '1h'\nstale_while_revalidate = '1h'", "preset = 'wordpress'", "compress = true"]
    {
        let folder = Folder::with(&[]);
        let rig = folder.serve(settings);
        let mut etag = String::from("\"none\"");
        for version in 0..8 {
            folder.write("/a.css", format!("v{version}"));
            set_modified(&folder, "/a.css", 1);
            let reply = rig.get_with("/a.css", &format!("if-none-match: {etag}"));
            assert_eq!(reply.summary(), format!("MISS v{version}"), "{settings}");
            assert_eq!(reply.detail(), if version == 0 { "" } else { "file-changed" });
            assert_eq!(rig.get_with("/a.css", "cookie: session=1").summary(), format!("HIT v{version}"));
            etag = reply.header("etag");
        }
        folder.remove("/a.css");
        assert_eq!((rig.get("/a.css").status, rig.get("/a.css").detail()), (404, "no-file".into()));
    }
}

#[test]
fn an_expired_copy_does_not_stand_in_for_a_file_that_was_deleted() {
    let folder = Folder::with(&["/a.txt"]);
    let rig = folder.serve("ttl = 10\nstale_if_error = '1h'");
    rig.get("/a.txt");
    rig.advance(11);
    assert_eq!(rig.get("/a.txt").summary(), "REVALIDATED /a.txt");
    rig.advance(11);
    folder.remove("/a.txt");
    assert_eq!([(); 2].map(|()| rig.get("/a.txt").status), [404; 2]);
}

#[test]
fn try_files_takes_the_first_that_exists_and_a_new_file_replaces_the_fallback() {
    let folder = Folder::with(&["/index.html", "/about.html", "/docs/index.html", "/bare/a.txt", "/é b.txt"]);
    let rig = folder.serve("try_files = ['{path}', '{path}.html', '/index.html']");
    for (path, file) in [
        ("/", "/index.html"),
        ("/about", "/about.html"),
        ("/about/", "/about.html"),
        ("/docs/", "/docs/index.html"),
        ("/bare", "/index.html"),
        ("/%C3%A9%20b.txt", "/é b.txt"),
        ("//docs/./index.html", "/docs/index.html"),
        ("/new.js", "/index.html"),
    ] {
        assert_eq!(rig.get(path).text(), file, "{path}");
    }
    for (path, location) in [("/docs?a=1", "/docs/?a=1"), ("//docs", "/docs/")] {
        assert_eq!((rig.get(path).status, rig.get(path).header("location")), (301, location.into()));
    }
    folder.write("/new.js", "deployed");
    assert_eq!(rig.get("/new.js").text(), "deployed");

    let plain = folder.serve("index = 'a.txt'\nerror_pages = { 404 = 'Not here.' }");
    assert_eq!(plain.get("/bare/").text(), "/bare/a.txt");
    assert_eq!((plain.get("/docs/").status, plain.get("/docs/").text()), (404, "Not here.".into()));
}

#[test]
fn each_client_gets_the_best_sibling_that_it_accepts_and_never_an_old_one() {
    for settings in ["", "compress = true", "bypass = true"] {
        let folder = Folder::with(&["/a.js", "/a.js.gz", "/a.js.br"]);
        let rig = folder.serve(settings);
        let get = |accepted: &str| {
            let reply = rig.get_with("/a.js", &format!("accept-encoding: {accepted}"));
            assert!(reply.header("content-type").starts_with("text/javascript"));
            format!("{} {}", reply.text(), reply.header("content-encoding"))
        };
        for _ in 0..2 {
            assert_eq!(get("gzip, deflate, br, zstd"), "/a.js.br br");
            assert_eq!(get("gzip"), "/a.js.gz gzip");
            assert_eq!(get("br;q=0.5, gzip"), "/a.js.gz gzip");
            assert_eq!(get("zstd"), "/a.js ");
            assert_eq!(get("identity"), "/a.js ");
        }
        let again = rig.get_with("/a.js", "accept-encoding: zstd, br, gzip");
        assert_eq!(again.header("vary"), "Accept-Encoding");
        assert_eq!(again.cache() == "HIT", settings != "bypass = true");

        folder.write("/a.js.zst", "new");
        assert_eq!(get("zstd"), "new zstd");
        for sibling in ["/a.js.gz", "/a.js.br", "/a.js.zst"] {
            set_modified(&folder, sibling, 1_000);
        }
        assert_eq!(get("gzip, br, zstd"), "/a.js ");
    }
}

#[test]
fn a_files_first_sibling_is_noticed_within_a_second() {
    let folder = Folder::with(&["/a.js"]);
    let rig = folder.serve("");
    let get = || rig.get_with("/a.js", "accept-encoding: gzip").summary();
    assert_eq!([get(), get(), get()], ["MISS /a.js", "HIT /a.js", "HIT /a.js"]);
    folder.write("/a.js.gz", "compressed");
    rig.advance(1);
    assert_eq!([get(), get()], ["MISS compressed", "HIT compressed"]);
}

#[test]
fn a_root_that_is_a_link_follows_each_deployment() {
    let folder = Folder::with(&["/one/a.txt", "/two/a.txt"]);
    folder.link("/current", "one");
    let site = format!("root = '{}'", folder.path("/current").display());
    let rig = Rig::with(&site, |_| status(500));
    assert_eq!([(); 2].map(|()| rig.get("/a.txt").summary()), ["MISS /one/a.txt", "HIT /one/a.txt"]);
    folder.remove("/current");
    folder.link("/current", "two");
    assert_eq!(rig.get("/a.txt").summary(), "MISS /two/a.txt");
}

#[test]
fn a_root_that_is_gone_is_an_origin_that_is_down() {
    let folder = Folder::with(&["/a.txt", "/b.txt", "/c.txt"]);
    let rig = folder.serve("ttl = 60\ntags = 'files'");
    rig.get("/a.txt");
    rig.get("/b.txt");
    std::fs::rename(folder.root(), folder.path("/../away")).unwrap();
    assert_eq!(rig.get("/a.txt").summary(), "HIT /a.txt");
    rig.advance(61);
    assert_eq!(rig.get("/a.txt").summary(), "STALE /a.txt");
    rig.purge(json!({ "urls": ["http://site.test/b.txt"] }));
    for path in ["/b.txt", "/c.txt"].repeat(4) {
        assert_eq!((rig.get(path).status, rig.get(path).detail()), (502, "origin-unreachable".into()));
    }
    assert!(rig.stats()["origins"].to_string().contains("there is no folder"), "{}", rig.stats());
    std::fs::rename(folder.root().with_file_name("away"), folder.root()).unwrap();
    assert_eq!(rig.get("/c.txt").summary(), "MISS /c.txt");
    rig.purge(json!({ "tags": ["files"] }));
    assert_eq!(rig.get("/c.txt").summary(), "MISS /c.txt");
}

#[test]
fn a_rule_serves_a_folder_beside_an_origin() {
    let folder = Folder::with(&["/a.txt", "/sub/index.html"]);
    let rule = format!("[[site.rule]]\npath = '/files/*'\nrewrite = '/*'\n{}", folder.site(""));
    let rig = Rig::with(&rule, |_| ok("origin"));
    assert_eq!(["/files/a.txt", "/a.txt"].map(|path| rig.get(path).text()), ["/a.txt", "origin"]);
    assert_eq!(rig.get("/files/sub").header("location"), "/files/sub/");
}

#[test]
fn a_large_file_in_slices_on_disk_is_never_a_mix_of_two_versions() {
    let folder = Folder::with(&[]);
    let top = format!(
        "disk.path = '{}'\ndisk.size = '64MiB'\ncache.max_object = '1MiB'",
        folder.path("/../disk").display()
    );
    let old = pattern(3 << 20);
    folder.write("/a.bin", &old);
    let rig = Rig::configured(&top, &folder.site(""), Origin::new(|_| status(500)));
    assert_eq!(rig.get_with("/a.bin", "range: bytes=0-9").body, old[..10]);
    assert!(rig.get("/a.bin").body == old);
    let rig = rig.restart();
    let new: Vec<u8> = old.iter().map(|byte| !byte).collect();
    folder.write("/a.bin", &new);
    assert!(rig.get("/a.bin").body == new);
}

#[test]
fn a_file_that_is_cut_short_while_it_is_sent_breaks_the_response() {
    let folder = Folder::with(&[]);
    File::create(folder.path("/a.bin")).unwrap().set_len(200 << 20).unwrap();
    let rig = folder.serve("");
    let reply = rig.request("/a.bin").with("cache-control: no-store").open();
    folder.write("/a.bin", "short");
    assert!(reply.finish().is_err());
}

#[test]
fn a_missing_file_is_asked_of_the_backup_under_retry_statuses() {
    let folder = Folder::with(&["/new.txt", "/.env"]);
    let backup = Origin::new(|_| status(200));
    let site = format!("backup_origins = '{}'\n", backup.url());
    assert_eq!(folder.serve(&site).get("/old.txt").detail(), "no-file");
    let rig = folder.serve(&(site + "retry_statuses = [404]"));
    assert_eq!(rig.get("/new.txt").text(), "/new.txt");
    assert_eq!(rig.get("/.env").detail(), "hidden-file");
    assert_eq!(rig.get("/old.txt").status, 200);
    assert_eq!(backup.count(), 1);

    let unreachable = folder.serve("backup_origins = 'unix:/nowhere/a.sock'\nretry_statuses = [404]");
    assert_eq!(unreachable.get("/old.txt").detail(), "no-file");
}
