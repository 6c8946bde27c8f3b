// The node's admin API. A cookie authenticates it in place of the token, which this page never sees.

import { released } from "./dom.js";

const RECONNECT_MS = 1000;
const ASK_AGAIN_MS = 250;
const GIVE_UP_MS = 10_000;

export class SignedOut extends Error {}
export class NoAnswer extends Error {
  passing = true; // Its message is removed from the page when the node answers again.
}

// JSON.parse, but an integer too large for a Number keeps its digits where the browser can do that.
export const parse = (text) =>
  JSON.parse(text, (_key, value, context) =>
    context && /^-?\d+$/.test(context.source) && !Number.isSafeInteger(value)
      ? JSON.rawJSON(context.source)
      : value,
  );

async function exchange(path, options) {
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(GIVE_UP_MS) });
    return { status: response.status, next: response.headers.get("Location"), text: await response.text() };
  } catch {
    throw new NoAnswer("The node did not answer. A command may still have run.");
  }
}

// A browser has six connections to a host, so a slow call must not hold one. See slow_calls.py.
export async function call(method, params = {}) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  let reply = await exchange("rpc", { method: "POST", body, headers: { Prefer: "respond-async" } });
  while (reply.status === 202) {
    await new Promise((resolve) => setTimeout(resolve, ASK_AGAIN_MS));
    reply = await exchange(reply.next, { method: "POST" });
  }
  await released;
  if (reply.status === 401) throw new SignedOut("This page is signed out.");
  if (reply.status >= 404 && !reply.text.startsWith("{")) throw new NoAnswer(`The call was lost (HTTP ${reply.status}).`);
  const { result, error } = parse(reply.text);
  if (error) throw new Error(error.message);
  return result;
}

// Passes each notification to `onNotification`, and reconnects until the returned function is called.
// The node sends its totals each second, so a silent socket has stalled and is replaced too.
export function listen(onNotification) {
  let stopped = false;
  (function connect() {
    if (stopped) return;
    const socket = new WebSocket(new URL("live?batch=true", location.href.replace(/^http/, "ws")));
    let silence = setTimeout(replace, GIVE_UP_MS);
    function replace() {
      clearTimeout(silence);
      socket.onmessage = socket.onclose = null;
      socket.close();
      onNotification({ method: "disconnected" });
      setTimeout(connect, RECONNECT_MS);
    }
    socket.onclose = replace;
    socket.onmessage = (event) => {
      clearTimeout(silence);
      silence = setTimeout(replace, GIVE_UP_MS);
      [parse(event.data)].flat().forEach(onNotification);
    };
  })();
  return () => (stopped = true);
}
