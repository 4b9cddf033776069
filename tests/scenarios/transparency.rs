//! A site that works without the edge works behind it.

use std::cell::RefCell;

use crate::support::*;

/// Logs in the connection, as IIS does. The origin serves each connection on a thread of its own.
fn ntlm(request: &Message) -> Script {
    thread_local!(static STATE: RefCell<&'static str> = const { RefCell::new("anonymous") });
    STATE.with_borrow_mut(|state| {
        *state = match (*state, request.header("authorization").as_str()) {
            (_, "NTLM first") => "challenged",
            ("challenged", "NTLM third") | ("known", _) | (_, "Negotiate ticket") => "known",
            _ => "anonymous",
        };
        if *state == "known" { cached("private") } else { status(401).then(*state) }
    })
}

/// Sends a request on the connection that `previous` came over.
fn then_on(previous: Reply, request: Request) -> Reply {
    let mut connection = previous.connection.unwrap();
    connection.write(request.bytes());
    connection.whole_reply()
}

#[test]
fn a_connection_that_is_logged_in_serves_its_own_client_alone() {
    let other = Origin::new(ntlm);
    let site = format!("origins = ['ORIGIN', '{}']", other.url());
    let rig =
        Rig::configured("server.threads = 1\nserver.trusted_proxies = '127.0.0.1'", &site, Origin::new(ntlm));
    let strangers = || [(); 4].map(|()| rig.get("/").text());
    let first = rig.get_with("/", "authorization: NTLM first");
    assert_eq!((first.text(), strangers()), ("challenged".into(), ["anonymous"; 4].map(String::from)));
    let third = then_on(first, rig.request("/").with("authorization: NTLM third"));
    let later = then_on(third, rig.request("/"));
    assert_eq!((later.summary(), later.detail()), ("BYPASS private".into(), "connection-login".into()));
    assert_eq!(then_on(later, rig.request("/").with("x-forwarded-for: 203.0.113.9")).text(), "anonymous");
    assert_eq!(rig.get_with("POST /", "authorization: Negotiate ticket").text(), "private");
    assert_eq!(strangers(), ["anonymous"; 4]);
}
