//! Keeps the names of the cookies that origins have set across restarts, and alike on the nodes of a cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::admin::Admin;
use crate::cluster::messages::encode;
use crate::cluster::{Cluster, peer};
use crate::origin::{CookieNameBits, Origins};
use crate::store::disk::Disk;

const POLL: Duration = Duration::from_millis(100);
/// The other nodes are also told this often, in case one did not hear.
const REPEAT: Duration = Duration::from_secs(30);

/// A missing or damaged file only means that the names are learned again.
pub fn load(disk: &Disk, origins: &Origins) {
    origins.inherit_cookie_names(&serde_json::from_slice(&disk.cookie_names()).unwrap_or_default());
}

/// It blocks.
pub fn save(admin: &Admin) {
    let Some(disk) = &admin.store.disk else { return };
    let bits = admin.snapshot.load().origins.cookie_name_bits();
    if !bits.is_empty() {
        disk.keep_cookie_names(&encode(&bits));
    }
}

pub async fn keep_saved(admin: Arc<Admin>) {
    let mut saved = version(&admin);
    loop {
        tokio::time::sleep(POLL).await;
        let current = version(&admin);
        if std::mem::replace(&mut saved, current) != current {
            let admin = admin.clone();
            tokio::task::spawn_blocking(move || save(&admin)).await.ok();
        }
    }
}

pub async fn keep_shared(admin: Arc<Admin>, cluster: Arc<Cluster>) {
    let mut told = (0, vec![]);
    let mut told_at = Instant::now();
    loop {
        tokio::time::sleep(POLL).await;
        let members = cluster.members.load_full();
        let others = || members.all.iter().filter(|member| !cluster.is_self(member));
        let current = (version(&admin), others().map(|member| member.card.instance).collect());
        if current == told && told_at.elapsed() < REPEAT {
            continue;
        }
        (told, told_at) = (current, Instant::now());
        let bits = admin.snapshot.load().origins.cookie_name_bits();
        let learned = bits.into_iter().filter(|(_, positions)| !positions.is_empty());
        let messages: Vec<_> = learned.map(|site| encode(&CookieNameBits::from([site]))).collect();
        for peer in others().filter_map(|member| member.peer.clone()) {
            let messages = messages.clone();
            // A node that hangs must not keep the others waiting.
            tokio::spawn(async move {
                join_all(messages.into_iter().map(|message| peer.call(peer::COOKIE_NAMES, message))).await;
            });
        }
    }
}

fn version(admin: &Admin) -> u64 {
    admin.snapshot.load().origins.cookie_names_by_site().map(|(_, names)| names.version()).sum()
}
