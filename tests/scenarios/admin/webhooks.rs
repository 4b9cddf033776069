//! Webhooks. The signatures here were made by the senders' own code, at the time where the clock starts.

use serde_json::{Value, json};

use crate::support::*;

const BODY: &str = r#"{"id":"a1"}"#;

fn rig(hook: &str) -> Rig {
    let others = "[[site]]\nname = 'shop'\nhosts = 'shop.test'\norigins = 'ORIGIN'";
    let settings = format!(
        "name = 'news'\nhosts = 'site.test'\n{others}\n[[webhook]]\nname = 'hook'\nsite = 'news'\n{hook}"
    );
    Rig::with(&settings, |request| cached("v1").with(&format!("surrogate-key: {}", &request.target()[1..])))
}

fn token_rig(rest: &str) -> Rig {
    rig(&format!("provider = 'token'\nsecret = 'shh'\n{rest}"))
}

fn deliver(rig: &Rig, payload: Value) -> Value {
    let reply = rig
        .request("POST /.selvedge/hooks/hook")
        .with("authorization: Bearer shh")
        .body(payload.to_string())
        .send();
    assert_eq!(
        (reply.status, reply.header("content-type")),
        (200, "application/json".into()),
        "{}",
        reply.text()
    );
    reply.json()
}

fn latest(rig: &Rig, status: &str) -> Value {
    let history = rig.admin("/purges").send().json();
    history["purges"].as_array().unwrap().iter().find(|record| record["status"] == status).unwrap().clone()
}

fn hmac(key: &str, message: &str) -> String {
    use hmac::{KeyInit, Mac};
    hex::encode(
        hmac::Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes())
            .unwrap()
            .chain_update(message)
            .finalize()
            .into_bytes(),
    )
}

#[test]
fn each_providers_signature_purges_and_any_change_to_it_does_not() {
    let contentful_headers = "x-contentful-signed-headers,x-contentful-timestamp,x-contentful-topic";
    let contentful_start = format!(
        "POST\n/hooks/hook?a%253D1%2526b%253D2\nx-contentful-signed-headers:{contentful_headers};x-contentful-timestamp:1700000000000;x-contentful-topic:ContentManagement.Entry.publish\n"
    );
    let contentful = format!(
        "x-contentful-signed-headers: {contentful_headers}\nx-contentful-timestamp: 1700000000000\nx-contentful-topic: ContentManagement.Entry.publish\nx-contentful-signature: {}",
        hmac("test-secret", &(contentful_start + BODY))
    );
    let standard = "webhook-id: msg_1\nwebhook-timestamp: 1700000000\nwebhook-signature: v1a,AAAA v1,AAAA v1,a/l4JvgGyYkJQYYUEaBLAwjT7HH+6Q5jhcWR5R3ryJg=";
    let whsec = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";
    for (provider, secret, headers, dated) in [
        ("contentful", "test-secret", &*contentful, true),
        (
            "sanity",
            "test-secret",
            "sanity-webhook-signature: t=1700000000000, v1=4G6x7-HUAxUv9jiYpQusx3DqYwLuPYUp1auMGceShaI",
            true,
        ),
        (
            "ghost",
            "test-secret",
            "x-ghost-signature: sha256=cea7fe9e64a7ff58ae70a85bbb97751de14a703b4075e2bc2ee92538899f94b9, t=1700000000000",
            true,
        ),
        (
            "ghost",
            "test-secret",
            &format!("x-ghost-signature: sha256={}, t=1700000000000", hmac("test-secret", BODY)),
            true,
        ),
        ("standard", whsec, standard, true),
        ("standard", whsec, &standard.replace("webhook-", "svix-"), true),
        (
            "github",
            "test-secret",
            "x-hub-signature-256: sha256=1403d6f0218a9696746165078f14093c5fbd05d5a92f27aab0f5980a810dd38b",
            false,
        ),
        ("storyblok", "test-secret", "webhook-signature: cf3581c494dd4fb20f662d51202db5638a410f42", false),
    ] {
        let rig = rig(&format!(
            "provider = '{provider}'\nsecret = ['cm90YXRlZA==', '{secret}']\ntags = '{{$.id}}'"
        ));
        let send = |headers: &str, body: &str| {
            headers
                .lines()
                .fold(Request::new(rig.admin_address(), "POST /hooks/hook?a=1&b=2"), Request::with)
                .body(body)
                .send()
        };
        rig.get("/a1");
        assert_eq!(
            [send("", BODY), send(headers, r#"{"id":"a1"} "#)].map(|reply| reply.status),
            [401, 401],
            "{provider}"
        );
        assert!(latest(&rig, "refused")["notes"][0].as_str().unwrap().contains("does not match"));
        assert_eq!(rig.get("/a1").cache(), "HIT");

        rig.advance(50);
        assert_eq!(send(headers, BODY).json()["tags"], json!(["a1"]), "{provider}");
        assert_eq!(rig.get("/a1").cache(), "MISS");
        rig.advance(251);
        assert_eq!(send(headers, BODY).status, if dated { 401 } else { 200 }, "{provider}");
    }
}

#[test]
fn an_unsigned_sender_may_put_the_secret_where_it_can() {
    let rig = rig("provider = 'strapi'\nsecret = 'shh'\nsecret_header = 'X-Secret'");
    let send = |query: &str, header: &str| {
        rig.request(&format!("POST /.selvedge/hooks/hook{query}")).with(header).send().status
    };
    assert_eq!(
        [send("", "x-secret: shh"), send("", "authorization: Bearer shh"), send("?token=shh", "")],
        [200; 3]
    );
    assert_eq!(
        [send("", ""), send("", "x-secret: sh"), send("", &format!("authorization: Bearer {TOKEN}"))],
        [401; 3]
    );
    assert_eq!(latest(&rig, "purged")["selectors"], json!({ "all": true, "site": "news", "soft": true }));
}

#[test]
fn templates_fan_out_skip_what_is_missing_and_stay_within_the_site() {
    let rig = token_rig(
        "tags = ['{$.kind}-{$.keys}', 'home', 'old-{$.previous.slug}']\nurls = ['/posts/{$.slug}', '{$.links[*]}']\nprefixes = '/{$.kind}/'",
    );
    let get_both =
        || ["site.test", "shop.test"].map(|host| rig.get_with("/home", &format!("host: {host}")).cache());
    get_both();
    let links = ["https://shop.test/home", "https://site.test/a", "a\nb", "https://nowhere.test/"];
    let answer = deliver(
        &rig,
        json!({ "kind": "post", "keys": [1, "Two"], "slug": "/é", "previous": {}, "links": links }),
    );
    assert_eq!(answer["tags"], json!(["post-1", "post-two", "home"]));
    assert_eq!(
        (&answer["urls"], &answer["prefixes"]),
        (&json!(["/posts/%C3%A9", "site.test/a"]), &json!(["/post/"]))
    );
    assert_eq!(answer["skipped"][0], "skipped old-{$.previous.slug}: the payload has no such field");
    assert_eq!(
        (answer["skipped"].as_array().unwrap().len(), &latest(&rig, "purged")["notes"]),
        (4, &answer["skipped"])
    );
    assert_eq!(get_both(), ["MISS", "HIT"]);
}

#[test]
fn an_empty_or_filtered_delivery_is_acknowledged_and_on_record() {
    let rig = token_rig("events = ['publish', 'entry.un*']");
    for (event, expected) in [
        (json!("Entry.Publish"), "purged"),
        (json!("entry.unpublish"), "purged"),
        (json!("entry.update"), "ignored"),
        (json!(null), "purged"),
    ] {
        assert_eq!(deliver(&rig, json!({ "event": event, "tags": ["a"] }))["status"], expected);
    }
    assert_eq!(deliver(&rig, json!({ "event": "publish" }))["status"], "empty");
    assert!(
        latest(&rig, "refused")["notes"][0]
            .as_str()
            .unwrap()
            .starts_with("the delivery selects nothing; skipped {$.tags}")
    );
    assert_eq!(latest(&rig, "ignored")["source"], "webhook hook");
}

#[test]
fn github_may_send_a_form_and_its_ping_purges_nothing() {
    let rig = rig("provider = 'github'\nsecret = 'shh'\ntags = '{$.ref}'");
    let form = "payload=%7B%22ref%22%3A%22main%22%7D";
    let request = rig
        .request("POST /.selvedge/hooks/hook")
        .with(&format!("x-hub-signature-256: sha256={}", hmac("shh", form)))
        .body(form);
    assert_eq!(request.clone().with("x-github-event: ping").send().json()["status"], "ignored");
    assert_eq!(request.with("x-github-event: push").send().json()["tags"], json!(["main"]));
}

#[test]
fn large_deliveries_work_and_oversize_or_deep_ones_are_refused_at_once() {
    let rig = token_rig("");
    rig.get("/9999");
    assert_eq!(deliver(&rig, json!({ "tags": (0..10_000).collect::<Vec<_>>() }))["tags"][9999], "9999");
    assert_eq!(rig.get("/9999").cache(), "MISS");
    let request = rig.request("POST /.selvedge/hooks/hook").with("authorization: Bearer shh");
    assert_eq!(request.clone().with("content-length: 20000000").send().status, 413);
    assert_eq!(request.body("[".repeat(100_000)).send().status, 400);
    for line in [
        "POST /.selvedge/hooks/other",
        "POST /.selvedge/purge?all",
        "/.selvedge/stats",
        "/.selvedge/hooks/../purges",
    ] {
        assert_eq!(rig.get_with(line, &format!("authorization: Bearer {TOKEN}")).status, 404, "{line}");
    }
}

#[test]
fn a_repeat_catches_a_cms_whose_api_lags_its_webhook() {
    let rig = token_rig("repeat_after = ['20s', '40s']");
    deliver(&rig, json!({ "tags": ["page"] }));
    assert_eq!(rig.get("/page").summary(), "MISS v1");
    rig.origin.answer(cached("v2"));
    rig.advance(19);
    assert_eq!(rig.get("/page").summary(), "HIT v1");
    rig.advance(1);
    rig.until_stat("/purges", 2);
    assert_eq!(rig.get("/page").summary(), "MISS v2");
    rig.advance(20);
    rig.until_stat("/purges", 3);
}

#[test]
fn notify_passes_the_delivery_on_and_purges_again_once_it_has_answered() {
    let gate = Gate::new();
    let held = gate.clone();
    let next = Origin::new(move |_| ok("revalidated").after(&held));
    let rig =
        token_rig(&format!("notify = {{ url = '{}/api/revalidate?a=1', headers.X-Key = 'k' }}", next.url()));
    assert_eq!(deliver(&rig, json!({ "tags": ["page"] }))["notify"], "no answer yet");
    gate.expect(1);
    let passed = next.last();
    assert_eq!(
        [passed.target(), &passed.text(), &passed.header("x-key")],
        ["/api/revalidate?a=1", r#"{"tags":["page"]}"#, "k"]
    );
    assert_eq!(rig.get("/page").summary(), "MISS v1");
    rig.origin.answer(cached("v2"));
    gate.open();
    rig.until_stat("/purges", 2);
    assert_eq!(rig.get("/page").summary(), "MISS v2");

    next.stop();
    deliver(&rig, json!({ "tags": ["page"] }));
    until("the failure is on record", || {
        latest(&rig, "purged")["notes"].to_string().contains("which failed")
    });
}

#[test]
fn ghosts_invalidation_header_is_honoured() {
    let rig = Rig::new(|request| cached("").with(&format!("x-cache-invalidate: {}", request.text())));
    for (listed, expected) in
        [("", ["HIT", "HIT"]), ("/p/1/, /p/1/?member=free", ["MISS", "HIT"]), ("/*", ["MISS", "MISS"])]
    {
        drop(["/p/1/", "/"].map(|path| rig.get(path)));
        rig.request("PUT /ghost/api/admin/posts/1/").body(listed).send();
        assert_eq!(["/p/1/", "/"].map(|path| rig.get(path).cache()), expected);
    }
}

#[test]
fn a_sites_token_purges_that_site_and_nothing_else() {
    let sites = "name = 'news'\nhosts = 'site.test'\n[[site]]\nname = 'shop'\nhosts = 'shop.test'\norigins = 'ORIGIN'";
    let rig = Rig::configured(
        "admin.site_tokens = [{ site = 'news', token = 'mine' }]",
        sites,
        Origin::new(|_| cached("")),
    );
    let get_both =
        || ["site.test", "shop.test"].map(|host| rig.get_with("/", &format!("host: {host}")).cache());
    let send =
        |line| Request::new(rig.admin_address(), line).with("authorization: Bearer mine").send().status;
    get_both();
    assert_eq!(
        [
            "POST /purge?all&site=shop",
            "POST /purge?host=shop.test",
            "POST /purge?url=shop.test/",
            "/stats",
            "/purges"
        ]
        .map(send),
        [403; 5]
    );
    assert_eq!(rig.get_with("PURGE /", "host: shop.test\nauthorization: Bearer mine").status, 403);
    assert_eq!(send("POST /purge?all"), 200);
    assert_eq!(get_both(), ["MISS", "HIT"]);
}

#[test]
fn an_authentic_delivery_that_is_hard_to_read_still_purges() {
    let rig = token_rig("tags = '{$.id}'");
    for (body, expected) in [
        (
            &br#"{"id": "a", "excerpt": "cut \ud83d", "more": "\ude00 \ud83d\ude00 \\ud83d"}"#[..],
            ["MISS", "HIT"],
        ),
        (b"{\"id\": \"a\", \"excerpt\": \"caf\xe9\"}", ["MISS", "HIT"]),
        (b"{\"id\": \"a\", \"cut", ["MISS", "MISS"]),
        (&[b'['; 1000], ["MISS", "MISS"]),
    ] {
        let caches = || ["/a", "/b"].map(|path| rig.get(path).cache());
        caches();
        let reply =
            rig.request("POST /.selvedge/hooks/hook").with("authorization: Bearer shh").body(body).send();
        assert_eq!(caches(), expected, "{}", reply.text());
        assert_eq!(reply.text().contains("whole site"), expected[1] == "MISS");
    }
}

#[test]
fn storyblok_refreshes_a_storys_pages_or_else_the_site() {
    use hmac::{KeyInit, Mac};
    let rig = rig("provider = 'storyblok'\nsecret = 'shh'");
    for (payload, purged) in [
        (json!({ "action": "published", "story_id": 1, "full_slug": "home" }), "/"),
        (json!({ "action": "published", "story_id": 1, "full_slug": "blog/" }), "/blog"),
        (
            json!({ "action": "published", "story_id": 1, "full_slug": "a", "full_slug__i18n__de": "de/a" }),
            "/de/a",
        ),
        (json!({ "action": "deleted", "story_id": 1 }), "/ /blog /de/a"),
        (json!({ "action": "moved", "story_id": 1, "full_slug": "new" }), "/ /blog /de/a"),
        (json!({ "action": "merged", "release_id": 1 }), "/ /blog /de/a"),
    ] {
        let misses = || {
            ["/", "/blog", "/de/a"]
                .into_iter()
                .filter(|path| rig.get(path).cache() == "MISS")
                .collect::<Vec<_>>()
                .join(" ")
        };
        misses();
        let signature = hmac::Hmac::<sha1::Sha1>::new_from_slice(b"shh")
            .unwrap()
            .chain_update(payload.to_string())
            .finalize();
        let request = rig
            .request("POST /.selvedge/hooks/hook")
            .with(&format!("webhook-signature: {}", hex::encode(signature.into_bytes())));
        assert_eq!(request.body(payload.to_string()).send().status, 200);
        assert_eq!(misses(), purged, "{payload}");
    }
}

#[test]
fn a_token_hooks_body_may_ask_for_soft_or_for_all() {
    let rig = token_rig("");
    assert_eq!(deliver(&rig, json!({ "tags": ["a"], "soft": true }))["soft"], true);
    let all = deliver(&rig, json!({ "all": true }));
    assert_eq!((&all["all"], &all["soft"], &all["site"]), (&json!(true), &json!(false), &json!("news")));
}

#[test]
fn each_repeat_notifies_and_then_purges() {
    let (gate, next) = (Gate::new(), Origin::new(|_| ok("")));
    let rig = token_rig(&format!("repeat_after = ['5s', '9s']\nnotify.url = '{}'", next.url()));
    deliver(&rig, json!({ "tags": ["page"] }));
    rig.until_stat("/purges", 2);
    next.answer(ok("").after(&gate));
    rig.advance(5);
    gate.expect(1);
    assert_eq!([rig.get("/page").cache(), rig.get("/page").cache()], ["MISS", "HIT"]);
    gate.open();
    rig.until_stat("/purges", 3);
    assert_eq!(rig.get("/page").cache(), "MISS");
    rig.advance(4);
    rig.until_stat("/purges", 4);
    assert_eq!((next.count(), next.last().text()), (3, r#"{"tags":["page"]}"#.into()));
}
