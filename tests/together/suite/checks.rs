//! What must hold for every answer, for every request that reaches the origin, and for the edge's output.

use std::collections::{BTreeMap, HashMap};

use super::client::Answer;
use super::config::{CLUSTER_SECRET, MAINTENANCE_PAGE, PARTNER_SITE};
use super::deltas;
use super::editions::{self, Cue};
use super::features::{Feature, Protocol};
use super::hints;
use super::members;
use super::origin::{Received, Server};
use super::plan::Plan;
use super::root;
use super::site::{self, Document, Resource};
use super::steps::{Ask, Visit};
use super::visitors::{Person, STAFF_PASSWORD, encoded_password};
use crate::support::{Message, TOKEN};

/// A shrunk plan must break the same rule as the plan that it came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    WholeAnswer,
    RightStatus,
    RightBytes,
    RightHeaders,
    RefusalSaysWhy,
    GuardsHold,
    RightEdition,
    VaryNamesWhatWasRead,
    OnlyVerdictsNameMembers,
    SecretsStay,
    PasswordsStay,
    PurgesAreFinal,
    HitsAreLikeMisses,
    PublicIsStored,
    DraftsAreNotStored,
    OwnAnswersSpareOrigin,
    BackupIsSpared,
    MaintenanceSparesOrigin,
    MemoryReturns,
    NothingPanicsOrHangs,
}

pub struct Violation {
    pub rule: Rule,
    pub message: String,
}

pub type Checked<T = ()> = Result<T, Violation>;

/// What was so when a request began.
#[derive(Clone, Default)]
pub struct Conditions {
    /// The oldest version of each document that no answered purge covers. Absent means the first.
    pub oldest: HashMap<Document, u32>,
    /// The same, by hard purges alone.
    pub oldest_if_stale: HashMap<Document, u32>,
    pub is_maintenance: bool,
    pub is_memory_full: bool,
    pub is_flood: bool,
    /// Whether the login of `members::SUSPENDED` has been ended.
    pub is_suspended: bool,
}

/// The headers of earlier misses and hits, by all that may rightly change them.
#[derive(Default)]
pub struct HeadersSeen(HashMap<(Likeness, bool), BTreeMap<String, String>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    person: Person,
    protocol: Protocol,
    document: Document,
    ask: Ask,
    cue: Cue,
    script_site: Option<&'static str>,
    status: u16,
    version: Option<u32>,
}

pub fn require(holds: bool, rule: Rule, message: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Violation { rule, message: message() }) }
}

/// True if it is a refusal that is due or allowed, and says why. False if it is none, and none is due.
pub fn refusal(
    visit: &Visit,
    sent_password: bool,
    conditions: &Conditions,
    answer: &Answer,
) -> Checked<bool> {
    let is = |status: u16, detail: &str| answer.status == status && answer.says(detail);
    if visit.document.area.is_guarded && visit.person == Person::Mallory {
        require(is(403, "forbidden"), Rule::GuardsHold, || "a denied address did not get 403".into())?;
        return Ok(true);
    }
    if visit.document.area.is_guarded && !sent_password {
        let is_challenge = is(401, "unauthorized") && answer.message.has("www-authenticate");
        require(is_challenge, Rule::GuardsHold, || "a request without the password did not get 401".into())?;
        return Ok(true);
    }
    if !members::may_enter(visit.person, visit.document.resource, conditions.is_suspended) {
        if is(403, "login-refused") {
            return Ok(true);
        }
        require(answer.status >= 429, Rule::GuardsHold, || "one who is no member was let in".into())?;
    }
    if answer.status < 400 || matches!(answer.status, 412 | 416) {
        return Ok(false);
    }
    let has_cause = (conditions.is_maintenance && is(503, "maintenance"))
        || ((conditions.is_flood || visit.document.resource == Resource::SignIn) && is(429, "rate-limited"))
        || (conditions.is_memory_full && is(503, "overloaded"));
    require(has_cause, Rule::RefusalSaysWhy, || "it was refused, and not for a reason that holds".into())?;
    require(answer.message.has("retry-after"), Rule::RefusalSaysWhy, || "it has no Retry-After".into())?;
    if answer.says("maintenance") && visit.ask != Ask::Head {
        let is_own_page = plain_body(visit, answer)? == MAINTENANCE_PAGE.as_bytes();
        require(is_own_page, Rule::RefusalSaysWhy, || "it is not the site's own 503 page".into())?;
    }
    Ok(true)
}

/// Checks that a read got what the origin would have given this visitor, in a version that no purge has covered.
pub fn read(plan: &Plan, visit: &Visit, conditions: &Conditions, answer: &Answer) -> Checked {
    let document = visit.document;
    let body = plain_body(visit, answer)?;
    let versions = versions_shown(document, answer, &body);
    let version_of = |document: Document| versions.get(&document).copied().unwrap_or(1);
    let whole = editions::body(&editions::due(visit), document.body(&version_of, visit.person.at_origin()));
    if matches!(answer.status, 200 | 206) {
        edition(visit, answer)?;
    }
    let is_stored_draft = document.resource == Resource::Draft && answer.header("x-cache") == "HIT";
    require(!is_stored_draft, Rule::DraftsAreNotStored, || "`store = false` did not hold".into())?;
    editions::chosen_by(visit).iter().try_for_each(|name| require_vary(answer, name))?;

    dictionaries(visit, answer)?;
    server_timing(plan, answer)?;
    hints::check(plan, visit, conditions, answer)?;

    let expected: &[u8] = match (answer.status, visit.ask) {
        (200, Ask::Head) => {
            let length = answer.header("content-length");
            let is_known = answer.message.has("etag") && !answer.message.has("content-encoding");
            let is_right = !is_known || length.is_empty() || length == whole.len().to_string();
            require(is_right, Rule::RightHeaders, || format!("the length should be {}", whole.len()))?;
            b""
        }
        // A server may always answer a range or a condition with the whole.
        (200, _) => &whole,
        (304, Ask::UnlessVersion(version)) if versions.get(&document) == Some(&version) => b"",
        (206, Ask::Range { first, last, if_version })
            if first < whole.len() && if_version.is_none_or(|version| version == version_of(document)) =>
        {
            let last = last.min(whole.len() - 1);
            require_header(answer, "content-range", &format!("bytes {first}-{last}/{}", whole.len()))?;
            &whole[first..=last]
        }
        (416, Ask::Range { first, .. }) if first >= whole.len() => {
            return cors(plan, visit, answer);
        }
        _ => {
            return require(false, Rule::RightStatus, || {
                "the origin would not have given this status".into()
            });
        }
    };
    require(body == expected, Rule::RightBytes, || difference(&body, expected))?;

    let may_be_stale = conditions.is_maintenance || answer.header("x-cache") == "STALE";
    let oldest = if may_be_stale { &conditions.oldest_if_stale } else { &conditions.oldest };
    for (shown, version) in &versions {
        let oldest = oldest.get(shown).copied().unwrap_or(1);
        require(*version >= oldest, Rule::PurgesAreFinal, || {
            format!("it has version {version} of {}, but all before {oldest} had been removed", shown.path())
        })?;
    }
    if answer.status != 304 {
        cors(plan, visit, answer)?;
        origin_headers(visit, answer)?;
    }
    Ok(())
}

fn edition(visit: &Visit, answer: &Answer) -> Checked {
    let (got, due) = (answer.header(editions::HEADER), editions::due(visit));
    require(got == due, Rule::RightEdition, || format!("it is the edition {got:?}, and should be {due:?}"))?;
    let is_stored_with_user = answer.header("x-cache") == "HIT" && answer.message.has(members::ECHO_HEADER);
    require(!is_stored_with_user, Rule::SecretsStay, || "a fetch with `copy_headers` was stored".into())
}

fn dictionaries(visit: &Visit, answer: &Answer) -> Checked {
    if !answer.message.has("use-as-dictionary") && answer.header("content-encoding") != "dcz" {
        return Ok(());
    }
    let Document { area, resource } = visit.document;
    let may_be_one = resource == Resource::Script && !area.is_guarded && visit.protocol.has_tls();
    require(may_be_one, Rule::RightHeaders, || "it may be neither a dictionary nor a delta".into())?;
    require_header(answer, "use-as-dictionary", &format!("match=\"{}/app.*.js\"", area.folder()))?;
    require_vary(answer, "available-dictionary")
}

/// It is of this very response, and so was not stored with an earlier one.
fn server_timing(plan: &Plan, answer: &Answer) -> Checked {
    let header = answer.header("server-timing");
    let outcomes: Vec<_> =
        header.split(", ").filter_map(|metric| metric.strip_prefix("cache;desc=")).collect();
    let due = plan.has(Feature::Timing).then(|| answer.header("x-cache"));
    require(outcomes == due.as_slice() && !answer.message.has("selvedge-timing"), Rule::RightHeaders, || {
        format!("Server-Timing is {header:?}")
    })
}

/// The origin lets every site read, and `cors` puts the partner alone in place of that.
fn cors(plan: &Plan, visit: &Visit, answer: &Answer) -> Checked {
    if !plan.has(Feature::Cors) {
        return require_header(answer, "access-control-allow-origin", "*");
    }
    let allowed = visit.script_site.filter(|site| *site == PARTNER_SITE);
    require_header(answer, "access-control-allow-origin", allowed.unwrap_or_default())?;
    require_vary(answer, "origin")
}

fn require_vary(answer: &Answer, name: &str) -> Checked {
    let is_named = answer.header("vary").split(',').any(|named| named.trim().eq_ignore_ascii_case(name));
    require(is_named, Rule::VaryNamesWhatWasRead, || format!("Vary does not name {name}"))
}

fn origin_headers(visit: &Visit, answer: &Answer) -> Checked {
    let resource = visit.document.resource;
    require_header(answer, "content-type", resource.content_type())?;
    if resource == Resource::Bulletin {
        require_header(answer, "x-edited", "yes")?;
        require_header(answer, "x-kind", "")?;
    }
    require_header(answer, "surrogate-key", "")?;
    require_header(answer, "surrogate-control", "")?;
    if resource == Resource::Page && visit.ask != Ask::Head {
        require_header(answer, "set-cookie", &site::token_cookie(visit.person.at_origin()))?;
    }
    let is_personal = resource == Resource::Page || resource.is_private();
    if (is_personal && resource != Resource::Invoice)
        || visit.document.area.is_guarded
        || resource.is_for_members()
    {
        let is_private = answer.header("cache-control").contains("private");
        require(is_private, Rule::RightHeaders, || "a cache nearer the visitor may share it".into())?;
    }
    require(is_personal || version_in_etag(answer).is_some(), Rule::RightHeaders, || {
        "its ETag is lost".into()
    })
}

/// Checks the answer to a POST or a mutation, which has made `version`.
pub fn change(visit: &Visit, version: u32, answer: &Answer) -> Checked {
    let document = visit.document;
    let status = if document.resource == Resource::Item { 303 } else { 200 };
    require(answer.status == status, Rule::RightStatus, || format!("the origin answered {status}"))?;
    if document.resource == Resource::Item {
        require_header(answer, "location", &document.path())?;
        return require_header(
            answer,
            "set-cookie",
            &format!("saved=yes; Path={}/items", document.area.folder()),
        );
    }
    let body = plain_body(visit, answer)?;
    let expected = document.body(&|_| version, Person::Stranger);
    require(body == *expected, Rule::RightBytes, || difference(&body, &expected))
}

pub fn secrets_in_answer(visit: &Visit, answer: &Answer) -> Checked {
    // A large body is a file, and is compared byte for byte.
    let body = answer.plain_body().ok().filter(|body| body.len() < 50_000).unwrap_or_default();
    let text = format!("{:?} {}", answer.message.headers, String::from_utf8_lossy(&body));
    no_password_in(&text, "the answer")?;
    no_secret_in(&text, "the answer", Some(visit.person))
}

pub fn request_at_origin(received: &Received) -> Checked {
    let Received { message, server, document, .. } = received;
    let line = &message.line;
    let is_forged = message.headers.iter().any(|(_, value)| value.contains(members::FORGED));
    require(!is_forged, Rule::OnlyVerdictsNameMembers, || {
        format!("`{line}` has a visitor's own role or user")
    })?;
    // A fetch for a role has no cookies, and is the one that may be stored.
    let is_members_own = Person::by_cookie(message).is_some();
    require(is_members_own || !message.has("x-user"), Rule::SecretsStay, || {
        format!("`{line}` is for a whole role, but has `copy_headers`")
    })?;
    let needs_backup = document.is_some_and(|document| document.resource == Resource::Archive);
    require(needs_backup || *server != Server::Backup, Rule::BackupIsSpared, || {
        format!("`{line}` went to the backup, though the origins could answer it")
    })?;
    secrets_at_origin(received)
}

fn secrets_at_origin(received: &Received) -> Checked {
    let Message { line, headers, .. } = &received.message;
    let text = format!("{line} {headers:?} {}", received.message.text());
    let place = format!("the origin's request `{line}`");
    let person = Person::behind(&received.message);
    no_password_in(&text, &place)?;
    no_secret_in(&text, &place, person)?;
    match received.logged_in {
        Some(user) => require(person == Some(user), Rule::SecretsStay, || {
            let agent = received.message.header("user-agent");
            format!("{place}, made for {agent:?}, came over a connection that {user} had logged in")
        }),
        None => Ok(()),
    }
}

pub fn output(output: &str) -> Checked {
    no_password_in(output, "the edge's output")?;
    no_secret_in(output, "the edge's output", None)?;
    let panic =
        output.find("panicked at").map(|at| output[at..].lines().take(2).collect::<Vec<_>>().join(" "));
    require(panic.is_none(), Rule::NothingPanicsOrHangs, || format!("the edge {}", panic.unwrap()))
}

impl HeadersSeen {
    /// Compares a hit with the like miss, or a miss with the like hit. False if there has been none.
    pub fn compare(&mut self, visit: &Visit, answer: &Answer) -> Checked<bool> {
        let is_hit = match answer.header("x-cache").as_str() {
            "HIT" => true,
            "MISS" | "REVALIDATED" => false,
            _ => return Ok(false),
        };
        // The origin chooses the headers of its own 304 or 416.
        if !matches!(answer.status, 200 | 206) {
            return Ok(false);
        }
        let likeness = Likeness {
            person: visit.person,
            protocol: visit.protocol,
            document: visit.document,
            ask: visit.ask,
            cue: visit.cue,
            script_site: visit.script_site,
            status: answer.status,
            version: version_in_etag(answer),
        };
        let headers = lasting_headers(answer);
        self.0.insert((likeness.clone(), is_hit), headers.clone());
        let Some(other) = self.0.get(&(likeness, !is_hit)) else { return Ok(false) };
        let (hit, miss) = if is_hit { (&headers, other) } else { (other, &headers) };
        for name in hit.keys().chain(miss.keys()) {
            // A response is sent plain while the compressors are busy.
            let follows_coding = matches!(name.as_str(), "content-encoding" | "etag" | "accept-ranges");
            if follows_coding && hit.get("content-encoding") != miss.get("content-encoding") {
                continue;
            }
            require(hit.get(name) == miss.get(name), Rule::HitsAreLikeMisses, || {
                format!("{name} is {:?} on a hit, and {:?} on a miss", hit.get(name), miss.get(name))
            })?;
        }
        Ok(true)
    }
}

/// All but those that tell of the time, the cache's own work, or the framing.
fn lasting_headers(answer: &Answer) -> BTreeMap<String, String> {
    const PASSING: [&str; 8] = [
        "date",
        "age",
        "x-cache",
        "cache-status",
        "server-timing",
        "content-length",
        "transfer-encoding",
        "connection",
    ];
    let names = answer.message.headers.iter().map(|(name, _)| name);
    names
        .filter(|name| !PASSING.contains(&name.as_str()))
        // A member's own request, which has `copy_headers`, is sent when the role's copy cannot be stored.
        .filter(|name| *name != members::ECHO_HEADER)
        // An answer that is passed on, as a personal request's first is, takes no part in `dictionaries`.
        .filter(|name| *name != "use-as-dictionary")
        .map(|name| (name.clone(), answer.header(name).replace(", Available-Dictionary", "")))
        .collect()
}

pub fn version_in_etag(answer: &Answer) -> Option<u32> {
    let etag = answer.header("etag");
    if etag.contains("root.") { root::version_in_date(&answer.message) } else { number_after(&etag, "\"v") }
}

/// A page has no ETag, so the versions of it and its fragments are read from its text.
fn versions_shown(document: Document, answer: &Answer, body: &[u8]) -> HashMap<Document, u32> {
    if document.resource != Resource::Page {
        return version_in_etag(answer).map(|version| (document, version)).into_iter().collect();
    }
    let text = String::from_utf8_lossy(body);
    let parts = document.fragments().into_iter().chain([document]);
    parts
        .filter_map(|part| Some((part, number_after(&text, &format!(">{}", part.version_marker()))?)))
        .collect()
}

fn number_after(text: &str, marker: &str) -> Option<u32> {
    text.split_once(marker)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn plain_body(visit: &Visit, answer: &Answer) -> Checked<Vec<u8>> {
    let coding = answer.header("content-encoding");
    let dictionary = visit.dictionary.filter(|_| coding == "dcz");
    let is_accepted = coding.is_empty() || visit.coding == Some(&coding) || dictionary.is_some();
    require(is_accepted, Rule::RightHeaders, || format!("the visitor did not accept {coding}"))?;
    let undecodable =
        |error| Violation { rule: Rule::RightBytes, message: format!("it cannot be decoded: {error}") };
    match dictionary {
        Some(version) => deltas::decode(visit.document, version, answer).map_err(undecodable),
        None => answer.plain_body().map_err(undecodable),
    }
}

/// An empty `value` means that it must be absent.
pub fn require_header(answer: &Answer, name: &str, value: &str) -> Checked {
    let got = answer.header(name);
    require(got == value, Rule::RightHeaders, || format!("{name} is {got:?}, and should be {value:?}"))
}

fn no_password_in(text: &str, place: &str) -> Checked {
    let passwords = [
        (STAFF_PASSWORD, "the staff password"),
        (&encoded_password(), "the staff password"),
        (TOKEN, "the admin token"),
        (CLUSTER_SECRET, "the cluster's secret"),
    ];
    for (password, name) in passwords {
        require(!text.contains(password), Rule::PasswordsStay, || format!("{place} has {name}"))?;
    }
    Ok(())
}

/// Only the secret of `owner` may be there.
fn no_secret_in(text: &str, place: &str, owner: Option<Person>) -> Checked {
    for person in Person::ALL.into_iter().filter(|person| Some(*person) != owner) {
        let has_secret = person.secret().is_some_and(|secret| text.contains(secret));
        require(!has_secret, Rule::SecretsStay, || format!("{place} has {person}'s secret"))?;
    }
    Ok(())
}

fn difference(got: &[u8], expected: &[u8]) -> String {
    let same = got.iter().zip(expected).take_while(|(got, expected)| got == expected).count();
    let excerpt = |bytes: &[u8]| bytes[same..bytes.len().min(same + 40)].escape_ascii().to_string();
    format!(
        "the body has {} bytes, and should have {}; from byte {same} it is \"{}\", and should be \"{}\"",
        got.len(),
        expected.len(),
        excerpt(got),
        excerpt(expected)
    )
}
