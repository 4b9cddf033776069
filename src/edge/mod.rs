//! Wires the parts into a running edge, and hands lower ones what they need of higher ones.

pub(crate) mod control;
mod cookie_names;
mod copies;
mod error;
mod listeners;
mod membership;
pub(crate) mod ports;
mod reload;
mod resume;
mod span_export;
pub(crate) mod systemd;
pub(crate) mod upgrade;

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::copies::{Incoming, Offer, Summary};
pub use self::error::StartError;
use self::listeners::Listeners;
use self::membership::{Membership, Overheard};
use self::ports::{Ports, Role};
use self::reload::Reloader;
use self::resume::Start;
use self::span_export::SpanExport;
use crate::admin::{self, Admin, Changes};
use crate::cache::Cache;
use crate::clock::Clock;
use crate::cluster::Cluster;
use crate::config::{Compat, Config, ConfigError, HostIndex};
use crate::cpu::CpuPool;
use crate::fetch::Fetcher;
use crate::invalidate::{Invalidator, Receipt, Successor, nobody};
use crate::memory::peak::{self, Peak};
use crate::observe::{AccessLog, Counters, CountersBySite, SPANS, SpanQueue};
use crate::origin::{ConfigSnapshot, OriginDeps, Origins};
use crate::proxy::{Proxy, refetch_hot_pages};
use crate::purge::{Purge, PurgeError};
use crate::server::{self, IdleConnections, Relay, ServerContext, Worker, Workers};
use crate::store::Store;
use crate::store::disk::{Disk, Writer};
use crate::store::sweeper::Sweeper;
use crate::tls::{self, Certificates, Fleet};

const TICK: Duration = Duration::from_millis(100);
/// How often the counters are read for the charts. They are also read as each step of a chart ends.
const SAMPLING: Duration = Duration::from_secs(1);
/// How long a shutdown keeps the disk and the cluster for the purges that unsafe requests in flight may cause.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(2);

/// A running edge. It has threads of its own, so it works under any async runtime. Dropping it
/// stops it at once; [`Edge::shutdown`] lets requests finish first.
#[non_exhaustive]
pub struct Edge {
    addresses: Vec<SocketAddr>,
    tls_addresses: Vec<SocketAddr>,
    admin_address: SocketAddr,
    compat_addresses: Vec<SocketAddr>,
    admin: Arc<Admin>,
    server: Arc<ServerContext>,
    workers: Workers,
    /// One thread for the admin API and for timers, so that neither waits behind visitors.
    control: Workers,
    /// Closes when every thread has ended.
    threads_ended: mpsc::Receiver<()>,
    listeners: Arc<Listeners>,
    membership: Option<Membership>,
    /// Once it has left a cluster for an upgrade.
    overheard: Mutex<Option<Overheard>>,
    disk_writer: Option<Writer>,
    span_export: SpanExport,
    _sweeper: Sweeper,
}

impl Edge {
    /// Starts serving. When this returns, every port accepts connections.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        Self::start_with_clock(config, Clock::default()).await
    }

    /// As [`Edge::start`], judging freshness by `clock`.
    pub async fn start_with_clock(config: Config, clock: Clock) -> Result<Self, StartError> {
        let ports = Self::prepare(&config, Ports::default())?;
        Self::serve(config, clock.for_new_run(), &ports, Start::AfterStop, None).await
    }

    /// All of a start that can be done while another process still serves.
    fn prepare(config: &Config, inherited: Ports) -> Result<Ports, StartError> {
        config.tls.acme.iter().try_for_each(tls::check_writable).map_err(StartError)?;
        config.disk.iter().try_for_each(Disk::check).map_err(StartError)?;
        Ports::open(config, inherited)
    }

    async fn serve(
        mut config: Config,
        clock: Clock,
        ports: &Ports,
        start: Start,
        incoming: Option<Incoming>,
    ) -> Result<Self, StartError> {
        let [addresses, tls_addresses, compat_ports] =
            [Role::Plain, Role::Tls, Role::Compat].map(|role| ports.addresses(role));
        let admin_address = ports.addresses(Role::Admin).pop().unwrap_or(config.admin.listen);
        let bound: Vec<_> = config.compat_ports().into_iter().zip(compat_ports).collect();
        let address_of = |entry: &Compat| Some(bound.iter().find(|(port, _)| *port == entry.port)?.1);
        let compat_addresses = config.compat.iter().filter_map(address_of).collect();

        let threads = config.server.threads;
        let (running, threads_ended) = mpsc::channel(1);
        let workers = (0..threads).map(|index| Worker::start(format!("selvedge-{index}"), running.clone()));
        let workers = Workers::new(workers.collect::<io::Result<_>>()?);
        let control = Workers::new(vec![Worker::start("selvedge-admin".into(), running.clone())?]);

        let counters = Arc::new(Counters::new(threads));
        let by_site = Arc::new(CountersBySite::new(counters.clone(), threads));
        let certificates = Arc::new(Certificates::default());
        certificates.set_files(&config.tls.certs, &config.sites.hosts);
        tls::load_saved(&config, &certificates);
        let (store, mut repeats) = Store::open(&config, by_site.clone(), &clock).map_err(StartError)?;
        let store = Arc::new(store);
        let routes = store.disk.as_ref().map(|disk| disk.routes()).filter(|routes| !routes.is_empty());
        let routes = routes.or_else(|| Some(incoming.as_ref()?.summary.routes.clone())).unwrap_or_default();
        config.inherit(&routes);
        if let Some(disk) = &store.disk {
            disk.honour_last_debt().await.map_err(StartError)?;
        }
        let doubt = store.disk.as_ref().and_then(|disk| disk.doubt(&clock));
        resume::bring_forward(&mut repeats, doubt);
        let cluster = config.cluster.clone().zip(ports.addresses(Role::Peers).pop());
        let cluster = cluster.map(|(settings, bound)| Cluster::new(settings, bound, threads, clock.clone()));
        let cluster = cluster.transpose()?;
        let deps = OriginDeps { clock: clock.clone(), counters: by_site, budget: store.budget.clone() };
        let origins = Origins::new(&config, None, &deps);
        if let Some(disk) = &store.disk {
            cookie_names::load(disk, &origins);
        }
        let snapshot = Arc::new(ArcSwap::from_pointee(ConfigSnapshot { config, origins }));
        let invalidator = Invalidator::new(
            store.clone(),
            cluster.clone(),
            clock.clone(),
            counters.clone(),
            snapshot.clone(),
            repeats,
        );
        resume::doubt_copies(&invalidator, &snapshot.load_full().config, start, doubt)
            .await
            .map_err(StartError)?;
        if let Some(incoming) = incoming {
            let config = &snapshot.load_full().config;
            let intake = resume::expect_copies(&invalidator, config, &routes, &incoming.summary).await;
            incoming.accept(intake.map_err(StartError)?, snapshot.clone())?;
        }
        let orphans = snapshot.load().config.orphans_since(&routes);
        invalidator.drop_orphans(orphans).await.map_err(StartError)?;
        if let Some(disk) = &store.disk {
            disk.keep_routes(&snapshot.load().config.lineage());
        }
        let memory = store.clone();
        let disk_writer = store
            .disk
            .clone()
            .map(|disk| Writer::start(disk, clock.clone(), move |key| memory.is_in_memory(key)))
            .transpose()?;
        let flights = invalidator.flights.clone();
        let cpu = Arc::new(CpuPool::new(threads));
        let cache = Arc::new(Cache {
            store: store.clone(),
            flights: flights.clone(),
            fetcher: Fetcher::new(
                store.clone(),
                cluster.clone(),
                clock.clone(),
                counters.clone(),
                cpu.clone(),
            ),
            clock: clock.clone(),
            counters: counters.clone(),
        });
        let proxy = Proxy::new(cache, invalidator.clone());
        let peer_certificates = Arc::new(Certificates::default());
        let reloaders_listeners = Arc::new(OnceLock::new());
        let reloader = Reloader {
            listeners: reloaders_listeners.clone(),
            snapshot: snapshot.clone(),
            certificates: certificates.clone(),
            peer_certificates: peer_certificates.clone(),
            deps,
            invalidator: invalidator.clone(),
            turn: Default::default(),
            unapplied: Arc::default(),
        };
        let admin = Arc::new(Admin {
            proxy: proxy.clone(),
            invalidator,
            snapshot: snapshot.clone(),
            store: store.clone(),
            flights: flights.clone(),
            cluster: cluster.clone(),
            counters: counters.clone(),
            clock: clock.clone(),
            tail: Arc::default(),
            slow: Arc::default(),
            cpu,
            visitor_tokens: Default::default(),
            ready: true.into(),
            draining: Default::default(),
            started: (clock.now(), Instant::now()),
            timeline: Default::default(),
            public_address: admin_address.into(),
            unapplied: reloader.unapplied.clone(),
            reload: Box::new(move |applies| reloader.reload(applies)),
        });
        let (spans, queued_spans) = SpanQueue::new(counters.clone());
        let span_export =
            SpanExport::start(queued_spans, snapshot.clone(), counters.clone(), control.first());
        let server = Arc::new(ServerContext {
            proxy,
            snapshot,
            mirrors: store.mirrors.clone(),
            budget: store.budget.clone(),
            visitors: Arc::default(),
            visitor_tokens: admin.visitor_tokens.clone(),
            idle: IdleConnections::new(&store.budget, counters.clone()),
            access_log: AccessLog::start(threads, counters.clone(), io::stdout())?,
            counters,
            clock,
            certificates: certificates.clone(),
            own_routes: admin.public_router(),
            connections: Default::default(),
            tunnels: Default::default(),
            successor: Default::default(),
            relayed: Default::default(),
            is_relay_strained: false.into(),
            draining: admin.draining.clone(),
            tail: admin.tail.clone(),
            slow: admin.slow.clone(),
            sampler: Default::default(),
            spans,
            is_draining: false.into(),
        });
        control.first().spawn(server::make_room(server.clone(), store.clone()));
        let sweeper = Sweeper::start(store, move || flights.oldest_lease())?;

        let fleet = Fleet::new(certificates.clone(), cluster.clone(), server.clock.clone());
        let listeners = Listeners::new(&server, &admin, &workers, &control)?;
        reloaders_listeners.get_or_init(|| Arc::downgrade(&listeners));
        let mut membership = None;
        if let Some(cluster) = cluster {
            peer_certificates.set_files(&cluster.settings.peer_certificates(), &HostIndex::default());
            let tls = cluster.settings.tls.as_ref().map(|_| peer_certificates.acceptor()).transpose()?;
            let acme = fleet.clone();
            let router = admin::internal::peer::router(
                admin.clone(),
                cluster.clone(),
                Arc::new(move |message| acme.answer(message)),
            );
            listeners.open_for_peers(ports, router, tls)?;
            let sharing = cookie_names::keep_shared(admin.clone(), cluster.clone());
            control.first().spawn(server.draining.clone().run_until_cancelled_owned(sharing));
            // Before any visitor is served, so that no purge can pass this node by.
            membership = Some(Membership::join(cluster, &admin, running).await?);
        }
        listeners.open_the_rest(ports, &server.snapshot.load().config)?;
        let certifying =
            tls::keep_certified(server.snapshot.clone(), certificates, fleet, server.clock.clone());
        control.first().spawn(server.draining.clone().run_until_cancelled_owned(certifying));
        if admin.store.disk.is_some() {
            let saving = cookie_names::keep_saved(admin.clone());
            control.first().spawn(server.draining.clone().run_until_cancelled_owned(saving));
        }
        let refetching = refetch_hot_pages(server.proxy.clone(), server.snapshot.clone());
        workers.first().spawn(server.draining.clone().run_until_cancelled_owned(refetching));
        control.first().spawn(tend(admin.clone(), workers.on_each()));
        Ok(Self {
            addresses,
            tls_addresses,
            compat_addresses,
            admin_address,
            admin,
            server,
            workers,
            control,
            threads_ended,
            listeners,
            membership,
            overheard: None.into(),
            disk_writer,
            span_export,
            _sweeper: sweeper,
        })
    }

    /// Where it serves plain HTTP, in the order of `server.listen`. Unix sockets are left out.
    ///
    /// This and the other addresses are those that it started with. A reload may open and close ports.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Where it serves TLS, in the order of `tls.listen`.
    pub fn tls_addresses(&self) -> &[SocketAddr] {
        &self.tls_addresses
    }

    /// Where the admin API is.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    /// Where other caches' purge protocols are served, in the order of `[[compat]]`.
    pub fn compat_addresses(&self) -> &[SocketAddr] {
        &self.compat_addresses
    }

    /// Purges, and returns the purge's id once it is in force on every node.
    pub async fn purge(&self, purge: &Purge) -> Result<u64, PurgeError> {
        let admin = self.admin.clone();
        let purge = purge.clone();
        let purging = async move {
            admin.invalidator.purge(&purge, &admin.snapshot.load_full().config.sites, "library").await
        };
        let Receipt { id, unconfirmed, .. } = self.run(purging).await?;
        if unconfirmed.is_empty() { Ok(id) } else { Err(PurgeError::Unconfirmed(unconfirmed)) }
    }

    /// Turns `/readyz` off, waits `server.shutdown_delay`, lets go of the ports and the disk, and gives requests
    /// `server.shutdown_timeout` to finish.
    pub async fn shutdown(mut self) {
        self.admin.ready.store(false, SeqCst);
        let (cluster, settings) =
            (self.admin.cluster.clone(), self.server.snapshot.load().config.server.clone());
        self.run(async move {
            OptionFuture::from(cluster.as_deref().map(Cluster::begin_draining)).await;
            tokio::time::sleep(settings.shutdown_delay).await;
        })
        .await;
        let deadline = Instant::now() + settings.shutdown_timeout;
        self.retire(None).await;
        self.finish(async { None }, async move { tokio::time::sleep_until(deadline.into()).await }).await;
    }

    /// When this resolves, another process may take the ports, the disk and this node's name.
    async fn retire(&mut self, successor: Option<Relay>) {
        let admin = self.admin.clone();
        let disk_writer = self.disk_writer.take();
        let membership = self.membership.take();
        drop(self.listeners.release());
        self.server.retire(successor.clone());
        let retiring = async move {
            let invalidator = &admin.invalidator;
            invalidator.changes.close();
            let is_upgrade = successor.is_some();
            if !is_upgrade && (disk_writer.is_some() || membership.is_some()) {
                tokio::time::timeout(CHANGE_TIMEOUT, invalidator.changes.wait()).await.ok();
            }
            let by_relay = |relay: Relay| -> Successor {
                Arc::new(move |handed| Box::pin(relay.clone().hand_on(handed)))
            };
            invalidator.retire(successor.map_or_else(nobody, by_relay)).await;
            let leaving = membership.map(|membership| membership.leave(is_upgrade));
            let leaving = OptionFuture::from(OptionFuture::from(leaving).await);
            let let_go_of_disk = move || {
                cookie_names::save(&admin);
                // The next process is sent what is still to be written.
                disk_writer.map(if is_upgrade { Writer::abandon } else { Writer::finish })
            };
            tokio::join!(leaving, tokio::task::spawn_blocking(let_go_of_disk)).0.flatten()
        };
        self.overheard = self.run(retiring).await.into();
    }

    /// What the next edge must know of the copies of this one, which has retired.
    fn summary(&self) -> Summary {
        let admin = &self.admin;
        let disk = admin.store.disk.as_ref().filter(|disk| disk.is_in_use());
        Summary {
            format: copies::FORMAT,
            routes: admin.snapshot.load().config.lineage(),
            bookmark: admin.cluster.as_ref().map(|_| *admin.invalidator.bookmark.lock()),
            journal: disk.map(|disk| disk.journal.identity),
            leftovers: disk.map(|disk| disk.leftovers()).unwrap_or_default(),
            lead: admin.clock.lead(),
        }
    }

    /// Lets a retired edge's responses finish, and sends its copies if it is given an offer, until `deadline`.
    /// Then it ends its threads.
    async fn finish(
        self,
        offer: impl Future<Output = Option<Offer>> + Send + 'static,
        deadline: impl Future<Output = ()> + Send + 'static,
    ) {
        let admin = self.admin.clone();
        let server = self.server.clone();
        let on_each_worker = self.workers.on_each();
        let overheard = self.overheard.lock().take();
        self.run(async move {
            let store = admin.store.clone();
            let invalidator = &admin.invalidator;
            let give_back = move || {
                on_each_worker(peak::give_back);
                peak::give_back();
            };
            let hand_over_memory = async {
                // The names go first, since they decide who may be given a copy.
                invalidator.hand_over_cookie_names().await;
                let offer = offer.await;
                if let Some(overheard) = overheard {
                    overheard.hand_over(invalidator).await;
                }
                if let Some(offer) = offer
                    && let Err(error) = offer.send(store.clone(), give_back).await
                {
                    tracing::info!("the next process has not taken every copy in memory: {error}");
                }
                tokio::task::spawn_blocking(move || store.clear_memory());
            };
            let drained = async {
                tokio::join!(hand_over_memory, invalidator.hand_over_repeats(false), server.drained());
                if server.successor.get().is_some() {
                    invalidator.changes.wait().await;
                }
                invalidator.hand_over_repeats(true).await;
            };
            tokio::select! {
                biased;
                () = drained => {}
                () = deadline => {
                    let open = server.connections.len() + server.tunnels.len();
                    tracing::warn!("closing {open} connections that did not finish in time");
                    server.cut_off().await;
                }
            }
            tokio::task::spawn_blocking(move || server.access_log.flush()).await.ok();
        })
        .await;
        let Self { workers, control, listeners, mut threads_ended, span_export, .. } = self;
        control.first().spawn(span_export.finish()).await.ok();
        drop((listeners, workers, control));
        threads_ended.recv().await;
    }

    /// The configuration in force.
    fn config(&self) -> Config {
        self.server.snapshot.load().config.clone()
    }

    fn on_own_runtime<T>(&self, make: impl FnOnce() -> T) -> T {
        let _context = self.control.first().enter();
        make()
    }

    /// The environment variables that a reload reads.
    pub(crate) fn variables(&self) -> impl Iterator<Item = String> {
        self.server
            .snapshot
            .load()
            .config
            .variables_of_file()
            .into_iter()
            .chain(["SELVEDGE_ADMIN_TOKEN".into()])
    }

    pub(crate) fn reload(&self) -> Result<Changes, ConfigError> {
        (self.admin.reload)(true)
    }

    /// Runs `task` on our own runtime, whatever the caller's is.
    async fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        // The runtime lives as long as `self`, so the task is never cancelled.
        self.control
            .first()
            .spawn(task)
            .await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

impl std::fmt::Debug for Edge {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Edge").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

async fn tend(admin: Arc<Admin>, on_each_worker: impl Fn(fn())) {
    let mut peak = Peak::default();
    let mut sampled = Instant::now();
    loop {
        admin.clock.tick();
        let now = admin.clock.now();
        if sampled.elapsed() >= SAMPLING || SPANS[0].step_at(now + 2 * TICK) > now {
            sampled = Instant::now();
            admin.sample();
        }
        if peak.has_passed(&admin.store.budget) {
            on_each_worker(peak::give_back);
            peak::give_back();
        }
        let snapshot = admin.snapshot.load_full();
        snapshot.origins.tend(&snapshot.config, &admin.clock);
        admin.invalidator.start_due_repeats();
        tokio::time::sleep(TICK).await;
    }
}
