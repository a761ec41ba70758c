//! A retention that is mistyped must not erase history before anyone can notice.

use tracing::warn;

use super::SECOND;
use super::database::{self, Database};
use crate::profile::total;
use crate::text::rough_duration;

const GRACE_NS: u64 = 86_400 * SECOND;
const RETENTION: &str = "retention_ns";
/// In time recorded.
const GRACE_UNTIL: &str = "grace_until";

/// Whether history past this age is to be kept for now. It starts a day of that when the setting has
/// changed so as to drop most of what is stored.
pub fn is_reprieved(database: &Database, age_ns: u64) -> database::Result<bool> {
    let (now_ns, age_ns) = (database.recorded_ns()?, age_ns.min(i64::MAX as u64));
    if database.note(RETENTION)? != Some(age_ns) {
        // The newest is this run's own.
        let stored_ns = total(database.roots()?.iter().rev().skip(1).map(|span| span.length_ns()));
        let is_drastic = stored_ns / 2 > age_ns;
        if is_drastic {
            warn!(
                "a retention of {} would erase most of the {} of history that are stored. They are kept \
                 for a day, within --max-disk; to keep them longer, restart with a longer --retention",
                rough_duration(age_ns),
                rough_duration(stored_ns)
            );
        }
        database
            .set_note(GRACE_UNTIL, if is_drastic { now_ns.saturating_add(GRACE_NS) } else { 0 })?;
        database.set_note(RETENTION, age_ns)?;
    }
    Ok(database.note(GRACE_UNTIL)?.is_some_and(|until| now_ns < until))
}
