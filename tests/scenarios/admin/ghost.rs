//! Ghost's webhooks under its preset, with the payloads of version 6.

use hmac::{KeyInit, Mac};
use serde_json::{Value, json};

use super::webhook_reach::misses;
use crate::support::*;

/// With its own `ttl`, a site keeps Markdown too.
const SITE: &str =
    "preset = 'ghost'\nttl = '1h'\n[[webhook]]\nname = 'ghost'\nprovider = 'ghost'\nsecret = 'shh'";
const DIGESTS: &str = "/llms.txt /llms-full.txt /.well-known/llms.txt /.well-known/llms-full.txt";
const POSTS: &str = "/one/ /one.md /blog/one.md /two/ /two.md";

fn ghost(request: &Message) -> Script {
    let (media_type, body) = match request.target().rsplit('.').next() {
        _ if request.method() == "POST" => {
            return status(201).with("x-cache-invalidate: /*").with("location: /ghost/api/admin/posts/one/");
        }
        _ if request.method() == "PUT" => return ok("{}").with("x-cache-invalidate: /*"),
        Some("md") => ("text/markdown", "# A post"),
        Some("txt") => ("text/plain", "# All posts"),
        Some("png") => ("image/png", "an image"),
        _ => ("text/html", "<a href=/llms.txt>For robots</a>"),
    };
    cached(body).with(&format!("content-type: {media_type}")).with("etag: \"1\"")
}

/// A site that has `paths` stored.
fn site_with(paths: &str) -> Rig {
    let rig = Rig::with(SITE, ghost);
    assert_eq!(misses(&rig, paths), paths);
    rig
}

/// `sent` is in seconds from the start of the clock.
fn deliver(rig: &Rig, payload: &Value, sent: u64) {
    let sent = (1_700_000_000 + sent) * 1000 + 500;
    let key = hmac::Hmac::<sha2::Sha256>::new_from_slice(b"shh").unwrap();
    let digest = hex::encode(key.chain_update(format!("{payload}{sent}")).finalize().into_bytes());
    let request = rig.request("POST /.selvedge/hooks/ghost").body(payload.to_string());
    let reply = request.with(&format!("x-ghost-signature: sha256={digest}, t={sent}")).send();
    assert_eq!((reply.status, &reply.json()["status"]), (200, &json!("purged")));
}

fn notice() -> Value {
    json!({ "event": "site.changed" })
}

/// A post's id is its slug here. `made` is in seconds from the start of the clock.
fn edit(slug: &str, made: u64) -> Value {
    let updated_at = format!("2023-11-14T22:13:{}.000Z", 20 + made);
    let current = json!({ "id": slug, "slug": slug, "status": "published", "updated_at": updated_at });
    let previous = json!({ "title": "Old", "updated_at": "2023-01-01T00:00:00.000Z" });
    json!({ "event": "post.published.edited", "post": { "current": current, "previous": previous } })
}

fn tag(previous: &Value) -> Value {
    json!({ "tag": { "current": { "id": "7", "slug": "news" }, "previous": previous } })
}

#[test]
fn a_withdrawn_post_leaves_its_markdown_and_the_digests_and_other_posts_stay() {
    let mut unpublished = edit("one", 0);
    unpublished["post"]["current"]["status"] = "draft".into();
    unpublished["post"]["previous"]["status"] = "published".into();
    let deleted = json!({ "post": { "current": {}, "previous": edit("one", 0)["post"]["current"] } });
    let mut renamed = edit("uno", 0);
    renamed["post"]["previous"]["slug"] = "one".into();
    let paths = format!("{POSTS} {DIGESTS} /LLMS.txt/");
    for payload in [unpublished, deleted, renamed, edit("one", 0)] {
        let rig = site_with(&paths);
        deliver(&rig, &payload, 0);
        deliver(&rig, &notice(), 0);
        assert_eq!(misses(&rig, &paths), format!("/one/ /one.md /blog/one.md {DIGESTS} /LLMS.txt/"));
    }
}

#[test]
fn markdown_is_still_found_after_a_304() {
    let rig = site_with("/one.md");
    rig.origin.answer(status(304).with("etag: \"1\""));
    rig.purge(json!({ "tags": "pages", "soft": true }));
    assert_eq!(rig.get("/one.md").text(), "# A post");
    rig.origin.answer(status(404));
    deliver(&rig, &edit("one", 0), 0);
    assert_eq!(rig.get("/one.md").status, 404);
}

#[test]
fn a_renamed_tag_purges_all_markdown_and_no_image() {
    let paths = format!("{POSTS} /favicon.png");
    let rig = site_with(&paths);
    deliver(&rig, &tag(&json!({ "name": "Old" })), 0);
    deliver(&rig, &notice(), 0);
    assert_eq!(misses(&rig, &paths), "/one.md /blog/one.md /two.md");
}

#[test]
fn a_sitemap_that_is_stored_between_a_delivery_and_its_notice_is_purged() {
    let rig = Rig::with(SITE, ghost);
    deliver(&rig, &edit("one", 0), 0);
    misses(&rig, "/sitemap-posts.xml /one/");
    deliver(&rig, &notice(), 0);
    assert_eq!(misses(&rig, "/sitemap-posts.xml /one/"), "/sitemap-posts.xml");
}

/// What is purged by a request through the edge, when `delivered` is all that Ghost sends meanwhile.
fn purged_by(lines: &[&str], delivered: &Value) -> String {
    let rig = site_with("/one/ /two/ /three/");
    let gate = Gate::new();
    let held = gate.clone();
    rig.origin.set(move |request| ghost(request).after(&held));
    let saves: Vec<_> = lines.iter().map(|line| rig.request(line).body("{}").spawn()).collect();
    gate.expect(saves.len());
    deliver(&rig, delivered, 0);
    gate.open();
    for save in saves {
        assert!(save.join().unwrap().status < 300);
    }
    misses(&rig, "/one/ /two/ /three/")
}

const SAVE: &str = "PUT /ghost/api/admin/posts/one/?formats=lexical";

#[test]
fn an_edit_through_the_edge_is_left_to_its_own_delivery() {
    for line in [SAVE, "POST /ghost/api/admin/posts/"] {
        assert_eq!(purged_by(&[line], &edit("one", 0)), "/one/", "{line}");
    }
}

#[test]
fn an_edit_whose_deliveries_are_lost_is_purged_while_another_editor_saves() {
    assert_eq!(purged_by(&[SAVE], &edit("two", 0)), "/one/ /two/ /three/");
    assert_eq!(purged_by(&[SAVE, SAVE], &edit("one", 0)), "/one/ /two/ /three/");
    assert_eq!(purged_by(&["PUT /ghost/api/admin/posts/bulk/"], &edit("two", 0)), "/one/ /two/ /three/");
}

/// Whether the last of these deliveries, each with the time at which it is sent, purges a post that none names.
fn is_widened(deliveries: &[(Value, u64)]) -> bool {
    let rig = Rig::with(SITE, ghost);
    let mut elapsed = 0;
    for (payload, sent) in deliveries {
        rig.advance(sent.saturating_sub(elapsed));
        elapsed = elapsed.max(*sent);
        rig.get("/one/");
        deliver(&rig, payload, *sent);
    }
    rig.get("/one/").cache() != "HIT"
}

#[test]
fn each_edit_explains_its_own_notice() {
    assert!(!is_widened(&[(edit("two", 0), 0), (edit("three", 0), 0), (notice(), 0), (notice(), 0)]));
    assert!(!is_widened(&[(notice(), 0), (edit("two", 1), 1), (notice(), 1)]));
}

#[test]
fn another_editors_delivery_does_not_explain_the_notice_of_one_that_was_lost() {
    let two = || edit("two", 0);
    for (case, deliveries) in [
        ("it has had its notice", vec![(two(), 0), (notice(), 0), (notice(), 0)]),
        ("it came after its notice", vec![(notice(), 0), (two(), 2), (notice(), 2)]),
        ("it came twice", vec![(two(), 0), (notice(), 0), (two(), 2), (notice(), 2)]),
        ("it was made later", vec![(edit("two", 1), 1), (notice(), 0)]),
        ("it made a tag", vec![(tag(&json!({})), 0), (two(), 0), (notice(), 0), (notice(), 0)]),
    ] {
        assert!(is_widened(&deliveries), "{case}");
    }
}
