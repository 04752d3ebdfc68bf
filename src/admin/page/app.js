// Shows the page that the address names. Each is drawn whole from one answer, and again after every change.

import { conversation } from "./conversation.js";
import { conversations } from "./conversations.js";
import { api, messageOf } from "./dom.js";
import { overview } from "./overview.js";
import { research } from "./research.js";
import { settings } from "./settings.js";
import { learnViewer } from "./viewer.js";

const REFRESH_MS = 5000;
/** A long history is slow to sum, so the pause is also at least this many times as long as the last load. */
const PAUSE_FACTOR = 5;
const [main, problem, state] = ["main", "#problem", "#state"].map((own) => /** @type {HTMLElement} */ (document.querySelector(own)));
let [latest, loading, shownPath] = [0, 0, ""];

/** @param {string} name @param {string} argument @param {URLSearchParams} query */
function render(name, argument, query) {
  if (name === "conversations") return argument ? conversation(decodeURIComponent(argument)) : conversations(query);
  if (name === "research") return research();
  return name === "settings" ? settings() : overview(argument);
}

/** @param {Node} node */
function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (selection?.type === "Range" && selection.containsNode(node, true));
}

/**
 * Makes `old` like `fresh` by replacing only what differs. An element with a `data-key` has a state of its own, and
 * stays while its key does.
 * @param {ChildNode} old @param {ChildNode} fresh @param {(node: Node) => boolean} mustStay
 * @returns {boolean} Whether all of it is up to date.
 */
function update(old, fresh, mustStay) {
  const [key, freshKey] = [old, fresh].map((node) => (node instanceof HTMLElement ? node.dataset.key : undefined));
  if (key === undefined ? old.isEqualNode(fresh) : key === freshKey) return true;
  if (["DIV", "SECTION", "UL"].includes(old.nodeName) && old.cloneNode().isEqualNode(fresh.cloneNode())) {
    const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
    for (const child of freshes.slice(olds.length)) old.appendChild(child);
    return olds.map((child, at) => update(child, freshes[at] ?? new Text(), mustStay)).every(Boolean);
  }
  if (mustStay(old)) return false;
  old.replaceWith(fresh);
  return true;
}

/** @param {"live" | "paused" | "lost" | "still"} kind */
function announce(kind) {
  const text = { live: "Live", paused: "Paused where you are working", lost: "Not updating", still: "" }[kind];
  state.className = kind;
  if (state.textContent !== text) state.textContent = text;
}

async function show(isRefresh = false) {
  const [path, query] = (location.hash.slice(1) || "overview").split("?");
  const [name, argument = ""] = path.split("/");
  const isStill = name === "research";
  // Such a page has nothing to update, but must not outlast its viewer's token.
  if (isRefresh && isStill && main.hasChildNodes()) return api("caller").catch(() => {});
  // A refresh spares what has the focus, so it must not take the place of a change that the person asked for.
  if (isRefresh && loading) return;
  const own = ++latest;
  loading += 1;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
  try {
    await learnViewer();
    const page = await render(name, argument, new URLSearchParams(query));
    if (own !== latest) return;
    problem.hidden = true;
    document.title = `${page.querySelector("h1")?.textContent} · trommel`;
    let isFresh = true;
    if (path === shownPath && main.firstChild) {
      isFresh = update(main.firstChild, page, (node) => isRefresh && isInUse(node));
    } else {
      main.replaceChildren(page);
      if (shownPath) main.focus({ preventScroll: true });
      scrollTo(0, history.state?.top ?? 0);
      if (name === "settings") document.getElementById(argument)?.focus();
    }
    shownPath = path;
    announce(isStill ? "still" : isFresh ? "live" : "paused");
  } catch (error) {
    if (own !== latest) return;
    if (path !== shownPath) main.replaceChildren();
    problem.textContent = `This page could not be ${main.hasChildNodes() ? "updated" : "loaded"}: ${messageOf(error)}`;
    problem.hidden = false;
    announce("lost");
  } finally {
    loading -= 1;
  }
}

// The browser would restore the place before the page is there.
history.scrollRestoration = "manual";
for (const event of ["scrollend", "click"]) addEventListener(event, () => loading || history.replaceState({ top: scrollY }, ""), true);
for (const event of ["hashchange", "redraw"]) addEventListener(event, () => show());
document.addEventListener("visibilitychange", () => document.hidden || show(true));
for (let isRefresh = false; ; isRefresh = true) {
  const start = Date.now();
  if (!isRefresh || !document.hidden) await show(isRefresh);
  // The first load also reads the logs, which later ones find in memory.
  await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, isRefresh ? PAUSE_FACTOR * (Date.now() - start) : 0)));
}
