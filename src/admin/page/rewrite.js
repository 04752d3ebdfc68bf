// An original beside what was sent, with the original's line numbers on both sides.

import { api, count, el, muted, plural, report, time } from "./dom.js";

/** @typedef {{id: string, at: number, decision: string, applied: number, label: string, reason: string, tokens_before: number, tokens_after: number}} Rewrite */
/** @typedef {{text: string, number?: number, kind?: "cut" | "marker", gap?: [start: number, end: number]}} Line */

/** A browser would stall on a text of megabytes. */
const LINES_AT_ONCE = 3000;

/** A shorter line is quickly compared by eye, and a shorter match may be chance. */
const [LONG_LINE, LEAST_KEPT] = [200, 20];
const LONG_LINES_COMPARED = 200;
// eslint-disable-next-line no-control-regex
const COLOURS = /\x1b\[[\d;?]*[A-Za-z]/g;

/** @param {number} at */
const when = (at) => el("time", { datetime: new Date(at).toISOString() }, time(at, "2-digit"));

/** @param {Rewrite[]} rows @param {import("./modes.js").Decision[]} decisions */
export function rewriteList(rows, decisions) {
  const isSweep = (/** @type {Rewrite} */ row) => row.label === "the history" && row.tokens_before === 0;
  return [...rows].sort((a, b) => a.at - b.at || Number(isSweep(b)) - Number(isSweep(a))).map((row) =>
    (isSweep(row) ? sweep(row, rows.filter((other) => other !== row && other.at === row.at && other.decision === row.decision)) : rewrite(row, decisions)));
}

/** It has no text of its own. @param {Rewrite} row @param {Rewrite[]} results Those that it took. */
function sweep({ at, applied, reason }, results) {
  const tokens = results.reduce((sum, row) => sum + row.tokens_before - row.tokens_after, 0);
  return el("div", { class: "sweep" },
    el("b", {}, `A sweep ${applied ? "took" : "would have taken"} ${plural(results.length, "old result")}, ${count(tokens)} tokens`),
    el("div", { class: "muted" }, when(at), ` · ${reason}`));
}

/** Where the masked secrets went. @param {boolean} isApplied @param {string | null} original @param {string | null} sent */
function secrets(isApplied, original, sent) {
  const [before, after] = [original, sent].map((text) => (text ?? "").split("[redacted]").length - 1);
  if (!before && !after) return "";
  const cut = "did not reach the model with this text, though it can recall them";
  const fate = !isApplied || after >= before ? "The model got them as they were."
    : sent === null ? "" : after ? `The model got those under Sent as they were. The others were cut, and ${cut}.` : `They were cut, and ${cut}.`;
  return muted(`Secrets are masked here as [redacted]. ${fate}`);
}

/** The texts are fetched when it is first opened. @param {Rewrite} row @param {import("./modes.js").Decision[]} decisions */
function rewrite(row, decisions) {
  const [output, texts] = [el("output"), el("div")];
  const title = decisions.find(({ decision }) => decision === row.decision)?.title ?? row.decision;
  const facts = ` · ${title}${row.applied ? "" : " (observed)"} · ${count(row.tokens_before)} → ${count(row.tokens_after)} tokens · ${row.reason}`;
  const details = el("details", { "data-key": row.id }, el("summary", {}, el("code", {}, row.label.replace(/`(.*)`/s, "$1")), el("div", { class: "muted" }, when(row.at), facts)), output, texts);
  details.ontoggle = () => texts.hasChildNodes() || report(output, "Loading…", async () => {
    /** @type {{original: string | null, sent: string | null}} */
    const { original, sent } = await api(`rewrites/${encodeURIComponent(row.id)}`);
    const [before, after] = [original, sent].map((text) => text?.replace(COLOURS, "").split(/(?<=\n)/).map((text, at) => ({ text, number: at + 1 })));
    const cut = before && after ? align(before, after) : 0;
    if (before && after) findGaps(before, after);
    texts.replaceChildren(
      el("div", { class: "pair" }, side("Original", cut ? `${plural(cut, "marked line")} cut or shortened` : "", before), side(row.applied ? "Sent" : "Would have been sent", "", after)),
      secrets(!!row.applied, original, sent));
    return "";
  });
  return details;
}

/** Marks the lines of `before` that `after` lacks and counts them, and gives the others their numbers. @param {Line[]} before @param {Line[]} after */
function align(before, after) {
  const plain = (/** @type {Line} */ { text }) => text.trimEnd();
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

/** Finds what went from the middle of a long line whose ends were sent. @param {Line[]} before @param {Line[]} after */
function findGaps(before, after) {
  const pieces = after.filter(({ kind }) => kind === "marker").map(({ text }) => text.trimEnd());
  for (const line of before.filter(({ kind, text }) => kind === "cut" && text.length > LONG_LINE).slice(0, LONG_LINES_COMPARED)) {
    const text = line.text.trimEnd();
    const [head, tail] = [(/** @type {number} */ at) => at, (/** @type {number} */ at) => -1 - at].map((place) => pieces.reduce((most, piece) => {
      let same = 0;
      while (same < Math.min(text.length, piece.length) && text.at(place(same)) === piece.at(place(same))) same += 1;
      return same >= LEAST_KEPT ? Math.max(most, same) : most;
    }, 0));
    if (head + tail > 0 && head + tail < text.length) line.gap = [head, text.length - tail];
  }
}

/** @param {Line} line */
const numbered = ({ text, number, kind, gap }) => el("span", { class: gap ? "shortened" : kind ?? false, "data-line": number ?? "" },
  ...(gap ? [text.slice(0, gap[0]), el("del", {}, text.slice(...gap)), text.slice(gap[1])] : [text]));

/** @param {string} title @param {string} note @param {Line[]} [lines] */
function side(title, note, lines) {
  const heading = el("h3", {}, title, " ", el("span", { class: "muted" }, note));
  if (!lines) return el("div", {}, heading, muted("This text is not stored."));
  const [text, more] = [el("pre", { class: "lines", tabindex: 0 }), el("button", { class: "quiet" })];
  const extend = () => {
    const start = text.childElementCount;
    text.append(...lines.slice(start, start + LINES_AT_ONCE).map(numbered));
    more.textContent = `Show more (${plural(lines.length - text.childElementCount, "line")} left)`;
    more.hidden = text.childElementCount === lines.length;
  };
  more.onclick = extend;
  extend();
  return el("div", {}, heading, text, more);
}
