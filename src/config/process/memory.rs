//! `[cache]`, and the defaults for memory that follow from what the process may use.

use std::sync::LazyLock;

use bytesize::ByteSize;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::config::read::table::{Result, Table};
use crate::config::read::values;
use crate::config::{Overrides, Sites};

const MIB: u64 = 1 << 20;
const USUAL_MEMORY: u64 = 256 * MIB;
const LEAST_DEFAULT_MEMORY: u64 = 16 * MIB;
/// What the process takes beside 1.25 times `cache.memory`, with the least default for visitors.
const BESIDE_CACHE: u64 = 64 * MIB;
const FOR_HTTP3: u64 = 16 * MIB;

/// It is read once, so that a reload plans as the start did.
static USABLE: LazyLock<Option<Usable>> = LazyLock::new(Usable::of_this_process);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cache {
    pub memory: u64,
    pub eviction: Eviction,
    pub max_object: u64,
    /// For connections and requests, beside `memory`.
    pub visitor_memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Eviction {
    TinyLfu,
    Lru,
}

/// The memory that the process may use.
#[derive(Clone, Copy, Debug)]
enum Usable {
    /// Other programs, such as the origin, may need most of it.
    Machine(u64),
    Cgroup(u64),
}

/// The most memory that the edge expects to take, for an operator to read.
#[derive(serde::Serialize)]
pub struct MemoryPlan {
    pub total: u64,
    pub cache: u64,
    pub visitors: u64,
    #[serde(serialize_with = "usable_bytes")]
    usable: Option<Usable>,
}

impl Cache {
    pub fn read(mut table: Table<'_>, overrides: &Overrides, sites: &Sites) -> Result<Self> {
        let policies = [("tinylfu", Eviction::TinyLfu), ("lru", Eviction::Lru)];
        let stated_memory = overrides.memory.or(table.get("memory", values::memory)?);
        let eviction =
            table.get("eviction", |text| values::choice(text, &policies))?.unwrap_or(Eviction::TinyLfu);
        let max_object = table.get("max_object", values::size)?;
        let visitor_memory = table.get("visitor_memory", values::memory)?;
        table.finish()?;

        let shares: u64 = sites.all.iter().filter_map(|site| site.memory).sum();
        let usable = USABLE.filter(|_| stated_memory.is_none());
        // These two were chosen to fit in the usual size.
        let needs_usual_memory = max_object.is_some() || shares > 0;
        let fitted = usable.filter(|_| !needs_usual_memory).map(Usable::default_memory);
        let memory = stated_memory.or(fitted).unwrap_or(USUAL_MEMORY);
        let visitor_memory = visitor_memory.unwrap_or_else(|| {
            Self::usual_visitor_memory(memory) + usable.map_or(0, |usable| usable.spare_for_visitors(memory))
        });
        let max_object = max_object.unwrap_or((memory / 5).min(64 * MIB));

        if max_object > (memory / 2).min(1 << 30) {
            return Err(table.error("max_object", "can be at most half of `cache.memory`, and at most 1GiB"));
        }
        let unshared = sites.all.iter().any(|site| site.memory.is_none());
        if shares > memory || (shares == memory && unshared) {
            let shares = ByteSize::b(shares);
            return Err(
                table.error("memory", format_args!("must leave room beyond the sites' shares of {shares}"))
            );
        }
        Ok(Self { memory, eviction, max_object, visitor_memory })
    }

    /// What visitors get beside a `memory` that is stated.
    pub fn usual_visitor_memory(memory: u64) -> u64 {
        memory / 8 + 24 * MIB
    }

    pub fn plan(&self, has_http3: bool) -> MemoryPlan {
        let rise = self.visitor_memory.saturating_sub(Self::usual_visitor_memory(self.memory));
        MemoryPlan {
            total: usual_total(self.memory)
                .saturating_add(rise)
                .saturating_add(u64::from(has_http3) * FOR_HTTP3),
            cache: self.memory,
            visitors: self.visitor_memory,
            usable: *USABLE,
        }
    }
}

fn usual_total(memory: u64) -> u64 {
    memory.saturating_add(memory / 4 + BESIDE_CACHE)
}

impl Usable {
    fn of_this_process() -> Option<Self> {
        let mut system = System::new().ok()?;
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let machine = Some(system.total_memory()).filter(|bytes| *bytes > 0)?;
        let own = sysinfo::get_current_pid().ok()?;
        let nothing = ProcessRefreshKind::nothing().without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, nothing);
        let cgroup = system.process(own).and_then(sysinfo::Process::cgroup_limits);
        Some(match cgroup {
            Some(limits) if limits.total_memory < machine => Self::Cgroup(limits.total_memory),
            _ => Self::Machine(machine),
        })
    }

    fn bytes(self) -> u64 {
        let (Self::Machine(bytes) | Self::Cgroup(bytes)) = self;
        bytes
    }

    /// The usual size, or less if its plan would take more than seven eighths of what there is.
    fn default_memory(self) -> u64 {
        let fitting = (self.bytes() / 8 * 7).saturating_sub(BESIDE_CACHE) / 5 * 4;
        whole_mebibytes(fitting).clamp(LEAST_DEFAULT_MEMORY, USUAL_MEMORY)
    }

    /// A share of what the plan for a cache of `memory` leaves over.
    fn spare_for_visitors(self, memory: u64) -> u64 {
        let left = self.bytes().saturating_sub(usual_total(memory));
        whole_mebibytes(match self {
            Self::Machine(_) => left / 4,
            Self::Cgroup(_) => left / 2,
        })
    }
}

fn whole_mebibytes(bytes: u64) -> u64 {
    bytes / MIB * MIB
}

fn usable_bytes<S: serde::Serializer>(
    usable: &Option<Usable>,
    out: S,
) -> std::result::Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&usable.map(Usable::bytes), out)
}

impl MemoryPlan {
    pub fn fits(&self) -> bool {
        self.usable.is_none_or(|usable| self.total <= usable.bytes())
    }
}

impl std::fmt::Display for MemoryPlan {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [total, cache, visitors] = [self.total, self.cache, self.visitors].map(ByteSize::b);
        write!(out, "memory: up to {total}, with {cache} for the cache and {visitors} for visitors")?;
        match self.usable {
            Some(Usable::Machine(bytes)) => write!(out, "; the machine has {}", ByteSize::b(bytes))?,
            Some(Usable::Cgroup(bytes)) => write!(out, "; the cgroup allows {}", ByteSize::b(bytes))?,
            None => {}
        }
        if self.fits() { Ok(()) } else { write!(out, ", so lower `cache.memory` or `cache.visitor_memory`") }
    }
}

#[test]
fn the_defaults_fit_a_small_container_and_use_a_large_machine() {
    for (usable, memory_mib, visitors_mib) in [
        (Usable::Cgroup(128 * MIB), 38, 36),
        (Usable::Cgroup(256 * MIB), 128, 56),
        (Usable::Cgroup(512 * MIB), 256, 120),
        (Usable::Machine(1024 * MIB), 256, 216),
        (Usable::Cgroup(4096 * MIB), 256, 1912),
        (Usable::Machine(24_576 * MIB), 256, 6104),
    ] {
        let memory = usable.default_memory();
        let spare = usable.spare_for_visitors(memory);
        let visitors = Cache::usual_visitor_memory(memory) + spare;
        assert_eq!((memory / MIB, visitors / MIB), (memory_mib, visitors_mib), "{usable:?}");
        assert!(usual_total(memory) + spare < usable.bytes(), "{usable:?}");
    }
}
