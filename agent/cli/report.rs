//! `kprof report`.

use std::path::PathBuf;

use anyhow::Result;

use super::history_args::HistoryArgs;
use super::note;
use super::output_args::OutputArgs;
use crate::export::{self, Format};
use crate::profile::file;

#[derive(clap::Args)]
pub struct Args {
    /// A profile that `kprof record` wrote, or - for stdin
    #[arg(required_unless_present = "agent", conflicts_with = "agent")]
    file: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.output.check(args.file.as_deref().as_slice())?;
    let (format, selection) = (args.output.format(), args.output.selection());
    let profile = match (&args.history.agent, &args.file) {
        (Some(agent), _) => {
            args.history.fetch(agent, args.history.range()?, selection.cgroup.as_deref())?
        }
        (None, path) => args.history.narrow(file::read(path.as_deref().unwrap_or("".as_ref()))?)?,
    };
    selection.check(&profile)?;
    let profile = args.output.prepared(profile);
    let is_only_stacks = matches!(format, Format::Folded | Format::Pprof | Format::Svg);
    if is_only_stacks && selection.samples(&profile).next().is_none() {
        let view = selection.view.name();
        note(&format!("kprof: the {view} view has no stacks here; try another --view or --cgroup"));
    }
    args.output.write(|out| export::write(&profile, format, &selection, out))?;
    args.output.fail_on.check(|| export::findings(&profile, &selection))
}
