//! The options with which `report`, `diff` and `limits` read an agent.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::UsageError;
use crate::profile::{Profile, file};
use crate::secret::read_secret;
use crate::time::{now_unix_ns, parse_since, unix_seconds};

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 64 << 20;
const USUAL_LENGTH_NS: u64 = 300_000_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Time and source")]
pub struct HistoryArgs {
    /// Read the history of the agent at this address, not a file
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "http://127.0.0.1:7476")]
    pub agent: Option<String>,
    /// From when: 1h or -1h for an hour ago, 03:12, or 2026-01-31 03:12 [default for an agent: 5m; for limits, 1d]
    #[arg(long, visible_alias = "from", value_name = "TIME", allow_hyphen_values = true, value_parser = parse_since)]
    since: Option<u64>,
    /// Until when [default: now]
    #[arg(long, visible_alias = "to", value_name = "TIME", allow_hyphen_values = true, value_parser = parse_since)]
    until: Option<u64>,
    /// A file with the agent's token
    #[arg(long, env = "KPROF_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl HistoryArgs {
    pub fn range(&self) -> Result<(u64, u64)> {
        self.range_or(USUAL_LENGTH_NS)
    }

    pub fn range_or(&self, usual_length_ns: u64) -> Result<(u64, u64)> {
        let until = self.until.unwrap_or_else(now_unix_ns);
        let since = self.since.unwrap_or(until.saturating_sub(usual_length_ns));
        if since >= until {
            bail!(UsageError(format!(
                "--since must be earlier than {}",
                self.until.map_or("now", |_| "--until")
            )));
        }
        Ok((since, until))
    }

    pub fn narrow(&self, profile: Profile) -> Result<Profile> {
        if self.since.or(self.until).is_none() {
            return Ok(profile);
        }
        let part = profile.between(self.since.unwrap_or(0), self.until.unwrap_or(u64::MAX));
        if part.slices.is_empty() {
            bail!(
                "nothing was recorded in that range; the profile has {}",
                crate::export::provenance(&profile)
            );
        }
        Ok(part)
    }

    pub fn fetch(&self, agent: &str, range: (u64, u64), cgroup: Option<&str>) -> Result<Profile> {
        let body = self.ask(agent, "profile?format=kprof", range, cgroup)?;
        file::decode(&body).with_context(|| format!("cannot read the answer of {agent}"))
    }

    pub fn ask(
        &self,
        agent: &str,
        route: &str,
        range: (u64, u64),
        cgroup: Option<&str>,
    ) -> Result<Vec<u8>> {
        let agent = agent.trim().trim_end_matches('/');
        let base = if agent.contains("://") { agent.into() } else { format!("http://{agent}") };
        crate::http::check_authorities(&base)?;
        let request = crate::http::client(&base, TIMEOUT).get(format!("{base}/api/v1/{route}"));
        let mut request = request
            .query("from", unix_seconds(range.0))
            .query("to", unix_seconds(range.1))
            .query("cgroup", cgroup.unwrap_or_default());
        if let Some(path) = &self.token_file {
            let token =
                read_secret(path).with_context(|| format!("cannot use {}", path.display()))?;
            request = request
                .header("Authorization", format!("Bearer {}", token.trim_start_matches("Bearer ")));
        }
        let request = request.config().http_status_as_error(false).max_redirects(0);
        let unreachable = |error| {
            anyhow!(
                "cannot reach an agent at {base} ({error}); start one with `kprof agent`, or give its address to --agent"
            )
        };
        let mut answer = request.build().call().map_err(unreachable)?;
        let body = answer
            .body_mut()
            .with_config()
            .limit(MAX_ANSWER_BYTES)
            .read_to_vec()
            .map_err(unreachable)?;
        let complaint = serde_json::from_slice::<serde_json::Value>(&body).ok();
        match (answer.status().as_u16(), complaint.as_ref().and_then(|it| it["error"].as_str())) {
            (200, _) => Ok(body),
            (401, _) => bail!("the agent at {base} wants its token; give the right --token-file"),
            (_, Some(complaint)) => bail!("the agent at {base} says: {complaint}"),
            (status, None) => {
                bail!("{base} answered {status}, and is no kprof agent; check the address")
            }
        }
    }
}
