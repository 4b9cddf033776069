//! A page as text, in the form in which `audit` and `explain` compare it with another.

use std::sync::Arc;

use http::{HeaderMap, StatusCode, header};

use super::compare::{self, Difference};
use crate::body::{Body, collect_in_place};
use crate::cpu::CpuPool;
use crate::inspect::decode::{Undecoded, decoded};
use crate::memory::Budget;
use crate::observe::{Reason, without_secrets};

const MAX_PAGE: usize = 2 << 20;

/// Why a page was not compared.
#[derive(Clone)]
pub enum Unread {
    Skipped(&'static str),
    Failed(String),
}

pub const TOO_LARGE: &str = "larger than 2 MiB";

/// The status, any `Location` and the decoded body.
pub async fn text_of(
    status: StatusCode,
    headers: &HeaderMap,
    mut body: Body,
    budget: &Arc<Budget>,
) -> Result<String, Unread> {
    let body = collect_in_place(&mut body, MAX_PAGE, budget).await.map_err(|reason| match reason {
        Reason::TooLarge => Unread::Skipped(TOO_LARGE),
        Reason::OriginUnreachable => Unread::Failed("its body broke off".into()),
        reason => Unread::Failed(reason.cause().into()),
    })?;
    let body = decoded(headers, &body, MAX_PAGE).map_err(|error| match error {
        Undecoded::TooLarge => Unread::Skipped(TOO_LARGE),
        Undecoded::Unreadable => Unread::Skipped("in a coding that cannot be read"),
    })?;
    let location = headers.get(header::LOCATION).map(|to| format!(" to {}", without_secrets(to.as_bytes())));
    Ok(format!("Status {status}{}\n{}", location.unwrap_or_default(), String::from_utf8_lossy(&body)))
}

/// `pages` are the stored one and then those fetched.
pub async fn differences(
    cpu: &CpuPool,
    site: &Arc<str>,
    pages: Vec<String>,
) -> Result<(Vec<Difference>, Vec<String>), Unread> {
    // Comparing can take seconds even for small pages, so it always counts as large work.
    let size = MAX_PAGE;
    let compare = move || (compare::differences(&pages[0], &pages[1], &pages[2..]), pages);
    cpu.run(site, size, compare).await.ok_or_else(|| Unread::Failed("the pages could not be compared".into()))
}
