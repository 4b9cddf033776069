//! Strapi, Directus and anything else that cannot sign, and sends the secret itself.

use http::header;

use super::delivery::{Delivery, Sender};
use crate::admin::access;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender = Sender {
    verify,
    event_header: Some("x-strapi-event"),
    event_fields: &["event", "type", "action"],
    idle_events: &[],
};

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let headers = &delivery.request.headers;
    let whole_value = headers
        .get(hook.secret_header.as_ref().unwrap_or(&header::AUTHORIZATION))
        .map(|value| value.as_bytes());
    // Some senders let people set nothing but the URL.
    let mut query = form_urlencoded::parse(delivery.request.uri.query().unwrap_or_default().as_bytes());
    let in_url = query.find(|(name, _)| name == "token").map(|(_, value)| value);
    let offered: Vec<_> = [access::bearer(headers), whole_value, in_url.as_deref().map(str::as_bytes)]
        .into_iter()
        .flatten()
        .collect();
    match offered.iter().any(|offered| hook.secrets.iter().any(|secret| secret.matches(offered))) {
        true => Ok(None),
        false if offered.is_empty() => {
            Err("the delivery has no secret; send `Authorization: Bearer SECRET`".into())
        }
        false => Err("the secret is wrong".into()),
    }
}
