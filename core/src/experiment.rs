//! Compares the conversations that trommel left untouched with the others. `docs/savings.md` gives the method.

use serde::Serialize;

/// With fewer conversations in a group, one dear conversation decides, and resampling cannot show that.
const FEWEST: usize = 20;
/// The chance that one measure of equal groups is ever called different, however often someone looks.
const ERROR_RATE: f64 = 0.05 / MEASURES.len() as f64;
/// The intervals are at their narrowest, against those of a single look, at about ten times this many conversations.
const TUNED_FOR: f64 = 10.0;
/// The difference in cost that is worth waiting for, unless a larger one has shown.
const WORTH_FINDING: f64 = 0.1;
const RESAMPLES: usize = 300;
/// Past this many draws there are fewer resamples, down to a tenth.
const MOST_DRAWS: usize = 6_000_000;

const MEASURES: [&str; 4] = ["cost", "steps", "tool_errors", "seconds"];

/// A conversation together with its subagents and side calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// From the person.
    pub messages: f64,
    /// Dollars, requests, failed tool calls, and seconds spent on requests.
    pub amounts: [f64; 4],
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub sentence: String,
    pub control: GroupSize,
    pub treated: GroupSize,
    pub measures: [Measure; 4],
    /// About how many more are needed to tell a difference in cost. `None` once it is told.
    pub more_conversations: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct GroupSize {
    pub conversations: usize,
    pub messages: u64,
}

/// Amounts are for each message from the person. `change`, `low` and `high` are fractions of the control group's.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Measure {
    pub name: &'static str,
    pub control: Option<f64>,
    pub treated: Option<f64>,
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Lower,
    Higher,
    Unknown,
}

impl Comparison {
    /// `None` if no experiment has run.
    pub fn of(control: &[Outcome], treated: &[Outcome]) -> Option<Self> {
        let (all, fewer) = (control.len() + treated.len(), control.len().min(treated.len()));
        let spreads = (fewer >= FEWEST).then(|| [control, treated].map(variances));
        let margin = |index: usize| {
            let margin = spreads.map(|[one, other]| width(fewer) * (one[index] + other[index]).sqrt());
            margin.filter(|margin| margin.is_finite())
        };
        let rates = [control, treated].map(|group| rates(group.iter()));
        let measures = std::array::from_fn(|index| Measure::of(index, rates.map(|rates| rates[index]), margin(index)));

        let cost: &Measure = &measures[0];
        let growth = match margin(0).zip(cost.change) {
            Some((margin, change)) => (margin / change.ln_1p().abs().max(WORTH_FINDING)).powi(2),
            None => FEWEST as f64 / fewer.max(1) as f64,
        };
        let more = (all as f64 * (growth - 1.0)).ceil().max((2 * FEWEST).saturating_sub(all) as f64) as usize;
        let more_conversations = (cost.verdict == Verdict::Unknown && more > 0).then(|| round_up(more));
        let size = |group: &[Outcome]| GroupSize {
            conversations: group.len(),
            messages: group.iter().map(|outcome| outcome.messages as u64).sum(),
        };
        let sentence = sentence(&measures, more_conversations);
        (all > 0).then(|| Self {
            sentence,
            control: size(control),
            treated: size(treated),
            measures,
            more_conversations,
        })
    }
}

impl Measure {
    /// `margin` is half the interval's width, on a logarithmic scale.
    fn of(index: usize, rates: [f64; 2], margin: Option<f64>) -> Self {
        let finite = |number: f64| Some(number).filter(|number| number.is_finite());
        let ratio = finite(rates[1] / rates[0]);
        let bound = |side: f64| Some(ratio? * (side * margin?).exp() - 1.0);
        let (low, high) = (bound(-1.0), bound(1.0));
        let verdict = match low.zip(high) {
            Some((_, high)) if high < 0.0 => Verdict::Lower,
            Some((low, _)) if low > 0.0 => Verdict::Higher,
            _ => Verdict::Unknown,
        };
        let (name, [control, treated], change) = (MEASURES[index], rates.map(finite), ratio.map(|ratio| ratio - 1.0));
        Self { name, control, treated, change, low, high, verdict }
    }
}

fn rates<'a>(group: impl Iterator<Item = &'a Outcome>) -> [f64; 4] {
    let (mut messages, mut sums) = (0.0, [0.0; 4]);
    for outcome in group {
        messages += outcome.messages;
        sums = std::array::from_fn(|index| sums[index] + outcome.amounts[index]);
    }
    sums.map(|sum| sum / messages)
}

/// How much the logarithm of each rate varies when whole conversations are drawn again. The seed is fixed, so that the
/// same ledger gives the same report.
fn variances(group: &[Outcome]) -> [f64; 4] {
    let mut random = fastrand::Rng::with_seed(8750);
    let resample = |_| rates(group.iter().map(|_| &group[random.usize(..group.len())])).map(f64::ln);
    let samples: Vec<_> = (0..(MOST_DRAWS / group.len()).clamp(RESAMPLES / 10, RESAMPLES)).map(resample).collect();
    std::array::from_fn(|index| {
        let mean = samples.iter().map(|sample| sample[index]).sum::<f64>() / samples.len() as f64;
        samples.iter().map(|sample| (sample[index] - mean).powi(2)).sum::<f64>() / (samples.len() - 1) as f64
    })
}

/// Half an interval's width in standard errors, by Robbins's normal mixture, which holds at every look at once.
fn width(conversations: usize) -> f64 {
    let count = conversations as f64;
    ((1.0 + TUNED_FOR / count) * ((1.0 + count / TUNED_FOR).ln() - 2.0 * ERROR_RATE.ln())).sqrt()
}

/// To two digits, since it is a rough guess.
fn round_up(count: usize) -> usize {
    count.next_multiple_of(10usize.pow(count.ilog10().saturating_sub(1)))
}

fn sentence(measures: &[Measure; 4], more: Option<usize>) -> String {
    let percent = |fraction: Option<f64>| format!("{:+.0}%", 100.0 * fraction.unwrap_or_default());
    let [cost, others @ ..] = measures;
    let range = format!("between {} and {}", percent(cost.low), percent(cost.high));
    let share = 100.0 * cost.change.unwrap_or_default().abs();
    let mut text = match (cost.verdict, more) {
        (Verdict::Lower, _) => format!("With trommel, a message from you cost {share:.0}% less ({range})."),
        (Verdict::Higher, _) => format!("With trommel, a message from you cost {share:.0}% more ({range})."),
        (_, Some(more)) => format!("It is too early to tell; that takes about {more} more conversations."),
        _ if cost.low.is_none() => "These conversations have no recorded cost to compare.".to_owned(),
        _ => format!("Trommel made no clear difference to the cost of a message: the change is {range}."),
    };
    for (measure, what) in others.iter().zip(["number of steps", "number of tool errors", "time"]) {
        if measure.verdict != Verdict::Unknown {
            text += &format!(" The {what} changed by {}.", percent(measure.change));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Conversations whose cost for a message varies about tenfold.
    fn group(count: usize, factor: f64, random: &mut fastrand::Rng) -> Vec<Outcome> {
        let outcome = |_| {
            let (messages, effort) = (random.u8(1..6).into(), 10f64.powf(random.f64()));
            let steps: f64 = messages * effort;
            Outcome { messages, amounts: [factor * steps, steps, 0.0, steps] }
        };
        (0..count).map(outcome).collect()
    }

    #[test]
    fn a_real_saving_is_found_in_the_measure_that_has_it() {
        let random = &mut fastrand::Rng::with_seed(1);
        let found = Comparison::of(&group(400, 1.0, random), &group(400, 0.6, random)).unwrap();
        let [cost, rest @ ..] = found.measures;
        assert!(cost.verdict == Verdict::Lower && cost.low < Some(-0.4) && Some(-0.4) < cost.high, "{found:?}");
        assert!(rest.iter().all(|measure| measure.verdict == Verdict::Unknown) && found.more_conversations.is_none());
    }

    #[test]
    fn a_few_conversations_tell_nothing_however_they_differ() {
        let random = &mut fastrand::Rng::with_seed(2);
        let found = Comparison::of(&group(5, 1.0, random), &group(45, 0.01, random)).unwrap();
        assert_eq!((found.measures[0].verdict, found.more_conversations), (Verdict::Unknown, Some(150)));
        assert!(Comparison::of(&[], &[]).is_none());
        assert!(Comparison::of(&[], &[Outcome::default()]).unwrap().sentence.contains("about 39 more"));
    }

    #[test]
    fn equal_groups_are_seldom_called_different_at_any_look() {
        let random = &mut fastrand::Rng::with_seed(3);
        let is_ever_called = |_: &usize| {
            let (control, treated) = (group(80, 1.0, random), group(80, 1.0, random));
            let mut looks = (20..=80).step_by(12).filter_map(|size| Comparison::of(&control[..size], &treated[..size]));
            looks.any(|look| look.measures.iter().any(|measure| measure.verdict != Verdict::Unknown))
        };
        assert!((0..40).filter(is_ever_called).count() <= 2);
    }
}
