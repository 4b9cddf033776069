//! An authority that refuses, limits or misbehaves.

use serde_json::{Value, json};

use super::scripted_authority::*;
use crate::support::*;

const DAY: u64 = 86_400;

/// Handshakes start its orders, so each has been placed or left by the time that its handshake ends.
fn edge_on_demand(authority: &ScriptedAuthority) -> Rig {
    Rig::configured(&authority.settings("on_demand.ask = 'ORIGIN',"), "", Origin::new(|_| ok("")))
}

fn orders_after_visit(rig: &Rig, authority: &ScriptedAuthority, name: &str) -> usize {
    assert!(!is_served(rig.edge.tls_addresses()[0], name, &authority.roots));
    authority.orders().len()
}

fn edge_for_one_name(authority: &ScriptedAuthority) -> Binary {
    Binary::configured(&authority.settings(""), "hosts = 'a.test'", &Origin::new(|_| ok("page")))
}

/// As Let's Encrypt does, it gives the reason only in the challenge. `headers` go on the order's result.
fn failing_challenges(error: Value, headers: &'static str) -> ScriptedAuthority {
    ScriptedAuthority::new(move |request, url| {
        let order =
            |status| json!({ "status": status, "authorizations": [format!("{url}/authz")], "finalize": url });
        let challenge = |kind| json!({ "type": kind, "url": format!("{url}/challenge"), "token": "t", "status": "pending" });
        match request.target() {
            "/order" => answer(201, &order("pending")).with(&format!("location: {url}/result")),
            "/challenge" => answer(200, &challenge("http-01")),
            "/result" => answer(200, &order("invalid")).with(headers),
            _ => {
                let mut challenges = [challenge("http-01"), challenge("tls-alpn-01")];
                challenges[0]["error"] = error.clone();
                let name = json!({ "type": "dns", "value": "a.test" });
                answer(200, &json!({ "identifier": name, "status": "pending", "challenges": challenges }))
            }
        }
    })
}

#[test]
fn a_caa_refusal_is_given_in_the_authoritys_words_and_not_blamed_on_a_port() {
    let error = json!({ "type": "urn:ietf:params:acme:error:caa", "detail": "CAA for a.test\nforbids us" });
    let authority = failing_challenges(error, "");
    let edge = edge_for_one_name(&authority);
    until("it has failed", || edge.process.output().contains("trying again in 10m"));
    let line = r#"for a.test: the authority says "CAA for a.test forbids us" (caa); trying again in 10m"#;
    assert!(edge.process.output().contains(line), "{}", edge.process.output());
    assert_eq!(authority.orders(), ["a.test"]);
}

#[test]
fn each_failed_challenge_is_explained_even_beside_a_retry_after_that_overflows() {
    let error = json!({ "type": "urn:ietf:params:acme:error:connection", "detail": "Timeout" });
    let authority = failing_challenges(error, "retry-after: 18446744073709551615");
    let edge = edge_for_one_name(&authority);
    until("it has failed", || edge.process.output().contains("trying again in 5s"));
    for part in [
        r#"the HTTP challenge failed: the authority says "Timeout" (connection); it needs port 80 "#,
        r#"then the TLS-ALPN challenge failed: the authority says "Timeout" (connection); it needs port 443 "#,
    ] {
        assert!(edge.process.output().contains(part), "{}", edge.process.output());
    }
}

#[test]
fn an_answer_that_is_huge_or_not_acme_is_reported() {
    for (script, expected) in [
        (status(200).chunked().repeat([b' '; 1 << 16], 64), "length limit exceeded"),
        (status(502).chunked().then("Bad\r\ngateway"), r#"answers 502 Bad Gateway: "Bad  gateway""#),
        (ok("[]"), "cannot use the authority's answer"),
    ] {
        let authority = ScriptedAuthority::new(move |_, _| script.clone());
        let edge = edge_for_one_name(&authority);
        until(expected, || edge.process.output().contains(expected));
    }
}

#[test]
fn retry_after_holds_for_its_name_across_a_restart_and_then_ends() {
    for retry_after in [DAY.to_string(), Rig::date(DAY as i64)] {
        let limit = problem(429, "rateLimited", "too many").with(&format!("retry-after: {retry_after}"));
        let authority = ScriptedAuthority::new(move |_, _| limit.clone());
        let rig = edge_on_demand(&authority);
        assert_eq!(orders_after_visit(&rig, &authority, "a.test"), 1);
        rig.advance(DAY - 60);
        assert_eq!(orders_after_visit(&rig, &authority, "a.test"), 1);
        let rig = rig.restart();
        assert_eq!(orders_after_visit(&rig, &authority, "a.test"), 1);
        assert_eq!(orders_after_visit(&rig, &authority, "b.test"), 2, "another name is not held up");
        rig.advance(60);
        assert_eq!(orders_after_visit(&rig, &authority, "a.test"), 3);
    }
}

#[test]
fn a_limit_on_the_account_or_an_outage_holds_for_every_name() {
    let authority = ScriptedAuthority::new(|_, _| {
        problem(429, "rateLimited", "too many orders").with("retry-after: 600")
    });
    let rig = edge_on_demand(&authority);
    let visit = |name| orders_after_visit(&rig, &authority, name);
    assert_eq!(["a.test", "b.test", "c.test", "d.test"].map(visit), [1, 2, 3, 3]);
    rig.advance(600);
    assert_eq!(visit("d.test"), 4);

    authority.server.answer(status(503).with("retry-after: 600"));
    let requests_after_visit = |name| {
        visit(name);
        authority.server.count()
    };
    let before = authority.server.count();
    assert_eq!(["e.test", "f.test"].map(requests_after_visit), [before + 1; 2]);
}
