//! `selvedge check`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::environment::{DEFAULT_FILE, default_file, service_file, token_override};
use super::output::{Failure, say, warn};
use super::php_check;
use super::print::hide_secrets;
use crate::config::tls::{covers, names_in};
use crate::config::{Config, ConfigError};

/// Check a configuration, with its certificates and secrets, without starting
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  selvedge check /etc/selvedge/edge.toml\n  selvedge check --print\n  selvedge check draft.toml --against /etc/selvedge/edge.toml"
)]
pub struct Check {
    /// The file to check [default: ./edge.toml, or else /etc/selvedge/edge.toml]
    file: Option<PathBuf>,
    /// The same, as the other commands take it
    #[arg(long, env = "SELVEDGE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The file that is in force now, to learn which stored copies the change would empty
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Print the configuration in force, with presets and includes expanded and secrets hidden
    #[arg(long, conflicts_with = "against")]
    print: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(super) fn run(self) -> Result<(), Failure> {
        let file = self
            .file
            .or(self.config)
            .or_else(default_file)
            .or_else(service_file)
            .unwrap_or_else(|| DEFAULT_FILE.into());
        let read = |file| Config::assemble(Some(file), token_override());
        let checked = read(&file).and_then(|mut config| {
            let idle = config.sites.rules_that_never_apply();
            if !idle.is_empty() {
                return Err(ConfigError(idle.join("\n")));
            }
            let Some(earlier) = self.against.as_deref().map(read).transpose()? else {
                return Ok((config, None));
            };
            config.inherit(&earlier.lineage());
            let emptied = config.emptied_since(&earlier);
            Ok((config, Some(emptied)))
        });
        checked.iter().flat_map(|(config, _)| warnings(config)).for_each(warn);
        if self.print && checked.is_ok() {
            let mut settings = Config::expanded(&file)?;
            hide_secrets(&mut settings);
            say(if self.json { format!("{:#}", serde_json::json!(settings)) } else { settings.to_string() });
            return Ok(());
        }
        match (&checked, self.json) {
            (Ok((config, emptied)), true) => say(
                serde_json::json!({ "valid": true, "sites": describe_sites(config), "emptied": emptied, "memory": config.memory_plan() }),
            ),
            (Err(error), true) => say(serde_json::json!({ "valid": false, "error": error.to_string() })),
            (Ok((config, emptied)), false) => {
                say(format_args!("{} is valid\n{}", file.display(), describe_sites(config).join("\n")));
                say(config.memory_plan());
                match emptied.as_deref() {
                    None => {}
                    Some([]) => say("The change keeps every stored copy."),
                    Some(parts) => say(format_args!("The change empties {}.", parts.join("; "))),
                }
            }
            (Err(_), false) => {}
        }
        Ok(checked.map(drop)?)
    }
}

/// What is allowed, but will not work as it stands.
pub fn warnings(config: &Config) -> Vec<String> {
    let mut warnings = Vec::from_iter(php_check::problems(config));
    if !config.tls.listen.is_empty() && config.tls.certs.is_empty() && config.tls.acme.is_none() {
        warnings.push("HTTPS has no certificate yet, so every handshake fails; give a site a `cert`, or set `tls.certs` or `tls.acme`".into());
    }
    warnings.extend(hosts_without_certificate(config));
    let sockets: BTreeSet<_> = config
        .sites
        .routes
        .iter()
        .flat_map(|route| &route.upstream.origins)
        .filter(|origin| origin.is_web_server())
        .filter_map(|origin| origin.socket.as_ref())
        .collect();
    for socket in sockets.into_iter().filter(|path| path.to_string_lossy().contains("-fpm")) {
        warnings.push(format!(
            r#"{0} looks like php-fpm's socket, which speaks no HTTP; write php_fpm = "unix:{0}" and a `root` in place of `origins`"#,
            socket.display()
        ));
    }
    warnings
}

/// A site that has a `cert` is meant for HTTPS on all of its hosts.
fn hosts_without_certificate(config: &Config) -> Vec<String> {
    if config.tls.acme.is_some() {
        return vec![];
    }
    let shared = config.tls.certs.iter().filter(|files| files.owner.is_none());
    let shared: Vec<_> = shared.flat_map(|files| names_in(&files.loaded)).collect();
    let mut warnings = vec![];
    for site in &config.sites.all {
        let Some(own) = &site.cert else { continue };
        let names = names_in(&own.loaded);
        for host in site.hosts.iter().filter(|host| !covers(&names, host) && !covers(&shared, host)) {
            warnings.push(format!(
                "{} is not for {host}, so HTTPS fails for that name; add it to the certificate",
                own.cert.display()
            ));
        }
    }
    warnings
}

pub fn describe_sites(config: &Config) -> Vec<String> {
    let describe = |site: &crate::config::Site| {
        let routes: Vec<_> = config.sites.routes.iter().filter(|route| route.site_id == site.id).collect();
        let origins = routes.last().into_iter().flat_map(|route| &route.upstream.origins);
        let origins = origins.map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let hosts = if site.hosts.is_empty() { "any host".into() } else { site.hosts.join(", ") };
        let rules = match site.rule_count {
            0 => String::new(),
            1 => " (1 rule)".into(),
            count => format!(" ({count} rules)"),
        };
        format!(
            "site {}: {hosts} -> {}{rules}",
            site.name,
            if origins.is_empty() { "the edge's own answer" } else { &origins }
        )
    };
    config.sites.all.iter().map(describe).collect()
}
