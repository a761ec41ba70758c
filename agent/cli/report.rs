//! `kprof report`.

use std::path::PathBuf;

use anyhow::Result;

use super::note;
use super::output_args::OutputArgs;
use crate::export::{self, Format};
use crate::profile::file;

#[derive(clap::Args)]
pub struct Args {
    /// A profile that `kprof record` wrote
    file: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.output.check(&[&args.file])?;
    let profile = file::read(&args.file)?;
    let (format, selection) = (args.output.format(), args.output.selection());
    selection.check(&profile)?;
    let is_only_stacks = matches!(format, Format::Folded | Format::Pprof | Format::Svg);
    if is_only_stacks && selection.samples(&profile).next().is_none() {
        let view = selection.view.name();
        note(&format!("kprof: the {view} view has no stacks here; try another --view or --cgroup"));
    }
    args.output.write(|out| export::write(&profile, format, &selection, out))
}
