//! `selvedge ready`.

use super::client::Client;
use super::output::Failure;

/// Exit with 0 if the edge takes visitors, for a health check where there is no curl
#[derive(clap::Args)]
pub struct Ready {
    #[command(flatten)]
    client: Client,
}

impl Ready {
    pub(super) async fn run(self) -> Result<(), Failure> {
        self.client.show("/readyz", None, |_| "The edge is ready.".into()).await.map(drop)
    }
}
