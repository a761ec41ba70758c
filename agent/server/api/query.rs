//! The query string of the data routes.

use axum::extract::Query;
use axum::http::Uri;
use clap::ValueEnum;

use crate::export::{Format, Selection};
use crate::profile::View;
use crate::store::{Range, SECOND};

const MAX_QUERY_BYTES: usize = 8192;
const DEFAULT_LENGTH_NS: u64 = 300 * SECOND;

#[derive(Debug, PartialEq)]
pub struct Question {
    pub range: Range,
    /// Whether `from` or `to` was given.
    pub is_dated: bool,
    pub selection: Selection,
    pub format: Format,
}

/// A parameter left empty counts as absent. The error is a message for the client.
pub fn parse(uri: &Uri, now_unix_ns: u64) -> Result<Question, String> {
    if uri.query().is_some_and(|query| query.len() > MAX_QUERY_BYTES) {
        return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
    }
    let Query(pairs): Query<Vec<(String, String)>> =
        Query::try_from_uri(uri).map_err(|_| "the query is not URL-encoded")?;
    const NAMES: [&str; 5] = ["from", "to", "cgroup", "view", "format"];
    let mut values = [None; NAMES.len()];
    for (name, value) in &pairs {
        let index = NAMES.iter().position(|known| known == name).ok_or_else(|| {
            format!("there is no parameter {name:?}; choose from {}", NAMES.join(", "))
        })?;
        if !value.trim().is_empty() && values[index].replace(value.trim()).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    let [from, to, cgroup, view, format] = values;

    let time = |name: &str, text: Option<&str>| {
        let parsed = text.map(|text| unix_ns(text).ok_or(text)).transpose();
        parsed.map_err(|text| {
            format!(
                "{name}={text:?} is no time; give Unix seconds, or RFC 3339 such as \
                 2026-01-31T03:12:00Z"
            )
        })
    };
    let (from, to) = (time("from", from)?, time("to", to)?);
    let to_unix_ns = to.unwrap_or(now_unix_ns);
    let from_unix_ns = from.unwrap_or(to_unix_ns.saturating_sub(DEFAULT_LENGTH_NS));
    if from_unix_ns >= to_unix_ns {
        return Err(format!("from must be earlier than {}", to.map_or("now", |_| "to")));
    }
    let is_dated = from.or(to).is_some();
    let format = format.map_or(Ok(Format::Json), |name| {
        Format::from_str(name, true).map_err(|_| {
            format!("there is no format {name:?}; choose from text, json, folded, pprof, svg, html, kprof")
        })
    })?;
    let view = view.map_or(View::Cpu, View::from_name);
    Ok(Question {
        range: Range { from_unix_ns, to_unix_ns, whole_windows: !is_dated },
        is_dated,
        selection: Selection { view, cgroup: cgroup.map(str::to_owned) },
        format,
    })
}

fn unix_ns(text: &str) -> Option<u64> {
    if !text.is_ascii() {
        return None;
    }
    if text.contains(':') { rfc3339(text) } else { seconds(text) }
}

/// Not through `f64`, which cannot hold today's time to the nanosecond.
fn seconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    // More digits than this are milliseconds, which would pass for a far year.
    let whole: u64 = whole.parse().ok().filter(|&whole| whole < 100_000_000_000)?;
    let nanos: u64 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(whole.saturating_mul(SECOND).saturating_add(nanos))
}

fn rfc3339(text: &str) -> Option<u64> {
    // A `+` that was not escaped in the URL arrives as a space, before the zone.
    let with_plus = || text.rsplit_once(' ').map(|(local, zone)| format!("{local}+{zone}"));
    let time: jiff::Timestamp = text.parse().ok().or_else(|| with_plus()?.parse().ok())?;
    Some(time.as_nanosecond().clamp(0, u64::MAX.into()) as u64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    const NOW: u64 = 1_800_000_000 * SECOND;

    fn ask(query: &str) -> Result<Question, String> {
        parse(&format!("/?{query}").parse().unwrap(), NOW)
    }

    #[test]
    fn times_are_read_as_people_write_them() {
        for from in [
            "1700000000.5",
            "2023-11-14T22:13:20.5Z",
            "2023-11-14t22:13:20.500z",
            "2023-11-15T00:13:20.5%2B02:00",
            "2023-11-15T03:43:20.5+05:30",
            "2023-11-14%2014:13:20.5-08:00%0A",
        ] {
            let range = ask(&format!("from={from}")).unwrap().range;
            assert_eq!((range.from_unix_ns, range.to_unix_ns), (1_700_000_000_500_000_000, NOW));
        }
        assert_eq!(ask("from=&to=&cgroup=").unwrap().range.from_unix_ns, NOW - 300 * SECOND);
        assert_eq!(ask("to=1000").unwrap().range.from_unix_ns, 700 * SECOND);
    }

    #[test]
    fn a_mistake_is_named() {
        for (query, expected) in [
            ("from=yesterday", "is no time"),
            ("from=-5", "is no time"),
            ("from=1700000000000", "Unix seconds"),
            ("from=2023-11-14T22:13:20", "RFC 3339"),
            ("from=2023-02-30T00:00:00Z", "is no time"),
            ("from=9&to=8", "earlier than to"),
            ("from=1900000000", "earlier than now"),
            ("from=1&from=2", "twice"),
            ("form=1", "no parameter"),
            ("format=xml", "no format"),
            (&format!("cgroup={}", "a".repeat(9000)), "longer than"),
        ] {
            assert!(ask(query).unwrap_err().contains(expected), "{query}");
        }
    }

    proptest! {
        #![proptest_config(seeded(4000))]

        #[test]
        fn any_query_gives_a_range_or_a_message(
            query in "((from|to|cgroup|view|format|[a-z]{0,2})=?\
                      ([0-9]{1,22}|[0-9]{4}-[01][0-9]-[0-3][0-9]T[0-2][0-9]:[0-6]0:[0-6]0|\
                      [-+][0-9]{2}:[0-9]{2}|%[0-9A-F]{0,2}|%C3%A9|[-+.:Z]){0,4}&?){0,3}"
        ) {
            match ask(&query) {
                Ok(Question { range, .. }) => prop_assert!(range.from_unix_ns < range.to_unix_ns),
                Err(message) => prop_assert!(!message.is_empty() && !message.contains('\n')),
            }
        }
    }
}
