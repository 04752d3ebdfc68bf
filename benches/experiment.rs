//! How often the experiment calls equal groups different, and how often it finds a real saving, when the person looks
//! every day. `cargo bench --bench experiment -- USAGE.jsonl.gz`; `docs/experiment.md` describes the file.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};

use serde_json::Value;
use trommel_core::experiment::{Comparison, Outcome, Verdict};

const TRIALS: usize = 400;
const DAYS: usize = 60;
/// Prices relative to an uncached token: that, a 5-minute write, a 1-hour write, a read, and output.
const PRICES: [(&str, f64); 5] = [("inp", 1.0), ("w5", 1.25), ("w1", 2.0), ("rd", 0.1), ("out_est", 5.0)];

/// By harness. The file does not say whose a subagent was, so each goes to the main conversation before it.
fn outcomes(path: &str) -> anyhow::Result<BTreeMap<String, Vec<Outcome>>> {
    let mut all = BTreeMap::<String, Vec<Outcome>>::new();
    for line in BufReader::new(flate2::read::MultiGzDecoder::new(std::fs::File::open(path)?)).lines() {
        let record: Value = serde_json::from_str(&line?)?;
        let list = all.entry(record["harness"].as_str().unwrap_or_default().to_owned()).or_default();
        let is_subagent = record["sub"] == true;
        let mut outcome = if is_subagent { list.pop().unwrap_or_default() } else { Outcome::default() };
        let columns = record["cols"].as_array().into_iter().flatten().filter_map(Value::as_str);
        for request in record["requests"].as_array().into_iter().flatten() {
            let row: BTreeMap<_, _> = columns.clone().zip(request.as_array().into_iter().flatten()).collect();
            let number = |name: &str| row[name].as_f64().unwrap_or_default();
            outcome.messages += f64::from(!is_subagent && (row["prev"] == "human" || row["prev"] == "start"));
            outcome.amounts[0] += PRICES.iter().map(|(name, price)| number(name) * price).sum::<f64>();
            outcome.amounts[1] += 1.0;
            outcome.amounts[3] += (number("t_end") - number("t")).max(0.0);
        }
        list.push(outcome);
    }
    Ok(all)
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
    let Some(path) = std::env::args().skip(1).find(|argument| !argument.starts_with("--")) else {
        println!("skipped: name a usage file");
        return Ok(());
    };
    println!("harness  conversations  control  equal groups called different  a 25% saving found");
    for (harness, population) in outcomes(&path)?.into_iter().filter(|(_, list)| list.len() >= 20) {
        for (each_day, percent) in [(3, 50), (10, 10), (10, 50)] {
            let [equal, cheaper] = [1.0, 0.75].map(|factor| called(&population, each_day, percent, factor));
            println!("{harness:8} {:13} {percent:7}% {equal:29.1}% {cheaper:18.1}%", each_day * DAYS);
        }
    }
    Ok(())
}
