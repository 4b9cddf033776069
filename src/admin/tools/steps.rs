//! The settings that act on a request before and after the cache, in words, for `explain`.

use crate::config::{Config, OwnAnswer, Route};
use crate::policy::Request;
use crate::policy::forward::rewrite;

pub fn steps(request: &Request, config: &Config) -> Vec<String> {
    let route = &config.sites.routes[request.route];
    let mut steps = guards(request);
    if config.server.has_proxy_protocol() {
        steps.insert(0, "By `proxy_protocol`, a balancer names the client as it connects.".into());
    }
    match route.own_answer.as_deref() {
        Some(OwnAnswer::Redirect(redirect)) => steps.push(format!("`redirect` answers {}.", redirect.status)),
        Some(OwnAnswer::Respond(respond)) => steps.push(format!("`respond` answers {}.", respond.status)),
        None => steps.extend(toward_origin(request, route)),
    }
    let statuses = route.error_pages.pages.keys();
    if !statuses.is_empty() {
        let whose = if route.error_pages.replace_origins {
            "the edge's and, by `replace_origin_errors`, the origin's"
        } else {
            "the edge's own"
        };
        steps.push(format!("`error_pages` would replace {whose} pages for {}.", listed(&statuses)));
    }
    steps
}

fn toward_origin(request: &Request, route: &Route) -> Vec<String> {
    let upstream = &route.upstream;
    let mut steps = vec![];
    if upstream.maintenance {
        steps.push("`maintenance` leaves the origin alone: a stored copy answers, or else 503.".into());
    }
    let changes = [
        ("`rewrite`", upstream.rewrite.is_some()),
        ("`index`", upstream.index.is_some() && request.target.path().ends_with('/')),
        ("`s3`", upstream.s3.is_some()),
    ];
    let changes: Vec<_> = changes.into_iter().filter_map(|(name, acts)| acts.then_some(name)).collect();
    if !changes.is_empty() {
        steps.push(match rewrite::origin_target(&request.method, &request.target, upstream) {
            Ok(target) => format!("By {}, the origin is asked for {target}", listed(&changes)),
            Err(_) => {
                return vec![format!("By {}, the origin is not asked for this path.", listed(&changes))];
            }
        });
    }
    if upstream.http2 {
        steps.push("By `origin_http2`, the origin is asked over HTTP/2.".into());
    }
    let sockets = upstream.origins.iter().filter(|origin| origin.socket.is_some());
    steps.extend(sockets.map(|origin| format!("The origin is the Unix socket {origin}")));
    if let Some(s3) = &upstream.s3 {
        steps.push(format!(
            "`s3` signs the request for {}, and leaves out its query, cookies and credentials.",
            s3.region
        ));
    }
    steps
}

fn guards(request: &Request) -> Vec<String> {
    let mut steps = vec![];
    for guard in request.guarded.iter().flat_map(|guarded| &guarded.guards) {
        let scope = if guard.written.is_empty() { "the site".into() } else { listed(&guard.written) };
        if !guard.allow.is_empty() {
            steps.push(format!("`allow` on {scope} admits only {}.", listed(&guard.allow)));
        }
        if !guard.deny.is_empty() {
            steps.push(format!("`deny` on {scope} refuses {}.", listed(&guard.deny)));
        }
        if guard.passwords.is_some() {
            steps.push(format!("`basic_auth` on {scope} asks for a password, which the origin is not sent."));
        }
    }
    if request.guarded.is_some() {
        let client = request.arrival.client;
        steps.push(format!(
            "The client is taken to be {client}. The answer is marked `private` for other caches."
        ));
    }
    steps
}

fn listed<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
