//! The metrics of quota and budgets. They come from the store, so every replica gives the same. None names a person:
//! where there are several, the one who is nearest to the limit stands for all.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use trommel_core::budget::Budget;
use trommel_core::quota::Quota;

type Gauges = Family<[(&'static str, &'static str); 2], Gauge<f64, AtomicU64>>;

/// In Prometheus's text format.
pub fn render_limits(quota: &[Quota], budget: &Budget) -> String {
    let mut registry = Registry::with_prefix("trommel");
    let [used, resets_at, budget_used, dollars, reached] = [
        ("quota_used_ratio", "How much of a subscription's window is used, where 1 is its limit"),
        ("quota_resets_at_seconds", "The time at which that window begins anew"),
        ("budget_used_ratio", "How much of a budget is spent, where 1 is all of it"),
        ("budget_dollars", "The budget's size"),
        ("budgets_reached", "How many such budgets are spent"),
    ]
    .map(|(name, help)| {
        let gauges = Gauges::default();
        registry.register(name, help, gauges.clone());
        gauges
    });
    let mut running = Vec::from_iter(quota.iter().filter(|quota| !quota.has_reset));
    running.sort_by(|a, b| a.latest.used.total_cmp(&b.latest.used));
    for Quota { latest, window, .. } in running {
        let window = ["5h", "7d"].into_iter().find(|known| known == window).unwrap_or("other");
        let labels = [("subscription", latest.subscription.name()), ("window", window)];
        used.get_or_create(&labels).set(latest.used);
        resets_at.get_or_create(&labels).set((latest.resets_at.0 / 1000) as f64);
    }
    for limit in &budget.limits {
        let scope = if limit.user.is_some() { "person" } else { "everyone" };
        let labels = [("scope", scope), ("period", limit.period.adjective())];
        let most = budget_used.get_or_create(&labels);
        most.set(most.get().max(limit.spent.unwrap_or_default().share_of(limit.dollars)));
        dollars.get_or_create(&labels).set(limit.dollars.0);
        reached.get_or_create(&labels).inc_by(limit.is_reached.into());
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode_registry(&mut text, &registry).ok();
    text
}
