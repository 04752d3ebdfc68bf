// One conversation: its money, its requests, its modes and its rewrites.

import { headline, missRow, spending } from "./bill.js";
import { lines } from "./chart.js";
import { deleteButton, factsOf, titleOf } from "./conversations.js";
import { api, card, compact, count, dollars, el, muted, notice, plural, prose, time } from "./dom.js";
import { MODES, decisionRow, modeControl, modesHelp } from "./modes.js";
import { rewriteList } from "./rewrite.js";

/** @typedef {import("./modes.js").Decision} Decision */
/**
 * @typedef {import("./bill.js").Sums & Record<"at" | "status" | "tokens_before" | "tokens_after" | "batches", number>
 *   & {miss: import("./bill.js").Miss | null, why: string | null}} Exchange
 */

const MOST_COLUMNS = 120;

/** @param {string} id */
export async function conversation(id) {
  const path = `conversations/${encodeURIComponent(id)}`;
  /** @type {{summary: import("./conversations.js").Summary, requests: Exchange[], rewrites: import("./rewrite.js").Rewrite[], decisions: Decision[], overrides: Record<string, string>,
   *   only_logged: boolean, unproxied: import("./bill.js").Sums | null}} */
  const { summary, requests, rewrites, decisions, overrides, only_logged: onlyLogged, unproxied } = await api(path);
  const together = Math.ceil(requests.length / MOST_COLUMNS);
  const steps = Array.from({ length: Math.ceil(requests.length / together) }, (_, place) => {
    const [start, end] = [place * together, Math.min((place + 1) * together, requests.length)];
    return { label: end - start > 1 ? `requests ${start + 1} to ${end}` : `request ${end}`, rows: requests.slice(start, end) };
  });
  const misses = requests.flatMap(({ miss, at }, place) => (miss ? [missRow(miss, `request ${place + 1}, ${time(at)}`)] : []));
  const modes = decisions.map((row) => decisionRow(row, null, modeControl(row,
    [["default", `default (${row.mode})`], ...MODES.map((mode) => [mode, mode])], overrides[row.decision] ?? "default",
    (mode) => api(`${path}/modes/${row.decision}`, "PUT", { mode: mode === "default" ? null : mode }))));
  return el("div", {},
    el("div", { class: "heading titled" }, el("h1", {}, titleOf(summary)), !onlyLogged && deleteButton(summary, () => "#conversations")),
    el("p", { class: "muted facts" }, `${factsOf(summary)} · ${time(summary.first_at)} to ${time(summary.last_at)} · `, el("code", {}, (summary.role === "main" && summary.session) || id)),
    el("div", {},
      onlyLogged && notice("", "This conversation is from its agent's log, so trommel has none of its text."),
      !!unproxied?.requests && notice("", `Its agent's log has ${plural(unproxied.requests, "more request")}, for ${dollars(unproxied.cost)}, which are not shown here.`)),
    headline(summary),
    el("div", {}, requests.length < (summary.requests ?? 0) && muted(`The charts and lists show ${plural(requests.length, "request")} of ${count(summary.requests)}.`)),
    spending("What each request cost", summary, steps),
    el("div", { class: "pair" },
      card("Context size in tokens", sizes(requests)),
      card("Cache misses", misses.length ? el("ul", { class: "entries" }, ...misses) : muted("No request has missed the cache."))),
    el("div", {}, ...(onlyLogged ? [] : [
      unsaved(requests),
      card("Modes in this conversation", modesHelp(), ...modes),
      card("Rewrites", ...rewriteList(rewrites, decisions), rewrites.length === 0 && muted("Nothing was rewritten.")),
    ])));
}

/** @param {Exchange[]} requests */
function sizes(requests) {
  /** @param {"tokens_before" | "tokens_after"} size @param {"batches" | "recalls"} [event] @returns {import("./chart.js").Point[]} */
  const points = (size, event) => requests.flatMap((request, at) => (request[size] && (!event || request[event]) ? [[at + 1, request[size]]] : []));
  return lines("Context size by request", [
    { name: "Without trommel", kind: "other", points: points("tokens_before") },
    { name: "As sent", kind: "main", points: points("tokens_after") },
    { name: "Batch forgotten", kind: "batch", points: points("tokens_after", "batches") },
    { name: "Recall", kind: "recall", points: points("tokens_after", "recalls") },
  ], { x: (x) => `request ${x}`, y: compact });
}

/** @param {Exchange[]} requests */
function unsaved(requests) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { why, status } of requests) {
    const text = why && status >= 300 ? `Status ${status}. ${why}` : why;
    if (text) counts.set(text, (counts.get(text) ?? 0) + 1);
  }
  const rows = [...counts].map(([text, times]) => el("li", {}, el("span", {}, ...prose(text)), el("b", {}, count(times))));
  return card("Requests that saved nothing", rows.length ? el("ul", { class: "entries" }, ...rows) : muted("There are none."));
}
