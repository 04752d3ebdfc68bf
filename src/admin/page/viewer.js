// Who is looking: the admin, or a person who sees only their own conversations.

import { api, el, local, signedOut } from "./dom.js";
import { isShown } from "./settings.js";

/** The person's name, `null` for the admin, and `undefined` until it is known. @type {string | null | undefined} */
export let person;

/** Asks once, and fits the page's header to the answer. */
export async function learnViewer() {
  if (person !== undefined) return;
  /** @type {{user: string | null, can_sign_out: boolean, time_zone: string}} */
  const { user, can_sign_out: canSignOut, time_zone: timeZone } = await api("caller");
  /** @type {import("./settings.js").Setting[]} */
  const settings = user ? [] : await api("settings");
  if (person !== undefined) return;
  local.settings = new Set(settings.filter(isShown).map(({ key }) => key));
  try {
    local.timeZone = new Intl.DateTimeFormat([], { timeZone }).resolvedOptions().timeZone;
  } catch {
    // A browser that does not know the zone keeps its own.
  }
  if (canSignOut) document.querySelector("header nav")?.after(signOutButton());
  if (user) {
    document.querySelector("nav a[href='#settings']")?.remove();
    document.querySelector("header strong")?.after(el("span", { id: "person", class: "muted" }, `Only the conversations of ${user}`));
  }
  person = user;
}

function signOutButton() {
  const button = el("button", { id: "sign-out", class: "quiet", "aria-live": "polite" }, "Sign out");
  button.onclick = () => {
    // Unlike fetch, this can give the browser a password, which then takes the place of the token that it has kept.
    const request = new XMLHttpRequest();
    request.open("POST", `${location.origin}${location.pathname}/sign-out`, true, "nobody", "signed-out");
    request.onloadend = () => {
      if (request.status === 204) signedOut("To come back, run trommel admin again, or use your token.");
      else button.textContent = "Still signed in. Try again";
    };
    request.send();
  };
  return button;
}
