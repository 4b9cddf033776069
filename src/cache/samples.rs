//! Requests and responses for the tests of `decide` and `judge`.

use std::net::Ipv4Addr;
use std::sync::{Arc, LazyLock};

use http::{HeaderMap, StatusCode};

use super::requester::{Requester, Waits};
use crate::body::Content;
use crate::clock::Time;
use crate::config::Config;
use crate::fetch::Purpose;
use crate::flight::{FetchResult, Fetched, Shared};
use crate::memory::Budget;
use crate::policy::cache::storability::Candidate;
use crate::policy::cache::vary::Variant;
use crate::policy::headers::tags::Tags;
use crate::policy::{Arrival, Request, Routed};
use crate::purge::{Confirmation, Ledger, PurgeState, Purges};
use crate::store::{Head, Meta, Object};

pub const NOW: Time = Time(1_700_000_000_000);

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = "[[site]]\norigins = 'origin.test'\nread_only_user_agents = '*bot*'\nkey_headers = 'x-plan'
        [[site.rule]]\npath = '/alone'\ncoalesce = false";
    Config::from_toml(text).unwrap()
});

fn headers(lines: &str) -> HeaderMap {
    let pairs = lines.lines().filter_map(|line| line.split_once(": "));
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

pub fn request(target: &str, lines: &str) -> Request {
    let (mut parts, ()) =
        http::Request::get(format!("http://site.test{target}")).body(()).unwrap().into_parts();
    parts.headers = headers(lines);
    let arrival = Arrival::new(Ipv4Addr::LOCALHOST.into(), false, &parts.headers, &CONFIG.server);
    Routed::new(parts, arrival, &CONFIG).and_then(Routed::into_bodiless_request).unwrap()
}

pub fn requester<'a>(request: &'a Request, purpose: &'a Purpose, waits: &'a Waits) -> Requester<'a> {
    let route = &CONFIG.sites.routes[request.route];
    Requester {
        request,
        route,
        purpose,
        waits,
        from_peer: false,
        asks_a_peer: false,
        hit_for_miss: false,
        sharing: Default::default(),
        max_waiters: usize::MAX,
    }
}

pub fn purges(ledger: &Ledger) -> Purges<'_> {
    Purges { ledger, confirmation: Confirmation::ALONE }
}

/// The response to `request`, received at `NOW` under the lease 0.
pub fn meta(request: &Request, status: u16, lines: &str) -> Meta {
    let route = &CONFIG.sites.routes[request.route];
    let status = StatusCode::from_u16(status).unwrap();
    let headers = &headers(lines);
    let candidate = Candidate {
        request,
        route,
        status,
        headers,
        requested: NOW,
        received: NOW,
        skew: Default::default(),
        draw: 0.0,
    };
    let tags = Tags::of(headers, &[], b"");
    Meta {
        status,
        head: Head::new(request.host.name(), request.target.as_str(), &tags.0, headers, &Budget::new(0, 0)),
        site: route.site.clone(),
        terms: candidate.assess().unwrap().terms,
        variant: Variant::of(request, route, headers, false),
        purge_state: PurgeState::new(0),
        order: 1,
        stamp: route.stamp,
        compressible: false,
        own_etag: false,
        unconfirmed: false,
    }
}

pub fn object(meta: Meta) -> Arc<Object> {
    Arc::new(Object::new(meta, Content::from_segments(vec![])))
}

pub fn shareable(object: Arc<Object>) -> FetchResult {
    let status = object.meta.status;
    let shared = Shared::Whole(object);
    FetchResult::new(
        Fetched::Shareable { shared, stored: Ok(()), reader: None, withheld: HeaderMap::new() },
        Some(status),
    )
}
