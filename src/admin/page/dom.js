// What the pages share. A string becomes a text node, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/** @template {Element} E @param {E} node @param {Attributes} attributes @param {Child[]} children */
export function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) if (child) node.append(child);
  return node;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function api(path, method = "GET", body) {
  // Unlike the document's own address, this one never holds a password, which fetch refuses.
  const url = `${location.origin}${location.pathname}/api/${path}`;
  const response = await fetch(url, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  if (response.ok) return response.json();
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Error(isJson ? (await response.json()).error.message : await response.text());
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** Runs `job`, and says in `output` how it ended. @param {HTMLElement} output @param {string} meanwhile @param {() => Promise<string>} job */
export async function report(output, meanwhile, job) {
  output.className = "muted";
  output.textContent = meanwhile;
  try {
    output.textContent = await job();
  } catch (error) {
    output.className = "bad";
    output.textContent = messageOf(error);
  }
}

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => el("section", { class: "card" }, el("h2", {}, title), ...children);

/** @param {string} text */
export const muted = (text) => el("p", { class: "muted" }, text);

/** @param {[label: string, value: Child, note: string][]} figures */
export function tiles(figures) {
  const all = figures.map(([label, value, note]) =>
    el("div", { class: "card" }, el("dt", {}, label), el("dd", { class: "figure" }, value), el("dd", { class: "muted" }, note)));
  return el("dl", { class: "tiles" }, ...all);
}

/** The columns from `firstNumber` on are aligned right. @param {string[]} heads @param {Child[][]} rows @param {number} firstNumber */
export function table(heads, rows, firstNumber) {
  /** @param {"th" | "td"} tag @param {Child[]} cells */
  const row = (tag, cells) => el("tr", {}, ...cells.map((cell, at) => el(tag, { class: at >= firstNumber && "number" }, cell)));
  const body = el("tbody", {}, ...rows.map((cells) => row("td", cells)));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, row("th", heads)), body));
}

/** @param {Attributes} attributes @param {string[]} options @param {string} chosen */
export function select(attributes, options, chosen) {
  return el("select", attributes, ...options.map((option) => el("option", { selected: option === chosen }, option)));
}

/** @param {number | null} [number] */
export const count = (number) => Math.round(number ?? 0).toLocaleString("en").replace("-", "−");

/** @param {number} number */
export const compact = (number) => number.toLocaleString("en", { notation: "compact" });

/** Single runs save cents or less, so small amounts get more digits. @param {number | null} [amount] */
export function dollars(amount) {
  const size = Math.abs(amount ?? 0);
  return `${(amount ?? 0) < 0 ? "−" : ""}$${size.toFixed(size > 0 && size < 1 ? 4 : 2)}`;
}

/** @param {number | null} [amount] */
export const saving = (amount) => el("span", { class: !!amount && (amount > 0 ? "good" : "bad") }, dollars(amount));

/** @param {number | null} [part] @param {number | null} [whole] */
export const percent = (part, whole) => (whole ? `${Math.round((100 * (part ?? 0)) / whole)}%` : "–");

/** @param {number} at Milliseconds since 1970. */
export const time = (at) => new Date(at).toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
