//! `kubectl kprof view`: the agent's browser view, on loopback and with the token added.

use std::convert::Infallible;
use std::io::Write;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

use super::agents::{AT_ONCE, Agent, Fleet};
use super::cluster::Cluster;
use super::target::Target;
use super::{Range, RangeArgs, SECOND, note, why};
use crate::export::Selection;

/// A browser has this long to start.
const OPENER_LIFE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// [NAMESPACE/]POD, or an owner such as deploy/NAME for one of its pods
    #[arg(value_name = "POD", value_parser = Target::parse)]
    target: Target,
    #[command(flatten)]
    range: RangeArgs,
    /// The port on loopback [default: a free one]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Only print the address
    #[arg(long)]
    no_browser: bool,
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let (target, range) = (args.target.within(cluster)?, args.range.range(why::USUAL_SECONDS)?);
    let (agent, cgroup) = locate(cluster, &target, range).await?;
    let [from, to] = [range.from_unix_ns, range.to_unix_ns].map(|ns| ns / SECOND);
    let time = if args.range.until.is_some() {
        format!("from={from}&to={to}")
    } else {
        format!("last={}", to - from)
    };
    let screen = cgroup
        .map(|cgroup| {
            serde_urlencoded::to_string([("tab", "stacks"), ("workload", &cgroup), ("below", "1")])
        })
        .transpose()?;

    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.with_context(|| {
            format!("cannot listen on port {} (choose another with --port)", args.port)
        })?;
    // Other users of this machine, and other web sites, can reach the port but cannot guess this.
    let random =
        || getrandom::u64().map_err(|error| anyhow!("cannot get a random number: {error}"));
    let prefix = format!("/{:016x}{:016x}", random()?, random()?);
    let url = format!(
        "http://{}{prefix}/#{}&{time}",
        listener.local_addr()?,
        screen.unwrap_or("tab=overview".into())
    );
    writeln!(
        std::io::stdout(),
        "Open {url} for {}. Ctrl-C stops.",
        crate::text::printable(&agent.node)
    )?;
    let opener = (!args.no_browser).then(|| open_browser(&url)).and_then(|opened| {
        opened.inspect_err(|error| note(&format!("No browser could be started: {error}"))).ok()
    });
    let tidy = async move {
        tokio::time::sleep(OPENER_LIFE).await;
        drop(opener);
        std::future::pending().await
    };
    let accepted = stream::unfold(&listener, async |listener| {
        Some((listener.accept().await.ok()?.0, listener))
    });
    let service = service_fn(|request| relay(&agent, &prefix, request));
    let serve = async |socket| {
        _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service)
            .await
    };
    tokio::select! {
        () = accepted.for_each_concurrent(AT_ONCE, serve) => {
            bail!("cannot accept connections any more; start it again")
        }
        () = tidy => Ok(()),
        // Ending here, and not by the signal, removes the file.
        stopped = tokio::signal::ctrl_c() => Ok(stopped?),
    }
}

/// Every user can read a command line, so the browser gets a private file that leads to `url`.
fn open_browser(url: &str) -> std::io::Result<NamedTempFile> {
    // A browser in a snap sees neither /tmp nor hidden files.
    let directory = std::env::home_dir().unwrap_or_else(std::env::temp_dir);
    let mut page =
        tempfile::Builder::new().prefix("kprof-view-").suffix(".html").tempfile_in(directory)?;
    // Whatever in it comes from a cgroup's name is URL-encoded.
    writeln!(page, r#"<!doctype html><meta http-equiv="refresh" content="0;url={url}">"#)?;
    open::that_detached(page.path())?;
    Ok(page)
}

/// Its node's agent, and its cgroup if that ran in the range. A pod that is gone is where its worst episode was.
async fn locate<'a>(
    cluster: &'a Cluster,
    target: &Target,
    range: Range,
) -> Result<(Agent<'a>, Option<String>)> {
    if let Some(pod) = target.pods(cluster).await?.first() {
        let (agent, uid) = (
            Fleet::on(cluster, pod.spec.node_name.as_deref().unwrap_or_default()).await?,
            pod.metadata.uid_on_node(),
        );
        let selection = Selection { cgroup: Some(uid.into()), ..Selection::default() };
        let cgroup =
            agent.profile(range, uid).await?.and_then(|profile| selection.path_in(&profile));
        if cgroup.is_none() {
            note(&format!(
                "Nothing of {} was recorded {range}, so this shows its whole node",
                pod.metadata.name
            ));
        }
        return Ok((agent, cgroup));
    }
    let answer = why::episodes_of(&Fleet::find(cluster, None).await?, target, range).await?;
    let worst = answer.episodes.first().with_context(|| why::not_found(target, &answer))?;
    Ok((
        Fleet::on(cluster, &worst.node).await?,
        worst.pods_of(target).next().map(|(_, it)| it.cgroup.clone()),
    ))
}

async fn relay(
    agent: &Agent<'_>,
    prefix: &str,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let failure = |status: StatusCode, message: String| {
        let mut answer =
            Response::new(Bytes::from(serde_json::json!({ "error": message }).to_string()));
        *answer.status_mut() = status;
        answer
            .headers_mut()
            .insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
        answer
    };
    let path = request.uri().path_and_query().and_then(|it| it.as_str().strip_prefix(prefix));
    let answer = match path.filter(|path| path.starts_with('/') && request.method() == Method::GET)
    {
        Some(path) => agent.get(path).await.unwrap_or_else(|error| {
            failure(StatusCode::BAD_GATEWAY, format!("{}: {error:#}", agent.node))
        }),
        None => failure(
            StatusCode::NOT_FOUND,
            "open the whole address that kubectl kprof printed".into(),
        ),
    };
    Ok(answer.map(Full::new))
}
