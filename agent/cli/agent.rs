//! `kprof agent`

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::access_args::AccessArgs;
use super::collect_args::{CollectArgs, parse_duration};
use super::interrupt::Interrupt;
use super::sink_args::SinkArgs;
use super::{UsageError, note, supervisor};
use crate::collect::Collector;
use crate::daemon;
use crate::probe::privileges;
use crate::server::access::{Access, Token};
use crate::server::api::{self, Api};
use crate::store::{Limits, SECOND, Store};
use crate::text;

const MIN_DISK_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the API, the metrics and the browser view
    #[arg(long, env = "KPROF_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7476")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
    /// Where to keep history
    #[arg(long, env = "KPROF_DATA_DIR", value_name = "DIR", default_value = "/var/lib/kprof")]
    data_dir: PathBuf,
    /// How much is recorded before it is stored and shown, from 1s to 5m
    #[arg(long, env = "KPROF_WINDOW", value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = window)]
    window: Duration,
    /// How much recorded time to keep, such as 36h, 30 days, 2w or 1mo
    #[arg(long, env = "KPROF_RETENTION", value_name = "TIME", default_value = "7d")]
    #[arg(value_parser = parse_duration)]
    retention: Duration,
    /// The most disk that history may take
    #[arg(long, env = "KPROF_MAX_DISK", value_name = "SIZE", default_value = "1GiB")]
    #[arg(value_parser = disk_size)]
    max_disk: u64,
    /// Start the agent again when it fails, and never exit: for a sidecar, whose exit would take its pod out of service
    #[arg(long, env = "KPROF_KEEP_TRYING")]
    keep_trying: bool,
    #[command(flatten)]
    access: AccessArgs,
    /// A file with a token for scraping, which opens /metrics and nothing else
    #[arg(long, env = "KPROF_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
    #[command(flatten)]
    sinks: SinkArgs,
    #[command(flatten)]
    collect: CollectArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.keep_trying && !supervisor::is_supervised() {
        return supervisor::run();
    }
    let access = args.access.access(args.listen)?;
    let metrics_token = args.metrics_token_file.as_deref();
    let metrics_token = metrics_token.map(|path| scrape_token(path, &access)).transpose()?;
    let destinations = args.sinks.check()?;
    let options = args.collect.options(true);

    crate::memory::keep_small();
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    let _ = log.log_internal_errors(false).try_init();
    let interrupt = Interrupt::watch()?;
    let age_ns = args.retention.as_nanos().try_into().unwrap_or(u64::MAX);
    let store = Store::open(&args.data_dir, Limits { age_ns, disk_bytes: args.max_disk })?;
    let socket = bind(args.listen)?;
    let address = socket.local_addr()?;
    let api = Arc::new(Api::new(store, args.window, access, metrics_token));
    api.metrics.select_probes(&options.request.probes);
    let spare = privileges::reserve_descriptors(options.request.programs().len())?;
    api::spawn(Arc::clone(&api), socket, spare)?;
    let sinks = destinations.start(&api)?;

    let collector = Collector::start(&options)?;
    api.health.beat(collector.probes());
    for probe in collector.probes() {
        if let Some(reason) = &probe.reason {
            note(&format!("Probe {} ({}): {reason}", probe.name, probe.mode.name()));
        }
    }
    let (kept, most) = (text::rough_duration(age_ns), text::bytes(args.max_disk));
    let hint = if age_ns < 3600 * SECOND {
        " (1M is a minute and 7 is seven seconds; a month is 1mo, and a week 7d)"
    } else {
        ""
    };
    note(&format!("Keeping {kept} of history{hint}, in {most} at most"));
    note(&format!("Recording into {}, and serving http://{address}", args.data_dir.display()));
    daemon::run(collector, args.window, &api, sinks, || interrupt.requested())
}

fn scrape_token(path: &Path, access: &Access) -> Result<Token> {
    let token = Token::read_or_await(path)?;
    match access {
        Access::Anyone => bail!(UsageError(
            "--insecure-no-token opens /metrics too; leave out --metrics-token-file, or give \
             --token-file instead"
                .into()
        )),
        Access::Token(other) if token.is_same_as(other) => bail!(UsageError(format!(
            "{} holds the same token as --token-file, which opens every stack; make another with \
             `openssl rand -hex 32`",
            path.display()
        ))),
        _ if token.is_awaited() => {
            note(&format!("There is no {} yet; create it to give scraping a token", path.display()))
        }
        _ => {}
    }
    Ok(token)
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("{address} is already in use; give --listen another port"),
        _ => anyhow!("cannot listen on {address}: {error}; give --listen another address"),
    })
}

/// `HOST:PORT`, `:PORT` for every interface, or a bare port on loopback.
fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let host = match text.find(':') {
        None => "127.0.0.1:",
        // IPv6's wildcard takes IPv4 too, but a kernel may lack it.
        Some(0) if UdpSocket::bind("[::1]:0").is_ok() => "[::]",
        Some(0) => "0.0.0.0",
        Some(_) => "",
    };
    let found = format!("{host}{text}").to_socket_addrs().ok();
    found
        .and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| "give an address and a port, such as 127.0.0.1:7476".into())
}

fn window(text: &str) -> Result<Duration, String> {
    let fits =
        |window: &Duration| (1..=300).contains(&window.as_secs()) && window.subsec_nanos() == 0;
    parse_duration(text).ok().filter(fits).ok_or_else(|| "give whole seconds from 1s to 5m".into())
}

/// As Kubernetes reads sizes: `M` is a million and `Mi` is 2^20, with or without a `B`.
fn disk_size(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].trim_end_matches('b');
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    let bytes = number.trim().parse::<f64>().ok().zip(power);
    (bytes.map(|(number, power)| (number * base.powi(power as i32)) as u64))
        .filter(|&bytes| bytes >= MIN_DISK_BYTES)
        .ok_or_else(|| "give a size of at least 4MiB, such as 500MiB or 2GiB".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        let sizes = ["1GiB", "1 Gi", "1.5gb", "500M", "3MiB", "-1G", "1X", "é"].map(disk_size);
        assert_eq!(sizes[..4], [Ok(1 << 30), Ok(1 << 30), Ok(1_500_000_000), Ok(500_000_000)]);
        assert!(sizes[4..].iter().all(Result::is_err));
        let addresses = ["80", "http://[::1]:80/"].map(|it| address(it).unwrap().to_string());
        assert_eq!(addresses, ["127.0.0.1:80", "[::1]:80"]);
        assert!(address(":80").unwrap().ip().is_unspecified());
        assert_eq!(window(" 60"), window("1m"));
        assert!(["0", "500ms", "1h", "soon"].map(window).iter().all(Result::is_err));
    }
}
