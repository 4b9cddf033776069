//! Whether a delivery may take something away from visitors. A soft purge would go on showing that in a stale window.

use serde_json::Value;

use crate::config::Provider;

/// The starts of words in events such as `entry.unpublish`, `post.deleted` and `articles.items.delete`.
const WORDS: [&str; 7] = ["unpublish", "delete", "archive", "remove", "trash", "destroy", "privatize"];

pub fn may_withdraw(provider: Provider, event: Option<&str>, payload: &Value) -> bool {
    let events = [event, payload["action"].as_str(), payload["$trigger"]["event"].as_str()];
    events.into_iter().flatten().any(names_withdrawal)
        || match provider {
            Provider::Ghost => in_ghost(payload),
            Provider::GitHub => in_push(payload),
            // A flow sends only what its author has put in the body, which by default is nothing.
            Provider::Directus if events.iter().all(Option::is_none) => true,
            Provider::Directus => {
                in_directus(&payload["payload"]) || in_directus(&payload["$trigger"]["payload"])
            }
            Provider::Strapi => payload["entry"].get("publishedAt").is_some_and(Value::is_null),
            _ => false,
        }
}

fn names_withdrawal(event: &str) -> bool {
    let event = event.to_ascii_lowercase();
    let action = event.rsplit('.').next().unwrap_or_default();
    action.split(['_', '-']).any(|word| WORDS.iter().any(|start| word.starts_with(start)))
}

/// Directus unpublishes an item by an update of one of its fields. That is `status`, or a switch of any name.
fn in_directus(changed: &Value) -> bool {
    changed.get("status").is_some_and(|status| status != "published")
        || changed["published"] == 0
        || changed.as_object().is_some_and(|fields| fields.values().any(Value::is_boolean))
}

/// Before version 6 Ghost names no event. `previous` has only the fields that changed, and a deletion has no `current`.
fn in_ghost(payload: &Value) -> bool {
    let Some(kind) = ["post", "page", "tag", "member"].into_iter().find(|kind| payload[kind].is_object())
    else {
        // "Site changed" stands for any change, and may be the only delivery.
        return payload.as_object().is_some_and(|fields| fields.keys().all(|name| name == "event"));
    };
    let current = &payload[kind]["current"];
    let previous = &payload[kind]["previous"];
    let is_deleted = current.as_object().is_none_or(|fields| fields.is_empty());
    let is_restricted = !previous["visibility"].is_null() && current["visibility"] != "public";
    kind != "member" && (is_deleted || is_restricted || previous["status"] == "published")
}

/// A forced push does not list what it has removed.
fn in_push(payload: &Value) -> bool {
    let removes = |commit: &Value| commit["removed"].as_array().is_some_and(|files| !files.is_empty());
    payload["deleted"] == true
        || payload["forced"] == true
        || payload["commits"].as_array().into_iter().flatten().any(removes)
        || removes(&payload["head_commit"])
}
