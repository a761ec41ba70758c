//! End-to-end tests: the real binary on the real kernel, as root, one test at a time.

mod agent;
mod bench;
mod commands;
mod confirm;
mod corpus;
mod cures;
mod faults;
mod guests;
mod kubectl;
mod leavings;
mod memory;
mod mitigations;
mod nested;
mod network;
mod nodes;
mod probes;
mod real;
mod reports;
mod scenarios;
mod services;
mod stacks;
mod storage;
mod support;
mod tables;
mod torture;
