//! Hands each new result to the decision that it belongs to.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{Deciders, Inputs, Log, Plan, Timeline, batch};
use crate::decision::Decision;
use crate::forgetting;
use crate::history::{Form, Hidden, Rewrite};
use crate::output::Kind;
use crate::recall::Recalls;
use crate::shortening::{self, NewResult};

/// The lines that one request may have decided, which bounds its time and memory. Results past them go whole.
const MAX_LINES: usize = 400_000;
/// Each result is compared with all before it, so even a short one counts for this many lines.
const LINES_PER_RESULT: usize = 200;

/// Gives the `new` results their forms.
pub async fn decide(
    inputs: &Inputs<'_>,
    timeline: &mut Timeline<'_>,
    new: &[usize],
    deciders: &impl Deciders,
    plan: &mut Plan,
) {
    let mut lines = 0;
    let within_limit = new.iter().copied().take_while(|index| {
        lines += timeline.results[*index].profile.lines.count().max(LINES_PER_RESULT);
        lines <= MAX_LINES
    });
    // Reads and recalls go in order, since each may refer to those before it. The others may wait for a judge, so they
    // go side by side, and none of them can count on how another will look.
    let (in_order, others): (Vec<usize>, Vec<usize>) = within_limit.partition(|index| {
        let intent = &timeline.results[*index].profile.intent;
        intent.kind >= Kind::Edit || intent.directives.is_some()
    });
    let (mut rewrites, mut recalls) = (Vec::new(), Recalls::default());
    for index in in_order {
        let rewrite = if timeline.results[index].profile.intent.directives.is_some() {
            recall(inputs, timeline, index, &mut recalls, deciders).await
        } else {
            rewrite(inputs, timeline, index, &others, deciders).await
        };
        timeline.results[index].form = rewrite.as_ref().and_then(|rewrite| inputs.form_to_send(rewrite));
        rewrites.push((index, rewrite));
    }
    let judged = join_all(others.iter().map(|index| rewrite(inputs, timeline, *index, &others, deciders))).await;
    rewrites.extend(others.into_iter().zip(judged));
    rewrites.sort_by_key(|(index, _)| *index);

    for (index, mut rewrite) in rewrites.into_iter().filter_map(|(index, rewrite)| Some((index, rewrite?))) {
        let mut earlier = timeline.results[..index].iter().filter_map(|result| result.form.as_ref()?.hides);
        if earlier.all(|hidden| hidden >= Hidden::Forgotten) {
            inputs.markers.explain(&mut rewrite);
        }
        timeline.results[index].form = inputs.form_to_send(&rewrite);
        let result = &timeline.results[index];
        plan.note(inputs, result.subject, rewrite, |rewrite| result.would_remove(&rewrite.form));
    }
}

async fn recall(
    inputs: &Inputs<'_>,
    timeline: &Timeline<'_>,
    index: usize,
    recalls: &mut Recalls,
    deciders: &impl Deciders,
) -> Option<Rewrite> {
    let result = &timeline.results[index];
    let original = async |id: &_| deciders.original(Clone::clone(id), timeline.hidden_under(id).is_some()).await;
    let mut answer = recalls.answer(result.original, &result.profile.intent, inputs.tools, original).await?;
    answer.form.images = answer.form.recall.as_ref().map(|id| timeline.images_under(id)).unwrap_or_default();
    Some(answer)
}

/// The MCP tool answers with text, so the images are added to its answer here.
fn recall_images(timeline: &Timeline<'_>, index: usize) -> Option<Rewrite> {
    let intent = &timeline.results[index].profile.intent;
    let images = Some(timeline.images_under(intent.recalled.as_ref()?)).filter(|images| !images.is_empty())?;
    let form = Form { images, ..Form::new(Decision::Recall, Vec::new(), intent.recalled.clone()) };
    let (label, reason) = (intent.label.clone(), "the model asked for these images".to_owned());
    Some(Rewrite { form, original: String::new(), sent: String::new(), label, reason })
}

async fn rewrite(
    inputs: &Inputs<'_>,
    timeline: &Timeline<'_>,
    index: usize,
    undecided: &[usize],
    deciders: &impl Deciders,
) -> Option<Rewrite> {
    if let Some(restored) = restore(inputs, timeline, index).or_else(|| recall_images(timeline, index)) {
        return Some(restored);
    }
    let result = for_deciders(inputs, timeline, index, undecided)?;
    if matches!(result.intent.kind, Kind::Run | Kind::Unknown)
        && let Some(Log(rewrite)) = deciders.fold_log(result.clone(), inputs.is_off(Decision::TestLog)).await
    {
        return rewrite;
    }
    if inputs.is_off(Decision::Admission) { None } else { deciders.shorten(result).await }
}

/// Completes a result in which the harness says that a file is as the model last saw it.
fn restore(inputs: &Inputs<'_>, timeline: &Timeline<'_>, index: usize) -> Option<Rewrite> {
    let earlier = timeline.read_meant_by(index).filter(|read| !read.is(Decision::Recall))?;
    let notice = timeline.results[index].original;
    forgetting::restore(notice, earlier.original, earlier.form.as_ref()?, &inputs.markers, inputs.tools)
}

/// `None` for a result that goes as it came.
fn for_deciders(
    inputs: &Inputs<'_>,
    timeline: &Timeline<'_>,
    index: usize,
    undecided: &[usize],
) -> Option<Arc<NewResult>> {
    let result = &timeline.results[index];
    let intent = &result.profile.intent;
    if intent.kind == Kind::Lasting
        || result.original.size() < shortening::MIN_BYTES
        || result.profile.lines.count() == 0
        || timeline.repeated_by(index).is_some()
        || inputs.exempts(intent)
        || (inputs.is_off(Decision::Admission) && inputs.is_off(Decision::TestLog))
    {
        return None;
    }
    let decided = (0..index).filter(|earlier| undecided.binary_search(earlier).is_err());
    Some(Arc::new(NewResult {
        parts: result.original.decode()?,
        intent: intent.clone(),
        earlier: timeline.visible(decided, inputs.tools),
        markers: inputs.markers.clone(),
        tools: inputs.tools.clone(),
        settings: inputs.admission.clone(),
        costs: batch::costs(inputs, timeline),
        recalled: timeline.recalls().map(|(_, hidden)| hidden).collect(),
        recall_counts: inputs.recall_counts.clone(),
    }))
}
