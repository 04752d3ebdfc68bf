// Line charts. Only the plot is SVG, stretched to its box, so that the labels keep their size on a phone.

import { el, fill, muted } from "./dom.js";

/** @typedef {[x: number, y: number]} Point */
/** @typedef {{name: string, kind: "main" | "other" | "batch" | "recall", points: Point[]}} Series */

/** @param {string} tag @param {import("./dom.js").Attributes} attributes @param {import("./dom.js").Child[]} children */
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Batches and recalls are drawn as marks, and the other kinds as lines.
 * @param {string} title
 * @param {Series[]} series
 * @param {{x: (x: number) => string, y: (y: number) => string, top?: number}} axes
 */
export function chart(title, series, axes) {
  const all = series.flatMap(({ points }) => points);
  if (all.length === 0) return muted("Nothing has been reported yet.");
  const [xs, ys] = [all.map(([x]) => x), all.map(([, y]) => y)];
  const [left, right, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(0, ...ys)];
  const top = axes.top ?? (Math.max(0, ...ys) || (bottom < 0 ? 0 : 1));
  /** @param {Point} point */
  const place = ([x, y]) => `${right > left ? (100 * (x - left)) / (right - left) : 50} ${(100 * (top - y)) / (top - bottom)}`;

  const shapes = series.flatMap(({ name, kind, points }) => {
    const isLine = kind === "main" || kind === "other";
    const dots = (isLine && points.length > 100 ? [] : points).map((point) =>
      svg("path", { class: `dot ${kind}`, d: `M${place(point)}h0` }, svg("title", {}, `${name}, ${axes.x(point[0])}: ${axes.y(point[1])}`)));
    return [isLine && points.length > 1 && svg("path", { class: kind, d: `M${points.map(place).join("L")}` }), ...dots];
  });
  const grid = svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" });
  /** @param {string} axis @param {string[]} texts */
  const labels = (axis, texts) => el("div", { class: axis }, ...texts.map((text) => el("span", {}, text)));
  return el("figure", { class: "chart" },
    labels("y", [top, (top + bottom) / 2, bottom].map(axes.y)),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, grid, ...shapes),
    labels("x", [...new Set([left, right].map(axes.x))]),
    series.length > 1 && el("figcaption", {}, ...series.map(({ name, kind }) => el("span", { class: kind }, name))));
}
