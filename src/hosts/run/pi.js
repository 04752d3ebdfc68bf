// Sends pi's model requests through trommel.

/** @type {Record<string, string>} Each origin's address on the proxy, which `trommel run` fills in. */
const routes = {};
const MODEL_CALL = /\/(chat\/completions|messages|responses)$/;

/** @param {string | URL | Request} input */
function reroute(input) {
  const address = input instanceof Request ? input.url : String(input);
  if (!URL.canParse(address)) return input;
  const { origin, pathname, search } = new URL(address);
  if (!routes[origin] || !MODEL_CALL.test(pathname)) return input;
  const proxied = routes[origin] + pathname + search;
  return input instanceof Request ? new Request(proxied, input) : proxied;
}

export default function () {
  /** @type {(inner: typeof fetch) => typeof fetch} */
  const wrap = (inner) => {
    /** @type {typeof fetch} */
    const rerouted = (input, options) => inner(reroute(input), options);
    return Object.assign(rerouted, inner);
  };
  let current = wrap(globalThis.fetch);
  // pi may install another fetch when its network settings change.
  Object.defineProperty(globalThis, "fetch", {
    configurable: true,
    get: () => current,
    set(next) {
      current = wrap(next);
    },
  });
}
