//! Moments and lengths of time, as people type and read them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};

const SECOND: u64 = 1_000_000_000;

pub const MOMENT_FORMS: &str =
    "give Unix seconds, RFC 3339, or a time such as -1h, 03:12 or 2026-01-31 03:12";

pub fn now_unix_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// A length of time above zero. A bare number is in seconds, and `M` is a minute.
pub fn parse_duration(typed: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);
    let text = typed.trim().to_lowercase();
    let text = regex_lite::Regex::new(r"mos?\b")
        .map_or(text.clone(), |it| it.replace_all(&text, "months").into());
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text).ok(),
    };
    let valid = parsed.filter(|length| !length.is_zero() && *length <= LONGEST);
    valid.ok_or("give a length of time above zero, such as 10s, 1h30m, 30 days or 1mo".into())
}

/// Unix nanoseconds. A time with no zone is in `zone`, and one with no date is the latest such.
pub fn parse_moment(typed: &str, now_unix_ns: u64, zone: &TimeZone) -> Option<u64> {
    let text = typed.trim();
    if !text.is_ascii() {
        return None;
    }
    let ago = |length: &str| {
        Some(now_unix_ns.saturating_sub(parse_duration(length).ok()?.as_nanos() as u64))
    };
    match text.strip_prefix('-').or(text.strip_suffix(" ago")) {
        _ if text.eq_ignore_ascii_case("now") => Some(now_unix_ns),
        Some(length) => ago(length).filter(|_| length.contains(char::is_alphabetic)),
        None if text.contains([':', '-']) => {
            Some(on_the_clock(text, now_unix_ns, zone)?.as_nanosecond().clamp(0, u64::MAX.into())
                as u64)
        }
        None => seconds(text),
    }
}

/// A moment, where a length of time is that long ago. Only a large bare number is Unix time.
pub fn parse_since(typed: &str) -> Result<u64, String> {
    let now = now_unix_ns();
    let is_unix_time = typed.trim().parse::<f64>().is_ok_and(|seconds| seconds >= 1e9);
    let ago = parse_duration(typed)
        .ok()
        .filter(|_| !is_unix_time)
        .map(|it| now.saturating_sub(it.as_nanos() as u64));
    ago.or_else(|| parse_moment(typed, now, &TimeZone::system())).ok_or(MOMENT_FORMS.into())
}

/// As the agent's routes take it.
pub fn unix_seconds(unix_ns: u64) -> String {
    format!("{}.{:09}", unix_ns / SECOND, unix_ns % SECOND)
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

fn on_the_clock(text: &str, now_unix_ns: u64, zone: &TimeZone) -> Option<Timestamp> {
    if let Some(local) = text.strip_suffix(" UTC").or(text.strip_suffix(['Z', 'z'])) {
        return on_the_clock(local, now_unix_ns, &TimeZone::UTC);
    }
    // A `+` that was not escaped in a URL arrives as a space.
    let with_offset = |joint: &str| {
        text.rsplit_once(' ')
            .and_then(|(local, offset)| format!("{local}{joint}{offset}").parse().ok())
    };
    if let Some(exact) = text.parse().ok().or_else(|| with_offset("")).or_else(|| with_offset("+"))
    {
        return Some(exact);
    }
    if let Ok(local) = text.parse::<civil::DateTime>() {
        return zone.to_timestamp(local).ok();
    }
    let time: civil::Time =
        format!("{text:0>5}").parse().ok().filter(|_| !text.contains(['+', '-']))?;
    let now = zoned(now_unix_ns, zone);
    let on = |date: civil::Date| zone.to_timestamp(date.to_datetime(time)).ok();
    on(now.date())
        .filter(|&today| today <= now.timestamp())
        .or_else(|| on(now.date().yesterday().ok()?))
}

fn zoned(unix_ns: u64, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_nanosecond(unix_ns.into()).unwrap_or_default().to_zoned_datetime(zone.clone())
}

/// Such as `2026-01-31 03:12:05 +01:00`, which can be typed back in.
pub fn moment(unix_ns: u64) -> String {
    let time = zoned(unix_ns, &TimeZone::system());
    time.strftime(if time.offset().is_zero() { "%F %T UTC" } else { "%F %T %:z" }).to_string()
}

/// The same, without the date where that is `other`'s.
pub fn moment_after(unix_ns: u64, other_unix_ns: u64) -> String {
    let (text, other) = (moment(unix_ns), moment(other_unix_ns));
    text.strip_prefix(other.split_inclusive(' ').next().unwrap_or_default()).unwrap_or(&text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them() {
        const DAY: u64 = 86_400_000;
        for (typed, ms) in [
            ("10", 10_000),
            ("1.5s", 1_500),
            (" 2 min ", 120_000),
            ("10S", 10_000),
            ("1m30s", 90_000),
            ("0.25", 250),
            ("1M", 60_000),
            ("30 days", 30 * DAY),
            ("2w", 14 * DAY),
            ("1 Week", 7 * DAY),
        ] {
            assert_eq!(parse_duration(typed), Ok(Duration::from_millis(ms)), "{typed}");
        }
        for month in ["1mo", "1 month", "1 MO"] {
            assert_eq!(parse_duration(month).unwrap().as_secs() / 86_400, 30);
        }
        for typed in ["", "0", "0s", "-5", "ten", "5x", "nan", "inf", "1e30", "1,5s"] {
            assert!(parse_duration(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn moments_are_read_as_people_type_them() {
        // 2023-11-14 23:13:20 in a zone that is an hour ahead.
        let (now, zone) = (1_700_000_000, TimeZone::fixed(jiff::tz::offset(1)));
        let ago = |typed: &str| {
            parse_moment(typed, now * SECOND, &zone).map(|it| now as i64 - (it / SECOND) as i64)
        };
        for (typed, seconds) in [
            ("now", 0),
            ("-1h", 3600),
            ("5 min ago", 300),
            ("23:13", 20),
            ("23:13:19", 1),
            ("23:14", 86_360),
            ("3:13", 72_020),
            ("22:13 UTC", 20),
            ("2023-11-14 23:13", 20),
            ("2023-11-14T23:13:00", 20),
            ("2023-11-14", 83_600),
            ("2023-11-14 23:13:20 +01:00", 0),
            ("2023-11-14 22:13:20 UTC", 0),
        ] {
            assert_eq!(ago(typed), Some(seconds), "{typed}");
        }
        assert_eq!(ago(&moment(now * SECOND)), Some(0));
        assert_eq!(
            ["yesterday", "-5", "25:00", "2023-02-30 10:00", "03:12+05:00", ""].map(ago),
            [None; 6]
        );
    }
}
