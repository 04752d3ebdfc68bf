//! trommel's entries in a patch file, which is a list in YAML. Each is one marked line of JSON, so nothing else in the
//! file has to be understood.

use anyhow::ensure;
use serde_json::{Value, json};

/// Stands where the file had `[]`, to which no entry can be added.
const WAS_EMPTY: &str = "# trommel: was ";

/// The file with the plugin `id` loaded or, without `plugin`, no longer.
pub(super) fn load(text: Option<&str>, id: &str, plugin: Option<Value>) -> anyhow::Result<Option<String>> {
    let (own, mark) = (text.unwrap_or_default(), format!(" # {id}"));
    let ending = if own.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines = Vec::from_iter(own.split_inclusive('\n').map(str::to_owned));
    let is_ours = |line: &String| line.starts_with("- {") && line.trim_end().ends_with(&mark);
    let is_content = |line: &String| !(line.trim().is_empty() || line.trim().starts_with('#') || line.trim() == "---");
    let place = lines.iter().position(is_ours);
    lines.retain(|line| !is_ours(line));
    let Some(mut plugin) = plugin else {
        if place.is_none() {
            return Ok(text.map(str::to_owned));
        }
        if !lines.iter().any(is_content)
            && let Some(line) = lines.iter_mut().find(|line| line.starts_with(WAS_EMPTY))
        {
            line.drain(..WAS_EMPTY.len());
        }
        return Ok((!lines.is_empty()).then(|| lines.concat()));
    };
    let first = lines.iter().position(is_content);
    if let Some(line) = first.map(|first| &mut lines[first]) {
        if line.split('#').next().unwrap_or_default().trim() == "[]" {
            line.insert_str(0, WAS_EMPTY);
        } else {
            ensure!(line.starts_with('-'), "it is not a list with each entry's `-` at the start of a line");
        }
    }
    plugin["id"] = id.into();
    // Before the user's entries, which can then change it, and whose last line may have no end.
    let place = place.or(first).unwrap_or(0);
    lines.insert(place, format!("- {}{mark}{ending}", json!({"insert": [plugin]})));
    Ok(Some(lines.concat()))
}
