//! How full the host's dentry hash table is.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::profile::DentryTable;

/// The kernel gives the table one bucket for this many bytes of memory.
const BYTES_PER_BUCKET: u64 = 1 << 13;

pub struct DentryGauge {
    /// Kept open, since it is read ten times a second.
    state: Option<File>,
    buckets: u64,
    buckets_estimated: bool,
}

impl DentryGauge {
    pub fn new() -> Self {
        let command_line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        let known = number_after(&command_line, "dhash_entries=")
            .filter(|&entries| entries > 0)
            .or_else(|| number_after(&boot_messages(), "Dentry cache hash table entries: "));
        let memory = rustix::system::sysinfo();
        let buckets = known.unwrap_or(buckets_for(memory.totalram * u64::from(memory.mem_unit)));
        DentryGauge {
            state: File::open("/proc/sys/fs/dentry-state").ok(),
            buckets: buckets.next_power_of_two(),
            buckets_estimated: known.is_none(),
        }
    }

    pub fn read(&self) -> Option<DentryTable> {
        let mut line = [0; 128];
        let length = self.state.as_ref()?.read_at(&mut line, 0).ok()?;
        let state = str::from_utf8(&line[..length]).ok()?;
        let field = |index: usize| state.split_whitespace().nth(index)?.parse().ok();
        Some(DentryTable {
            dentries: field(0)?,
            negative: field(4)?,
            buckets: self.buckets,
            buckets_estimated: self.buckets_estimated,
        })
    }
}

/// Past 64 GiB, the table only doubles for each fourfold of memory.
fn buckets_for(memory_bytes: u64) -> u64 {
    let steps = std::iter::successors(Some(64u64 << 30), |size| size.checked_mul(4));
    (memory_bytes / BYTES_PER_BUCKET) >> steps.take_while(|&size| size < memory_bytes).count()
}

fn number_after(text: &str, label: &str) -> Option<u64> {
    let rest = text.split_once(label)?.1;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok().map(u64::from)
}

/// The kernel's log, which on a long-running host no longer reaches back to its boot.
fn boot_messages() -> String {
    const READ_ALL: i32 = 3;
    let mut log = vec![0u8; 1 << 20];
    // SAFETY: the kernel writes at most the stated length into the buffer.
    let length = unsafe { libc::klogctl(READ_ALL, log.as_mut_ptr().cast(), log.len() as i32) };
    String::from_utf8_lossy(&log[..length.max(0) as usize]).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_comes_from_the_boot_or_from_memory() {
        assert_eq!(number_after("quiet dhash_entries=1024 ro", "dhash_entries="), Some(1024));
        assert_eq!(number_after("dhash_entries=x", "dhash_entries="), None);
        assert_eq!(buckets_for(24 << 30).next_power_of_two(), 4 << 20);
        assert_eq!(buckets_for(250 << 30).next_power_of_two(), 16 << 20);
    }
}
