//! The query string of the data routes.

use axum::extract::Query;
use axum::http::Uri;
use jiff::tz::TimeZone;

use crate::export::Request;
use crate::store::{Range, SECOND};
use crate::time::{MOMENT_FORMS, parse_duration, parse_moment};

const MAX_QUERY_BYTES: usize = 8192;
const DEFAULT_LENGTH_NS: u64 = 300 * SECOND;

#[derive(Debug, PartialEq)]
pub struct Question {
    pub range: Range,
    /// Whether any time was given.
    pub is_dated: bool,
    /// The length of a range that ends with the newest window.
    pub last_ns: Option<u64>,
    /// How much earlier the baseline is.
    pub earlier_ns: Option<u64>,
    pub request: Request,
}

/// A parameter left empty counts as absent. The error is a message for the client.
pub fn parse(uri: &Uri, now_unix_ns: u64, newest_unix_ns: Option<u64>) -> Result<Question, String> {
    if uri.query().is_some_and(|query| query.len() > MAX_QUERY_BYTES) {
        return Err(format!("the query is longer than {MAX_QUERY_BYTES} bytes"));
    }
    let Query(pairs): Query<Vec<(String, String)>> =
        Query::try_from_uri(uri).map_err(|_| "the query is not URL-encoded")?;
    const TIMES: [&str; 4] = ["from", "to", "last", "earlier"];
    let mut values = std::collections::BTreeMap::new();
    for (name, value) in &pairs {
        let known = || TIMES.into_iter().chain(Request::parameters());
        if known().all(|it| it != name) {
            return Err(format!(
                "there is no parameter {name:?}; choose from {}",
                known().collect::<Vec<_>>().join(", ")
            ));
        }
        if !value.trim().is_empty() && values.insert(name.as_str(), value.trim()).is_some() {
            return Err(format!("{name} is given twice"));
        }
    }
    let [from, to, last, earlier] = TIMES.map(|name| values.remove(name));
    let mut request = Request::default();
    values.into_iter().try_for_each(|(name, value)| request.set(name, value))?;

    let time = |name: &str, text: Option<&str>| {
        let read = |text| parse_moment(text, now_unix_ns, &TimeZone::system()).ok_or(text);
        text.map(read)
            .transpose()
            .map_err(|text| format!("{name}={text:?} is no time; {MOMENT_FORMS}"))
    };
    let (from, to) = (time("from", from)?, time("to", to)?);
    let length = |name: &str, text: Option<&str>| {
        text.map(|text| {
            parse_duration(text)
                .map(|it| it.as_nanos() as u64)
                .map_err(|why| format!("for {name}, {why}"))
        })
        .transpose()
    };
    let (last_ns, earlier_ns) = (length("last", last)?, length("earlier", earlier)?);
    if last_ns.is_some() && from.or(to).is_some() {
        return Err("give last, or from and to".into());
    }
    let to_unix_ns = to.or(newest_unix_ns.filter(|_| last_ns.is_some())).unwrap_or(now_unix_ns);
    let from_unix_ns =
        from.unwrap_or(to_unix_ns.saturating_sub(last_ns.unwrap_or(DEFAULT_LENGTH_NS)));
    if from_unix_ns >= to_unix_ns {
        return Err(format!("from must be earlier than {}", to.map_or("now", |_| "to")));
    }
    let is_dated = from.or(to).or(last_ns).is_some();
    let (start, end) = request.range.unwrap_or((from_unix_ns, to_unix_ns));
    if earlier_ns.is_some_and(|earlier| earlier < end.saturating_sub(start)) {
        return Err("the baseline would overlap the range; give a longer earlier".into());
    }
    Ok(Question {
        range: Range { from_unix_ns, to_unix_ns, whole_windows: !is_dated },
        is_dated,
        last_ns,
        earlier_ns,
        request,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::synthetic::seeded;

    const NOW: u64 = 1_800_000_000 * SECOND;

    fn ask(query: &str) -> Result<Question, String> {
        parse(&format!("/?{query}").parse().unwrap(), NOW, None)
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
        assert_eq!(ask("from=-1h").unwrap().range.from_unix_ns, NOW - 3600 * SECOND);
        assert_eq!(ask("to=1000").unwrap().range.from_unix_ns, 700 * SECOND);
    }

    #[test]
    fn a_mistake_is_named() {
        for (query, expected) in [
            ("from=yesterday", "is no time"),
            ("from=-5", "is no time"),
            ("from=1700000000000", "Unix seconds"),
            ("last=5m&to=now", "give last, or"),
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
