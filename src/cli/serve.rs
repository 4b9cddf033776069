//! `selvedge serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use http::HeaderValue;
use tokio::signal::unix::{SignalKind, signal};

use super::diagnostics::Diagnostics;
use super::environment::{admin_token, default_file};
use super::output::Failure;
use crate::Edge;
use crate::config::{self, Config, OriginUrl, Overrides, values};

/// Run the edge
#[derive(clap::Args)]
#[command(after_help = "Examples:
  selvedge serve --origin http://127.0.0.1:3000
  selvedge serve --config /etc/selvedge/edge.toml

Flags beat variables, which beat the file. The admin token is `admin.token` or SELVEDGE_ADMIN_TOKEN.
SIGHUP reloads the file; SIGTERM drains and exits.")]
pub struct Serve {
    /// The configuration [default: ./edge.toml, unless an origin is given]
    #[arg(long, env = "SELVEDGE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server to cache, such as http://127.0.0.1:3000
    #[arg(long, env = "SELVEDGE_ORIGIN", value_name = "URL", hide_env_values = true)]
    origin: Option<String>,
    /// The Host to send to the origin [default: the visitor's]
    #[arg(long, env = "SELVEDGE_ORIGIN_HOST", value_name = "HOST", value_parser = config::origin_host)]
    origin_host: Option<HeaderValue>,
    /// Where visitors connect; may be repeated [default: 127.0.0.1:8080]
    #[arg(long, env = "SELVEDGE_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = values::address)]
    listen: Vec<SocketAddr>,
    /// Where visitors connect if neither --listen nor the file says
    #[arg(long, env = "SELVEDGE_DEFAULT_LISTEN", value_name = "ADDR", value_parser = values::address)]
    default_listen: Option<SocketAddr>,
    /// Where the admin API listens [default: 127.0.0.1:8081]
    #[arg(long, env = "SELVEDGE_ADMIN", value_name = "ADDR", value_parser = values::address)]
    admin: Option<SocketAddr>,
    /// Memory for the cache, such as 1GiB [default: 256MiB]
    #[arg(long, env = "SELVEDGE_MEMORY", value_name = "SIZE", value_parser = values::memory)]
    memory: Option<u64>,
}

impl Serve {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let config = self.configuration()?;
        let _diagnostics = Diagnostics::install()?;
        // Many systems start programs with room for only 1,024 sockets.
        rlimit::increase_nofile_limit(u64::MAX).ok();
        // Handled, a write past `ulimit -f` fails as on a full disk instead of ending the process.
        let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
        let [mut terminate, mut interrupt, mut hang_up] = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ];
        let sites = super::check::describe_sites(&config);
        let edge = Edge::start(config).await.map_err(|error| Failure::Failed(error.to_string()))?;
        sites.iter().for_each(|site| tracing::info!("{site}"));
        edge.addresses().iter().for_each(|address| tracing::info!("listening on http://{address}"));
        edge.tls_addresses().iter().for_each(|address| tracing::info!("listening on https://{address}"));
        edge.compat_addresses().iter().for_each(|address| tracing::info!("compat port on http://{address}"));
        tracing::info!("admin API on http://{}", edge.admin_address());
        loop {
            tokio::select! {
                _ = hang_up.recv() => drop(edge.reload()),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
            }
        }
        tracing::info!("shutting down; press Ctrl-C to stop at once");
        tokio::select! {
            () = edge.shutdown() => Ok(()),
            _ = interrupt.recv() => Err(Failure::Failed("interrupted while draining".into())),
        }
    }

    fn configuration(self) -> Result<Config, Failure> {
        // Parsed here rather than by clap, which would print a password in it.
        let origin = self.origin.as_deref().filter(|text| !text.is_empty()).map(OriginUrl::parse).transpose();
        let origin = origin.map_err(|error| Failure::Usage(format!("--origin: {error}")))?;
        let file = self.config.or_else(|| origin.is_none().then(default_file)?);
        if file.is_none() && origin.is_none() {
            let advice = "give --origin URL (or SELVEDGE_ORIGIN), or --config FILE, or put an edge.toml here";
            return Err(Failure::Usage(format!("there is no origin to serve; {advice}")));
        }
        let Self { origin_host, listen, default_listen, admin, memory, .. } = self;
        let overrides = Overrides {
            origin,
            origin_host,
            listen,
            default_listen,
            admin,
            memory,
            admin_token: admin_token(),
        };
        Ok(Config::assemble(file.as_deref(), overrides)?)
    }
}
