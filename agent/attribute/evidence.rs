//! What the resources have to go by in one slice.

use super::daemons::Daemons;
use super::denials::Takers;
use super::floods::RecentDentries;
use super::memory::Memory;
use super::sampled::KernelTime;
use super::shares::Shares;
use super::storage::{Traffic, Usual};
use crate::raw::RawSlice;

/// What earlier slices leave for later ones.
#[derive(Default)]
pub struct Recent {
    pub shares: Shares,
    pub dentries: RecentDentries,
    pub usual: Usual,
    pub takers: Takers,
    pub memory: Memory,
}

pub struct Evidence<'a, 'b> {
    pub slice: &'a RawSlice,
    pub recent: &'b mut Recent,
    pub kernel_time: Vec<KernelTime<'a>>,
    pub traffic: Traffic<'a>,
    pub daemons: Daemons,
}
