//! Webhooks whose purge, taken at its word, would leave an old or a withdrawn page in view.

use hmac::{KeyInit, Mac};
use serde_json::{Value, json};

use crate::support::*;

const PATH: &str = "/.selvedge/hooks/hook";

fn hook(provider: &str, rest: &str) -> String {
    format!("[[webhook]]\nname = 'hook'\nprovider = '{provider}'\nsecret = 'shh'\n{rest}")
}

/// It has the proof of every provider here, from the time where the clock starts.
fn deliver(rig: &Rig, headers: &str, payload: &Value) -> Value {
    let sign = |message: String| {
        let key = hmac::Hmac::<sha2::Sha256>::new_from_slice(b"shh").unwrap();
        hex::encode(key.chain_update(message).finalize().into_bytes())
    };
    let contentful = sign(format!("POST\n{PATH}\nx-contentful-timestamp:1700000000000\n{payload}"));
    let of_body = sign(payload.to_string());
    let headers = format!(
        "authorization: Bearer shh\nx-hub-signature-256: sha256={of_body}\nx-ghost-signature: sha256={of_body}, t=1700000000000\n\
        x-contentful-signed-headers: x-contentful-timestamp\nx-contentful-timestamp: 1700000000000\n\
        x-contentful-signature: {contentful}\n{headers}"
    );
    let reply = headers
        .lines()
        .fold(rig.request(&format!("POST {PATH}")), Request::with)
        .body(payload.to_string())
        .send();
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()
}

/// Those of `paths` that are not hits. They are all stored afterwards.
pub fn misses(rig: &Rig, paths: &str) -> String {
    paths.split(' ').filter(|path| rig.get(path).cache() != "HIT").collect::<Vec<_>>().join(" ")
}

fn entry(id: &str) -> Value {
    json!({ "sys": { "id": id, "contentType": { "sys": { "id": "post" } } } })
}

#[test]
fn a_hook_that_purges_by_tag_makes_the_pages_of_an_origin_without_tags_new() {
    for (settings, tags) in [("", ""), ("", "surrogate-key: of-another-kind"), ("tags = 'pages'", "")] {
        let rig = Rig::with(&hook("contentful", settings), move |_| cached("old").with(tags));
        misses(&rig, "/ /a1");
        assert!(deliver(&rig, "", &entry("a1"))["skipped"][0].as_str().unwrap().contains("whole site"));
        assert_eq!(misses(&rig, "/ /a1"), "/ /a1");
    }
}

#[test]
fn it_stays_narrow_where_the_origin_has_the_tags_even_for_two_deliveries_in_a_row() {
    let (rig, _folder) = crate::store::disk::with_disk(&hook("contentful", ""), crate::store::disk::pages);
    misses(&rig, "/a1 /other");
    deliver(&rig, "", &entry("a1"));
    deliver(&rig, "", &entry("a1"));
    assert_eq!(misses(&rig, "/a1 /other"), "/a1");
    // The page is then only on disk.
    let rig = rig.restart();
    misses(&rig, "/other");
    deliver(&rig, "", &entry("a1"));
    assert_eq!(misses(&rig, "/a1 /other"), "/a1");
}

#[test]
fn a_slug_that_names_no_stored_page_purges_the_site() {
    let templates = hook("strapi", "urls = '/articles/{$.entry.slug}'\ntags = 'listings'");
    let rig = Rig::with(&format!("[[site.rule]]\npath = '/'\ntags = 'listings'\n{templates}"), |request| {
        if request.target() == "/articles/renamed" {
            status(404).with("cache-control: max-age=9")
        } else {
            cached("")
        }
    });
    let pages = "/ /articles/hello /about";
    for (slug, expected) in [("hello", "/ /articles/hello"), ("renamed", pages), ("about", pages)] {
        misses(&rig, &format!("{pages} /articles/renamed"));
        deliver(&rig, "", &json!({ "event": "entry.update", "entry": { "slug": slug } }));
        assert_eq!(misses(&rig, pages), expected, "{slug}");
    }
}

#[test]
fn strapis_recipe_makes_every_page_that_may_show_an_entry_new() {
    let recipe = include_str!("../../../examples/recipes/strapi.toml");
    let site = recipe[recipe.find("preset =").unwrap()..]
        .replace(r#"{ env = "STRAPI_WEBHOOK_SECRET" }"#, "'shh'")
        .replace(r#"name = "strapi""#, "name = 'hook'");
    let rig = Rig::with(&site, |_| ok("old").with("content-type: text/html"));
    let pages = "/ /articles/hello /authors/ada";
    misses(&rig, pages);
    assert_eq!(misses(&rig, pages), "");
    deliver(&rig, "", &json!({ "event": "entry.update", "entry": { "slug": "hello" } }));
    assert_eq!(misses(&rig, pages), pages);
}

#[test]
fn a_hook_that_is_soft_by_default_is_hard_when_something_is_withdrawn() {
    let post =
        |current: Value, previous: Value| json!({ "post": { "current": current, "previous": previous } });
    let push = "x-github-event: push";
    for (provider, settings, headers, payload, is_gone) in [
        ("strapi", "", "", json!({ "event": "entry.update" }), false),
        ("strapi", "", "", json!({ "event": "entry.unpublish" }), true),
        ("strapi", "", "x-strapi-event: media.delete", json!({}), true),
        ("strapi", "soft = true", "", json!({ "event": "entry.unpublish" }), false),
        ("directus", "", "", json!({ "event": "archives.items.update", "payload": { "title": "a" } }), false),
        (
            "directus",
            "",
            "",
            json!({ "event": "posts.items.update", "payload": { "status": "draft" } }),
            true,
        ),
        ("directus", "", "", json!({ "event": "posts.items.delete", "payload": ["1"] }), true),
        ("github", "", push, json!({ "commits": [{ "modified": ["a.md"], "removed": [] }] }), false),
        ("github", "", push, json!({ "commits": [{ "removed": ["a.md"] }] }), true),
        (
            "directus",
            "",
            "",
            json!({ "event": "posts.items.update", "payload": { "published": false } }),
            true,
        ),
        ("directus", "", "", json!({ "event": "posts.items.update", "payload": { "hidden": true } }), true),
        ("directus", "", "", json!({ "event": "posts.items.update", "payload": { "status": null } }), true),
        ("directus", "", "", json!({ "event": "posts.items.update", "payload": { "published": 0 } }), true),
        ("directus", "", "", json!({ "collection": "posts" }), true),
        ("directus", "", "", json!({ "$trigger": { "event": "posts.items.delete" } }), true),
        ("strapi", "", "", json!({ "event": "entry.update", "entry": { "publishedAt": null } }), true),
        ("github", "", push, json!({ "forced": true }), true),
        ("github", "", "x-github-event: release", json!({ "action": "unpublished" }), true),
        ("ghost", "", "", post(json!({ "status": "published" }), json!({ "title": "a" })), false),
        ("ghost", "", "", post(json!({ "status": "draft" }), json!({ "status": "published" })), true),
        ("ghost", "", "", post(json!({ "visibility": "paid" }), json!({ "visibility": "public" })), true),
        ("ghost", "", "", post(json!({}), json!({ "id": "1" })), true),
        ("ghost", "", "", json!({ "event": "site.changed" }), true),
    ] {
        let page = ok("page").with("cache-control: max-age=60, stale-while-revalidate=60");
        let rig = Rig::with(&hook(provider, settings), move |_| page.clone());
        rig.get("/");
        deliver(&rig, headers, &payload);
        rig.origin.stop();
        assert_eq!(rig.get("/").status, if is_gone { 502 } else { 200 }, "{provider} {payload}");
    }
}
