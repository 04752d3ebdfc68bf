// The cards that explain a bill.

import { bar, columns, ranking, stretch, total } from "./chart.js";
import { apiUrl, card, command, compact, count, dollars, el, link, muted, percent, plural, prose, saving, table, tiles, time } from "./dom.js";

/** @typedef {import("./chart.js").Part} Part */
/**
 * @typedef {Partial<Record<"requests" | "failures" | "cost" | "guessed_cost" | "saved" | "tokens_before" | "tokens_after" | "cached_tokens" | "input_tokens"
 *   | "side_calls" | "pings" | "repeats" | "estimated_output"
 *   | "recalls" | "prefix_cost" | "history_cost" | "new_input_cost" | "miss_cost" | "output_cost" | "miss_tokens", number | null>>} Sums
 */
/** @typedef {{cause: string, detail: string, tokens: number, dollars: number | null}} Miss */
/** @typedef {{name: string, control: number | null, treated: number | null, change: number | null, low: number | null, high: number | null, verdict: string}} Measure */
/** @typedef {{conversations: number, messages: number}} Arm */
/**
 * @typedef {Record<"requests" | "side_calls" | "pings" | "failures" | "dollars" | "saved", number>
 *   & {name: string, guessed: boolean, spend: Record<string, number>, tokens: Record<"input" | "cache_write" | "cache_read", number>}} Group
 */
/**
 * @typedef {object} Report
 * @property {string} sentence
 * @property {string} source
 * @property {string[]} notes
 * @property {{dollars: number, share: number, by_trommel: number, steps: {title: string, dollars: number, gives_up: string}[]}} plan
 * @property {import("./limits.js").Quota[]} quota
 * @property {{kind: string, name: string, tokens: number, dollars: number, calls: number | null}[]} prefix
 * @property {{cause: string, count: number, tokens: number, dollars: number}[]} misses
 * @property {(Miss & {at: number, conversation: string})[]} dearest_misses
 * @property {{name: string, title: string, dollars: number, share: number, command: string | null, note: string | null}[]} remedies
 * @property {{sentence: string, control: Arm, treated: Arm, measures: Measure[]} | null} experiment
 */

const LISTED = 7;
/** @type {[kind: string, field: keyof Sums, name: string, help: string][]} */
const SPEND = [
  ["prefix", "prefix_cost", "Prefix", "tools and instructions, sent with every request"],
  ["history", "history_cost", "History", "earlier turns, read from the cache"],
  ["new_input", "new_input_cost", "New input", "tool output and messages, sent for the first time"],
  ["misses", "miss_cost", "Cache misses", "the extra price of text that the cache had lost"],
  ["output", "output_cost", "Output", "what the model wrote and thought"],
  ["unsplit", "cost", "Not split", "requests that were booked without these parts"],
];
/** @type {Record<string, string>} */
const CAUSES = {
  idle: "The cache expired in a pause", model: "The model changed", tools: "The tools changed", system: "The system text changed",
  history: "The agent edited its history", compaction: "The history was compacted", settings: "A request setting changed",
  trommel: "trommel forgot old results", provider: "The provider lost the cache", unknown: "The log shows no reason",
};
/** @type {Record<string, string>} */
const KINDS = { server: "MCP server", system: "System text", rules: "Project rules", skills: "Skill catalog", estimate: "Tools and instructions" };
/** @type {Record<string, [name: string, format: (value: number) => string]>} */
const MEASURES = {
  cost: ["Cost", dollars], steps: ["Steps", (value) => value.toFixed(1)],
  tool_errors: ["Tool errors", (value) => value.toFixed(2)], seconds: ["Time", (value) => `${count(value)} s`],
};

/** A report's sums, in the form that the ledger gives its own. @param {Group} group @returns {Sums} */
export function sumsOf({ requests, side_calls, pings, failures, dollars: cost, saved, spend, tokens }) {
  return {
    ...Object.fromEntries(SPEND.map(([kind, field]) => [field, spend[kind]])), cost, saved, side_calls, pings, failures,
    requests: requests + side_calls + pings + failures, cached_tokens: tokens.cache_read, input_tokens: tokens.input + tokens.cache_write + tokens.cache_read,
  };
}

/** @param {Sums} sums */
export function headline(sums) {
  const { cost, guessed_cost: guessed, estimated_output: estimated, saved, miss_cost: missed, cached_tokens: cached, input_tokens: input } = sums;
  const doubts = [guessed && `${dollars(guessed)} of it at guessed prices`, estimated && `${count(estimated)} tokens of output are estimated`];
  const besides = [
    `${count(sums.failures)} failed`, sums.side_calls && plural(sums.side_calls, "side call"), sums.pings && plural(sums.pings, "ping"),
    plural(sums.recalls, "recall"), sums.repeats && plural(sums.repeats, "repeated call"),
  ];
  return tiles([
    ["Bill", dollars(cost), doubts.filter(Boolean).join(" · ") || "input and output"],
    ["Net saving (estimate)", saving(saved), `${percent(saved, (cost ?? 0) + (saved ?? 0))} of the bill without trommel`],
    ["Cache misses", dollars(missed), input ? `${percent(cached, input)} of input was cached` : "no cache use was reported"],
    ["Requests", count(work(sums)), besides.filter(Boolean).join(" · ")],
  ]);
}

/** Where the money of all of `rows` went. @param {Sums[]} rows @returns {Part[]} */
export function spend(rows) {
  const parts = SPEND.map(([kind, field, name]) => ({ kind, name, value: rows.reduce((sum, row) => sum + (row[field] ?? 0), 0) }));
  const rest = parts[parts.length - 1];
  rest.value -= total(parts.slice(0, -1));
  return rest.value > 1e-6 ? parts : parts.slice(0, -1);
}

/** @param {string} title @param {Sums} sums @param {{label: string, rows: Sums[]}[]} steps */
export function spending(title, sums, steps) {
  const [parts, whole] = [spend([sums]), sums.cost ?? 0];
  if (!whole) return card(title, muted("Nothing has been billed."));
  const legend = parts.map(({ kind, name, value }, at) => el("li", {},
    el("span", {}, el("i", { class: `key ${kind}` }), name), el("span", { class: "muted" }, percent(value, whole)), el("b", {}, dollars(value)),
    el("small", { class: "muted" }, SPEND[at][3])));
  return card(title, el("div", { class: "spending" },
    el("div", {}, bar(parts, whole), el("ul", { class: "legend" }, ...legend)),
    steps.length > 0 && columns(title, steps.map(({ label, rows }) => ({ label, parts: spend(rows) })), dollars)));
}

/** @param {Report} report */
export function prefix({ prefix }) {
  const sorted = [...prefix].sort((a, b) => b.dollars - a.dollars);
  const rows = sorted.slice(0, LISTED).map(({ kind, name, tokens, dollars: value, calls }) => ({
    name: name || (KINDS[kind] ?? kind),
    note: [name && (KINDS[kind] ?? kind), `${compact(tokens)} tokens`, calls === 0 ? "never called" : calls && plural(calls, "call")].filter(Boolean).join(" · "),
    parts: [{ name, kind: "prefix", value }],
  }));
  const rest = sorted.slice(LISTED);
  return card("What fills the prefix", rows.length ? ranking(rows, dollars) : muted("No tools or instructions have been billed."),
    rest.length > 0 && muted(`${count(rest.length)} more cost ${dollars(rest.reduce((sum, row) => sum + row.dollars, 0))} together.`));
}

/** @param {Miss} miss @param {import("./dom.js").Child} place */
export const missRow = ({ cause, detail, tokens, dollars: amount }, place) => el("li", {},
  el("span", {}, CAUSES[cause] ?? cause), el("b", {}, amount === null ? "–" : dollars(amount)),
  el("span", { class: "muted" }, place, ` · ${compact(tokens)} tokens`, detail && ` · ${detail}`));

/** @param {Report} report */
export function misses({ misses, dearest_misses: dearest }) {
  if (misses.length === 0) return card("Cache misses", muted("No request has missed the cache."));
  const rows = misses.map((row) => ({
    name: CAUSES[row.cause] ?? row.cause, note: `${plural(row.count, "time")} · ${compact(row.tokens)} tokens`,
    parts: [{ name: row.cause, kind: "misses", value: row.dollars }],
  }));
  return card("Cache misses", ranking(rows, dollars), el("h3", {}, "The dearest"),
    el("ul", { class: "entries" }, ...dearest.slice(0, 3).map((miss) => missRow(miss, link(miss.conversation, time(miss.at))))));
}

/** @param {"project" | "user"} kind @param {string} name @param {string} hours @param {string} unnamed */
const filterLink = (kind, name, hours, unnamed) =>
  el("a", { href: `#conversations?${new URLSearchParams({ [kind]: name, sort: "cost", hours })}` }, name || unnamed);

/** @param {string} by @param {string} hours */
const exportLink = (by, hours) => el("p", {},
  el("a", { href: apiUrl(`report.csv?${new URLSearchParams({ by, since: hours && `${hours}h` })}`), download: `trommel-by-${by}.csv` }, "Export all as CSV"));

/** @param {Group[]} groups */
export const dearestFirst = (groups) => [...groups].sort((a, b) => b.dollars - a.dollars);

/** @param {Group[]} groups @param {string} hours */
export function projects(groups, hours) {
  const rows = dearestFirst(groups).slice(0, LISTED).map((group) => ({
    name: filterLink("project", group.name, hours, "No project named"), note: plural(group.requests, "request"), parts: spend([sumsOf(group)]),
  }));
  return card("Dearest projects", ranking(rows, dollars), exportLink("project", hours));
}

/** @param {(Sums & {user: string})[]} users @param {string} hours */
export function people(users, hours) {
  const rows = [...users].sort((a, b) => (b.cost ?? 0) - (a.cost ?? 0)).map((row) => ({
    name: filterLink("user", row.user, hours, "Without a name"),
    note: `${plural(work(row), "request")} · saved ${dollars(row.saved)}`,
    parts: spend([row]),
  }));
  return card("Spend by person", ranking(rows, dollars), exportLink("user", hours));
}

/** Groups of one name make one row. @param {string} by @param {Group[]} groups @param {string} hours */
export function breakdown(by, groups, hours) {
  const rows = [...new Set(groups.map(({ name }) => name))].map((name) => {
    const own = groups.filter((group) => group.name === name);
    const sum = (/** @type {keyof Sums} */ field) => own.reduce((all, group) => all + (sumsOf(group)[field] ?? 0), 0);
    return [
      `${name || "unknown"}${own.some(({ guessed }) => guessed) ? " *" : ""}`, dollars(sum("cost")), saving(sum("saved")),
      count(own.reduce((all, { requests }) => all + requests, 0)), percent(sum("cached_tokens"), sum("input_tokens")),
    ];
  });
  return card(`By ${by}`, table(["", "Bill", "Saved", "Requests", "Cached"], rows, 1), exportLink(by, hours));
}

/** @param {Report} report @param {(text: string) => string} onOwnData */
export function plan({ plan: { steps, dollars: whole, share, by_trommel: own } }, onOwnData) {
  const rows = steps.map((step) => el("li", {},
    el("span", {}, step.title), el("b", { class: "good" }, dollars(step.dollars)), el("span", { class: "muted" }, ...prose(step.gives_up))));
  return rows.length > 0 && card("The plan",
    el("p", {}, `Together these would have saved ${dollars(whole)} (${percent(share, 1)}), ${dollars(own)} of that by trommel's own work.`),
    el("ul", { class: "entries" }, ...rows), muted("This shows each change before it makes it:"), command(onOwnData("trommel tune")));
}

/** @param {Report} report @param {(text: string) => string} onOwnData */
export function remedies({ remedies }, onOwnData) {
  const rows = remedies.map((remedy) => el("li", {},
    el("span", {}, remedy.title), el("b", { class: "good" }, `${dollars(remedy.dollars)} · ${percent(remedy.share, 1)}`),
    remedy.note && el("span", { class: "muted" }, ...prose(remedy.note), ...prose(remedy.name === "tools.shorten" ? " You can also set tools.shorten here, with no restart." : "")),
    remedy.command && command(onOwnData(remedy.command))));
  return card("What each remedy would have saved", rows.length ? el("ul", { class: "entries" }, ...rows) : muted("No remedy would have lowered this bill."),
    rows.length > 1 && muted("Each is priced alone, so their savings overlap."));
}

/** @param {Report} report */
export function experiment({ experiment }) {
  const title = "Did trommel help?";
  if (!experiment) {
    return card(title, muted("The saving above is an estimate. To measure it on your own work, set experiment.control_percent: " +
      "that share of new conversations is left untouched, and this card compares the two groups."));
  }
  const { sentence, control, treated, measures } = experiment;
  const reach = 1.1 * Math.max(0.1, ...measures.flatMap(({ low, high }) => [Math.abs(low ?? 0), Math.abs(high ?? 0)]));
  const [place, signed] = [(/** @type {number} */ change) => 0.5 + change / reach / 2, (/** @type {number} */ change) => `${change > 0 ? "+" : ""}${percent(change, 1)}`];
  const rows = measures.map(({ name, control, treated, change, low, high, verdict }) => {
    const [label, format] = MEASURES[name] ?? [name, count];
    const [tone, words] = { lower: ["good", "lower"], higher: ["bad", "higher"] }[verdict] ?? ["muted", "cannot tell yet"];
    const hasRange = change !== null && low !== null && high !== null;
    return el("li", {},
      el("span", {}, label, " ", el("span", { class: "muted" }, [control, treated].map((value) => (value === null ? "–" : format(value))).join(" → "))),
      el("span", { class: tone }, hasRange ? `${signed(change)} (${signed(low)} to ${signed(high)}), ${words}` : words),
      el("div", { class: "bar interval", "aria-hidden": "true" },
        hasRange && stretch(tone, place(low), place(high) - place(low)), hasRange && stretch(`point ${tone}`, place(change), 0)));
  });
  /** @param {Arm} group */
  const size = (group) => `${plural(group.conversations, "conversation")}, ${plural(group.messages, "message")}`;
  return card(title, el("p", {}, sentence), el("ul", { class: "ranking measures" }, ...rows),
    muted(`For each message from you: untouched (${size(control)}) → with trommel (${size(treated)}). The middle line is no change.`));
}

/** The requests that took a conversation further. @param {Sums} sums */
export function work({ requests, failures, pings, side_calls: sides }) {
  return Math.max(0, (requests ?? 0) - (failures ?? 0) - (pings ?? 0) - (sides ?? 0));
}
