use std::time::Duration;

use super::*;
use crate::billing::{Tier, Tokens, Usage};
use crate::history::History;
use crate::time::Timestamp;

/// Friday 25 December 2026, at midnight.
const FRIDAY: i64 = 1_798_156_800_000;
const HOUR: i64 = 3_600_000;
const GATEWAY: &str = "gateway.test";

fn with_own(own: &str) -> Models {
    let text = format!("{own}\n{}", include_str!("../../../config/models.toml"));
    toml::from_str::<Models>(&text).unwrap().with_list(include_str!("../../../config/prices.tsv"))
}

/// Input, read, write, long write and output.
fn prices(model: &Model) -> [f64; 5] {
    model.rates(Timestamp(FRIDAY), Tier::Standard, Tokens::ZERO).all()
}

#[test]
fn a_model_has_its_makers_prices_however_it_is_spelt() {
    let models = with_own("");
    for (names, expected) in [
        ("gpt-4o-mini openai/gpt-4o-mini GPT-4o-mini-2024-07-18", [0.15, 0.075, 0.15, 0.15, 0.6]),
        ("gpt-5.5", [5.0, 0.5, 5.0, 5.0, 30.0]),
        ("gpt-6.2-sol", [2.0, 0.1, 2.5, 4.0, 10.0]),
        ("claude-fable-5 claude-fable-5-20260609", [10.0, 1.0, 12.5, 20.0, 50.0]),
        ("claude-fable-5-1", [10.0, 0.25, 12.5, 20.0, 50.0]),
        ("claude-sonnet-5-6 claude-sonnet-5-6[1m] anthropic/claude-sonnet-5.6", [2.0, 0.1, 2.5, 4.0, 10.0]),
        ("deepseek-flash deepseek-v4-flash deepseek-chat", [0.3, 0.006, 0.3, 0.3, 1.2]),
        ("gemini-2.5-flash models/gemini-2.5-flash", [0.3, 0.03, 0.3, 0.3, 2.5]),
        ("glm-5.2 GLM-5.2", [1.4, 0.26, 1.4, 1.4, 4.4]),
        ("kimi-k2.5", [0.6, 0.1, 0.6, 0.6, 3.0]),
        ("qwen3-coder-plus qwen/qwen3-coder-plus", [0.65, 0.13, 0.8125, 0.8125, 3.25]),
    ] {
        for name in names.split(' ') {
            let model = models.find(GATEWAY, name);
            assert_eq!((prices(&model), model.is_guessed()), (expected, false), "{name}");
        }
    }
    assert_eq!(models.find("open.bigmodel.cn", "glm-5.2").weighed.input.0, 1.103);
}

#[test]
fn prices_follow_the_prompts_size_the_tier_and_the_date() {
    let models = with_own("");
    let of = |name, new, tier| models.find(GATEWAY, name).rates(Timestamp(FRIDAY), tier, Tokens(new)).all();
    assert_eq!(of("claude-haiku-5-5", 100_000, Tier::Standard), [0.1, 0.01, 0.125, 0.2, 0.5]);
    assert_eq!(of("claude-haiku-5-5", 100_001, Tier::Standard), [0.5, 0.05, 0.625, 1.0, 2.5]);
    assert_eq!(of("claude-opus-5-6", 1, Tier::Fast), [8.0, 0.4, 10.0, 16.0, 40.0]);
    assert_eq!(of("claude-opus-5-6", 1, Tier::Batch), [2.0, 0.1, 2.5, 4.0, 10.0]);
    assert_eq!(of("gpt-5.5", 1, Tier::Priority), [12.5, 1.25, 12.5, 12.5, 75.0]);
    assert_eq!(of("gpt-5.5", 300_000, Tier::Flex), [5.0, 0.5, 5.0, 5.0, 22.5]);
    assert!(models.find(GATEWAY, "kimi-k2.5").guesses(&Usage { tier: Tier::Fast, ..Usage::default() }));

    // Opus 4.6 lost its surcharge for long prompts in March 2026.
    let (opus, long) = (models.find(GATEWAY, "claude-opus-4-6"), Tokens(300_000));
    assert_eq!(
        [320, 0].map(|days| opus.rates(Timestamp(FRIDAY - days * 24 * HOUR), Tier::Standard, long).input.0),
        [10.0, 5.0]
    );
}

#[test]
fn deepseeks_own_host_is_cheaper_off_peak_and_answers_to_claudes_names() {
    let models = with_own("");
    let price = |host, name, hours: i64| models.find(host, name).at(Timestamp(FRIDAY + hours * HOUR)).weighed.input.0;
    assert_eq!([2, 5, 26].map(|hours| price("api.deepseek.com", "deepseek-flash", hours)), [0.3, 0.15, 0.15]);
    assert_eq!(price(GATEWAY, "deepseek-flash", 5), 0.3);
    assert_eq!(["claude-opus-5-6", "claude-haiku-5-5"].map(|name| price("api.deepseek.com", name, 2)), [1.32, 0.3]);
    assert!(!models.find("api.deepseek.com", "claude-opus-5-6").binds_history(true));
}

#[test]
fn an_unlisted_model_is_a_guess_and_has_near_names() {
    let models = with_own("");
    for (name, priced_as) in [("claude-opus-9", "claude-opus-5-6"), ("harbour-1", "unknown"), ("", "unknown")] {
        let model = models.find(GATEWAY, name);
        assert_eq!((&*model.name, model.is_guessed()), (priced_as, true));
    }
    assert!(["claude-opus-5-66", "claude-sonnet-5.61"].iter().all(|name| models.find("", name).is_guessed()));
    assert_eq!(models.nearest("claude-sonet-5-6")[0], "claude-sonnet-5-6");
    for Alias { priced_as, .. } in models.table.alias.iter().chain(&models.table.guess).chain(&models.table.newest) {
        assert!(models.list.find("", priced_as).is_some(), "{priced_as} is not listed");
    }
}

#[test]
fn an_unlisted_read_is_billed_as_input_and_still_worth_keeping() {
    let model = with_own("").find(GATEWAY, "claude-2");
    assert_eq!((prices(&model)[1], model.weighed.cached.0), (8.0, 0.16));
}

#[test]
fn binding_follows_the_version_however_it_is_spelt() {
    let models = with_own("");
    for (names, binds) in [
        ("gpt-5.5 gpt-6-sol gpt-6-1-sol claude-opus-4-8 claude-opus-5 claude-sonnet-5[1m] claude-fable-5", false),
        ("gpt-6-2-sol gpt-6.3-astra claude-fable-5-1 claude-haiku-5-5 anthropic/claude-sonnet-5.6 claude-opus-9", true),
    ] {
        for name in names.split(' ') {
            assert_eq!(models.find(GATEWAY, name).binds_history(!binds), binds, "{name}");
        }
    }
}

#[test]
fn a_users_own_entry_wins_whole() {
    let own = "[[model]]\nname = 'ours'\nmatches = 'sonnet'\ninput = 1\ncached = 0.5\noutput = 3\nlookback = 7\n";
    let model = with_own(&format!("{own}lifetime_minutes = 0.5")).find(GATEWAY, "claude-sonnet-5-6");
    assert_eq!((prices(&model), &*model.name), ([1.0, 0.5, 1.0, 1.0, 3.0], "ours"));
    assert_eq!((model.lifetime(true), model.lookback(&History::default())), (Some(Duration::from_secs(30)), Some(7)));
    assert!(with_own(&own.replace("0.5", "nan")).check().unwrap_err().contains("ours"));
}
