// An original beside what was sent, with the original's line numbers on both sides.

import { api, count, el, moment, muted, plural, report } from "./dom.js";

/** @typedef {{id: string, at: number, decision: string, applied: number, label: string, reason: string, tokens_before: number, tokens_after: number}} Rewrite */
/** @typedef {{text: string, number?: number, kind?: "cut" | "marker"}} Line */

/** A browser would stall on a text of megabytes. */
const LINES_AT_ONCE = 3000;

/** The texts are fetched when it is first opened. @param {Rewrite} row @param {import("./modes.js").Decision[]} decisions */
export function rewrite(row, decisions) {
  const [output, texts] = [el("output"), el("div")];
  const title = decisions.find(({ decision }) => decision === row.decision)?.title ?? row.decision;
  const facts = ` · ${title}${row.applied ? "" : " (observed)"} · ${count(row.tokens_before)} → ${count(row.tokens_after)} tokens · ${row.reason}`;
  const when = el("time", { datetime: new Date(row.at).toISOString() }, moment(row.at));
  const details = el("details", { "data-key": row.id }, el("summary", {}, el("code", {}, row.label), el("div", { class: "muted" }, when, facts)), output, texts);
  details.ontoggle = () => texts.hasChildNodes() || report(output, "Loading…", async () => {
    /** @type {{original: string | null, sent: string | null}} */
    const { original, sent } = await api(`rewrites/${encodeURIComponent(row.id)}`);
    const [before, after] = [original, sent].map((text) => text?.split(/(?<=\n)/).map((text, at) => ({ text, number: at + 1 })));
    const cut = before && after ? align(before, after) : 0;
    const isMasked = [original, sent].some((text) => text?.includes("[redacted]"));
    texts.replaceChildren(
      el("div", { class: "pair" }, side("Original", cut ? `${plural(cut, "marked line")} cut or shortened` : "", before), side(row.applied ? "Sent" : "Would have been sent", "", after)),
      isMasked ? muted("Secrets are masked here as [redacted]. The model got them as they were.") : "");
    return "";
  });
  return details;
}

/** Marks the lines of `before` that `after` lacks and counts them, and gives the others their numbers. @param {Line[]} before @param {Line[]} after */
function align(before, after) {
  /** As a terminal would show it. @param {Line} line */
  // eslint-disable-next-line no-control-regex
  const plain = ({ text }) => text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "").trimEnd();
  const texts = before.map(plain);
  const lastPlaces = new Map(texts.map((text, at) => [text, at]));
  let [next, cut, file] = [0, before.length, ""];
  for (const line of before) line.kind = "cut";
  for (const line of after) {
    const text = plain(line);
    // Search hits that are grouped under their file's name have lost that name.
    const found = [text, `${file}:${text}`, `${file}-${text}`].find((own) => (lastPlaces.get(own) ?? -1) >= next);
    if (found === undefined) {
      Object.assign(line, { number: undefined, kind: "marker" });
      const gap = /^\[.*?output lines \d+-(\d+)/.exec(text) ?? /^\[lines \d+-(\d+)/.exec(text);
      if (gap) next = Math.max(next, Number(gap[1]));
      else if (text.endsWith(":")) file = text.slice(0, -1);
    } else {
      next = texts.indexOf(found, next);
      before[next].kind = undefined;
      [line.number, cut] = [++next, cut - 1];
    }
  }
  return cut;
}

/** @param {string} title @param {string} note @param {Line[]} [lines] */
function side(title, note, lines) {
  const heading = el("h3", {}, title, " ", el("span", { class: "muted" }, note));
  if (!lines) return el("div", {}, heading, muted("This text is not stored."));
  const [text, more] = [el("pre", { class: "lines", tabindex: 0 }), el("button", { class: "quiet" })];
  const extend = () => {
    const start = text.childElementCount;
    text.append(...lines.slice(start, start + LINES_AT_ONCE).map((line) => el("span", { class: line.kind ?? false, "data-line": line.number ?? "" }, line.text)));
    more.textContent = `Show more (${plural(lines.length - text.childElementCount, "line")} left)`;
    more.hidden = text.childElementCount === lines.length;
  };
  more.onclick = extend;
  extend();
  return el("div", {}, heading, text, more);
}
