//! A result, with the form that it has so far.

use std::ops::Range;
use std::sync::Arc;

use crate::decision::Decision;
use crate::history::{Form, Key, RecallId, ShortCall, Text, ToolResult, encode};
use crate::profile::Profile;

pub struct TrackedResult<'a> {
    pub original: &'a ToolResult,
    pub profile: Arc<Profile>,
    /// The result's key apart from the chain, by which it is still found when a harness has pruned its history.
    pub subject: Key,
    /// The subject that it had under the shared token, if a person's is another.
    pub shared_subject: Option<Key>,
    /// `None` while it goes whole.
    pub form: Option<Arc<Form>>,
    /// If it is forgotten, the first result that came after that.
    pub forgotten_before: usize,
}

impl TrackedResult<'_> {
    pub fn is(&self, decision: Decision) -> bool {
        self.form.as_ref().is_some_and(|form| form.decision == decision)
    }

    pub fn recall_id(&self) -> Option<&RecallId> {
        self.form.as_ref()?.recall.as_ref()
    }

    /// Bytes that its form takes off it. Negative if it adds to them.
    pub fn removed(&self) -> i64 {
        self.replacements().map(|(old, new)| old.len() as i64 - new.len() as i64).sum()
    }

    /// Its call's arguments, and those that are sent instead.
    pub fn short_call(&self) -> Option<(&Text, &ShortCall)> {
        let short = self.form.as_ref()?.call.as_ref().filter(|short| short.of == self.profile.arguments)?;
        Some((&self.original.call.as_ref()?.input, short))
    }

    /// What its form takes off it and its call.
    pub fn removed_with_call(&self) -> i64 {
        self.removed() + self.short_call().map_or(0, |(old, new)| old.size() as i64 - new.json.len() as i64)
    }

    /// How many images its form takes off it. Negative if it adds some.
    pub fn removed_images(&self) -> i64 {
        let count = |form: &Form| {
            (self.original.images.len() * usize::from(form.for_images.is_some())) as i64 - form.images.len() as i64
        };
        self.form.as_deref().map_or(0, count)
    }

    pub fn image_edits(&self, text_type: &str) -> Vec<(Range<usize>, bytes::Bytes)> {
        let Some(form) = self.form.as_deref() else { return Vec::new() };
        let edit = |span, json: String| (span, json.into());
        if let Some(words) = &form.for_images {
            let part = serde_json::json!({"type": text_type, "text": words}).to_string();
            return self.original.images.iter().map(|image| edit(image.span(), part.clone())).collect();
        }
        let Some(content) = self.original.content.as_ref().filter(|_| !form.images.is_empty()) else {
            return Vec::new();
        };
        let (Range { start, end }, images) = (content.span(), form.images.join(","));
        if content.raw().starts_with(b"[") {
            vec![edit(end - 1..end - 1, format!(",{images}"))]
        } else {
            vec![
                edit(start..start, format!(r#"[{{"type":"{text_type}","text":"#)),
                edit(end..end, format!("}},{images}]")),
            ]
        }
    }

    /// The further bytes that `form` would take off it.
    pub fn would_remove(&self, form: &Form) -> i64 {
        let parts = self.original.parts.iter().zip(&form.parts);
        let removed = parts.filter_map(|(old, new)| Some(old.size() as i64 - encode(new.as_ref()?).len() as i64));
        removed.sum::<i64>() - self.removed()
    }

    pub fn replacements(&self) -> impl Iterator<Item = (Range<usize>, &bytes::Bytes)> {
        let encoded = self.form.as_deref().map_or(&[][..], Form::encoded);
        self.original.parts.iter().zip(encoded).filter_map(|(old, new)| Some((old.span(), new.as_ref()?)))
    }
}
