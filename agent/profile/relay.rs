//! The daemon between a victim and its culprit. Files store the names of the fields, as JSON.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::Resource;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Relay {
    /// Its cgroup and its name, where it was seen.
    pub via: Option<(Arc<str>, Arc<str>)>,
    pub channel: Channel,
    pub because: Because,
}

/// How a client reaches it, in the order of the programs' numbers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, VariantArray,
)]
pub enum Channel {
    Stream,
    Datagram,
    Pipe,
    Fuse,
    Fanotify,
    Futex,
    Audit,
}

/// Why it kept the victim waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Because {
    /// It worked for the culprit.
    Client,
    /// It lost time to the culprit.
    HeldUp(Resource),
    Itself,
}

impl Channel {
    /// For one that was not seen.
    pub fn daemon(self) -> &'static str {
        if self == Channel::Audit { "the audit daemon" } else { "a daemon" }
    }
}

/// Such as `socket of redis, busy with another client`.
impl Display for Relay {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let way = match self.channel {
            Channel::Stream => "socket",
            Channel::Datagram => "datagram socket",
            Channel::Pipe => "pipe",
            Channel::Fuse => "FUSE filesystem",
            Channel::Fanotify => "fanotify permission",
            Channel::Futex => "shared mutex",
            Channel::Audit => "backlog",
        };
        write!(out, "{way} of {}", self.via.as_ref().map_or(self.channel.daemon(), |it| &it.1))?;
        match self.because {
            Because::Client => write!(out, ", busy with another client"),
            Because::HeldUp(resource) => write!(out, ", itself {}", resource.about().words),
            Because::Itself => Ok(()),
        }
    }
}
