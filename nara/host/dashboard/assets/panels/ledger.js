// The events that this node holds, a page at a time, with the last arrival on top.
//
// The place is kept in the address, after the "#". It has the filters `kind`, `text` and `author`, and:
//
//   after    the page holds the first events after this arrival number; without it, the last ones
//   before   ... before this arrival number, or of all
//   time     with `after`, only events from this time on; without it, only earlier ones
//
// A page that has no newer one stays current.

import { call } from "../api.js";
import { empty, failure, fill, h, view } from "../dom.js";
import { count, localTime, plural, sum } from "../format.js";
import { messageRow } from "../message.js";

const PAGE = 15;

const readPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const filtersOf = ({ kind, text, author }) => ({ kind, text, author });

function queryOf({ after, before, time, ...place }) {
  const seconds = time ? Date.parse(time) / 1000 : undefined;
  if (Number.isNaN(seconds)) throw new Error(`The address has "${time}" for a time. Press Newest.`);
  if (after) return { ...filtersOf(place), after: Number(after), since: seconds };
  return { ...filtersOf(place), after: Number(before ?? 0), until: seconds && seconds - 1e-6, reverse: true };
}

// Yields the page as it fills. The node bounds the work of one call, so a search may take many.
async function* search(query) {
  let [events, after] = [[], query.after];
  for (let done = false; !done; ) {
    const page = await call("nara.ledger", { ...query, after, limit: PAGE - events.length });
    events = query.reverse ? [...events, ...page.events] : [...page.events.reverse(), ...events];
    done = events.length === PAGE || page.cursor === after;
    after = page.cursor;
    yield { events, cursor: after, done };
  }
}

// The places on both sides of a page. One is null at that end of the ledger.
function neighbours(place, { events, cursor }) {
  const [filters, { time }, isFull] = [filtersOf(place), place, events.length === PAGE];
  const [after, before] = [Number(place.after), Number(place.before)];
  if (place.after) {
    const older = after ? { ...filters, before: after + 1 } : time && { ...filters, time };
    return { older, newer: isFull && { ...place, after: cursor } };
  }
  const newer = before ? { ...filters, after: before - 1 } : time && { ...filters, time, after: 0 };
  return { newer, older: isFull && { ...place, before: cursor } };
}

function searchForm(onSearch) {
  const field = (label, attributes) => h("label", {}, h("small", {}, label), h("input", attributes));
  function onsubmit(event) {
    event.preventDefault();
    const { text, author, time } = Object.fromEntries(new FormData(event.target));
    const start = time && { time: new Date(time).toISOString(), after: 0 };
    onSearch({ text: text.trim(), author: author.trim(), ...start });
  }
  return h(
    "form",
    { class: "search", role: "search", onsubmit },
    field("Text or ID", { name: "text", type: "search" }),
    field("Author", { name: "author", type: "search", placeholder: "Name or ID" }),
    field("Jump to time", { name: "time", type: "datetime-local", step: "any", max: "9999-12-31T23:59" }),
    h("button", {}, "Search"),
  );
}

export default {
  id: "ledger",
  title: "Ledger",
  position: 130,
  column: "wide",
  mount(body, tools) {
    const [kinds, list, progress] = [h("div", { class: "chips" }), h("div"), h("div", { role: "status" })];
    const form = searchForm((wanted) => go({ kind: place.kind, ...wanted }));
    const newest = h("button", { onclick: () => go(filtersOf(place)) }, "Newest");
    const newer = h("button", { onclick: () => go(sides.newer) }, "Newer");
    const older = h("button", { onclick: () => go(sides.older) }, "Older");
    const oldest = h("button", { onclick: () => go({ ...filtersOf(place), after: 0 }) }, "Oldest");
    let rows = new Map(); // A row is reused, so one that is opened while the page loads stays open.
    const showEvents = view(list, (events) => {
      rows = new Map(events.map((event) => [event.id, rows.get(event.id) ?? messageRow(event)]));
      return [...rows.values()];
    });
    let [place, sides, streams] = [readPlace(), {}, []];
    let loading = null; // The search that is under way. An earlier one stops when it sees this change.
    let checked = null; // The arrival number up to which the page is current, or null if it must be loaded.

    const chip = (label, kind) =>
      h("button", { "aria-pressed": String(kind === place.kind), onclick: () => go({ ...filtersOf(place), kind }) }, label);
    const labelOf = ({ kind, version, events, suspended }) =>
      `${kind}${version > 1 ? ` v${version}` : ""} · ${count(events)}${suspended ? " · suspended" : ""}`;
    const showKinds = view(kinds, () => [
      chip(plural(sum(streams.map((stream) => stream.events)), "event"), undefined),
      streams.map((stream) => chip(labelOf(stream), stream.kind)),
    ]);

    function go(to) {
      const address = new URL(location);
      address.hash = new URLSearchParams(Object.entries(to).filter(([, value]) => value || value === 0));
      if (address.href !== location.href) history.pushState(null, "", address);
      arrive();
    }

    function arrive() {
      place = readPlace();
      const { text, author, time } = form.elements;
      [text.value, author.value, time.value] = [place.text ?? "", place.author ?? "", localTime(place.time)];
      showKinds([place.kind, streams]);
      newer.disabled = older.disabled = true;
      load();
    }

    async function load() {
      const mine = (loading = Symbol());
      checked = null;
      try {
        const { cursor: last } = await call("nara.ledger", { limit: 1, reverse: true });
        for await (const page of search(queryOf(place))) {
          if (loading !== mine) return;
          showEvents(page.events);
          fill(progress, page.done ? !page.events.length && empty(noEvents()) : empty("Searching…"));
          if (page.done) sides = neighbours(place, page);
        }
        [checked, newer.disabled, older.disabled] = [last, !sides.newer, !sides.older];
      } catch (error) {
        if (loading !== mine) return;
        showEvents([]);
        fill(progress, failure(error));
      }
      loading = null;
    }

    function noEvents() {
      const more = Number(place.after) || place.before ? "more " : "";
      return `No ${more}events${place.text || place.author || place.time ? " match" : ""}.`;
    }

    // Searches only what has arrived since the last check, and loads the page again if any of it matches.
    async function refresh() {
      if (loading) return;
      if (checked === null) return load();
      if (sides.newer || list.querySelector("[open]")) return;
      const asked = place;
      const page = await call("nara.ledger", { ...filtersOf(place), after: checked, limit: 1 });
      if (place !== asked || loading) return;
      if (page.events.length) return load();
      checked = page.cursor;
    }

    tools.append(newest, newer, older, oldest);
    body.append(form, kinds, list, progress);
    addEventListener("popstate", arrive);
    arrive();
    return {
      update({ status }) {
        streams = status.streams;
        showKinds([place.kind, streams]);
        return refresh();
      },
    };
  },
};
