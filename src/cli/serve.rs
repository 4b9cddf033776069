//! `selvedge serve`.

use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::pin::pin;

use clap::builder::PossibleValuesParser;
use futures_util::FutureExt;
use futures_util::future::{Either, OptionFuture};
use http::HeaderValue;
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::diagnostics::Diagnostics;
use super::environment::{admin_token, default_file};
use super::output::Failure;
use super::watch::Watch;
use crate::admin::Changes;
use crate::config::{self, Config, Listen, OriginUrl, Overrides, preset, values};
use crate::edge::control::Control;
use crate::edge::ports::{Ports, Role};
use crate::edge::upgrade::{Predecessor, Service};
use crate::edge::{StartError, systemd};
use crate::net::descriptors;

/// Run the edge
#[derive(clap::Args)]
#[command(after_help = "Examples:
  selvedge serve --origin http://127.0.0.1:3000
  selvedge serve --root /var/www/site --php-fpm unix:/run/php/php-fpm.sock --preset wordpress
  selvedge serve --config /etc/selvedge/edge.toml

Flags beat variables, which beat the file. The admin token is `admin.token` or SELVEDGE_ADMIN_TOKEN.
SIGHUP reloads the file, as `selvedge reload` does; SIGUSR2 hands over to the binary now at this path; SIGTERM drains and exits.")]
pub struct Serve {
    /// The configuration [default: ./edge.toml, unless an origin or a root is given]
    #[arg(long, env = "SELVEDGE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server to cache, such as http://127.0.0.1:3000
    #[arg(long, env = "SELVEDGE_ORIGIN", value_name = "URL", hide_env_values = true)]
    origin: Option<String>,
    /// The Host to send to the origin [default: the visitor's]
    #[arg(long, env = "SELVEDGE_ORIGIN_HOST", value_name = "HOST", value_parser = config::origin_host)]
    origin_host: Option<HeaderValue>,
    /// A folder to serve, in place of an origin
    #[arg(long, env = "SELVEDGE_ROOT", value_name = "DIR", conflicts_with = "origin", value_parser = root)]
    root: Option<String>,
    /// What runs the root's PHP, such as unix:/run/php/php-fpm.sock or 127.0.0.1:9000
    #[arg(long, env = "SELVEDGE_PHP_FPM", value_name = "ADDRESS", requires = "root", value_parser = php_fpm)]
    php_fpm: Option<String>,
    /// Follow symbolic links that lead out of the root
    #[arg(long, requires = "root")]
    follow_symlinks: bool,
    /// The settings that an application needs
    #[arg(long, env = "SELVEDGE_PRESET", value_name = "NAME", ignore_case = true, value_parser = PossibleValuesParser::new(preset::names()))]
    preset: Option<String>,
    /// Where visitors connect; may be repeated [default: 127.0.0.1:8080]
    #[arg(long, env = "SELVEDGE_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = |text: &str| Listen::parse(text, Path::new("")))]
    listen: Vec<Listen>,
    /// Where visitors connect if neither --listen nor the file says
    #[arg(long, env = "SELVEDGE_DEFAULT_LISTEN", value_name = "ADDR", value_parser = values::address)]
    default_listen: Option<SocketAddr>,
    /// Where the admin API listens [default: 127.0.0.1:8081]
    #[arg(long, env = "SELVEDGE_ADMIN", value_name = "ADDR", value_parser = values::address)]
    admin: Option<SocketAddr>,
    /// Memory for the cache, such as 1GiB [default: 256MiB]
    #[arg(long, env = "SELVEDGE_MEMORY", value_name = "SIZE", value_parser = values::memory)]
    memory: Option<u64>,
    /// Reload when the file changes, or one that it names
    #[arg(long, env = "SELVEDGE_WATCH", value_parser = clap::builder::FalseyValueParser::new())]
    watch: bool,
}

impl Serve {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let activated = systemd::activated_ports()?;
        let predecessor = Predecessor::find()?;
        let (stopping, interrupted) = watch_for_stop()?;
        let [mut hang_up, mut upgrade] =
            [signal(SignalKind::hangup())?, signal(SignalKind::user_defined2())?];
        // Handled, a write past `ulimit -f` fails as on a full disk instead of ending the process.
        let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let _diagnostics = Diagnostics::install()?;
        // Many systems start programs with room for only 1,024 sockets.
        rlimit::increase_nofile_limit(u64::MAX).ok();
        // Before the edge says that it is ready, so that an order that comes at once is heard.
        let control = Control::open();
        let started = self.start(activated, predecessor.as_ref()).await;
        if let (Some(predecessor), Err(Failure::Failed(why) | Failure::Usage(why))) = (predecessor, &started)
        {
            predecessor.say_failed(why).await;
        }
        let (mut service, mut watch) = started?;
        let finishing = loop {
            let (is_upgrade, asked) = tokio::select! {
                biased;
                () = stopping.cancelled() => {
                    tracing::info!("shutting down; press Ctrl-C to stop at once");
                    break Either::Right(service.shut_down());
                }
                _ = hang_up.recv() => (false, None),
                Some(()) = OptionFuture::from(watch.as_mut().map(Watch::changed)) => (false, None),
                _ = upgrade.recv() => (true, None),
                (order, asker) = control.next() => (order.upgrade, Some((order, asker))),
            };
            let asked = asked.map(|(order, asker)| (order.old_variables(service.edge.variables()), asker));
            let tell = async |outcome| {
                if let Some((old_variables, asker)) = asked {
                    asker.tell(outcome, old_variables).await;
                }
            };
            if !is_upgrade {
                tell(service.edge.reload().map_err(|error| error.to_string())).await;
                continue;
            }
            match service.upgrade(&stopping).await.map_err(failed)? {
                ControlFlow::Continue((same, why)) => {
                    service = same;
                    tell(Err(why)).await;
                }
                ControlFlow::Break(retired) => {
                    tell(Ok(Changes::default())).await;
                    let pending = [
                        (Signal::HUP, hang_up.recv().now_or_never().is_some()),
                        (Signal::USR2, upgrade.recv().now_or_never().is_some()),
                        (Signal::TERM, stopping.is_cancelled()),
                    ];
                    pending
                        .into_iter()
                        .filter(|(_, came)| *came)
                        .for_each(|(signal, _)| retired.pass_on(signal));
                    break Either::Left(retired.finish(stopping.cancelled()));
                }
            }
        };
        let mut finishing = pin!(interrupted.run_until_cancelled(finishing));
        loop {
            tokio::select! {
                finished = &mut finishing => return finished.ok_or(Failure::Failed("interrupted while draining".into())),
                _ = hang_up.recv() => {}
                _ = upgrade.recv() => {}
                (_, asker) = control.next() => asker.tell(Err("this process only finishes its responses".into()), vec![]).await,
            }
            tracing::warn!(
                "process {} only finishes its responses, and ignores the signal",
                std::process::id()
            );
        }
    }

    async fn start(
        self,
        activated: Ports,
        predecessor: Option<&Predecessor>,
    ) -> Result<(Service, Option<Watch>), Failure> {
        let (config, watch) = self.configuration()?;
        let sites = super::check::describe_sites(&config);
        let plan = config.memory_plan();
        let most_connections = config.limits.connections;
        let service = Service::start(config, activated, predecessor).await.map_err(failed)?;
        sites.iter().for_each(|site| tracing::info!("{site}"));
        if plan.fits() {
            tracing::info!("{plan}");
        } else {
            tracing::warn!("{plan}");
        }
        match descriptors::plan().visitors() {
            most if most < most_connections => {
                tracing::info!("connections: up to {most}, by the limit on open files")
            }
            _ => tracing::info!("connections: up to {most_connections}"),
        }
        let ports = service.ports()?;
        for role in Role::SERVING {
            ports.places(role).iter().for_each(|place| tracing::info!("{}", role.describe(place)));
        }
        Ok((service, watch))
    }

    fn configuration(self) -> Result<(Config, Option<Watch>), Failure> {
        // Parsed here rather than by clap, which would print a password in it.
        let origin = self.origin.as_deref().filter(|text| !text.is_empty());
        let origin = origin.map(|text| OriginUrl::of_origin(text, Path::new(""))).transpose();
        let origin = origin.map_err(|error| Failure::Usage(format!("--origin: {error}")))?;
        let has_site = origin.is_some() || self.root.is_some();
        let file = self.config.or_else(|| (!has_site).then(default_file)?);
        if file.is_none() && !has_site {
            let advice = "give --origin URL (or SELVEDGE_ORIGIN), --root DIR or --config FILE, or put an edge.toml here";
            return Err(Failure::Usage(format!("there is no origin to serve; {advice}")));
        }
        if self.watch && file.is_none() {
            return Err(Failure::Usage("--watch has no file to watch; give --config FILE".into()));
        }
        let site_keys = [
            ("root", self.root),
            ("php_fpm", self.php_fpm),
            ("follow_symlinks", self.follow_symlinks.then(|| "true".into())),
            ("preset", self.preset),
        ];
        let Self { origin_host, listen, default_listen, admin, memory, watch, .. } = self;
        let overrides = Overrides {
            origin,
            origin_host,
            site_keys: site_keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            listen,
            default_listen,
            admin,
            memory,
            admin_token: admin_token(),
        };
        let watch = file.clone().filter(|_| watch).map(|file| Watch::new(file, overrides.clone()));
        let config = Config::assemble(file.as_deref(), overrides)?;
        // `check` refuses these. They do no harm, so they do not keep a site down.
        config.sites.rules_that_never_apply().into_iter().for_each(super::output::warn);
        super::check::warnings(&config).into_iter().for_each(super::output::warn);
        Ok((config, watch))
    }
}

fn root(text: &str) -> Result<String, String> {
    config::existing_folder(text, Path::new("")).map(|path| path.display().to_string())
}

/// A socket's path is made absolute, since in a file it would be relative to that.
fn php_fpm(text: &str) -> Result<String, String> {
    let folder = std::env::current_dir().unwrap_or_default();
    Ok(OriginUrl::of_php_fpm(text, &folder)?
        .socket
        .map_or(text.into(), |path| format!("unix:{}", path.display())))
}

fn failed(error: StartError) -> Failure {
    Failure::Failed(error.to_string())
}

/// The first is cancelled by SIGTERM or Ctrl-C, and the second by a Ctrl-C after that.
fn watch_for_stop() -> std::io::Result<(CancellationToken, CancellationToken)> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let tokens = (CancellationToken::new(), CancellationToken::new());
    let (stopping, interrupted) = tokens.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stopping.cancel();
        interrupt.recv().await;
        interrupted.cancel();
    });
    Ok(tokens)
}
