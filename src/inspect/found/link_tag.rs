//! A link is kept as a tag, so that the ledger, the disk and peers need to know nothing of links. The tag has no host:
//! a purge of it is confined to a site. It has no final slash, since sites answer a path with and without one.

use std::collections::BTreeSet;
use std::rc::Rc;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use url::Url;

use crate::config::{Site, Sites};
use crate::policy::Request;
use crate::policy::forward::location;
use crate::policy::headers::tags::MAX_TAGS;
use crate::policy::request::query;

pub const PREFIX: &str = "link:";
/// On a page whose links are not read, such as Markdown.
pub const UNREAD: &str = "link:unread";
/// A longer tag is cut to this, both when it is stored and when it is purged.
const MAX_LENGTH: usize = 512;
/// Each link copies its base, which may be huge. A response whose links add up to more counts as having too many.
const MAX_RESOLVED: usize = 32 << 20;
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ');

/// The links of one response that stay on its site.
pub struct Links<'a> {
    request: &'a Request,
    sites: &'a Sites,
    /// What references are relative to.
    pub base: Option<Rc<Url>>,
    /// The bytes of every reference so far, each with its base.
    resolved: usize,
    tags: BTreeSet<String>,
}

/// The tag for a path, with its query if it has one.
pub fn of_target(target: &str, site: &Site, sites: &Sites) -> String {
    let keying = &sites.route_for(site, target.split('?').next().unwrap_or_default()).keying;
    let keyed = query::rewrite(target, keying);
    let target = keyed.as_ref().map_or(target, |keyed| &keyed.target);
    match target.split_once('?').unwrap_or((target, "")) {
        (path, "") => spelled(without_final_slash(path)),
        (path, query) => spelled(&format!("{}?{}", without_final_slash(path), query.replace('+', " "))),
    }
}

/// The tags for every path that ends in `segment`.
pub fn of_last_segment(segment: &str) -> [String; 2] {
    [spelled(&format!("/{segment}")), of_own_name(segment)]
}

/// The tag of a page whose path ends in `segment`. A link to `/segment` does not give it.
pub fn of_own_name(segment: &str) -> String {
    spelled(&format!("*/{segment}"))
}

/// The tags of a page at `path` whose links are not read.
pub fn of_unread(path: &str) -> Vec<String> {
    last_segment(path).map(of_own_name).into_iter().chain([UNREAD.into()]).collect()
}

impl<'a> Links<'a> {
    pub fn new(request: &'a Request, sites: &'a Sites) -> Self {
        Self {
            request,
            sites,
            base: Url::parse(&request.url()).ok().map(Rc::new),
            resolved: 0,
            tags: BTreeSet::new(),
        }
    }

    pub fn resolve(&mut self, reference: &str) -> Option<Url> {
        self.resolved += reference.len() + self.base.as_ref().map_or(0, |base| base.as_str().len());
        if self.are_too_many() {
            return None;
        }
        Url::options().base_url(self.base.as_deref()).parse(reference).ok()
    }

    pub fn add(&mut self, reference: &str) {
        let Some(url) = self.resolve(reference).filter(|url| self.is_on_site(url)) else { return };
        let site = &self.sites.all[self.sites.routes[self.request.route].site_id];
        self.tags.insert(of_target(url.path(), site, self.sites));
        self.tags
            .extend(url.query().map(|query| of_target(&format!("{}?{query}", url.path()), site, self.sites)));
        // A path of one segment is found under its own tag.
        if without_final_slash(url.path()).rfind('/') > Some(0) {
            self.add_last_segment(url.path());
        }
    }

    /// `None` if there are too many. With `names_itself`, a purge by its own last segment also reaches the response.
    pub fn into_tags(mut self, names_itself: bool) -> Option<Vec<String>> {
        if names_itself {
            self.add_last_segment(self.request.target.path());
        }
        (!self.are_too_many()).then(|| self.tags.into_iter().collect())
    }

    pub fn add_last_segment(&mut self, path: &str) {
        if !self.are_too_many() {
            self.tags.extend(last_segment(path).map(of_own_name));
        }
    }

    fn are_too_many(&self) -> bool {
        self.tags.len() > MAX_TAGS || self.resolved > MAX_RESOLVED
    }

    fn is_on_site(&self, url: &Url) -> bool {
        location::host_on_site(self.request, self.sites, url).is_some()
    }
}

fn last_segment(path: &str) -> Option<&str> {
    without_final_slash(path).rsplit_once('/').map(|(_, last)| last).filter(|last| !last.is_empty())
}

fn without_final_slash(path: &str) -> &str {
    path.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(path)
}

/// One spelling for `/é`, `/%C3%A9` and `/%c3%a9`, in ASCII.
fn spelled(target: &str) -> String {
    let decoded: Vec<u8> = percent_decode_str(target).collect();
    let mut tag = format!("{PREFIX}{}", percent_encode(&decoded, ESCAPED)).to_ascii_lowercase();
    tag.truncate(MAX_LENGTH);
    tag
}
