//! Numbers and untrusted names as text for people.

use std::borrow::Cow;

/// Escapes whatever could move a terminal's cursor, end a line or reorder the text around it.
pub fn printable(name: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !name.contains(is_unsafe) {
        return Cow::Borrowed(name);
    }
    let mut escaped = String::with_capacity(name.len() + 8);
    for c in name.chars() {
        if is_unsafe(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// Decodes a fixed-size kernel string, which ends at the first NUL and may be cut mid-character.
pub fn from_kernel(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
}

/// A length of time, such as `3.2 s` or `540 µs`.
pub fn duration(ns: u64) -> String {
    let (value, unit) = match ns {
        0..1_000 => return format!("{ns} ns"),
        1_000..999_500 => (ns as f64 / 1e3, "µs"),
        999_500..999_500_000 => (ns as f64 / 1e6, "ms"),
        _ => (ns as f64 / 1e9, "s"),
    };
    if value < 99.95 { format!("{value:.1} {unit}") } else { format!("{value:.0} {unit}") }
}

/// A long time, to the nearest of its largest unit that keeps it telling.
pub fn rough_duration(ns: u64) -> String {
    let seconds = ns as f64 / 1e9;
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 1.75 * length).unwrap_or((1.0, "s"));
    format!("{} {unit}", count((seconds / length).round().max(1.0) as u64))
}

/// As `from_kernel`, but names that differ stay different.
pub fn distinct_name(bytes: &[u8]) -> String {
    let shown = |chunk: std::str::Utf8Chunk| {
        let marks = chunk.invalid().iter().map(|byte| format!("\u{fffd}{byte:02x}"));
        chunk.valid().replace('\u{fffd}', "\u{fffd}\u{fffd}") + &marks.collect::<String>()
    };
    bytes.split(|&byte| byte == 0).next().unwrap_or_default().utf8_chunks().map(shown).collect()
}

/// A count with thousands separators.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    let mut grouped = String::new();
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// A size, such as `2.0 MiB`.
pub fn bytes(value: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match value.checked_ilog2().unwrap_or(0) / 10 {
        0 => format!("{value} B"),
        step => {
            format!(
                "{:.1} {}",
                value as f64 / (1u64 << (10 * step)) as f64,
                units[step as usize - 1]
            )
        }
    }
}

/// A fraction as a percentage, with a decimal only where it matters.
pub fn percent(fraction: f64) -> String {
    let value = fraction * 100.0;
    if value < 9.95 { format!("{value:.1}%") } else { format!("{value:.0}%") }
}

/// Such as `1 node` or `3 nodes`.
pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_on_one_line() {
        assert_eq!(printable("a\n\x1b[2J\u{202e}é"), "a\\n\\u{1b}[2J\\u{202e}é");
        assert_eq!(from_kernel(b"caf\xc3\0stale"), "caf\u{fffd}");
    }

    #[test]
    fn numbers_read_naturally() {
        assert_eq!(duration(3_210_000_000), "3.2 s");
        assert_eq!(duration(999_999), "1.0 ms");
        assert_eq!(duration(540_000), "540 µs");
        assert_eq!(count(1_234_567), "1,234,567");
        assert_eq!(bytes(2 << 20), "2.0 MiB");
        assert_eq!(percent(0.0312), "3.1%");
    }
}
