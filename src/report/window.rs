//! The time that a report covers, as people write it.

use anyhow::{anyhow, bail, ensure};
use jiff::civil::{Date, DateTime};
use jiff::{Span, ZonedDateTime};
use trommel_core::billing::By;
use trommel_core::time::Timestamp;

use super::words::between;

pub struct Window {
    pub since: Option<Timestamp>,
    /// The first moment that is left out.
    pub until: Option<Timestamp>,
    now: ZonedDateTime,
}

impl Window {
    /// Dates are in the local zone, and both are included.
    pub fn parse(since: Option<&str>, until: Option<&str>) -> anyhow::Result<Self> {
        Self::at(ZonedDateTime::now(), since, until)
    }

    fn at(now: ZonedDateTime, since: Option<&str>, until: Option<&str>) -> anyhow::Result<Self> {
        let read = |name: &str, text: Option<&str>, days_on: i64| {
            let advice = "use a month such as 2026-06, a date such as 2026-06-30, a time such as 2026-06-30T14:00, today, yesterday, or a span \
                back from now such as 12h, 7d or 2w";
            let wrong = |text| anyhow!("{name} cannot be {text:?}; {advice}");
            let count = text.and_then(|text| text.trim().strip_suffix(['m', 'M'])?.trim().parse::<u32>().ok());
            if let Some(count) = count {
                bail!("{name} {count}m could be minutes or months; write {count}min or {count}mo");
            }
            text.map(|text| moment(&text.trim().to_lowercase(), &now, days_on).ok_or_else(|| wrong(text))).transpose()
        };
        let (start, end) = (read("since", since, 0)?, read("until", until, 1)?);
        ensure!(
            start.zip(end).is_none_or(|(start, end)| start < end),
            "since ({}) must come before until ({})",
            since.unwrap_or_default(),
            until.unwrap_or_default()
        );
        Ok(Self { since: start.filter(|start| start.0 > 0), until: end, now })
    }

    pub fn day(&self, at: Timestamp) -> String {
        if at.0 == 0 { String::new() } else { self.local(at).date().to_string() }
    }

    /// A week is named after its Monday.
    pub fn period(&self, at: Timestamp, by: By) -> String {
        let day = self.local(at).date();
        match by {
            _ if at.0 == 0 => String::new(),
            By::Month => day.strftime("%Y-%m").to_string(),
            By::Week => day.saturating_sub(Span::new().days(day.weekday().to_monday_zero_offset())).to_string(),
            _ => day.to_string(),
        }
    }

    pub fn minute(&self, at: Timestamp) -> String {
        self.local(at).strftime("%Y-%m-%d %H:%M").to_string()
    }

    /// Such as " from 2026-06-01 to 2026-06-30". It is empty for all time.
    pub fn in_words(&self) -> String {
        let show = |at: Timestamp, back: i64| match self.local(at).time() == jiff::civil::Time::midnight() {
            true => self.day(Timestamp(at.0 - back)),
            false => self.minute(at),
        };
        between(self.since.map(|at| show(at, 0)), self.until.map(|at| show(at, 1)))
    }

    fn local(&self, at: Timestamp) -> DateTime {
        self.now.time_zone().to_datetime(jiff::Timestamp::from_millisecond(at.0).unwrap_or_default())
    }
}

/// A whole day or month stands for its start, or with `days_on` for its end.
fn moment(text: &str, now: &ZonedDateTime, days_on: i64) -> Option<Timestamp> {
    let zone = now.time_zone();
    let start = |day: Date| {
        Some(day.checked_add(Span::new().days(days_on)).ok()?.to_zoned_datetime(zone.clone()).ok()?.timestamp())
    };
    let moment = match text {
        "today" => start(now.date())?,
        "yesterday" => start(now.date().yesterday().ok()?)?,
        // Milliseconds, as the API gives times. A shorter number is more likely a mistyped date or span.
        _ if (text == "0" || text.len() > 11) && text.bytes().all(|byte| byte.is_ascii_digit()) => {
            jiff::Timestamp::from_millisecond(text.parse().ok()?).ok()?
        }
        _ if text.len() == 7 && text.find('-') == Some(4) => {
            let first: Date = format!("{text}-01").parse().ok()?;
            start(if days_on == 0 { first } else { first.last_of_month() })?
        }
        _ if text.contains(':') => match text.parse() {
            Ok(with_offset) => with_offset,
            Err(_) => zone.to_timestamp(text.parse().ok()?).ok()?,
        },
        _ => match text.parse::<Span>() {
            Ok(span) => now.checked_sub(span.abs()).ok()?.timestamp(),
            Err(_) => start(text.parse().ok()?)?,
        },
    };
    Some(Timestamp(moment.as_millisecond()))
}
