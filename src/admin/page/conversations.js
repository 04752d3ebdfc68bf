// The list of conversations. Its filters, search, order and page stand in the address.

import { spend, work } from "./bill.js";
import { bar } from "./chart.js";
import { api, dollars, el, link, muted, periods, plural, redraw, report, saving, time } from "./dom.js";

/**
 * @typedef {import("./bill.js").Sums & {conversation: string, session: string, model: string, first_at: number, last_at: number, id?: string, only_logged?: boolean}
 *   & Record<"project" | "harness" | "role" | "user" | "first_words" | "experiment_group", string | null>} Summary
 */

const PAGE = 25;
const TYPING_MS = 200;
/** An agent that has paused for longer has most likely ended. */
const RUNNING_MS = 3_600_000;
const FILTERS = [["project", "Project", "No project named"], ["user", "Person", "Without a name"]];
const ORDERS = [["recent", "Most recent"], ["cost", "Dearest"], ["misses", "Most lost to misses"], ["saved", "Most saved"]];

/** @param {Summary} summary */
export const titleOf = ({ first_words: words, session, conversation }) => words || `Conversation ${session || conversation}`;

/** @param {Summary} summary */
export const factsOf = ({ project, harness, role, user, model, experiment_group: group, only_logged: onlyLogged }) =>
  [project, harness, role !== "main" && role, model, user, group === "control" && "control group", onlyLogged && "from its log"].filter(Boolean).join(" · ");

/** Asks, deletes, and goes to `next`. @param {Summary} summary @param {() => string} next */
export function deleteButton(summary, next) {
  const [button, output] = [el("button", { class: "quiet danger", "aria-label": `Delete: ${titleOf(summary)}` }, "Delete"), el("output")];
  button.onclick = () => {
    const running = Date.now() - summary.last_at < RUNNING_MS ? "It may still be running. " : "";
    if (!confirm(`Delete “${titleOf(summary)}”?\n\n${running}Its requests and originals go for good, so if it goes on, ` +
      "the model cannot recall what was cut. Its cost stays in the totals.")) return;
    report(output, "", async () => {
      await api(`conversations/${encodeURIComponent(summary.conversation)}`, "DELETE");
      location.replace(next());
      redraw();
      return "";
    });
  };
  return el("span", { "data-key": summary.conversation }, button, output);
}

/** The list's address after a change. It starts again at the first page. @param {Record<string, string | null>} changes */
function address(changes) {
  const query = new URLSearchParams(location.hash.split("?")[1]);
  for (const [name, value] of Object.entries({ page: null, ...changes })) {
    if (value === null) query.delete(name);
    else query.set(name, value);
  }
  return `#conversations?${query}`;
}

/** @param {URLSearchParams} query */
export async function conversations(query) {
  const [search, sort, page] = [query.get("search") ?? "", query.get("sort") ?? "recent", Math.max(1, Math.floor(Number(query.get("page"))) || 1)];
  const offset = (page - 1) * PAGE;
  const [hours, filters] = [query.get("hours") ?? "", FILTERS.filter(([name]) => query.has(name))];
  const asked = new URLSearchParams({ logs: "true", search, sort, offset: `${offset}`, limit: `${PAGE + 1}`, ...(hours && { hours }) });
  for (const [name] of filters) asked.set(name, query.get(name) ?? "");
  /** One more than a page says whether another follows. @type {Summary[]} */
  const found = await api(`conversations?${asked}`);
  const shown = found.slice(0, PAGE);
  const most = Math.max(...shown.map(({ cost }) => cost ?? 0));
  const rows = shown.map((row) => el("li", {},
    el("div", {}, link(row.id ?? row.conversation, titleOf(row)), el("div", { class: "muted" }, factsOf(row))),
    el("div", { class: "muted" }, time(row.last_at), el("div", {}, plural(row.role === "side" ? row.requests : work(row), "request"), !!row.failures && el("span", { class: "bad" }, `, ${row.failures} failed`))),
    el("div", { class: "money" }, el("span", { class: "muted" }, "saved ", saving(row.saved)), el("b", {}, dollars(row.cost)), bar(spend([row]), most)),
    row.only_logged ? el("span") : deleteButton(row, () => location.hash)));
  /** @param {number} to @param {string} rel @param {string} text */
  const turn = (to, rel, text) => Object.assign(
    el("a", { rel, href: address({ page: `${to}` }) }, text), { onclick: () => scrollTo(0, 0) });
  const nothing = page > 1 ? "There are no more." : search || hours || filters.length ? "No conversation matches." : "No conversation has arrived yet.";
  return el("div", {},
    el("div", { class: "heading" }, el("h1", {}, "Conversations"), periods(hours, (own) => address({ hours: own }))),
    el("div", { class: "heading" }, filter(search, sort), el("div", { class: "tabs" }, ...filters.map(([name, label, unnamed]) =>
      el("a", { class: "chip", href: address({ [name]: null }), title: "Remove this filter" }, query.get(name) ? `${label}: ${query.get(name)}` : unnamed, " ×")))),
    el("section", { class: "card" }, rows.length ? el("ul", { class: "conversations" }, ...rows) : muted(nothing)),
    el("p", { class: "pages" },
      page > 1 && turn(page - 1, "prev", "← Previous"),
      rows.length > 0 && el("span", { class: "muted" }, `${offset + 1} to ${offset + rows.length}`),
      found.length > PAGE && turn(page + 1, "next", "Next →")));
}

/** @param {string} search @param {string} sort */
function filter(search, sort) {
  const words = el("input", { type: "search", name: "search", autocomplete: "off", value: search, "aria-label": "Search", placeholder: "Search" });
  const order = el("select", { name: "sort", "aria-label": "Order" }, ...ORDERS.map(([value, label]) => el("option", { value, selected: value === sort }, label)));
  const form = el("form", { class: "row filter", role: "search", "data-key": `${sort} ${search}` }, words, order);
  let timer = 0;
  const apply = () => {
    if (!form.isConnected) return;
    form.dataset.key = `${order.value} ${words.value}`;
    location.replace(address({ search: words.value, sort: order.value }));
  };
  order.onchange = apply;
  words.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_MS);
  };
  form.onsubmit = (event) => event.preventDefault();
  return form;
}
