//! How many of the ledger's marks each site has, so that one site's purges cannot use up another's room.

use foldhash::HashMap;

/// A site's number among those that have purged.
pub type Owner = u32;

/// The owner of marks that were written without a site being named, as when the journal is read.
pub const NOBODY: Owner = 0;

pub struct Shares {
    owners: HashMap<String, Owner>,
    /// By owner.
    marks: Vec<usize>,
    per_site: usize,
}

impl Shares {
    pub fn new(per_site: usize) -> Self {
        Self { owners: HashMap::default(), marks: vec![0], per_site }
    }

    pub fn owner(&mut self, site: &str) -> Owner {
        if let Some(owner) = self.owners.get(site) {
            return *owner;
        }
        self.marks.push(0);
        *self.owners.entry(site.into()).or_insert(self.marks.len() as Owner - 1)
    }

    /// All sites together have twice one site's room. Past that, a site is still sure of an even part of it.
    pub fn has_room(&self, owner: Owner, more: usize, total: usize) -> bool {
        let own = self.marks[owner as usize] + more;
        own <= self.per_site
            && (total + more <= self.per_site.saturating_mul(2) || own <= self.per_site / self.owners.len())
    }

    pub fn add(&mut self, owner: Owner) {
        self.marks[owner as usize] += 1;
    }

    pub fn remove(&mut self, owner: Owner) {
        self.marks[owner as usize] -= 1;
    }
}
