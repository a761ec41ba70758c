//! The options that `report` and `diff` share.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::exit::{self, FailOn};
use super::{UsageError, note};
use crate::atomic_file;
use crate::export::{self, Format, Selection, named};
use crate::profile::{Profile, Resource, Table, View};

#[derive(clap::Args)]
pub struct OutputArgs {
    /// What to write [default: what the output file's name suggests, else text]
    #[arg(long, env = "KPROF_FORMAT", ignore_case = true)]
    format: Option<Format>,
    /// Which stacks: cpu, wait (victims'), cause (culprits'), via (daemons'), fadvise, dentry, denied, growth or a counter's name
    #[arg(long, env = "KPROF_VIEW", default_value = "cpu")]
    view: String,
    /// Keep only this cgroup and its descendants: a path, a name in the report, a pod, a container or a PID
    #[arg(long, env = "KPROF_CGROUP", value_name = "WORKLOAD", visible_aliases = ["pod", "container", "pid"])]
    cgroup: Option<String>,
    /// Leave its descendants out
    #[arg(long, requires = "cgroup")]
    own: bool,
    /// Keep only what this workload lost
    #[arg(long, value_name = "WORKLOAD")]
    victim: Vec<String>,
    /// Keep only what was lost to this workload, or with ? to an unknown one
    #[arg(long, value_name = "WORKLOAD")]
    culprit: Option<String>,
    /// Keep only the losses on this resource, such as lock or disk
    #[arg(long, value_parser = named::<Resource>)]
    resource: Option<Resource>,
    /// Keep only the denials of this table, such as memory or pids
    #[arg(long, value_parser = named::<Table>, conflicts_with = "resource")]
    table: Option<Table>,
    /// In a text report, add the lesser findings, the ledger, the workloads and the top functions
    #[arg(long, env = "KPROF_FULL")]
    full: bool,
    /// In an SVG, put the innermost functions at the root
    #[arg(long)]
    invert: bool,
    /// In folded and SVG output, add each frame's file and line to its name
    #[arg(long, env = "KPROF_LINES")]
    lines: bool,
    #[command(flatten)]
    pub fail_on: FailOn,
    /// Write to this file, not to stdout
    #[arg(short, long, env = "KPROF_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    pub fn selection(&self) -> Selection {
        let &OutputArgs { own, resource, table, invert, full, .. } = self;
        let (cgroup, victims, culprit) =
            (self.cgroup.clone(), self.victim.clone(), self.culprit.clone());
        Selection {
            cgroup,
            own,
            victims,
            culprit,
            resource,
            table,
            invert,
            full,
            ..Selection::of(View::from_name(self.view.trim()))
        }
    }

    pub fn format(&self) -> Format {
        self.format.or(self.file().and_then(format_by_name)).unwrap_or(Format::Text)
    }

    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| !is_stdout(path))
    }

    pub fn prepared(&self, mut profile: Profile) -> Profile {
        if self.lines {
            export::show_lines(&mut profile, self.format());
        }
        profile
    }

    /// Refuses an output that would destroy an input or garble the terminal.
    pub fn check(&self, inputs: &[&Path]) -> Result<()> {
        let Some(file) = self.file() else {
            if matches!(self.format(), Format::Pprof | Format::Kprof)
                && std::io::stdout().is_terminal()
            {
                anyhow::bail!(UsageError("this format is binary; give -o FILE, or a pipe".into()));
            }
            return Ok(());
        };
        if format_by_name(file).is_some_and(|it| it != self.format()) {
            note(&format!(
                "kprof: {} will not hold what its ending says, since --format goes first",
                file.display()
            ));
        }
        let real = file.canonicalize().ok();
        if real.is_some() && inputs.iter().any(|input| input.canonicalize().ok() == real) {
            let message = format!("{} is the profile itself; give -o another path", file.display());
            anyhow::bail!(UsageError(message));
        }
        atomic_file::check_writable(file)
    }

    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if let Some(file) = self.file() {
            return atomic_file::write(file, fill);
        }
        let mut out = BufWriter::with_capacity(1 << 16, std::io::stdout().lock());
        exit::after(fill(&mut out).and_then(|()| Ok(out.flush()?)))
    }
}

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|it| path == Path::new(it))
}

pub fn format_by_name(path: &Path) -> Option<Format> {
    use Format::*;
    let name = path.to_string_lossy().to_lowercase();
    let endings =
        [Text, Json, Markdown, Folded, Pprof, Svg, Html, Kprof].map(|it| (it.extension(), it));
    let others = [("pprof", Pprof), ("pprof.gz", Pprof), ("htm", Html), ("collapsed", Folded)];
    endings
        .into_iter()
        .chain(others)
        .find(|(ending, _)| name.ends_with(&format!(".{ending}")))
        .map(|(_, format)| format)
}
