//! Keeps a long-running process's resident memory near what it uses.

/// Call before any thread starts. glibc otherwise gives each thread a heap, and once it has seen a
/// large block freed, lets each heap keep up to 64 MiB that even `release_free` does not reach.
pub fn keep_small() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 1),
        // Each window reuses the last one's pages, which saves faulting them in again.
        (libc::M_MMAP_THRESHOLD, 8 << 20),
        (libc::M_TRIM_THRESHOLD, 32 << 20),
    ] {
        // SAFETY: mallopt takes no pointers, and no other thread is allocating.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Hands freed memory back to the kernel.
pub fn release_free() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointers, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}
