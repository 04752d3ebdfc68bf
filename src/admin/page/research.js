import { api, card, count, el, folded, muted, notice, plural, report, table } from "./dom.js";

/** @typedef {{title?: string, url: string, domain: string, evidence: {text: string, type: string, parent_heading?: string, score: number}[]}} Source */
/**
 * @typedef {Record<"search_results" | "selected_results" | "documents_fetched" | "blocks_seen" | "blocks_selected" | "tokens_before" | "tokens_after", number>
 *   & {mode: string, timings: Record<"total_ms" | "search_ms" | "fetch_ms" | "judge_ms", number>, judge?: {name: string}, diagnostics?: {url?: string, code: string, message: string}[]}} Metadata
 */

/** @typedef {{sources: Source[], explanation?: string, metadata: Metadata, error?: {message: string}}} Findings */

const BEST = 5;

/** It is built once, so a question, and a search that is under way, outlast a visit to another page. @type {HTMLElement | undefined} */
let page;

export const research = () => (page ??= build());

function build() {
  /** The tab's last search, for a reload. @type {{query?: string, compare?: boolean, all?: Findings[]}} */
  const last = JSON.parse(sessionStorage.getItem("research") ?? "{}");
  const query = el("input", { name: "query", type: "search", required: true, autocomplete: "off", "aria-label": "Question", placeholder: "How do I cancel a tokio task?", value: last.query ?? "" });
  const [compare, button] = [el("input", { type: "checkbox", checked: !!last.compare }), el("button", {}, "Search")];
  const [output, results] = [el("output"), el("div", { class: "pair" }, ...(last.all ?? []).map(findings))];
  const form = el("form", { class: "card" },
    el("div", { class: "row" }, query, button), el("p", {}, el("label", {}, compare, " Compare with the keyword baseline")), output);
  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    results.replaceChildren();
    await report(output, "Searching, fetching and judging…", async () => {
      const asked = { query: query.value, compare: compare.checked };
      sessionStorage.setItem("research", JSON.stringify(asked));
      /** @type {Findings[]} */
      const all = await api("research", "POST", asked);
      results.append(...all.map(findings));
      sessionStorage.setItem("research", JSON.stringify({ ...asked, all }));
      return asked.compare && all.every(({ metadata }) => metadata.documents_fetched > 0) ? "Both sides share one search, and each fetched its own pages afresh." : "";
    });
    button.disabled = false;
  };
  return el("div", {}, el("h1", {}, "Research"), muted("Searches the web, and keeps the passages that bear on the question."), form, results);
}

/** @param {Findings} result */
function findings({ sources, explanation, metadata, error }) {
  if (error) return el("div", {}, notice("", error.message, true));
  const { total_ms: total, search_ms: search, fetch_ms: fetching, judge_ms: judging } = metadata.timings;
  /** @type {[string, number, number][]} */
  const stages = [
    ["Search results", metadata.search_results, metadata.selected_results],
    ["Pages fetched", metadata.selected_results, metadata.documents_fetched],
    ["Blocks", metadata.blocks_seen, metadata.blocks_selected],
    ["Tokens", metadata.tokens_before, metadata.tokens_after],
  ];
  const rows = stages.map(([name, seen, kept]) =>
    [name, el("progress", { max: seen || 1, value: kept, "aria-label": `${name} kept` }), count(kept), count(seen - kept)]);
  const notes = metadata.diagnostics ?? [];
  const [failure, others] = [notes.find(({ code }) => code === "judge_failed"), notes.filter(({ code }) => code !== "judge_failed")];
  const all = sources.flatMap((source) => source.evidence.map((block) => ({ source, block }))).sort((a, b) => b.block.score - a.block.score);
  return el("div", {},
    failure && notice("These are not the judge's ratings:", `${failure.message}. Check judge.api_key and research.judge_deadline_ms.`, true),
    explanation && notice("", explanation),
    card(metadata.mode === "baseline" ? "Keyword baseline" : `Judged by ${metadata.judge?.name ?? "the judge"}`,
      ...all.slice(0, BEST).map(passage),
      all.length > BEST && folded(plural(all.length - BEST, "more passage"), () => all.slice(BEST).map(passage)),
      table(["Stage", "Share kept", "Kept", "Cut"], rows, 2),
      muted(`${count(total)} ms in all: ${count(search)} to search, ${count(fetching)} to fetch and ${count(judging)} to judge.`),
      others.length > 0 && folded(plural(others.length, "note"), () => others.map(({ url, message }) => muted(url ? `${url}: ${message}` : message)))));
}

/** @param {{source: Source, block: Source["evidence"][number]}} found */
const passage = ({ source: { title, url, domain }, block }) => el("div", { class: "passage" },
  el("a", { href: /^https?:\/\//.test(url) && url, target: "_blank", rel: "noreferrer" }, title ?? url),
  el("p", { class: "muted" }, [domain, block.parent_heading, `score ${block.score.toFixed(2)}`].filter(Boolean).join(" · ")),
  el(block.type === "code" || block.type === "table" ? "pre" : "blockquote", {}, block.text));
