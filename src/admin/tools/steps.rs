//! The settings that act on a request before and after the cache, in words, for `explain`.

use crate::config::{Config, OwnAnswer, Route};
use crate::fetch::Examined;
use crate::origin::transport::{Located, Search};
use crate::policy::Request;
use crate::policy::cache::on_response::entry_for;
use crate::policy::forward::{cors, redirect, rewrite};
use crate::policy::request::access::Applied;

pub fn steps(request: &Request, config: &Config) -> Vec<String> {
    let route = &config.sites.routes[request.route];
    let mut steps = guards(request);
    if config.server.has_proxy_protocol() {
        steps.insert(0, "By `proxy_protocol`, a balancer names the client as it connects.".into());
    }
    steps.extend(written_headers(request, route));
    if let Some(settings) = &route.cors {
        steps.push(match cors::allowed_origin(settings, &request.headers) {
            Some(origin) => {
                format!("`cors` lets {} read the response.", String::from_utf8_lossy(origin.as_bytes()))
            }
            None => format!("`cors` lets only {} read the response.", listed(&settings.origins)),
        });
    }
    let by_file =
        route.redirects.as_ref().and_then(|file| Some((&file.file, redirect::by_file(request, file)?)));
    match (by_file, route.own_answer.as_deref()) {
        (Some((file, found)), _) => {
            let to = found.location.map(|location| format!(", to {location}")).unwrap_or_default();
            steps.push(format!("By `redirects`, line {} of {file} answers {}{to}", found.line, found.status));
        }
        (_, Some(OwnAnswer::Redirect(redirect))) => {
            steps.push(format!("`redirect` answers {}.", redirect.status))
        }
        (_, Some(OwnAnswer::Respond(respond))) => {
            steps.push(format!("`respond` answers {}.", respond.status))
        }
        (_, None) => steps.extend(toward_origin(request, route)),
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
    steps.extend(Search::of(request, route).and_then(|search| search.at_once()).map(in_root));
    let sockets = upstream.origins.iter().filter(|origin| origin.socket.is_some() && origin.is_web_server());
    steps.extend(sockets.map(|origin| format!("The origin is the Unix socket {origin}")));
    if let Some(s3) = &upstream.s3 {
        steps.push(format!(
            "`s3` signs the request for {}, and leaves out its query, cookies and credentials.",
            s3.region
        ));
    }
    steps
}

fn in_root(located: Located) -> String {
    match located {
        Located::File(file) => format!("In `root`, the file {:?} answers.", file.sent().real_path),
        Located::Script(script) => {
            format!("In `root`, php-fpm runs {:?}.", String::from_utf8_lossy(&script.name))
        }
        Located::AddSlash => {
            "In `root` it is a folder, so the edge redirects to it with a final slash.".into()
        }
        Located::Refused(reason) => format!("`root` refuses it. {}", reason.cause()),
    }
}

pub fn on_response(request: &Request, route: &Route, response: &Examined) -> Option<String> {
    let number = match &response.kept {
        Ok((terms, _)) => terms.on_response,
        Err(_) => entry_for(request, route, response.status, &response.headers),
    };
    Some(format!("The response matches {}.", route.on_response_entry(number)?.name()))
}

/// The values of variants, of roles and of the language, which are all in the key.
fn written_headers(request: &Request, route: &Route) -> Vec<String> {
    let keying = &route.keying;
    let language = (!keying.languages.is_empty()).then_some(&http::header::ACCEPT_LANGUAGE);
    let describe = |name| {
        let value = String::from_utf8_lossy(request.headers.get(name)?.as_bytes());
        Some(format!("The edge sets {name}: {value}"))
    };
    keying
        .written_by_edge
        .iter()
        .filter(|name| keying.headers.contains(name))
        .chain(language)
        .filter_map(describe)
        .collect()
}

fn guards(request: &Request) -> Vec<String> {
    let Some(guarded) = &request.guarded else { return vec![] };
    let mut steps: Vec<_> = guarded.guards.iter().flat_map(guard).collect();
    for rate in &guarded.rates {
        steps.push(format!(
            "By a rule's `rate_limit`, a client may reach the origin {} times a second.",
            rate.per_second
        ));
    }
    steps.extend(
        guarded
            .request_body
            .map(|bytes| format!("By a rule's `request_body`, a body may have {bytes} bytes.")),
    );
    if !guarded.guards.is_empty() {
        let marking =
            if guarded.is_private { " The answer is marked `private` for other caches." } else { "" };
        steps.push(format!("The client is taken to be {}.{marking}", request.arrival.client));
    }
    steps
}

fn guard(applied: &Applied) -> Vec<String> {
    let guard = &applied.guard;
    let scope = if guard.matcher.is_sites() { "the site".into() } else { guard.matcher.to_string() };
    let lifted = |key: &str| format!("`{key}` on {scope} is lifted by a rule.");
    let mut steps = vec![];
    if !applied.allow().is_empty() {
        steps.push(format!("`allow` on {scope} admits only {}.", listed(&guard.allow)));
    } else if !guard.allow.is_empty() {
        steps.push(lifted("allow"));
    }
    if !guard.deny.is_empty() {
        steps.push(format!("`deny` on {scope} refuses {}.", listed(&guard.deny)));
    }
    if applied.passwords().is_some() {
        steps.push(format!("`basic_auth` on {scope} asks for a password, which the origin is not sent."));
    } else if guard.passwords.is_some() {
        steps.push(lifted("basic_auth"));
    }
    if let Some(check) = applied.check() {
        steps.push(format!(
            "`forward_auth` on {scope} goes by the verdict of {}{}",
            check.server,
            check.target.path()
        ));
    } else if guard.check.is_some() {
        steps.push(lifted("forward_auth"));
    }
    if guard.satisfy_any {
        steps.push(format!("By `satisfy`, one of those on {scope} is enough, but for `deny`."));
    }
    steps
}

fn listed<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
