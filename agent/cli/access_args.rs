//! The options that say who may read from `agent` and `view`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::UsageError;
use crate::server::access::{Access, Group, Token, is_loopback};

#[derive(clap::Args)]
#[command(next_help_heading = "Access (default: root, and the user who starts it)")]
pub struct AccessArgs {
    /// With no token, also serve the members of this group
    #[arg(long, env = "KPROF_ALLOW_GROUP", value_name = "GROUP")]
    allow_group: Option<String>,
    /// A file with the token that every data route then asks for
    #[arg(long, env = "KPROF_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve whoever can connect, on any address: they see what every workload runs
    #[arg(long, env = "KPROF_INSECURE_NO_TOKEN")]
    insecure_no_token: bool,
}

impl AccessArgs {
    pub fn access(&self, address: SocketAddr) -> Result<Access> {
        let group = self.allow_group.as_deref().map(str::trim).filter(|it| !it.is_empty());
        // Not left to clap, for which a variable that is set to false conflicts too.
        match (group, &self.token_file, self.insecure_no_token) {
            (None, Some(path), false) => Ok(Access::Token(Token::read(path)?)),
            (None, None, true) => Ok(Access::Anyone),
            (_, None, false) if is_loopback(address.ip()) => {
                Ok(Access::LocalUsers(group.map(Group::find).transpose()?))
            }
            (_, None, false) => bail!(UsageError(format!(
                "{address} is beyond loopback, and stacks show what every workload runs; give \
                 --token-file, or --insecure-no-token if something else guards the port"
            ))),
            _ => bail!(UsageError(
                "--allow-group, --token-file and --insecure-no-token each say who may read; give \
                 only one, by flag or by variable"
                    .into()
            )),
        }
    }
}
