//! Storyblok signs the body with SHA-1, and sends no timestamp.

use serde_json::Value;
use sha1::Sha1;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::{Webhook, values};

pub const SENDER: Sender = Sender { verify, event_header: None, event_fields: &["action"], idle_events: &[] };

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let offered = hex::decode(delivery.header("webhook-signature")?).ok();
    signature::check::<Sha1>(hook, &[&delivery.body], offered).map(|()| None)
}

/// Adds the other URLs at which sites serve a story. False if the delivery does not tell where the story was.
pub fn add_urls(payload: &Value, urls: &mut Vec<String>) -> bool {
    if urls.is_empty() || payload["action"] == "moved" {
        return false;
    }
    let translated =
        payload.as_object().into_iter().flatten().filter(|(name, _)| name.starts_with("full_slug__i18n__"));
    urls.extend(translated.filter_map(|(_, slug)| {
        Some(format!("/{}", values::as_literal(slug.as_str()?.trim_start_matches('/'))))
    }));
    // A story called `home` is its folder's own page, and such a page is served with or without its final slash.
    let folders: Vec<_> = urls
        .iter()
        .filter_map(|url| url.strip_suffix("/home").or(url.strip_suffix('/')).map(String::from))
        .collect();
    for url in folders.into_iter().flat_map(|folder| [format!("{folder}/"), folder]) {
        if !url.is_empty() && !urls.contains(&url) {
            urls.push(url);
        }
    }
    true
}
