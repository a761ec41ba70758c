//! Which workloads a recording is about.

/// A choice of victims, as the user gave it.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Cgroup(String),
    Pid(u32),
    /// An id, a prefix of one, or a name.
    Container(String),
    /// `NAME` or `NAMESPACE/NAME`.
    Pod(String),
}
