//! Tables for `decide` and `judge`.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::decide::{Decision, decide};
use super::judge::{Judgement, judge};
use super::lookup::{Miss, Refresh};
use super::requester::{Requester, Waits};
use super::samples::{NOW, meta, object, purges, request, requester, shareable};
use crate::clock::Time;
use crate::fetch::Purpose;
use crate::flight::{FetchResult, FetchScope, Fetched, Flights, Permit, Sharing};
use crate::observe::{Forward, Reason};
use crate::policy::{Audience, Key};
use crate::purge::{Confirmation, Ledger, Purges, Selection};
use crate::store::{Object, Stored};

const FRESH: &str = "cache-control: max-age=60";
const WINDOWS: &str = "cache-control: max-age=60, stale-while-revalidate=30, stale-if-error=300";
const STYLE: &str = "cache-control: max-age=60\ncontent-type: text/css";
const BOT: &str = "user-agent: a-bot";
const ONLY_IF_CACHED: &str = "cache-control: only-if-cached";
/// `decide` is handed one key's flights, so which key they are under does not matter.
const KEY: Key = Key([0; 16]);

/// One URL's copies and flights.
struct Scene {
    ledger: Arc<Ledger>,
    flights: Arc<Flights>,
    stored: Vec<Arc<Object>>,
    permits: Vec<Permit>,
    confirmation: Confirmation,
    now: Time,
}

impl Scene {
    fn new() -> Self {
        let ledger = Arc::new(Ledger::new(10));
        let flights = Flights::new(ledger.clone());
        Self { ledger, flights, stored: vec![], permits: vec![], confirmation: Confirmation::ALONE, now: NOW }
    }

    /// With one copy, which was fetched for a plain request `age` seconds ago.
    fn with(response: &str, age: u64) -> Self {
        let stored = vec![object(meta(&request("/", ""), 200, response))];
        Self { stored, now: NOW + Duration::from_secs(age), ..Self::new() }
    }

    fn purge(&self, soft: bool) {
        self.ledger.apply(&Selection { soft, ..Selection::everything() }, self.now);
    }

    fn decide(&self, requester: &Requester<'_>) -> Decision {
        let purges = Purges { confirmation: self.confirmation, ..purges(&self.ledger) };
        decide(
            requester,
            &Stored::of(self.stored.clone()),
            self.flights.lock(KEY).flights(),
            purges,
            self.now,
        )
    }

    fn ask(&self, headers: &str) -> String {
        self.ask_as(headers, |_| {})
    }

    fn ask_as(&self, headers: &str, change: impl FnOnce(&mut Requester<'_>)) -> String {
        let request = request("/", headers);
        let waits = Waits::default();
        let mut requester = requester(&request, &Purpose::Visitor, &waits);
        change(&mut requester);
        describe(&self.decide(&requester))
    }

    /// Starts the flight that a request with these headers would lead.
    fn lead(&mut self, headers: &str, change: impl FnOnce(&mut FetchScope)) {
        let request = request("/", headers);
        let waits = Waits { alone: true, ..Waits::default() };
        let Decision::Lead(mut scope, _) = self.decide(&requester(&request, &Purpose::Visitor, &waits))
        else {
            panic!("{headers:?} leads no flight")
        };
        scope.open = true;
        change(&mut scope);
        self.permits.push(self.flights.lock(KEY).lead(scope));
    }
}

fn describe(decision: &Decision) -> String {
    match decision {
        Decision::Serve(hit) => {
            let refresh = if hit.refresh == Refresh::Now { " and refresh" } else { "" };
            let reason = hit.outcome.reason.map(|reason| format!(" {}", reason.token())).unwrap_or_default();
            format!("{}{reason}{refresh}", hit.outcome.verdict.token())
        }
        Decision::Join(index, _) => format!("join {index}"),
        Decision::Lead(scope, miss) => {
            let cause = miss.reason.map_or(miss.forward.token(), Reason::token);
            format!("lead {cause}{}", if scope.open { "" } else { " alone" })
        }
        Decision::LeadAsStranger(..) => "lead as stranger".into(),
        Decision::Own(reason, _) => format!("own {}", reason.token()),
        Decision::Pass(reason, _) => format!("pass {}", reason.token()),
        Decision::Refuse(reason, _) => format!("refuse {}", reason.token()),
    }
}

#[test]
fn a_stored_copy_is_served_by_its_age_and_by_who_asks() {
    for (response, age, headers, expected) in [
        (FRESH, 59, "", "HIT"),
        (FRESH, 60, "", "lead stale"),
        (FRESH, 0, "cookie: a=1", "HIT"),
        (FRESH, 60, "cookie: a=1", "lead as stranger"),
        (FRESH, 60, "cookie: _ga=1", "lead stale"),
        (FRESH, 0, "cookie: sid=1", "own request-cookie"),
        (FRESH, 0, "authorization: a", "own authorization"),
        (STYLE, 0, "authorization: a", "HIT"),
        (STYLE, 60, "cookie: sid=1", "lead as stranger"),
        (FRESH, 0, "x-plan: gold", "lead vary-miss"),
        (FRESH, 0, BOT, "HIT"),
        (FRESH, 60, BOT, "pass read-only"),
        (FRESH, 60, "cache-control: no-store", "pass request-no-store"),
        (FRESH, 60, ONLY_IF_CACHED, "refuse only-if-cached"),
        ("cache-control: max-age=60\nvary: x-kind", 0, "x-kind: b", "lead vary-miss"),
        (WINDOWS, 89, "", "STALE and refresh"),
        (WINDOWS, 89, BOT, "STALE"),
        (WINDOWS, 89, ONLY_IF_CACHED, "STALE"),
        (WINDOWS, 90, "", "lead stale"),
    ] {
        assert_eq!(
            Scene::with(response, age).ask(headers),
            expected,
            "{response:?} at {age} for {headers:?}"
        );
    }
}

#[test]
fn purges_and_a_lost_cluster_keep_a_copy_from_being_a_hit() {
    for (response, soft, expected) in
        [(WINDOWS, false, "lead uri-miss"), (WINDOWS, true, "STALE and refresh"), (FRESH, true, "lead stale")]
    {
        let scene = Scene::with(response, 0);
        scene.purge(soft);
        assert_eq!(scene.ask(""), expected);
    }
    let confirmation = Confirmation { until: NOW, max_age: Duration::from_secs(10), fetched_since: Time(0) };
    let at = |age| Scene { confirmation, ..Scene::with(FRESH, age) }.ask("");
    assert_eq!([at(9), at(10)], ["HIT", "lead unconfirmed"]);
}

#[test]
fn a_failing_origin_is_spared_while_a_stale_copy_will_do() {
    for (reason, seconds_ago, expected) in [
        (Reason::OriginError, 0, "STALE origin-error"),
        (Reason::OriginError, 1, "lead stale"),
        (Reason::OriginTimeout, 1, "STALE origin-timeout and refresh"),
    ] {
        let scene = Scene::with(WINDOWS, 100);
        scene.stored[0].record_failure(reason, scene.now - Duration::from_secs(seconds_ago));
        assert_eq!(scene.ask(""), expected);
    }
    let error = object(meta(&request("/", ""), 503, FRESH));
    let mut scene = Scene { stored: vec![error], ..Scene::new() };
    assert_eq!(scene.ask(""), "HIT");
    scene.stored.push(object(meta(&request("/", ""), 200, &format!("{WINDOWS}\nage: 100"))));
    assert_eq!(scene.ask(""), "STALE origin-error");
}

#[test]
fn a_miss_joins_only_a_flight_that_is_likely_to_answer_it() {
    for (leader, headers, expected) in [
        ("", "", "join 0"),
        ("", "range: bytes=0-1", "join 0"),
        ("range: bytes=0-1", "", "lead uri-miss"),
        ("", "cookie: a=1", "join 0"),
        ("", "cookie: sid=1", "own request-cookie"),
        ("", "cookie: sid=1\nsec-fetch-dest: image", "join 0"),
        ("x-plan: gold", "", "lead uri-miss"),
        ("", BOT, "pass read-only"),
        ("", ONLY_IF_CACHED, "refuse only-if-cached"),
    ] {
        let mut scene = Scene::new();
        scene.lead(leader, |_| {});
        assert_eq!(scene.ask(headers), expected, "{headers:?} behind {leader:?}");
    }
    let mut scene = Scene::new();
    scene.lead("", |scope| scope.forwarded = true);
    scene.lead("", |scope| scope.open = false);
    assert_eq!(scene.ask(""), "join 0");
    assert_eq!(scene.ask_as("", |requester| requester.from_peer = true), "lead uri-miss");
    assert_eq!(scene.ask_as("", |requester| requester.hit_for_miss = true), "lead uri-miss alone");
    let alone = request("/alone", "");
    let waits = Waits::default();
    assert_eq!(describe(&scene.decide(&requester(&alone, &Purpose::Visitor, &waits))), "lead uri-miss alone");
    let _waiters = [0, 0].map(|index| scene.flights.lock(KEY).join(index));
    assert_eq!(scene.ask_as("", |requester| requester.max_waiters = 2), "refuse too-many-waiters");
    scene.purge(false);
    assert_eq!(scene.ask(""), "lead uri-miss");
}

#[test]
fn a_personal_miss_goes_whole_unless_a_strangers_fetch_is_likely_to_answer_it() {
    for (sharing, is_second, headers, expected) in [
        (Sharing::Unknown, false, "cookie: a=1", "own request-cookie"),
        (Sharing::Unknown, true, "cookie: a=1", "lead as stranger"),
        (Sharing::Unknown, true, "cookie: sid=1", "own request-cookie"),
        (Sharing::Unknown, true, "", "lead uri-miss"),
        (Sharing::UpTo(Audience::Cookie), false, "cookie: a=1", "lead as stranger"),
        (Sharing::UpTo(Audience::Cookie), true, "x-api-key: 1", "own authorization"),
        (Sharing::UpTo(Audience::Credentials), false, "x-api-key: 1", "lead as stranger"),
        (Sharing::Refused, true, "cookie: a=1", "own request-cookie"),
    ] {
        let scene = Scene::new();
        let _first =
            is_second.then(|| scene.flights.lock(KEY).lead(FetchScope::closed(Audience::Cookie, None)));
        assert_eq!(
            scene.ask_as(headers, |requester| requester.sharing = sharing),
            expected,
            "{sharing:?} {headers}"
        );
    }
}

#[test]
fn a_refresh_is_made_once_and_only_for_a_copy_that_is_still_there() {
    let mut scene = Scene::with(WINDOWS, 100);
    let purpose = Purpose::Refresh(scene.stored[0].clone());
    let waits = Waits::default();
    let refresh = |scene: &Scene| describe(&scene.decide(&requester(&request("/", ""), &purpose, &waits)));
    assert_eq!(refresh(&scene), "lead stale");
    scene.lead("", |_| {});
    assert_eq!(refresh(&scene), "refuse superseded");
    assert_eq!(refresh(&Scene::new()), "refuse superseded");
}

#[test]
fn a_waiter_takes_only_what_could_have_been_a_hit_for_it() {
    use Audience::{Cookie, Stranger};
    let response = |lines| shareable(object(meta(&request("/", ""), 200, lines)));
    let failed = |reason| FetchResult::new(Fetched::Failed(reason), None);
    let private = |status, prefetch| {
        let status = StatusCode::from_u16(status).unwrap();
        FetchResult::new(
            Fetched::Private { response: (), status, reason: Reason::Private, prefetch, error_page: None },
            Some(status),
        )
    };
    // The result, its leader's audience, the waiter's headers, and whether a purge came before the waiter.
    for (result, leader, headers, purged, expected) in [
        (response(FRESH), Stranger, "", false, "take MISS"),
        (response(FRESH), Stranger, "", true, "again"),
        (response(FRESH), Stranger, "authorization: a", false, "alone"),
        (response("cache-control: max-age=60\nvary: x-kind"), Stranger, "x-kind: b", false, "again"),
        (response("cache-control: no-cache\netag: \"a\""), Stranger, "", false, "alone"),
        (response("cache-control: max-age=0, stale-while-revalidate=9"), Stranger, "", false, "take STALE"),
        (private(200, false), Stranger, "", false, "alone"),
        (private(200, false), Cookie, "", false, "again"),
        (private(403, false), Stranger, "", false, "again"),
        (private(206, true), Stranger, "", false, "again"),
        (private(503, false), Stranger, "", false, "fail origin-error"),
        (private(503, false), Cookie, "", false, "again"),
        (failed(Reason::OriginTimeout), Cookie, "", false, "fail origin-timeout"),
        (failed(Reason::RateLimited), Stranger, "", false, "again"),
        (FetchResult::new(Fetched::Abandoned, None), Stranger, "", false, "again"),
    ] {
        let scene = Scene::new();
        if purged {
            scene.purge(false);
        }
        let request = request("/", headers);
        let waits = Waits { arrival: scene.ledger.sequence(), ..Waits::default() };
        let requester = requester(&request, &Purpose::Visitor, &waits);
        let scope = FetchScope::closed(leader, None);
        let judged = match judge(
            &requester,
            &Miss::new(Forward::UriMiss),
            &scope,
            &result,
            purges(&scene.ledger),
            NOW,
        ) {
            Judgement::Take(_, outcome) => format!("take {}", outcome.verdict.token()),
            Judgement::TakeError(status, ..) => format!("take {status}"),
            Judgement::Fail(reason, _) => format!("fail {}", reason.token()),
            Judgement::Again(waits) => if waits.alone { "alone" } else { "again" }.into(),
        };
        assert_eq!(judged, expected, "{:?} from {leader:?} for {headers:?}", result.origin_status);
    }
}
