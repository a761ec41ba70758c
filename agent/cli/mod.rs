//! The command line: one file for each command.

mod access_args;
mod agent;
mod collect_args;
mod completions;
mod confirm;
mod demo;
mod diff;
mod doctor;
mod environment;
mod exit;
mod headroom;
mod history_args;
mod interrupt;
mod limits;
mod man;
mod output_args;
mod record;
mod recording;
mod report;
mod sink_args;
mod supervisor;
mod tax;
mod top;
mod view;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::text::printable;

/// Names which container slows which, through what kernel resource, and from which line of code.
#[derive(Parser)]
#[command(name = "kprof", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Reproduce an incident between real cgroups, and explain it
    Demo(demo::Args),
    /// Record the host, write a profile and print who slows whom
    Record(record::Args),
    /// Print or export a recorded profile
    Report(report::Args),
    /// Show what changed between two profiles
    Diff(diff::Args),
    /// Say which limits are too low or too high, by what workloads lost to them
    Limits(limits::Args),
    /// Explore a profile, or compare two, in a browser
    View(view::Args),
    /// Watch live who slows whom
    Top(top::Args),
    /// Test a suspect by pausing it for short spells, and measuring its victim
    Confirm(confirm::Args),
    /// Record all the time, keep a history, and serve it with metrics
    Agent(Box<agent::Args>),
    /// Show what this host lets kprof measure, and how to get more
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Print the manual page
    Man(man::Args),
    /// Measure what seccomp, speculation mitigations and container runtimes cost on this host
    Tax(tax::Args),
    #[command(hide = true)]
    DemoActor(demo::ActorArgs),
    #[command(hide = true)]
    ThawGuard(crate::confirm::GuardArgs),
    #[command(hide = true)]
    TaxWorker(crate::tax::WorkerArgs),
    #[command(hide = true)]
    StackHelper(crate::stack::HelperArgs),
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::DemoActor(args) => demo::run_actor(args),
        Command::Confirm(args) => confirm::run(args),
        Command::ThawGuard(args) => crate::confirm::run_guard(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Record(args) => record::run(args),
        Command::Report(args) => report::run(args),
        Command::Agent(args) => agent::run(*args),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
        Command::Tax(args) => tax::run(args),
        Command::TaxWorker(args) => crate::tax::run_worker(args),
        Command::StackHelper(args) => crate::stack::run_helper(args),
        Command::Diff(args) => diff::run(args),
        Command::Limits(args) => limits::run(args),
        Command::Top(args) => top::run(args),
        Command::View(args) => view::run(args),
    }
}

/// A mistake in the arguments that the parser cannot see. It exits with 2, not 1.
#[derive(Debug)]
pub struct UsageError(pub String);

impl std::fmt::Display for UsageError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

/// Runs the command given in the process's arguments.
pub fn run() -> ExitCode {
    let Err(error) = parse_and_dispatch() else { return ExitCode::SUCCESS };
    if let Some(&exit::Status(status)) = error.downcast_ref() {
        return ExitCode::from(status);
    }
    if exit::is_reader_gone(&error) {
        return ExitCode::SUCCESS;
    }
    note(&format!("kprof: {error:#}"));
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}

fn parse_and_dispatch() -> Result<()> {
    let mut parser = environment::with_booleans(Cli::command());
    let matches = parser.get_matches_mut();
    // A process that kprof starts would only repeat its parent's warnings.
    let command = matches.subcommand_name().and_then(|name| parser.find_subcommand(name));
    if !command.is_some_and(|it| it.is_hide_set()) && !supervisor::is_supervised() {
        let text = |it: std::ffi::OsString| it.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        for warning in environment::warnings(&parser, variables) {
            note(&format!("kprof: {warning}"));
        }
    }
    dispatch(Cli::from_arg_matches(&matches)?.command)
}

/// One line on stderr. Unlike `eprintln!`, it survives a closed stream and a hostile name.
fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}
