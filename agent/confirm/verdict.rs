//! From pairs of spells to a verdict. It is pure.

use serde::Serialize;

/// With fewer, the interval means little.
pub const LEAST_PAIRS: usize = 10;
/// A smaller effect is no ground for moving anyone.
const NOTABLE: f64 = 0.1;
/// The interval of a notable effect must stay above this.
const NEGLIGIBLE: f64 = 0.03;
/// In threads, as for a warning. Any busy process moves this much of the host's own work about.
const LEAST_TIME_SAVED: f64 = 0.05;
/// For 99.9%, since the experiment may stop at any of several looks.
const NORMAL_QUANTILE: f64 = 3.29;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Confirmed,
    Cleared,
    Inconclusive,
}

/// One figure in two neighbouring spells.
#[derive(Clone, Copy)]
pub struct Pair {
    pub running: f64,
    pub paused: f64,
}

/// `effect` is the share of its progress or its time that the victim gains in a pause.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Effect {
    pub running: f64,
    pub paused: f64,
    pub effect: f64,
    pub low: f64,
    pub high: f64,
}

impl Effect {
    pub fn on_progress(pairs: &[Pair]) -> Option<Effect> {
        Effect::of(pairs, |running, paused| running.max(paused))
    }

    /// `working` is the victim's CPU time. All are in threads.
    pub fn on_lost_time(pairs: &[Pair], working: f64) -> Option<Effect> {
        // A nearly idle victim's few waits are no large share of anything.
        Effect::of(pairs, |running, paused| -(working + running.max(paused)).max(0.1))
    }

    /// `whole` gives what the difference is a share of, and is negative where less is better.
    fn of(pairs: &[Pair], whole: impl Fn(f64, f64) -> f64) -> Option<Effect> {
        let count = pairs.len() as f64;
        let mean = |figure: &dyn Fn(&Pair) -> f64| pairs.iter().map(figure).sum::<f64>() / count;
        let (running, paused) = (mean(&|it| it.running), mean(&|it| it.paused));
        let whole = whole(running, paused);
        if pairs.len() < LEAST_PAIRS || whole == 0.0 {
            return None;
        }
        let variance = mean(&|it| (it.paused - it.running - (paused - running)).powi(2));
        let reach = student_quantile(count - 1.0) * (variance / (count - 1.0)).sqrt() / whole.abs();
        let effect = (paused - running) / whole;
        Some(Effect { running, paused, effect, low: effect - reach, high: effect + reach })
    }

    fn is_gain(&self) -> bool {
        self.effect >= NOTABLE && self.low > NEGLIGIBLE
    }
}

/// Fisher's expansion.
fn student_quantile(freedom: f64) -> f64 {
    let z = NORMAL_QUANTILE;
    z + (z.powi(3) + z) / (4.0 * freedom)
        + (5.0 * z.powi(5) + 16.0 * z.powi(3) + 3.0 * z) / (96.0 * freedom.powi(2))
        + (3.0 * z.powi(7) + 19.0 * z.powi(5) + 17.0 * z.powi(3) - 15.0 * z)
            / (384.0 * freedom.powi(3))
}

/// `doubt` says why the lack of an effect would prove nothing.
pub fn judge(
    progress: Option<Effect>,
    lost: Option<Effect>,
    doubt: Option<String>,
) -> (Verdict, String) {
    let effects = || progress.iter().chain(&lost);
    let is_slower_in_pauses = progress.is_some_and(|it| it.high < -NEGLIGIBLE);
    let loses_less = lost.is_some_and(|it| it.is_gain());
    let saves_little = lost.is_some_and(|it| it.running - it.paused < LEAST_TIME_SAVED);
    let (verdict, reason) = match doubt {
        _ if progress.is_some_and(|it| it.is_gain()) => {
            (Verdict::Confirmed, "the victim gets more done while the suspect is paused")
        }
        _ if loses_less && is_slower_in_pauses => (
            Verdict::Inconclusive,
            "the victim loses less time in a pause but gets less done, so the suspect may be giving it work",
        ),
        _ if loses_less && !saves_little => {
            (Verdict::Confirmed, "the victim loses less time while the suspect is paused")
        }
        _ if effects().next().is_none() => (
            Verdict::Inconclusive,
            "too few spells were measured; give a longer --duration or --spell",
        ),
        Some(doubt) => return (Verdict::Inconclusive, doubt),
        None if loses_less => (
            Verdict::Inconclusive,
            "a pause saves the victim under 5% of a thread; try again when it is busier",
        ),
        None if progress.is_some() && effects().all(|it| it.high < NOTABLE) => {
            (Verdict::Cleared, "pausing the suspect gains the victim under a tenth")
        }
        None => (Verdict::Inconclusive, "the noise could hide an effect; give a longer --duration"),
    };
    (verdict, reason.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn verdict(noise: &[(f64, f64)], slowdown: f64, doubt: Option<&str>) -> Verdict {
        let pair = |&(a, b): &(f64, f64)| Pair { running: (1.0 + a) / slowdown, paused: 1.0 + b };
        let pairs: Vec<Pair> = noise.iter().map(pair).collect();
        judge(Effect::on_progress(&pairs), None, doubt.map(Into::into)).0
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn noise_confirms_nobody_and_clears_no_culprit(
            noise in prop::collection::vec((-0.3..0.3, -0.3..0.3), 24..60),
        ) {
            prop_assert_ne!(verdict(&noise, 1.0, None), Verdict::Confirmed);
            prop_assert_ne!(verdict(&noise, 1.25, None), Verdict::Cleared);
            prop_assert_eq!(verdict(&noise, 2.0, None), Verdict::Confirmed);
        }
    }

    #[test]
    fn a_doubt_or_too_few_spells_clear_nobody() {
        let calm = [(0.0, 0.01); 12];
        assert_eq!(verdict(&calm, 1.0, None), Verdict::Cleared);
        assert_eq!(verdict(&calm, 1.0, Some("it lasts")), Verdict::Inconclusive);
        assert_eq!(verdict(&calm[..5], 9.0, None), Verdict::Inconclusive);
    }

    #[test]
    fn a_light_victims_few_waits_neither_confirm_nor_clear() {
        let steady = Effect::on_progress(&[Pair { running: 1000.0, paused: 1000.0 }; 12]);
        let with_loss = |running| {
            let lost = Effect::on_lost_time(&[Pair { running, paused: 0.009 }; 12], 0.03);
            judge(steady, lost, None).0
        };
        assert_eq!(
            [0.01, 0.025, 0.1].map(with_loss),
            [Verdict::Cleared, Verdict::Inconclusive, Verdict::Confirmed]
        );
    }

    #[test]
    fn the_quantile_is_that_of_the_table() {
        assert!((student_quantile(11.0) - 4.437).abs() < 0.02);
    }
}
