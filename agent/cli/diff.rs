//! `kprof diff`.

use std::path::PathBuf;

use anyhow::Result;

use super::output_args::OutputArgs;
use crate::export::diff::Comparison;
use crate::profile::file;

#[derive(clap::Args)]
pub struct Args {
    /// The earlier or healthy profile
    before: PathBuf,
    /// The later or sick one
    after: PathBuf,
    #[command(flatten)]
    output: OutputArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.output.check(&[&args.before, &args.after])?;
    let (before, after) = (file::read(&args.before)?, file::read(&args.after)?);
    let comparison = Comparison::new(&before, &after, &args.output.selection())?;
    args.output.write(|out| comparison.write(args.output.format(), out))
}
