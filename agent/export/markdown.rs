//! A post-mortem that fits one screen of a ticket. The browser's "copy" asks for the same.

use std::io::Write;

use anyhow::Result;

use super::text::{parties, when};
use super::{Excerpt, Selection};
use crate::finding::{Finding, Outlook, Severity};
use crate::profile::{Mode, Profile};
use crate::text::{count, printable};

const EVIDENCE_LINES: usize = 8;
/// After the first, which is told whole.
const MENTIONED: usize = 4;

/// All text in it is plain.
pub struct Page<'a> {
    pub title: String,
    pub opening: Vec<String>,
    /// Worst first.
    pub findings: Vec<&'a Finding>,
    pub unseen: Vec<String>,
}

impl<'a> Page<'a> {
    pub fn of(excerpt: &'a Excerpt, selection: &Selection) -> Page<'a> {
        let outlook = excerpt.outlook();
        let is_told = |it: &&Finding| it.severity > Severity::Info || outlook != Outlook::Trouble;
        let mut words = outlook.in_words(excerpt.whole).into_iter();
        Page {
            title: selection.title(excerpt.whole),
            opening: words.by_ref().take(usize::from(outlook != Outlook::Trouble)).collect(),
            findings: excerpt.findings.iter().filter(is_told).collect(),
            unseen: words.chain(lacks(excerpt.whole)).collect(),
        }
    }

    pub fn text(&self) -> Result<String> {
        let mut text = Vec::new();
        self.write(&mut text)?;
        Ok(String::from_utf8(text)?)
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "## kprof: {}\n", plain(&self.title))?;
        self.opening.iter().try_for_each(|it| writeln!(out, "{}\n", plain(it)))?;
        if let Some((first, rest)) = self.findings.split_first() {
            finding(first, out)?;
            for it in rest.iter().take(MENTIONED) {
                writeln!(out, "Also **{}**: {}\n", it.severity.name(), plain(&it.summary))?;
            }
            if rest.len() > MENTIONED {
                writeln!(out, "There are {} more findings.\n", rest.len() - MENTIONED)?;
            }
        }
        let unseen = if self.unseen.is_empty() {
            "nothing that kprof can measure.".into()
        } else {
            self.unseen.join(" ")
        };
        Ok(writeln!(out, "**Not measured:** {}", plain(&unseen))?)
    }
}

pub fn lacks(profile: &Profile) -> impl Iterator<Item = String> {
    let off = profile.probes.iter().filter(|it| it.mode == Mode::Off && !it.was_left_out());
    let off = Vec::from_iter(off.map(|it| it.name.as_str()));
    let dropped = profile.dropped.iter().filter(|it| *it.1 > 0);
    let dropped =
        Vec::from_iter(dropped.map(|(cause, &times)| format!("{} {cause}", count(times))));
    let said = |what, list: String| (!list.is_empty()).then(|| format!("{what}: {list}."));
    said("Probes that were off", off.join(", "))
        .into_iter()
        .chain(said("Dropped", dropped.join(", ")))
}

fn finding(it: &Finding, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "### {}: {}\n", it.severity.name(), plain(&it.summary))?;
    writeln!(out, "**When:** {} ({})\n", plain(&when(it)), it.basis.name())?;
    let causes = Vec::from_iter(it.particulars.chain.iter().rev().map(|link| plain(&link.summary)));
    if !causes.is_empty() {
        writeln!(out, "**Chain of causes:** {}\n", causes.join(" → "))?;
    }
    code(parties(it).iter().chain(it.evidence.iter().take(EVIDENCE_LINES)), out)?;
    writeln!(out, "**Fix:** {}\n", plain(&it.fix))?;
    code(it.particulars.command.iter().chain(&it.particulars.placement), out)?;
    if let Some(undo) = &it.particulars.undo {
        writeln!(out, "{} **Undo:**\n", plain(&it.particulars.outcome().unwrap_or_default()))?;
        code([undo], out)?;
    }
    Ok(())
}

/// Indented, since no line can end such a block.
fn code<'a>(lines: impl IntoIterator<Item = &'a String>, out: &mut dyn Write) -> Result<()> {
    let block: String = lines.into_iter().map(|it| format!("    {}\n", printable(it))).collect();
    Ok(if block.is_empty() { Ok(()) } else { writeln!(out, "{block}") }?)
}

/// No name can then become markup, a link or a mention.
fn plain(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text.trim()).chars() {
        let starts_a_list = matches!(letter, '-' | '+' | '=' | '.' | ')')
            && escaped.bytes().all(|it| it.is_ascii_digit());
        let starts_a_link = match letter {
            '/' => escaped.ends_with(':'),
            '.' => escaped.to_ascii_lowercase().ends_with("www"),
            _ => false,
        };
        if starts_a_list || starts_a_link || "\\`*_[]<>|~&#@!$".contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert!(!plain("a\n# b").contains('\n'));
        assert_eq!(plain("- <b>[a](http://www.x) @all"), r"\- \<b\>\[a\](http:\//www\.x) \@all");
    }
}
