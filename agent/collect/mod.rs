//! Runs the probes and turns what they saw into profiles.

use crate::workload::Target;

#[derive(Clone, Debug)]
pub struct Options {
    pub targets: Vec<Target>,
    /// Always-on use: fewer stacks, and a target that does not exist yet is waited for.
    pub continuous: bool,
}
