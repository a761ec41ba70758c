//! Measures what seccomp, speculation mitigations and container runtimes cost on this host.

mod cgroups;
mod child;
mod load;
mod ratio;
mod results;
mod runtime;
mod setting;
mod table;
mod worker;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use child::Runner;
pub use load::{Load, Machine};
pub use ratio::MIN_ROUNDS;
pub use results::{Comparison, Results};
use results::{Series, Variant};
use runtime::Runtime;
pub use setting::Setting;
pub use table::{comparison_text, results_text};
use worker::Reply;
pub use worker::{WorkerArgs, run_worker};

pub struct Plan {
    pub loads: Vec<Load>,
    /// The user's own load.
    pub command: Vec<OsString>,
    /// Each is a program, and perhaps its global options.
    pub runtimes: Vec<String>,
    pub rounds: u32,
    pub load_time: Duration,
}

impl Plan {
    fn worker_arguments(&self, setting: Setting) -> Vec<OsString> {
        let mut words = vec!["tax-worker".into(), format!("--setting={}", setting.name())];
        words.push(format!("--load-micros={}", self.load_time.as_micros()));
        words.extend(self.loads.iter().map(|load| format!("--load={}", load.name())));
        words
            .into_iter()
            .chain(["--".into()])
            .map(OsString::from)
            .chain(self.command.clone())
            .collect()
    }

    /// A command of the user's may take as long as it likes.
    fn patience(&self) -> Option<Duration> {
        self.command.is_empty().then(|| child::PATIENCE + self.load_time * self.loads.len() as u32)
    }
}

enum Environment {
    Host(Setting),
    Container(Runtime),
}

impl Environment {
    fn run(&self, plan: &Plan, runner: &Runner) -> Result<Reply> {
        let mut steps = Vec::new();
        let printed = match self {
            Environment::Host(setting) => {
                let mut worker = Command::new("/proc/self/exe");
                runner.run(worker.args(plan.worker_arguments(*setting)), plan.patience())?.printed
            }
            Environment::Container(runtime) => {
                steps = runtime.time_lifecycle(runner)?;
                runtime.run(runner, &plan.worker_arguments(Setting::Plain), plan.patience())?
            }
        };
        let last_line = printed.lines().last().unwrap_or_default();
        let mut reply = serde_json::from_str(last_line).context("it printed no timings")?;
        if let Reply::Timed { loads, .. } = &mut reply {
            loads.append(&mut steps);
        }
        Ok(reply)
    }
}

/// Every round runs every variant once, so that drift in the host's speed hits them all alike.
pub fn measure(
    plan: &Plan,
    interrupted: &dyn Fn() -> bool,
    round_done: &dyn Fn(),
) -> Result<Results> {
    let runner = Runner { interrupted };
    let mut variants: Vec<(Environment, Variant)> = Vec::new();
    for setting in Setting::ALL {
        variants.push((Environment::Host(setting), Variant::new(setting.name())));
    }
    for words in &plan.runtimes {
        variants
            .push((Environment::Container(Runtime::prepare(words)?), Variant::new(words.trim())));
    }
    let count = variants.len();
    // Round 0 only warms caches.
    for round in 0..=plan.rounds as usize {
        for turn in 0..count {
            let (environment, variant) = &mut variants[(round + turn) % count];
            if variant.unavailable.is_some() {
                continue;
            }
            let reply = environment.run(plan, &runner);
            if interrupted() {
                bail!("interrupted; nothing was written");
            }
            match reply.with_context(|| format!("the {} run failed", variant.name))? {
                Reply::Unavailable(reason) if round == 0 => variant.unavailable = Some(reason),
                Reply::Unavailable(reason) => bail!("{} stopped working: {reason}", variant.name),
                Reply::Timed { .. } if round == 0 => {}
                Reply::Timed { loads, state } => add_round(variant, loads, state),
            }
        }
        round_done();
    }
    Ok(Results::new(&plan.command, variants.into_iter().map(|(_, variant)| variant).collect()))
}

fn add_round(variant: &mut Variant, loads: Vec<(String, f64)>, state: BTreeMap<String, String>) {
    variant.state = state;
    for (name, ns) in loads {
        match variant.loads.iter_mut().find(|series| series.name == name) {
            Some(series) => series.ns.push(ns),
            None => variant.loads.push(Series { name, ns: vec![ns], ratio: None }),
        }
    }
}
