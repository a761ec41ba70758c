//! `kprof doctor`.

use std::io::Write;

use anyhow::Result;

use super::collect_args::ProbeArgs;
use crate::collect::checkup::{self, Checkup};
use crate::text::printable;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "text", env = "KPROF_FORMAT")]
    format: Format,
    #[command(flatten)]
    probes: ProbeArgs,
}

pub fn run(args: Args) -> Result<()> {
    let checkup = checkup::examine(&args.probes.options(Vec::new(), false));
    let mut out = std::io::stdout().lock();
    match args.format {
        Format::Json => Ok(writeln!(out, "{}", serde_json::to_string_pretty(&checkup)?)?),
        Format::Text => write_text(&checkup, &mut out),
    }
}

fn write_text(checkup: &Checkup, out: &mut dyn Write) -> Result<()> {
    let yes_or =
        |is: bool, otherwise: &str| if is { "yes".to_owned() } else { format!("no: {otherwise}") };
    let or_unknown = |value: &Option<String>| value.clone().unwrap_or("unknown".into());
    let features = checkup.bpf_features.iter().map(|(name, supported)| match supported {
        Some(true) => (*name).into(),
        Some(false) => format!("NO {name}"),
        None => format!("{name}?"),
    });
    let privileges = match &checkup.missing_capabilities[..] {
        [] => "all that kprof can use".into(),
        missing => format!("lacks {}", missing.join(", ")),
    };
    let rows = [
        ("Kernel", checkup.kernel.clone()),
        ("BTF", yes_or(checkup.btf, "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y")),
        ("Cgroups", checkup.cgroup_mode.clone()),
        ("Privileges", privileges),
        ("Lockdown", or_unknown(&checkup.lockdown)),
        ("PMU", yes_or(checkup.pmu, "no cycles, instructions or branch misses")),
        ("kptr_restrict", or_unknown(&checkup.kptr_restrict)),
        ("perf_event_paranoid", or_unknown(&checkup.perf_event_paranoid)),
        ("BPF features", features.collect::<Vec<String>>().join(", ")),
    ];
    rows.iter().try_for_each(|(label, value)| writeln!(out, "{label:<20} {}", printable(value)))?;
    checkup.notes.iter().try_for_each(|note| writeln!(out, "\n{}", printable(note)))?;

    writeln!(out, "\n{:<11} TIER", "PROBE")?;
    for probe in &checkup.probes {
        writeln!(out, "{:<11} {}", probe.name, probe.mode.map_or("unknown", |mode| mode.name()))?;
        // Where nothing could be tried, all have the one reason that is printed above.
        let reason = probe.reason.as_deref().filter(|_| checkup.can_record);
        for (label, text) in [("why", reason), ("lost", probe.lost), ("to get more", probe.remedy)]
        {
            if let Some(text) = text {
                writeln!(out, "{:<13} {label}: {}", "", printable(text))?;
            }
        }
    }
    Ok(())
}
