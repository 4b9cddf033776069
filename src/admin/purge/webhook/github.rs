//! GitHub signs the body, and sends no timestamp. Its SHA-1 signature is not accepted.

use sha2::Sha256;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender =
    Sender { verify, event_header: Some("x-github-event"), event_fields: &[], idle_events: &["ping"] };

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let offered = hex::decode(signature::part(delivery.header("x-hub-signature-256")?, "sha256")?).ok();
    signature::check::<Sha256>(hook, &[&delivery.body], offered).map(|()| None)
}
