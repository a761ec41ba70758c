//! `kprof diff`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::UsageError;
use super::history_args::HistoryArgs;
use super::output_args::OutputArgs;
use crate::export::diff::Comparison;
use crate::profile::file;
use crate::time::parse_duration;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier or healthy profile
    #[arg(required_unless_present = "agent", conflicts_with = "agent")]
    before: Option<PathBuf>,
    /// The later or sick one
    #[arg(required_unless_present = "agent")]
    after: Option<PathBuf>,
    /// How much earlier an agent's baseline is [default: just before]
    #[arg(long, value_name = "TIME", requires = "agent", value_parser = parse_duration)]
    earlier: Option<Duration>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(args: Args) -> Result<()> {
    let paths: Vec<&Path> = args.before.iter().chain(&args.after).map(PathBuf::as_path).collect();
    args.output.check(&paths)?;
    let (before, after) = match (&args.history.agent, &paths[..]) {
        (None, [before, after]) => (file::read(before)?, args.history.narrow(file::read(after)?)?),
        (agent, _) => {
            let (agent, (since, until)) =
                (agent.as_deref().unwrap_or_default(), args.history.range()?);
            let offset = args.earlier.map_or(until - since, |it| it.as_nanos() as u64);
            if offset < until - since {
                bail!(UsageError(
                    "the baseline would overlap the range; give a longer --earlier".into()
                ));
            }
            let after = args.history.fetch(agent, (since, until), None)?;
            let baseline = (since.saturating_sub(offset), until.saturating_sub(offset));
            (args.history.fetch(agent, baseline, None).context("cannot have the baseline")?, after)
        }
    };
    let [before, after] = [before, after].map(|it| args.output.prepared(it));
    let comparison = Comparison::new(&before, &after, &args.output.selection())?;
    args.output.write(|out| comparison.write(args.output.format(), out))?;
    args.output.fail_on.check(|| comparison.later_findings())
}
