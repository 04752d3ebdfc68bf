import { api, card, el, messageOf, muted, notice, redraw, report, select } from "./dom.js";
import { MODES } from "./modes.js";

/** @typedef {{key: string, value: unknown, help: string, secret: boolean, is_set: boolean, source: string, saved: boolean, editable: boolean}} Setting */

/** @type {Record<string, string[]>} */
const CHOICES = {
  "modes.default": MODES,
  "forgetting.objective": ["bill", "context"],
  "budget.action": ["warn", "stop"],
  "judge.type": ["auto", "local", "system-one", "laya"],
  "research.provider": ["auto", "brave", "searxng", "tavily"],
};
/** The sections that the page shows, with their titles. @type {Record<string, string>} */
const SECTIONS = {
  modes: "Modes", admission: "Shortening tool output", forgetting: "Forgetting", tools: "Shortening tool definitions", keep_warm: "Keeping the cache warm",
  budget: "Budgets", judge: "Judge", research: "Research", experiment: "Experiment",
};

/** @param {Setting} setting */
export const isShown = ({ key }) => key.split(".")[0] in SECTIONS;

/** What must change for a field to be drawn anew. @param {Setting} setting */
const stateOf = (setting) => JSON.stringify(setting);

export async function settings() {
  /** @type {Setting[]} */
  const all = await api("settings");
  const own = all.filter(({ key, value }) => key.startsWith("modes.") && key !== "modes.default" && value === "active").map(({ key }) => key);
  const isDefaultActive = all.some(({ key, value }) => key === "modes.default" && value === "active");
  const cards = Object.entries(SECTIONS).map(([section, title]) => card(title,
    el("div", {}, section === "modes" && !isDefaultActive && own.length > 0 && notice("Still active,", `by a setting of its own: ${own.join(", ")}.`)),
    ...all.filter(({ key }) => key.startsWith(`${section}.`)).map((setting) => field(setting))));
  return el("div", {}, el("h1", {}, "Settings"),
    muted("A change applies at once and survives a restart. A saved key is never shown again. Addresses are set in trommel.toml or the environment."),
    ...cards);
}

/** @param {Setting} setting */
function control({ key, value, secret, is_set, editable }) {
  const attributes = { id: key, disabled: !editable };
  const choices = CHOICES[key] || (key.startsWith("modes.") && ["default", ...MODES]) ||
    (typeof value === "boolean" && ["true", "false"]);
  if (choices) return select(attributes, [...new Set([...choices, String(value)])], String(value));
  if (secret) return el("input", { ...attributes, type: "password", autocomplete: "off", required: true, placeholder: is_set ? "set" : "not set" });
  return el("input", { ...attributes, value: Array.isArray(value) ? value.join(", ") : String(value), inputmode: typeof value === "number" && "decimal" });
}

/** @param {Setting} setting @returns {HTMLFormElement} */
function field(setting, news = "") {
  const { key, editable } = setting;
  const isOverridden = setting.saved && setting.source !== "saved.toml";
  const [input, output] = [control(setting), el("output", { class: "good" }, news)];
  const reset = el("button", { type: "button", class: "quiet" }, setting.secret || isOverridden ? "Remove" : "Reset");
  const form = el("form", { class: "setting", "data-key": stateOf(setting) },
    el("div", {}, el("label", { for: key }, el("code", {}, key)), el("div", { class: "muted" }, setting.help)),
    el("div", {},
      el("div", { class: "row" }, input, setting.saved && reset, editable && el("button", { class: "quiet" }, "Save")),
      el("span", { class: "muted" }, `From ${setting.source}${editable ? "" : ", locked"}. `, isOverridden && "It overrides a value that is saved here. "),
      output));
  /** @param {string | null} value */
  const save = (value) => report(output, "Saving…", async () => {
    // What is typed meanwhile would be lost when the field is drawn anew.
    input.toggleAttribute("readonly", true);
    /** @type {Setting[]} */
    const all = await api("settings", "PATCH", { [key]: value })
      .catch((cause) => Promise.reject(new Error(`Not saved: ${messageOf(cause)}`, { cause })))
      .finally(() => input.removeAttribute("readonly"));
    // Someone who has gone on to another field is typing there.
    const hasFocus = form.contains(document.activeElement);
    form.replaceWith(field(all.find((other) => other.key === key) ?? setting, value !== null ? "Saved." : setting.secret || isOverridden ? "Removed." : "Reset."));
    if (hasFocus) document.getElementById(key)?.focus();
    redraw();
    return "";
  });
  form.oninput = () => {
    output.className = "muted";
    output.textContent = "Not saved yet.";
  };
  reset.onclick = () => save(null);
  form.onsubmit = (event) => {
    event.preventDefault();
    save(input.value);
  };
  return form;
}
