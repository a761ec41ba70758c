//! The frames that are only the machinery of waiting and waking, and say nothing of why.

/// How the kernel's functions begin, without leading underscores.
const KERNEL_PREFIXES: &[&str] = &[
    "schedule",
    "io_schedule",
    "preempt_schedule",
    "cond_resched",
    "context_switch",
    "finish_task_switch",
    "switch_to",
    "mutex_",
    "rt_mutex",
    "rtnl_lock",
    "rtnl_unlock",
    "rwsem_",
    "osq_",
    "down",
    "up_read",
    "up_write",
    "percpu_down",
    "percpu_up",
    "percpu_rwsem",
    "raw_spin_lock",
    "raw_spin_trylock",
    "raw_spin_unlock",
    "raw_read_lock",
    "raw_write_lock",
    "queued_",
    "native_queued",
    "pv_queued",
    "pv_wait",
    "wait_for_",
    "wait_on_bit",
    "out_of_line_wait",
    "bit_wait",
    "trace_contention",
    "lockref_",
    "try_to_wake_up",
    "wake_up",
    "irqentry_",
    "exit_to_user_mode",
    "asm_",
    "sysvec_",
    "irq_exit",
    "syscall_exit",
    "syscall_trace",
    "do_syscall",
    "entry_SYSCALL",
    "x64_sys_call",
    "trace_syscall",
];

/// Whether a kernel function only waits, wakes, or enters and leaves the kernel.
pub fn is_plumbing(function: &str) -> bool {
    let bare = function.trim_start_matches('_');
    KERNEL_PREFIXES.iter().any(|prefix| bare.starts_with(prefix))
}
