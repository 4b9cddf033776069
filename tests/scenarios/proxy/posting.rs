//! `cache_post` and `graphql`: reads that come with a body.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::guarding::{htpasswd, login};
use crate::inspect::finding::{gzipped, typed};
use crate::support::*;

const GRAPHQL: &str = "graphql = true\nttl = 60";

fn post(edge: &impl EdgeApi, line: &str, body: impl AsRef<[u8]>) -> Request {
    edge.request(line).with("content-type: application/json").body(body)
}

fn echo(request: &Message) -> Script {
    typed("text/plain", format!("{} {}", request.method(), request.text())).with("etag: \"1\"")
}

/// Answers with the request's variables, so that each test chooses its answer.
fn scripted(request: &Message) -> Script {
    let asked: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let answer =
        Some(asked["variables"].clone()).filter(Value::is_object).unwrap_or(json!({ "data": { "n": 1 } }));
    ok(answer.to_string()).with("content-type: application/graphql-response+json")
}

fn ask(rig: &Rig, query: &str, answer: Value) -> Reply {
    post(rig, "POST /graphql", json!({ "query": query, "variables": answer }).to_string()).send()
}

fn entity(kind: &str, id: impl Into<Value>) -> Value {
    json!({ "__typename": kind, "id": id.into(), "note": null })
}

#[test]
fn a_post_or_a_query_is_keyed_by_its_method_body_and_type_and_purged_by_its_url() {
    let rig = Rig::with("cache_post = true", echo);
    let requests = [
        (post(&rig, "POST /search", "a"), "POST a"),
        (post(&rig, "POST /search", "b"), "POST b"),
        (post(&rig, "POST /search", ""), "POST "),
        (post(&rig, "QUERY /search", "a"), "QUERY a"),
        (rig.request("POST /search").with("content-type: text/csv").body("a"), "POST a"),
        (rig.request("/search"), "GET "),
    ];
    for outcome in ["MISS", "HIT", "MISS"] {
        requests
            .iter()
            .for_each(|(request, text)| assert_eq!(request.send().summary(), format!("{outcome} {text}")));
        if outcome == "HIT" {
            rig.purge(json!({ "urls": "/search" }));
        }
    }
    assert_eq!(post(&rig, "QUERY /search", "a").with("if-none-match: \"1\"").send().status, 304);
    rig.advance(61);
    requests[0].0.send();
    assert!(!rig.origin.last().has("if-none-match"), "a POST with it asks for a 412");
}

#[test]
fn what_is_large_personal_or_more_than_a_read_is_passed() {
    let settings = "cache_post = true\nbypass_cookies = ['session']\nbypass_query = ['draft']\nstrip_query = ['draft']\n\
        [[site.rule]]\npath = '/form'\ncache_post = false";
    let rig = Rig::with(settings, echo);
    for (request, detail) in [
        (post(&rig, "POST /", "x".repeat(65_537)), "request-body"),
        (post(&rig, "POST /", "a").with("x-http-method-override: DELETE"), "request-body"),
        (post(&rig, "POST /", "a").with("if-none-match: *"), "request-body"),
        (post(&rig, "POST /", "a").with("cookie: session=1"), "bypass-cookie"),
        (post(&rig, "POST /?draft", "a"), "bypass-query"),
        (post(&rig, "POST /", "a").with("cache-control: no-store"), "request-no-store"),
        (post(&rig, "PUT /", "a"), "method"),
        (post(&rig, "QUERY /form", "a"), "method"),
    ] {
        for _ in 0..2 {
            let reply = request.send();
            assert_eq!((reply.detail(), reply.text()), (detail.into(), echo_of(&rig)));
        }
    }
    assert_eq!(rig.origin.count(), 16);
    for _ in 0..2 {
        assert_eq!(
            post(&rig, "POST /", "a").with("authorization: Bearer ann").send().detail(),
            "authorization"
        );
    }
    assert_eq!([0, 1].map(|_| post(&rig, "POST /", "x".repeat(65_536)).send().cache()), ["MISS", "HIT"]);
}

fn echo_of(rig: &Rig) -> String {
    let last = rig.origin.last();
    assert!(!last.body.is_empty() && last.method() != "GET");
    format!("{} {}", last.method(), last.text())
}

#[test]
fn many_posts_of_one_body_are_one_fetch_and_a_purge_in_flight_is_final() {
    let gate = Gate::new();
    let script = typed("text/plain", "old").after(&gate);
    let rig = Rig::with("cache_post = true", move |_| script.clone());
    let replies = all_at_once((0..10).map(|_| post(&rig, "POST /", "a")));
    rig.until_stat("/waiters", 9);
    gate.expect(1);
    rig.purge(json!({ "urls": "/" }));
    rig.origin.answer(typed("text/plain", "new"));
    assert_eq!(post(&rig, "POST /", "a").send().summary(), "MISS new");
    gate.open();
    assert!(replies().iter().all(|reply| reply.text() == "old"));
    assert_eq!((post(&rig, "POST /", "a").send().summary(), rig.origin.count()), ("HIT new".into(), 2));
}

#[test]
fn only_a_query_whose_answer_has_no_errors_is_stored() {
    let rig = Rig::with(GRAPHQL, scripted);
    let two = "query A { a } mutation B { b }";
    for (body, second) in [
        (
            json!({ "query": "# mutation\n{ a(text: \"mutation { }\") ...F } fragment F on Query { b }" }),
            "HIT ",
        ),
        (json!({ "query": two, "operationName": "A" }), "HIT "),
        (json!({ "query": two, "operationName": "B" }), "BYPASS graphql-mutation"),
        (json!({ "query": two }), "BYPASS graphql-mutation"),
        (json!({ "query": "\u{feff},mutation{ a }" }), "BYPASS graphql-mutation"),
        (json!({ "query": "{ a }", "documentId": "7" }), "HIT "),
        (json!({ "documentId": "7" }), "BYPASS graphql-mutation"),
        (
            json!({ "query": format!("{}a{}", "{a".repeat(9000), "}".repeat(9000)) }),
            "BYPASS graphql-mutation",
        ),
        (json!({ "query": "subscription { a }" }), "BYPASS graphql-passed"),
        (json!([{ "query": "{ a }" }]), "BYPASS graphql-passed"),
        (
            json!({ "query": "{ a }", "variables": { "data": { "a": 1 }, "errors": [{}] } }),
            "MISS graphql-errors",
        ),
        (json!({ "query": "{ a }", "variables": { "data": null } }), "MISS graphql-errors"),
    ] {
        let [_, reply] = [0, 1].map(|_| post(&rig, "POST /graphql", body.to_string()).send());
        assert_eq!(format!("{} {}", reply.cache(), reply.detail()), second, "{:.200}", body.to_string());
    }
    for request in [
        post(&rig, "POST /graphql", r#"{"query": "{ a }", "query": "mutation { a }"}"#),
        post(&rig, "POST /graphql?query=mutation%7Ba%7D", r#"{"query": "{ a }"}"#),
        rig.request("POST /graphql").with("content-type: multipart/form-data; boundary=x").body("--x--"),
        rig.request("/graphql?query=mutation%7Ba%7D"),
    ] {
        assert_eq!([0, 1].map(|_| request.send().detail()), ["graphql-mutation"; 2]);
    }
    assert_eq!([0, 1].map(|_| rig.get("/graphql?query=%7Ba%7D").cache()), ["MISS", "HIT"]);
    for (header, detail) in
        [("authorization: Bearer ann", "authorization"), ("cookie: id=ann", "request-cookie")]
    {
        let request = post(&rig, "POST /graphql", json!({ "query": two, "operationName": "A" }).to_string())
            .with(header);
        assert_eq!([0, 1].map(|_| request.send().detail()), [detail; 2]);
    }
}

#[test]
fn a_persisted_query_is_cached_once_its_text_is_known_and_a_mutation_never() {
    let rig = Rig::with(GRAPHQL, scripted);
    let send = |hashed: &str, text: Option<&str>| {
        let extensions =
            json!({ "persistedQuery": { "version": 1, "sha256Hash": hex::encode(Sha256::digest(hashed)) } });
        post(&rig, "POST /graphql", json!({ "query": text, "extensions": extensions }).to_string())
            .send()
            .cache()
    };
    let (query, mutation) = ("{ a }", "mutation { a }");
    assert_eq!(
        [None, Some(query), Some(query), None, None].map(|text| send(query, text)),
        ["BYPASS", "BYPASS", "BYPASS", "MISS", "HIT"]
    );
    assert_eq!([Some(mutation), Some(query), None, None].map(|text| send(mutation, text)), ["BYPASS"; 4]);
}

#[test]
fn a_mutation_purges_its_entities_their_lists_and_what_has_no_type_only_if_it_may() {
    let answers = [
        json!({ "post": entity("Post", 1) }),
        json!({ "post": entity("Post", "2") }),
        json!({ "posts": [entity("Post", 2)] }),
        json!({ "authors": [entity("Author", 1)] }),
        json!({ "posts": [] }),
        json!({ "count": 2 }),
        json!({ "post": { "title": "no type" } }),
    ];
    for (may_purge, result, missed) in [
        (false, json!({ "data": { "edit": entity("Post", "1") } }), vec![]),
        (true, json!({ "data": { "edit": { "post": entity("Post", "1") } } }), vec![0, 2, 4, 5, 6]),
        (true, json!({ "data": { "remove": true } }), (0..7).collect()),
        (true, json!({ "data": { "edit": null }, "errors": [{}] }), vec![]),
        (true, json!({ "data": { "edit": null }, "errors": [{ "path": ["edit", "by"] }] }), (0..7).collect()),
        (true, json!({ "data": null, "errors": [{}] }), (0..7).collect()),
        (
            true,
            json!({ "data": { "edit": { "__typename": "Post", "by": entity("Author", 1) } } }),
            vec![0, 1, 2, 3, 4, 5, 6],
        ),
        (true, json!({ "data": { "edit": { "id": 1, "by": entity("Author", 1) } } }), (0..7).collect()),
    ] {
        let rig = Rig::with(
            &format!("{GRAPHQL}\npurge_on_mutation = {may_purge}\nbypass_cookies = ['editor']"),
            scripted,
        );
        let misses = || {
            (0..7)
                .filter(|at| ask(&rig, "{ a }", json!({ "data": answers[*at] })).cache() == "MISS")
                .collect::<Vec<_>>()
        };
        assert_eq!([misses().len(), misses().len()], [7, 0]);
        post(&rig, "POST /graphql", json!({ "query": "{ a }" }).to_string()).with("cookie: editor=1").send();
        let mutation = json!({ "query": "mutation { a }", "variables": result }).to_string();
        assert_eq!(post(&rig, "POST /graphql", mutation).with("cookie: editor=1").send().json(), result);
        assert_eq!(misses(), missed);
        for (tag, missed) in [("Post:2", vec![1, 2]), ("Author", vec![3]), ("graphql", (0..7).collect())] {
            rig.purge(json!({ "tags": tag }));
            assert_eq!(misses(), missed, "{tag}");
        }
    }
}

#[test]
fn a_mutation_whose_outcome_is_unknown_makes_every_answer_stale_but_leaves_it_for_an_outage() {
    for outcome in
        [status(500), Script::hang_up(), ok("data: {}\n\n").with("content-type: text/event-stream")]
    {
        let rig = Rig::with(&format!("{GRAPHQL}\npurge_on_mutation = true\nstale_if_error = 60"), scripted);
        let read = || ask(&rig, "{ a }", json!({ "data": { "post": entity("Post", 1) } })).cache();
        assert_eq!([read(), read()], ["MISS", "HIT"]);
        rig.origin.answer(outcome);
        post(&rig, "QUERY /graphql", json!({ "query": "mutation { a }" }).to_string()).send();
        rig.origin.answer(status(500));
        assert_eq!(read(), "STALE");
    }
}

#[test]
fn a_query_by_get_whose_answer_is_not_typed_as_json_is_not_stored() {
    let rig = Rig::with(GRAPHQL, |_| typed("text/html", r#"{"errors": [{}]}"#));
    assert_eq!([0, 1].map(|_| rig.get("/graphql?query=%7Ba%7D").detail()), ["unreadable-body"; 2]);
    assert_eq!([0, 1].map(|_| rig.get("/graphql").cache()), ["MISS", "HIT"]);
}

#[test]
fn explain_takes_a_body() {
    let rig = Rig::with(GRAPHQL, scripted);
    let explain = |query: &str| {
        let body =
            json!({ "query": query, "variables": { "data": { "posts": [entity("Post", 1)] } } }).to_string();
        rig.admin("POST /explain").body(json!({ "url": "/graphql", "body": body }).to_string()).send().json()
    };
    assert_eq!(explain("{ a }")["found_tags"], json!(["graphql", "list:post", "post", "post:1"]));
    assert_eq!((&explain("mutation { a }")["reason"], rig.origin.count()), (&json!("graphql-mutation"), 1));
}

const PURGING: &str = "graphql = true\nttl = 60\npurge_on_mutation = true";

fn read_post(rig: &Rig, query: &str, id: impl Into<Value>) -> String {
    ask(rig, query, json!({ "data": { "post": entity("Post", id) } })).cache()
}

#[test]
fn a_query_is_stored_wherever_its_name_stands_and_what_may_be_one_lets_no_stranger_purge() {
    let rig = Rig::with(PURGING, scripted);
    read_post(&rig, "{ a }", 1);
    for (query, text, expected) in [
        ("operationName=Posts", "query Posts { a }", "HIT"),
        ("operationName=Label", "{ a }", "HIT"),
        ("operationName=Posts&documentId=7", "query Posts { a } query B { b }", "BYPASS"),
        ("operationName=Posts", "query Posts { a } mutation B { b }", "HIT"),
    ] {
        let request = post(&rig, &format!("POST /graphql?{query}"), json!({ "query": text }).to_string());
        assert_eq!([0, 1].map(|_| request.send().cache())[1], expected, "{query} {text}");
    }
    let answer = json!({ "data": { "post": entity("Post", 1), "count": 1 } });
    let unknown = post(&rig, "POST /graphql", json!({ "documentId": "7", "variables": answer }).to_string());
    unknown.send();
    post(&rig, "POST /graphql", "{ not json").send();
    post(&rig, "POST /graphql", json!({ "query": format!("{{ a }} # {}", "x".repeat(70_000)) }).to_string())
        .send();
    unknown.with("cookie: any=1").send();
    rig.origin.answer(status(500));
    post(&rig, "POST /graphql", json!({ "documentId": "7" }).to_string()).send();
    assert_eq!(read_post(&rig, "{ a }", 1), "HIT");
}

#[test]
fn a_mutation_purges_however_it_is_sent_and_whatever_its_status() {
    let edited = json!({ "data": { "edit": entity("Post", 1) } });
    let text = "mutation { edit }";
    let mutation = json!({ "query": text }).to_string();
    let hash = json!({ "persistedQuery": { "sha256Hash": hex::encode(Sha256::digest(text)) } });
    let two_fields = json!({ "query": "mutation { edit forbidden }" }).to_string();
    let refused = json!({ "data": null, "errors": [{ "path": ["forbidden"] }] });
    let partly = json!({ "data": { "edit": entity("Post", 1), "forbidden": null }, "errors": [{}] });
    let upload = format!("--x\r\n\r\n{mutation}\r\n--x\r\n\r\n{}", "x".repeat(200_000));

    let rig = Rig::with(PURGING, scripted);
    post(&rig, "POST /graphql", json!({ "query": text, "extensions": hash }).to_string()).send();
    let send = |body: &str| post(&rig, "POST /graphql", body);
    for (name, request, code, answer, expected) in [
        ("a login", send(&mutation).with("authorization: Negotiate ann"), 200, &edited, "MISS"),
        ("a hash", send(&json!({ "extensions": hash }).to_string()), 200, &edited, "MISS"),
        ("an upload", rig.request("POST /graphql").body(upload), 200, &edited, "MISS"),
        ("an editor's id", send(r#"{"documentId": "7"}"#).with("cookie: editor=1"), 200, &edited, "MISS"),
        ("a write, then a refusal", send(&two_fields), 403, &partly, "MISS"),
        ("a refusal that hides a write", send(&two_fields), 403, &refused, "MISS"),
        ("only a refusal", send(&mutation), 403, &refused, "HIT"),
    ] {
        rig.origin.set(scripted);
        read_post(&rig, "{ a }", 1);
        rig.origin.answer(status(code).then(answer.to_string()));
        assert_eq!(request.send().json(), *answer);
        rig.origin.set(scripted);
        assert_eq!(read_post(&rig, "{ a }", 1), expected, "{name}");
    }
}

#[test]
fn an_id_under_another_name_does_not_hide_an_entity_from_a_mutation() {
    let rig = Rig::with(PURGING, scripted);
    let renamed = "{ post { ...F } } fragment F on Post { id: databaseId }";
    let reads = || [read_post(&rig, renamed, 7), read_post(&rig, "{ post { id } }", "cG9zdDo3")];
    for (mutation, id) in
        [("mutation { edit { id } }", json!("cG9zdDo3")), ("mutation { edit { id: databaseId } }", json!(7))]
    {
        reads();
        assert_eq!(reads(), ["HIT"; 2]);
        ask(&rig, mutation, json!({ "data": { "edit": entity("Post", id) } }));
        assert_eq!(reads(), ["MISS"; 2], "{mutation}");
    }
}

#[test]
fn what_cannot_be_parsed_purges_what_its_answer_names_and_everything_only_for_someone_known() {
    let rig = Rig::with(PURGING, scripted);
    let compressed = post(&rig, "POST /graphql", gzipped(br#"{"query": "mutation { edit }"}"#))
        .with("content-encoding: gzip");
    let form = rig.request("POST /graphql").body("query=%7Bsearch(q:%22mutation%22)%7D");
    let edited = json!({ "data": { "edit": entity("Post", 1) } });
    let nameless = json!({ "data": { "search": { "n": 1 } } });
    for (request, answer, expected) in [
        (compressed.clone(), &edited, "MISS"),
        (compressed, &nameless, "HIT"),
        (form.clone(), &nameless, "HIT"),
        (form.with("cookie: editor=1"), &nameless, "MISS"),
    ] {
        read_post(&rig, "{ a }", 1);
        rig.origin.answer(ok(answer.to_string()));
        request.send();
        rig.origin.set(scripted);
        assert_eq!(read_post(&rig, "{ a }", 1), expected, "{answer}");
    }
}

#[test]
fn someone_with_the_edges_password_is_no_stranger_to_a_mutation() {
    let passwords = htpasswd(&["ann"], 4);
    let rig = Rig::with(&format!("basic_auth = {:?}\n{PURGING}", passwords.path()), scripted);
    let answer = json!({ "data": { "post": entity("Post", 1) } });
    let send = |body: Value| post(&rig, "POST /graphql", body.to_string()).with(&login("ann:secret")).send();
    let read = || send(json!({ "query": "{ post }", "variables": answer })).cache();
    assert_eq!([read(), read()], ["MISS", "HIT"]);
    send(json!({ "documentId": "7", "variables": answer }));
    assert_eq!(read(), "MISS");
}
