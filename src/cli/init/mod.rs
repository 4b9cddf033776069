//! `selvedge init`.

mod application;
mod draft;
mod front_page;
mod trial;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use url::{Position, Url};

use self::application::Recognised;
use self::draft::Draft;
use self::front_page::FrontPage;
use super::environment::{DEFAULT_FILE, SERVICE_FILE};
use super::output::{Failure, rows, say};
use crate::config::{Config, OriginUrl, preset};

/// Where an edge with no `server.listen` takes visitors.
const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";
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
        // A mistake in the arguments is named before the origin is troubled.
        Config::from_toml(&draft.to_string()).map_err(|error| {
            let error = error.to_string();
            Failure::Usage(error.split_once("`: ").map_or(&*error, |(_, cause)| cause).into())
        })?;
        if !self.force && self.output.symlink_metadata().is_ok() {
            return Err(self.cannot_write(ErrorKind::AlreadyExists.into()));
        }

        let home = self.home()?;
        let page = match front_page::fetch(&draft.origin, &home).await {
            Err(error) if self.preset.is_none() => {
                return Err(Failure::Failed(format!(
                    "cannot get the front page of {}: {error}; start the origin, or name its application with --preset (or `--preset none`)",
                    draft.origin
                )));
            }
            page => page,
        };
        let mut report = vec![];
        let recognised = page.as_ref().ok().and_then(|page| page.application);
        if self.preset.is_none() {
            draft.preset = recognised.map(|found| found.application.preset.into());
        }
        report.push(("Preset", describe_preset(draft.preset.as_deref(), recognised)));
        match &page {
            Ok(page) => {
                draft.origin_host.clone_from(&page.origin_host);
                report.extend(remarks(page, &home).into_iter().map(|remark| ("Note", remark)));
                report.extend(trial::what_is_cached(&draft, page).await?);
            }
            Err(error) => {
                report.push(("Note", format!("The origin was not tried, since it gave no answer: {error}.")))
            }
        }
        report
            .push(("Private", "Nothing is stored from a request with a login or an unknown cookie.".into()));

        self.write(&draft).map_err(|error| self.cannot_write(error))?;
        say(format_args!(
            "Wrote {} for {}.\n\n{}\n\nNext:",
            self.output.display(),
            draft.origin,
            rows(report)
        ));
        let url = page.map_or(home, |page| page.url);
        for (number, step) in (1..).zip(next_steps(&self.output, &url, draft.preset.as_deref())) {
            say(format_args!("  {number}. {step}"));
        }
        Ok(())
    }

    fn draft(&self) -> Result<Draft, Failure> {
        // Parsed here rather than by clap, which would print a password in it.
        let typed = self.url.as_deref().or(self.origin.as_deref()).unwrap_or_default();
        // The file may be written to another folder, so a socket's path is made absolute.
        let origin = OriginUrl::of_origin(typed.trim(), &std::env::current_dir()?).map_err(Failure::Usage)?;
        let preset = self.preset.as_deref().map(str::to_ascii_lowercase).filter(|name| name != NO_PRESET);
        let hosts = self.hosts.iter().map(|host| host.trim().to_owned()).collect();
        Ok(Draft { origin, hosts, origin_host: None, preset })
    }

    /// The front page's URL, as a first visitor will ask for it.
    fn home(&self) -> Result<Url, Failure> {
        let host = self.hosts.first().map_or(DEFAULT_ADDRESS.into(), |host| host.trim().replace('*', "www"));
        Url::parse(&format!("http://{host}/")).map_err(|error| Failure::Usage(format!("--host: {error}")))
    }

    fn write(&self, draft: &Draft) -> std::io::Result<()> {
        let mut options = std::fs::File::options();
        options.write(true).create(true).truncate(true).create_new(!self.force);
        options.open(&self.output)?.write_all(draft.to_string().as_bytes())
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

fn describe_preset(preset: Option<&str>, recognised: Option<Recognised>) -> String {
    match (preset, recognised) {
        (None, None) => "None. The origin's own headers decide what is stored.".into(),
        (Some(preset), None) => format!("{preset}, as you said."),
        (preset, Some(Recognised { application, evidence })) if preset == Some(application.preset) => {
            format!("{}. The origin is {}, by {evidence}.", application.preset, application.name)
        }
        (preset, Some(Recognised { application, evidence })) => format!(
            "{}, as you said. But the origin seems to be {}, by {evidence}.",
            preset.unwrap_or("None"),
            application.name
        ),
    }
}

/// What the fetch has shown that its reader would not expect.
fn remarks(page: &FrontPage, home: &Url) -> Vec<String> {
    let mut remarks = vec![];
    if let Some(own_name) = &page.origin_host {
        let visitors_name = &home[Position::BeforeHost..Position::AfterPort];
        remarks.push(format!(
            "The origin does not serve the name {visitors_name}, so `origin_host` sends it {own_name}. If its links show that name, have it accept the other, and remove the key."
        ));
    }
    if page.url.origin() != home.origin() {
        remarks.push(format!(
            "The origin sends visitors to {}. If they will use another address, change it in the application's own settings.",
            &page.url[..Position::BeforePath]
        ));
    }
    if !page.status.is_success() {
        remarks.push(format!(
            "The front page answers {}. Is this the right origin, with the right --host?",
            page.status
        ));
    }
    remarks
}

fn next_steps(output: &Path, url: &Url, preset: Option<&str>) -> Vec<String> {
    let service_folder = Path::new(SERVICE_FILE).parent();
    let is_for_service = std::path::absolute(output)
        .is_ok_and(|file| service_folder.is_some_and(|folder| file.starts_with(folder)));
    let start = if is_for_service {
        "Put it in force: systemctl reload-or-restart selvedge".into()
    } else if output == Path::new(DEFAULT_FILE) {
        "Start the edge: selvedge serve".into()
    } else {
        format!("Start the edge: selvedge serve --config {}", shell_word(&output.to_string_lossy()))
    };

    let mut curl = format!(
        "curl -i {}",
        shell_word(&format!("http://{DEFAULT_ADDRESS}{}", &url[Position::BeforePath..Position::AfterQuery]))
    );
    let host = &url[Position::BeforeHost..Position::AfterPort];
    if host != DEFAULT_ADDRESS {
        curl += &format!(" -H {}", shell_word(&format!("Host: {host}")));
    }
    if url.scheme() == "https" {
        curl += " -H 'X-Forwarded-Proto: https'";
    }
    vec![
        start,
        format!("Ask twice, and read X-Cache: {curl}"),
        application::how_to_purge(preset).into(),
        "To serve the public, give the edge its ports and a certificate; see docs/getting-started.md.".into(),
    ]
}

/// The text as one word of a shell's command. An origin's redirect may have chosen it, and it is there to be pasted.
fn shell_word(text: &str) -> String {
    let text = text.replace(char::is_control, "?");
    if text.chars().all(|letter| letter.is_alphanumeric() || "/:._-".contains(letter)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
