//! A visitor's headers choose that visitor's page and nobody else's, even if the origin's `Vary` does not say so.

use crate::support::*;

const IPHONE: &str =
    "user-agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_0 like Mac OS X) Mobile/15E148 Safari/604.1";
const NEXT_PAGE: &str = "content-type: text/html\nx-nextjs-cache: HIT\netag: \"a\"";

#[test]
fn a_header_that_commonly_chooses_the_response_joins_the_key() {
    for settings in ["", "preset = 'wagtail'"] {
        for header in [
            "origin: https://app.test",
            "hx-request: true",
            "turbo-frame: cart",
            "x-requested-with: XMLHttpRequest",
            "x-inertia: true",
            "turbo_frame: cart",
            "x-tenant-id: a",
        ] {
            let (name, value) = header.split_once(": ").unwrap();
            let rig = Rig::with(settings, move |request| cached(request.header(name)));
            let summaries = ["", header, "", header].map(|headers| rig.get_with("/", headers).summary());
            assert_eq!(summaries, ["MISS ", &format!("MISS {value}"), "HIT ", &format!("HIT {value}")]);
        }
    }
}

#[test]
fn a_presets_lifetime_is_not_for_a_request_with_an_unusual_header() {
    let summaries = |settings| {
        let rig = Rig::with(settings, |request| {
            ok(request.header("x-pick")).with("content-type: application/json")
        });
        ["x-pick: a", "", "x-pick: b", "traceparent: 1\nx-forwarded-for: 10.0.0.1\nsec-gpc: 1"]
            .map(|headers| rig.get_with("/", headers).summary())
    };
    for preset in [
        "preset = 'strapi'",
        "preset = 'ghost'",
        "preset = 'ghost'\n[[site.rule]]\npath = '/'\ncompress = true",
    ] {
        assert_eq!(summaries(preset), ["MISS a", "MISS ", "MISS b", "HIT "], "{preset}");
    }
    for own in
        ["preset = 'strapi'\ndefault_ttl = 60", "preset = 'ghost'\nttl_only_for_usual_requests = false"]
    {
        assert_eq!(summaries(own), ["MISS a", "HIT a", "HIT a", "HIT a"], "{own}");
    }
    let rig = Rig::with("preset = 'strapi'", |_| cached("page"));
    assert_eq!([(); 2].map(|()| rig.get_with("/", "x-pick: a").cache()), ["MISS", "HIT"]);
}

#[test]
fn a_presets_lifetime_is_not_for_a_document_that_may_be_guarded_by_address() {
    for media_type in ["application/pdf", "text/csv", "text/plain"] {
        let rig = Rig::with("preset = 'wordpress'", move |_| {
            ok("report").with(&format!("content-type: {media_type}\netag: \"a\""))
        });
        rig.get("/report");
        rig.origin.answer(status(403));
        assert_eq!(rig.get("/report").status, 403, "{media_type}");
    }
}

#[test]
fn a_phone_and_a_desktop_get_their_own_pages() {
    for (settings, vary) in [("preset = 'wordpress'", ""), ("default_ttl = 60", "vary: Device")] {
        let rig = Rig::with(settings, move |request| {
            ok(if request.header("user-agent").contains("Mobile") { "small" } else { "wide" }).with(vary)
        });
        let askers = [IPHONE, "user-agent: Firefox/140", "sec-ch-ua-mobile: ?1", "user-agent: curl/8"];
        let summaries = askers.map(|headers| rig.get_with("/", headers).summary());
        assert_eq!(summaries, ["MISS small", "MISS wide", "HIT small", "HIT wide"], "{settings}");
    }
}

#[test]
fn a_static_page_of_next_js_is_kept_apart_by_language() {
    for (settings, headers) in [("", NEXT_PAGE), ("preset = 'nextjs'", "")] {
        let rig = Rig::with(settings, move |request| cached(request.header("accept-language")).with(headers));
        let summaries =
            ["en", "de", "en"].map(|tag| rig.get_with("/", &format!("accept-language: {tag}")).summary());
        assert_eq!(summaries, ["MISS en", "MISS de", "HIT en"], "{settings}");
    }
}

#[test]
fn a_static_page_of_next_js_without_tags_is_new_within_a_minute() {
    for lifetime in ["s-maxage=31536000", "s-maxage=30, stale-while-revalidate=31535970"] {
        for (settings, tags, expected) in
            [("", "", "new"), ("preset = 'nextjs'", "", "new"), ("", "cache-tag: a", "old")]
        {
            let page =
                move |text| ok(text).with(NEXT_PAGE).with(&format!("cache-control: {lifetime}\n{tags}"));
            let rig = Rig::with(settings, move |_| page("old"));
            rig.get("/");
            rig.origin.answer(page("new"));
            rig.advance(60);
            assert_eq!(rig.get("/").text(), expected, "{settings} {lifetime} {tags}");
        }
    }
}

#[test]
fn only_html_and_json_under_a_files_extension_are_suspect() {
    let site = "[[site.rule]]\npath = ['*.m3u8', '*.deb', '*.gz', '*.ts', '*.css', '*.map', '*.json', '*.htm']\nttl = 2";
    for (path, media_type, expected) in [
        ("/a.m3u8", "application/vnd.apple.mpegurl", "selvedge; hit; ttl=2"),
        ("/a.deb", "application/vnd.debian.binary-package", "selvedge; hit; ttl=2"),
        ("/a.tar.gz", "application/x-tar", "selvedge; hit; ttl=2"),
        ("/a.ts", "text/vnd.trolltech.linguist", "selvedge; hit; ttl=2"),
        ("/a.js.map", "application/json", "selvedge; hit; ttl=2"),
        ("/a.json", "application/json", "selvedge; hit; ttl=2"),
        ("/a.htm", "text/html", "selvedge; hit; ttl=2"),
        ("/account/a.css", "text/html; charset=utf-8", "detail=content-type"),
        ("/account/a.m3u8", "application/problem+json", "detail=content-type"),
    ] {
        let rig = Rig::with(site, move |_| ok("a").with(&format!("content-type: {media_type}")));
        rig.get(path);
        let status = rig.get(path).cache_status();
        assert!(status.ends_with(expected), "{path}: {status}");
    }
}

#[test]
fn a_web_views_name_is_neither_keyed_nor_sent_with_a_fetch_for_the_store() {
    let rig = Rig::new(|request| cached(request.header("x-requested-with")));
    let askers = ["x-requested-with: XMLHttpRequest.", "x-requested-with: com.example.app", ""];
    assert_eq!(askers.map(|headers| rig.get_with("/", headers).summary()), ["MISS ", "HIT ", "HIT "]);
}
