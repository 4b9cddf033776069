//! `explain`, and the other views of what is stored and asked for.

use serde_json::{Value, json};

use crate::store::disk::{pages, with_disk};
use crate::support::*;

fn explain(edge: &impl EdgeApi, path: &str, headers: &str) -> Value {
    let question =
        json!({ "url": format!("http://site.test{path}"), "headers": headers.lines().collect::<Vec<_>>() });
    let reply = edge.admin("POST /explain").body(question.to_string()).send();
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()
}

#[test]
fn explain_gives_the_reason_that_serving_gives_and_stores_nothing() {
    for (request, response, reason, fix) in [
        ("", "cache-control: private", "private", "public"),
        ("", "cache-control: max-age=60\nset-cookie: a=1", "set-cookie", "Stop the origin"),
        ("", "", "no-lifetime", "default_ttl"),
        ("", "cache-control: max-age=60\nvary: *", "vary-star", "name the headers"),
        ("cookie: a=1", &format!("last-modified: {}", Rig::date(-1000)), "request-cookie", "lifetime"),
        ("authorization: Basic YQ==", "cache-control: max-age=60", "authorization", "key_headers"),
        ("cookie: session=1", "cache-control: max-age=60", "bypass-cookie", "without that cookie"),
        ("", "cache-control: max-age=60\nx-large: 1", "too-large", "max_object"),
        ("", "cache-control: max-age=60", "", ""),
    ] {
        let script = ok(vec![b'a'; if response.contains("x-large") { 5000 } else { 1 }]).with(response);
        let rig = Rig::configured(
            "cache.max_object = 4000",
            "bypass_cookies = 'session'",
            Origin::new(move |_| script.clone()),
        );
        let answer = explain(&rig, "/", request);
        assert_eq!((&rig.stats()["objects"], &rig.stats()["requests"]), (&json!(0), &json!(0)));
        let served = rig.get_with("/", request);
        assert_eq!((answer["reason"].as_str().unwrap_or_default(), served.detail()), (reason, reason.into()));
        assert_eq!(
            (&answer["cache"], &answer["cacheable"]),
            (&json!(served.cache()), &json!(reason.is_empty()))
        );
        assert!(answer["fix"].as_str().unwrap_or_default().contains(fix), "{answer}");
    }
}

#[test]
fn explain_describes_a_stored_page_without_asking_the_origin() {
    let site = "name = 'news'\n[[site.rule]]\npath = '/api/*'\ntags = 'api'\nkey_headers = 'x-plan'\nstrip_query = 'utm_*'";
    let (rig, _folder) = with_disk(site, |_| {
        ok("a").with("cache-control: max-age=5, s-maxage=60\nvary: x-kind\ncache-tag: One")
    });
    _ = ["a", "b"].map(|kind| rig.get_with("/api/a", &format!("x-kind: {kind}")));
    rig.advance(10);
    let answer = explain(&rig, "/api/a?utm_source=x", "X-Kind: a");
    assert_eq!(
        (&answer["cache"], &answer["site"], &answer["rule"]),
        (&json!("HIT"), &json!("news"), &json!("/api/*"))
    );
    assert_eq!(
        answer["key_parts"],
        json!(["http://site.test/api/a", "the header x-plan", "x-kind (by Vary)"])
    );
    let lifetime = &answer["lifetime"];
    assert_eq!(
        (&lifetime["seconds"], &lifetime["remaining"], &lifetime["source"]),
        (&json!(60), &json!(50), &json!("s-maxage"))
    );
    assert_eq!((&answer["tags"], answer["variants"].as_array().unwrap().len()), (&json!(["api", "one"]), 2));
    let rig = rig.restart();
    assert_eq!((&explain(&rig, "/api/a", "X-Kind: b")["cache"], rig.origin.count()), (&json!("HIT"), 2));
    rig.origin.stop();
    assert_eq!(explain(&rig, "/other", "")["reason"], "origin-unreachable");
}

#[test]
fn explain_agrees_with_serving_once_a_copy_has_expired() {
    let page = || ok("a").with("cache-control: max-age=1, stale-if-error=600\netag: \"a\"");
    for (origin, request, expected) in [
        ("same", "", "REVALIDATED"),
        ("failing", "", "STALE"),
        ("gone", "", "STALE"),
        ("same", "cache-control: only-if-cached", "MISS"),
    ] {
        let rig = Rig::answering(page());
        rig.get("/");
        rig.advance(2);
        rig.origin.set(move |request| match origin {
            "failing" => status(503),
            "gone" => Script::hang_up(),
            _ if request.has("if-none-match") => status(304),
            _ => page(),
        });
        let (answer, served) = (explain(&rig, "/", request), rig.get_with("/", request));
        assert_eq!((&answer["cache"], served.cache()), (&json!(expected), expected.into()));
        assert_eq!(answer["reason"].as_str().unwrap_or_default(), served.detail());
    }
}

#[test]
fn a_body_of_unknown_length_that_is_too_large_is_named_as_such() {
    let origin = Origin::new(|_| cached(pattern(900_000)).chunked());
    let rig = Rig::configured("cache.max_object = 600000", "", origin);
    assert_eq!(explain(&rig, "/", "")["reason"], "too-large");
    assert_eq!(rig.admin("POST /warm").body(r#"{"urls": ["site.test/"]}"#).send().json()["not_stored"], 1);
    assert_eq!(rig.get("/").detail(), "too-large");
}

#[test]
fn a_bare_path_is_as_visitors_ask_for_it_through_a_trusted_proxy() {
    let rules = "[[site.rule]]\npath = '/*'\n[[site.rule]]\npath = '/cart'\nbypass = true";
    let rig = Rig::configured("server.trusted_proxies = '127.0.0.1'", rules, Origin::new(pages));
    rig.get_with("/a", "x-forwarded-proto: https");
    let answer = rig.admin("POST /explain").body(r#"{"url": "/a"}"#).send().json();
    assert_eq!((&answer["url"], &answer["cache"]), (&json!("https://site.test/a"), &json!("HIT")));
    assert_eq!(explain(&rig, "/a", "x-forwarded-proto: https")["cache"], "HIT");
    assert_eq!(explain(&rig, "/cart", "")["rule"], "/cart");
}

#[test]
fn explain_fetches_a_page_without_each_cookie_and_never_advises_a_wildcard() {
    let count = std::sync::atomic::AtomicU32::new(1000);
    let rig = Rig::with("default_ttl = 60", move |request| {
        let colour = if request.header("cookie").contains("theme=dark") { "dark" } else { "light" };
        let made = count.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        let page = ok(format!("<p>A {colour} page, made at {made} </p>")).with("vary: Cookie");
        if request.target() == "/login" { page.with("set-cookie: k9=1") } else { page }
    });
    rig.get("POST /login");
    for cookies in ["popup=1; _ga=1", "popup=2; theme=dark", "popup=3"] {
        rig.get_with("/", &format!("cookie: {cookies}"));
    }
    let top = rig.admin("/top").send().json();
    assert_eq!(
        top["cookies"],
        json!([{ "name": "popup", "requests": 3 }, { "name": "theme", "requests": 1 }])
    );

    let answer = explain(&rig, "/", "Cookie: _ga=1; sessionid=hush; k9=1; x*=1; theme=dark; popup=1");
    assert_eq!(answer["costly_cookies"], json!(["popup", "theme"]));
    let trials = answer["cookies"].as_array().unwrap().iter().map(|trial| {
        let is_to_be_stripped = trial["advice"].as_str().unwrap().contains("strip_cookies");
        (trial["name"].as_str().unwrap(), trial["differs"].as_bool().unwrap(), is_to_be_stripped)
    });
    let expected = [
        ("popup", false, true),
        ("theme", true, false),
        ("sessionid", false, false),
        ("k9", false, false),
        ("x*", false, false),
    ];
    assert_eq!(trials.collect::<Vec<_>>(), expected);
    for text in
        [answer.to_string(), explain(&rig, "/", "").to_string(), explain(&rig, "/login", "").to_string()]
    {
        assert!(
            !text.contains(r#"*\"]"#) && !text.contains("strip_set_cookie") && !text.contains("hush"),
            "{text}"
        );
    }
}

#[test]
fn explain_gives_no_advice_that_would_share_or_lose_what_the_origin_reads() {
    let rig = Rig::new(|request| ok(if request.has("cookie") { "inside" } else { "are you 18?" }));
    let either = explain(&rig, "/", "Cookie: adult=1; checked=1");
    assert_eq!(either["cookies"].as_array().unwrap().len(), 2);
    assert!(!either["cookies"].to_string().contains("strip_cookies"), "{either}");
    let fix = explain(&rig, "/", "X-Pick: a")["fix"].to_string();
    assert!(fix.contains("key_headers") && !fix.contains("default_ttl"), "{fix}");
}

#[test]
fn explain_warns_of_what_costs_hits() {
    let clean = "cache-control: s-maxage=60\netag: \"a\"\nsurrogate-key: a";
    for (path, request, response, warning) in [
        ("/", "", clean, ""),
        ("/", "", &format!("{clean}\nvary: User-Agent"), "Vary: User-Agent"),
        ("/a.css", "", &format!("{clean}\ncontent-type: text/css\nset-cookie: a=1"), "cookie on an asset"),
        ("/", "", &format!("{clean}\nvary: Cookie"), "Vary: Cookie"),
        ("/", "", "cache-control: s-maxage=60\nsurrogate-key: a", "no validator"),
        ("/?utm_source=a", "", clean, "strip_query"),
        (
            "/",
            "",
            &format!("{clean}\ncontent-type: text/html\ncache-control: max-age=86400"),
            "no purge reaches them",
        ),
    ] {
        let warnings = explain(&Rig::answering(ok("a").with(response)), path, request)["warnings"].clone();
        assert_eq!(warnings.as_array().unwrap().len(), usize::from(!warning.is_empty()), "{warnings}");
        assert!(warnings.to_string().contains(warning), "{warnings}");
    }
}

#[test]
fn the_explain_command_speaks_plainly_and_names_mistakes() {
    let origin = Origin::new(|_| cached("a").with("set-cookie: a=1"));
    let edge = Binary::configured("", "hosts = 'site.test'", &origin);
    let (code, said) = edge.command(&["explain", "/about", "-H", "Accept: text/html"]);
    assert!(code == 0 && said.starts_with("Not cached.\n\nCause      The response sets a cookie"), "{said}");
    assert_eq!(
        (origin.last().header("accept"), origin.last().header("host")),
        ("text/html".into(), "site.test".into())
    );
    for (arguments, cause) in
        [(["https://other.test/", "--json"], "no site serves"), (["/", "-Hnonsense"], "Name: value")]
    {
        let (code, said) = edge.command(&["explain", arguments[0], arguments[1]]);
        assert!(code == 1 && said.contains(cause), "{said}");
    }
}

#[test]
fn objects_are_listed_in_pages_from_memory_and_disk() {
    let (rig, _folder) = with_disk("", |request| pages(request).with("surrogate-key: all"));
    (0..7).for_each(|index| drop(rig.get(&format!("/{index}"))));
    let rig = rig.restart();
    rig.get("/1");
    rig.purge(json!({ "tags": "6" }));
    let (mut urls, mut after) = (vec![], Some(String::new()));
    while let Some(place) = after {
        let page = rig.admin(&format!("/objects?tag=ALL&url=&limit=2&after={place}")).send().json();
        urls.extend(
            page["objects"]
                .as_array()
                .unwrap()
                .iter()
                .map(|object| object["url"].as_str().unwrap().to_owned()),
        );
        after = page["next"].as_str().map(str::to_owned);
        assert_eq!(page["total"], 6);
    }
    urls.sort();
    assert_eq!(urls, (0..6).map(|index| format!("site.test/{index}")).collect::<Vec<_>>());
    assert_eq!(rig.admin("/objects?prefix=/3").send().json()["objects"][0]["tags"], json!(["3", "all"]));
    assert_eq!(["/objects?tagz=a", "/objects?limit=0"].map(|line| rig.admin(line).send().status), [400, 400]);
    assert_eq!(rig.purge(json!({ "tags": "all", "count": true }))["matched"], 6);
}

#[test]
fn metrics_and_top_count_what_happened_and_hide_secrets() {
    let rig = Rig::new(|request| {
        if request.target() == "/hot" { cached("a") } else { ok("a").with("cache-control: private") }
    });
    _ = ["/hot", "/hot", "/hot", "/me?token=hunter2", "/me?token=hunter3"].map(|path| rig.get(path));
    let metrics = rig.admin("/metrics").send().text();
    for line in [
        "selvedge_requests_total{outcome=\"hit\"} 2",
        "selvedge_reasons_total{reason=\"private\"} 2",
        "selvedge_origin_requests_total 3",
        "selvedge_response_seconds_bucket{le=\"+Inf\"} 5",
        "selvedge_objects 1",
    ] {
        assert!(metrics.lines().any(|known| known == line), "{line} is not in {metrics}");
    }
    let manual = include_str!("../../../docs/monitoring.md");
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE selvedge_")?.split(' ').next());
    assert_eq!(names.filter(|name| !manual.contains(&format!("`{name}`"))).collect::<Vec<_>>(), [""; 0]);
    let top = rig.admin("/top").send().json();
    assert_eq!(top["hottest"][0], json!({ "url": "http://site.test/hot", "requests": 3 }));
    let private =
        top["costliest"].as_array().unwrap().iter().find(|entry| entry["reason"] == "private").unwrap();
    assert_eq!((&private["url"], &private["requests"]), (&json!("http://site.test/me?token=***"), &json!(2)));
}

#[test]
fn every_view_needs_the_token() {
    let rig = Rig::answering(cached("a"));
    let document = rig.admin("/openapi.json").send().json();
    for (path, methods) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.starts_with("/hooks"))
    {
        let method = methods.as_object().unwrap().keys().next().unwrap().to_uppercase();
        let reply =
            Request::new(rig.admin_address(), &format!("{method} {}", path.replace(['{', '}'], ""))).send();
        assert_eq!(reply.status, if path.ends_with('z') { 200 } else { 401 }, "{path}");
    }
}

#[test]
fn a_bare_path_is_as_visitors_ask_for_it_through_a_local_proxy_that_ends_tls() {
    let rig = Rig::answering(cached(""));
    rig.get_with("/a", "x-forwarded-proto: https");
    let answer = rig.admin("POST /explain").body(r#"{"url": "/a"}"#).send().json();
    assert_eq!((&answer["url"], &answer["cache"]), (&json!("https://site.test/a"), &json!("HIT")));
}

#[test]
fn explain_tries_a_cookie_that_has_not_kept_its_request_from_a_hit() {
    let rig = Rig::new(|request| {
        let cookies = request.header("cookie");
        let page = cached(if cookies.contains("mode=") { "compact" } else { "wide" });
        if cookies.contains("adult=") { page } else { page.with("refresh: 0; url=/age") }
    });
    rig.get("/");
    let answer = explain(&rig, "/", "Cookie: mode=1; adult=1; popup=1");
    assert_eq!(answer["cache"], "HIT");
    let advice = ["bypass_cookies = [\"mode\"]", "bypass_cookies = [\"adult\"]", "costs no hit"];
    for (position, advice) in advice.into_iter().enumerate() {
        assert!(answer["cookies"][position]["advice"].as_str().unwrap().contains(advice), "{answer}");
    }
}
