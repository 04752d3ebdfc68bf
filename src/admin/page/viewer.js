// Who is looking: the admin, or a person who sees only their own conversations.

import { api, el } from "./dom.js";

/** The person's name, `null` for the admin, and `undefined` until it is known. @type {string | null | undefined} */
export let person;

/** Asks once, and fits the page's header to the answer. */
export async function learnViewer() {
  if (person !== undefined) return;
  /** @type {{user: string | null}} */
  const { user } = await api("caller");
  if (user && person === undefined) {
    document.querySelector("nav a[href='#settings']")?.remove();
    document.querySelector("header strong")?.after(el("span", { id: "person", class: "muted" }, `Only the conversations of ${user}`));
  }
  person = user;
}
