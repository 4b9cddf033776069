//! What an operator is told: each site's figures, their history, and what is wrong.

use serde_json::{Value, json};

use crate::support::*;

const TWO_SITES: &str = "name = 'news'\nhosts = ['site.test']\n\
    [[site]]\nname = 'shop'\nhosts = ['shop.test']\norigins = ['ORIGIN']\nbypass_cookies = ['cart']";

pub fn two_sites() -> Rig {
    Rig::with(TWO_SITES, |request| if request.target() == "/broken" { status(500) } else { cached("12345") })
}

fn json(rig: &Rig, line: &str) -> Value {
    rig.admin(line).send().json()
}

#[test]
fn each_site_has_figures_of_its_own() {
    let rig = two_sites();
    drop(["/", "/", "/", "/a"].map(|path| rig.get(path)));
    drop(["/", "/broken"].map(|path| rig.get_with(path, "host: shop.test")));
    drop([(); 8].map(|()| rig.get_with("/", "host: shop.test\ncookie: cart=1")));
    rig.get_with("/", "host: nobody.test");
    let figures = |stats: &Value| {
        ["requests", "hits", "bypassed", "errors", "origin_fetches", "origin_errors"]
            .map(|name| stats[name].as_u64().unwrap())
    };
    let (all, shop) = (rig.stats(), json(&rig, "/stats?site=Shop"));
    assert_eq!(
        [&all, &all["sites"][0], &shop].map(figures),
        [[15, 2, 9, 1, 12, 1], [4, 2, 0, 0, 2, 0], [10, 0, 8, 1, 10, 1]]
    );
    assert_eq!(shop["shares"], json!({ "hits": 0.0, "misses": 0.1, "bypasses": 0.8, "errors": 0.1 }));
    assert_eq!(
        (&shop["site"], &shop["objects"], &all["sites"][0]["objects"]),
        (&json!("shop"), &json!(1), &json!(2))
    );
    assert_eq!((shop["sites"].as_array().unwrap().len(), shop["origins"].as_array().unwrap().len()), (1, 1));
    assert_eq!(
        json(&rig, "/top?site=shop")["hottest"][0],
        json!({ "url": "http://shop.test/", "requests": 9 })
    );
    assert_eq!(
        json(&rig, "/stats?site=blog")["error"],
        "no site is named \"blog\"; the sites are news, shop"
    );

    let metrics = rig.admin("/metrics").send().text();
    for line in [
        "selvedge_requests_total{outcome=\"hit\"} 2",
        "selvedge_site_requests_total{site=\"news\",outcome=\"hit\"} 2",
        "selvedge_site_responses_total{site=\"shop\",class=\"5xx\"} 1",
        "selvedge_site_sent_bytes_total{site=\"news\"} 20",
        "selvedge_site_response_seconds_count{site=\"shop\"} 10",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line}");
    }
    rig.purge(json!({ "all": true, "site": "news" }));
    rig.until_stat("/sites/0/objects", 0);
    assert_eq!([&rig.stats()["sites"][0]["stored_bytes"], &rig.stats()["sites"][1]["objects"]], [0, 1]);
}

#[test]
fn a_sites_objects_are_counted_through_evictions_and_replacements() {
    let rig = Rig::configured("cache.memory = '1MiB'", "", Origin::new(|_| cached(pattern(20_000))));
    for round in 0..3 {
        (0..120).for_each(|page| _ = rig.get(&format!("/{}", page * page % 83 + round * 20)));
        rig.advance(61);
    }
    until("the site's figures are the store's", || {
        let stats = rig.stats();
        ["objects", "stored_bytes", "evictions"]
            .iter()
            .all(|name| stats[name] == stats["sites"][0][name] && stats[name] != 0)
    });
}

#[test]
fn the_history_reaches_back_a_day() {
    let rig = two_sites();
    let hits = |query: &str| {
        let history = json(&rig, &format!("/history?{query}"));
        let steps = history["steps"].as_array().unwrap();
        (steps.len(), steps.iter().map(|step| step["hits"].as_u64().unwrap()).sum::<u64>())
    };
    drop(["/", "/", "/"].map(|path| rig.get(path)));
    assert_eq!([hits(""), hits("site=news"), hits("site=shop")], [(1, 2), (1, 2), (1, 0)]);
    rig.advance(3590);
    drop(["/", "/"].map(|path| rig.get(path)));
    assert_eq!([hits("span=5m"), hits("span=1h"), hits("span=1h&site=news")], [(151, 1), (180, 3), (180, 3)]);
    rig.advance(3700);
    assert_eq!([hits("span=1h").1, hits("span=24h").1], [0, 3]);
    assert_eq!(json(&rig, "/history?span=2h")["error"], "`span`: \"2h\" is not 5m, 1h or 24h");
}

#[test]
fn long_urls_are_kept_whole() {
    let rig = Rig::answering(cached(""));
    let paths = ["1", "2"].map(|end| format!("/{}{end}", "x".repeat(350)));
    drop([0, 0, 1].map(|index| rig.get(&paths[index])));
    let hottest = &json(&rig, "/top")["hottest"];
    assert_eq!(
        [0, 1].map(|row| hottest[row]["url"].clone()),
        paths.map(|path| format!("http://site.test{path}"))
    );
}

fn state(rig: &Rig) -> String {
    rig.stats()["origins"][0]["state"].as_str().unwrap().to_owned()
}

/// Each title and its detail, with the origin's URL left out.
pub fn troubles(rig: &Rig, query: &str) -> Vec<String> {
    let stats = json(rig, &format!("/stats?{query}"));
    let text = |trouble: &Value| {
        format!("{}. {}", trouble["title"].as_str().unwrap(), trouble["detail"].as_str().unwrap())
    };
    stats["troubles"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| text(one).replace(&rig.origin.url(), "O"))
        .collect()
}

#[test]
fn an_origin_that_answers_500_is_failing_until_it_answers_well_and_only_for_its_site() {
    let rig = two_sites();
    drop(["/broken", "/a", "/broken", "/b"].map(|path| rig.get(path)));
    assert_eq!((state(&rig), troubles(&rig, "")), ("up".into(), vec![]));
    (0..48).for_each(|_| _ = rig.get("/broken"));
    rig.advance(3);
    assert_eq!(
        troubles(&rig, "site=news"),
        [
            "The origin O of news is failing. 50 requests failed in the last minute. \
             The last failure was 3 s ago: it answered 500 Internal Server Error.",
            "Visitors of news are getting errors. 50 of 52 answers in the last minute had a 5xx status."
        ]
    );
    assert_eq!(troubles(&rig, "site=shop"), [""; 0]);
    assert_eq!(json(&rig, "/top")["reasons"][0]["reason"], "origin-error");
    rig.advance(62);
    assert_eq!((state(&rig), troubles(&rig, "").len()), ("untested".into(), 1));
    rig.get("/c");
    assert_eq!((state(&rig), troubles(&rig, "")), ("up".into(), vec![]));
}

#[test]
fn an_origin_that_hangs_is_shown_with_those_who_wait() {
    let (rig, gate) = (Rig::answering(cached("")), Gate::new());
    rig.advance(600);
    rig.origin.answer(cached("").after(&gate));
    let replies = all_at_once((0..30).map(|page| rig.request(&format!("/{}", page / 2))));
    gate.expect(15);
    rig.until_stat("/waiting", 30);
    assert_eq!(state(&rig), "unchecked");
    rig.advance(5);
    assert_eq!(
        troubles(&rig, ""),
        ["The origin O of default is not answering. It has been silent for 5 s, with 15 requests waiting."]
    );
    gate.open();
    replies();
    assert_eq!((state(&rig), &rig.stats()["sites"][0]["waiting"]), ("up".into(), &json!(0)));
}

#[test]
fn an_origin_that_is_back_is_in_use_though_no_request_has_gone_to_it() {
    let rig = Rig::answering(cached(""));
    rig.origin.stop();
    rig.get("/");
    assert_eq!(state(&rig), "failing");
    (0..5).for_each(|_| _ = rig.get("/"));
    rig.advance(120);
    assert_eq!((state(&rig), &rig.stats()["origins"][0]["up"]), ("down".into(), &json!(false)));
    rig.origin.resume();
    until("it is tried again", || {
        rig.advance(2);
        state(&rig) == "unchecked"
    });
    assert_eq!((&rig.stats()["origins"][0]["up"], rig.origin.count()), (&json!(true), 0));
}

#[test]
fn an_origin_is_up_only_if_it_has_answered_lately_and_a_probe_finds_it_down_without_a_request() {
    let rig = Rig::answering(cached(""));
    let probed = |field: &str| json(&rig, "/stats?probe=true")["origins"][0][field].clone();
    until("it takes a connection", || probed("takes_connections") == true);
    assert_eq!((state(&rig), troubles(&rig, "")), ("unchecked".into(), vec![]));
    rig.get("/");
    assert_eq!(state(&rig), "up");
    rig.origin.stop();
    rig.advance(60);
    assert_eq!(state(&rig), "unchecked");
    until("it is down", || probed("state") == "down");
    assert!(troubles(&rig, "")[0].starts_with("The origin O of default is down. Only stored pages"));
    let down =
        format!(r#"selvedge_origin_state{{site="default",origin="{}",state="down"}} 1"#, rig.origin.url());
    assert!(rig.admin("/metrics").send().text().lines().any(|line| line == down));
    assert_eq!((rig.origin.count(), probed("recent_failures")), (1, json!(0)));
}

#[test]
fn a_passed_health_check_shows_an_origin_up_and_one_under_maintenance_is_not_probed() {
    let checked = Rig::with("health_check = '/health'", |_| ok(""));
    until("it is up", || state(&checked) == "up");
    let resting = Rig::with("maintenance = true", |_| ok(""));
    resting.origin.stop();
    assert_eq!(json(&resting, "/stats?probe=true")["origins"][0]["state"], "unchecked");
}

#[test]
fn a_delivery_to_no_webhook_and_a_purge_with_a_wrong_token_are_troubles_until_they_are_mended() {
    let hook = "\n[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 's'\nsite = 'shop'";
    let rig = Rig::with(&format!("{TWO_SITES}{hook}"), |_| cached(""));
    let deliver = |name: &str| {
        rig.request(&format!("POST /.selvedge/hooks/{name}?token=s")).body(r#"{"tags": ["a"]}"#).send();
    };
    deliver("cms");
    deliver("csm");
    Request::new(rig.admin_address(), "POST /purge?tag=a").with("authorization: Bearer old").send();
    assert_eq!(
        troubles(&rig, ""),
        [
            "A delivery reached no webhook. Nothing was purged 0 s ago: there is no webhook named \"csm\". \
             Check the URL that the sender has. The webhooks are: cms.",
            "A purge to the admin API was refused. Nothing was purged 0 s ago: the token is wrong."
        ]
    );
    deliver("cms");
    rig.purge(json!({ "tags": ["a"] }));
    assert_eq!(troubles(&rig, ""), [""; 0]);
}

#[test]
fn only_the_admin_token_is_told_that_a_tag_is_another_sites() {
    let origin = Origin::new(|_| cached("").with("surrogate-key: cart"));
    let rig =
        Rig::configured("admin.site_tokens = [{ site = 'news', token = 'news-token' }]", TWO_SITES, origin);
    rig.get_with("/", "host: shop.test");
    let purge = json!({ "tags": ["cart"], "site": "news", "count": true }).to_string();
    let by_admin = rig.admin("POST /purge").body(purge.clone()).send().json();
    assert_eq!(by_admin["hints"][0]["instead"], json!({ "tags": ["cart"], "site": "shop", "soft": false }));
    let confined = Request::new(rig.admin_address(), "POST /purge").with("authorization: Bearer news-token");
    let by_site = confined.body(purge).send().json();
    assert_eq!(
        by_site["hints"],
        json!([{ "text": "Nothing stored here matches the tag \"cart\".", "instead": null }])
    );
}

#[test]
fn a_path_is_explained_on_the_port_that_visitors_use_and_never_on_another_site() {
    let sites = "name = 'any'\n[[site]]\nname = 'shop'\nhosts = ['*.shop.test']\norigins = ['ORIGIN']";
    let rig = Rig::with(sites, |_| cached(""));
    let explain = |url: &str, site: &str| {
        rig.admin("POST /explain").body(json!({ "url": url, "site": site }).to_string()).send().json()
    };
    assert!(
        explain("/a", "shop")["error"].as_str().unwrap().starts_with("no host of the site \"shop\" is known")
    );
    rig.get_with("/a", "host: eu.shop.test:8443");
    for (url, site) in [("/a", "shop"), ("eu.shop.test/a", "any")] {
        let answer = explain(url, site);
        assert_eq!([&answer["url"], &answer["cache"]], ["http://eu.shop.test:8443/a", "HIT"]);
    }
    assert_eq!(explain("eu.shop.test:80/a", "any")["url"], "http://eu.shop.test/a");
}

#[test]
fn a_delivery_is_on_record_with_its_event_and_a_refused_one_is_a_trouble_until_the_next_purges() {
    let hook =
        "\n[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 's'\nsite = 'shop'\nevents = ['publish']";
    let rig = Rig::with(&format!("{TWO_SITES}{hook}"), |_| cached(""));
    let deliver = |token: &str, event: &str| {
        let body = json!({ "event": event, "tags": ["t".repeat(600)] }).to_string();
        rig.request(&format!("POST /.selvedge/hooks/cms?token={token}")).body(body).send();
    };
    deliver("wrong", "publish");
    deliver("s", "draft");
    assert_eq!(
        troubles(&rig, ""),
        ["A delivery to the webhook cms was refused. Nothing was purged 0 s ago: the secret is wrong."]
    );
    deliver("s", "publish");
    assert_eq!(troubles(&rig, ""), [""; 0]);
    rig.purge(json!({ "urls": ["site.test/a"] }));
    let events = |site: &str| -> Value {
        let records = json(&rig, &format!("/purges?site={site}"));
        records["purges"]
            .as_array()
            .unwrap()
            .iter()
            .map(|record| json!([record["status"], record["event"]]))
            .collect()
    };
    assert_eq!(events("shop"), json!([["purged", "publish"], ["ignored", "draft"], ["refused", null]]));
    assert_eq!(events("news"), json!([["purged", null]]));
    assert_eq!(json(&rig, "/purges")["purges"][1]["selectors"]["tags"][0], "t".repeat(500) + "…");
}

#[test]
fn a_purge_that_matches_nothing_says_what_to_type() {
    let rig = Rig::with(TWO_SITES, |request| {
        cached("").with(&format!("surrogate-key: {}", &request.target()[6..]))
    });
    rig.get_with("/shop/secret-9", "host: shop.test");
    drop(["/blog/article-1", "/blog/article-2", "/blog/spare"].map(|path| rig.get(path)));
    for (field, text, instead) in [
        ("tags", "artcle-1", json!({ "tags": ["article-1"] })),
        ("tags", "article-1, article-2", json!({ "tags": ["article-1", "article-2"] })),
        ("tags", "http://site.test/blog/article-1", json!({ "urls": ["http://site.test/blog/article-1"] })),
        ("tags", "/blog/*", json!({ "prefixes": ["/blog/*"] })),
        ("prefixes", "/blgo/", json!({ "prefixes": ["/blog/"] })),
        ("urls", "http://site.test/Blog/article-2/", json!({ "urls": ["http://site.test/blog/article-2"] })),
        ("tags", "article-3", Value::Null),
        ("tags", "secrt-9", Value::Null),
    ] {
        let answer = rig.purge(json!({ field: text, "count": true, "site": "news" }));
        let mut offered = answer["hints"][0]["instead"].clone();
        offered.as_object_mut().map(|purge| ["site", "soft"].map(|name| purge.remove(name).unwrap()));
        assert_eq!((&answer["matched"], offered), (&json!(0), instead), "{text}");
    }
    let answer = rig.purge(json!({ "tags": ["spare", "artcle-2"], "count": true }));
    assert_eq!((&answer["matched"], answer["hints"].as_array().unwrap().len()), (&json!(1), 1));
    assert_eq!(
        answer["hints"][0]["text"],
        "Nothing stored here matches the tag \"artcle-2\". Did you mean \"article-2\"?"
    );
}

#[test]
fn explain_says_that_the_origin_is_failing_and_gives_no_advice_on_caching() {
    let rig = two_sites();
    let explain =
        |url: &str| rig.admin("POST /explain").body(json!({ "url": url }).to_string()).send().json();
    let answer = explain("/broken");
    assert_eq!(answer["summary"], "The origin is failing: it answers 500 Internal Server Error.");
    assert_eq!(
        (&answer["status"], &answer["fix"]),
        (&json!(500), &json!("Look for the error in the origin's own log."))
    );
    rig.origin.stop();
    assert_eq!(explain("/")["summary"], "The origin is failing: it gives no answer.");
}

#[test]
fn an_origin_that_keeps_many_waiting_while_it_answers_others_is_slow() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig =
        Rig::new(move |request| if request.target() == "/quick" { ok("") } else { ok("").after(&held) });
    let replies = all_at_once((0..12).map(|page| rig.request(&format!("/{page}"))));
    gate.expect(12);
    rig.advance(5);
    rig.get("/quick");
    assert_eq!(
        troubles(&rig, ""),
        [
            "The origin O of default keeps many requests waiting. It answers some, but 12 have waited for 5 s or more."
        ]
    );
    gate.open();
    replies();
    assert_eq!(state(&rig), "up");
}

#[test]
fn an_origin_that_breaks_off_its_bodies_is_failing() {
    let rig = Rig::answering(Script::raw("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\np").then_close());
    (0..8).for_each(|page| _ = rig.request(&format!("/{page}")).try_send());
    rig.until_stat("/origin_errors", 8);
    assert_eq!(
        (state(&rig), &rig.stats()["origins"][0]["last_failure"]["cause"]),
        ("failing".into(), &json!("it broke off a body"))
    );
}
