// Sends DeepSeek Harness's model requests through trommel.

/** @type {Record<string, string>} Each origin's address on the proxy, which trommel fills in. */
const routes = {};
/** What a team's server knows the person by. */
const token = "";
const MODEL_CALL = /\/(chat\/completions|messages|responses)$/;

export function apply() {
  // The harness applies a plugin again when its settings change.
  const mark = Symbol.for("trommel.fetch");
  if (Reflect.has(globalThis, mark)) return;
  Reflect.set(globalThis, mark, true);
  const inner = globalThis.fetch;
  globalThis.fetch = (input, options) => {
    const address = input instanceof Request ? input.url : String(input);
    if (!URL.canParse(address)) return inner(input, options);
    const { origin, pathname, search } = new URL(address);
    if (!routes[origin] || !MODEL_CALL.test(pathname)) return inner(input, options);
    const proxied = routes[origin] + pathname + search;
    const request = input instanceof Request ? new Request(proxied, input) : undefined;
    const headers = new Headers(options?.headers ?? request?.headers);
    if (token) headers.set("x-trommel-token", token);
    return inner(request ?? proxied, { ...options, headers });
  };
}
