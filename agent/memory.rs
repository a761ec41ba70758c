//! Keeps a long-running process's resident memory near what it uses.

/// Hands freed memory back to the kernel. glibc otherwise keeps the peak of each thread's heap.
pub fn release_free() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointers, and locks each heap that it trims.
    unsafe {
        libc::malloc_trim(0);
    }
}
