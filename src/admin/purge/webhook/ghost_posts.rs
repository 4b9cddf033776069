//! What a delivery from Ghost purges on a site whose links are tracked. Links find the pages that show a post now. They
//! cannot find a list that it is about to join, so such a change takes the lists, or every page.

use serde_json::Value;

use crate::config::{GHOST_PAGES, Webhook, values};
use crate::purge::Purge;

/// Each has the time of its last change.
const SITEMAPS: &str = "/sitemap";
/// A page that Ghost renders while something loses its URL links to this instead, or for a post to its preview.
const LOST_SLUG: &str = "404";
/// A theme may show the newest or the featured posts on any page.
const SHOWN_ANYWHERE: [&str; 2] = ["published_at", "featured"];

pub enum Change {
    /// With what identifies the edit.
    Post(Purge, String),
    /// No visitor can see it, as for a draft or a member.
    Unseen,
    /// "Site changed", which says no more than that.
    Notice,
    Other,
}

pub fn every_page(hook: &Webhook) -> Purge {
    Purge { tags: vec![GHOST_PAGES.into()], ..nothing(hook) }
}

/// `list_paths` are those of the site.
pub fn change(hook: &Webhook, list_paths: &[String], payload: &Value) -> Change {
    let Some(kind) = ["post", "page", "tag"].into_iter().find(|kind| payload[kind].is_object()) else {
        return match payload.as_object() {
            Some(fields) if fields.is_empty() => Change::Notice,
            Some(fields) if fields.contains_key("member") => Change::Unseen,
            _ => Change::Other,
        };
    };
    // `previous` has only the fields that changed. After a deletion `current` is empty.
    let current = &payload[kind]["current"];
    let previous = &payload[kind]["previous"];
    let either = |field: &str| current[field].as_str().or(previous[field].as_str());
    // A tag has no status, and so counts as having been public.
    let was = previous["status"].as_str().or(current["status"].as_str());
    let is_public = current["status"] == "published";
    let was_public = was.is_none_or(|status| status == "published");
    if !is_public && !was_public {
        return Change::Unseen;
    }
    let (Some(id), Some(_)) = (either("id"), either("slug")) else { return Change::Other };
    let edit = format!("{id} {} {}", current["updated_at"], current["status"]);
    let has_changed = |field: &&str| previous.get(field).is_some();
    // A post that is published as it is made has no `previous`.
    let is_new = !was_public
        || previous.as_object().is_none_or(|fields| fields.is_empty() || fields.contains_key("created_at"));
    if kind == "post" && is_public && (is_new || SHOWN_ANYWHERE.iter().any(has_changed)) {
        return Change::Post(every_page(hook), edit);
    }
    // Ghost gives no URL for what is no longer public, and a permalink ends in the slug.
    let slugs = [current, previous].into_iter().filter_map(|version| version["slug"].as_str());
    let links_to = slugs
        .chain([LOST_SLUG])
        .chain(either("uuid"))
        .map(|slug| format!("*/{}", values::as_literal(slug)))
        .collect();
    let mut purge = Purge { links_to, prefixes: vec![SITEMAPS.into()], ..nothing(hook) };
    if kind == "tag"
        || kind == "post" && (!is_public || ["tags", "authors", "visibility"].iter().any(has_changed))
    {
        if list_paths.is_empty() {
            return Change::Post(every_page(hook), edit);
        }
        for path in list_paths {
            match path.strip_suffix('*') {
                Some(prefix) => purge.prefixes.push(prefix.into()),
                None => purge.urls.push(path.clone()),
            }
        }
    }
    Change::Post(purge, edit)
}

fn nothing(hook: &Webhook) -> Purge {
    Purge { site: Some(hook.site.to_string()), soft: hook.soft, ..Purge::default() }
}
