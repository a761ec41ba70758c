//! From a cgroup id to a path, and from a path to a container, pod or service.

mod names;
mod shape;
mod target;

pub use names::Names;
pub use shape::identify;
pub use target::Target;
