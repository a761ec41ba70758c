//! The options that `report` and `diff` share.

use std::io::{BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::UsageError;
use crate::atomic_file;
use crate::export::{Format, Selection, named};
use crate::profile::{Resource, Table, View};

#[derive(clap::Args)]
pub struct OutputArgs {
    /// What to write [default: what the output file's name suggests, else text]
    #[arg(long, env = "KPROF_FORMAT", ignore_case = true)]
    format: Option<Format>,
    /// Which stacks: cpu, wait (victims'), cause (culprits'), fadvise, dentry, denied, growth or a counter's name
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
    /// In an SVG, put the innermost functions at the root
    #[arg(long)]
    invert: bool,
    /// Write to this file, not to stdout
    #[arg(short, long, env = "KPROF_OUTPUT", value_name = "FILE")]
    output: Option<PathBuf>,
}

impl OutputArgs {
    pub fn selection(&self) -> Selection {
        let &OutputArgs { own, resource, table, invert, .. } = self;
        let (cgroup, victims, culprit) = (self.cgroup.clone(), self.victim.clone(), self.culprit.clone());
        Selection { cgroup, own, victims, culprit, resource, table, invert, ..Selection::of(View::from_name(self.view.trim())) }
    }

    pub fn format(&self) -> Format {
        let name = self.file().map(Path::to_string_lossy).unwrap_or_default();
        let by_name = [Format::Json, Format::Folded, Format::Pprof, Format::Svg, Format::Html]
            .into_iter()
            .find(|format| name.ends_with(&format!(".{}", format.extension())));
        self.format.or(by_name).unwrap_or(Format::Text)
    }

    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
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
        fill(&mut out)?;
        Ok(out.flush()?)
    }
}
