import { chart } from "./chart.js";
import { api, card, compact, count, dollars, el, muted, percent, report, saving, select, table, time } from "./dom.js";

/** @typedef {{at: number, model: string, tokens_before: number, tokens_after: number, cost: number, batches: number, recalls: number}} Exchange */
/** @typedef {{id: string, decision: string, applied: number, label: string, reason: string, tokens_before: number, tokens_after: number}} Rewrite */

const DECISIONS = ["tool.admission", "tool.admission.test-log", "context.forget", "skills.disclosure"];

export async function conversations() {
  /** @type {(import("./overview.js").Sums & {conversation: string, model: string, last_at: number})[]} */
  const all = await api("conversations");
  const rows = all.map((row) => [
    el("a", { href: `#conversations/${encodeURIComponent(row.conversation)}` }, el("code", {}, row.conversation)),
    row.model, time(row.last_at), count(row.requests), percent(row.cached_tokens, row.input_tokens), dollars(row.cost), saving(row.saved),
  ]);
  const heads = ["Conversation", "Model", "Last request", "Requests", "Cache hits", "Bill (est.)", "Net saving (est.)"];
  return el("div", {}, el("h1", {}, "Conversations"), card("Most recent", rows.length ? table(heads, rows, 3) : muted("No conversation has arrived yet.")));
}

/** @param {string} id As it stands in the address. */
export async function conversation(id) {
  const path = `conversations/${encodeURIComponent(decodeURIComponent(id))}`;
  /** @type {{conversation: string, requests: Exchange[], rewrites: Rewrite[], overrides: Record<string, string>}} */
  const { conversation: name, requests, rewrites, overrides } = await api(path);
  /** @param {"tokens_before" | "tokens_after"} size @param {"batches" | "recalls"} [event] @returns {import("./chart.js").Point[]} */
  const points = (size, event) => requests.flatMap((request, at) => (!event || request[event] ? [[at + 1, request[size]]] : []));
  const sizes = chart("Context size by request", [
    { name: "Without trommel", kind: "other", points: points("tokens_before") },
    { name: "As sent", kind: "main", points: points("tokens_after") },
    { name: "Batch forgotten", kind: "batch", points: points("tokens_after", "batches") },
    { name: "Recall", kind: "recall", points: points("tokens_after", "recalls") },
  ], { x: (x) => `request ${x}`, y: compact });
  return el("div", {},
    el("h1", {}, `Conversation ${name}`),
    muted(`${requests[0].model}, from ${time(requests[0].at)}`),
    card("Context size in tokens", sizes),
    card("Modes in this conversation", muted("A mode governs new decisions only. What has gone out keeps its form."), modes(path, overrides)),
    card("Rewrites", ...rewrites.map(rewrite), rewrites.length === 0 && muted("Nothing was rewritten.")));
}

/** @param {string} path @param {Record<string, string>} overrides */
function modes(path, overrides) {
  const output = el("output");
  const fields = DECISIONS.map((decision) => {
    const input = select({ name: decision }, ["default", "active", "observe", "off"], overrides[decision] ?? "default");
    input.onchange = () => report(output, "Saving…", async () => {
      await api(`${path}/modes/${decision}`, "PUT", { mode: input.value === "default" ? null : input.value });
      return `Saved: ${decision} is ${input.value}.`;
    });
    return el("label", {}, decision, input);
  });
  return el("div", {}, el("div", { class: "fields" }, ...fields), output);
}

/** The texts are fetched when it is first opened. @param {Rewrite} row */
function rewrite(row) {
  const [output, texts] = [el("output"), el("div", { class: "pair" })];
  const facts = `${row.decision}${row.applied ? "" : " (observed)"} · ${count(row.tokens_before)} → ${count(row.tokens_after)} tokens · ${row.reason}`;
  const details = el("details", {}, el("summary", {}, el("code", {}, row.label), el("div", { class: "muted" }, facts)), output, texts);
  /** @param {string} title @param {string | null} text */
  const side = (title, text) => el("div", {}, el("h3", {}, title), text === null ? muted("This text is not stored.") : el("pre", { tabindex: 0 }, text));
  details.ontoggle = () => texts.hasChildNodes() || report(output, "Loading…", async () => {
    const { original, sent } = await api(`rewrites/${encodeURIComponent(row.id)}`);
    texts.replaceChildren(side("Original", original), side(row.applied ? "Sent" : "Would have been sent", sent));
    return "";
  });
  return details;
}
