//! `kprof man`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::atomic_file;

#[derive(clap::Args)]
pub struct Args {
    /// Write kprof.1 and a page for each command here, not kprof.1 to stdout
    #[arg(long, env = "KPROF_DIRECTORY", value_name = "DIR")]
    directory: Option<PathBuf>,
}

/// For each page, what each example does and its command.
const EXAMPLES: [(&str, &str, &str); 19] = [
    ("kprof", "See it explain an incident of its own making", "sudo kprof demo"),
    ("kprof", "Find who slows a container", "sudo kprof record --container web -d 10s"),
    ("kprof-demo", "Reproduce a CPU quota's throttling", "sudo kprof demo quota"),
    ("kprof-record", "Find who slows a pod", "sudo kprof record --pod shop/web-0 -d 10s"),
    (
        "kprof-record",
        "Fail a load test on contention",
        "sudo kprof record --fail-on warning --propagate-exit -- ./load-test",
    ),
    ("kprof-record", "Record another host", "ssh node sudo kprof record -d 10s -o - >node.kprof"),
    (
        "kprof-report",
        "Read the last hour from this host's agent",
        "sudo kprof report --agent --since 1h",
    ),
    (
        "kprof-report",
        "Draw a culprit's stacks, with their lines",
        "kprof report profile.kprof --view cause --lines -o cause.svg",
    ),
    ("kprof-diff", "See what a fix changed", "kprof diff before.kprof after.kprof"),
    ("kprof-limits", "Judge every limit by the last day", "sudo kprof limits --agent"),
    ("kprof-view", "Open a profile in a browser", "kprof view profile.kprof"),
    ("kprof-top", "Watch one service", "sudo kprof top --cgroup /system.slice/postgresql.service"),
    (
        "kprof-confirm",
        "Test a suspect before evicting it",
        "sudo kprof confirm batch/report-7 --victim shop/web-0",
    ),
    ("kprof-agent", "Keep two weeks of history", "sudo kprof agent --retention 2w"),
    ("kprof-doctor", "See which probes work here", "sudo kprof doctor"),
    (
        "kprof-completions",
        "Complete commands in bash",
        "kprof completions bash >~/.local/share/bash-completion/completions/kprof",
    ),
    ("kprof-man", "Read the manual", "kprof man | man -l -"),
    ("kprof-man", "Install every page", "sudo kprof man --directory /usr/local/share/man/man1"),
    ("kprof-tax", "Measure what mitigations cost here", "sudo kprof tax"),
];

const STATUSES: [(&str, &str); 4] = [
    ("0", "Success."),
    ("1", "A failure, with its cause on stderr."),
    ("2", "Wrong usage."),
    (
        "3",
        "With --fail-on: there is such a finding. With record --propagate-exit, a failed command's own status goes first.",
    ),
];

pub fn run(args: Args) -> Result<()> {
    let mut command = super::Cli::command().disable_help_subcommand(true);
    command.build();
    let Some(directory) = args.directory else {
        return render(&command, &mut std::io::stdout().lock());
    };
    std::fs::create_dir_all(&directory).with_context(|| {
        format!("cannot write to {} (choose another directory)", directory.display())
    })?;
    for page in command.get_subcommands().filter(|it| !it.is_hide_set()).chain([&command]) {
        atomic_file::write_public(&directory.join(Man::new(page.clone()).get_filename()), |out| {
            render(page, out)
        })?;
    }
    Ok(())
}

fn render(command: &clap::Command, out: &mut dyn Write) -> Result<()> {
    Man::new(command.clone()).render(out)?;
    let (mut rest, name) = (Roff::new(), command.get_display_name().unwrap_or(command.get_name()));
    rest.control("SH", ["EXAMPLES"]);
    for (_, purpose, line) in EXAMPLES.iter().filter(|(page, ..)| *page == name) {
        rest.control("TP", []).text([roman(format!("{purpose}:"))]).text([bold(*line)]);
    }
    rest.control("SH", ["EXIT STATUS"]);
    let can_find = name == "kprof" || command.get_arguments().any(|it| it.get_id() == "fail_on");
    for (status, meaning) in &STATUSES[..3 + usize::from(can_find)] {
        rest.control("TP", []).text([bold(*status)]).text([roman(*meaning)]);
    }
    Ok(rest.to_writer(out)?)
}
