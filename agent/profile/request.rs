//! A container's CPU request, from the weights that the kubelet and its runtime made of it. The
//! agent reads no pod's spec, since that may hold secrets.

use super::Workload;
use super::counter::gauge;

/// People ask for round numbers of millicores.
const STEPS: [u64; 7] = [1000, 500, 250, 100, 50, 10, 5];
const MOST_MILLICORES: u64 = 256_000;

fn shares(millicores: u64) -> u64 {
    (millicores * 1024 / 1000).max(2)
}

/// As the kubelet converts shares, and as runtimes did until 2025.
pub fn linear_weight(millicores: u64) -> u64 {
    1 + (shares(millicores) - 2) * 9999 / 262_142
}

/// As later runtimes do, so that the two defaults meet.
fn curved_weight(millicores: u64) -> u64 {
    let log = (shares(millicores) as f64).log2();
    10f64.powf((log * log + 125.0 * log) / 612.0 - 7.0 / 34.0).ceil() as u64
}

impl Workload {
    pub fn has_qos(&self, class: &str) -> bool {
        self.identity.qos.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(class))
    }

    pub fn cpu_limit_millicores(&self) -> Option<u64> {
        let quota = self.gauge(gauge::CPU_MAX_US).filter(|&it| it > 0)?;
        quota.saturating_mul(1000).checked_div(self.gauge(gauge::CPU_MAX_PERIOD_US)?)
    }

    /// Its own CPU request in CPUs, or where that is not known, its pod's. `None` for no request.
    pub fn reserved_cpus(&self) -> Option<f64> {
        self.identity.pod_uid.as_ref()?;
        let of_pod = || Some(self.cpu_weight(1)? as f64 * 1000.0 / linear_weight(1_000_000) as f64);
        let own = self.cpu_request_millicores().map(|it| it as f64 / 1000.0);
        own.or_else(of_pod).filter(|&it| it > 0.0)
    }

    /// `None` outside a pod, and under cgroup v2 where other containers of its pod have requests too.
    pub fn cpu_request_millicores(&self) -> Option<u64> {
        self.identity.pod_uid.as_ref()?;
        if self.has_qos("besteffort") {
            return Some(0);
        }
        if self.has_qos("guaranteed") {
            return self.cpu_limit_millicores();
        }
        if let Some(shares) = self.gauge(gauge::CPU_SHARES) {
            return Some(shares.saturating_mul(1000).div_ceil(1024));
        }
        let (own, pods) = (self.cpu_weight(0)?, self.cpu_weight(1)?);
        let least = pods.min(10_000).saturating_sub(1) * 262_142 / 9999 * 1000 / 1024;
        let fits =
            |&it: &u64| linear_weight(it) == pods && [pods, curved_weight(it)].contains(&own);
        let near = |step: u64| (least / step..=(least + 30) / step + 1).map(move |it| it * step);
        STEPS.into_iter().flat_map(near).filter(|it| (1..=MOST_MILLICORES).contains(it)).find(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_requests_are_read_back_under_either_runtime() {
        let request = |own, pods| {
            let mut it = Workload::default();
            it.identity_mut().pod_uid = Some("u".into());
            it.gauges.extend([("cpu_weight".into(), own), ("cpu_weight_1_up".into(), pods)]);
            it.cpu_request_millicores()
        };
        assert_eq!(curved_weight(1000), 100);
        for asked in [50, 100, 150, 200, 250, 300, 500, 750, 1000, 1500, 4000] {
            let pods = linear_weight(asked);
            assert_eq!(
                [request(pods, pods), request(curved_weight(asked), pods)],
                [Some(asked); 2]
            );
        }
        assert_eq!(request(curved_weight(100), linear_weight(1100)), None);
    }
}
