//! `kprof view`.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::UsageError;
use super::access_args::AccessArgs;
use crate::profile::file;
use crate::server::view::{self, OpenFile};

/// A fixed port keeps tunnels and bookmarks working from one run to the next.
const USUAL_PORT: u16 = 7380;

// A shell that has the agent's variables set must neither open this server nor lock it.
#[derive(clap::Args)]
#[command(mut_arg("token_file", |it| it.env("KPROF_VIEW_TOKEN_FILE")))]
#[command(mut_arg("insecure_no_token", |it| it.env("KPROF_VIEW_INSECURE_NO_TOKEN")))]
pub struct Args {
    /// A profile that `kprof record` wrote
    file: PathBuf,
    /// A later profile to compare it with
    after: Option<PathBuf>,
    /// HOST:PORT, or a port on loopback [default: 127.0.0.1:7380, or a free port if that is taken]
    #[arg(long, env = "KPROF_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: Args) -> Result<()> {
    let open = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        OpenFile::new(name, file::read(path)?)
    };
    let files = std::iter::once(&args.file).chain(&args.after).map(open).collect::<Result<_>>()?;
    let listener = match args.listen.as_deref() {
        Some(address) => listen(address.trim())?,
        None => TcpListener::bind((Ipv4Addr::LOCALHOST, USUAL_PORT)).or_else(|_| listen("0"))?,
    };
    let address = listener.local_addr()?;
    view::serve(listener, files, args.access.access(address)?, || {
        let _ = writeln!(std::io::stdout(), "Open http://{address}/ in a browser. Ctrl-C stops.");
    })
}

fn listen(address: &str) -> Result<TcpListener> {
    let bound = match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(address.trim_start_matches("http://").trim_end_matches('/')),
    };
    if bound.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::InvalidInput) {
        let advice = "give --listen a port, or HOST:PORT such as 127.0.0.1:8080";
        anyhow::bail!(UsageError(format!("\"{address}\" is no address; {advice}")));
    }
    bound.with_context(|| format!("cannot listen on {address} (choose another with --listen)"))
}
