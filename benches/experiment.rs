//! How often the experiment calls equal groups different, and how often it finds a real saving, when the person looks
//! every day. `cargo bench --bench experiment -- USAGE.jsonl.gz`; `docs/experiment.md` describes the file.

mod usage;

use std::collections::BTreeMap;

use trommel_core::bill::{Rates, Split};
use trommel_core::experiment::{Comparison, Outcome, Verdict};

const TRIALS: usize = 400;
const DAYS: usize = 60;
/// Relative to an uncached token.
const RATES: Rates = Rates { input: 1.0, cached: 0.1, write: 1.25, long_write: 2.0, output: 5.0 };

/// By harness. The file does not say whose a subagent was, so each goes to the main conversation before it.
fn outcomes(conversations: Vec<usage::Conversation>) -> BTreeMap<String, Vec<Outcome>> {
    let mut all = BTreeMap::<String, Vec<Outcome>>::new();
    for usage::Conversation { harness, is_subagent, requests, .. } in conversations {
        let list = all.entry(harness).or_default();
        let mut outcome = if is_subagent { list.pop().unwrap_or_default() } else { Outcome::default() };
        for request in requests {
            outcome.messages += f64::from(!is_subagent && ["human", "start"].contains(&request.waited_for.as_str()));
            outcome.amounts[0] += Split::of(&request.usage(), &RATES, 0, 0).total();
            outcome.amounts[1] += 1.0;
            outcome.amounts[3] += request.seconds();
        }
        list.push(outcome);
    }
    all
}

/// The percentage of trials in which some daily look called some measure different.
fn called(population: &[Outcome], each_day: usize, control_percent: u8, cost_factor: f64) -> f64 {
    let mut random = fastrand::Rng::with_seed(1);
    let trial = |_: &usize| {
        let (mut control, mut treated) = (Vec::new(), Vec::new());
        (0..DAYS).any(|_| {
            for _ in 0..each_day {
                let mut outcome = population[random.usize(..population.len())];
                if random.u8(..100) < control_percent {
                    control.push(outcome);
                } else {
                    outcome.amounts[0] *= cost_factor;
                    treated.push(outcome);
                }
            }
            let look = Comparison::of(&control, &treated);
            look.is_some_and(|look| look.measures.iter().any(|measure| measure.verdict != Verdict::Unknown))
        })
    };
    100.0 * (0..TRIALS).filter(trial).count() as f64 / TRIALS as f64
}

fn main() -> anyhow::Result<()> {
    let Some(conversations) = usage::named_file()? else { return Ok(()) };
    println!("harness  conversations  control  equal groups called different  a 25% saving found");
    for (harness, population) in outcomes(conversations).into_iter().filter(|(_, list)| list.len() >= 20) {
        for (each_day, percent) in [(3, 50), (10, 10), (10, 50)] {
            let [equal, cheaper] = [1.0, 0.75].map(|factor| called(&population, each_day, percent, factor));
            println!("{harness:8} {:13} {percent:7}% {equal:29.1}% {cheaper:18.1}%", each_day * DAYS);
        }
    }
    Ok(())
}
