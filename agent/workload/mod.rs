//! From a cgroup id to a path, and from a path to a container, pod or service.

mod target;

pub use target::Target;
