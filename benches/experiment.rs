//! How often the experiment calls equal groups different, and how often it finds a real saving, when the person looks
//! every day. `cargo bench --bench experiment -- USAGE.jsonl.gz`; `docs/figures.md` describes the file.

mod usage;

use std::collections::BTreeMap;

use trommel_core::billing::Rates;
use trommel_core::experiment::{Comparison, Outcome, Verdict};

const DAYS: usize = 60;
/// A comparison needs over 3.4 standard errors. Resampling is slow, so a look that is short of this many is left out.
const WORTH_A_LOOK: f64 = 2.5;
/// Relative to an uncached token.
const RATES: Rates = Rates::of([1.0, 0.1, 1.25, 2.0, 5.0]);

/// By harness. The file does not say whose a subagent was, so each goes to the main conversation before it.
fn outcomes(conversations: Vec<usage::Conversation>) -> BTreeMap<String, Vec<Outcome>> {
    let mut all = BTreeMap::<String, Vec<Outcome>>::new();
    for usage::Conversation { harness, is_subagent, requests, .. } in conversations {
        let list = all.entry(harness).or_default();
        let mut outcome = if is_subagent { list.pop().unwrap_or_default() } else { Outcome::default() };
        for request in requests {
            outcome.messages += f64::from(!is_subagent && ["human", "start"].contains(&request.waited_for.as_str()));
            outcome.amounts[0] += RATES.cost(&request.counts()).0;
            outcome.amounts[1] += 1.0;
            outcome.amounts[3] += request.seconds();
        }
        list.push(outcome);
    }
    all
}

/// The sums that give each rate's standard error by the usual formula for a ratio.
#[derive(Default)]
struct Group {
    outcomes: Vec<Outcome>,
    /// Of the messages, and of their squares.
    messages: [f64; 2],
    /// Of each amount, its square, and its product with the messages.
    amounts: [[f64; 3]; 4],
}

impl Group {
    fn add(&mut self, outcome @ Outcome { messages, amounts }: Outcome) {
        self.outcomes.push(outcome);
        self.messages = [self.messages[0] + messages, self.messages[1] + messages * messages];
        for (sums, amount) in self.amounts.iter_mut().zip(amounts) {
            *sums = [sums[0] + amount, sums[1] + amount * amount, sums[2] + amount * messages];
        }
    }

    /// A rate's logarithm, and the variance of that.
    fn estimate(&self, measure: usize) -> (f64, f64) {
        let [sum, squares, products] = self.amounts[measure];
        let rate = sum / self.messages[0];
        (rate.ln(), (squares - 2.0 * rate * products + rate * rate * self.messages[1]) / (sum * sum))
    }

    fn may_differ(&self, other: &Self) -> bool {
        let mut pairs = (0..self.amounts.len()).map(|measure| (self.estimate(measure), other.estimate(measure)));
        pairs.any(|(one, other)| (one.0 - other.0).abs() > WORTH_A_LOOK * (one.1 + other.1).sqrt())
    }
}

struct Experiment<'a> {
    population: &'a [Outcome],
    each_day: usize,
    control_percent: u8,
}

impl Experiment<'_> {
    /// The percentage of `trials` in which some daily look was a hit.
    fn hits(&self, trials: usize, cost_factor: f64, is_hit: fn(Comparison) -> bool) -> f64 {
        let mut random = fastrand::Rng::with_seed(1);
        let trial = |_: &usize| {
            let (mut control, mut treated) = (Group::default(), Group::default());
            (0..DAYS).any(|_| {
                for _ in 0..self.each_day {
                    let mut outcome = self.population[random.usize(..self.population.len())];
                    if random.u8(..100) < self.control_percent {
                        control.add(outcome);
                    } else {
                        outcome.amounts[0] *= cost_factor;
                        treated.add(outcome);
                    }
                }
                control.may_differ(&treated) && Comparison::of(&control.outcomes, &treated.outcomes).is_some_and(is_hit)
            })
        };
        100.0 * (0..trials).filter(trial).count() as f64 / trials as f64
    }
}

fn main() -> anyhow::Result<()> {
    let Some(conversations) = usage::named_file()? else { return Ok(()) };
    println!("harness  recorded  conversations  control  equal groups called different  a 25% saving found");
    for (harness, population) in outcomes(conversations).into_iter().filter(|(_, list)| list.len() >= 20) {
        for (each_day, control_percent) in [(3, 50), (10, 10), (10, 50)] {
            let experiment = Experiment { population: &population, each_day, control_percent };
            let wrong =
                experiment.hits(1000, 1.0, |look| look.measures.iter().any(|it| it.verdict != Verdict::Unknown));
            let found = experiment.hits(100, 0.75, |look| look.measures[0].verdict == Verdict::Lower);
            let (recorded, drawn) = (population.len(), each_day * DAYS);
            println!("{harness:8} {recorded:8} {drawn:14} {control_percent:7}% {wrong:29.1}% {found:18.0}%");
        }
    }
    Ok(())
}
