//! What a range of history lacks, and who ran in it. Both come from the coarsest spans, one at a
//! time, so they hold for a range of any length.

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};

use anyhow::Result;

use super::database::Span;
use super::read::Part;
use super::{Range, Store};
use crate::export::unseen::Unseen;
use crate::profile::reduce::follows;
use crate::profile::{Gap, Profile, Resource};

/// What one span saw. A span never changes, so this is kept for as long as it has no parent.
pub struct Sight {
    span: Span,
    /// Starts and ends.
    recorded: Vec<(u64, u64)>,
    gaps: Vec<Gap>,
    unwatched: Vec<Resource>,
}

impl Sight {
    fn of(span: Span, profile: &Profile) -> Sight {
        let runs = profile.slices.chunk_by(|a, b| follows(a.end_unix_ns(), b.start_unix_ns));
        let is_unwatched = |it: &Resource| !profile.slices.is_empty() && !profile.measures(*it);
        Sight {
            span,
            recorded: runs
                .map(|it| (it[0].start_unix_ns, it[it.len() - 1].end_unix_ns()))
                .collect(),
            gaps: profile.gaps.clone(),
            unwatched: Resource::ALL.iter().copied().filter(is_unwatched).collect(),
        }
    }
}

impl Store {
    /// Within the ends of history.
    pub fn unseen(&self, range: Range) -> Result<Unseen> {
        let Some((oldest, newest)) = self.status().extent else { return Ok(Unseen::default()) };
        let (from, to) = (range.from_unix_ns.max(oldest), range.to_unix_ns.min(newest));
        let sights = self.sights(range)?;
        let mut recorded = Vec::from_iter(sights.iter().flat_map(|it| it.recorded.iter().copied()));
        recorded.push((to, to));
        recorded.sort_unstable();
        let (mut gaps, mut reached) = (Vec::new(), from);
        for (start, end) in recorded {
            if reached < start && !follows(reached, start) {
                gaps.push(Gap { start_unix_ns: reached, end_unix_ns: start, probe: None });
            }
            reached = reached.max(end);
        }
        gaps.extend(sights.iter().flat_map(|it| it.gaps.iter().cloned()));
        gaps.sort();
        let mut joined = Profile::default();
        for gap in gaps {
            let (start_unix_ns, end_unix_ns) =
                (gap.start_unix_ns.max(from), gap.end_unix_ns.min(to));
            if start_unix_ns < end_unix_ns {
                joined.add_gap(Gap { start_unix_ns, end_unix_ns, ..gap });
            }
        }
        let unwatched = sights.iter().flat_map(|it| &it.unwatched).map(|it| it.name().into());
        Ok(Unseen { gaps: joined.gaps, unwatched: BTreeSet::from_iter(unwatched) })
    }

    /// The profiles that hold the range and perhaps more, newest first.
    pub fn outline(&self, range: Range) -> Result<impl Iterator<Item = Result<Profile>>> {
        let roots = self.parts(range, |database| database.roots())?;
        let inside = roots.into_iter().rev().filter(move |(span, _)| range.overlaps(span));
        Ok(inside.map(|part| self.load_part(&part)))
    }

    fn sights(&self, range: Range) -> Result<Vec<Arc<Sight>>> {
        let roots = self.parts(range, |database| database.roots())?;
        let mut known = self.sights.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|sight| roots.iter().any(|(span, _)| *span == sight.span));
        let sight = |part @ (span, _): &Part| {
            if let Some(sight) = known.iter().find(|it| it.span == *span) {
                return Ok(Arc::clone(sight));
            }
            let sight = Arc::new(Sight::of(*span, &self.load_part(part)?));
            known.push(Arc::clone(&sight));
            Ok(sight)
        };
        roots.iter().filter(|(span, _)| range.overlaps(span)).map(sight).collect()
    }
}
