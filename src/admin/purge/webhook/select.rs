//! What an authentic delivery purges. Most senders never try again, so one that does not say what has changed
//! purges its whole site, and the answer says so.

use serde_json::Value;

use super::reach::Witness;
use super::storyblok;
use crate::config::{Provider, Sites, Template, Unexpanded, Webhook};
use crate::purge::Purge;

const MAX_NOTES: usize = 20;
const MAX_NOTE: usize = 500;

pub fn whole_site(hook: &Webhook, why: String) -> (Purge, Vec<String>) {
    let purge = Purge { all: true, site: Some(hook.site.to_string()), soft: hook.soft, ..Purge::default() };
    (purge, vec![format!("{why}, so the whole site is purged")])
}

/// The purge, and notes on what was left out. A template that fails, or one bad value, does not stop the others.
pub fn by_templates(hook: &Webhook, payload: &Value, sites: &Sites) -> (Purge, Vec<String>) {
    let mut notes = vec![];
    // Whether any template has a placeholder, whether one of those found a value, and whether one found too many.
    let mut asks = false;
    let mut is_told = false;
    let mut is_too_much = false;
    let mut expand = |templates: &[Template]| -> Vec<String> {
        let each = |template: &Template| {
            let expanded = template.expand(payload);
            asks |= template.has_placeholder();
            is_told |= template.has_placeholder() && expanded.is_ok();
            is_too_much |= expanded == Err(Unexpanded::TooMany);
            expanded
                .map_err(|why| notes.push(format!("skipped {}: {why}", template.text)))
                .unwrap_or_default()
        };
        templates.iter().flat_map(each).collect()
    };
    let tags = expand(&hook.tags);
    let urls = expand(&hook.urls);
    let prefixes = expand(&hook.prefixes);
    let links_to = expand(&hook.links_to);
    let site = Some(hook.site.to_string());
    let is_token = hook.provider == Provider::Token;
    let all = hook.all || (is_token && hook.has_default_templates && payload["all"] == true);
    let soft = hook.soft || (is_token && payload["soft"] == true);
    let mut purge = Purge { tags, urls, prefixes, links_to, all, site, soft, ..Purge::default() };
    let is_complete = hook.provider != Provider::Storyblok
        || !hook.has_default_templates
        || storyblok::add_urls(payload, &mut purge.urls);
    notes.extend(purge.remove_strays(sites).into_iter().map(|cause| format!("skipped a value: {cause}")));
    if is_token && hook.has_default_templates {
        let mistaken =
            ["tag", "url", "prefix", "host", "hosts"].into_iter().filter(|field| !payload[field].is_null());
        notes.extend(
            mistaken.map(|field| format!("skipped `{field}`: the fields are tags, urls, prefixes and all")),
        );
    }
    // The body of a `token` hook is written for us, so one that selects nothing is its sender's mistake.
    let is_vague = !is_complete || (!is_token && (purge.is_empty() || (asks && !is_told)));
    if is_vague || is_too_much || purge.is_too_large() {
        let why = if is_vague { "does not say which pages have changed" } else { "names too many things" };
        let (wide, note) = whole_site(hook, format!("the delivery {why}"));
        purge = Purge { soft, ..wide };
        notes.splice(..0, note);
    }
    notes.truncate(MAX_NOTES);
    notes.iter_mut().for_each(|note| note.truncate(note.floor_char_boundary(MAX_NOTE)));
    (purge, notes)
}

/// What in `purge` names the entry that has changed. `None` if the purge is enough whatever is stored.
pub fn witness(hook: &Webhook, payload: &Value, purge: &Purge, sites: &Sites) -> Option<Witness> {
    if purge.all || hook.provider == Provider::Token {
        return None;
    }
    let templates = [&hook.tags, &hook.urls, &hook.prefixes, &hook.links_to];
    if templates.into_iter().flatten().any(Template::has_placeholder) {
        // A fixed one, such as the tag of the lists, covers the same pages whatever has changed.
        let [tags, urls, prefixes, links_to] = templates.map(|templates| {
            let filled = templates.iter().filter(|template| template.has_placeholder());
            filled.flat_map(|template| template.expand(payload).unwrap_or_default()).collect()
        });
        let mut named =
            Purge { tags, urls, prefixes, links_to, site: purge.site.clone(), ..Purge::default() };
        if hook.has_default_templates {
            named = purge.clone();
        }
        named.remove_strays(sites);
        let is_stable = hook.has_default_templates && named.urls.is_empty();
        return Some(Witness { purge: named, is_stable });
    }
    // Fixed URLs and the tags of rules are the operator's own word. Other tags depend on the origin.
    let routes = sites.named(&hook.site).map_or(&[][..], |site| sites.routes_of(site));
    let is_given =
        |tag: &String| routes.iter().flat_map(|route| &route.tags).any(|own| own.eq_ignore_ascii_case(tag));
    let has_only_tags = purge.urls.is_empty() && purge.prefixes.is_empty() && purge.links_to.is_empty();
    (has_only_tags && !purge.tags.iter().any(is_given))
        .then(|| Witness { purge: purge.clone(), is_stable: true })
}
