//! The tags that are found in a body: by `find_tags` and `graphql`, and as the links of `track_links`.

mod html;
pub mod link_tag;
mod xml;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};
use serde_json::Value;

use self::link_tag::Links;
use super::graphql::{self, Kind};
use super::json;
use crate::config::{Route, Sites, Unexpanded};
use crate::memory::Budget;
use crate::observe::Reason;
use crate::policy::Request;
use crate::policy::headers::fields;
use crate::policy::headers::tags::Tags;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Html,
    Xml,
}

/// One response, with what it answers.
pub struct Document<'a> {
    pub request: &'a Request,
    pub sites: &'a Sites,
    pub headers: &'a HeaderMap,
    /// Decoded.
    pub body: &'a [u8],
}

/// How a response is to be read, if its route looks for tags in such a one.
#[inline]
pub fn format(route: &Route, headers: &HeaderMap) -> Option<Format> {
    let bodies = &route.bodies;
    let reads_json = bodies.graphql || !bodies.find_tags.is_empty();
    if !bodies.track_links && !reads_json {
        return None;
    }
    match &*media_type(headers) {
        JSON_FEED if bodies.track_links => Some(Format::Json),
        kind if json::is_json(kind) => reads_json.then_some(Format::Json),
        "text/html" | "application/xhtml+xml" if bodies.track_links => Some(Format::Html),
        kind if bodies.track_links && !kind.starts_with("image/") => {
            (kind.ends_with("/xml") || kind.ends_with("+xml")).then_some(Format::Xml)
        }
        _ => None,
    }
}

/// Under `track_links`, a page that is not read, such as Markdown, is still found by its own last segment.
pub fn with_own_name(tags: Tags, request: &Request, route: &Route, headers: &HeaderMap) -> Tags {
    if route.bodies.track_links && format(route, headers).is_none() && !fields::is_asset(headers) {
        Tags::with_body(&tags.0, &[], &link_tag::of_unread(request.target.path()))
    } else {
        tags
    }
}

/// On a GraphQL route, only the JSON answer to a query may be stored, and what is no operation at all.
pub fn check_graphql(request: &Request, route: &Route, headers: &HeaderMap) -> Result<(), Reason> {
    let query = request.target.query().filter(|_| request.content.is_none());
    // A body has been read already, before its request came to the cache.
    if query.is_some() {
        match graphql::of_request(request) {
            Kind::Query { .. } => {}
            Kind::Mutation(_) | Kind::LikelyMutation | Kind::Unknown => return Err(Reason::GraphqlMutation),
            Kind::OtherRead => return Err(Reason::GraphqlPassed),
        }
    }
    let is_answer = request.content.is_some()
        || media_type(headers).starts_with("multipart/")
        || form_urlencoded::parse(query.unwrap_or_default().as_bytes())
            .any(|(name, _)| name == "query" || name == "extensions");
    if is_answer && format(route, headers) != Some(Format::Json) {
        Err(Reason::UnreadableBody)
    } else {
        Ok(())
    }
}

const JSON_FEED: &str = "application/feed+json";

impl Document<'_> {
    /// The tags of its head, which are in `earlier`, with those of its body.
    pub fn tags(&self, earlier: &[u8], budget: &Arc<Budget>) -> Result<Tags, Reason> {
        let route = &self.sites.routes[self.request.route];
        let mut found = vec![];
        let mut links = Links::new(self.request, self.sites);
        let is_read = match format(route, self.headers)
            .filter(|_| !self.body.is_empty() || route.bodies.graphql)
        {
            None => true,
            // No parser here reads UTF-16, and each would find nothing in it.
            Some(_) if self.body[..self.body.len().min(4)].contains(&0) => false,
            Some(Format::Html) => html::find(self.body, charset(self.headers), &mut links).is_some(),
            Some(Format::Xml) => xml::find(&String::from_utf8_lossy(self.body), &mut links).is_some(),
            Some(Format::Json) => {
                let parsed = json::parse_value(self.body, budget)?;
                let value = &parsed.value;
                found = by_templates(route, value)?;
                if route.bodies.graphql {
                    let renames_id = graphql::of_request(self.request) != Kind::Query { renames_id: false };
                    found.extend(graphql::answer::tags(value, renames_id)?);
                }
                if route.bodies.track_links && media_type(self.headers) == JSON_FEED {
                    feed_links(value, &mut links);
                }
                true
            }
        };
        match links.into_tags(route.bodies.track_links) {
            _ if !is_read => Err(Reason::UnreadableBody),
            Some(links) => Ok(Tags::with_body(earlier, &found, &links)),
            None => Ok(Tags(earlier.into()).with_every()),
        }
    }
}

fn by_templates(route: &Route, value: &Value) -> Result<Vec<String>, Reason> {
    let mut found = vec![];
    for template in &route.bodies.find_tags {
        match template.expand(value) {
            Ok(tags) => found.extend(tags),
            Err(Unexpanded::Missing) => {}
            Err(Unexpanded::TooMany) => return Err(Reason::UnreadableBody),
        }
    }
    Ok(found)
}

fn feed_links(feed: &Value, links: &mut Links<'_>) {
    let items = feed["items"].as_array().into_iter().flatten();
    for item in items.chain([feed]) {
        ["url", "home_page_url", "image"]
            .iter()
            .filter_map(|name| item[name].as_str())
            .for_each(|url| links.add(url));
        item["content_html"].as_str().and_then(|text| html::find(text.as_bytes(), None, links));
    }
}

fn media_type(headers: &HeaderMap) -> String {
    fields::media_type(headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes))
}

fn charset(headers: &HeaderMap) -> Option<&'static encoding_rs::Encoding> {
    let content_type = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.parse::<mime_guess::Mime>().ok()?;
    encoding_rs::Encoding::for_label(content_type.get_param("charset")?.as_str().as_bytes())
}
