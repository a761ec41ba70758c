//! The built-in loads. Each stresses one thing that a mitigation or a sandbox can make dearer.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, waitpid};

use super::ratio::median;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Load {
    /// 1,000 dependent multiplications in registers
    Arithmetic,
    /// 1,000 instructions of a small stack machine
    Interpreter,
    /// One getppid
    Syscall,
    /// 512 bytes written to a pipe and read back
    Pipe,
    /// 4 KiB written to a cached file and read back
    File,
    /// A process forked and reaped
    Fork,
    /// /bin/true run to its end
    Exec,
}

impl Load {
    pub fn name(self) -> String {
        clap::ValueEnum::to_possible_value(&self)
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }

    /// Nanoseconds for one operation.
    pub fn time(self, budget: Duration) -> io::Result<f64> {
        let mut block = [1; 4096];
        match self {
            Load::Arithmetic => repeat(budget, || {
                let step = |x: u64, _| (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                black_box((0..1000).fold(black_box(1), step));
                Ok(())
            }),
            Load::Interpreter => {
                let mut machine = Machine::default();
                repeat(budget, || {
                    machine.run(1000);
                    Ok(())
                })
            }
            Load::Syscall => repeat(budget, || {
                black_box(rustix::process::getppid());
                Ok(())
            }),
            Load::Pipe => {
                let (mut reader, mut writer) = io::pipe()?;
                repeat(budget, || {
                    writer.write_all(&block[..512])?;
                    reader.read_exact(&mut block[..512])
                })
            }
            Load::File => {
                let file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile())?;
                repeat(budget, || {
                    file.write_all_at(&block, 0)?;
                    file.read_exact_at(&mut block, 0)
                })
            }
            Load::Fork => repeat(budget, fork_and_reap),
            Load::Exec => repeat(budget, || Command::new("/bin/true").status().map(drop)),
        }
    }
}

/// The median over short batches, which a preemption now and then does not move.
fn repeat(budget: Duration, mut operation: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    // In a sandbox, reading the clock can be a slow system call. It must be a small part of a batch.
    let readings = [(); 9].map(|()| Instant::now().elapsed().as_secs_f64());
    let shortest = Duration::from_secs_f64((200.0 * median(&readings)).clamp(0.0005, 0.05));
    let started = Instant::now();
    let (mut batch, mut timings) = (1u32, Vec::new());
    while timings.len() < 3 || started.elapsed() < budget {
        let batch_started = Instant::now();
        (0..batch).try_for_each(|_| operation())?;
        match batch_started.elapsed() {
            elapsed if elapsed < shortest => {
                batch = batch.saturating_mul(2);
                timings.clear();
            }
            elapsed => timings.push(elapsed.as_nanos() as f64 / f64::from(batch)),
        }
    }
    Ok(median(&timings))
}

fn fork_and_reap() -> io::Result<()> {
    // SAFETY: the child does nothing but exit.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: _exit takes no pointers, and runs none of the parent's exit handlers.
        0 => unsafe { libc::_exit(0) },
        child => Ok(waitpid(Pid::from_raw(child), WaitOptions::empty()).map(drop)?),
    }
}

/// Like a real interpreter, it dispatches through indirect calls, which STIBP slows, and loads
/// what it has just stored, which SSBD slows.
#[derive(Default)]
pub struct Machine {
    stack: [u64; 16],
    top: usize,
    variables: [u64; 4],
}

type Instruction = (fn(&mut Machine, usize), usize);

impl Machine {
    const PROGRAM: [Instruction; 10] = [
        (Self::load, 0),
        (Self::constant, 1),
        (Self::add, 0),
        (Self::store, 0),
        (Self::load, 1),
        (Self::load, 0),
        (Self::add, 0),
        (Self::store, 1),
        (Self::load, 1),
        (Self::store, 2),
    ];

    pub fn run(&mut self, instructions: usize) {
        for (execute, operand) in black_box(&Self::PROGRAM).iter().cycle().take(instructions) {
            execute(self, *operand);
        }
    }

    fn push(&mut self, value: u64) {
        self.stack[self.top % 16] = value;
        self.top += 1;
    }

    fn pop(&mut self) -> u64 {
        self.top -= 1;
        self.stack[self.top % 16]
    }

    fn constant(&mut self, value: usize) {
        self.push(value as u64);
    }

    fn load(&mut self, variable: usize) {
        self.push(self.variables[variable]);
    }

    fn store(&mut self, variable: usize) {
        self.variables[variable] = self.pop();
    }

    fn add(&mut self, _: usize) {
        let sum = self.pop().wrapping_add(self.pop());
        self.push(sum);
    }
}
