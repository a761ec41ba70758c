//! Ratios of timings, with intervals that assume nothing about the shape of the noise.

use serde::Serialize;

/// With fewer, even the extremes of the rounds do not give the confidence.
pub const MIN_ROUNDS: u32 = 7;
const CONFIDENCE: f64 = 0.98;
/// Where code and data land in memory moves a timing this much, the same way in every round.
const RESOLUTION: f64 = 0.02;
/// "No difference" takes an interval within this factor, either way.
const NEGLIGIBLE: f64 = 1.15;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// False where the difference is within the noise.
    pub differs: bool,
    /// False where the noise could hide a difference that matters.
    pub conclusive: bool,
}

impl Ratio {
    /// For timings that were taken side by side, round by round.
    pub fn paired(timings: &[f64], baseline: &[f64]) -> Ratio {
        let ratios: Vec<f64> =
            timings.iter().zip(baseline).map(|(ours, base)| ours / base).collect();
        let (low, high) = interval(&ratios);
        Ratio::new(median(&ratios), low, high)
    }

    /// For timings from different runs.
    pub fn unpaired(timings: &[f64], baseline: &[f64]) -> Ratio {
        let ((low, high), (base_low, base_high)) = (interval(timings), interval(baseline));
        Ratio::new(median(timings) / median(baseline), low / base_high, high / base_low)
    }

    fn new(median: f64, low: f64, high: f64) -> Ratio {
        let differs = (low > 1.0 || high < 1.0) && (median - 1.0).abs() > RESOLUTION;
        Ratio {
            median,
            low,
            high,
            differs,
            conclusive: differs || (high <= NEGLIGIBLE && low >= 1.0 / NEGLIGIBLE),
        }
    }
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}

/// `values` must not be empty.
pub fn median(values: &[f64]) -> f64 {
    let values = sorted(values);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The sign test's interval for the median: each value falls below it by the toss of a coin.
fn interval(values: &[f64]) -> (f64, f64) {
    let values = sorted(values);
    let count = values.len();
    let mut exactly = 0.5f64.powi(count as i32);
    let (mut at_most, mut trimmed) = (exactly, 0);
    while trimmed + 1 < count / 2 {
        exactly *= (count - trimmed) as f64 / (trimmed + 1) as f64;
        at_most += exactly;
        if 2.0 * at_most > 1.0 - CONFIDENCE {
            break;
        }
        trimmed += 1;
    }
    (values[trimmed], values[count - 1 - trimmed])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_binomial_table() {
        let ranks = |count: u32| interval(&(1..=count).map(f64::from).collect::<Vec<_>>());
        assert_eq!([ranks(7), ranks(11), ranks(20)], [(1.0, 7.0), (2.0, 10.0), (5.0, 16.0)]);
    }

    #[test]
    fn a_wide_interval_proves_nothing() {
        assert!(!Ratio::new(1.1, 0.5, 2.72).conclusive);
        assert!(Ratio::new(1.0, 0.98, 1.03).conclusive && Ratio::new(2.0, 1.3, 2.72).conclusive);
    }

    #[test]
    fn drift_hides_no_cost_and_noise_makes_none() {
        let baseline = [100.0, 130.0, 95.0, 160.0, 110.0, 90.0, 140.0];
        let dearer = baseline.map(|ns| ns * 1.1);
        let ratio = Ratio::paired(&dearer, &baseline);
        assert!(ratio.differs && (ratio.median - 1.1).abs() < 1e-9);
        assert!(!Ratio::unpaired(&dearer, &baseline).differs);
        assert!(
            !Ratio::paired(&[120.0, 125.0, 110.0, 170.0, 130.0, 95.0, 150.0], &baseline).differs
        );
        assert!(!Ratio::paired(&baseline.map(|ns| ns * 1.01), &baseline).differs);
    }
}
