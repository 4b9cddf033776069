//! What `init` says of its findings, and of what to do next.

use std::path::Path;

use url::{Position, Url};

use super::application::{self, Recognised};
use super::draft::Draft;
use super::front_page::FrontPage;
use crate::cli::environment::{DEFAULT_FILE, is_for_service};

pub fn describe_preset(preset: Option<&str>, recognised: Option<Recognised>) -> String {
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
pub fn remarks(page: &FrontPage, home: &Url) -> Vec<String> {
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

pub fn next_steps(output: &Path, url: &Url, draft: &Draft) -> Vec<String> {
    let start = if is_for_service(output) {
        "Put it in force: systemctl reload-or-restart selvedge".into()
    } else if output == Path::new(DEFAULT_FILE) {
        "Start the edge: selvedge serve".into()
    } else {
        format!("Start the edge: selvedge serve --config {}", shell_word(&output.to_string_lossy()))
    };

    let address = draft.address();
    let target = &url[Position::BeforePath..Position::AfterQuery];
    let mut curl = format!("curl -i {}", shell_word(&format!("http://{address}{target}")));
    let host = &url[Position::BeforeHost..Position::AfterPort];
    if host != address {
        curl += &format!(" -H {}", shell_word(&format!("Host: {host}")));
    }
    if url.scheme() == "https" {
        curl += " -H 'X-Forwarded-Proto: https'";
    }
    vec![
        start,
        format!("Ask twice, and read X-Cache: {curl}"),
        application::how_to_purge(draft.preset.as_deref()).into(),
        "To serve the public, give the edge its ports and a certificate; see docs/installing.md.".into(),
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
