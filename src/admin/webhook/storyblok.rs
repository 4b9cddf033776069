//! Storyblok signs the body with SHA-1, and sends no timestamp.

use sha1::Sha1;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender = Sender { verify, event_header: None, event_fields: &["action"], idle_events: &[] };

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let offered = hex::decode(delivery.header("webhook-signature")?).ok();
    signature::check::<Sha1>(hook, &[&delivery.body], offered).map(|()| None)
}
