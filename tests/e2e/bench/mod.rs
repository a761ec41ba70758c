//! Benchmarks. They print figures and judge none.

mod agent;
mod disk;
mod overhead;
mod peers;
mod tables;

use std::time::Instant;

use crate::support::*;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The first quartile, the median and the third quartile.
fn quartiles(values: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[((values.len() - 1) * quarter + 2) / 4])
}

#[test]
#[ignore = "make bench"]
fn start() {
    let time_one = |_| {
        let began = Instant::now();
        let _recorder = Recorder::start(&[]);
        began.elapsed().as_secs_f64()
    };
    let [low, median, high] = quartiles((0..9).map(time_one));
    println!("\nStart of record to sampling: {median:.2} s ({low:.2} to {high:.2})");
}
