//! `kprof man`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Args {
    /// Write kprof.1 and a page for each command here, not kprof.1 to stdout
    #[arg(long, env = "KPROF_DIRECTORY", value_name = "DIR")]
    directory: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let command = super::Cli::command().disable_help_subcommand(true);
    let Some(directory) = args.directory else {
        return Ok(clap_mangen::Man::new(command).render(&mut std::io::stdout().lock())?);
    };
    std::fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(command, &directory))
        .with_context(|| {
            format!("cannot write to {} (choose another directory)", directory.display())
        })
}
