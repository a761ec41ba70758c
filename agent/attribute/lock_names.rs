//! Names a lock, or the place of any other wait, from the kernel stack of the task that waited.

use crate::profile::{Lock, LockKind, LockName, is_plumbing};
use crate::raw::{LockType, Stack};

/// A lock's name, its kind, and how the functions that take it begin.
const WELL_KNOWN: [(LockName, LockKind, &[&str]); 18] = [
    (LockName::LruDrain, LockKind::Mutex, &["lru_add_drain_all", "lru_cache_disable"]),
    (
        LockName::Directory,
        LockKind::Rwsem,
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
        LockName::Mmap,
        LockKind::Rwsem,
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
        LockName::Mount,
        LockKind::Rwsem,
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
            "do_change_type",
        ],
    ),
    (
        LockName::Mount,
        LockKind::Spinlock,
        &[
            "lock_mount_hash",
            "mntput_no_expire",
            "vfs_create_mount",
            "clone_mnt",
            "copy_tree",
            "attach_recursive_mnt",
            "path_umount",
            "do_umount",
            "do_change_type",
            "drop_collected_mounts",
        ],
    ),
    (LockName::Rename, LockKind::Spinlock, &["d_move", "d_exchange"]),
    (
        LockName::Dentry,
        LockKind::Spinlock,
        &[
            "dput",
            "fast_dput",
            "d_alloc",
            "d_lookup",
            "legitimize_path",
            "try_to_unlazy",
            "fsnotify_set_children",
            "fsnotify_update_child",
        ],
    ),
    (
        LockName::GracePeriod,
        LockKind::Mutex,
        &["synchronize_rcu_expedited", "exp_funnel_lock", "rcu_barrier"],
    ),
    (
        LockName::Rtnl,
        LockKind::Mutex,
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
    (
        LockName::Cgroup,
        LockKind::Mutex,
        &["cgroup_kn_lock_live", "cgroup_lock", "proc_cgroup_show"],
    ),
    (LockName::CgroupMigration, LockKind::PerCpuRwsem, &["cgroup_"]),
    (LockName::CgroupStatistics, LockKind::Spinlock, &["cgroup_rstat", "css_rstat"]),
    (LockName::Kernfs, LockKind::Rwsem, &["kernfs_"]),
    (
        LockName::FileWrite,
        LockKind::Rwsem,
        &[
            "ext4_buffered_write",
            "ext4_file_write",
            "ext4_dio_write",
            "xfs_ilock",
            "shmem_file_write",
            "do_truncate",
        ],
    ),
    (LockName::Pipe, LockKind::Mutex, &["pipe_", "anon_pipe_"]),
    (
        LockName::PageAllocator,
        LockKind::Spinlock,
        &["rmqueue", "free_pcppages_bulk", "free_one_page", "get_page_from_freelist"],
    ),
    (
        LockName::LruList,
        LockKind::Spinlock,
        &["folio_lruvec_lock", "lruvec_lock", "shrink_inactive_list"],
    ),
    (LockName::RunQueue, LockKind::Spinlock, &["raw_spin_rq_lock", "task_rq_lock"]),
];

/// The innermost kernel function that says why.
pub fn call_site(stack: &Stack) -> Option<&str> {
    // A sample may land in whatever the spinning calls.
    let spinning = stack.kernel_functions().position(is_spinlock_slowpath).unwrap_or(0);
    stack.kernel_functions().skip(spinning).find(|function| !is_plumbing(function))
}

pub fn is_spinlock_slowpath(function: &str) -> bool {
    function.ends_with("queued_spin_lock_slowpath")
}

fn begins_with(function: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| function.trim_start_matches('_').starts_with(prefix))
}

/// Whether any of its kernel functions begins with one of these.
pub fn is_called_from(stack: &Stack, prefixes: &[&str]) -> bool {
    stack.kernel_functions().any(|function| begins_with(function, prefixes))
}

pub fn describe(lock: LockType, stack: Option<&Stack>) -> Lock {
    let site = stack.and_then(call_site);
    let (kind, name) = match lock {
        LockType::OwnMmap => (LockKind::Rwsem, Some(LockName::Mmap)),
        LockType::Any(kind) => {
            let takes_it = |sites| site.is_some_and(|site| begins_with(site, sites));
            // PREEMPT_RT builds every kind on an rt_mutex.
            let fits = |of_kind| of_kind == kind || kind == LockKind::RtMutex;
            let known =
                WELL_KNOWN.iter().find(|&&(_, of_kind, sites)| fits(of_kind) && takes_it(sites));
            (kind, known.map(|&(name, ..)| name))
        }
    };
    Lock {
        name,
        kind: Some(kind),
        site: site.map(Into::into),
        object: stack.and_then(|it| it.path.as_deref()).map(Into::into),
    }
}

/// Whether a CPU sample caught a task doing more than to take, await or release a lock.
pub fn is_at_work(stack: &Stack) -> bool {
    let mut functions = stack.kernel_functions();
    functions.clone().next().is_some_and(|leaf| !is_plumbing(leaf))
        && !functions.any(|it| it.ends_with("_lock_slowpath") || it.ends_with("_write_slowpath"))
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
    use crate::attribute::tests::kernel_stack;

    #[test]
    fn locks_are_named_by_type_and_call_site() {
        let name = |kind, frames: &[&str]| {
            describe(LockType::Any(kind), Some(&kernel_stack(frames))).to_string()
        };
        assert_eq!(
            name(
                LockKind::Rwsem,
                &["open_last_lookups.isra.0", "down_write", "rwsem_down_write_slowpath"]
            ),
            "directory lock (rwsem at open_last_lookups)"
        );
        assert_eq!(
            name(LockKind::Mutex, &["__lru_add_drain_all", "__mutex_lock.constprop.0"]),
            "LRU drain (mutex at __lru_add_drain_all)"
        );
        assert_eq!(
            name(LockKind::Spinlock, &["iterate_dir", "_raw_spin_lock"]),
            "spinlock at iterate_dir"
        );
        assert_eq!(
            name(LockKind::RtMutex, &["do_unlinkat", "rwbase_write_lock"]),
            "directory lock (rt_mutex at do_unlinkat)"
        );
        assert_eq!(describe(LockType::OwnMmap, None).to_string(), "mmap_lock (rwsem)");
    }
}
