//! The browser view and its data as one file that opens from disk.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};

use super::assets::Assets;
use super::{Selection, ui};
use crate::profile::{Profile, View};

/// In `index.html`, the two marks around the links to other files.
const LINKS_MARK: &str = "<!-- links -->";

/// The fragment that shows a selection.
pub fn state_of(profile: &Profile, selection: &Selection) -> String {
    let Selection { view, own, victims, culprit, resource, invert, .. } = selection;
    let has_sides = !victims.is_empty() || culprit.is_some();
    let workload = selection.path_in(profile);
    let flag = |is_on: bool| is_on.then(|| "1".to_owned());
    let pairs = [
        (
            "tab",
            (*view != View::Cpu || has_sides)
                .then(|| if has_sides { "blame" } else { "stacks" }.into()),
        ),
        ("view", (*view != View::Cpu).then(|| view.name().into())),
        ("below", flag(workload.is_some() && !own)),
        ("workload", workload),
        ("resource", resource.map(|it| it.name().into())),
        ("invert", flag(*invert)),
    ];
    let given = pairs
        .into_iter()
        .filter_map(|(key, value)| Some(format!("{key}={}", escaped(&value?, b"&+="))));
    given.collect::<Vec<_>>().join("&")
}

/// The page opens at the fragment `state`, whose story in Markdown is `ticket`.
pub fn write<'a>(
    sides: impl IntoIterator<Item = ui::Data<'a>>,
    state: &str,
    ticket: &str,
    out: &mut dyn Write,
) -> Result<()> {
    let page = text_of("index.html")?;
    let [head, _, rest] = page.split(LINKS_MARK).collect::<Vec<_>>()[..] else {
        anyhow::bail!("index.html has lost its marks");
    };
    // A page on disk may not load modules from files, and a data URL has no relative imports.
    let mut imports = BTreeMap::new();
    for name in Assets::iter().filter(|name| name.ends_with(".js")) {
        let source = text_of(&name)?.replace("from \"./", "from \"kprof/");
        imports.insert(
            format!("kprof/{name}"),
            format!("data:text/javascript;charset=utf-8,{}", escaped(&source, b"")),
        );
    }
    let imports = serde_json::json!({ "imports": imports });
    // With no `<` left, no name can end the element or open a comment.
    let data =
        serde_json::to_string(&(state, Vec::from_iter(sides), ticket))?.replace('<', "\\u003c");
    let nonce = format!("{:016x}", crate::random::number());
    let style = text_of("style.css")?;
    Ok(write!(
        out,
        r#"{head}<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; base-uri 'none'">
<style nonce="{nonce}">{style}</style>
<script type="application/json" id="profiles">{data}</script>
<script type="importmap" nonce="{nonce}">{imports}</script>
<script type="module" nonce="{nonce}">import "kprof/main.js";</script>{rest}"#
    )?)
}

fn text_of(name: &str) -> Result<String> {
    let file = Assets::get(name).with_context(|| format!("{name} is not built in"))?;
    Ok(String::from_utf8(file.data.into_owned())?)
}

/// For a URL, with these bytes escaped too.
fn escaped(text: &str, also: &[u8]) -> String {
    let mut url = String::new();
    for byte in text.bytes() {
        if matches!(byte, b'%' | b'#' | b'<' | b'?' | ..b' ' | b'~'..) || also.contains(&byte) {
            url.push_str(&format!("%{byte:02x}"));
        } else {
            url.push(byte.into());
        }
    }
    url
}
