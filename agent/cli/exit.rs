//! Exit statuses that are a result, and no failure of kprof's.

use std::fmt;
use std::io::ErrorKind;

use anyhow::Result;

use super::note;
use crate::finding::{Finding, Severity};

const FOUND: u8 = 3;

/// Ends kprof with this status, and says nothing more.
#[derive(Debug)]
pub struct Status(pub u8);

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "exit status {}", self.0)
    }
}

impl std::error::Error for Status {}

#[derive(clap::Args)]
pub struct FailOn {
    /// Exit with 3 if there is a finding as severe as this
    #[arg(long, env = "KPROF_FAIL_ON", value_name = "SEVERITY", ignore_case = true)]
    fail_on: Option<Severity>,
}

impl FailOn {
    pub fn check(&self, findings: impl FnOnce() -> Vec<Finding>) -> Result<()> {
        let Some(found) =
            self.fail_on.and_then(|least| findings().into_iter().find(|it| it.severity >= least))
        else {
            return Ok(());
        };
        note(&format!(
            "kprof: failing on a finding that is {}: {}",
            found.severity.name(),
            found.summary
        ));
        Err(Status(FOUND).into())
    }
}

/// The reader, such as `head`, has all that it wants.
pub fn is_reader_gone(error: &anyhow::Error) -> bool {
    error
        .root_cause()
        .downcast_ref::<std::io::Error>()
        .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

/// A reader that left early must not change the status.
pub fn after(written: Result<()>) -> Result<()> {
    written.or_else(|error| if is_reader_gone(&error) { Ok(()) } else { Err(error) })
}
