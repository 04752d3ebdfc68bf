//! What stands in for a forgotten result, and what brings one back.

use super::{Item, OldResults, names};
use crate::decision::Decision;
use crate::history::{Form, Hidden, Rewrite, ToolResult};
use crate::output::{Draft, Output, RecallMarkers, Tools, Treatment};

/// A stub's own words.
const FRAME_BYTES: usize = 100;

/// The room for the names that a result held, as a percentage of it and at most. They answer most of the questions that
/// would otherwise be recalls.
#[derive(Clone, Copy)]
pub struct Names(usize, usize);

pub const NAMES: Names = Names(8, 1500);
/// A sweep leaves hundreds of stubs.
pub const NAMES_IN_SWEEP: Names = Names(4, 300);

fn names_bytes(item: &Item, Names(percent, most): Names) -> usize {
    (item.size * percent / 100).min(most)
}

/// About how large an item's stub will be.
pub fn bytes(item: &Item, room: Names) -> usize {
    item.profile.wrapper_bytes + FRAME_BYTES + item.profile.intent.label.len() + names_bytes(item, room)
}

pub fn of(index: usize, reason: &str, room: Names, old: &OldResults) -> Option<Rewrite> {
    let item = &old.items[index];
    let (intent, parts) = (&item.profile.intent, old.history.results[index].decode()?);
    let output = Output::unwrap(parts.clone(), &old.tools);
    let original = output.text();
    let id = old.markers.id(&original);
    let held = names::pick(&original, names_bytes(item, room));
    let held = if held.is_empty() { String::new() } else { format!("; some of its names: {}", held.join(" ")) };
    let (lines, way) = (original.lines().count(), old.markers.way_to(&id));
    let mut stub = format!("[old output of {} omitted: {lines} lines{held}; recall: {way}]", intent.label);

    // Project rules can come as a note in the middle of the output.
    let draft = Draft::new(Output::unwrap(parts, &old.tools), &old.tools);
    let notes = draft.lines.chunk_by(|a, b| a.treatment == b.treatment).filter(|run| {
        run[0].treatment == Treatment::Protected && (run.len() > 1 || run[0].text.contains("<system-reminder>"))
    });
    notes.flatten().for_each(|line| stub.extend(["\n", &line.text]));

    let texts = std::iter::once(stub.clone()).chain(std::iter::repeat("[omitted]".to_owned()));
    let parts = output.rewrap(texts.take(output.bodies().count()).collect());
    let form = Form { hides: Some(Hidden::Forgotten), ..Form::new(Decision::Forgetting, parts, Some(id)) };
    Some(Rewrite { form, original, sent: stub, label: intent.label.clone(), reason: reason.to_owned() })
}

/// Completes a harness's "file unchanged", which counts on an `earlier` read that the model no longer sees whole.
pub fn restore(
    notice: &ToolResult,
    earlier: &ToolResult,
    form: &Form,
    markers: &RecallMarkers,
    tools: &Tools,
) -> Option<Rewrite> {
    let output = Output::unwrap(notice.decode()?, tools);
    let addition = match form.decision {
        Decision::Forgetting if form.recall.is_none() => return None,
        Decision::Forgetting => format!(
            "[that earlier read is omitted above, and had this text]\n{}",
            Output::unwrap(earlier.decode()?, tools).text()
        ),
        _ if markers.can_recall() => {
            format!("[that earlier read is shortened above; recall: {}]", markers.way_to(form.recall.as_ref()?))
        }
        _ => return None,
    };
    let mut texts: Vec<_> = output.bodies().map(str::to_owned).collect();
    texts.last_mut()?.extend(["\n", &addition]);
    Some(Rewrite {
        sent: texts.join("\n"),
        form: Form::new(Decision::Recall, output.rewrap(texts), form.recall.clone()),
        original: output.text(),
        label: "an unchanged file".to_owned(),
        reason: "the harness pointed at a read that was not sent whole".to_owned(),
    })
}
