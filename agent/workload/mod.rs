//! From a cgroup id to a path, and from a path to a container, pod or service.

mod hierarchy;
mod mounts;
mod names;
mod node;
mod registry;
mod shape;
mod target;

pub use hierarchy::{Hierarchy, Layout, sum_of};
pub use mounts::Mount;
pub use names::Names;
pub use registry::Registry;
pub use shape::{identify, identify_in};
pub use target::Target;
