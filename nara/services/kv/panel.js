// The first keys of the replicated map, kept up to date, with ways to set and delete them.

import { actionButton } from "../action.js";
import { call } from "../api.js";
import { empty, fill, h, rowsView } from "../dom.js";
import { fieldsOf } from "../fields.js";

const MAX_ROWS = 100;
const MAX_SHOWN_CHARS = 200;
// Values may be large. After a listing, the next waits this many times as long as that one took.
const REST_FACTOR = 5;
const MAX_REST_MS = 10_000;
const ENTRY = { properties: { key: { type: "string" }, value: {} }, required: ["key", "value"] };

function editor(refresh) {
  const { elements, read } = fieldsOf(ENTRY);
  const outcome = h("output");
  async function set() {
    await call("kv.set", read());
    enter({ key: "", value: "" });
    await refresh();
  }
  function enter(texts) {
    for (const [name, text] of Object.entries(texts)) {
      form.elements[name].value = text;
      form.elements[name].dispatchEvent(new Event("input"));
    }
  }
  function edit(key, json) {
    enter({ key, value: json });
    form.elements.value.focus();
  }
  const form = h("form", { class: "fields" }, elements, actionButton("Set", set, outcome, { class: "primary" }), outcome);
  return { form, edit };
}

function row([key, value], edit, refresh) {
  const [json, outcome] = [JSON.stringify(value), h("output")];
  const remove = () => confirm(`Delete "${key}" on every node?`) && call("kv.delete", { key }).then(refresh);
  const fitsField = !/[\r\n]/.test(key); // An <input> drops line breaks, which would give another key.
  const isMasked = `${key} ${json}`.includes("***"); // Set would store the mask in place of the secret.
  return h(
    "li",
    {},
    h("bdi", { class: "name" }, key),
    h(
      "span",
      { class: "tools" },
      fitsField && !isMasked && h("button", { onclick: () => edit(key, json) }, "Edit"),
      actionButton("Delete", remove, outcome),
    ),
    h("small", {}, h("code", {}, json.slice(0, MAX_SHOWN_CHARS), json.length > MAX_SHOWN_CHARS && "…")),
    outcome,
  );
}

export default {
  id: "kv",
  title: "kv",
  position: 140,
  column: "wide",
  service: "kv",
  mount(body, tools) {
    let [latest, due] = [0, 0];
    const oninput = () => refresh().catch(console.warn); // The next update shows the failure.
    const prefix = h("input", { type: "search", placeholder: "Prefix", "aria-label": "Prefix", oninput });
    const [list, more] = [h("div"), empty(`These are the first ${MAX_ROWS} keys. Type a prefix to find others.`)];
    const { form, edit } = editor(refresh);
    const show = rowsView(list, (entry) => row(entry, edit, refresh), "No keys.");
    more.hidden = true;
    fill(tools, prefix);
    fill(body, list, more, form);

    async function refresh() {
      const [request, started] = [++latest, performance.now()];
      due = Infinity;
      try {
        const values = await call("kv.list", { prefix: prefix.value, limit: MAX_ROWS + 1 });
        if (request !== latest) return;
        // An object puts keys that look like integers first, whatever order they came in.
        const entries = Object.entries(values).sort(([a], [b]) => (a < b ? -1 : 1));
        show(entries.slice(0, MAX_ROWS));
        more.hidden = entries.length <= MAX_ROWS;
        due = performance.now() + Math.min(REST_FACTOR * (performance.now() - started), MAX_REST_MS);
      } catch (error) {
        due = 0;
        throw error;
      }
    }
    return { update: () => performance.now() >= due && refresh() };
  },
};
