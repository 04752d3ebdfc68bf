import { chart } from "./chart.js";
import { api, card, compact, count, dollars, el, muted, percent, saving, table, tiles, time } from "./dom.js";

/** @typedef {Partial<Record<"requests" | "cost" | "saved" | "tokens_before" | "tokens_after" | "cached_tokens" | "input_tokens" | "batches" | "recalls", number | null>>} Sums */
/**
 * @typedef {object} Status
 * @property {Sums} totals
 * @property {(Sums & {at: number})[]} timeline
 * @property {(Sums & {model: string})[]} models
 * @property {{decision: string, mode: string | null, applied: number, observed: number, observed_tokens: number, tokens: number, saved: number}[]} decisions
 * @property {{outcome: string, count: number, cost: number, milliseconds: number}[]} judgments
 * @property {Record<string, Record<string, {cuts: number, recalls: number}>>} recalls
 * @property {{name: string, health: string}} judge
 * @property {{code: string, message: string} | null} explanation
 */

const PERIODS = [["1", "Hour"], ["24", "Day"], ["168", "Week"], ["", "All"]];

/** @param {string} hours Empty for all that the ledger holds. */
export async function overview(hours) {
  /** @type {Status} */
  const status = await api(hours ? `status?hours=${Number(hours)}` : "status");
  const periods = PERIODS.map(([own, name]) => el("a", { href: `#overview/${own}`, "aria-current": own === hours && "true" }, name));
  return el("div", {},
    el("div", { class: "heading" }, el("h1", {}, "Overview"), el("div", { class: "tabs", role: "group", "aria-label": "Period" }, ...periods)),
    status.explanation && el("p", { class: "notice" }, status.explanation.message),
    ...(status.totals.requests ? figures(status) : [connect()]),
    judge(status));
}

function connect() {
  return card("Connect an agent",
    el("p", {}, "Start it through trommel, with its own login and settings:"),
    el("pre", {}, "trommel run -- claude"),
    el("p", {}, "Or point its base URL at the proxy that ", el("code", {}, "trommel serve"), " runs:"),
    el("pre", {}, `ANTHROPIC_BASE_URL=${location.origin}/via/anthropic\nOPENAI_BASE_URL=${location.origin}/via/openai`));
}

/** @param {Status} status */
function figures({ totals, timeline, decisions, models, recalls }) {
  const removed = (totals.tokens_before ?? 0) - (totals.tokens_after ?? 0);
  /** @type {import("./chart.js").Point[][]} */
  const [saved, hits] = [[], []];
  for (const row of [...timeline].sort((a, b) => a.at - b.at)) {
    saved.push([row.at, (saved.at(-1)?.[1] ?? 0) + (row.saved ?? 0)]);
    if (row.input_tokens) hits.push([row.at, (row.cached_tokens ?? 0) / row.input_tokens]);
  }
  return [
    tiles([
      ["Net saving (estimate)", saving(totals.saved), `beside a bill of ${dollars(totals.cost)}`],
      ["Input tokens removed", compact(removed), `${percent(removed, totals.tokens_before)} of all input`],
      ["Cache hit rate", percent(totals.cached_tokens, totals.input_tokens), "of input, as providers report it"],
      ["Requests", count(totals.requests), `batches: ${count(totals.batches)}, recalls: ${count(totals.recalls)}`],
    ]),
    el("div", { class: "pair" },
      card("Net saving so far (estimate)", chart("Net saving over time", [{ name: "Saved", kind: "main", points: saved }], { x: time, y: dollars })),
      card("Cache hit rate", chart("Cache hit rate over time", [{ name: "Hits", kind: "main", points: hits }], { x: time, y: (y) => percent(y, 1), top: 1 }))),
    card("By decision", table(
      ["Decision", "Net saving (est.)", "Mode", "Applied", "Observed", "Tokens removed"],
      decisions.map((row) => [
        row.decision, saving(row.saved), row.mode ?? "always on", count(row.applied),
        row.observed ? `${count(row.observed)} (${compact(row.observed_tokens)} tokens)` : "0", count(row.tokens),
      ]), 1)),
    card("By model", table(
      ["Model", "Net saving (est.)", "Bill (est.)", "Requests", "Cache hits"],
      models.map((row) => [row.model || "unknown", saving(row.saved), dollars(row.cost), count(row.requests), percent(row.cached_tokens, row.input_tokens)]), 1)),
    card("Cuts that the model fetched again", muted("The more often a kind of cut is fetched again, the less often trommel makes it."), table(
      ["Model", "What was cut", "Cuts", "Fetched again", "Rate"],
      Object.entries(recalls).flatMap(([model, kinds]) => Object.entries(kinds).map(([kind, row]) =>
        [model, kind, count(row.cuts), count(row.recalls), percent(row.recalls, row.cuts)])), 2)),
  ];
}

/** @param {Status} status */
function judge({ judge: { name, health }, judgments }) {
  const rows = judgments.map((row) => [row.outcome, count(row.count), `${count(row.milliseconds)} ms`, dollars(row.cost)]);
  const isWell = health === "answered" || health === "not_asked";
  return card("Judge",
    el("p", { id: "judge" }, name),
    isWell ? muted(rows.length ? "It answered the latest inquiry." : "It has not been asked yet.")
      : el("p", { class: "bad" }, `Latest outcome: ${health.replaceAll("_", " ")}.`),
    rows.length > 0 && table(["Outcome", "Inquiries", "Mean time", "Fees (est.)"], rows, 1));
}
