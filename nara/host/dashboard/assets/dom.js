// Builds elements. A string becomes a text node, so nothing that a peer wrote is ever markup.

const MAX_PRESS_MS = 1000;

// A click is lost if its button moves or is redrawn between the press and the release. So whatever
// comes from the node waits for this promise before it is drawn.
export let released = Promise.resolve();

addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("button, summary")) return;
  released = new Promise((resolve) => {
    addEventListener("click", resolve, { once: true });
    setTimeout(resolve, MAX_PRESS_MS); // A press may end in no click.
  });
});

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export const h = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function fill(element, ...children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false);
  element.replaceChildren(...present);
  return element;
}

// Returns a function that redraws only when its data has changed, which preserves focus and selection.
export function view(element, render) {
  let drawn;
  return (data) => {
    const key = JSON.stringify(data);
    if (key !== drawn) fill(element, render(data));
    drawn = key;
  };
}

// Like `view` for a list, but a row whose item is unchanged stays, so a click on it is never lost.
export function rowsView(element, row, none) {
  const list = h("ul", { class: "rows" });
  const frame = view(element, (any) => (any ? list : empty(none)));
  let drawn = new Map();
  return (items) => {
    const keys = items.map((item) => JSON.stringify(item));
    const wanted = new Map(keys.map((key, at) => [key, drawn.get(key) ?? row(items[at])]));
    for (const [key, old] of drawn) if (!wanted.has(key)) old.remove();
    [...wanted.values()].forEach((each, at) => {
      if (list.children[at] !== each) list.insertBefore(each, list.children[at] ?? null);
    });
    drawn = wanted;
    frame(items.length > 0);
  };
}

export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);
export const empty = (text) => h("p", { class: "empty" }, text);
export const failure = (error) => h("p", { class: error.passing ? "error passing" : "error" }, error.message);
export const pretty = (value) => h("pre", {}, JSON.stringify(value, null, 2));
