// How much of a subscription's quota and of each budget is used.

import { bar } from "./chart.js";
import { card, dollars, el, link, muted, notice, percent, plural, prose, time } from "./dom.js";

/**
 * @typedef {Record<"used" | "observed_at" | "resets_at", number> & {user: string | null, subscription: string, window: string, has_reset: boolean,
 *   limit_hits: {at: number}[], conversations: {conversation: string, title: string, estimated_share: number}[]}} Quota
 */
/** @typedef {{user: string | null, period: string, setting: string, dollars: number, spent: number | null, is_reached: boolean, resets_at: number}} Limit */
/** @typedef {{action: string, limits: Limit[]}} Budget */

/** @type {Record<string, string>} */
const SUBSCRIPTIONS = { claude: "Claude", codex: "Codex" };

/** @param {number} share */
const gauge = (share) => bar([{ name: "Used", kind: share >= 1 ? "misses" : "history", value: Math.min(share, 1) }], 1);

/** @param {Quota[]} windows */
export function quota(windows) {
  const rows = windows.map(({ user, subscription, window, used, observed_at: seen, resets_at: resets, has_reset: hasReset, limit_hits: hits, conversations }) => el("li", {},
    el("span", {}, [SUBSCRIPTIONS[subscription] ?? subscription, window, user].filter(Boolean).join(" · ")),
    el("b", { class: !hasReset && used >= 1 && "bad" }, hasReset ? "has reset" : `${percent(used, 1)} used`),
    gauge(hasReset ? 0 : used),
    el("span", { class: "muted" }, `${percent(used, 1)} as of ${time(seen)}. It ${hasReset ? "reset" : "resets"} ${time(resets)}.`,
      hits.length > 0 && ` The limit was hit ${plural(hits.length, "time")}, last ${time(hits[0].at)}.`),
    ...conversations.map(({ conversation, title, estimated_share: share }) =>
      el("span", { class: "muted" }, `About ${percent(share, 1)}: `, link(conversation, title || conversation)))));
  return rows.length > 0 && card("Quota", el("ul", { class: "entries" }, ...rows));
}

/** @param {Limit} limit */
const nameOf = ({ user, period }) => `The ${period === "day" ? "daily" : "monthly"} budget${user ? ` of ${user}` : ""}`;

/** @param {Budget} budget */
export function budgets({ action, limits }) {
  const rows = limits.map((limit) => el("li", {},
    el("span", {}, nameOf(limit)),
    el("b", { class: limit.is_reached && "bad" }, limit.spent !== null && `${dollars(limit.spent)} of `, dollars(limit.dollars)),
    limit.spent !== null && gauge(limit.spent / limit.dollars),
    el("span", { class: "muted" }, ...prose(`It resets ${time(limit.resets_at)}, and ${limit.setting} sets it.`))));
  return rows.length > 0 && card("Budgets", el("ul", { class: "entries" }, ...rows),
    muted(`At a limit, trommel ${action === "stop" ? "refuses requests" : "only warns"}, as budget.action says.`));
}

/** @param {Budget} budget */
export const limitNotices = ({ action, limits }) => limits.filter((limit) => limit.is_reached).map((limit) => notice(`${nameOf(limit)} is used up.`,
  action === "stop" ? `Requests are refused until ${time(limit.resets_at)}, or until ${limit.setting} is raised.` : "Requests still go through.", action === "stop"));
