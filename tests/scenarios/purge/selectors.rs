//! Over every way in, what is purged is what was typed, or the sender is told why not.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::*;

const HOSTS: [&str; 2] = ["site.test", "www.site.test"];
const TARGETS: [&str; 12] = [
    "/",
    "/?p=1",
    "/blog",
    "/blog/",
    "/blog/a",
    "/blog/a?x=1",
    "/blogger",
    "/about.html",
    "/c",
    "/c%23-tips",
    "/caf%C3%A9",
    "/what%3F",
];
const WAYS: [&str; 8] = ["command", "api", "page", "hook", "method", "varnish", "fastly", "cloudflare"];

type Pages = BTreeSet<(&'static str, &'static str)>;

fn pages() -> impl Iterator<Item = (&'static str, &'static str)> {
    HOSTS.into_iter().flat_map(|host| TARGETS.map(|target| (host, target)))
}

fn rig(hosts: &str) -> Rig {
    let ports = ["varnish", "fastly", "cloudflare"].map(|dialect| {
        format!("[[compat]]\ndialect = '{dialect}'\nlisten = '127.0.0.1:0'\nallow = '127.0.0.1'")
    });
    let hook = |name| format!("[[webhook]]\nname = '{name}'\nprovider = 'token'\nsecret = '{TOKEN}'");
    let site = format!(
        "{hosts}\nstrip_query = 'utm*'\n{}\n{}\nurls = '/{{$.slug}}'\n{}",
        hook("hook"),
        hook("slug"),
        ports.join("\n")
    );
    Rig::with(&site, |_| cached("page"))
}

/// The pages that were not stored. All are stored afterwards.
fn misses(rig: &Rig) -> Pages {
    pages()
        .filter(|(host, target)| rig.get_with(target, &format!("host: {host}")).cache() == "MISS")
        .collect()
}

/// Sends the selector, and returns whether it was taken and what the sender was told. `None` if this way cannot carry it.
fn send(rig: &Rig, way: &str, is_prefix: bool, text: &str) -> Option<(bool, String)> {
    let (field, port) =
        (if is_prefix { "prefixes" } else { "urls" }, |index: usize| rig.edge.compat_addresses()[index]);
    let body = json!({ field: [text] }).to_string();
    let fits_a_line = text.starts_with('/') && text.is_ascii() && !text.contains([' ', '#']);
    let reply = match way {
        "command" => {
            let (flag, admin) =
                (if is_prefix { "--prefix" } else { "--url" }, rig.admin_address().to_string());
            let (code, said) =
                run(selvedge(&["purge", "--admin", &admin, flag, text]).env("SELVEDGE_ADMIN_TOKEN", TOKEN));
            return Some((code == 0, said));
        }
        "api" => rig.admin("POST /purge").body(body),
        "page" => rig.admin("POST /purge").with("selvedge-count-if-quick: 1").body(body),
        "hook" => rig.admin("POST /hooks/hook").body(body),
        "method" if fits_a_line && !is_prefix => {
            rig.request(&format!("PURGE {text}")).with(&format!("authorization: Bearer {TOKEN}"))
        }
        "varnish" if fits_a_line => {
            Request::new(port(0), &format!("PURGE {text}{}", if is_prefix { ".*" } else { "" }))
                .with("host: proxy")
        }
        "fastly" if fits_a_line && !is_prefix => {
            Request::new(port(1), &format!("PURGE {text}")).with("host: proxy")
        }
        "cloudflare" => {
            Request::new(port(2), "POST /client/v4/zones/a/purge_cache").body(body.replace("urls", "files"))
        }
        _ => return None,
    }
    .send();
    Some((reply.status == 200 && reply.json()["status"] != "empty", reply.text()))
}

/// What a person means by the text, or `None` if it is doubtful and must be refused.
fn meant(text: &str, is_prefix: bool, names_hosts: bool) -> Option<Pages> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let bare = text.trim_start_matches("https://");
    let (host, target) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
    let target =
        if is_prefix { target.strip_suffix('*').unwrap_or(target) } else { target.split('#').next()? };
    let (is_known, has_scheme) = (HOSTS.contains(&host), text != bare);
    let is_host = if names_hosts {
        is_known
    } else {
        (has_scheme && !is_prefix) || (!target.is_empty() && (has_scheme || host.ends_with(".test")))
    };
    let is_pattern = target.split('?').next()?.contains(['*', '#'])
        || (is_prefix && (target.contains('#') || target.contains("?utm")));
    if is_pattern || !(host.is_empty() || is_host) {
        return None;
    }
    let target = if target.is_empty() { "/" } else { target };
    // A site without `hosts` is one site under any name, unless that would turn a host into the whole site.
    let any_host = host.is_empty() || !(names_hosts || (is_prefix && target == "/"));
    let covers = |page: &str| match (is_prefix, target.split_once('?')) {
        (true, _) => decoded(page).starts_with(&decoded(target)),
        (false, Some((path, query))) if query.starts_with("utm") => decoded(page) == decoded(path),
        (false, Some(_)) => decoded(page) == decoded(target),
        (false, None) => decoded(page.split('?').next().unwrap()) == decoded(target),
    };
    Some(pages().filter(|(other, page)| (any_host || *other == host) && covers(page)).collect())
}

#[test]
fn what_is_purged_is_what_was_typed_or_the_sender_is_told_why_not() {
    let starts =
        ["", "", "", "https://site.test", "www.site.test", "https://nope.test", "blog", "about.html", "v1.2"];
    let paths =
        ["", "/", "/", "/blog", "/blog/", "/blog/a", "/café", "/c", "/c%23-tips", "/none", "/blog/*/a"];
    let endings = ["", "", "", "", "*", "?x=1", "?p=", "?utm=1", "#top"];
    let mut random = fastrand::Rng::with_seed(19);
    let (mut refused, mut empty, mut purged) = (0, 0, 0);
    for (rig, names_hosts) in [(rig(""), false), (rig(&format!("hosts = {HOSTS:?}")), true)] {
        misses(&rig);
        for _ in 0..250 {
            let [start, path, ending] =
                [&starts[..], &paths, &endings].map(|choices| choices[random.usize(..choices.len())]);
            let text = format!("{start}{path}{}", if path.is_empty() { "" } else { ending });
            let (way, is_prefix) = (WAYS[random.usize(..WAYS.len())], random.bool());
            // In Varnish's dialect a star belongs to a regular expression.
            if text.is_empty() || (way == "varnish" && text.contains('*')) {
                continue;
            }
            let Some((taken, said)) = send(&rig, way, is_prefix, &text) else { continue };
            let (case, gone) =
                (format!("{way}, prefix {is_prefix}, hosts {names_hosts}, {text:?}: {said}"), misses(&rig));
            let text = if way == "method" { format!("https://site.test{text}") } else { text };
            let expected = meant(&text, is_prefix, names_hosts);
            assert_eq!((taken, &gone), (expected.is_some(), &expected.unwrap_or_default()), "{case}");
            if !taken {
                assert!(
                    ["write ", "give ", "no site serves"].iter().any(|advice| said.contains(advice)),
                    "{case}"
                );
            } else if way == "command" {
                assert_eq!(
                    said.contains("0 stored objects") && said.contains("selvedge explain"),
                    gone.is_empty(),
                    "{case}"
                );
            } else if way == "page" {
                assert_eq!(serde_json::from_str::<Value>(&said).unwrap()["matched"], gone.len(), "{case}");
            }
            *if !taken {
                &mut refused
            } else if gone.is_empty() {
                &mut empty
            } else {
                &mut purged
            } += 1;
        }
    }
    assert!([refused, empty, purged].iter().all(|count| *count > 30), "{refused} {empty} {purged}");
}

#[test]
fn a_value_in_a_url_template_stands_for_itself() {
    let rig = rig("");
    misses(&rig);
    for (slug, target) in [
        ("c#-tips", "/c%23-tips"),
        ("what?", "/what%3F"),
        ("café", "/caf%C3%A9"),
        ("caf%c3%a9", "/caf%C3%A9"),
        ("blog/", "/blog/"),
    ] {
        rig.admin("POST /hooks/slug").body(json!({ "slug": slug }).to_string()).send();
        assert_eq!(misses(&rig), HOSTS.map(|host| (host, target)).into(), "{slug}");
    }
}

#[test]
fn a_tag_with_a_space_is_purged_by_its_whole_name() {
    for header in ["cache-tags", "x-cache-tags", "xkey", "cache-tag"] {
        let rig = Rig::answering(cached("page").with(&format!("{header}: summer sale")));
        rig.get("/");
        rig.purge(json!({ "tags": "summer sale" }));
        assert_eq!(rig.get("/").cache(), "MISS", "{header}");
    }
}

#[test]
fn a_folder_is_not_taken_for_a_host_nor_a_sorted_query_for_a_prefix() {
    let rig = Rig::with("strip_query = 'utm*'\n[[site.rule]]\npath = '/sorted'\nsort_query = true", |_| {
        cached("page")
    });
    for prefix in [".well-known/a", "docs.v2/api", "john.doe/a", "http:/b", "/sorted?q=a", "/s?q=a&utm=x"] {
        let reply = rig.admin("POST /purge").body(json!({ "prefixes": prefix }).to_string()).send();
        assert!(
            reply.status == 400 && ["write ", "give "].iter().any(|advice| reply.text().contains(advice)),
            "{prefix}"
        );
    }
    rig.purge(json!({ "prefixes": ["/sorted?", "/s?q=a", "example.co.uk/a", "cms:3000/a"] }));
}

#[test]
fn a_plus_is_purged_as_itself_and_as_a_space() {
    let (rig, pages) = (rig(""), ["/c++", "/cat", "/a+b", "/a%20b", "/s?q=a+b"]);
    let misses = || pages.into_iter().filter(|page| rig.get(page).cache() == "MISS").collect::<Vec<_>>();
    misses();
    for (query, expected) in
        [("prefix=/c++", &pages[..1]), ("url=/a+b", &pages[2..4]), ("url=/s?q=a%20b", &pages[4..])]
    {
        assert_eq!(rig.admin(&format!("POST /purge?{query}")).send().status, 200);
        assert_eq!(misses(), expected);
    }
}

#[test]
fn a_delivery_that_names_too_much_or_fills_no_template_purges_its_site() {
    let hook = format!(
        "[[webhook]]\nname = 'posts'\nprovider = 'strapi'\nsecret = '{TOKEN}'\ntags = ['post-{{$.id}}', 'home']"
    );
    let hooks = format!("{hook}\n[[webhook]]\nname = 'token'\nprovider = 'token'\nsecret = '{TOKEN}'");
    let rig = Rig::with(&hooks, |_| cached("page"));
    let many = |count| (0..count).map(|number| format!("/{number}")).collect::<Vec<_>>();
    let deliver =
        |hook, body: Value| rig.admin(&format!("POST /hooks/{hook}")).body(body.to_string()).send().json();
    assert_eq!(deliver("posts", json!({ "id": 1 }))["tags"], json!(["post-1", "home"]));
    assert_eq!(deliver("posts", json!({ "previous": 1 }))["all"], true);
    assert_eq!(deliver("token", json!({ "tags": many(100_001) }))["all"], true);
    assert_eq!(deliver("token", json!({ "tags": many(99_999), "urls": many(2) }))["all"], true);
    assert!(deliver("token", json!({ "tags": "a", "url": "/b" }))["skipped"].to_string().contains("`url`"));
}
