// The list of conversations. Its search, order and page stand in the address.

import { spend } from "./bill.js";
import { bar } from "./chart.js";
import { api, dollars, el, link, muted, plural, report, saving, time } from "./dom.js";

/**
 * @typedef {import("./bill.js").Sums & {conversation: string, session: string, model: string, first_at: number, last_at: number}
 *   & Record<"project" | "harness" | "role" | "user" | "first_words" | "experiment_group", string | null>} Summary
 */

const PAGE = 25;
const TYPING_MS = 200;
const ORDERS = [["recent", "Most recent"], ["cost", "Dearest"], ["misses", "Most lost to misses"], ["saved", "Most saved"]];

/** @param {Summary} summary */
export const titleOf = ({ first_words: words, session, conversation }) => words || `Conversation ${session || conversation}`;

/** @param {Summary} summary */
export const factsOf = ({ project, harness, role, user, model, experiment_group: group }) =>
  [project, harness, role !== "main" && role, model, user, group === "control" && "control group"].filter(Boolean).join(" · ");

/** Asks, deletes, and goes to `next`. @param {Summary} summary @param {() => string} next */
export function deleteButton(summary, next) {
  const [button, output] = [el("button", { class: "quiet danger", "aria-label": `Delete: ${titleOf(summary)}` }, "Delete"), el("output")];
  button.onclick = () => {
    if (!confirm(`Delete “${titleOf(summary)}”?\n\nIts requests and originals go for good. Its cost stays in the totals.`)) return;
    report(output, "", async () => {
      await api(`conversations/${encodeURIComponent(summary.conversation)}`, "DELETE");
      location.replace(next());
      dispatchEvent(new Event("hashchange"));
      return "";
    });
  };
  return el("span", { "data-key": summary.conversation }, button, output);
}

/** @param {URLSearchParams} query */
export async function conversations(query) {
  const [search, sort, page] = [query.get("search") ?? "", query.get("sort") ?? "recent", Math.max(1, Math.floor(Number(query.get("page"))) || 1)];
  const offset = (page - 1) * PAGE;
  /** One more than a page says whether another follows. @type {Summary[]} */
  const found = await api(`conversations?${new URLSearchParams({ search: search.trim(), sort, offset: `${offset}`, limit: `${PAGE + 1}` })}`);
  const shown = found.slice(0, PAGE);
  const most = Math.max(...shown.map(({ cost }) => cost ?? 0));
  const rows = shown.map((row) => el("li", {},
    el("div", {}, link(row.conversation, titleOf(row)), el("div", { class: "muted" }, factsOf(row))),
    el("div", { class: "muted" }, time(row.last_at), el("div", {}, plural(row.requests, "request"), !!row.failures && el("span", { class: "bad" }, `, ${row.failures} failed`))),
    el("div", { class: "money" }, el("span", { class: "muted" }, "saved ", saving(row.saved)), el("b", {}, dollars(row.cost)), bar(spend([row]), most)),
    deleteButton(row, () => location.hash)));
  /** @param {number} to @param {string} rel @param {string} text */
  const turn = (to, rel, text) => Object.assign(
    el("a", { rel, href: `#conversations?${new URLSearchParams({ search, sort, page: `${to}` })}` }, text), { onclick: () => scrollTo(0, 0) });
  const nothing = page > 1 ? "There are no more." : search ? "No conversation matches." : "No conversation has arrived yet.";
  return el("div", {},
    el("div", { class: "heading" }, el("h1", {}, "Conversations"), filter(search, sort)),
    el("section", { class: "card" }, rows.length ? el("ul", { class: "conversations" }, ...rows) : muted(nothing)),
    el("p", { class: "pages" },
      page > 1 && turn(page - 1, "prev", "← Previous"),
      rows.length > 0 && el("span", { class: "muted" }, `${offset + 1} to ${offset + rows.length}`),
      found.length > PAGE && turn(page + 1, "next", "Next →")));
}

/** @param {string} search @param {string} sort */
function filter(search, sort) {
  const words = el("input", { type: "search", name: "search", autocomplete: "off", value: search, "aria-label": "Search", placeholder: "Words, project, person or model" });
  const order = el("select", { name: "sort", "aria-label": "Order" }, ...ORDERS.map(([value, label]) => el("option", { value, selected: value === sort }, label)));
  const form = el("form", { class: "row filter", role: "search", "data-key": `${sort} ${search}` }, words, order);
  let timer = 0;
  const apply = () => {
    if (!form.isConnected) return;
    form.dataset.key = `${order.value} ${words.value}`;
    location.replace(`#conversations?${new URLSearchParams({ search: words.value, sort: order.value })}`);
  };
  order.onchange = apply;
  words.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_MS);
  };
  form.onsubmit = (event) => event.preventDefault();
  return form;
}
