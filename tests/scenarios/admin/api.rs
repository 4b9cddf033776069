//! The admin API: who may use it, and what it makes of bad input.

use serde_json::json;

use crate::support::*;

#[test]
fn a_purge_answers_with_its_id_and_what_it_understood() {
    let rig = Rig::with("name = 'news'\nhosts = ['site.test']", |_| cached(""));
    let answer = rig.purge(json!({ "tags": [" Home ", 7], "urls": ["https://site.test:8443/é"], "prefixes": "/a", "site": "News", "soft": true }));
    assert_eq!(
        answer,
        json!({ "id": 1, "tags": ["home", "7"], "urls": ["site.test/%C3%A9"], "prefixes": ["/a"], "site": "news", "soft": true })
    );
    assert_eq!(
        rig.admin("POST /purge?tag=a&tag=b%20c").send().json(),
        json!({ "id": 2, "tags": ["a", "b c"], "soft": false })
    );
    let as_saved =
        rig.admin("POST /purge").with("content-type: text/plain").body("\u{feff}\r\n{ \"all\": true }\r\n");
    assert_eq!(as_saved.send().json()["all"], true);
    let mut purge = selvedge::Purge::default();
    purge.all = true;
    assert_eq!(block_on(rig.edge.purge(&purge)).unwrap(), 4);
}

#[test]
fn a_bad_purge_is_refused_whole_with_its_cause() {
    let rig = Rig::with("name = 'news'\nhosts = ['site.test']", |_| cached(""));
    rig.get("/");
    for (line, body, cause) in [
        ("", "", "selects nothing"),
        ("", r#"{"tags": [""], "all": false}"#, "selects nothing"),
        ("", r#"{"all": true, "tag": ["a"]}"#, "unknown field `tag`"),
        ("", r#"{"all": true, "hosts": ["other.test"]}"#, "no site serves the host other.test"),
        ("", r#"{"all": true, "urls": ["http://other.test/"]}"#, "no site serves the host other.test"),
        ("", r#"{"all": true, "urls": ["blog/post"]}"#, "is not a URL or a path"),
        ("", r#"{"all": true, "site": "shop"}"#, "the sites are news"),
        ("", r#"{"all": true, "tags": [{}]}"#, "lists of strings"),
        ("", r#"{"all": true"#, "line 1"),
        ("", "tag=a", "not a JSON object"),
        ("", &format!("{{\"tags\": {}", "[".repeat(9999)), "recursion limit"),
        ("?all&tagg=a", "", "unknown parameter \"tagg\""),
    ] {
        let reply = rig.admin(&format!("POST /purge{line}")).body(body).send();
        assert!(
            reply.status == 400 && reply.json()["error"].as_str().unwrap().contains(cause),
            "{body}: {}",
            reply.text()
        );
    }
    assert_eq!(rig.admin("POST /purge").with("content-length: 99000000").send().status, 413);
    assert!(
        rig.admin("/purge").send().json()["error"].is_string()
            && rig.admin("/nothing").send().json()["error"].is_string()
    );
    assert_eq!(rig.get("/").cache(), "HIT");
}

#[test]
fn the_token_guards_everything_but_health() {
    let rig = Rig::answering(cached(""));
    rig.get("/");
    for authorization in ["", "authorization: Bearer wrong", &format!("authorization: Basic {TOKEN}")] {
        let send = |line| Request::new(rig.admin_address(), line).with(authorization).send().status;
        assert_eq!(
            ["POST /purge?all", "/stats", "/purges", "POST /reload", "/healthz", "/readyz"].map(send),
            [401, 401, 401, 401, 200, 200]
        );
        assert_eq!(rig.get_with("PURGE /", authorization).status, 401);
    }
    assert_eq!(rig.get("/").cache(), "HIT");
    assert_eq!(
        rig.get_with("PURGE /", &format!("authorization: bearer {TOKEN}")).json()["urls"],
        json!(["/"])
    );
    assert_eq!(rig.get("/").cache(), "MISS");
    assert!(rig.origin.seen().iter().all(|request| request.method() == "GET"));
}

#[test]
fn without_a_token_only_local_callers_are_served_and_never_on_a_public_port() {
    let rig = Rig::configured("NO_TOKEN", "", Origin::new(|_| cached("")));
    let local = rig.admin_address();
    for (headers, expected) in [
        (format!("host: {local}"), 200),
        (format!("host: {local}\norigin: http://{local}"), 200),
        (format!("host: {local}\norigin: http://127.0.0.1:1"), 403),
        (format!("host: {local}\norigin: null"), 403),
        ("host: rebound.test".into(), 403),
    ] {
        assert_eq!(
            headers.lines().fold(Request::new(local, "POST /purge?tag=a"), Request::with).send().status,
            expected,
            "{headers}"
        );
    }
    rig.get("/");
    assert_eq!((rig.get("PURGE /").status, rig.get("/").cache()), (403, "HIT".into()));
}

#[test]
fn stats_count_each_outcome() {
    let rig = Rig::new(|request| {
        cached("12345").with(if request.target() == "/private" { "cache-control: private" } else { "" })
    });
    drop(["/", "/", "/", "/private", "POST /other"].map(|line| rig.get(line)));
    rig.until_stat("/bytes_sent", 25);
    let stats = rig.stats();
    let figures = ["requests", "hits", "misses", "bypassed", "origin_fetches", "objects"]
        .map(|name| stats[name].as_u64().unwrap());
    assert_eq!(figures, [5, 2, 2, 1, 3, 1]);
    assert_eq!(
        (&stats["hit_ratio"], &stats["reasons"]),
        (&json!(0.5), &json!({ "method": 1, "private": 1 }))
    );
}
