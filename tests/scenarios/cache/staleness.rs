//! When a stale copy may stand in, and when it may not.

use crate::support::*;

#[test]
fn stale_while_revalidate_answers_at_once_and_refreshes_once() {
    let (rig, gate) =
        (Rig::answering(ok("v1").with("cache-control: s-maxage=10, stale-while-revalidate=20")), Gate::new());
    drop((rig.get("/"), rig.get("/late")));
    rig.advance(15);
    rig.origin.answer(cached("v2").after(&gate));
    for _ in 0..5 {
        let reply = rig.get("/");
        assert_eq!(
            (reply.summary(), reply.cache_status()),
            ("STALE v1".into(), "selvedge; hit; ttl=-5".into())
        );
    }
    gate.open();
    rig.settle();
    assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT v2".into(), 3));
    rig.advance(15);
    assert_eq!(rig.get("/late").summary(), "MISS v2");
}

#[test]
fn errors_never_replace_a_usable_copy_and_refreshes_back_off() {
    let rig = Rig::answering(
        ok("good").with("cache-control: max-age=1, stale-while-revalidate=2, stale-if-error=300"),
    );
    rig.get("/");
    rig.origin.answer(status(503).with("cache-control: max-age=60").then("bad"));
    for (round, seconds) in [1, 1, 10, 200].into_iter().enumerate() {
        rig.advance(seconds);
        for _ in 0..5 {
            assert_eq!(rig.get("/").summary(), "STALE good");
            rig.settle();
        }
        assert_eq!(rig.origin.count(), round + 2);
    }
    rig.advance(100);
    assert_eq!(rig.get("/").summary(), "MISS bad");
}

#[test]
fn each_kind_of_failure_meets_each_directive() {
    // What a client gets 100 s after expiry, if the origin answers 503 or closes without a response.
    for (settings, directives, on_error, on_outage) in [
        ("", "max-age=10", 503, 200),
        ("", "s-maxage=10", 503, 502),
        ("", "s-maxage=10, stale-if-error=200", 200, 200),
        ("", "max-age=10, stale-if-error=50", 503, 502),
        ("", "max-age=10, must-revalidate, stale-if-error=200", 503, 504),
        ("", "max-age=10, proxy-revalidate, stale-while-revalidate=200", 503, 504),
        ("", "no-cache, stale-if-error=200", 503, 504),
        ("stale_if_error = 200", "s-maxage=10", 200, 200),
        ("stale_if_error = 200", "max-age=10, must-revalidate", 503, 504),
        ("stale_while_revalidate = 200", "s-maxage=10", 200, 200),
        ("stale_if_unreachable = 0", "max-age=10", 503, 502),
    ] {
        let rig = Rig::with(settings, move |_| {
            ok("good").with(&format!("cache-control: {directives}\netag: \"a\""))
        });
        drop((rig.get("/error"), rig.get("/outage")));
        rig.advance(110);
        rig.origin.set(|request| if request.target() == "/error" { status(503) } else { Script::hang_up() });
        assert_eq!(
            (rig.get("/error").status, rig.get("/outage").status),
            (on_error, on_outage),
            "{settings} {directives}"
        );
    }
}

#[test]
fn only_server_failures_are_covered_by_stale_if_error() {
    let rig = Rig::answering(ok(""));
    for (code, expected) in [(500, 200), (502, 200), (504, 200), (501, 501), (404, 404)] {
        rig.origin.answer(ok("good").with("cache-control: max-age=1, stale-if-error=300"));
        rig.get(&format!("/{code}"));
        rig.advance(2);
        rig.origin.answer(status(code));
        assert_eq!(rig.get(&format!("/{code}")).status, expected);
    }
}

#[test]
fn stored_pages_outlive_a_stopped_origin_by_an_hour_and_recovery_needs_no_restart() {
    let rig = Rig::answering(cached("v1"));
    drop((rig.get("/a"), rig.get("/b")));
    rig.origin.stop();
    for _ in 0..10 {
        rig.advance(300);
        let reply = rig.get("/a");
        assert_eq!((reply.summary(), reply.detail()), ("STALE v1".into(), "origin-unreachable".into()));
        assert_eq!(rig.get("/never-seen").status, 502);
    }
    rig.advance(660);
    assert_eq!(rig.get("/b").status, 502);
    rig.origin.answer(cached("v2"));
    rig.origin.resume();
    assert_eq!(rig.get("/a").summary(), "MISS v2");
}

#[test]
fn after_the_origin_has_hung_once_nobody_waits_for_it_again() {
    let (rig, gate) = (Rig::with("origin_timeout = '500ms'", |_| cached("v1")), Gate::new());
    until("it is stored", || rig.get("/").status == 200);
    rig.advance(61);
    rig.origin.answer(cached("v2").after(&gate));
    assert_eq!(rig.get("/").cache_status(), "selvedge; fwd=stale; ttl=-1; detail=origin-timeout");
    rig.advance(5);
    assert_eq!(rig.get("/").cache_status(), "selvedge; hit; ttl=-6; detail=origin-timeout");
    gate.open();
    until("it is refreshed", || {
        rig.advance(1);
        rig.get("/").text() == "v2"
    });
}

#[test]
fn what_a_request_may_not_store_its_refresh_may_not_store() {
    for header in ["user-agent: a-bot", "cache-control: no-store", "cache-control: only-if-cached"] {
        let rig = Rig::with("read_only_user_agents = ['*bot*']", |request| {
            ok(format!("for {}", request.header("user-agent")))
                .with("cache-control: max-age=10, stale-while-revalidate=60")
        });
        rig.get_with("/", "user-agent: first");
        rig.advance(11);
        assert_eq!(rig.get_with("/", header).summary(), "STALE for first");
        rig.settle();
        assert_eq!(rig.get_with("/", "user-agent: second").summary(), "STALE for first", "{header}");
        rig.settle();
        assert_eq!((rig.get("/").summary(), rig.origin.count()), ("HIT for second".into(), 2));
    }
}
