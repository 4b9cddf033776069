//! The loop that starts a task for each name that needs one: at a handshake's demand, and at every `refresh_interval`.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::task::{Id, JoinError, JoinSet, spawn_blocking};
use tokio::time::Instant;

use super::fleet::Fleet;
use super::obtain::{MAX_ON_DEMAND, Task};
use super::schedule::Schedule;
use super::shared::Shared;
use super::state;
use super::wanted::{Wanted, is_wanted_on_demand, uncovered_wildcards};
use crate::clock::{Clock, Time};
use crate::config::tls::Acme;
use crate::origin::ConfigSnapshot;
use crate::tls::Certificates;
use crate::tls::names::Source;

/// Tasks at once that no handshake has started. Other names that are due get a later turn.
const MAX_BACKGROUND_TASKS: usize = 512;
/// How long a name on demand that has no certificate is remembered, once it may be tried again.
const FAILURES_KEPT: Duration = Duration::from_hours(24);

struct Renewer {
    shared: Arc<Shared>,
    /// The settings for which the state folder was last read.
    settings: Option<Acme>,
    /// The folders whose leftover TXT records have been seen to.
    cleaned: HashSet<PathBuf>,
    warned_of: Vec<String>,
    schedules: HashMap<String, Schedule>,
    tasks: JoinSet<Schedule>,
    /// The name of each task, and whether a handshake started it.
    task_names: HashMap<Id, (String, bool)>,
    running: HashSet<String>,
}

/// Keeps every certificate current, from files and by ACME, for as long as it runs.
pub async fn keep_certified(
    snapshot: Arc<ArcSwap<ConfigSnapshot>>,
    certificates: Arc<Certificates>,
    fleet: Arc<Fleet>,
    clock: Clock,
) {
    let _closing = certificates.demands.close_on_drop();
    let interval = || snapshot.load().config.tls.refresh_interval;
    let files = async {
        loop {
            tokio::time::sleep(interval()).await;
            let certificates = certificates.clone();
            spawn_blocking(move || certificates.refresh_files()).await.ok();
        }
    };
    let orders = async {
        let mut renewer = Renewer::new(Shared::new(certificates.clone(), fleet, clock));
        let mut next_round = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(next_round) => {
                    renewer.start_due(&snapshot.load_full()).await;
                    next_round = Instant::now() + interval();
                }
                Some(ended) = renewer.tasks.join_next_with_id() => renewer.finish(ended),
                name = certificates.demands.next() => renewer.start_demanded(name, &snapshot.load_full()),
            }
        }
    };
    tokio::join!(files, orders);
}

impl Renewer {
    fn new(shared: Shared) -> Self {
        Self {
            shared: Arc::new(shared),
            settings: None,
            cleaned: HashSet::new(),
            warned_of: vec![],
            schedules: HashMap::new(),
            tasks: JoinSet::new(),
            task_names: HashMap::new(),
            running: HashSet::new(),
        }
    }

    fn start_demanded(&mut self, name: String, snapshot: &Arc<ConfigSnapshot>) {
        self.follow_settings(snapshot);
        let certificates = &self.shared.certificates;
        if self.running.contains(&name) {
            // Its handshakes go on when that task ends.
        } else if certificates.issued(&name).is_none()
            && is_wanted_on_demand(&name, &snapshot.config, certificates)
        {
            self.start(name, Source::OnDemand, true, snapshot);
        } else {
            certificates.demands.finish(&name, true, self.shared.clock.wall());
        }
    }

    async fn start_due(&mut self, snapshot: &Arc<ConfigSnapshot>) {
        self.follow_settings(snapshot);
        let shared = self.shared.clone();
        shared.certificates.proofs.forget_old();
        shared.fleet.forget_old();
        self.warn_of_wildcards(snapshot);
        let Some(acme) = &snapshot.config.tls.acme else { return };
        let now = shared.clock.wall();
        let wanted = Wanted::new(&snapshot.config, &shared.certificates, |name| self.is_failing(name, now));
        let mut names: Vec<_> = wanted.listed.iter().map(|name| (name.clone(), Source::Listed)).collect();
        names.extend(self.drop_unwanted(&wanted, acme, now).into_iter().map(|name| (name, Source::OnDemand)));

        let known: HashSet<_> = names.iter().map(|(name, _)| name).collect();
        self.schedules.retain(|name, schedule| {
            known.contains(name) || schedule.retry_at().is_some_and(|due| now < due + FAILURES_KEPT)
        });
        let schedule = |name: &str| self.schedules.get(name).copied().unwrap_or_default();
        names.retain(|(name, _)| {
            let current = shared.current(name, acme);
            let current = current.as_ref().map(|issued| &issued.certificate);
            !self.running.contains(name) && schedule(name).needs_task(current, acme.renew_before, now)
        });
        names.sort_by_key(|(name, _)| schedule(name).last_started);
        let background = self.task_names.values().filter(|(_, is_demanded)| !is_demanded).count();
        for (name, source) in names.into_iter().take(MAX_BACKGROUND_TASKS.saturating_sub(background)) {
            self.start(name, source, false, snapshot);
        }
        // For the waits that peers have sent.
        shared.save_limits(acme).await;
    }

    /// Whether `name` has been looked at, and still has no certificate that is valid.
    fn is_failing(&self, name: &str, now: Time) -> bool {
        self.schedules.get(name).is_some_and(|schedule| schedule.idle_until > Time::default())
            && self
                .shared
                .certificates
                .issued(name)
                .is_none_or(|issued| issued.certificate.valid_until <= now)
    }

    /// Takes out of use the certificates that nothing needs, and gives the names on demand that remain.
    fn drop_unwanted(&self, wanted: &Wanted<'_>, acme: &Acme, now: Time) -> Vec<String> {
        let certificates = &self.shared.certificates;
        let mut on_demand = vec![];
        for (name, held_as, issued) in certificates.all_issued() {
            match wanted.source(&name) {
                None => certificates.remove_issued(&name),
                Some(Source::OnDemand) if issued.certificate.valid_until <= now => {
                    certificates.remove_issued(&name);
                    // A running task may be about to save its successor.
                    if !self.running.contains(&name) && issued.directory == acme.directory {
                        std::fs::remove_file(state::certificate_path(acme, &name)).ok();
                    }
                }
                Some(source) => {
                    if source != held_as {
                        certificates.set_issued(&name, source, issued);
                    }
                    on_demand.extend((source == Source::OnDemand).then_some(name));
                }
            }
        }
        on_demand
    }

    fn start(&mut self, name: String, source: Source, is_demanded: bool, snapshot: &Arc<ConfigSnapshot>) {
        let mut schedule = self.schedules.get(&name).copied().unwrap_or_default();
        schedule.last_started = self.shared.clock.wall();
        let shared = self.shared.clone();
        let snapshot = snapshot.clone();
        let own_name = name.clone();
        let task = self.tasks.spawn(async move {
            let config = &snapshot.config;
            if let Some(acme) = &config.tls.acme {
                Task { shared: &shared, config, acme, name: &own_name, source, schedule: &mut schedule }
                    .run()
                    .await;
            }
            schedule
        });
        self.running.insert(name.clone());
        self.task_names.insert(task.id(), (name, is_demanded));
    }

    fn finish(&mut self, ended: Result<(Id, Schedule), JoinError>) {
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        let Some((name, is_demanded)) = self.task_names.remove(&id) else { return };
        self.running.remove(&name);
        let now = self.shared.clock.wall();
        let has_certificate = self.shared.certificates.issued(&name).is_some();
        self.shared.certificates.demands.finish(&name, has_certificate, now);
        let Ok((_, schedule)) = ended else { return };
        // A stranger's name leaves nothing here, unless it has cost an order.
        if !is_demanded || has_certificate || schedule.retry_at().is_some() {
            self.schedules.insert(name, schedule);
        }
    }

    /// Reads the state folder at the start, and again when a reload has changed `[tls.acme]`.
    fn follow_settings(&mut self, snapshot: &Arc<ConfigSnapshot>) {
        if self.settings == snapshot.config.tls.acme {
            return;
        }
        let earlier = std::mem::replace(&mut self.settings, snapshot.config.tls.acme.clone());
        let Some(acme) = &self.settings else { return };
        if earlier
            .is_some_and(|earlier| earlier.directory == acme.directory && earlier.state_dir == acme.state_dir)
        {
            self.schedules.values_mut().for_each(Schedule::forget_failures);
        } else {
            self.schedules.clear();
            self.shared.fleet.set_limits(&acme.directory, state::read_limits(acme));
        }
        if acme.dns_hook.is_some() && self.cleaned.insert(state::folder(acme)) {
            self.shared.dns.clean_up_leftovers(acme);
        }
        if acme.on_demand.is_some() {
            let certificates = self.shared.certificates.clone();
            let snapshot = snapshot.clone();
            spawn_blocking(move || load_on_demand(&snapshot, &certificates));
        }
    }

    fn warn_of_wildcards(&mut self, snapshot: &ConfigSnapshot) {
        let uncovered = uncovered_wildcards(&snapshot.config, &self.shared.certificates);
        if uncovered != self.warned_of {
            for host in &uncovered {
                tracing::warn!(
                    "{host} gets no certificate; set `dns_hook` or `on_demand` in [tls.acme], or give it a file"
                );
            }
            self.warned_of = uncovered.into_iter().map(String::from).collect();
        }
    }
}

/// Puts the saved certificates in use, so that they are renewed even if no client comes. This blocks. A handshake
/// that comes sooner has its own file read by its task.
fn load_on_demand(snapshot: &ConfigSnapshot, certificates: &Certificates) {
    let Some(acme) = &snapshot.config.tls.acme else { return };
    for name in state::saved_names(acme) {
        if certificates.on_demand_count() < MAX_ON_DEMAND
            && is_wanted_on_demand(&name, &snapshot.config, certificates)
            && let Some(saved) = state::read_certificate(acme, &name)
            && certificates.issued(&name).is_none()
        {
            certificates.set_issued(&name, Source::OnDemand, saved);
        }
    }
}
