use proptest::prelude::*;

use super::*;
use crate::profile::Builder;
use crate::profile::synthetic::{any_profile, incident, seeded};

fn compare<'a>(before: &'a Profile, after: &'a Profile, view: View) -> Comparison<'a> {
    Comparison::new(before, after, &Selection { view, cgroup: None }).unwrap()
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn twice_as_long_at_the_same_rate_is_no_change(once in any_profile()) {
        let mut twice = Builder::default();
        twice.absorb(&once);
        twice.absorb(&once);
        let twice = twice.finish();
        let comparison = compare(&twice, &once, View::Wait);
        let changes = Changes::of(&comparison);
        prop_assert!(changes.paths.is_empty() && changes.functions.is_empty());
        prop_assert!(changes.blame.is_empty());
    }

    #[test]
    fn scaling_keeps_the_total(before in any_profile(), after in any_profile()) {
        let comparison = compare(&before, &after, View::Cpu);
        let samples: u64 = comparison.selections[0].samples(&before).map(|it| it.value).sum();
        let scaled: u64 = comparison.paths().rows.iter().map(|row| row.values[0]).sum();
        prop_assert!((scaled as f64 - samples as f64 * comparison.stack_scale(&View::Cpu)).abs() <= 1.0);
        for format in [Format::Text, Format::Json, Format::Svg, Format::Pprof] {
            comparison.write(format, &mut std::io::sink()).unwrap();
        }
    }
}

#[test]
fn a_workload_is_followed_to_its_new_cgroup() {
    let (before, mut after) = (incident(), incident());
    after.workloads[1].identity.cgroup = "/moved".into();
    after.blame.clear();
    after.samples.retain(|sample| sample.origin.view != View::Cause || sample.slice == 0);
    let selection = Selection { view: View::Cause, cgroup: Some("/batch/indexer".into()) };
    let comparison = Comparison::new(&before, &after, &selection).unwrap();
    let changes = Changes::of(&comparison);
    assert_eq!((changes.paths[0].before, changes.paths[0].after), (3_200_000_000, 800_000_000));
    assert_eq!(changes.paths[0].path.last().unwrap().name, "iterate_dir");
    assert_eq!((changes.blame[0].victim, changes.blame[0].after_ns), ("api", Some(0)));
}

#[test]
fn a_probe_that_was_off_is_no_improvement() {
    let (before, mut after) = (incident(), incident());
    after.blame.clear();
    after.probes.retain(|probe| probe.name != "lock");
    assert_eq!(Changes::of(&compare(&before, &after, View::Cpu)).blame[0].after_ns, None);
}

#[test]
fn the_sampling_rate_is_no_change() {
    let (mut before, after) = (incident(), incident());
    before.samples.iter_mut().for_each(|sample| sample.value *= 5);
    assert!(Changes::of(&compare(&before, &after, View::Cpu)).functions.is_empty());
}
