// Charts. Only a plot is SVG, stretched to its box, so that the labels keep their size on a phone.

import { el, fill, muted } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {[x: number, y: number]} Point */
/** @typedef {{name: string, kind: "main" | "other" | "batch" | "recall", points: Point[]}} Series */
/** A share of a whole. Its `kind` is the class that gives its colour. @typedef {{name: string, kind: string, value: number}} Part */
/** @typedef {(value: number) => string} Format */

/** @param {string} tag @param {import("./dom.js").Attributes} attributes @param {Child[]} children */
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Part[]} parts */
export const total = (parts) => parts.reduce((sum, { value }) => sum + value, 0);

/** The page's policy forbids style attributes. @param {string} kind @param {number} start @param {number} length Both are fractions. */
export function stretch(kind, start, length) {
  const node = el("i", { class: kind });
  Object.assign(node.style, { left: `${(100 * start).toFixed(2)}%`, width: `${(100 * length).toFixed(2)}%` });
  return node;
}

/** A round number to end an axis that must hold `most`. @param {number} most */
function roundUp(most) {
  const unit = 10 ** Math.floor(Math.log10(most || 1));
  return unit * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= most) ?? 10);
}

/** @param {string} title @param {string[]} xs @param {string[]} ys @param {Child[]} shapes @param {{name: string, kind: string}[]} legend */
function frame(title, xs, ys, shapes, legend) {
  /** @param {string} axis @param {string[]} texts */
  const labels = (axis, texts) => el("div", { class: axis }, ...texts.map((text) => el("span", {}, text)));
  const grid = svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" });
  return el("figure", { class: "chart" },
    labels("y", ys),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, grid, ...shapes),
    labels("x", [...new Set(xs)]),
    legend.length > 0 && el("figcaption", {}, ...legend.map(({ name, kind }) => el("span", {}, el("i", { class: `key ${kind}` }), name))));
}

/**
 * Batches and recalls are drawn as marks, and the other kinds as lines.
 * @param {string} title @param {Series[]} series @param {{x: Format, y: Format}} axes
 */
export function lines(title, series, axes) {
  const all = series.flatMap(({ points }) => points);
  if (all.length === 0) return muted("Nothing has been reported yet.");
  const xs = all.map(([x]) => x);
  const [left, right, top] = [Math.min(...xs), Math.max(...xs), roundUp(Math.max(...all.map(([, y]) => y)))];
  /** @param {Point} point */
  const place = ([x, y]) => `${right > left ? (100 * (x - left)) / (right - left) : 50} ${(100 * (top - y)) / top}`;
  const shapes = series.flatMap(({ name, kind, points }) => {
    const isLine = kind === "main" || kind === "other";
    const dots = (isLine && points.length > 40 ? [] : points).map((point) =>
      svg("path", { class: `dot ${kind}`, d: `M${place(point)}h0` }, svg("title", {}, `${name}, ${axes.x(point[0])}: ${axes.y(point[1])}`)));
    return [isLine && points.length > 1 && svg("path", { class: kind, d: `M${points.map(place).join("L")}` }), ...dots];
  });
  return frame(title, [left, right].map(axes.x), [top, top / 2, 0].map(axes.y), shapes, series.filter(({ points }) => points.length));
}

/** Stacked columns. @param {string} title @param {{label: string, parts: Part[]}[]} stacks @param {Format} format */
export function columns(title, stacks, format) {
  const [top, slot] = [roundUp(Math.max(...stacks.map(({ parts }) => total(parts)))), 100 / stacks.length];
  const width = Math.min(0.78 * slot, 14);
  const shapes = stacks.map(({ label, parts }, at) => {
    const shown = parts.filter(({ value }) => value > 0);
    const tip = [`${label}: ${format(total(parts))}`, ...shown.map(({ name, value }) => `${name}: ${format(value)}`)].join("\n");
    return svg("g", {}, svg("title", {}, tip), ...shown.map(({ kind, value }, place) => svg("rect", {
      class: kind, x: (at + 0.5) * slot - width / 2, width, y: 100 - (100 * total(shown.slice(0, place + 1))) / top, height: (100 * value) / top,
    })));
  });
  return frame(title, [stacks[0].label, stacks[stacks.length - 1].label], [top, top / 2, 0].map(format), shapes, []);
}

/** One bar, divided among `parts`. @param {Part[]} parts @param {number} whole What a full bar stands for. */
export const bar = (parts, whole) => el("div", { class: "bar", "aria-hidden": "true" },
  ...parts.map(({ kind, value }, at) => value > 0 && stretch(kind, total(parts.slice(0, at)) / whole, value / whole)));

/** A ranking, with a bar under each name. @param {{name: Child, note: Child, parts: Part[]}[]} rows @param {Format} format */
export function ranking(rows, format) {
  const most = Math.max(...rows.map(({ parts }) => total(parts)));
  return el("ul", { class: "ranking" }, ...rows.map(({ name, note, parts }) =>
    el("li", {}, el("span", {}, name, " ", el("span", { class: "muted" }, note)), el("b", {}, format(total(parts))), bar(parts, most))));
}
