import { api, card, el, muted, report, select } from "./dom.js";
import { MODES } from "./modes.js";

/** @typedef {{key: string, value: unknown, help: string, secret: boolean, is_set: boolean, source: string, saved: boolean, editable: boolean}} Setting */

const MODES_HELP = 'For each decision that is left at "default". "observe" records what it would save, and changes nothing.';
/** @type {Record<string, string[]>} */
const CHOICES = {
  "modes.default": MODES,
  "forgetting.objective": ["bill", "context"],
  "judge.type": ["auto", "local", "system-one", "laya"],
  "research.provider": ["auto", "brave", "searxng", "tavily"],
};
/** A setting goes in the first group that takes it. @type {[string, RegExp][]} */
const GROUPS = [
  ["Modes", /^modes\./], ["Keys", /^(judge|research)\..*_key$/], ["Admission and forgetting", /^(admission|forgetting)\./],
  ["Judge", /^judge\./], ["Research", /^research\./],
];

export async function settings() {
  /** @type {Setting[]} */
  const all = await api("settings");
  all.sort((a, b) => Number(b.key in CHOICES) - Number(a.key in CHOICES));
  const cards = GROUPS.map((group) => {
    const own = all.filter(({ key }) => GROUPS.find(([, pattern]) => pattern.test(key)) === group);
    return card(group[0], ...own.map((setting) => field(setting)));
  });
  return el("div", {}, el("h1", {}, "Settings"),
    muted("A change applies at once and survives a restart. A saved key is never shown again. Addresses are set in trommel.toml or the environment."),
    ...cards);
}

/** @param {Setting} setting */
function control({ key, value, secret, is_set, editable }) {
  const attributes = { id: key, disabled: !editable };
  const choices = CHOICES[key] ?? (key.startsWith("modes.") && ["default", ...MODES]);
  if (choices) return select(attributes, [...new Set([...choices, String(value)])], String(value));
  if (secret) return el("input", { ...attributes, type: "password", autocomplete: "off", required: true, placeholder: is_set ? "set" : "not set" });
  return el("input", { ...attributes, value: String(value), inputmode: typeof value === "number" && "decimal" });
}

/** @param {Setting} setting @returns {HTMLFormElement} */
function field(setting, news = "") {
  const { key, editable } = setting;
  const [input, output] = [control(setting), el("output", { class: "good" }, news)];
  const reset = el("button", { type: "button", class: "quiet" }, setting.secret ? "Remove" : "Reset");
  const form = el("form", { class: "setting" },
    el("div", {}, el("label", { for: key }, el("code", {}, key)), el("div", { class: "muted" }, key === "modes.default" ? MODES_HELP : setting.help)),
    el("div", {},
      el("div", { class: "row" }, input, editable && setting.saved && reset, editable && el("button", { class: "quiet" }, "Save")),
      el("span", { class: "muted" }, `From ${setting.source}${editable ? "" : ", locked"}. `), output));
  /** @param {string | null} value */
  const save = (value) => report(output, "Saving…", async () => {
    /** @type {Setting[]} */
    const all = await api("settings", "PATCH", { [key]: value });
    form.replaceWith(field(all.find((other) => other.key === key) ?? setting, value === null ? "Reset." : "Saved."));
    document.getElementById(key)?.focus();
    return "";
  });
  reset.onclick = () => save(null);
  form.onsubmit = (event) => {
    event.preventDefault();
    save(input.value);
  };
  return form;
}
