//! Programs that only compute, and the one that interrupts them.

use std::hint::black_box;
use std::io;

use rustix::thread::{MembarrierCommand, membarrier};

use super::{repeat, repeat_on};
use crate::tax::{Machine, Setting};

#[inline(never)]
fn crunch_numbers(seed: u64) -> io::Result<()> {
    let step =
        |state: u64, _| black_box(state.wrapping_mul(6_364_136_223_846_793_005).rotate_left(7));
    black_box((0..20_000).fold(seed, step));
    Ok(())
}

pub fn hog(threads: usize) -> io::Result<()> {
    repeat_on(threads, |_| Ok(crunch_numbers))
}

pub fn interpreter() -> io::Result<()> {
    let mut machine = Machine::default();
    repeat(|_| {
        machine.run(10_000);
        Ok(())
    })
}

/// What a seccomp filter does to a process where the kernel's mode is `seccomp`.
pub fn interpreter_with_ssbd() -> io::Result<()> {
    Setting::Ssbd.apply().map_err(io::Error::other)?;
    interpreter()
}

/// Runtimes and RCU libraries register for barriers that any process on the host can set off.
pub fn barrier_user() -> io::Result<()> {
    membarrier(MembarrierCommand::RegisterGlobalExpedited)?;
    hog(1)
}

/// This kind of barrier waits until every CPU has passed through the scheduler.
pub fn slow_barrier_user() -> io::Result<()> {
    repeat(|round| crunch_numbers(round).and(Ok(membarrier(MembarrierCommand::Global)?)))
}

#[inline(never)]
fn publish_update(_round: u64) -> io::Result<()> {
    Ok(membarrier(MembarrierCommand::GlobalExpedited)?)
}

pub fn barrier_sender() -> io::Result<()> {
    repeat(publish_update)
}
