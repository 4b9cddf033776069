//! Why no certificate was had, in the authority's own words where it gave any.

use std::time::Duration;

use instant_acme::Problem;

use super::challenge::Challenge;
use crate::origin::transport::with_causes;

/// For a rate limit that does not say how long it lasts.
pub const UNSTATED_WAIT: Duration = Duration::from_hours(1);
/// The most characters of another program's text that are kept.
const MAX_QUOTED: usize = 600;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    pub cause: Cause,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Another challenge might pass.
    Challenge(Challenge),
    /// The authority will not certify the name, as when a CAA record forbids it.
    Refused,
    /// The authority has told us to wait. That is for every name if the request was about none.
    Limited {
        wait: Duration,
        every_name: bool,
    },
    /// This node has no account that works, though a peer may have.
    Account,
    Other,
}

impl Failure {
    pub fn other(text: impl Into<String>) -> Self {
        Self { cause: Cause::Other, text: text.into() }
    }

    pub fn of_problem(problem: &Problem) -> Self {
        let text = format!("the authority says {}", words(problem));
        match kind(problem) {
            "caa" | "rejectedIdentifier" | "unsupportedIdentifier" => Self { cause: Cause::Refused, text },
            "rateLimited" => Self { cause: Cause::Limited { wait: UNSTATED_WAIT, every_name: false }, text },
            "externalAccountRequired" => {
                Self::other(format!("{text}; set `tls.acme.eab` to the key that it has given you"))
            }
            _ => Self::other(text),
        }
    }

    /// For a challenge that the authority has tried, and not accepted.
    pub fn of_challenge(challenge: Challenge, problem: Option<&Problem>) -> Self {
        let cause = Cause::Challenge(challenge);
        let failed = format!("the {} challenge failed", challenge.name());
        let Some(problem) = problem else {
            return Self { cause, text: format!("{failed}, and the authority does not say why") };
        };
        let said = Self::of_problem(problem);
        let is_about_caa = problem.detail.as_deref().is_some_and(|detail| detail.contains("CAA record"));
        match kind(problem) {
            _ if said.cause != Cause::Other => said,
            _ if is_about_caa => Self { cause: Cause::Refused, ..said },
            "connection" | "unauthorized" | "incorrectResponse" | "tls" => {
                Self { cause, text: format!("{failed}: {said}; {}", challenge.requirement()) }
            }
            _ => Self { cause, text: format!("{failed}: {said}") },
        }
    }
}

impl From<instant_acme::Error> for Failure {
    fn from(error: instant_acme::Error) -> Self {
        match error {
            instant_acme::Error::Api(problem) => Self::of_problem(&problem),
            instant_acme::Error::Timeout(_) => Self::other("the authority did not finish the order in time"),
            instant_acme::Error::Other(error) => match error.downcast::<Self>() {
                Ok(from_transport) => *from_transport,
                Err(error) => Self::other(printable(&with_causes(&*error))),
            },
            error => {
                Self::other(format!("cannot use the authority's answer: {}", printable(&error.to_string())))
            }
        }
    }
}

/// The last part of its type, such as `caa`.
pub fn kind(problem: &Problem) -> &str {
    problem.r#type.as_deref().and_then(|urn| urn.rsplit(':').next()).unwrap_or_default()
}

/// Its details in quotes, and its kind.
pub fn words(problem: &Problem) -> String {
    let parts = problem.subproblems.iter().filter_map(|part| part.detail.as_deref());
    let details: Vec<_> = problem.detail.as_deref().into_iter().chain(parts).collect();
    format!("\"{}\" ({})", printable(&details.join("; ")), printable(kind(problem)))
}

/// Another program's text as part of one line of the log.
pub fn printable(text: &str) -> String {
    text.trim().chars().take(MAX_QUOTED).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
