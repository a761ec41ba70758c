//! Names a lock, or any other wait, from the kernel stack of the task that waited.

use super::pools::Stack;
use crate::probe::types::lock_type;
use crate::profile::{Resource, is_plumbing};

pub const LRU_DRAIN: &str = "LRU drain";

/// A lock's name, its type, and how the functions that take it begin.
const WELL_KNOWN: [(&str, &str, &[&str]); 14] = [
    (LRU_DRAIN, "mutex", &["lru_add_drain_all", "lru_cache_disable"]),
    (
        "directory lock",
        "rwsem",
        &[
            "open_last_lookups",
            "path_openat",
            "lookup_open",
            "iterate_dir",
            "do_unlinkat",
            "filename_",
            "lookup_slow",
            "walk_component",
            "do_rmdir",
            "lock_rename",
            "lock_two_",
            "start_dirop",
            "start_creating",
            "start_removing",
            "start_renaming",
            "vfs_rmdir",
        ],
    ),
    (
        "mmap_lock",
        "rwsem",
        &[
            "mmap_read_lock",
            "mmap_write_lock",
            "m_start",
            "show_smaps",
            "access_remote_vm",
            "vm_mmap_pgoff",
            "vm_munmap",
            "lock_mm_and_find_vma",
            "do_user_addr_fault",
            "pagemap_read",
        ],
    ),
    (
        "mount lock",
        "rwsem",
        &[
            "namespace_lock",
            "lock_mount",
            "do_lock_mount",
            "get_mountpoint",
            "path_umount",
            "do_umount",
            "path_mount",
            "do_loopback",
            "copy_mnt_ns",
            "put_mnt_ns",
            "drop_collected_mounts",
            "dissolve_on_fput",
            "open_detached_copy",
        ],
    ),
    (
        "rtnl_lock",
        "mutex",
        &[
            "rtnl_",
            "rtnetlink_",
            "dev_ioctl",
            "devinet_ioctl",
            "dev_ethtool",
            "netdev_run_todo",
            "register_netdev",
        ],
    ),
    ("cgroup_mutex", "mutex", &["cgroup_kn_lock_live", "cgroup_lock", "proc_cgroup_show"]),
    ("cgroup migration lock", "per-CPU rwsem", &["cgroup_"]),
    ("cgroup statistics lock", "spinlock", &["cgroup_rstat", "css_rstat"]),
    ("sysfs and cgroupfs lock", "rwsem", &["kernfs_"]),
    (
        "file write lock",
        "rwsem",
        &[
            "ext4_buffered_write",
            "ext4_file_write",
            "ext4_dio_write",
            "xfs_ilock",
            "shmem_file_write",
            "do_truncate",
        ],
    ),
    ("pipe lock", "mutex", &["pipe_", "anon_pipe_"]),
    (
        "page allocator lock",
        "spinlock",
        &["rmqueue", "free_pcppages_bulk", "free_one_page", "get_page_from_freelist"],
    ),
    ("LRU list lock", "spinlock", &["folio_lruvec_lock", "lruvec_lock", "shrink_inactive_list"]),
    ("run-queue lock", "spinlock", &["raw_spin_rq_lock", "task_rq_lock"]),
];

pub struct LockName {
    pub well_known: Option<&'static str>,
    /// Such as `directory lock (rwsem at open_last_lookups)`.
    pub detail: String,
}

fn bare(function: &str) -> &str {
    function.trim_start_matches('_')
}

fn call_site(stack: &Stack) -> Option<&str> {
    stack.kernel_functions().find(|function| !is_plumbing(function))
}

pub fn describe(kind: lock_type, stack: Option<&Stack>) -> LockName {
    let type_name = match kind {
        lock_type::LOCK_SPINLOCK => "spinlock",
        lock_type::LOCK_RWLOCK => "rwlock",
        lock_type::LOCK_MUTEX => "mutex",
        lock_type::LOCK_RT_MUTEX => "rt_mutex",
        lock_type::LOCK_RWSEM | lock_type::LOCK_OWN_MMAP => "rwsem",
        lock_type::LOCK_PERCPU_RWSEM => "per-CPU rwsem",
        _ => "semaphore",
    };
    let site = stack.and_then(call_site);
    let takes_it =
        |sites: &[&str]| site.is_some_and(|site| sites.iter().any(|it| bare(site).starts_with(it)));
    let by_site =
        WELL_KNOWN.iter().find(|(_, of_type, sites)| *of_type == type_name && takes_it(sites));
    let well_known = if kind == lock_type::LOCK_OWN_MMAP {
        Some("mmap_lock")
    } else {
        by_site.map(|found| found.0)
    };
    let technical = site.map_or(type_name.into(), |site| format!("{type_name} at {site}"));
    let detail = match well_known {
        Some(name) => format!("{name} ({technical})"),
        None => technical,
    };
    LockName { well_known, detail }
}

/// An uninterruptible wait is a lock's after all if it began before the recording did.
pub fn describe_blocked(stack: Option<&Stack>) -> (Resource, String) {
    // The kernel leaves the lock's own functions out of a sleeper's stack, so the call site must tell.
    match (describe(lock_type::LOCK_RWSEM, stack), stack.and_then(call_site)) {
        (LockName { well_known: Some(_), detail }, _) => (Resource::Lock, detail),
        (_, Some(site)) => (Resource::Other, format!("uninterruptible wait at {site}")),
        (_, None) => (Resource::Other, "uninterruptible wait".into()),
    }
}

/// Whether a CPU sample caught a task spinning on an rwsem whose owner runs.
pub fn is_spinning_on_rwsem(stack: &Stack) -> bool {
    let mut functions = stack.kernel_functions();
    match functions.next() {
        Some("rwsem_spin_on_owner" | "rwsem_optimistic_spin" | "rwsem_down_write_slowpath") => true,
        Some("osq_lock" | "osq_unlock") => functions.take(2).any(|it| it.starts_with("rwsem_")),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probe::ledger::Party;
    use crate::profile::{Frame, FrameKind};

    fn stack(root_first: &[&str]) -> Stack {
        let frames = root_first.iter().map(|name| Frame::new(name, FrameKind::Kernel)).collect();
        Stack {
            party: Party::NOBODY,
            process: "p".into(),
            path: None,
            frames,
            complete: true,
            hints: vec![],
        }
    }

    #[test]
    fn locks_are_named_by_type_and_call_site() {
        let name = |kind, frames: &[&str]| describe(kind, Some(&stack(frames))).detail;
        assert_eq!(
            name(
                lock_type::LOCK_RWSEM,
                &["open_last_lookups.isra.0", "down_write", "rwsem_down_write_slowpath"]
            ),
            "directory lock (rwsem at open_last_lookups)"
        );
        assert_eq!(
            name(lock_type::LOCK_MUTEX, &["__lru_add_drain_all", "__mutex_lock.constprop.0"]),
            "LRU drain (mutex at __lru_add_drain_all)"
        );
        assert_eq!(
            name(lock_type::LOCK_SPINLOCK, &["iterate_dir", "_raw_spin_lock"]),
            "spinlock at iterate_dir"
        );
        assert_eq!(describe(lock_type::LOCK_OWN_MMAP, None).detail, "mmap_lock (rwsem)");
    }
}
