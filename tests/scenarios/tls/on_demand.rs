//! What a stranger's names can cost. The rig's origin is also its `ask`.

use super::scripted_authority::*;
use crate::support::*;

fn refusing_authority() -> ScriptedAuthority {
    ScriptedAuthority::new(|_, _| problem(500, "serverInternal", "not today"))
}

fn edge(authority: &ScriptedAuthority, more: &str, site: &str, ask: Script) -> Rig {
    let settings = authority.settings(&format!("on_demand = {{ {more} ask = 'ORIGIN/ask?key=1' }},"));
    let origin = Origin::new(move |request| if request.target() == "/" { ok("page") } else { ask.clone() });
    Rig::configured(&settings, site, origin)
}

fn visit(rig: &Rig, authority: &ScriptedAuthority, name: &str) -> bool {
    is_served(rig.edge.tls_addresses()[0], name, &authority.roots)
}

fn asked(rig: &Rig) -> Vec<String> {
    let name = |request: &Message| Some(request.target().strip_prefix("/ask?key=1&domain=")?.to_owned());
    rig.origin.seen().iter().filter_map(name).collect()
}

#[test]
fn only_a_2xx_approves_and_a_refusal_is_remembered_for_a_while() {
    for refusal in [status(404), status(500), status(302).with("location: /"), Script::hang_up()] {
        let authority = refusing_authority();
        let rig = edge(&authority, "", "", refusal);
        assert!(!visit(&rig, &authority, "A.test") && !visit(&rig, &authority, "a.test"));
        assert_eq!((asked(&rig), authority.server.count()), (vec!["a.test".to_owned()], 0));
        rig.origin.answer(status(204));
        rig.advance(10);
        visit(&rig, &authority, "a.test");
        assert_eq!(authority.orders(), ["a.test"]);
    }
}

#[test]
fn ask_hears_only_of_host_names_that_a_site_would_serve_and_does_not_list() {
    let authority = refusing_authority();
    let rig = edge(&authority, "", "hosts = ['*.shops.test', 'www.shops.test']", status(404));
    let too_long = format!("{}.shops.test", [&"a".repeat(59)[..]; 4].join("."));
    for name in ["other.test", "www.shops.test", "_a.shops.test", "127.0.0.1", &too_long, "a.b.shops.test"] {
        visit(&rig, &authority, name);
    }
    assert_eq!(asked(&rig), ["a.b.shops.test"]);
}

#[test]
fn a_challenge_that_is_not_ours_starts_nothing() {
    let authority = refusing_authority();
    let rig = edge(&authority, "", "", ok(""));
    let mut client = (*authority.roots.client()).clone();
    client.alpn_protocols = vec![b"acme-tls/1".to_vec()];
    assert!(Request::new(rig.edge.tls_addresses()[0], "/").over(client.into()).try_send().is_err());
    assert_eq!(rig.origin.count(), 0);
}

#[test]
fn orders_per_hour_holds_across_a_restart_and_failing_names_get_half() {
    let authority = refusing_authority();
    let rig = edge(&authority, "orders_per_hour = 4,", "", ok(""));
    for name in ["a.test", "a.test", "b.test"] {
        visit(&rig, &authority, name);
    }
    rig.advance(600);
    for name in ["a.test", "c.test", "d.test", "e.test"] {
        visit(&rig, &authority, name);
    }
    let rig = rig.restart();
    visit(&rig, &authority, "f.test");
    assert_eq!(authority.orders(), ["a.test", "b.test", "c.test", "d.test"]);
    rig.advance(3000);
    visit(&rig, &authority, "f.test");
    assert_eq!(authority.orders()[4..], ["f.test"]);
}

#[test]
fn a_handshake_is_held_only_for_wait_and_a_slow_name_holds_up_no_other() {
    let gate = Gate::new();
    let stalled = problem(500, "serverInternal", "late").after(&gate);
    let authority = ScriptedAuthority::new(move |_, _| stalled.clone());
    let rig = edge(&authority, "wait = '50ms',", "", ok(""));
    for name in ["a.test", "a.test", "b.test"] {
        assert!(!visit(&rig, &authority, name));
    }
    gate.expect(2);
    assert_eq!(asked(&rig).len(), 2, "the second handshake joined the first");
    gate.open();
}

#[test]
fn a_saved_certificate_is_served_without_ask_and_for_no_other_name() {
    let authority = refusing_authority();
    authority.save_certificate("a.test");
    let rig = edge(&authority, "", "", status(404));
    assert!(visit(&rig, &authority, "a.test"));
    assert!(asked(&rig).is_empty());
    let stranger = Request::new(rig.edge.tls_addresses()[0], "/").over(authority.roots.client()).try_send();
    let error = stranger.err().unwrap().to_string();
    assert!(error.contains("AccessDenied"), "no certificate is shown: {error}");
}
