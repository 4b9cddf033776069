//! Takes the steps of a plan in order, and orders the visits that run beside them by what it holds back.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{Scope, ScopedJoinHandle};

use super::checks::{self, Checked, Rule, Violation};
use super::config::{self, DISK_FOLDER, SMALL_MEMORY};
use super::disk::{self, SlowFile};
use super::edges::StartNats;
use super::evidence::{Event, Evidence};
use super::plan::Plan;
use super::run::Run;
use super::site::{Document, FILLER_LENGTH};
use super::steps::{Ask, HoldAt, Step, Visit};
use crate::support::{EdgeApi, until};

pub struct Failure {
    pub violation: Violation,
    /// How many steps had begun. The checks at the end come after all of them.
    pub steps_begun: usize,
    pub edge_toml: String,
}

/// It keeps what is held back until the next `Release`.
struct Driver<'scope, 'run> {
    run: &'run Run<'run>,
    scope: &'scope Scope<'scope, 'run>,
    under_way: Vec<ScopedJoinHandle<'scope, Checked>>,
    held_documents: Vec<Document>,
    slow_files: Vec<SlowFile>,
    released_files: Vec<File>,
    origin_requests_checked: usize,
}

pub fn run(plan: &Plan, start_nats: Option<StartNats>) -> Result<Evidence, Box<Failure>> {
    let run = Run::start(plan, start_nats);
    let edge_toml = config::edge_toml(plan, &run.edges.settings(), 0);
    let mut steps_begun = 0;
    let checked = std::thread::scope(|scope| {
        let mut driver = Driver::new(&run, scope);
        let checked = without_panic(|| {
            for step in &plan.steps {
                steps_begun += 1;
                driver.take(*step)?;
                driver.check_origin_requests()?;
            }
            driver.release()?;
            driver.check_origin_requests()?;
            run.finish()
        });
        // After a failure, visits may still be waiting.
        driver.release().ok();
        checked
    });
    // A panic in the edge explains more than what a visitor saw of it.
    match checks::output(&run.edges.output()).and(checked) {
        Ok(()) => Ok(run.into_evidence()),
        Err(violation) => Err(Box::new(Failure { violation, steps_begun, edge_toml })),
    }
}

impl<'scope, 'run> Driver<'scope, 'run> {
    fn new(run: &'run Run<'run>, scope: &'scope Scope<'scope, 'run>) -> Self {
        Self {
            run,
            scope,
            under_way: vec![],
            held_documents: vec![],
            slow_files: vec![],
            released_files: vec![],
            origin_requests_checked: 0,
        }
    }

    fn take(&mut self, step: Step) -> Checked {
        let run = self.run;
        let is_fetching = !self.held_documents.is_empty();
        match step {
            Step::Visit(visit) if visit.ask == Ask::Change => run.change(visit)?,
            Step::Visit(visit) if is_fetching && run.edges.settings().has_one_slot => self.queue(visit),
            Step::Visit(visit) if self.may_wait(visit) => self.begin(visit),
            Step::Visit(visit) => _ = run.read_now(visit)?,
            Step::Twice(visit) => run.twice(visit)?,
            Step::Hold(visit, at) => self.hold(visit, at),
            Step::Release => self.release()?,
            Step::Replace(visit) => run.replace(visit)?,
            Step::Probe(visit, probe) => run.probe(visit, probe)?,
            Step::Suspension(is_on) => run.suspend(is_on),
            Step::Flood(visit) => run.flood(visit)?,
            Step::PurgeWhenHot(visit) => run.purge_when_hot(visit)?,
            Step::OneSlot(is_on) => {
                run.visitors.close_all();
                run.edges.reload(run.plan, |settings| settings.has_one_slot = is_on);
                run.note_if(run.edges.total(&["/prioritized"]) > 0, Event::WentFirst);
            }
            Step::Edit(document) => run.edit(document),
            Step::Purge(purge) => {
                run.purge(purge);
                run.note_if(is_fetching, Event::PurgeDuringFetch);
            }
            Step::Maintenance(is_on) => {
                run.edges.reload(run.plan, |settings| settings.maintenance = is_on);
                run.conditions().is_maintenance = is_on;
            }
            Step::Reload => {
                run.edges.reload(run.plan, |settings| settings.reloads += 1);
                run.note_if(is_fetching, Event::ReloadDuringFetch);
            }
            Step::Upgrade { node } => {
                run.note_figures();
                run.visitors.note_disruption();
                run.edges.upgrade(node);
                run.note_if(is_fetching, Event::UpgradeDuringFetch);
            }
            Step::Pause => {
                let counts = || ["/connections", "/idle_connections"].map(|name| run.edges.total(&[name]));
                until("every connection is idle", || matches!(counts(), [open, idle] if open == idle));
                run.note_if(counts()[1] > 0, Event::IdleConnections);
            }
            Step::Evict(protocol) => run.evict(protocol)?,
            Step::MemoryIsFull => {
                run.conditions().is_memory_full = true;
                let used =
                    run.edges.nodes.iter().filter_map(|node| node.stats()["memory_bytes"].as_u64()).max();
                run.note_if(used >= Some((SMALL_MEMORY - FILLER_LENGTH) as u64), Event::FullMemory);
            }
            Step::SlowDisk => {
                for node in &run.edges.nodes {
                    self.slow_files.extend(SlowFile::replace_all(&node.path(DISK_FOLDER)));
                }
            }
            Step::BreakDisk(fault) => {
                for node in &run.edges.nodes {
                    disk::cause(fault, &node.path(DISK_FOLDER));
                }
            }
        }
        Ok(())
    }

    fn may_wait(&self, visit: Visit) -> bool {
        !self.slow_files.is_empty() || self.held_documents.contains(&visit.document)
    }

    /// Starts a visit, and returns once an edge has its request.
    fn begin(&mut self, visit: Visit) {
        let run = self.run;
        let arrivals = || run.edges.total(&["/requests", "/waiting"]);
        let arrivals_before = arrivals();
        let is_first_slow_visit = !self.slow_files.is_empty() && self.under_way.is_empty();
        let thread = self.spawn(visit);
        until("the edge has the request", || thread.is_finished() || arrivals() > arrivals_before);
        if is_first_slow_visit {
            let is_reading = || {
                run.edges.nodes.iter().any(|node| SlowFile::is_any_open_in(&self.slow_files, node.serving()))
            };
            until("the edge waits for the disk", || thread.is_finished() || is_reading());
            run.note_if(!thread.is_finished(), Event::SlowRead);
        }
        self.under_way.push(thread);
    }

    /// Starts a visit, and returns once it waits for a slot.
    fn queue(&mut self, visit: Visit) {
        let run = self.run;
        let queued = || run.edges.total(&["/sites/0/queued"]);
        let before = queued();
        let thread = self.spawn(visit);
        until("the request is in the queue", || thread.is_finished() || queued() > before);
        self.under_way.push(thread);
    }

    /// Starts a visit, and returns once the origin holds its response, or it waits for a fetch that is held.
    fn hold(&mut self, visit: Visit, at: HoldAt) {
        let Run { origin, edges, .. } = self.run;
        let waiters_before = edges.total(&["/waiters"]);
        let may_join = self.held_documents.contains(&visit.document);
        let has_joined = || may_join && edges.total(&["/waiters"]) > waiters_before;
        let is_held = || origin.state().to_hold.is_none();
        origin.state().to_hold = Some((visit.document, at));
        let thread = self.spawn(visit);
        until("the origin has the request", || thread.is_finished() || is_held() || has_joined());
        if origin.state().to_hold.take().is_none() {
            self.held_documents.push(visit.document);
        }
        self.under_way.push(thread);
    }

    fn spawn(&self, visit: Visit) -> ScopedJoinHandle<'scope, Checked> {
        let run = self.run;
        let conditions = run.conditions().clone();
        self.scope.spawn(move || without_panic(|| run.read(visit, conditions).map(drop)))
    }

    fn release(&mut self) -> Checked {
        self.run.origin.state().release();
        self.held_documents.clear();
        self.released_files.extend(self.slow_files.drain(..).map(SlowFile::release));
        let results: Vec<Checked> = self.under_way.drain(..).map(|thread| thread.join().unwrap()).collect();
        self.run.conditions().is_memory_full = false;
        results.into_iter().collect()
    }

    fn check_origin_requests(&mut self) -> Checked {
        let origin = self.run.origin.state();
        let unchecked = &origin.requests[self.origin_requests_checked..];
        self.origin_requests_checked = origin.requests.len();
        unchecked.iter().try_for_each(checks::request_at_origin)
    }
}

/// The shared helpers panic when they wait in vain or an admin request fails. That is shrunk like any other failure.
fn without_panic(work: impl FnOnce() -> Checked) -> Checked {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map_or("the test panicked", String::as_str).to_owned();
        Err(Violation { rule: Rule::NothingPanicsOrHangs, message })
    })
}
