//! The group whose members may read. A socket has an owner but no groups, so the user database says.
//!
//! It is asked through `getent` and `id`, since a static binary cannot safely load the modules
//! of `nsswitch.conf`.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::Mutex;

/// How long an answer is reused, and so how long a change of membership may take.
const CACHE_LIFETIME: Duration = Duration::from_secs(10);

pub struct Group {
    pub name: String,
    gid: String,
    is_member: Mutex<HashMap<u32, (Instant, bool)>>,
}

impl Group {
    pub fn find(name_or_gid: &str) -> Result<Self> {
        let entry = output_of("getent", &["group", "--", name_or_gid])
            .context("--allow-group needs the program getent; without it, give --token-file")?;
        let mut fields = entry.split(':');
        let (name, gid) = fields.next().zip(fields.nth(1)).with_context(|| {
            format!("there is no group \"{name_or_gid}\"; create it, or give --allow-group another")
        })?;
        Ok(Group { name: name.into(), gid: gid.into(), is_member: Mutex::default() })
    }

    pub async fn has(&self, uid: u32) -> bool {
        // It is held throughout, so that look-ups take one thread at most.
        let mut cache = self.is_member.lock().await;
        cache.retain(|_, (asked, _)| asked.elapsed() < CACHE_LIFETIME);
        if let Some(&(_, is_member)) = cache.get(&uid) {
            return is_member;
        }
        let ask = move || output_of("id", &["-G", "--", &uid.to_string()]);
        let Ok(Ok(gids)) = tokio::task::spawn_blocking(ask).await else { return false };
        let is_member = gids.split_whitespace().any(|gid| gid == self.gid);
        cache.insert(uid, (Instant::now(), is_member));
        is_member
    }
}

/// Both programs print nothing for a name that they do not know.
fn output_of(program: &str, arguments: &[&str]) -> std::io::Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
