// A period's bill, and what trommel did about it.

import { experiment, misses, people, prefix, projects, remedies, spending, work } from "./bill.js";
import { api, card, command, compact, count, day, dollars, el, messageOf, muted, percent, plural, saving, table, tiles, time } from "./dom.js";
import { MODES, decisionRow, modeControl, modesHelp } from "./modes.js";
import { person } from "./viewer.js";

/** @typedef {import("./bill.js").Sums} Sums */
/** @typedef {import("./bill.js").Report} Report */
/**
 * @typedef {object} Status
 * @property {Sums} totals
 * @property {(Sums & {at: number})[]} timeline
 * @property {(Sums & {model: string})[]} models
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

const PERIODS = [["1", "Hour"], ["24", "Day"], ["168", "Week"], ["720", "Month"], ["", "All"]];
const CLAUDE = "ENABLE_TOOL_SEARCH=true claude";
const [MINUTE_MS, DAY_MS] = [60_000, 86_400_000];
/** The report is dearer than the status, so a refresh asks for it less often. */
const REPORT_MS = 30_000;
/** @type {{at: number, requests: Sums["requests"], report: Report} | undefined} */
let kept;

/** @param {string} hours */
const since = (hours) => hours && `${Number(hours)}h`;

/** @param {string} hours @param {Status} status @param {boolean} isRefresh @returns {Promise<Report>} */
async function reportOn(hours, { totals }, isRefresh) {
  if (!isRefresh) kept = undefined;
  if (kept && (kept.requests === totals.requests || Date.now() - kept.at < REPORT_MS)) return kept.report;
  kept = { at: Date.now(), requests: totals.requests, report: await api(`report?by=project&since=${since(hours)}`) };
  return kept.report;
}

/** @param {string} hours Empty for all that the ledger holds. @param {boolean} isRefresh */
export async function overview(hours, isRefresh) {
  /** @type {Status} */
  const status = await api(hours ? `status?hours=${Number(hours)}` : "status");
  const report = status.totals.requests ? await reportOn(hours, status, isRefresh).catch(messageOf) : undefined;
  const periods = PERIODS.map(([own, name]) => el("a", { href: `#overview/${own}`, "aria-current": own === hours && "true" }, name));
  return el("div", {},
    el("div", { class: "heading" }, el("h1", {}, "Overview"), el("div", { class: "tabs", role: "group", "aria-label": "Period" }, ...periods)),
    el("div", {}, typeof report === "object" && el("p", { class: "sentence" }, report.sentence)),
    el("div", {}, ...notices(status), typeof report === "string" && el("p", { class: "notice bad" }, `The report could not be loaded: ${report}`)),
    el("div", {}, ...(report === undefined ? [] : figures(status, hours, typeof report === "string" ? undefined : report))),
    el("div", { class: "pair" }, connect(status), judge(status)));
}

/** @param {Status} status */
function notices({ explanation, reasons, totals, not_understood: unread }) {
  const failed = reasons.filter(({ failures }) => failures > 0);
  return [
    ...failed.map(({ failures, message }) => el("p", { class: "notice bad" }, el("b", {}, `${count(failures)} of ${plural(totals.requests, "request")} failed. `), message)),
    unread.length > 0 && el("p", { class: "notice" }, el("b", {}, "Passed on without being understood: "),
      `${unread.map((row) => `${count(row.count)} × ${row.kind}`).join(", ")}. These save nothing, and their cost is not in the bill.`),
    explanation && !failed.some(({ message }) => message === explanation.message) &&
      el("p", { class: "notice" }, !!totals.requests && el("b", {}, "Nothing was saved. "), explanation.message),
  ];
}

/** Points trommel's commands at this proxy's data directory. @param {Status} status @param {string} text */
function onOwnData({ data_dir: path }, text) {
  if (path === null || text.includes("--data-dir")) return text;
  const word = /^[\w/.-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  return text.replace(/^trommel \w+/gm, (start) => `${start} --data-dir ${word}`);
}

/** @param {Status} status */
function connect(status) {
  const base = `${location.origin}${location.pathname.replace(/\/admin$/, "")}/via`;
  if (person) {
    return card("Connect an agent",
      el("p", {}, "Point Claude Code at this proxy, with your token in place of TOKEN:"),
      command(`ANTHROPIC_BASE_URL=${base}/anthropic ANTHROPIC_CUSTOM_HEADERS='x-trommel-token: TOKEN' ${CLAUDE}`),
      el("p", {}, "An agent that calls OpenAI sends the same header to ", el("code", {}, `${base}/openai/v1`), "."));
  }
  return card("Connect an agent",
    el("p", {}, "Start it through trommel, with its own login and settings:"),
    command(onOwnData(status, "trommel run -- claude")),
    el("p", {}, "Or point Claude Code at the proxy that ", el("code", {}, "trommel serve"), " runs. The last variable keeps its tool search on."),
    command(`ANTHROPIC_BASE_URL=${base}/anthropic ${CLAUDE}`),
    el("p", {}, "For an agent that calls OpenAI:"),
    command(`export OPENAI_BASE_URL=${base}/openai/v1`));
}

/** Even steps from the first row to the last, empty ones included. @param {Status["timeline"]} timeline */
function steps(timeline) {
  /** @param {number} a @param {number} b @returns {number} */
  const divisor = (a, b) => (b ? divisor(b, a % b) : a);
  const [first, last] = [timeline[0]?.at, timeline.at(-1)?.at];
  if (last === undefined) return [];
  const shortest = timeline.reduce((step, { at }) => divisor(at - first, step), 0) || MINUTE_MS;
  const step = shortest * Math.ceil(((last - first) / shortest + 1) / 100);
  return Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, place) => ({
    label: (step % DAY_MS ? time : day)(first + place * step),
    rows: timeline.filter(({ at }) => Math.floor((at - first) / step) === place),
  }));
}

/** @param {Sums} sums */
export function headline(sums) {
  const { cost, guessed_cost: guessed, estimated_output: estimated, saved, miss_cost: missed, cached_tokens: cached, input_tokens: input } = sums;
  const doubts = [guessed && `${dollars(guessed)} of it at guessed prices`, estimated && `${count(estimated)} tokens of output are estimated`];
  const besides = [
    `${count(sums.failures)} failed`, sums.side_calls && plural(sums.side_calls, "side call"), sums.pings && plural(sums.pings, "ping"),
    plural(sums.recalls, "recall"), sums.repeats && plural(sums.repeats, "repeated call"),
  ];
  return tiles([
    ["Bill", dollars(cost), doubts.filter(Boolean).join(" · ") || "input and output"],
    ["Net saving (estimate)", saving(saved), `${percent(saved, (cost ?? 0) + (saved ?? 0))} of the bill without trommel`],
    ["Cache misses", dollars(missed), input ? `${percent(cached, input)} of input was cached` : "no cache use was reported"],
    ["Requests", count(work(sums)), besides.filter(Boolean).join(" · ")],
  ]);
}

/** @param {Status} status @param {string} hours @param {Report} [report] */
function figures(status, hours, report) {
  const { totals, timeline, models, reasons, users } = status;
  const recalls = Object.entries(status.recalls).map(([model, kinds]) => el("li", {}, el("span", {}, model, " ",
    el("span", { class: "muted" }, Object.entries(kinds).map(([kind, row]) => `${kind} ${count(row.recalls)} of ${count(row.cuts)}`).join(" · ")))));
  const unsaved = [...reasons].sort((a, b) => b.count - a.count).map((row) =>
    el("li", {}, el("span", {}, row.message), el("b", { class: row.failures > 0 && "bad" }, count(row.count))));
  return [
    headline(totals),
    spending("Where the money went", totals, steps(timeline)),
    el("div", {}, !person && users.some(({ user }) => user) && people(users, since(hours))),
    el("div", {}, ...(report ? [
      el("div", { class: "pair" }, misses(report), prefix(report)),
      remedies(report, (text) => onOwnData(status, text)),
      el("div", { class: "pair" }, projects(report, since(hours)), experiment(report)),
    ] : [])),
    decisions(status),
    card("By model", table(
      ["Model", "Bill", "Net saving", "Requests", "Cached"],
      [...models].sort((a, b) => (b.cost ?? 0) - (a.cost ?? 0)).map((row) => [
        `${row.model || "unknown"}${row.guessed_cost ? " *" : ""}`, dollars(row.cost), saving(row.saved), count(work(row)), percent(row.cached_tokens, row.input_tokens),
      ]), 1),
    ...(report?.notes ?? []).map(muted)),
    el("div", { class: "pair" },
      card("Requests that saved nothing", unsaved.length ? el("ul", { class: "entries" }, ...unsaved) : muted("There are none.")),
      !person && card("Cuts that the model fetched again", muted("The more often a kind of cut is fetched again, the less often trommel makes it."),
        el("ul", { class: "entries" }, ...recalls))),
  ];
}

/** @param {Status} status */
function decisions({ decisions }) {
  const choices = MODES.map((mode) => [mode, mode]);
  return card("What trommel does", modesHelp(), ...decisions.map((row) => {
    const { mode, setting, applied, observed, tokens, saved, would_save: wouldSave } = row;
    return decisionRow(row,
      el("div", { class: "outcome" },
        el("div", {}, saving(saved), el("span", { class: "muted" }, ` · ${plural(applied, "time")}, ${compact(tokens)} tokens`)),
        (observed > 0 || wouldSave !== 0) && el("div", {}, `would save ${dollars(wouldSave)}`, el("span", { class: "muted" }, ` · ${count(observed)} observed`))),
      mode && setting && !person ? modeControl(row, choices, mode, (mode) => api("settings", "PATCH", { [setting]: mode })) : el("span", { class: "mode muted" }, mode ?? "always on"));
  }));
}

/** What the latest inquiry to the judge in use came to. @type {Record<string, string>} */
const JUDGE_OUTCOMES = {
  not_asked: "It has not been asked yet.",
  answered: "It answered the latest inquiry.",
  truncated: "It answered the latest inquiry, but read only the start of it. Lower judge.window_tokens in Settings.",
  unauthorized: "It refused the key at the latest inquiry. Check the key in Settings, and its account's credit.",
  rate_limited: "It was too busy for the latest inquiry. If that goes on, check your plan's limits.",
  timeout: "It did not answer the latest inquiry in time. If that goes on, raise its deadline in Settings.",
  unreachable: "It could not be reached for the latest inquiry. Check its address and the network.",
  refused: "It answered the latest inquiry with an error. Check judge.model in Settings.",
  overflow: "The latest inquiry was too large for it. Lower judge.window_tokens in Settings.",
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
      JUDGE_OUTCOMES[latest ?? "not_asked"] ?? "It failed on the latest inquiry.",
      health === "resting" && " After several failures in a row, it is left alone for a while."),
    rows.length > 0 && muted("The table counts every judge that was asked, also the local one, which steps in when another fails."),
    rows.length > 0 && table(["Outcome", "Inquiries", "Mean time", "Fees"], rows, 1));
}
