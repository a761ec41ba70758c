use super::*;

const MIB: u64 = 1 << 20;
const HOST_BYTES: u64 = 1024 * MIB;

fn reading(entries: Vec<Entry>, uses: &[(CgroupId, u64)], gone: &[CgroupId]) -> RawSlice {
    let steady = |&(cgroup, now)| MemoryUse { cgroup, before: now, now, ..MemoryUse::default() };
    let memory = MemoryReading {
        host_bytes: HOST_BYTES,
        uses: uses.iter().map(steady).collect(),
        gone: gone.into(),
        ..MemoryReading::default()
    };
    RawSlice { memory, ..slice(entries, vec![]) }
}

#[test]
fn a_removed_cgroup_is_not_accused_of_a_later_kill_and_nor_is_the_root_for_what_it_left() {
    let [_, victim, hog, _] = CGROUPS;
    let once = |cgroup, event| Entry { cgroup, event, amount: 0, count: 1 };
    let in_all = once(CgroupId::ROOT, Event::MemoryHeld { bytes: 700 * MIB });
    let kill = once(victim, Event::Killed { pid: 7, owner: None });
    let accused = |gone: &[CgroupId]| {
        let profile = attribute(&[
            &[reading(vec![in_all], &[(victim, 50 * MIB), (hog, 600 * MIB)], &[])],
            &[reading(vec![], &[], gone)],
            &[reading(vec![in_all, kill], &[], &[])],
        ]);
        let [denial] = &profile.denials[..] else { panic!("{:?}", profile.denials) };
        denial.refusal.culprit.map(|id| profile.workload(id).identity.cgroup.clone())
    };
    assert_eq!(accused(&[]).as_deref(), Some("/3"));
    assert_eq!(accused(&[hog]), None);
}
