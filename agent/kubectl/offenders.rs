//! `kubectl kprof offenders`

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::agents::{AT_ONCE, Fleet, Gaps, STALE_NS};
use super::cluster::Cluster;
use super::reservation::{self, Reservation};
use super::{OutputArgs, Range, RangeArgs, counted};
use crate::export::columns;
use crate::export::offenders::{Offender, Offenders, Owner};
use crate::export::unseen::Unseen;
use crate::text::{bytes, count, duration, printable};

const USUAL_SECONDS: u64 = 86_400;
const MAX_VERDICTS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    range: RangeArgs,
    /// How many owners to show
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Default, Serialize)]
struct Row {
    #[serde(flatten)]
    total: Offender,
    /// On how many it ran.
    nodes: usize,
    /// Those on which a warning names it.
    nodes_hurt: BTreeSet<String>,
    /// For each pod, on average.
    cpu_used: Option<f64>,
    reservation: Option<Reservation>,
    /// Why that is not known.
    reservation_reason: Option<String>,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    range: Range,
    offenders: Vec<Row>,
    left_out: usize,
    #[serde(flatten)]
    gaps: Gaps,
}

pub async fn run(cluster: &Cluster, args: Args) -> Result<()> {
    let range = args.range.range(USUAL_SECONDS)?;
    let mut rows = BTreeMap::<Owner, Row>::new();
    let take = |node: &str, answer: Offenders, _: &Unseen, gaps: &mut Gaps| {
        // The window that is still open is always missing.
        let length_ns = range.to_unix_ns - range.from_unix_ns;
        if answer.recorded_ns < length_ns - (length_ns / 10).min(STALE_NS) {
            gaps.partial(node, "it has not recorded all of the range");
        }
        for offender in answer.offenders {
            let row = rows.entry(offender.owner.clone()).or_default();
            row.nodes += 1;
            row.nodes_hurt.extend((offender.episodes > 0).then(|| node.into()));
            row.total.absorb(offender);
        }
    };
    let gaps = Fleet::find(cluster, None)
        .await?
        .ask(&format!("/api/v1/offenders?{}", range.query()), take)
        .await?;

    let rows =
        rows.into_iter().map(|(owner, row)| Row { total: Offender { owner, ..row.total }, ..row });
    let mut rows: Vec<Row> = rows
        .filter(|Row { total, .. }| {
            total.total_caused_ns() > 0 || total.denials > 0 || total.episodes > 0
        })
        .collect();
    rows.sort_by_key(|row| {
        std::cmp::Reverse((row.is_to_blame(), row.total.total_caused_ns(), row.total.denials))
    });
    let left_out = rows.drain(args.limit.min(rows.len())..).count();
    let complete = async |row: &mut Row| {
        row.cpu_used = row.total.cpu_ns.map(|ns| ns as f64 / row.total.active_ns.max(1) as f64);
        match reservation::of(cluster, &row.total.owner).await {
            Ok(found) => row.reservation = Some(found),
            Err(error) => row.reservation_reason = Some(format!("{error:#}")),
        }
    };
    stream::iter(&mut rows).for_each_concurrent(AT_ONCE, complete).await;
    let answer = Answer { range, offenders: rows, left_out, gaps };
    args.output.print(&answer, |out| write(&answer, out))
}

fn write(answer: &Answer, out: &mut dyn Write) -> Result<()> {
    answer.gaps.write_warning(out)?;
    writeln!(
        out,
        "What others lost to each owner on {}, {}\n",
        counted(answer.gaps.answered(), "node"),
        answer.range
    )?;
    let warned = answer.offenders.iter().filter(|it| it.is_to_blame());
    let verdicts: Vec<String> =
        warned.take(MAX_VERDICTS).map(|row| printable(&row.verdict()).into()).collect();
    writeln!(
        out,
        "{}\n",
        if verdicts.is_empty() {
            let scope = if answer.gaps.is_empty() { "" } else { " in what was seen" };
            format!("No warning{scope} lays one owner's trouble on another.")
        } else {
            verdicts.join("\n")
        }
    )?;
    if !answer.offenders.is_empty() {
        let headings = [
            "OWNER",
            ">CAUSED",
            "MOSTLY ON",
            ">LOST",
            ">DENIALS",
            ">WARNINGS",
            ">ON NODES",
            ">CPU",
            ">DEFERRED",
            ">REQUEST",
            ">LIMIT",
            ">MEMORY",
            ">REQUEST",
            ">LIMIT",
        ];
        columns::write(out, &headings, &Vec::from_iter(answer.offenders.iter().map(Row::cells)))?;
        if answer.left_out > 0 {
            writeln!(out, "  and {} more (--limit shows them)", count(answer.left_out as u64))?;
        }
        writeln!(
            out,
            "CPU is the average of a pod, and memory that of the largest. Deferred is kernel work outside its limit. - is not known."
        )?;
    }
    let unknown = answer.offenders.iter().filter(|it| it.total.owner.namespace.is_some());
    for (owner, reason) in
        unknown.filter_map(|it| Some((&it.total.owner, it.reservation_reason.as_ref()?)))
    {
        writeln!(out, "{}", printable(&format!("No requests of {owner}: {reason}")))?;
    }
    answer.gaps.write(out)
}

impl Row {
    /// Every busy pod costs its neighbours a little, so a warning counts for more than any sum.
    fn is_to_blame(&self) -> bool {
        self.total.episodes > 0
    }

    fn chief_resource(&self) -> Option<&String> {
        self.total.caused_ns.iter().max_by_key(|it| it.1).map(|it| it.0)
    }

    fn verdict(&self) -> String {
        let (hurt, victims) = (self.nodes_hurt.len(), &self.total.victims);
        let whom = match victims.first() {
            Some(only) if victims.len() == 1 => only.to_string(),
            Some(_) if hurt > 1 && 2 * hurt > self.nodes => "whatever it lands beside".into(),
            Some(_) => counted(victims.len(), "other workload"),
            None => "its whole host".into(),
        };
        let how =
            self.chief_resource().map(|it| format!(", mostly through {it}")).unwrap_or_default();
        let nodes = match self.nodes {
            1 => "the one node".into(),
            all => format!("{} of the {}", count(hurt as u64), counted(all, "node")),
        };
        format!("{} hurts {whom}, on {nodes} where it ran{how}.", self.total.owner)
    }

    fn cells(&self) -> Vec<String> {
        let Row { total, reservation, .. } = self;
        let cores = |it: f64| format!("{it:.2}");
        let reserved = |figure: &dyn Fn(&Reservation) -> Option<String>| {
            reservation.as_ref().map(|it| figure(it).unwrap_or("none".into()))
        };
        let cells = [
            Some(total.owner.to_string()),
            Some(duration(total.total_caused_ns())),
            self.chief_resource().cloned(),
            Some(duration(total.lost_ns)),
            Some(count(total.denials)),
            Some(count(total.episodes)),
            Some(format!("{} of {}", self.nodes_hurt.len(), self.nodes)),
            self.cpu_used.map(cores),
            Some(
                Some(total.deferred_cpu_ns).filter(|&it| it > 0).map(duration).unwrap_or_default(),
            ),
            reserved(&|it| it.cpu_request.map(cores)),
            reserved(&|it| it.cpu_limit.map(cores)),
            total.memory_bytes.map(bytes),
            reserved(&|it| it.memory_request_bytes.map(bytes)),
            reserved(&|it| it.memory_limit_bytes.map(bytes)),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).into()
    }
}
