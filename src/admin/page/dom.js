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

/** Unlike the document's own address, this one never holds a password, which fetch refuses. @param {string} path */
export const apiUrl = (path) => `${location.origin}${location.pathname}/api/${path}`;

/** Whose the page is, as trommel's answers say. It is `null` once the page has been cleared. @type {string | null | undefined} */
let viewer;

/** Leaves nothing of the viewer in the tab, and stops the page for good. @param {Child[]} children What it shows instead. */
export function clear(...children) {
  viewer = null;
  sessionStorage.clear();
  document.title = "trommel";
  document.body.replaceChildren(el("main", {}, ...children));
  // The address can hold a search.
  location.replace("#");
}

/** @param {string} text */
export const signedOut = (text) =>
  clear(el("h1", {}, "Signed out"), el("p", {}, text), el("p", {}, el("a", { href: `${location.origin}/admin` }, "Sign in with a token")));

/** Whether an answer is for the one whose page this is. If not, the page is cleared. @param {Response} response @param {string} text */
function isForViewer(response, text) {
  const theirs = response.headers.get("x-trommel-viewer");
  if (viewer === null) return false;
  if (theirs === null) {
    if (response.status === 401 || (response.status === 403 && location.pathname.includes("/admin/session/"))) signedOut(text);
  } else if (viewer === undefined) {
    if (sessionStorage.getItem("viewer") !== theirs) sessionStorage.clear();
    sessionStorage.setItem("viewer", (viewer = theirs));
  } else if (viewer !== theirs) {
    clear();
    location.reload();
  }
  return viewer !== null;
}

/** What waits for this never goes on. @type {Promise<never>} */
const NEVER = new Promise(() => {});

/** @param {string} path @param {unknown} [body] @returns {Promise<any>} */
export async function api(path, method = "GET", body) {
  if (viewer === null) return NEVER;
  // A read that hangs would stop the refresh without a sign.
  const signal = method === "GET" ? AbortSignal.timeout(120_000) : null;
  // With the second, a password that no longer works is refused at once, without the browser's prompt.
  const headers = { "content-type": "application/json", "x-requested-with": "trommel" };
  /** @type {Response} */ let response;
  /** @type {string} */ let text;
  try {
    response = await fetch(apiUrl(path), { method, headers, body: JSON.stringify(body), signal });
    text = await response.text();
  } catch (cause) {
    throw new Error("trommel does not answer. Check that it is still running, and try again.", { cause });
  }
  if (!isForViewer(response, text)) return NEVER;
  const type = response.headers.get("content-type") ?? "";
  if (response.ok && type.includes("json")) return JSON.parse(text);
  const message = type.includes("json") ? JSON.parse(text).error?.message : !type.includes("html") && text;
  throw new Error(message || `Something in front of trommel answered in its place (${response.status}). Reload the page.`);
}

/** Has the page drawn again from what trommel now says. Every change ends with this. */
export const redraw = () => dispatchEvent(new Event("redraw"));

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

/**
 * The server's time zone, in which the report counts its days, and the settings that the viewer can change.
 * @type {{timeZone?: string, settings: Set<string>}}
 */
export const local = { settings: new Set() };

/** trommel's own sentences, with `code` as code and a link for each setting that they name. @param {string} text */
export const prose = (text) => text.split("`").flatMap(/** @returns {Child[]} */ (part, at) => {
  const words = part.split(/\b([a-z_]+\.[a-z_]+)\b/).map((word) => (local.settings.has(word) ? el("a", { href: `#settings/${word}` }, word) : word));
  return at % 2 ? [el("code", {}, ...words)] : words;
});

/** @param {string} text */
export const muted = (text) => el("p", { class: "muted" }, ...prose(text));

/** @param {string} lead @param {string} text */
export const notice = (lead, text, isBad = false) =>
  el("p", { class: isBad ? "notice bad" : "notice" }, lead && el("b", {}, `${lead} `), ...prose(text));

/** Its content is built when it is first opened. @param {string} summary @param {() => Child[]} content */
export function folded(summary, content) {
  const details = el("details", {}, el("summary", {}, summary));
  details.addEventListener("toggle", () => fill(details, {}, content()), { once: true });
  return details;
}

/** @param {string} id A conversation's. @param {string} text */
export const link = (id, text) => el("a", { href: `#conversations/${encodeURIComponent(id)}` }, text);

/** A shell command, with a button that copies it. @param {string} text */
export function command(text) {
  const [code, button] = [el("code", {}, text), el("button", { class: "quiet", "aria-live": "polite" }, "Copy")];
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from a page that another machine serves without TLS.
      getSelection()?.selectAllChildren(code);
      button.textContent = "Selected";
    }
  };
  button.onblur = () => (button.textContent = "Copy");
  return el("p", { class: "command", "data-key": text }, code, button);
}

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

/** @param {number | null | undefined} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
export const compact = (number) => number.toLocaleString("en", { notation: "compact" }).replace("-", "−");

/** Single requests cost cents or less, so small amounts get more digits. @param {number | null} [amount] */
export function dollars(amount) {
  const size = Math.abs(amount ?? 0);
  const digits = size === 0 || size >= 0.1 ? 2 : size >= 0.01 ? 3 : 4;
  return `${(amount ?? 0) < 0 ? "−" : ""}$${size.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @param {number | null} [amount] */
export const saving = (amount) => el("span", { class: !!amount && (amount > 0 ? "good" : "bad") }, dollars(amount));

/** @param {number | null} [part] @param {number | null} [whole] */
export function percent(part, whole) {
  if (!whole) return "–";
  const share = (100 * (part ?? 0)) / whole;
  return `${Number(share.toFixed(Math.abs(share) < 10 ? 1 : 0))}%`.replace("-", "−");
}

/** @param {number} at Milliseconds since 1970. @param {"2-digit"} [second] */
export function time(at, second) {
  const year = new Date(at).getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return new Date(at).toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second, timeZone: local.timeZone });
}

/** @param {number} at A date of the report, as `Date.parse` reads it. */
export const day = (at) => new Date(at).toLocaleDateString([], { dateStyle: "medium", timeZone: "UTC" });

/** @type {[hours: string, name: string][]} */
const PERIODS = [["1", "Hour"], ["24", "Day"], ["168", "Week"], ["720", "Month"], ["", "All"]];

/** @param {string} hours @param {(hours: string) => string} address */
export const periods = (hours, address) => el("div", { class: "tabs", role: "group", "aria-label": "Period" },
  ...PERIODS.map(([own, name]) => el("a", { href: address(own), "aria-current": own === hours && "true" }, name)));
