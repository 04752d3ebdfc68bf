// Shows the page that the address names, and keeps the live ones fresh.

import { conversation, conversations } from "./conversations.js";
import { messageOf } from "./dom.js";
import { overview } from "./overview.js";
import { research } from "./research.js";
import { settings } from "./settings.js";

const REFRESH_MS = 5000;
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const problem = /** @type {HTMLElement} */ (document.querySelector("#problem"));
let latest = 0;

/** @param {string} name @param {string} argument */
function render(name, argument) {
  if (name === "conversations") return argument ? conversation(argument) : conversations();
  if (name === "research") return research();
  return name === "settings" ? settings() : overview(argument);
}

/** A refresh must not take away what someone is reading, selecting or typing. */
function isInUse() {
  const hasFocus = document.activeElement !== main && main.contains(document.activeElement);
  return hasFocus || main.querySelector("form, details[open]") !== null || getSelection()?.type === "Range";
}

async function show(isRefresh = false) {
  const [name, argument = ""] = (location.hash.slice(1) || "overview").split("/");
  const own = ++latest;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === `#${name}` ? "page" : null;
  try {
    const page = await render(name, argument);
    if (own !== latest) return;
    problem.hidden = true;
    if (isRefresh && (isInUse() || page.isEqualNode(main.firstChild))) return;
    main.replaceChildren(page);
    document.title = `${page.querySelector("h1")?.textContent} · trommel`;
    if (!isRefresh && own > 1) main.focus({ preventScroll: true });
  } catch (error) {
    if (own !== latest) return;
    if (!isRefresh) main.replaceChildren();
    problem.textContent = `This page could not be loaded: ${messageOf(error)}`;
    problem.hidden = false;
  }
}

addEventListener("hashchange", () => show());
await show();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  if (!document.hidden && !isInUse()) await show(true);
}
