//! Small profiles for the tests of rules.

use crate::profile::*;

pub struct Sketch(Builder);

impl Sketch {
    pub fn new(duration_ns: u64) -> Self {
        let mut builder = Builder::default();
        builder.profile.slices.push(Slice { start_unix_ns: 0, duration_ns });
        Sketch(builder)
    }

    pub fn profile(&self) -> &Profile {
        &self.0.profile
    }

    fn workload(&mut self, cgroup: &str) -> WorkloadId {
        let identity =
            Identity { cgroup: cgroup.into(), name: cgroup.into(), ..Identity::default() };
        let id = self.0.workload(&identity.into());
        self.0.workload_mut(id).selected = true;
        id
    }

    pub fn fact(&mut self, name: &str, value: &str) {
        self.0.profile.host.facts.insert(name.into(), value.into());
    }

    pub fn count(&mut self, cgroup: &str, counters: &[(&str, u64)]) {
        let id = self.workload(cgroup);
        for &(name, value) in counters {
            self.0.profile.measured.insert(name.into(), Precision::Exact);
            self.0.count(0, id, name, value);
        }
    }

    pub fn tally(&mut self, cgroup: &str, tally: &str, label: &str, value: u64) {
        let id = self.workload(cgroup);
        self.0.tally(0, id, tally, label, value);
    }

    pub fn profile_mut(&mut self) -> &mut Profile {
        &mut self.0.profile
    }

    pub fn blame(
        &mut self,
        victim: &str,
        culprit: Option<&str>,
        resource: Resource,
        lost_ns: u64,
    ) -> &mut Blame {
        let (victim, culprit) = (self.workload(victim), culprit.map(|it| self.workload(it)));
        let cause = Cause {
            victim,
            culprit,
            resource,
            detail: synthetic::mutex(Some("f")),
            basis: Basis::Measured,
        };
        self.0.profile.blame.push(Blame::new(0, cause, lost_ns, 100));
        self.0.profile.blame.last_mut().unwrap()
    }

    /// `folded` is as in the folded format, with `module!` before a frame that needs one.
    pub fn sample(&mut self, cgroup: &str, process: &str, folded: &str, value: u64) {
        let frame = |text: &str| match (text.strip_suffix("_[k]"), text.split_once('!')) {
            (Some(name), _) => Frame::new(name, FrameKind::Kernel),
            (_, Some((module, name))) => {
                Frame { module: Some(module.into()), ..Frame::new(name, FrameKind::User) }
            }
            _ => Frame::new(text, FrameKind::User),
        };
        let stack = self.0.stack_of(&folded.split(';').map(frame).collect::<Vec<_>>());
        let workload = self.workload(cgroup);
        let origin = Origin {
            view: View::Cpu,
            workload,
            peer: None,
            resource: None,
            process: process.into(),
            stack,
        };
        self.0.add_sample(Sample { slice: 0, origin, value });
    }
}
