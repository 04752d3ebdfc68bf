import { api, card, count, el, muted, report, table } from "./dom.js";

/** @typedef {{title?: string, url: string, domain: string, evidence: {text: string, type: string, parent_heading?: string, score: number}[]}} Source */
/**
 * @typedef {Record<"search_results" | "selected_results" | "documents_fetched" | "blocks_seen" | "blocks_selected" | "tokens_before" | "tokens_after", number>
 *   & {mode: string, timings: {total_ms: number}, judge?: {name: string}, diagnostics?: {url?: string, message: string}[]}} Metadata
 */

export function research() {
  const query = el("input", { name: "query", type: "search", required: true, "aria-label": "Question", placeholder: "How do I cancel a tokio task?" });
  const [compare, button] = [el("input", { type: "checkbox" }), el("button", {}, "Search")];
  const [output, results] = [el("output"), el("div", { class: "pair" })];
  const form = el("form", { class: "card" },
    el("div", { class: "row" }, query, button), el("p", {}, el("label", {}, compare, " Compare with the keyword baseline")), output);
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    results.replaceChildren();
    await report(output, "Searching, fetching and judging…", async () => {
      results.append(...(await api("research", "POST", { query: query.value, compare: compare.checked })).map(findings));
      return "";
    });
    button.disabled = false;
  };
  return el("div", {}, el("h1", {}, "Research"), muted("Searches the web, and keeps the passages that bear on the question."), form, results);
}

/** @param {{sources: Source[], metadata: Metadata, error?: {message: string}}} result */
function findings({ sources, metadata, error }) {
  /** @type {[string, number, number][]} */
  const stages = [
    ["Search results", metadata.search_results, metadata.selected_results],
    ["Pages fetched", metadata.selected_results, metadata.documents_fetched],
    ["Blocks", metadata.blocks_seen, metadata.blocks_selected],
    ["Tokens", metadata.tokens_before, metadata.tokens_after],
  ];
  const rows = stages.map(([name, seen, kept]) =>
    [name, el("progress", { max: seen || 1, value: kept, "aria-label": `${name} kept` }), count(kept), count(Math.max(0, seen - kept))]);
  return el("div", {},
    error && el("p", { class: "notice bad" }, error.message),
    card(metadata.mode === "baseline" ? "Keyword baseline" : `Judged by ${metadata.judge?.name ?? "the judge"}`,
      table(["Stage", "Share kept", "Kept", "Cut"], rows, 2),
      muted(`${count(metadata.timings.total_ms)} ms in all`),
      ...(metadata.diagnostics ?? []).map(({ url, message }) => muted(url ? `${url}: ${message}` : message))),
    !error && sources.length === 0 && muted("Nothing that was found bears on the question."),
    ...sources.map(source));
}

/** @param {Source} found */
function source({ title, url, domain, evidence }) {
  const blocks = evidence.flatMap((block) => [
    muted([block.parent_heading, `score ${block.score.toFixed(2)}`].filter(Boolean).join(" · ")),
    el(block.type === "code" || block.type === "table" ? "pre" : "blockquote", {}, block.text),
  ]);
  return card(title ?? domain, el("a", { href: /^https?:\/\//.test(url) && url, target: "_blank", rel: "noreferrer" }, url), ...blocks);
}
