// The decisions, each with a control for its mode.

import { el, muted, redraw, report } from "./dom.js";

/** @typedef {{decision: string, title: string, help: string, mode: string | null, setting: string | null}} Decision */

export const MODES = ["active", "observe", "off"];

export const modesHelp = () => muted("Active changes requests. Observe changes nothing, and records what it would save. Off does neither. " +
  "A mode governs new decisions only: what has gone out keeps its form.");

/**
 * It shows the mode that is in force, so a choice that could not be saved is taken back.
 * @param {Decision} decision @param {string[][]} choices Each is a value and its label. @param {string} mode @param {(mode: string) => Promise<unknown>} save
 */
export function modeControl({ decision, title }, choices, mode, save) {
  const [output, keyOf] = [el("output"), (/** @type {string} */ mode) => `${decision} ${mode} ${choices}`];
  const input = el("select", { name: decision, "aria-label": `Mode of: ${title}` },
    ...choices.map(([value, label]) => el("option", { value, selected: value === mode }, label)));
  const control = el("span", { class: "mode", "data-key": keyOf(mode) }, input, output);
  input.onchange = () => report(output, "Saving…", async () => {
    const wanted = input.value;
    try {
      await save(wanted);
    } catch (error) {
      input.value = mode;
      throw new Error(`Not saved: ${/** @type {Error} */ (error).message}`);
    }
    mode = wanted;
    control.dataset.key = keyOf(mode);
    redraw();
    return `Saved: ${decision} ${mode === "default" ? "follows the default" : `is ${mode}`}.`;
  });
  return control;
}

/** @param {Decision} decision @param {import("./dom.js").Child} more @param {import("./dom.js").Child[]} cells */
export const decisionRow = ({ decision, title, help }, more, ...cells) => el("div", { class: "decision" },
  el("div", {}, el("b", {}, title), " ", el("code", { class: "muted" }, decision), el("div", { class: "muted" }, help), more), ...cells);
