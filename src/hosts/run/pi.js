// Sends pi's model requests through trommel. `routes`, which is put before this text, maps origins to the proxy.

const MODEL_CALL = /\/(chat\/completions|messages|responses)$/;

function reroute(input) {
  const address = input instanceof Request ? input.url : String(input);
  if (!URL.canParse(address)) return input;
  const { origin, pathname, search } = new URL(address);
  if (!routes[origin] || !MODEL_CALL.test(pathname)) return input;
  const proxied = routes[origin] + pathname + search;
  return input instanceof Request ? new Request(proxied, input) : proxied;
}

export default function () {
  const wrap = (inner) => Object.assign((input, options) => inner(reroute(input), options), inner);
  let current = wrap(globalThis.fetch);
  // pi may install another fetch when its network settings change.
  Object.defineProperty(globalThis, "fetch", {
    configurable: true,
    get: () => current,
    set: (next) => (current = wrap(next)),
  });
}
