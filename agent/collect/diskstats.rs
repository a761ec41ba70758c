//! `/proc/diskstats`: what each block device has served since the host started.

use std::fs;

use crate::profile::DeviceNumber;
use crate::raw::History;

pub struct Device {
    pub number: DeviceNumber,
    pub name: String,
    /// Its reads and its writes.
    pub history: [History; 2],
    /// The time of all its requests, flushes and discards too.
    pub request_ms: u64,
}

pub fn read() -> Vec<Device> {
    parse(&fs::read_to_string("/proc/diskstats").unwrap_or_default())
}

fn parse(text: &str) -> Vec<Device> {
    let of_line = |line: &str| {
        let mut fields = line.split_whitespace();
        let number = DeviceNumber::parse(&format!("{}:{}", fields.next()?, fields.next()?))?;
        let name = fields.next()?.into();
        let counts: Vec<u64> = fields.map_while(|it| it.parse().ok()).collect();
        let request_ms = *counts.get(10)?;
        // Requests, merges, sectors and milliseconds, for reads and then for writes.
        let history = [0, 4].map(|at| History {
            requests: counts[at],
            bytes: counts[at + 2].saturating_mul(512),
            took_ns: counts[at + 3].saturating_mul(1_000_000),
        });
        Some(Device { number, name, history, request_ms })
    };
    text.lines().filter_map(of_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_reads_writes_and_their_time_and_a_short_one_nothing() {
        let [disk] = &parse(" 8 0 sda 1 2 3 4 5 6 7 8 0 10 110 0 0\n 7 0 loop0 0\n")[..] else {
            panic!("one device");
        };
        assert_eq!((disk.number.to_string(), &*disk.name), ("8:0".into(), "sda"));
        let history = disk.history.map(|it| (it.requests, it.bytes, it.took_ns));
        assert_eq!(history, [(1, 1536, 4_000_000), (5, 3584, 8_000_000)]);
        assert_eq!(disk.request_ms, 110);
    }
}
