//! `GET /top`: the busiest URLs, and the URLs, causes and cookies that cost the origin most.

use axum::Json;
use serde_json::{Value, json};

use super::scope::Scope;
use crate::observe::{FORWARDS, Reason, Tally};

const SHOWN: usize = 25;

pub async fn top(scope: Scope) -> Json<Value> {
    let top = &scope.admin.proxy.top;
    let site = scope.name();
    let now = scope.admin.clock.now();
    let hottest = top.requested.lock().heaviest(SHOWN, site, now).into_iter();
    let hottest = hottest.map(|(url, tally)| json!({ "url": url, "requests": tally.requests }));
    let costliest =
        top.fetched.lock().heaviest(SHOWN, site, now).into_iter().map(|((method, url, token), tally)| {
            let mut row = cost(token, tally);
            row["method"] = method.as_str().into();
            row["url"] = url.into();
            row
        });
    let reasons =
        top.causes.lock().heaviest(SHOWN, site, now).into_iter().map(|(token, tally)| cost(token, tally));
    let cookies = top.cookies.lock().heaviest(SHOWN, site, now).into_iter();
    let cookies = cookies.map(|(name, tally)| json!({ "name": name, "requests": tally.requests }));
    Json(json!({
        "cookies": cookies.collect::<Vec<_>>(),
        "hottest": hottest.collect::<Vec<_>>(),
        "costliest": costliest.collect::<Vec<_>>(),
        "reasons": reasons.collect::<Vec<_>>(),
    }))
}

/// `token` is that of a reason, or else of `fwd`.
fn cost(token: &str, tally: Tally) -> Value {
    let reason = Reason::ALL.iter().copied().find(|reason| reason.token() == token);
    let forward = FORWARDS.iter().find(|forward| forward.token() == token);
    json!({
        "reason": token,
        "cause": reason.map(Reason::cause).or(forward.map(|forward| forward.cause())),
        "fix": reason.and_then(Reason::remedy),
        "requests": tally.requests,
        "origin_ms": tally.weight,
    })
}
