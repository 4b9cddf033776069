//! What the edge says of itself: figures, metrics, live requests and the status page.

pub mod cluster;
pub mod history;
pub mod metrics;
pub mod purges;
pub mod scope;
pub mod sizing;
pub mod slow;
pub mod stats;
pub mod status;
pub mod tail;
pub mod top;
pub mod troubles;
