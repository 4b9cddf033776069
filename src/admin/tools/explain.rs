//! `POST /explain`: an explanation as JSON, with its conclusion in plain words.

use std::collections::BTreeMap;
use std::net::IpAddr;

use axum::Json;
use axum::extract::State;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{advice, cookie_trial, dictionary_step, rules, stand_in, steps, typed_url};
use crate::admin::error::{ApiError, parse_json, read_body};
use crate::admin::objects;
use crate::admin::state::{Admin, Reply, Shared};
use crate::config::{Config, Route, values};
use crate::fetch::{Examined, Purpose, RequestContext};
use crate::inspect::found::link_tag;
use crate::observe::{Reason, Verdict};
use crate::origin::Upload;
use crate::policy::cache::{assumptions, vary};
use crate::policy::headers::tags;
use crate::policy::request::{audience, classify};
use crate::policy::{Audience, Host, Request};
use crate::proxy::{self, Explanation, Fragment, Sent};

const MAX_BODY: usize = 1 << 20;
const MAX_HEADERS: usize = 100;
const COSTLY_COOKIES: usize = 5;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    url: String,
    headers: Option<Headers>,
    client: Option<IpAddr>,
    /// The site that a bare path is on.
    site: Option<String>,
    method: Option<String>,
    /// With it, the request is a POST unless `method` says otherwise.
    body: Option<String>,
    /// The reason that a request for this URL was seen with. It is that request which is to be explained.
    like: Option<String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#"`headers` is an object such as {"Cookie": "a=1"}, or a list such as ["Cookie: a=1"]"#
)]
enum Headers {
    Named(BTreeMap<String, String>),
    Lines(Vec<String>),
}

pub async fn explain(State(admin): Shared, request: axum::extract::Request) -> Reply {
    let Question { url, headers, client, site, method, body, like } =
        parse_json(&read_body(request.into_body(), MAX_BODY, &admin.store.budget).await?)?;
    let snapshot = admin.snapshot.load_full();
    let typed = headers.map_or(Ok(HeaderMap::new()), Headers::into_map).map_err(ApiError::bad_request)?;
    let sites = &snapshot.config.sites;
    let named = site.map(|name| sites.require(&name)).transpose().map_err(ApiError::bad_request)?;
    let site = named.unwrap_or(&sites.all[0]);
    let is_bare_path = url.starts_with('/') && !typed.contains_key(header::HOST);
    let url =
        is_bare_path.then(|| admin.as_requested(&url, named, &snapshot.config)).flatten().unwrap_or(url);
    let mut sent = typed.clone();
    if body.is_some() {
        sent.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    let usual_method = if body.is_some() { Method::POST } else { Method::GET };
    let method =
        method.map_or(Ok(usual_method), |text| values::method(&text)).map_err(ApiError::bad_request)?;
    let (mut head, mut arrival) =
        admin.head_on(site, method, &url, sent, &snapshot.config).map_err(ApiError::bad_request)?;
    arrival.client = client.map_or(arrival.client, |client| client.to_canonical());
    let like = like.and_then(|token| Reason::ALL.iter().copied().find(|reason| reason.token() == token));
    let stand_in = like.and_then(|reason| {
        let site = sites.for_host(Host::of_request(&head.uri, None, false)?.name())?;
        stand_in::header_for(
            reason,
            (&head, arrival),
            site,
            &costly_cookies(&admin, &site.name),
            &snapshot.config,
        )
    });
    head.headers.extend(stand_in.clone());
    let method = head.method.clone();
    let sent = head.headers.clone();
    let mut request =
        typed_url::request_of(head, arrival, &snapshot.config).map_err(ApiError::bad_request)?;
    let rules = rules::explain(&request, sent, &snapshot.config);
    if let Some(body) = body {
        request = as_posted(request, body, &admin, &snapshot.config);
    }
    let context = RequestContext::of_operator(snapshot.clone(), request, Purpose::Visitor);
    let explanation = proxy::explain(&admin.proxy, &context).await;
    let removed = advice::removed(&typed, &context.request, context.route());
    let context = explanation.context.clone();
    let request = &context.request;
    let route = context.route();
    let now = admin.clock.now();
    let Explanation { verdict, reason, response, origin_status, copies, fragments, .. } = &explanation;
    // Advice on caching is no help with a page that the origin cannot make.
    let cause = if server_error(&explanation).is_some() { Some(Reason::OriginError) } else { *reason };
    let fix = match cause {
        // A lifetime alone would give this answer to requests without that header.
        Some(Reason::NoLifetime | Reason::Expired)
            if audience::has_unusual_header(&request.headers, route) =>
        {
            Reason::UnusualHeader.remedy()
        }
        _ => cause.and_then(Reason::remedy),
    };
    let kept = response.as_ref().and_then(|response| response.kept.as_ref().ok());
    let no_headers = HeaderMap::new();
    let headers = response.as_ref().map_or(&no_headers, |response| &response.headers);
    let owner = admin.cluster.as_ref().and_then(|cluster| cluster.owner_of(request.key));
    let other_owner = owner.as_ref().filter(|_| explanation.would_ask_owner);
    let rule = &rules.bypassing.filter(|_| *reason == Some(Reason::BypassRule)).unwrap_or(route).matcher;
    let has_tags = kept.map(|(terms, found)| (terms, tags::each(found).next().is_some()));
    let mut warnings =
        advice::warnings(request, route, headers, copies.first().map(|copy| copy.content.len()), has_tags);
    if server_error(&explanation).is_some() && *verdict != Verdict::Stale {
        warnings.clear();
    }
    let all_tags = kept.map_or(&[][..], |(_, tags)| tags);
    let links = tags::links(all_tags).filter_map(|tag| tag.strip_prefix(link_tag::PREFIX.as_bytes()));
    let links = links.filter(|link| link.starts_with(b"/"));
    warnings.extend(advice::body_warning(route, headers, kept.map(|(_, tags)| &tags[..])));
    let just_arrived = (*verdict == Verdict::Miss).then_some(headers);
    warnings.extend(advice::clock_warning(context.upstream().clock_skew(), just_arrived, now));
    let mut steps = steps::steps(request, &snapshot.config);
    steps.extend(response.as_ref().and_then(|response| steps::on_response(request, route, response)));
    steps.extend(dictionary_step::step(&explanation, &admin.store.dictionaries, now));
    if reason.is_some() && *reason == request.bypass {
        steps.push(
            "Such a request goes to the origin as it is. It was not sent now, so its status is not known."
                .into(),
        );
    }
    let costly = costly_cookies(&admin, &route.site);
    let unlike = like.filter(|like| ![*reason, cause, Some(Reason::Peer)].contains(&Some(*like)));
    let cookies = match (verdict, reason) {
        (Verdict::Miss, Some(Reason::RequestCookie)) => {
            cookie_trial::trials(&admin, &context, &costly, false).await
        }
        // It gets the stranger's page, which is wrong if the origin reads one of its cookies.
        (Verdict::Hit | Verdict::Stale, _)
            if request.audience == Audience::Cookie && !request.is_likely_for_asset() =>
        {
            cookie_trial::trials(&admin, &context, &costly, true).await
        }
        _ => vec![],
    };
    Ok(Json(json!({
        "url": request.url(),
        "method": method.as_str(),
        "stand_in": stand_in.map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))),
        "unlike": unlike.map(|seen| json!({ "cause": seen.cause(), "fix": seen.remedy() })),
        "summary": summary(&explanation, other_owner),
        "cache": verdict.token(),
        "cacheable": kept.is_some(),
        "reason": reason.map(Reason::token),
        "cause": cause.map(Reason::cause),
        "fix": fix,
        "site": &*route.site,
        "rule": (!rule.is_sites()).then(|| rule.to_string()),
        "conditions": rules.held,
        "near_misses": rules.near_misses,
        "key": request.key,
        "key_parts": key_parts(request, route, headers),
        "owner": owner,
        "status": response.as_ref().map(|response| response.status.as_u16()),
        "origin_status": origin_status.map(|status| status.as_u16()),
        "lifetime": response.as_ref().and_then(lifetime),
        "tags": kept.map_or(vec![], |(_, tags)| objects::tag_names(tags::named(tags))),
        "found_tags": objects::tag_names(tags::found(all_tags)),
        "links": objects::tag_names(links),
        "fragments": fragments.iter().map(fragment).collect::<Vec<_>>(),
        "variants": copies.iter().map(|copy| objects::describe(request.key, &copy.meta, copy.content.len(), now)).collect::<Vec<_>>(),
        "cookies": cookies,
        "costly_cookies": costly,
        "warnings": warnings,
        "steps": steps,
        "removed": removed,
        "config_digest": snapshot.config.digest,
    })))
}

fn costly_cookies(admin: &Admin, site: &str) -> Vec<String> {
    let costly = admin.proxy.top.cookies.lock().heaviest(COSTLY_COOKIES, Some(site), admin.clock.now());
    costly.into_iter().map(|(name, _)| name).collect()
}

/// The request that the cache would see for a POST of `body`.
fn as_posted(post: Request, body: String, admin: &Admin, config: &Config) -> Request {
    let sent = || Sent::of(&Upload::bytes(body.into()));
    match admin.proxy.reads.of(&post, sent, config).read {
        Ok(read) => *read,
        Err(reason) => Request { bypass: Some(reason), ..post },
    }
}

fn fragment(Fragment { source, found }: &Fragment) -> Value {
    let Some((url, verdict, reason)) = found else {
        return json!({ "url": source, "cache": "REFUSED", "reason": Reason::FragmentFailed.token() });
    };
    json!({ "url": url, "cache": verdict.token(), "reason": reason.map(Reason::token) })
}

/// The origin's error, whether it has just come or is stored.
fn server_error(explanation: &Explanation) -> Option<StatusCode> {
    let status = explanation.origin_status.or(explanation.response.as_ref().map(|response| response.status));
    status.filter(StatusCode::is_server_error)
}

/// `other_owner` is the node that this one would ask before the origin. What it has stored is not known here.
fn summary(explanation: &Explanation, other_owner: Option<&String>) -> String {
    match other_owner {
        None => summary_on_this_node(explanation),
        Some(owner) if explanation.reason.is_none() && server_error(explanation).is_none() => {
            format!("Cacheable. This node has no fresh copy, and would ask {owner}, which owns it.")
        }
        Some(owner) => format!(
            "A copy at {owner}, which owns this URL, may answer: explain it there. Without one: {}",
            summary_on_this_node(explanation)
        ),
    }
}

fn summary_on_this_node(explanation: &Explanation) -> String {
    match (server_error(explanation), explanation.verdict) {
        (None, _) | (_, Verdict::Stale) => {}
        (Some(status), Verdict::Hit) => {
            return format!("The origin is failing: its {status} is stored for now.");
        }
        (Some(status), _) => return format!("The origin is failing: it answers {status}."),
    }
    let kept = explanation.response.as_ref().is_some_and(|response| response.kept.is_ok());
    let sentence = match (explanation.verdict, explanation.reason) {
        (Verdict::Hit, _) => "Cached: a fresh copy answers this request.",
        (Verdict::Stale, Some(Reason::Maintenance)) => {
            "Cached, but stale: the copy is served during maintenance."
        }
        (Verdict::Stale, Some(_)) => "Cached, but stale: the copy is served because the origin fails.",
        (Verdict::Revalidated, _) => {
            "Cached, but the origin is asked first, and its validator shows no change."
        }
        (Verdict::Stale, _) => {
            "Cached, but stale: the copy is served while the origin is asked for a new one."
        }
        (_, Some(_)) if kept => {
            "Not served from the cache for this request, though the response may be stored."
        }
        (_, Some(Reason::OriginUnreachable | Reason::OriginTimeout | Reason::OriginDown)) => {
            "The origin is failing: it gives no answer."
        }
        (_, Some(_)) => "Not cached.",
        _ if explanation.copies.is_empty() => {
            "Cacheable, but not stored now: the next request will store it."
        }
        _ => {
            "Cacheable, but no stored copy is both fresh and for this request: the next one goes to the origin."
        }
    };
    sentence.into()
}

fn key_parts(request: &Request, route: &Route, response: &HeaderMap) -> Vec<String> {
    let keying = &route.keying;
    let assumed = assumptions::vary(route, response).iter().map(|name| format!("{name} (assumed)"));
    let headers = keying
        .headers
        .iter()
        .chain(classify::choosing_headers(&request.headers, route))
        .map(|name| format!("the header {name}"));
    let cookies = keying.cookies.iter().map(|name| format!("the cookie {name}"));
    let condition = route.condition_key.map(|_| "the rule's condition".into());
    let varied = vary::names(response).into_iter().flatten();
    let varied = varied
        .filter(|name| name != header::ORIGIN || !route.answers_for_origin_header())
        .map(|name| format!("{name} (by Vary)"));
    let content = request.content.as_ref().map(|_| "the body, its type and Accept".into());
    [request.url()]
        .into_iter()
        .chain(content)
        .chain(condition)
        .chain(headers)
        .chain(cookies)
        .chain(varied)
        .chain(assumed)
        .collect()
}

fn lifetime(response: &Examined) -> Option<Value> {
    let (terms, _) = response.kept.as_ref().ok()?;
    let start = if terms.source.is_the_origins() { terms.born } else { terms.received };
    Some(json!({
        "seconds": terms.expires.since(start).as_secs(),
        "remaining": response.ttl,
        "source": terms.source,
        "from": terms.source.describe(),
        "stale_while_revalidate": terms.while_revalidating,
        "stale_if_error": terms.on_error,
    }))
}

impl Headers {
    fn into_map(self) -> Result<HeaderMap, String> {
        let pairs: Vec<_> = match self {
            Self::Named(pairs) => pairs.into_iter().collect(),
            Self::Lines(lines) => {
                let pair = |line: &String| {
                    line.split_once(':').map(|(name, value)| (name.to_owned(), value.to_owned()))
                };
                let pairs = lines.iter().filter(|line| !line.trim().is_empty()).map(pair);
                pairs.collect::<Option<_>>().ok_or("a header is written `Name: value`")?
            }
        };
        if pairs.len() > MAX_HEADERS {
            return Err(format!("give at most {MAX_HEADERS} headers"));
        }
        let field = |(name, value): (String, String)| -> Result<(HeaderName, _), String> {
            Ok((values::header_name(name.trim())?, values::header_value(value.trim())?))
        };
        pairs.into_iter().map(field).collect()
    }
}
