//! A bounded set of counters whose labels come and go.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub type Labels = Vec<(&'static str, Arc<str>)>;

/// How much of a series' recent activity is left after one more window.
const DECAY: f64 = 0.8;

struct Counter {
    total: u64,
    recent: f64,
    idle_windows: u32,
    /// What each of the last windows added, newest first, in a set that slides.
    lately: VecDeque<u64>,
}

pub struct Series {
    counters: FxHashMap<Labels, Counter>,
    /// What found no place, under labels that have few values.
    overflow: FxHashMap<Labels, u64>,
    capacity: usize,
    expiry_windows: u32,
    slides: bool,
}

impl Series {
    /// `coarse` is how many of the `most` series the overflow may take.
    pub fn new((most, coarse): (usize, usize), expiry_windows: u32) -> Self {
        let capacity = most - coarse;
        let (counters, overflow) = Default::default();
        Series { counters, overflow, capacity, expiry_windows, slides: false }
    }

    /// Also keeps what `recent` needs.
    pub fn sliding(self) -> Self {
        Series { slides: true, ..self }
    }

    /// Adds one window. When the set is full, a newcomer displaces a series that is far quieter,
    /// so a new incident always shows; any other is added up under `coarse` of its labels.
    pub fn add_window(
        &mut self,
        amounts: impl IntoIterator<Item = (Labels, u64)>,
        coarse: impl Fn(Labels) -> Labels,
    ) {
        for counter in self.counters.values_mut() {
            counter.recent *= DECAY;
            counter.idle_windows += 1;
            if self.slides {
                counter.lately.truncate(self.expiry_windows as usize - 1);
                counter.lately.push_front(0);
            }
        }
        let mut newcomers: FxHashMap<Labels, u64> = FxHashMap::default();
        for (labels, amount) in amounts.into_iter().filter(|&(_, amount)| amount > 0) {
            match self.counters.get_mut(&labels) {
                Some(counter) => {
                    add(&mut counter.total, amount);
                    counter.recent = counter.recent.max(amount as f64);
                    counter.idle_windows = 0;
                    counter.lately.front_mut().into_iter().for_each(|latest| add(latest, amount));
                }
                None => add(newcomers.entry(labels).or_default(), amount),
            }
        }
        self.counters.retain(|_, counter| counter.idle_windows < self.expiry_windows);

        let mut newcomers: Vec<(Labels, u64)> = newcomers.into_iter().collect();
        newcomers.sort_unstable_by_key(|&(_, amount)| std::cmp::Reverse(amount));
        self.make_room(&newcomers);
        for (labels, total) in newcomers {
            if self.counters.len() < self.capacity {
                let lately = self.slides.then_some(total).into_iter().collect();
                self.counters.insert(
                    labels,
                    Counter { total, recent: total as f64, idle_windows: 0, lately },
                );
            } else {
                self.add_overflow(coarse(labels), total);
            }
        }
    }

    /// Ends every other series. One that stood still would read as a rate of zero.
    pub fn retain(&mut self, keep: impl Fn(&Labels) -> bool) {
        self.counters.retain(|labels, _| keep(labels));
        self.overflow.retain(|labels, _| keep(labels));
    }

    /// For what is known to be too small for a series of its own.
    pub fn add_overflow(&mut self, coarse_labels: Labels, amount: u64) {
        add(self.overflow.entry(coarse_labels).or_default(), amount);
    }

    fn make_room(&mut self, largest_first: &[(Labels, u64)]) {
        let Some(waiting) = largest_first.get(self.capacity - self.counters.len()..) else {
            return;
        };
        let mut quietest: Vec<_> = self.counters.iter().map(|(key, it)| (key, it.recent)).collect();
        quietest.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
        let displaced: Vec<Labels> = (quietest.into_iter().zip(waiting))
            .take_while(|((_, recent), (_, amount))| 4.0 * recent < *amount as f64)
            .map(|((labels, _), _)| labels.clone())
            .collect();
        for labels in displaced {
            self.counters.remove(&labels);
        }
    }

    /// What each series has gained within the time in which it would expire. Prometheus cannot work
    /// that out, since it never sees the zero that a new series starts from.
    pub fn recent(&self) -> impl Iterator<Item = (&Labels, u64)> {
        self.counters.iter().map(|(labels, counter)| {
            (labels, crate::profile::total(counter.lately.iter().copied()))
        })
    }

    pub fn totals(&self) -> impl Iterator<Item = (&Labels, u64)> {
        let counters = self.counters.iter().map(|(labels, counter)| (labels, counter.total));
        counters.chain(self.overflow.iter().map(|(labels, &total)| (labels, total)))
    }
}

fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(series: &mut Series, amounts: &[(&str, u64)]) -> Vec<String> {
        let labels = |name: &str| vec![("name", Arc::from(name))];
        series.add_window(amounts.iter().map(|&(name, n)| (labels(name), n)), |_| labels("rest"));
        let mut shown: Vec<_> = series.totals().map(|(it, n)| format!("{}={n}", it[0].1)).collect();
        shown.sort();
        shown
    }

    #[test]
    fn a_full_set_admits_an_incident_and_forgets_the_dead() {
        let series = &mut Series::new((3, 1), 3);
        assert_eq!(window(series, &[("a", 5), ("b", 4), ("c", 3)]), ["a=5", "b=4", "rest=3"]);
        assert_eq!(window(series, &[("a", 5), ("b", 4), ("c", 6)]), ["a=10", "b=8", "rest=9"]);
        assert_eq!(window(series, &[("a", 5), ("big", 99)]), ["a=15", "big=99", "rest=9"]);
        window(series, &[("a", 1)]);
        window(series, &[("a", 1)]);
        assert_eq!(window(series, &[("a", 1)]), ["a=18", "rest=9"]);
    }

    #[test]
    fn what_is_recent_includes_a_first_window_and_slides() {
        let series = &mut Series::new((3, 1), 3).sliding();
        let recent = [8, 0, 2, 1, 0].map(|amount| {
            window(series, &[("a", amount)]);
            series.recent().map(|(_, sum)| sum).sum::<u64>()
        });
        assert_eq!(recent, [8, 8, 10, 3, 3]);
    }
}
