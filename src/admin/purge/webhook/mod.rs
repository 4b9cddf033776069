//! Webhooks. A delivery is verified over its raw bytes before anything in it is read, and whatever
//! it says can only become a tag or URL of its hook's site.

mod contentful;
mod delivery;
mod ghost;
mod ghost_posts;
mod github;
mod notify;
mod reach;
mod sanity;
mod select;
mod signature;
mod standard;
mod storyblok;
mod token;
mod withdrawal;

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::future::OptionFuture;
use http::StatusCode;
use serde_json::{Value, json};

use self::delivery::{Delivery, Sender};
use self::ghost_posts::Change;
use self::reach::Witness;
use crate::admin::error::{ApiError, read_body};
use crate::admin::state::{Admin, Shared};
use crate::clock::Time;
use crate::config::{Provider, Sites, Webhook};
use crate::inspect::json::{parsed_size, without_lone_surrogates};
use crate::invalidate::{Handled, Order};
use crate::memory::{Budget, Charge, Part};
use crate::purge::Purge;

const MAX_BODY: usize = 16 << 20;
/// GitHub sends up to 25 MB.
const MAX_GITHUB_BODY: usize = 26 << 20;
/// An authentic delivery that takes no more memory than this is read however short memory is.
const ALWAYS_PARSED: u64 = 1 << 20;
/// How long the answer waits for `notify`. Ghost gives up after 2 s.
const NOTIFY_TIMEOUT: Duration = Duration::from_millis(750);

enum Reading {
    Ignored {
        event: Option<String>,
        cause: String,
    },
    Ghost {
        change: Change,
        event: Option<String>,
    },
    Purge {
        purge: Purge,
        witness: Option<Box<Witness>>,
        event: Option<String>,
        notes: Vec<String>,
        is_too_deep: bool,
    },
}

pub async fn receive(
    State(admin): Shared,
    name: Result<Path<String>, axum::extract::rejection::PathRejection>,
    request: Request,
) -> Result<Response, ApiError> {
    let Path(name) = name?;
    let snapshot = admin.snapshot.load_full();
    let Some(hook) = snapshot.config.webhooks.iter().find(|hook| hook.name == name) else {
        let error = ApiError::new(StatusCode::NOT_FOUND, format!("there is no webhook named {name:?}"));
        return Err(admin.refused("webhook", error));
    };
    let source = hook.source();
    let read = async {
        let (request, body) = request.into_parts();
        let body = read_body(
            body,
            if hook.provider == Provider::GitHub { MAX_GITHUB_BODY } else { MAX_BODY },
            &admin.store.budget,
        )
        .await?;
        let delivery = Delivery { request, body };
        let hook = hook.clone();
        let snapshot = snapshot.clone();
        let now = admin.clock.wall();
        let budget = admin.store.budget.clone();
        // A large body takes too long to digest and parse for a thread that serves visitors.
        let site = hook.site.clone();
        let reading = admin.cpu.run(&site, delivery.body.len(), move || {
            Ok((delivery.read(&hook, &snapshot.config.sites, now, &budget)?, delivery))
        });
        let failed = || ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "the delivery could not be read");
        reading.await.ok_or_else(failed)?
    };
    let ignore = |event: Option<String>, cause: &str| {
        admin.invalidator.decline(Handled::Ignored, &source, event.clone(), cause.into());
        Ok(Json(json!({ "status": "ignored", "event": event })).into_response())
    };
    match read.await.map_err(|error| admin.refused(&source, error))? {
        (Reading::Ignored { event, cause }, _) => ignore(event, &cause),
        (Reading::Ghost { change, event }, delivery) => {
            // A task of its own, so that a sender who hangs up during the wait loses no purge.
            let admin = admin.clone();
            let hook = hook.clone();
            let named = event.clone();
            match tokio::spawn(async move { follow_ghost(&admin, &hook, named, change, delivery).await })
                .await?
            {
                Ok(answer) => answer.map(|(status, reply)| (status, Json(reply)).into_response()),
                Err(cause) => ignore(event, cause),
            }
        }
        (Reading::Purge { mut purge, witness, event, mut notes, is_too_deep }, delivery) => {
            let admin = admin.clone();
            let hook = hook.clone();
            let named = event.clone();
            // A task of its own, so that a sender who hangs up during the search loses no purge.
            let purging = tokio::spawn(async move {
                if let Some(witness) = witness
                    && !reach::reaches_a_page(&admin, *witness).await
                {
                    purge.all = true;
                    notes.insert(
                        0,
                        "no stored page goes by what the delivery names, so the whole site is purged".into(),
                    );
                }
                carry_out(&admin, &hook, named, purge, notes, delivery).await
            });
            purging.await?.map(|(mut status, mut reply)| {
                if is_too_deep {
                    (status, reply["error"]) = (
                        StatusCode::BAD_REQUEST,
                        "the body is nested too deeply to read, so the whole site was purged".into(),
                    );
                }
                reply["event"] = event.into();
                (status, Json(reply)).into_response()
            })
        }
    }
}

/// Fails with the reason why nothing need be purged.
async fn follow_ghost(
    admin: &Admin,
    hook: &Webhook,
    event: Option<String>,
    change: Change,
    delivery: Delivery,
) -> Result<Result<(StatusCode, Value), ApiError>, &'static str> {
    let edits = &admin.invalidator.edits;
    let mut notes = vec![];
    let (purge, edit) = match change {
        Change::Post(purge, edit) => (*purge, edit),
        Change::Unseen => return Err("it is about something that is not published"),
        Change::Notice { sent } if edits.explain_notice(&hook.site, sent, admin.clock.now()).await => {
            notes.push("another delivery has said what changed, so only the sitemaps are purged".into());
            (ghost_posts::sitemaps(hook), None)
        }
        Change::Notice { .. } | Change::Other => (ghost_posts::every_page(hook), None),
    };
    let answer = carry_out(admin, hook, event, purge, notes, delivery).await;
    if let (Some(edit), Ok(_)) = (edit, &answer) {
        edits.note(&hook.site, edit, admin.clock.now());
    }
    Ok(answer)
}

async fn carry_out(
    admin: &Admin,
    hook: &Webhook,
    event: Option<String>,
    purge: Purge,
    notes: Vec<String>,
    delivery: Delivery,
) -> Result<(StatusCode, Value), ApiError> {
    let invalidator = &admin.invalidator;
    let source = hook.source();
    let order = if purge.is_empty() {
        let cause = format!("the delivery selects nothing; {}", notes.join("; "));
        invalidator.decline(Handled::Refused, &source, event, cause);
        None
    } else {
        let order = invalidator.understand(&purge, &admin.snapshot.load().config.sites, &source)?;
        let before_repeat = match &hook.notify {
            Some(target) if !hook.repeat_after.is_empty() => {
                notify::before_repeats(target.clone(), delivery.clone())
            }
            _ => None,
        };
        Some(Order { event, notes: notes.clone(), before_repeat, ..order })
    };
    let held = hook.notify.as_ref().map(|_| fastrand::u64(..));
    // Sending it again would select nothing again, so an empty delivery is acknowledged.
    let mut reply =
        order.as_ref().map_or_else(|| json!({ "status": "empty" }), |order| json!(order.understood));
    // A task of its own, so that a sender who hangs up cannot leave the repeat held for ever.
    let invalidator = invalidator.clone();
    let delays = hook.repeat_after.clone();
    let target = hook.notify.clone();
    let started = tokio::spawn(async move {
        let applied =
            OptionFuture::from(order.map(|order| invalidator.apply_and_repeat(order, &delays, held))).await;
        (
            applied,
            target
                .zip(held)
                .map(|(target, held)| tokio::spawn(notify::then_purge(target, delivery, invalidator, held))),
        )
    });
    let (applied, notified) = started.await?;
    let status = applied.transpose()?.map_or(StatusCode::OK, |receipt| {
        reply["status"] = "purged".into();
        super::api::acknowledge(receipt, &mut reply)
    });
    reply["skipped"] = notes.into();
    if let Some(notified) = notified {
        let answered = tokio::time::timeout(NOTIFY_TIMEOUT, notified).await;
        reply["notify"] = answered.ok().and_then(Result::ok).unwrap_or_else(|| "no answer yet".into()).into();
    }
    Ok((status, reply))
}

impl Delivery {
    fn read(
        &self,
        hook: &Webhook,
        sites: &Sites,
        now: Time,
        budget: &Arc<Budget>,
    ) -> Result<Reading, ApiError> {
        let sender = match hook.provider {
            Provider::Contentful => contentful::SENDER,
            Provider::Sanity => sanity::SENDER,
            Provider::Ghost => ghost::SENDER,
            Provider::Storyblok => storyblok::SENDER,
            Provider::GitHub => github::SENDER,
            Provider::Standard => standard::SENDER,
            Provider::Strapi | Provider::Directus | Provider::Token => token::SENDER,
        };
        let signed = (sender.verify)(self, hook).map_err(ApiError::unauthorized)?;
        if let Some(signed) = signed {
            let distance = now.since(signed).max(signed.since(now));
            if distance > hook.tolerance {
                let off = distance.as_secs();
                let allowed = hook.tolerance.as_secs();
                return Err(ApiError::unauthorized(format!(
                    "the timestamp is {off} s from our clock; `tolerance` is {allowed} s"
                )));
            }
        }
        let mut reserved = budget.charge(Part::Uploads, 0);
        let (payload, unreadable) = match self.payload(&mut reserved) {
            Ok(payload) => (payload, None),
            Err(error) => (Value::Null, Some(error)),
        };
        let in_header = sender.event_header.and_then(|name| self.header(name).ok());
        let event =
            in_header.or_else(|| sender.event_fields.iter().find_map(|field| payload[field].as_str()));
        let event = event.map(|event| event[..event.floor_char_boundary(200)].to_owned());
        // A delivery that names no event purges, since purging too much is safe.
        if let Some(event) = event.clone().filter(|event| !is_wanted(event, hook, &sender)) {
            let cause = format!("the event {event:?} is not one that purges");
            return Ok(Reading::Ignored { event: Some(event), cause });
        }
        if hook.purges_by_post && unreadable.is_none() {
            let list_paths = sites.named(&hook.site).map_or(&[][..], |site| &site.list_paths);
            let change = ghost_posts::change(hook, list_paths, &payload, signed.unwrap_or(now));
            return Ok(Reading::Ghost { change, event });
        }
        let is_too_deep = unreadable.as_ref().is_some_and(|error| error.contains("recursion limit"));
        // Of a body that cannot be read, only the header's event is known.
        let withdraws = withdrawal::may_withdraw(hook.provider, event.as_deref(), &payload)
            || (unreadable.is_some() && event.is_none());
        let (mut purge, notes) = match unreadable {
            Some(error) => select::whole_site(hook, error),
            None => select::by_templates(hook, &payload, sites),
        };
        purge.soft &= !(hook.is_soft_by_default && withdraws);
        let witness = select::witness(hook, &payload, &purge, sites).map(Box::new);
        Ok(Reading::Purge { purge, witness, event, notes, is_too_deep })
    }

    fn payload(&self, reserved: &mut Charge) -> Result<Value, String> {
        let text = String::from_utf8_lossy(&self.body);
        let json = match text.trim_start_matches('\u{feff}').trim() {
            "" => return Ok(Value::Null),
            // GitHub's default content type wraps the JSON in a form.
            form if form.starts_with("payload=") => {
                form_urlencoded::parse(form.as_bytes()).next().unwrap_or_default().1
            }
            json => json.into(),
        };
        let size =
            parsed_size(json.as_bytes()).map_err(|error| format!("the body is not read, since {error}"))?;
        if size > ALWAYS_PARSED && !reserved.try_grow_to(size) {
            return Err("there is no memory to read so large a body".into());
        }
        serde_json::from_str(&without_lone_surrogates(&json))
            .map_err(|error| format!("the body is not JSON ({error})"))
    }
}

/// A pattern may name the whole event or its last parts: `publish` matches `entry.publish`.
fn is_wanted(event: &str, hook: &Webhook, sender: &Sender) -> bool {
    let event = event.to_ascii_lowercase();
    let mut endings = event.match_indices('.').map(|(dot, _)| &event[dot + 1..]).chain([&*event]);
    if hook.events.is_empty() {
        !endings.any(|ending| sender.idle_events.contains(&ending))
    } else {
        endings.any(|ending| hook.events.iter().any(|pattern| pattern.matches(ending)))
    }
}
