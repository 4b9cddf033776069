//! For `explain`: fetches a page with and without each of a request's cookies, and says whether it differs.

use std::sync::Arc;

use http::HeaderMap;
use serde::Serialize;

use super::page_text::{self, Unread};
use crate::admin::state::Admin;
use crate::config::values::is_any;
use crate::fetch::{self, RequestContext};
use crate::observe::without_secrets;
use crate::policy::request::cookies::{self, Kind};
use crate::policy::{Audience, Request};

/// Each costs the origin one fetch.
const MAX_COOKIES: usize = 8;

#[derive(Serialize)]
pub struct Trial {
    name: String,
    /// `None` if the pages could not be compared.
    differs: Option<bool>,
    advice: String,
}

/// For a request that its cookies have kept from a hit, or that has had one in spite of them. Those that cost the site most come first.
pub async fn trials(
    admin: &Admin,
    context: &Arc<RequestContext>,
    costliest: &[String],
    is_hit: bool,
) -> Vec<Trial> {
    let request = &context.request;
    if !matches!(request.audience, Audience::Cookie | Audience::Session) {
        return vec![];
    }
    let mut names: Vec<String> = vec![];
    for name in cookies::personal_names(&request.headers, &context.route().keying) {
        if !names.iter().any(|known| *known == name) {
            names.push(name.into());
        }
    }
    names.sort_by_key(|name| costliest.iter().position(|costly| costly == name).unwrap_or(usize::MAX));
    names.truncate(MAX_COOKIES);
    if names.is_empty() {
        return vec![];
    }

    let with_all = page(admin, context).await;
    let differs_without = async |left_out: &[String]| match &with_all {
        Ok(with_all) => differs_without(admin, context, left_out, with_all).await,
        Err(cause) => Err(cause.clone()),
    };
    let mut results = vec![];
    for name in names {
        results.push((differs_without(std::slice::from_ref(&name)).await, name));
    }
    // Either of two cookies may do, and then neither is missed alone.
    let spare: Vec<_> = results
        .iter()
        .filter(|(differs, _)| matches!(differs, Ok(false)))
        .map(|(_, name)| name.clone())
        .collect();
    let are_missed_together = spare.len() > 1 && !matches!(differs_without(&spare).await, Ok(false));
    let trial = |(differs, name): (Result<bool, Unread>, String)| {
        let advice = match differs {
            Ok(false) if are_missed_together => {
                "This page is the same without it, but not without the others too. Leave it in.".into()
            }
            Ok(false) if is_hit => "This page is the same without it, and it costs no hit here.".into(),
            _ => advice(&name, &differs, may_be_read_elsewhere(context, &name)),
        };
        Trial { name, differs: differs.ok(), advice }
    };
    results.into_iter().map(trial).collect()
}

async fn differs_without(
    admin: &Admin,
    context: &Arc<RequestContext>,
    left_out: &[String],
    with_all: &str,
) -> Result<bool, Unread> {
    let mut request = Request::clone(&context.request);
    cookies::retain(&mut request.headers, |name| left_out.iter().all(|other| other != name));
    let without = page(admin, &context.subrequest(request)).await?;
    if without == with_all {
        return Ok(false);
    }
    // A second fetch with the cookies shows what changes by itself.
    let pages = vec![without, with_all.into(), page(admin, context).await?];
    let (differences, _) = page_text::differences(&admin.cpu, &context.route().site, pages).await?;
    Ok(!differences.is_empty())
}

async fn page(admin: &Admin, context: &RequestContext) -> Result<String, Unread> {
    let sent = fetch::ask_plainly(&admin.proxy.cache.fetcher, context).await;
    let (head, body) = sent.map_err(|reason| Unread::Failed(reason.cause().into()))?.0.into_parts();
    if head.status.is_server_error() {
        return Err(Unread::Failed(format!("the origin answered {}", head.status)));
    }
    let text = page_text::text_of(head.status, &head.headers, body.passed_on(), &admin.store.budget).await?;
    Ok(effects_of(&head.headers) + &text)
}

/// What a response makes a browser do beside showing it. A cookie's value is left out, since it differs each time.
fn effects_of(response: &HeaderMap) -> String {
    let set =
        cookies::set_by(response).map(|cookie| format!("Sets {}\n", String::from_utf8_lossy(cookie.name)));
    let refresh = response.get("refresh").map(|to| format!("Refresh {}\n", without_secrets(to.as_bytes())));
    set.chain(refresh).collect()
}

/// Whether it looks like a login, a cart or a form's token. One page that ignores it proves nothing of the others.
fn may_be_read_elsewhere(context: &RequestContext, name: &str) -> bool {
    let route = context.route();
    let sites = &context.snapshot.config.sites;
    let mut bypassing =
        sites.routes_of(&sites.all[route.site_id]).iter().flat_map(|route| &route.bypass.cookies);
    cookies::kind(name.as_bytes(), &route.keying) == Kind::Session
        || context.snapshot.origins.cookie_names(route.site_id).contains(name.as_bytes())
        || bypassing.any(|patterns| is_any(patterns, name))
}

fn advice(name: &str, differs: &Result<bool, Unread>, may_be_read_elsewhere: bool) -> String {
    // Any other name could be a pattern, or need escapes in the file.
    let is_plain =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    match differs {
        Err(Unread::Skipped(cause)) => format!("The page could not be compared, since it is {cause}."),
        Err(Unread::Failed(cause)) => format!("The page could not be compared: {cause}"),
        Ok(true) if is_plain && !may_be_read_elsewhere => format!(
            "The page differs without it, so the origin must see it. The edge cannot tell that by its name, so add it to the list in `bypass_cookies = [\"{name}\"]`."
        ),
        Ok(true) => "The page differs without it, so the origin must see it.".into(),
        Ok(false) if may_be_read_elsewhere => {
            "This page is the same without it. But the origin sets it, or it is named like a session, so other pages may need it. Leave it in."
                .into()
        }
        Ok(false) if is_plain => format!(
            "This page is the same without it. If only scripts in the browser read it, add it to the list in `strip_cookies = [\"{name}\"]`."
        ),
        Ok(false) => "This page is the same without it.".into(),
    }
}
