//! Ghost signs the body followed by the timestamp; 5.80 and earlier, the body alone.

use sha2::Sha256;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender = Sender { verify, event_header: None, event_fields: &["event"], idle_events: &[] };

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let header = delivery.header("x-ghost-signature")?;
    let time = signature::part(header, "t")?;
    let offered = hex::decode(signature::part(header, "sha256")?).ok();
    signature::check::<Sha256>(hook, &[&delivery.body, time.as_bytes()], offered.clone())
        .or_else(|_| signature::check::<Sha256>(hook, &[&delivery.body], offered))?;
    signature::timestamp(time, 1)
}
