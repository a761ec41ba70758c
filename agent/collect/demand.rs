//! Decides when the programs that are too costly to leave on are attached.

use std::time::{Duration, Instant};

use super::memory::Signs;
use crate::probe::attached::Attached;
use crate::probe::catalog::{ALLOCATIONS, PAGE_CACHE};
use crate::probe::dentry_table::DentryGauge;
use crate::probe::types::{alarm, feature};
use crate::profile::Mode;
use crate::raw::{Entry, Event, Party};

/// Look-ups are timed in one slice out of this many.
const LOOKUP_TIMING_CYCLE: u32 = 5;
/// So many new negative dentries within a second make it worth finding out whose they are.
const DENTRY_GROWTH: u64 = 500;
/// How long a hook stays after its cause was last seen, since attaching patches kernel code.
const LINGER: Duration = Duration::from_secs(10);
/// Evicted pages may be wanted back long after the shortage.
const REFAULTS_FOLLOW: Duration = Duration::from_secs(30 * 60);
/// The dentry hook starts out attached, to catch a flood from the first moment.
const FIRST_LOOK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Demand {
    slices: u32,
    negative_dentries: Option<(Instant, u64)>,
    dentries_until: Option<Instant>,
    allocations_until: Option<Instant>,
    page_cache_until: Option<Instant>,
    next_lock_census: Option<Instant>,
}

impl Demand {
    pub fn answer(&mut self, alarms: u32, attached: &mut Attached) {
        let now = Instant::now();
        // A holder that no census finds keeps the alarm going.
        if alarms & alarm::ALARM_UNKNOWN_HOLDER.0 != 0 && self.next_lock_census <= Some(now) {
            super::tables::find_lock_holders(attached);
            self.next_lock_census = Some(now + 100 * now.elapsed());
        }
        if alarms & alarm::ALARM_SHARED_SHORTAGE.0 != 0 {
            self.allocations_until = Some(now + LINGER);
        }
        if alarms & alarm::ALARM_RECLAIM.0 != 0 {
            self.page_cache_until = Some(now + REFAULTS_FOLLOW);
        }
        self.watch_memory(attached);
    }

    fn watch_memory(&self, attached: &mut Attached) {
        let [reclaim, eviction] = ["reclaim", "eviction"].map(|it| attached.hooks_of(it).is_some());
        let now = Some(Instant::now());
        attached.set_programs(&[ALLOCATIONS], reclaim && self.allocations_until > now);
        attached.set_programs(&[PAGE_CACHE], (reclaim || eviction) && self.page_cache_until > now);
    }

    /// While negative dentries multiply, slab allocations are watched, or look-ups stop resting.
    pub fn watch_dentries(&mut self, attached: &mut Attached, gauge: &DentryGauge, may_rest: bool) {
        let Some(hooks) = attached.hooks_of("dentry") else { return };
        if hooks.mode != Mode::Tracepoint && !may_rest {
            return;
        }
        let (now, Some(table)) = (Instant::now(), gauge.read()) else { return };
        let until = self.dentries_until.get_or_insert(now + FIRST_LOOK);
        // Over a whole second, or any program that starts would pass for a flood.
        let (since, before) = *self.negative_dentries.get_or_insert((now, table.negative));
        let is_flood = table.negative.saturating_sub(before) >= DENTRY_GROWTH;
        if is_flood {
            // The longer it lasts, the longer the hook outlasts it.
            *until = ((*until).max(now + FIRST_LOOK) + FIRST_LOOK).min(now + LINGER);
        }
        if is_flood || now - since >= Duration::from_secs(1) {
            self.negative_dentries = Some((now, table.negative));
        }
        if hooks.mode == Mode::Tracepoint || now >= *until {
            attached.set_on_demand("dentry", now < *until);
        }
        attached.set_resting(&["dentry"], now >= *until);
    }

    /// Page allocations are watched while others feel a shortage, or someone heads for one.
    pub fn after_slice(&mut self, entries: &[Entry], signs: Signs) {
        let feels_kswapd =
            |entry: &Entry| matches!(entry.event, Event::RunQueue { behind: Party::Kswapd, .. });
        if signs.filling || entries.iter().any(feels_kswapd) {
            self.allocations_until = Some(Instant::now() + LINGER);
        }
        if signs.pages_are_evicted {
            self.page_cache_until = Some(Instant::now() + REFAULTS_FOLLOW);
        }
    }

    pub fn before_slice(&mut self, attached: &mut Attached) {
        self.watch_memory(attached);
        if attached.hooks_of("dentry").is_some_and(|hooks| hooks.mode != Mode::Tracepoint) {
            let is_due = self.slices.is_multiple_of(LOOKUP_TIMING_CYCLE)
                && !attached.resting().contains("dentry");
            let timing = attached.set_on_demand("dentry", is_due);
            attached.object.set_feature(feature::FEATURE_LOOKUP_TIMING, timing);
        }
        self.slices = self.slices.wrapping_add(1);
    }
}
