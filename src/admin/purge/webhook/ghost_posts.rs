//! What a delivery from Ghost purges on a site whose links are tracked. Links find the pages that show a post now. They
//! cannot find a list that it is about to join, so such a change takes the lists, or every page.

use serde_json::Value;

use crate::clock::Time;
use crate::config::{GHOST_PAGES, Webhook, values};
use crate::inspect::found::link_tag;
use crate::invalidate::Edit;
use crate::purge::Purge;

/// Each has the time of its last change.
const SITEMAPS: &str = "/sitemap";
/// The digests of all posts and pages that Ghost 6 serves, also under `/.well-known/`.
const DIGESTS: [&str; 2] = ["llms.txt", "llms-full.txt"];
/// A page that Ghost renders while something loses its URL links to this instead, or for a post to its preview.
const LOST_SLUG: &str = "404";
/// A theme may show the newest or the featured posts on any page.
const SHOWN_ANYWHERE: [&str; 2] = ["published_at", "featured"];

pub enum Change {
    /// With the edit, if Ghost is sure to send a notice of it too.
    Post(Box<Purge>, Option<Edit>),
    /// No visitor can see it, as for a draft or a member.
    Unseen,
    /// "Site changed", which says no more than that.
    Notice {
        sent: Time,
    },
    Other,
}

pub fn every_page(hook: &Webhook) -> Purge {
    Purge { tags: vec![GHOST_PAGES.into()], ..nothing(hook) }
}

/// Ghost 6 keeps its old sitemaps until it sends the notice, so they may be stored again after an earlier delivery.
pub fn sitemaps(hook: &Webhook) -> Purge {
    Purge { prefixes: vec![SITEMAPS.into()], ..nothing(hook) }
}

/// `list_paths` are those of the site, and `sent` is the time in the delivery's signature.
pub fn change(hook: &Webhook, list_paths: &[String], payload: &Value, sent: Time) -> Change {
    let Some(kind) = ["post", "page", "tag"].into_iter().find(|kind| payload[kind].is_object()) else {
        return match payload.as_object() {
            // Before version 6 Ghost names no event.
            Some(fields) if fields.iter().all(|(name, value)| name == "event" && value == "site.changed") => {
                Change::Notice { sent }
            }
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
    let has_changed = |field: &&str| previous.get(field).is_some();
    // A post that is published as it is made has no `previous`.
    let is_new = !was_public
        || previous.as_object().is_none_or(|fields| fields.is_empty() || fields.contains_key("created_at"));
    // A tag may be made by saving a post, and then has no notice of its own.
    let is_new_tag = kind == "tag" && is_new && current["id"].is_string();
    let edit = (!is_new_tag).then(|| edit_of(id, current, previous));
    if kind == "post" && is_public && (is_new || SHOWN_ANYWHERE.iter().any(has_changed)) {
        return Change::Post(every_page(hook).into(), edit);
    }
    // Ghost gives no URL for what is no longer public, and a permalink ends in the slug.
    let slugs = [current, previous].into_iter().filter_map(|version| version["slug"].as_str());
    let links_to = slugs
        .flat_map(|slug| [slug.into(), format!("{slug}.md")])
        .chain([LOST_SLUG.into()])
        .chain(either("uuid").map(String::from))
        .map(|segment| format!("*/{}", values::as_literal(&segment)))
        .collect();
    // A post's Markdown gives the names of its tags, without a link.
    let tags =
        if kind == "tag" { vec![link_tag::UNREAD.into()] } else { DIGESTS.map(link_tag::of_own_name).into() };
    let mut purge = Purge { links_to, tags, ..sitemaps(hook) };
    if kind == "tag"
        || kind == "post" && (!is_public || ["tags", "authors", "visibility"].iter().any(has_changed))
    {
        if list_paths.is_empty() {
            return Change::Post(every_page(hook).into(), edit);
        }
        for path in list_paths {
            match path.strip_suffix('*') {
                Some(prefix) => purge.prefixes.push(prefix.into()),
                None => purge.urls.push(path.clone()),
            }
        }
    }
    Change::Post(purge.into(), edit)
}

fn edit_of(id: &str, current: &Value, previous: &Value) -> Edit {
    let updated = current["updated_at"].as_str().filter(|_| previous["updated_at"].is_string());
    Edit {
        subject: id.into(),
        version: format!("{} {}", current["updated_at"], current["status"]),
        made: updated.and_then(|text| humantime::parse_rfc3339(text).ok()).map(Time::from),
    }
}

fn nothing(hook: &Webhook) -> Purge {
    Purge { site: Some(hook.site.to_string()), soft: hook.soft, ..Purge::default() }
}
