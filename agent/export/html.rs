//! The browser view and its data as one file that opens from disk.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;

use anyhow::{Context, Result};

use super::assets::Assets;
use super::{Excerpt, ui};

/// In `index.html`, the two marks around the links to other files.
const LINKS_MARK: &str = "<!-- links -->";

pub fn write(excerpts: &[Excerpt], out: &mut dyn Write) -> Result<()> {
    let page = text_of("index.html")?;
    let [head, _, rest] = page.split(LINKS_MARK).collect::<Vec<_>>()[..] else {
        anyhow::bail!("index.html has lost its marks");
    };
    // A page on disk may not load modules from files, and a data URL has no relative imports.
    let mut imports = BTreeMap::new();
    for name in Assets::iter().filter(|name| name.ends_with(".js")) {
        let source = text_of(&name)?.replace("from \"./", "from \"kprof/");
        imports.insert(format!("kprof/{name}"), data_url(&source));
    }
    let imports = serde_json::json!({ "imports": imports });
    let data: Vec<ui::Data> = excerpts.iter().map(ui::Data::of).collect();
    // With no `<` left, no name can end the element or open a comment.
    let data = serde_json::to_string(&data)?.replace('<', "\\u003c");
    let nonce = format!("{:016x}", RandomState::new().hash_one(0));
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

fn data_url(source: &str) -> String {
    let mut url = String::from("data:text/javascript;charset=utf-8,");
    for byte in source.bytes() {
        match byte {
            b'%' | b'#' | b'<' | b'?' | ..b' ' | b'~'.. => url.push_str(&format!("%{byte:02x}")),
            _ => url.push(byte.into()),
        }
    }
    url
}
