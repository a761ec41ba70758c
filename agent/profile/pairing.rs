//! Lines up two profiles whose cgroup paths, container ids and sampling rates differ.

use rustc_hash::FxHashMap;

use super::*;

impl Profile {
    /// For each workload: a name that outlives a restart, and its busiest process, for when that
    /// name is only an id.
    pub fn match_keys(&self) -> Vec<[String; 2]> {
        let mut samples: FxHashMap<(WorkloadId, &str), u64> = FxHashMap::default();
        for row in self.samples.iter().filter(|row| row.origin.view == View::Cpu) {
            let sum = samples.entry((row.origin.workload, &row.origin.process)).or_default();
            *sum = sum.saturating_add(row.value);
        }
        let mut busiest = vec![(0, ""); self.workloads.len()];
        for ((workload, process), sum) in samples {
            busiest[workload as usize] = busiest[workload as usize].max((sum, process));
        }
        let keys = self.workloads.iter().zip(busiest);
        keys.map(|(it, (_, process))| [lasting_name(&it.identity), process.to_owned()]).collect()
    }

    /// The CPU time that one sample stands for, judged by the workloads that have samples.
    pub fn ns_per_sample(&self) -> Option<f64> {
        let mut samples = vec![0.0; self.workloads.len()];
        for row in self.samples.iter().filter(|row| row.origin.view == View::Cpu) {
            samples[row.origin.workload as usize] += row.value as f64;
        }
        let sampled = self.workload_ids().filter(|&id| samples[id as usize] > 0.0);
        let ns = total(sampled.filter_map(|id| self.cpu_ns(id)));
        (ns > 0).then(|| ns as f64 / samples.iter().sum::<f64>())
    }

    /// A name for each workload of both profiles; those that are the same workload share one.
    pub fn paired_names(&self, after: &Profile) -> [Vec<String>; 2] {
        let keys = [self.match_keys(), after.match_keys()];
        let [early, late] = [0, 1].map(|side| unmatched(&keys[side], &keys[1 - side]));
        let mut names = keys.each_ref().map(|keys| keys.iter().map(|[name, _]| name.clone()));
        let mut names: [Vec<String>; 2] = names.each_mut().map(|names| names.collect());
        for (process, ids) in &early {
            if let ([early], Some([late])) = (&ids[..], late.get(process).map(Vec::as_slice)) {
                names[0][*early] = names[1][*late].clone();
            }
        }
        names
    }
}

/// A pod's own name ends in a random suffix, so its controller's stands in for it.
fn lasting_name(identity: &Identity) -> String {
    match (&identity.namespace, &identity.owner, &identity.container) {
        (Some(namespace), Some(owner), Some(container)) => {
            format!("{namespace}/{}/{container}", owner.rsplit('/').next().unwrap_or(owner))
        }
        _ => identity.name.clone(),
    }
}

/// The workloads whose name the other side lacks, by their busiest process.
fn unmatched<'a>(keys: &'a [[String; 2]], other: &[[String; 2]]) -> FxHashMap<&'a str, Vec<usize>> {
    let names: rustc_hash::FxHashSet<&String> = other.iter().map(|[name, _]| name).collect();
    let mut by_process: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (id, [name, process]) in keys.iter().enumerate() {
        if !names.contains(name) && !process.is_empty() {
            by_process.entry(process).or_default().push(id);
        }
    }
    by_process
}

#[cfg(test)]
mod tests {
    use super::super::synthetic::incident;

    #[test]
    fn pods_match_by_controller_and_bare_ids_by_process() {
        let mut sides = [incident(), incident()];
        for (side, suffix) in sides.iter_mut().zip(["x1", "y2"]) {
            let pod = side.workloads[0].identity_mut();
            pod.name = format!("shop/web-{suffix}/app");
            pod.namespace = Some("shop".into());
            pod.owner = Some("Deployment/web".into());
            pod.container = Some("app".into());
            side.workloads[1].identity_mut().name = suffix.into();
        }
        let [before, after] = sides[0].paired_names(&sides[1]);
        assert_eq!(before, ["shop/web/app", "y2", "hog"]);
        assert_eq!(before, after);

        // Two candidates run the same program, so neither is guessed at.
        sides[1].workloads[2].identity_mut().name = "z3".into();
        assert_eq!(sides[0].paired_names(&sides[1])[0][1], "x1");
    }
}
