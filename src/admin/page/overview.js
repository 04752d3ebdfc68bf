// A period's bill, and what trommel did about it.

import { breakdown, dearestFirst, experiment, headline, misses, people, plan, prefix, projects, remedies, spending, sumsOf } from "./bill.js";
import { api, card, command, compact, count, day, dollars, el, local, muted, notice, periods, plural, prose, saving, table, time } from "./dom.js";
import { budgets, limitNotices, quota } from "./limits.js";
import { MODES, decisionRow, modeControl, modesHelp } from "./modes.js";
import { person } from "./viewer.js";

/** @typedef {import("./bill.js").Sums} Sums */
/** @typedef {import("./bill.js").Group} Group */
/**
 * @typedef {object} Status
 * @property {Sums} totals
 * @property {(Sums & {at: number})[]} timeline
 * @property {import("./limits.js").Quota[]} quota
 * @property {import("./limits.js").Budget} budget
 * @property {{message: string}[]} held_back
 * @property {(Sums & {user: string})[]} users
 * @property {(import("./modes.js").Decision & Record<"applied" | "observed" | "tokens" | "saved" | "would_save", number>)[]} decisions
 * @property {{count: number, failures: number, message: string}[]} reasons
 * @property {{kind: string, count: number}[]} not_understood
 * @property {{outcome: string, count: number, cost: number, milliseconds: number}[]} judgments
 * @property {Record<string, Record<string, {cuts: number, recalls: number}>>} recalls
 * @property {{name: string, health: string, latest: string | null}} judge
 * @property {{reason: string, message: string} | null} explanation
 * @property {string | null} data_dir
 */
/**
 * @typedef {Record<"projects" | "days" | "agents" | "models", Group[]> & Record<"has_own_upstream" | "needs_token", boolean> & {
 *   status: Status, report: import("./bill.js").Report & Group, settings: import("./settings.js").Setting[], followers: string[],
 *   pings: {spent: number | null, cap: number, is_reached: boolean}}} State
 */

const [MINUTE_MS, DAY_MS] = [60_000, 86_400_000];
const MOST_COLUMNS = 60;

/** @param {string} hours Empty for the whole history. */
export async function overview(hours) {
  /** @type {State} */
  const state = await api(hours ? `overview?hours=${Number(hours)}` : "overview");
  const { status, report } = state;
  const [hasBill, windows] = [!!sumsOf(report).requests, report.quota.length ? report.quota : status.quota];
  return el("div", {},
    el("div", { class: "heading" }, el("h1", {}, "Overview"), periods(hours, (own) => `#overview/${own}`)),
    el("div", {}, hasBill && el("p", { class: "sentence" }, ...prose(report.sentence))),
    el("div", {}, ...notices(state, hasBill)),
    el("div", {}, hasBill && headline({ ...status.totals, ...sumsOf(report) })),
    el("div", { class: "pair" }, quota(windows), budgets(status.budget)),
    el("div", {}, ...(hasBill ? bill(state, hours) : [])),
    el("div", {}, hasBill && decisions(state)),
    el("div", { class: "pair" }, ...(status.totals.requests ? causes(status) : [])),
    el("div", { class: "pair" }, connect(state), judge(status)),
    el("div", {}, ...report.notes.map(muted), local.timeZone && muted(`Times and days are those of trommel's machine (${local.timeZone}).`)));
}

/** @param {State} state @param {boolean} hasBill */
function notices({ status: { explanation, reasons, totals, not_understood: unread, budget, held_back: held, decisions }, pings }, hasBill) {
  const failed = reasons.filter(({ failures }) => failures > 0);
  const isPinging = decisions.some(({ decision, mode }) => decision === "cache.keep-warm" && mode === "active");
  return [
    ...limitNotices(budget),
    ...failed.map(({ failures, message }) => notice(`${count(failures)} of ${plural(totals.requests, "request")} failed.`, message, true)),
    ...held.map(({ message }) => notice("", message)),
    isPinging && pings.is_reached && notice("Pings have stopped for today.", `They have reached the cap of ${dollars(pings.cap)}, which keep_warm.daily_dollars sets.`),
    unread.length > 0 && notice("Passed on without being understood:",
      `${unread.map((row) => `${count(row.count)} × ${row.kind}`).join(", ")}. These save nothing, and their cost is not in the bill.`),
    hasBill && !totals.requests
      ? notice("None of these requests went through trommel.", "This bill is from your agents' logs, at list prices.")
      : explanation && !failed.some(({ message }) => message === explanation.message) && notice(hasBill ? "Nothing was saved." : "", explanation.message),
  ];
}

/** Points trommel's commands at this proxy's data directory. @param {Status} status @param {string} text */
function onOwnData({ data_dir: path }, text) {
  if (path === null || text.includes("--data-dir")) return text;
  const word = /^[\w/.-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  return text.replace(/^trommel \w+/gm, (start) => `${start} --data-dir ${word}`);
}

/** @param {State} state */
function connect({ status, has_own_upstream: hasOwn, needs_token: needsToken }) {
  // The page's own path can hold the secret of this browser's session.
  const base = `${location.origin}${location.pathname.replace(/(\/admin\/session\/[^/]*)?\/admin$/, "")}`;
  const via = (/** @type {string} */ name) => (hasOwn ? base : `${base}/via/${name}`);
  const header = needsToken ? "ANTHROPIC_CUSTOM_HEADERS='x-trommel-token: TOKEN' " : "";
  return card("Connect an agent",
    !person && el("div", {}, el("p", {}, "Start it through trommel, with its own login and settings:"), command(onOwnData(status, "trommel run -- claude"))),
    el("p", {}, `To point Claude Code at this proxy${needsToken ? ", with your token in place of TOKEN" : ""}:`),
    command(`ANTHROPIC_BASE_URL=${via("anthropic")} ${header}ENABLE_TOOL_SEARCH=true claude`),
    el("p", {}, `For an agent that calls OpenAI${needsToken ? ", and sends the same header" : ""}:`),
    command(`export OPENAI_BASE_URL=${via("openai")}/v1`),
    hasOwn && muted("These lead to the upstream that trommel was given. For another, put `/via/NAME` after the port."));
}

/** Even steps from the first row to the last, empty ones included. @param {(Sums & {at: number})[]} rows @param {number} unit @param {(at: number) => string} name */
function steps(rows, unit, name) {
  const [first, last] = [rows[0]?.at, rows.at(-1)?.at];
  if (last === undefined) return [];
  const step = unit * Math.ceil(((last - first) / unit + 1) / MOST_COLUMNS);
  return Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, place) => ({
    label: `${step > unit ? "from " : ""}${name(first + place * step)}`, rows: rows.filter(({ at }) => Math.floor((at - first) / step) === place),
  }));
}

/** The report goes by days. The ledger has finer steps, which serve for a short time if it has the whole bill. @param {State} state */
function timeline({ days, report, status }) {
  const dated = days.filter(({ name }) => name).map((group) => ({ at: Date.parse(group.name), ...sumsOf(group) }));
  /** @param {number} a @param {number} b @returns {number} */
  const divisor = (a, b) => (b ? divisor(b, a % b) : a);
  const unit = status.timeline.reduce((step, { at }) => divisor(at - status.timeline[0].at, step), 0) || MINUTE_MS;
  return report.source === "ledger" && dated.length <= 2 && unit < DAY_MS ? steps(status.timeline, unit, time) : steps(dated, DAY_MS, day);
}

/** @param {State} state @param {string} hours */
function bill(state, hours) {
  const { status, report } = state;
  const ownData = (/** @type {string} */ text) => onOwnData(status, text);
  const months = state.days.map((group) => ({ ...group, name: group.name.slice(0, 7) })).reverse();
  return [
    spending("Where the money went", sumsOf(report), timeline(state)),
    el("div", {}, !person && status.users.some(({ user }) => user) && people(status.users, hours)),
    el("div", { class: "pair" }, misses(report), prefix(report)),
    el("div", { class: "pair" }, !person && plan(report, ownData), remedies(report, ownData)),
    el("div", { class: "pair" },
      projects(state.projects, hours), breakdown("month", months, hours),
      breakdown("agent", dearestFirst(state.agents), hours), breakdown("model", dearestFirst(state.models), hours)),
    experiment(report),
  ];
}

/** @param {Status} status */
function causes({ reasons, recalls }) {
  const kinds = Object.entries(recalls).map(([model, kinds]) => el("li", {}, el("span", {}, model, " ",
    el("span", { class: "muted" }, Object.entries(kinds).map(([kind, row]) => `${kind} ${count(row.recalls)} of ${count(row.cuts)}`).join(" · ")))));
  const unsaved = [...reasons].sort((a, b) => b.count - a.count).map((row) =>
    el("li", {}, el("span", {}, ...prose(row.message)), el("b", { class: row.failures > 0 && "bad" }, count(row.count))));
  return [
    card("Requests that saved nothing", unsaved.length ? el("ul", { class: "entries" }, ...unsaved) : muted("There are none.")),
    kinds.length > 0 && card("Cuts that the model fetched again", muted("The more often a kind of cut is fetched again, the less often trommel makes it."),
      el("ul", { class: "entries" }, ...kinds)),
  ];
}

/** @param {State} state */
function decisions(state) {
  const { spent, cap } = state.pings;
  /** @type {Record<string, string | false>} */
  const more = {
    "cache.keep-warm": spent !== null && `Pings have cost ${dollars(spent)} today, of the ${dollars(cap)} that keep_warm.daily_dollars allows.`,
    "tools.disclosure": !person && "Besides those that are never called, it shortens the tools in tools.shorten.",
  };
  return card("What trommel does", modesHelp(), ...state.status.decisions.map((row) => {
    const { applied, observed, tokens, saved, would_save: wouldSave } = row;
    const [done, note] = [[applied > 0 && plural(applied, "time"), tokens > 0 && `${compact(tokens)} tokens`].filter(Boolean).join(", "), more[row.decision]];
    return decisionRow(row, note && muted(note),
      el("div", { class: "outcome" },
        el("div", {}, saving(saved), done && el("span", { class: "muted" }, ` · ${done}`)),
        (observed > 0 || wouldSave !== 0) && el("div", {}, `would save ${dollars(wouldSave)}`, observed > 0 && el("span", { class: "muted" }, ` · ${count(observed)} observed`))),
      modeOf(row, state));
  }));
}

/** Choosing the default's mode goes back to following the default. @param {import("./modes.js").Decision} row @param {State} state */
function modeOf(row, { settings, followers }) {
  const [own, usual] = [row.setting, "modes.default"].map((key) => settings.find((setting) => setting.key === key)?.value);
  if (!row.mode || !own) return el("span", { class: "mode muted" }, row.mode ?? "always on");
  const follows = followers.includes(row.decision);
  const choices = MODES.map((mode) => (follows && mode === usual ? ["default", `${mode} (default)`] : [mode, mode]));
  if (follows && own === usual) choices.push([row.mode, `${row.mode} (its own)`]);
  return modeControl(row, choices, follows ? String(own) : row.mode, (mode) => api("settings", "PATCH", { [String(row.setting)]: mode }));
}

/** What the latest inquiry to the judge in use came to. @type {Record<string, string>} */
const JUDGE_OUTCOMES = {
  not_asked: "It has not been asked yet.",
  answered: "It answered the latest inquiry.",
  truncated: "It answered the latest inquiry, but read only the start of it. Lower judge.window_tokens.",
  unauthorized: "It refused the key at the latest inquiry. Check judge.api_key or judge.openrouter_api_key, and its account's credit.",
  rate_limited: "It was too busy for the latest inquiry. If that goes on, check your plan's limits.",
  timeout: "It did not answer the latest inquiry in time. If that goes on, raise judge.deadline_ms or research.judge_deadline_ms.",
  unreachable: "It could not be reached for the latest inquiry. Check its address and the network.",
  refused: "It answered the latest inquiry with an error. Check judge.model.",
  overflow: "The latest inquiry was too large for it. Lower judge.window_tokens.",
  invalid: "Its latest answer could not be understood. Check that its address leads to a judge.",
};

/** @param {Status} status */
function judge({ judge: { name, health, latest }, judgments }) {
  const rows = judgments.map((row) => [row.outcome, count(row.count), `${count(row.milliseconds)} ms`, dollars(row.cost)]);
  const isWell = health === "answered" || health === "not_asked";
  return card("Judge",
    muted("A small model that rates which parts of a text bear on the task."),
    el("p", { id: "judge" }, name),
    el("p", { id: "health", class: isWell ? "muted" : "bad" },
      ...prose(JUDGE_OUTCOMES[latest ?? "not_asked"] ?? "It failed on the latest inquiry."),
      health === "resting" && " After several failures in a row, it is left alone for a while."),
    rows.length > 0 && muted("The table counts every judge that was asked, also the local one, which steps in when another fails."),
    rows.length > 0 && table(["Outcome", "Inquiries", "Mean time", "Fees"], rows, 1));
}
