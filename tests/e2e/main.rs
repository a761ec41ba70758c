//! End-to-end tests: the real binary on the real kernel, as root, one test at a time.
#![allow(dead_code)]

mod agent;
mod mitigations;
mod reports;
mod stacks;
mod support;
