//! The programs that play the incidents in `kprof demo`. Each makes the system calls of a real one.

mod compute;
mod files;
pub mod jobs;
mod leavings;
mod links;
mod logging;
mod memory;
mod mounts;
mod network;
mod services;
mod sharing;
mod storage;

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;

static OPERATIONS: AtomicU64 = AtomicU64::new(0);

/// An actor runs until it is killed. It prints a line once it is ready, and on SIGUSR1 how many
/// operations it has done.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Actor {
    Hog,
    ThreeHogs,
    EightHogs,
    Interpreter,
    InterpreterWithSsbd,
    BarrierUser,
    SlowBarrierUser,
    BarrierSender,
    Logger,
    FixedLogger,
    QueryServer,
    Uploader,
    Lister,
    PrivateLister,
    Stater,
    Flooder,
    PathSearcher,
    Committer,
    BulkWriter,
    RowReader,
    DirectWriter,
    CacheWriter,
    Syncer,
    Rereader,
    WarmReader,
    Burster,
    Supervisor,
    CacheHolder,
    JobRunner,
    CgroupMonitor,
    Mapper,
    SmapsReader,
    Mounter,
    TreeMounter,
    LinkToggler,
    VethChurner,
    UdpFlooder,
    RuleWriter,
    SlowRuleWriter,
    RequestServer,
    ThreadLeaker,
    Store,
    Shopper,
    Reporter,
    Gateway,
    ShapedGateway,
    Asker,
    LoneAsker,
    BulkSender,
    Caller,
    PortHoarder,
    RuleLoader,
    VolumeKeeper,
    OrderSaver,
    VolumeFiller,
    CallMonitor,
}

impl Actor {
    pub fn play(self, directory: &Path) -> Result<()> {
        // Or reports would take it for the profiler.
        rustix::thread::set_name(c"kprof-actor")?;
        // Before any thread starts: a process with threads cannot leave its mount namespace.
        if matches!(
            self,
            Actor::Mounter | Actor::TreeMounter | Actor::UdpFlooder | Actor::VolumeKeeper
        ) {
            mounts::leave_namespace().context("cannot make a mount namespace")?;
        } else if matches!(self, Actor::OrderSaver | Actor::VolumeFiller) {
            leavings::join_keeper(directory).context("cannot reach the volume")?;
        }
        let mut requests = Signals::new([SIGUSR1])?;
        std::thread::spawn(move || requests.forever().for_each(|_| report()));
        std::env::set_current_dir(directory)
            .with_context(|| format!("cannot enter {}", directory.display()))?;
        match self {
            Actor::Hog => compute::hog(1),
            Actor::ThreeHogs => compute::hog(3),
            Actor::EightHogs => compute::hog(8),
            Actor::Interpreter => compute::interpreter(),
            Actor::InterpreterWithSsbd => compute::interpreter_with_ssbd(),
            Actor::BarrierUser => compute::barrier_user(),
            Actor::SlowBarrierUser => compute::slow_barrier_user(),
            Actor::BarrierSender => compute::barrier_sender(),
            Actor::Logger => logging::logger(0),
            Actor::FixedLogger => logging::logger(2 << 20),
            Actor::QueryServer => logging::query_server(),
            Actor::Uploader => files::uploader(),
            Actor::Lister => files::lister(files::SPOOL),
            Actor::PrivateLister => files::lister("archive"),
            Actor::Stater => files::stater(),
            Actor::Flooder => files::flooder(),
            Actor::PathSearcher => files::path_searcher(),
            Actor::Committer => files::committer(),
            Actor::BulkWriter => files::bulk_writer(),
            Actor::RowReader => storage::row_reader(),
            Actor::DirectWriter => storage::direct_writer(),
            Actor::CacheWriter => storage::cache_writer(),
            Actor::Syncer => storage::syncer(),
            Actor::Rereader => memory::rereader(),
            Actor::WarmReader => memory::warm_reader(),
            Actor::Burster => memory::burster(),
            Actor::Supervisor => memory::supervisor(),
            Actor::CacheHolder => memory::cache_holder(),
            Actor::JobRunner => jobs::job_runner(),
            Actor::CgroupMonitor => jobs::cgroup_monitor(),
            Actor::Mapper => memory::mapper(),
            Actor::SmapsReader => memory::smaps_reader(),
            Actor::Mounter => mounts::mounter(0),
            Actor::TreeMounter => mounts::mounter(500),
            Actor::LinkToggler => network::link_toggler(),
            Actor::VethChurner => network::veth_churner(),
            Actor::UdpFlooder => network::udp_flooder(),
            Actor::RuleWriter => sharing::rule_writer(Duration::ZERO),
            Actor::SlowRuleWriter => sharing::rule_writer(Duration::from_millis(200)),
            Actor::RequestServer => sharing::request_server(),
            Actor::Store => services::store(),
            Actor::Shopper => services::shopper(),
            Actor::Reporter => services::reporter(),
            Actor::Gateway => links::gateway(false),
            Actor::ShapedGateway => links::gateway(true),
            Actor::Asker => links::asker(false),
            Actor::LoneAsker => links::asker(true),
            Actor::BulkSender => links::bulk_sender(),
            Actor::Caller => links::caller(),
            Actor::PortHoarder => links::port_hoarder(),
            Actor::RuleLoader => links::rule_loader(),
            Actor::VolumeKeeper => leavings::volume_keeper(),
            Actor::OrderSaver => leavings::order_saver(),
            Actor::VolumeFiller => leavings::volume_filler(),
            Actor::CallMonitor => leavings::call_monitor(),
            Actor::ThreadLeaker => sharing::thread_leaker(),
        }
        .with_context(|| format!("{self:?} failed"))
    }
}

fn report() {
    let _ = writeln!(io::stdout(), "{}", OPERATIONS.load(Ordering::Relaxed));
}

/// Says that the actor is ready, and repeats its operation until that fails.
fn repeat(operation: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
    report();
    keep_doing(operation)
}

/// The same on several threads, each with an operation of its own.
fn repeat_on<F>(threads: usize, prepare: impl Fn(usize) -> io::Result<F>) -> io::Result<()>
where
    F: FnMut(u64) -> io::Result<()> + Send + 'static,
{
    for thread in 1..threads {
        let operation = prepare(thread)?;
        std::thread::spawn(move || keep_doing(operation));
    }
    repeat(prepare(0)?)
}

fn keep_doing(mut operation: impl FnMut(u64) -> io::Result<()>) -> io::Result<()> {
    (0..).try_for_each(|round| {
        operation(round)?;
        OPERATIONS.fetch_add(1, Ordering::Relaxed);
        Ok(())
    })
}
