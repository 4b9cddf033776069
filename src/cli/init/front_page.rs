//! Fetches an origin's front page as the edge would for a visitor. Whatever a redirect names, only the origin is asked.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode, header, response};
use regex::Regex;
use url::{Position, Url};

use super::application::{self, Recognised};
use crate::body::{self, Bounds};
use crate::config::OriginUrl;
use crate::memory::{Budget, Part};
use crate::origin;

/// A development server may compile the page first.
const TIMEOUT: Duration = Duration::from_secs(30);
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAGE: usize = 8 << 20;
const MAX_REDIRECTS: usize = 5;

pub struct FrontPage {
    /// As a visitor asks for it, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub application: Option<Recognised>,
    /// The first style, script or image of the site's own that it names.
    pub asset: Option<Url>,
    /// The origin's own name, if it serves the page only under that.
    pub origin_host: Option<String>,
}

pub async fn fetch(origin: &OriginUrl, home: &Url) -> io::Result<FrontPage> {
    let is_served = |page: &io::Result<FrontPage>| page.as_ref().is_ok_and(|page| page.status.as_u16() < 400);
    let first = follow_redirects(origin, home, None).await;
    if is_served(&first) || first.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
        return first;
    }
    // A hosting platform knows a site only by its own name for it. It may refuse another, or hang up.
    let by_own_name = follow_redirects(origin, home, Some(origin.authority())).await;
    if !by_own_name.as_ref().is_ok_and(|page| page.status.is_success()) {
        return first;
    }
    // Or the origin was only starting.
    let again = follow_redirects(origin, home, None).await;
    if is_served(&again) { again } else { by_own_name }
}

async fn follow_redirects(
    origin: &OriginUrl,
    home: &Url,
    origin_host: Option<String>,
) -> io::Result<FrontPage> {
    let mut url = home.clone();
    let mut application = None;
    let mut redirects = 0;
    loop {
        let host = origin_host.as_deref().unwrap_or(&url[Position::BeforeHost..Position::AfterPort]);
        let (head, html) = get(origin, &url, host).await?;
        application = application::recognise(&head.headers, &html, host).or(application);
        match redirect_on_site(&head, &url, origin_host.as_deref()) {
            Some(next) if redirects < MAX_REDIRECTS => url = next,
            _ => {
                let asset = first_asset(&html, &url);
                return Ok(FrontPage { url, status: head.status, application, asset, origin_host });
            }
        }
        redirects += 1;
    }
}

async fn get(origin: &OriginUrl, url: &Url, host: &str) -> io::Result<(response::Parts, String)> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::ACCEPT, "text/html,*/*")
        .header(header::ACCEPT_ENCODING, "identity")
        .header(header::USER_AGENT, concat!("selvedge/", env!("CARGO_PKG_VERSION")))
        .header("x-forwarded-proto", url.scheme())
        .body(Bytes::new())
        .map_err(io::Error::other)?;
    let answer = tokio::time::timeout(TIMEOUT, origin::call_for_host(origin, host.into(), request)).await;
    let silence = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", TIMEOUT.as_secs()));
    let (head, mut page) = answer.map_err(|_| silence())??.into_parts();

    // A page that is too long or breaks off is judged by what has come.
    let room = 8 * MAX_PAGE as u64;
    let mut room = Budget::new(room, room).charge(Part::Downloads, 0);
    let mut read =
        body::collect(&mut page, Bounds { limit: MAX_PAGE, timeout: BODY_TIMEOUT }, &mut room).await;
    Ok((head, String::from_utf8_lossy(&read.take_bytes()).into_owned()))
}

/// Where a redirect leads, unless that is another site, such as a provider of logins. An application that knows
/// its own address sends visitors to the same path there.
fn redirect_on_site(head: &response::Parts, url: &Url, origin_host: Option<&str>) -> Option<Url> {
    let location = head.headers.get(header::LOCATION).filter(|_| head.status.is_redirection())?;
    let next =
        url.join(location.to_str().ok()?).ok().filter(|next| matches!(next.scheme(), "http" | "https"))?;
    if origin_host == Some(&next[Position::BeforeHost..Position::AfterPort]) {
        // The edge puts the visitor's name back.
        return url.join(&next[Position::BeforePath..Position::AfterQuery]).ok();
    }
    let has_same_target = next.path() == url.path() && next.query() == url.query();
    (next.host() == url.host() || has_same_target).then_some(next)
}

fn first_asset(html: &str, page: &Url) -> Option<Url> {
    let reference = r#"<(?:link|script|img)\s[^<>]*?\b(?:href|src)=["']([^"'<>]+)"#;
    let references = Regex::new(reference).expect("the pattern is valid");
    let is_asset = |url: &Url| {
        let endings = [".css", ".js", ".png", ".jpg", ".webp", ".svg"];
        url.origin() == page.origin() && endings.iter().any(|ending| url.path().ends_with(ending))
    };
    references
        .captures_iter(html)
        .filter_map(|found| page.join(&htmlize::unescape(&found[1])).ok())
        .find(is_asset)
}
