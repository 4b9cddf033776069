//! Other caches' purge protocols, replayed as their clients send them.

use serde_json::{Value, json};

use crate::support::*;

fn rig(dialect: &str, guard: &str) -> Rig {
    let others = "[[site]]\nname = 'shop'\nhosts = 'shop.test'\norigins = 'ORIGIN'";
    let port = format!("[[compat]]\ndialect = '{dialect}'\nlisten = '127.0.0.1:0'\nsite = 'news'\n{guard}");
    Rig::with(&format!("name = 'news'\nhosts = ['site.test', 'www.site.test']\n{others}\n{port}"), |_| {
        cached("").with("xkey: a")
    })
}

fn send(rig: &Rig, line: &str, headers: &str, body: &str) -> Reply {
    headers.lines().fold(Request::new(rig.edge.compat_addresses()[0], line), Request::with).body(body).send()
}

/// The last purge on record, without the fields that are the same for all.
fn purged(rig: &Rig) -> Value {
    let history = rig.admin("/purges").send().json();
    let mut selectors = history["purges"][0]["selectors"].as_object().unwrap().clone();
    assert_eq!(selectors.remove("site").unwrap(), "news");
    selectors.retain(|_, value| value != false);
    selectors.into()
}

#[test]
fn varnish_clients_are_understood() {
    let rig = rig("varnish", "allow = '127.0.0.1/32'");
    let tags = |tags: &[&str]| json!({ "tags": tags });
    for (line, headers, expected) in [
        ("PURGE /", "xkey: a b", tags(&["a", "b"])),
        ("PURGEKEYS /", "xkey-softpurge: a b", json!({ "tags": ["a", "b"], "soft": true })),
        ("PURGEKEYS /", "xkey-purge: a", tags(&["a"])),
        ("PURGETAGS /", "x-cache-tags: a,b(1)", tags(&["a", "b(1)"])),
        (
            "BAN /",
            "x-cache-tags: (^|,)(a\\-1|b\\|c)(,|$)\nx-host: .*\nx-url: .*\nx-content-type: .*",
            tags(&["a-1", "b|c"]),
        ),
        (
            "BAN /",
            "host: 10.0.0.1\napiplatform-ban-regex: (/books|/book\\-reviews/a\\.b)($|\\,)",
            tags(&["/books", "/book-reviews/a.b"]),
        ),
        ("PURGE /", "surrogate-key: /books, /books/1", tags(&["/books", "/books/1"])),
        (
            "PURGE /",
            "host: varnish\nx-magento-tags-pattern: ((^|,)cat_p_1(,|$))|((^|,)FPC(,|$))",
            tags(&["cat_p_1", "fpc"]),
        ),
        ("PURGE /", "x-magento-tags-pattern: .*", json!({ "all": true })),
        ("PURGE /", "clear-cache: true", json!({ "all": true })),
        ("PURGE /", "x-purge-method: tags\nx-cache-tags-pattern: p-4|feed", tags(&["p-4", "feed"])),
        ("BAN /", "purge-cache-tags: node:1|config:system.site", tags(&["node:1", "config:system.site"])),
        ("BAN /", "x-cache-tags: node:1,node_list\tuser:2", tags(&["node:1", "node_list", "user:2"])),
        ("BAN /tags", "cache-tags: node:1 node_list", tags(&["node:1", "node_list"])),
        ("PURGE /", "x-purge-method: default", json!({ "urls": ["site.test/"] })),
        (
            "PURGE /blog/?page=2",
            "host: www.site.test:8000",
            json!({ "urls": ["www.site.test/blog/?page=2"] }),
        ),
        ("PURGE /blog/", "host: shop.test", json!({ "urls": ["/blog/"] })),
        ("PURGE /.*", "x-purge-method: regex", json!({ "prefixes": ["site.test/"] })),
        (
            "PURGE /wp-content/themes/.*",
            "x-purge-method: regex",
            json!({ "prefixes": ["site.test/wp-content/themes/"] }),
        ),
        ("BAN /.*", "", json!({ "prefixes": ["site.test/"] })),
        ("BAN /news/*", "", json!({ "prefixes": ["site.test/news/"] })),
        (
            "BAN /",
            "x-host: ^(site.test|www.site.test)$\nx-url: .*",
            json!({ "hosts": ["site.test", "www.site.test"] }),
        ),
        ("BAN /", "x-host: .*\nx-url: ^/a\\.b/.*", json!({ "prefixes": ["/a.b/"] })),
        ("BAN /", "x-host: ^(site.test)$\nx-url: ^/a$", json!({ "urls": ["site.test/a"] })),
    ] {
        assert_eq!((send(&rig, line, headers, "").status, purged(&rig)), (200, expected), "{line} {headers}");
    }
    let get_both =
        || ["site.test", "shop.test"].map(|host| rig.get_with("/", &format!("host: {host}")).cache());
    get_both();
    send(&rig, "PURGE /", "xkey: a", "");
    assert_eq!(get_both(), ["MISS", "HIT"]);
}

#[test]
fn what_cannot_be_mapped_is_refused_on_the_record_and_purges_nothing() {
    let rig = rig("varnish", "allow = '127.0.0.1'");
    for (line, headers, cause) in [
        ("BAN /", "x-cache-tags: node:\\d", "character class"),
        ("BAN /", "x-cache-tags: a|node.*", "operator *"),
        ("BAN /", "x-cache-tags: (a|b)c", "text follows"),
        ("BAN /", "x-cache-tags: a(b|c)", "operator ("),
        ("BAN /", "x-cache-tags: (a|b", "not closed"),
        ("BAN /", "x-url: ^/(a|b)/", "operator ("),
        ("BAN /", "x-url: \\.png$", "start it with ^"),
        ("BAN /", "x-url: .*\nx-content-type: image/png", "content type"),
        ("BAN /", "x-host: ^(shop.test)$", "does not serve shop.test"),
        ("BAN /a/*/b", "", "operator *"),
        ("BAN /node/[0-9]", "", "operator ["),
        ("BAN /news/.+", "", "operator +"),
        ("BAN /", "x-cache-tags: (^|,)product-", "whatever starts so"),
        ("BAN /", "x-cache-tags: a|^(b|c)", "whatever starts so"),
        ("PURGE /", "x-url: news", "start it with ^"),
        ("BAN /", "", "names no tags"),
        ("PURGEKEYS /", "", "names no tags"),
        ("PURGE /", "x-pool: .*", "names no tags"),
        ("PURGE /", "xkey:", "selects nothing"),
    ] {
        assert_eq!(send(&rig, line, headers, "").status, 400, "{line} {headers}");
        let record = &rig.admin("/purges").send().json()["purges"][0];
        assert!(
            record["status"] == "refused" && record["notes"][0].as_str().unwrap().contains(cause),
            "{headers}: {record}"
        );
    }
    assert_eq!((send(&rig, "GET /", "", "").status, &rig.stats()["purges"]), (405, &json!(0)));
}

#[test]
fn a_port_checks_the_address_the_token_or_both() {
    for (guard, headers, expected) in [
        ("allow = '10.0.0.0/8'", "x-forwarded-for: 10.0.0.1", 403),
        ("allow = '10.0.0.0/8'\ntoken = 'shh'", "x-purge-key: shh", 403),
        ("allow = '127.0.0.1'\ntoken = 'shh'", "", 401),
        ("token = 'shh'", "x-purge-key: sh", 401),
        ("token = 'shh'", "x-purge-key: shh", 200),
        ("token = 'shh'", "authorization: Basic dXNlcjpzaGg=", 200),
    ] {
        let rig = rig("varnish", guard);
        assert_eq!(
            (send(&rig, "PURGE /", headers, "").status, &rig.stats()["purges"]),
            (expected, &json!(u8::from(expected == 200)))
        );
    }
}

#[test]
fn fastlys_clients_are_understood() {
    let rig = rig("fastly", "token = 'shh'");
    let send = |line: &str, headers: &str, body: &str| {
        send(&rig, line, &format!("host: api.fastly.com\nfastly-key: shh\n{headers}"), body).json()
    };
    assert_eq!(send("GET /service/s1", "", "")["name"], "news");
    assert_eq!(
        send("POST /service/s1/purge", "surrogate-key: p-6 Holos \nfastly-soft-purge: 1", ""),
        json!({ "p-6": "1", "Holos": "1" })
    );
    assert_eq!(purged(&rig), json!({ "tags": ["p-6", "holos"], "soft": true }));
    assert_eq!(send("POST /service/s1/purge", "", r#"{"surrogate_keys":["a"]}"#), json!({ "a": "2" }));
    for (line, headers, expected) in [
        (
            "POST /service/s1/purge//books/1:%C3%A9?",
            "",
            json!({ "tags": ["/books/1:é?", "/books/1:%c3%a9?"] }),
        ),
        ("POST /service/s1/purge_all", "fastly-soft-purge: 1", json!({ "all": true })),
        ("POST /purge/site.test/a/b/c/d?e=1", "", json!({ "urls": ["site.test/a/b/c/d?e=1"] })),
        (
            "POST /purge/https://site.test/a",
            "fastly-soft-purge: 0",
            json!({ "urls": ["site.test/a"], "soft": true }),
        ),
        ("PURGE /a", "host: site.test", json!({ "urls": ["site.test/a"] })),
    ] {
        let answer = send(line, headers, "");
        assert!(answer["status"] == "ok" && answer["id"].is_string(), "{answer}");
        assert_eq!(purged(&rig), expected);
    }
    assert!(send("POST /purge/shop.test/", "", "")["msg"].as_str().unwrap().contains("does not serve"));
}

#[test]
fn cloudflares_clients_are_understood() {
    let rig = rig("cloudflare", "token = 'shh'");
    let zone = send(&rig, "GET /client/v4/zones/?name=site.test&status=active", "x-auth-key: shh", "").json();
    assert_eq!(zone["result"][0]["name"], "site.test");
    for (line, body, expected) in [
        ("POST purge_cache", json!({ "tags": ["A"] }), json!({ "tags": ["a"] })),
        (
            "POST invalidate_cache",
            json!({ "hosts": ["site.test"] }),
            json!({ "hosts": ["site.test"], "soft": true }),
        ),
        ("POST purge_cache", json!({ "prefixes": ["site.test/a"] }), json!({ "prefixes": ["site.test/a"] })),
        (
            "POST purge_cache",
            json!({ "files": ["https://site.test/a", { "url": "https://site.test/b", "headers": {} }] }),
            json!({ "urls": ["site.test/a", "site.test/b"] }),
        ),
        ("DELETE purge_cache", json!({ "purge_everything": true }), json!({ "all": true })),
    ] {
        let answer = send(
            &rig,
            &line.replace(' ', " /client/v4/zones/z1/"),
            "authorization: Bearer shh",
            &body.to_string(),
        )
        .json();
        assert!(answer["success"] == true && answer["result"]["id"].is_string(), "{answer}");
        assert_eq!(purged(&rig), expected);
    }
    let refused = send(&rig, "POST /client/v4/zones/z1/purge_cache", "authorization: Bearer shh", "{}");
    assert!(
        refused.status == 400
            && refused.json()["success"] == false
            && refused.json()["errors"][0]["message"].is_string()
    );
}

#[test]
fn cloudflares_plugin_gets_its_answers_and_a_stray_url_costs_no_other() {
    let rig = rig("cloudflare", "allow = '127.0.0.1'");
    for (path, result) in [
        ("pagerules?status=active", json!([])),
        ("settings/always_use_https", json!({ "id": "always_use_https", "value": "off", "editable": false })),
    ] {
        let reply = send(&rig, &format!("GET /client/v4/zones/a/{path}"), "", "").json();
        assert_eq!((&reply["success"], &reply["result"]), (&json!(true), &result));
    }
    let files =
        r#"{"files": ["https://cdn.other.test/a.png", "https://site.test/a", "https://shop.test/a"]}"#;
    let reply = send(&rig, "DELETE /client/v4/zones/a/purge_cache", "", files).json();
    assert_eq!((&reply["success"], purged(&rig)), (&json!(true), json!({ "urls": ["site.test/a"] })));
    assert!(reply["messages"][0]["message"].as_str().unwrap().contains("cdn.other.test"));
    assert!(
        rig.admin("/purges").send().json()["purges"][0]["notes"][1].as_str().unwrap().contains("shop.test")
    );
}
