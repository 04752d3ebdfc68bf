// Sends pi's model requests through trommel.

/** @type {Record<string, string>} Each origin's address on the proxy, which trommel fills in. */
const routes = {};
/** What a team's server knows the person by. */
const token = "";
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

/**
 * Wraps a global, and whatever takes its place: pi installs others when its network settings change.
 * @template {object} T
 * @param {string} name
 * @param {ProxyHandler<T>} handler
 */
function intercept(name, handler) {
  // In a run of an attached pi there are two of these extensions. The run's is loaded first, and decides.
  const mark = Symbol.for(`trommel.${name}`);
  if (Reflect.has(globalThis, mark)) return;
  Reflect.set(globalThis, mark, true);
  let current = new Proxy(Reflect.get(globalThis, name), handler);
  Object.defineProperty(globalThis, name, {
    configurable: true,
    get: () => current,
    set(next) {
      current = new Proxy(next, handler);
    },
  });
}

/** @typedef {{api: string, baseUrl: string, compat?: object}} Model */

/** @param {{on(event: "context", handler: (event: unknown, context: {model?: Model}) => void): void}} pi */
export default function (pi) {
  intercept("fetch", {
    /** @param {typeof fetch} inner */
    apply(inner, _, [input, options]) {
      const proxied = reroute(input);
      if (!token || proxied === input) return inner(proxied, options);
      const headers = new Headers(options?.headers ?? (proxied instanceof Request ? proxied.headers : undefined));
      headers.set("x-trommel-token", token);
      return inner(proxied, { ...options, headers });
    },
  });
  // An extension cannot set pi's transport. When a WebSocket does not open, pi uses HTTP for the rest of the session.
  intercept("WebSocket", {
    /** @param {typeof WebSocket} inner */
    construct(inner, parameters, target) {
      const address = String(parameters[0]).replace(/^ws/, "http");
      if (reroute(address) !== address) throw new Error("trommel carries this request over HTTP");
      return Reflect.construct(inner, parameters, target);
    },
  });
  // With message threads the provider holds the history, where trommel cannot shorten it.
  pi.on("context", (_, { model }) => {
    if (model?.api === "anthropic-messages" && URL.canParse(model.baseUrl) && routes[new URL(model.baseUrl).origin]) {
      model.compat = { ...model.compat, supportsMessageThreads: false };
    }
  });
}
