//! Tags and links that are found in a body.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::store::disk::disk_settings;
use crate::support::*;

const FIND: &str = "find_tags = ['post-{$..posts[*].id}', 'by-{$..author}']";
const TRACK: &str = "hosts = ['site.test', 'www.site.test']\ntrack_links = true\nstrip_query = ['utm_*']";

pub fn typed(kind: &str, body: impl AsRef<[u8]>) -> Script {
    cached(body).with(&format!("content-type: {kind}"))
}

pub fn gzipped(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

pub fn explain(rig: &Rig, url: &str) -> Value {
    rig.admin("POST /explain").body(json!({ "url": url }).to_string()).send().json()
}

/// Whether `purge` removes the stored `path`.
fn reaches(rig: &Rig, purge: Value, path: &str) -> bool {
    rig.get(path);
    assert_eq!(rig.get(path).cache(), "HIT");
    rig.purge(purge);
    rig.get(path).cache() == "MISS"
}

#[test]
fn tags_are_found_in_json_however_it_comes_and_last_through_a_304_and_a_restart() {
    let list = |padding: usize| {
        json!({ "pad": "x".repeat(padding), "data": { "posts": [{ "id": 7 }, { "id": "B", "author": "a\nb" }] } }).to_string()
    };
    let origin = Origin::new(move |request| match request.target() {
        _ if request.has("if-none-match") => status(304).with("cache-control: max-age=60"),
        "/gzip" => {
            typed("application/vnd.api+json", gzipped(list(0).as_bytes())).with("content-encoding: gzip")
        }
        "/large" => typed("application/json", list(600_000)).chunked(),
        _ => typed("application/json; charset=utf-8", format!("\u{feff}{}", list(0)))
            .with("etag: \"1\"\nsurrogate-key: own"),
    });
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::configured(&disk_settings(folder.path(), "64MiB"), FIND, origin);
    assert_eq!(explain(&rig, "http://site.test/")["found_tags"], json!(["post-7", "post-b"]));
    for path in ["/", "/gzip", "/large"] {
        assert_eq!(
            ["post-7", "post-8", "b"].map(|tag| reaches(&rig, json!({ "tags": tag }), path)),
            [true, false, false],
            "{path}"
        );
    }
    rig.get("/");
    rig.advance(61);
    assert_eq!(rig.get("/").cache(), "REVALIDATED");
    let rig = rig.restart();
    assert_eq!(explain(&rig, "http://site.test/")["tags"], json!(["own", "post-7", "post-b"]));
    assert!(reaches(&rig, json!({ "tags": "post-B" }), "/"));
}

#[test]
fn a_body_that_cannot_be_read_is_served_and_not_stored_and_says_why() {
    let bomb = gzipped(format!("[\"{}\"]", " ".repeat(9 << 20)).as_bytes());
    let rig = Rig::with(&format!("{FIND}\ntrack_links = true"), move |request| match request.target() {
        "/cut" => typed("application/json", r#"{"posts": [{"id": 1}"#),
        "/deep" => typed("application/json", "[".repeat(9999)),
        "/bomb" => typed("application/json", &bomb).with("content-encoding: gzip"),
        "/coding" => typed("text/html", "<a href=/a>").with("content-encoding: compress"),
        "/feed" => typed("application/rss+xml", "<rss><link>/a</rss>"),
        "/utf-16" => typed("text/html", b"\xff\xfe<\0a\0>\0"),
        "/late" => typed("application/json", "x".repeat(600_000)).chunked(),
        _ => typed("text/css", "{"),
    });
    rig.get("/late");
    for path in ["/cut", "/deep", "/bomb", "/coding", "/feed", "/utf-16", "/late"] {
        let replies =
            [rig.get(path), rig.get(path)].map(|reply| (reply.status, reply.cache(), reply.detail()));
        assert_eq!(replies[1], (200, "MISS".into(), "unreadable-body".into()), "{path}");
        assert_eq!(explain(&rig, path)["reason"], "unreadable-body", "{path}");
    }
    assert_eq!([rig.get("/style").cache(), rig.get("/style").cache()], ["MISS", "HIT"]);
}

#[test]
fn a_purge_while_the_tags_are_unknown_keeps_later_requests_off_that_fetch() {
    for purged in ["/post", "/other"] {
        let (gate, fetches) = (Gate::new(), Arc::new(AtomicUsize::new(0)));
        let held = gate.clone();
        let rig = Rig::with(TRACK, move |_| match fetches.fetch_add(1, SeqCst) {
            0 => typed("text/html", "old").chunked().pause(&held).then("<a href=/post>"),
            _ => typed("text/html", "new"),
        });
        let (first, early) = (rig.request("/").open(), rig.request("/").open());
        rig.purge(json!({ "links_to": purged }));
        assert_eq!(rig.get("/").summary(), "MISS new");
        gate.open();
        assert_eq!([first, early].map(|reply| reply.finish().unwrap().text()), ["old<a href=/post>"; 2]);
        assert_eq!((rig.get("/").text(), rig.origin.count()), ("new".into(), 2));
    }
}

#[test]
fn a_body_that_ends_after_a_purge_is_stored_only_if_that_purge_does_not_name_it() {
    for (purged, outcome) in [("/post", "MISS"), ("/other", "HIT")] {
        let gate = Gate::new();
        let script = typed("text/html", "old").chunked().pause(&gate).then("<a href=/post>");
        let rig = Rig::with(TRACK, move |_| script.clone());
        let first = rig.request("/").open();
        rig.purge(json!({ "links_to": purged }));
        gate.open();
        first.finish().unwrap();
        assert_eq!(rig.get("/").cache(), outcome);
    }
}

#[test]
fn links_resolve_as_a_browser_resolves_them() {
    let page = b"<a href='first'></a><base href='/docs/'><base href='/not/'><A HREF=../up/>\
        <a href='//WWW.site.test:8443/alias#top'><a href=' /q?a=1&amp;utm_source=x&copy=2 '><a href='\\slash\\ed'>\
        <img src='/caf\xe9.png' srcset='/s.png 1x, /m.png 2x'><a href='https://other.test/foreign'><a href='mailto:a@site.test'>\
        <!-- <a href='/comment'> --><script>'<a href=\"/script\">'</script>";
    let rig = Rig::with(TRACK, move |_| typed("text/html; charset=latin1", page));
    assert_eq!(
        explain(&rig, "/blog/page")["links"],
        json!([
            "/alias",
            "/caf%c3%a9.png",
            "/docs/first",
            "/m.png",
            "/q",
            "/q?a=1&copy=2",
            "/s.png",
            "/slash/ed",
            "/up"
        ])
    );
    for (url, is_linked) in [
        ("https://site.test/up", true),
        ("http://www.site.test/docs/first/#x", true),
        ("/café.png", true),
        ("/q", true),
        ("/q?a=1&copy=2&utm_medium=y", true),
        ("*/first", true),
        ("*/up/", true),
        ("*/page", true),
        ("/q?a=2", false),
        ("/docs", false),
        ("/foreign", false),
        ("/blog/page", false),
    ] {
        assert_eq!(reaches(&rig, json!({ "links_to": url }), "/blog/page"), is_linked, "{url}");
    }
}

#[test]
fn links_that_only_some_visitors_see_count_and_an_image_may_have_commas() {
    let page =
        "<noscript><a href=/a></noscript><!--esi <a href=/b> --><img srcset='/w_1,h_2/c 1x,/d,\n/e\n2x'>";
    let rig = Rig::with(TRACK, move |_| typed("text/html", page));
    assert_eq!(explain(&rig, "/")["links"], json!(["/a", "/b", "/d", "/e", "/w_1,h_2/c"]));
}

#[test]
fn feeds_and_sitemaps_link_too_and_one_with_too_many_links_goes_with_any_purge_of_one() {
    let urls = |count| {
        (0..count)
            .map(|page| format!("<url><loc> https://site.test/p{page}?a=1&amp;b=2 </loc></url>"))
            .collect::<String>()
    };
    let rig = Rig::with(TRACK, move |request| match request.target() {
        "/rss" => typed(
            "application/rss+xml",
            "<rss><item><link>https://site.test/p1</link><description><![CDATA[<a href='/p2'>]]></description></item></rss>",
        ),
        "/atom" => typed(
            "application/atom+xml",
            "<feed><entry xml:base='/x/'><link href='../p1'/><content>&lt;a href='../p2'&gt;</content></entry></feed>",
        ),
        "/json" => {
            typed("application/feed+json", r#"{"items": [{"url": "/p1", "content_html": "<a href='/p2'>"}]}"#)
        }
        "/sitemap" => typed("text/xml", format!("<?xml version='1.0'?><urlset>{}</urlset>", urls(3))),
        _ => typed("text/xml", format!("<urlset>{}</urlset>", urls(10_001))),
    });
    for path in ["/rss", "/atom", "/json", "/sitemap", "/huge"] {
        let reached = ["/p1", "/p2", "/none"].map(|url| reaches(&rig, json!({ "links_to": url }), path));
        assert_eq!(reached, [true, true, path == "/huge"], "{path}");
    }
    assert!(reaches(&rig, json!({ "links_to": "/p1?a=1&b=2" }), "/sitemap"));
}

#[test]
fn a_webhook_and_the_command_purge_by_link_and_only_where_links_are_tracked() {
    let origin = Origin::new(|_| typed("text/html", "<a href='/post/'>"));
    let hook = "[[site]]\nhosts = ['plain.test']\norigins = ['ORIGIN']\n[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 's'\n\
        site = 'site.test'\nlinks_to = ['{$.post.current.url}']";
    let edge = Binary::configured("", &format!("{TRACK}\n{hook}"), &origin);
    edge.get("/");
    let body = json!({ "post": { "current": { "url": "https://site.test/post/" } } }).to_string();
    assert_eq!(
        edge.request("POST /.selvedge/hooks/cms?token=s").body(body).send().json()["links_to"],
        json!(["site.test/post/"])
    );
    assert_eq!(edge.get("/").cache(), "MISS");
    assert_eq!(
        edge.command(&["purge", "--links-to", "/post"]),
        (0, "Purged links to /post (id 2, 1 stored object)\n".into())
    );
    let (code, said) = edge.command(&["purge", "--links-to", "http://plain.test/post"]);
    assert!(code == 1 && said.contains("set `track_links = true` on its site"), "{said}");
}
