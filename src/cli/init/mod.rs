//! `selvedge init`.

mod application;
mod draft;
mod front_page;
mod report;
mod trial;

use std::fs::{File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;

use self::draft::Draft;
use super::environment::{DEFAULT_FILE, SERVICE_FILE, is_for_service, service_file, token_override};
use super::output::{Failure, rows, say};
use crate::config::{Config, Listen, OriginUrl, preset};

const NO_PRESET: &str = "none";

/// Write a first edge.toml for an origin, and say what will be cached
#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("the origin").required(true).args(["url", "origin"]),
    after_help = "Examples:
  selvedge init http://127.0.0.1:3000
  selvedge init http://127.0.0.1:3000 --host example.com --output /etc/selvedge/sites/example.toml

It asks the origin for its front page and for one style, script or image on it. It contacts no other server."
)]
pub struct Init {
    /// The server to cache, such as http://127.0.0.1:3000 or unix:/run/app.sock
    url: Option<String>,
    /// The same, as `serve` takes it
    #[arg(long, value_name = "URL")]
    origin: Option<String>,
    /// A name by which visitors reach the site; may be repeated [default: any]
    #[arg(long = "host", value_name = "NAME", value_delimiter = ',')]
    hosts: Vec<String>,
    /// The application. With this, the origin need not be running [default: what its front page shows]
    #[arg(long, value_name = "NAME", ignore_case = true, value_parser = PossibleValuesParser::new(preset::names().chain([NO_PRESET])))]
    preset: Option<String>,
    /// The file to write
    #[arg(long, short, visible_alias = "config", value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Init {
    pub(super) async fn run(self) -> Result<(), Failure> {
        let mut draft = self.draft()?;
        if !self.force && self.output.symlink_metadata().is_ok() {
            return Err(self.cannot_write(ErrorKind::AlreadyExists.into()));
        }
        let home = draft.home().map_err(|error| Failure::Usage(format!("--host: {error}")))?;
        let page = match front_page::fetch(&draft.origin, &home).await {
            Err(error) if self.preset.is_none() => return Err(cannot_fetch(&draft.origin, &error)),
            page => page,
        };
        let recognised = page.as_ref().ok().and_then(|page| page.application);
        if self.preset.is_none() {
            draft.preset = recognised.map(|found| found.application.preset.into());
        }
        draft.origin_host = page.as_ref().ok().and_then(|page| page.origin_host.clone());
        self.write(&draft).map_err(|error| self.cannot_write(error))?;
        say(format_args!("Wrote {} for {}.\n", self.output.display(), draft.origin));

        let mut findings = vec![("Preset", report::describe_preset(draft.preset.as_deref(), recognised))];
        match &page {
            Ok(page) => {
                findings.extend(report::remarks(page, &home).into_iter().map(|remark| ("Note", remark)));
                findings.extend(trial::what_is_cached(&draft, page).await);
            }
            Err(error) => findings
                .push(("Note", format!("The origin was not tried, since it gave no answer: {error}."))),
        }
        findings
            .push(("Private", "Nothing is stored from a request with a login or an unknown cookie.".into()));
        findings.extend(self.conflict(&draft).map(|conflict| ("Fix", conflict)));
        say(format_args!("{}\n\nNext:", rows(findings)));
        let url = page.map_or(home, |page| page.url);
        for (number, step) in (1..).zip(report::next_steps(&self.output, &url, &draft)) {
            say(format_args!("  {number}. {step}"));
        }
        Ok(())
    }

    /// From the arguments alone. A mistake in them is named before the origin is asked.
    fn draft(&self) -> Result<Draft, Failure> {
        // Parsed here rather than by clap, which would print a password in it.
        let typed = self.url.as_deref().or(self.origin.as_deref()).unwrap_or_default();
        // The file may be written to another folder, so a socket's path is made absolute.
        let origin = OriginUrl::of_origin(typed.trim(), &std::env::current_dir()?).map_err(Failure::Usage)?;
        let draft = Draft {
            origin,
            hosts: self.hosts.iter().map(|host| host.trim().to_owned()).collect(),
            origin_host: None,
            preset: self.preset.as_deref().map(str::to_ascii_lowercase).filter(|name| name != NO_PRESET),
            is_included: is_for_service(&self.output)
                && std::path::absolute(&self.output)? != Path::new(SERVICE_FILE),
        };
        Config::from_toml(&draft.site()).map_err(|error| {
            // Its line and key would be those of a file that nobody has seen.
            let error = error.to_string();
            Failure::Usage(error.split_once("`: ").map_or(&*error, |(_, cause)| cause).into())
        })?;
        Ok(draft)
    }

    fn write(&self, draft: &Draft) -> std::io::Result<()> {
        let mut options = File::options();
        let mut file =
            options.write(true).create(true).truncate(true).create_new(!self.force).open(&self.output)?;
        if is_for_service(&self.output) {
            // The service has a user of its own, whom root's umask may shut out. The file holds no secret.
            file.set_permissions(Permissions::from_mode(0o644))?;
        }
        file.write_all(draft.text().as_bytes())
    }

    /// What keeps a site's file from working together with the service's other files.
    fn conflict(&self, draft: &Draft) -> Option<String> {
        if !draft.is_included {
            return None;
        }
        match Config::assemble(Some(&service_file()?), token_override()) {
            Err(error) => {
                Some(format!("Together with the service's other files, this is not valid yet: {error}"))
            }
            Ok(config) => {
                let visitors = config.server.listen.iter().filter_map(Listen::tcp);
                let taken =
                    visitors.chain([config.admin.listen]).find(|own| draft.origin_has_port(own.port()))?;
                Some(format!(
                    "The edge and the origin both want port {}. Change `listen` in {SERVICE_FILE}.",
                    taken.port()
                ))
            }
        }
    }

    fn cannot_write(&self, error: std::io::Error) -> Failure {
        let file = self.output.display();
        Failure::Failed(match error.kind() {
            ErrorKind::AlreadyExists => {
                format!("{file} exists; choose another with --output, or replace it with --force")
            }
            _ => format!("cannot write {file}: {error}"),
        })
    }
}

fn cannot_fetch(origin: &OriginUrl, error: &std::io::Error) -> Failure {
    let advice = match error.kind() {
        ErrorKind::InvalidData if origin.https => "if it serves plain HTTP, write http://",
        _ => "start the origin",
    };
    Failure::Failed(format!(
        "cannot get the front page of {origin}: {error}; {advice}, or name its application with --preset (or `--preset none`)"
    ))
}
