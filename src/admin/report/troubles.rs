//! What is wrong now, in words. `/stats` gives it to the status page and to `selvedge stats`.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde::Serialize;

use super::scope::Scope;
use crate::admin::state::Unapplied;
use crate::clock::Time;
use crate::cluster::Cluster;
use crate::invalidate::{Handled, Record};
use crate::observe::{Activity, Gauge, counted, roughly};
use crate::origin::{Backend, Condition, State};

/// Fewer server errors than this in a minute, or a smaller share of the answers, are a page's own affair.
const MANY_ERRORS: (u64, f64) = (5, 0.02);
/// With fewer visitors waiting, a silent origin may only be making one slow page.
const MANY_WAITING: u64 = 3;
/// A refused delivery is a trouble for this long, unless a later one from the same sender purges.
const REFUSAL_LASTS: Duration = Duration::from_mins(15);

#[derive(Serialize)]
pub struct Trouble {
    level: Level,
    /// It has no figure in it, so it stays the same while the trouble lasts.
    title: String,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    /// Visitors or purges suffer from it.
    Alert,
    Warning,
}

impl Level {
    fn of(self, title: impl Into<String>, detail: impl Into<String>) -> Trouble {
        Trouble { level: self, title: title.into(), detail: detail.into() }
    }
}

/// The worst first. Those of the whole edge are every site's too.
pub fn of(scope: &Scope) -> Vec<Trouble> {
    let admin = &scope.admin;
    let now = scope.admin.clock.now();
    let backends = scope.snapshot.origins.backends().iter().filter(|backend| scope.covers(&backend.site));
    let mut all: Vec<_> = backends.filter_map(|backend| origin(backend, scope, now)).collect();
    all.extend(sites(scope, now));
    admin.timeline.sample(&admin.counters, now);
    all.extend(edge(
        admin.store.disk.as_ref().and_then(|disk| disk.fault()),
        admin.timeline.last_minute(now),
    ));
    all.extend(admin.store.disk.as_ref().and_then(|disk| slow_disk(disk.slowness())));
    all.extend(admin.cluster.iter().flat_map(|joined| cluster(joined)));
    all.extend(admin.unapplied.lock().as_ref().map(reload));
    all.extend(deliveries(scope, admin.clock.wall()));
    all.extend(stray_delivery(scope, admin.clock.wall()));
    all.extend(refused_purges(scope, admin.clock.wall()));
    all.sort_by_key(|trouble| trouble.level);
    all
}

fn origin(backend: &Backend, scope: &Scope, now: Time) -> Option<Trouble> {
    let Condition { state, waiting, overdue, silence, failures, last_failure, .. } = backend.condition(now);
    let subject = || format!("The origin {} of {}", backend.url, backend.site);
    let last = last_failure
        .map(|(time, cause)| format!("The last failure was {} ago: {cause}.", roughly(now.since(time))));
    let failed = |last| format!("{} failed in the last minute. {last}", counted(failures, "request"));
    let site = scope.snapshot.config.sites.named(&backend.site)?;
    let visitors = scope.snapshot.origins.counters_of(site.id).own.gauge(Gauge::Waiting);
    Some(match state {
        State::Up | State::Unchecked => return None,
        State::Down if backend.fails_checks() => Level::Alert
            .of(format!("{} is down", subject()), "It fails its health check; the edge's log has the cause."),
        State::Down if failures == 0 => Level::Alert
            .of(format!("{} is down", subject()), format!("Only stored pages can be served. {}", last?)),
        State::Down => Level::Alert.of(format!("{} is down", subject()), last.map(failed)?),
        State::Failing => Level::Alert.of(format!("{} is failing", subject()), last.map(failed)?),
        State::Hanging => (if visitors >= MANY_WAITING { Level::Alert } else { Level::Warning }).of(
            format!("{} is not answering", subject()),
            format!(
                "It has been silent for {}, with {} waiting.",
                roughly(silence),
                counted(waiting as u64, "request")
            ),
        ),
        State::Slow => Level::Warning.of(
            format!("{} keeps many requests waiting", subject()),
            format!("It answers some, but {overdue} have waited for 5 s or more."),
        ),
        State::Untested => Level::Warning.of(
            format!("{} may have recovered", subject()),
            format!("{} It has had no request since. Explain a URL that is not stored to try it.", last?),
        ),
    })
}

fn sites(scope: &Scope, now: Time) -> Vec<Trouble> {
    let mut found = vec![];
    for site in scope.sites() {
        let name = &site.name;
        let counters = scope.snapshot.origins.counters_of(site.id);
        counters.timeline.sample(&counters.own, now);
        let minute = counters.timeline.last_minute(now);
        // Refusing a scanner is the edge doing its work.
        let [errors, answers] =
            [minute.errors, minute.answers()].map(|count| count.saturating_sub(minute.unknown_paths));
        if scope.snapshot.config.sites.fallback(site).upstream.maintenance {
            let detail = "Its origin is not asked. To end that, remove `maintenance = true` and reload.";
            found.push(Level::Warning.of(format!("The site {name} is under maintenance"), detail));
        } else if errors >= MANY_ERRORS.0 && errors as f64 >= MANY_ERRORS.1 * answers as f64 {
            let detail = format!("{} of {} answers in the last minute had a 5xx status.", errors, answers);
            found.push(Level::Alert.of(format!("Visitors of {name} are getting errors"), detail));
        }
        if minute.unknown_paths > 0 {
            let detail = format!(
                "{} for paths that have never answered well got 503 in the last minute, by `unknown_path_share`.",
                counted(minute.unknown_paths, "request")
            );
            found.push(Level::Warning.of(format!("The site {name} seems to be scanned"), detail));
        }
        if minute.shed > minute.unknown_paths {
            let detail = format!(
                "{} found no room in its queue in the last minute. Cache more, or raise `max_fetches` if it can bear that.",
                counted(minute.shed - minute.unknown_paths, "request")
            );
            found.push(
                Level::Warning
                    .of(format!("The origin of {name} is asked for more than it may be sent"), detail),
            );
        }
    }
    found
}

fn edge(disk_fault: Option<String>, minute: Activity) -> impl Iterator<Item = Trouble> {
    let disk = match disk_fault {
        Some(fault) => Some(
            Level::Alert.of("The disk is out of use", format!("The cause: {fault}. Memory still serves.")),
        ),
        None => (minute.disk_errors > 0).then(|| {
            let errors = counted(minute.disk_errors, "error");
            Level::Warning.of(
                "The disk has errors",
                format!("It had {errors} in the last minute; the edge's log has the cause."),
            )
        }),
    };
    let room = (minute.turned_away > 0).then(|| {
        let detail = format!(
            "It refused or ended {} in the last minute. Unless they were stalling, raise `cache.visitor_memory` or `limits.connections`.",
            counted(minute.turned_away, "connection")
        );
        Level::Warning.of("The edge is short of room for visitors", detail)
    });
    disk.into_iter().chain(room)
}

fn reload(unapplied: &Unapplied) -> Trouble {
    match unapplied {
        Unapplied::Everything(mistake) => Level::Warning.of(
            "The last reload failed",
            format!("The settings from before are still in force. The cause: {mistake}"),
        ),
        Unapplied::UntilRestart(keys) => Level::Warning.of(
            "Some settings are not in force yet",
            format!("These need an upgrade or a restart to change: {}.", keys.join(", ")),
        ),
    }
}

fn slow_disk(signs: Vec<String>) -> Option<Trouble> {
    (!signs.is_empty()).then(|| Level::Warning.of("The disk is slow", signs.join(" ")))
}

fn cluster(cluster: &Cluster) -> Vec<Trouble> {
    if let Some(fault) = &*cluster.fault.lock() {
        let unlogged = match cluster.unlogged.load(SeqCst) as u64 {
            0 => String::new(),
            count => format!(" The others have yet to hear of {}.", counted(count, "purge")),
        };
        // It hears nothing of the others, so it cannot judge them.
        return vec![
            Level::Alert
                .of("This node is out of touch with its cluster", format!("The cause: {fault}.{unlogged}")),
        ];
    }
    let mut found = vec![];
    for member in cluster.members.load().all.iter().filter(|member| !cluster.is_self(member)) {
        let node = &member.node;
        found.extend(match member.state() {
            "silent" => Some(Level::Alert.of(
                format!("The node {node} is silent"),
                format!("No purge is confirmed by it. If it is gone for good, send `DELETE /cluster/members/{node}`."),
            )),
            "unreachable" => Some(Level::Warning.of(
                format!("The node {node} cannot be reached"),
                format!("It follows the log, but does not answer at {}.", member.card.address),
            )),
            "untrusted" => Some(Level::Warning.of(
                format!("The node {node} has another secret"),
                "It shares purges and no copies. Give every node the same `cluster.secret`.",
            )),
            _ => None,
        });
        if cluster.disagrees_with(&member.card) {
            let theirs = &member.card.placement;
            let ours = cluster.settings.placement.name();
            found.push(Level::Warning.of(
                format!("The node {node} disagrees on placement"),
                format!("It has {theirs:?} and this node {ours:?}. Answers are right, but objects may be fetched and stored twice. Give every node the same `cluster.placement`."),
            ));
        }
    }
    found
}

/// Most senders never try again, so a page may be stale for each.
fn deliveries(scope: &Scope, now: Time) -> Vec<Trouble> {
    let hooks = scope.snapshot.config.webhooks.iter().filter(|hook| scope.covers(&hook.site));
    let refused = hooks.filter_map(|hook| {
        let record = scope.admin.invalidator.history.latest_from(&hook.source())?;
        let title = format!("A delivery to the webhook {} was refused", hook.name);
        Some(Level::Warning.of(title, recent_refusal(&record, now)?))
    });
    refused.collect()
}

/// A delivery to a name that no webhook has, or with the wrong method. Nothing says which webhook it was meant for, so
/// it is every site's trouble until each webhook has purged.
fn stray_delivery(scope: &Scope, now: Time) -> Option<Trouble> {
    let history = &scope.admin.invalidator.history;
    let hooks = &scope.snapshot.config.webhooks;
    let refusal = recent_refusal(&history.latest_from("webhook")?, now)?;
    if !hooks.is_empty() && hooks.iter().all(|hook| history.has_purged_since(&hook.source(), "webhook")) {
        return None;
    }
    let names: Vec<_> = hooks.iter().map(|hook| &*hook.name).collect();
    let advice = match names.is_empty() {
        true => "The settings have no `[[webhook]]`.".into(),
        false => format!("Check the URL that the sender has. The webhooks are: {}.", names.join(", ")),
    };
    Some(Level::Warning.of("A delivery reached no webhook", format!("{refusal} {advice}")))
}

/// Plugins seldom show that a purge failed. `PURGE` on a public port is left out, since scanners send it.
fn refused_purges(scope: &Scope, now: Time) -> Vec<Trouble> {
    let senders = [
        ("api", "to the admin API"),
        ("varnish", "in Varnish's protocol"),
        ("fastly", "in Fastly's protocol"),
        ("cloudflare", "in Cloudflare's protocol"),
        ("nats", "from NATS"),
    ];
    let refused = senders.into_iter().filter_map(|(source, way)| {
        let record = scope.admin.invalidator.history.latest_from(source)?;
        // That is most often a slip by an operator, who has been told already.
        let is_mistyped = source == "api" && matches!(record.result, Handled::Refused);
        let detail = recent_refusal(&record, now).filter(|_| !is_mistyped)?;
        Some(Level::Warning.of(format!("A purge {way} was refused"), detail))
    });
    refused.collect()
}

fn recent_refusal(record: &Record, now: Time) -> Option<String> {
    let age = now.since(record.time);
    (!matches!(record.result, Handled::Purged(..)) && age < REFUSAL_LASTS)
        .then(|| format!("Nothing was purged {} ago: {}.", roughly(age), record.notes.join("; ")))
}
