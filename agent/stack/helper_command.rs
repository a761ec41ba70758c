//! What a helper process runs.

use anyhow::Result;
use rustix::process::{Resource, Signal};

use super::process::helper::lower_limit;
use super::script::language::Language;
use super::script::poller;
use super::symbols::dwarf;

#[derive(clap::Args)]
pub struct HelperArgs {
    #[arg(long)]
    memory_bytes: u64,
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    Dwarf {
        #[arg(long)]
        follow_links: bool,
    },
    Poll {
        language: Language,
        pid: i32,
        hertz: u32,
    },
}

pub fn run_helper(args: HelperArgs) -> Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"kprof-helper")?;
    lower_limit(Resource::Core, 0)?;
    lower_limit(Resource::Data, args.memory_bytes)?;
    match args.task {
        Task::Dwarf { follow_links } => dwarf::serve(follow_links),
        Task::Poll { language, pid, hertz } => poller::serve(language, pid, hertz),
    }
}
