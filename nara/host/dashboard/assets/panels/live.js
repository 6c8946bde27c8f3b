// Messages as they pass, newest first. Opening one pauses the list, so that it can be read.
//
// An arriving message is only kept. Rows are made later, for those that will show, so a slow
// browser draws less often but does not fall behind. Whatever is missing has a gap mark.

import { badge, empty, h, released, view } from "../dom.js";
import { count, plural } from "../format.js";
import { messageRow } from "../message.js";

const MOST_KEPT = 1000;
const FIRST_ROWS = 30;
const OLDER_ROWS = 200;
const DRAW_MS = 200;
const TONES = { sent: "busy", received: "good", dropped: "bad" };
const DISCONNECTED = "No connection to the node: messages may be missing here";

function liveRow(message) {
  const mark = badge(TONES[message.direction], message.reason ?? message.direction);
  const { payload, ...rest } = message;
  // The node sends null in place of a large payload. A real null takes one byte.
  if (payload !== null || message.payload_bytes <= 1) return messageRow(message, mark);
  return messageRow(rest, mark, `${count(Math.round(message.payload_bytes / 1000))} kB, too large to show`);
}

// An entry has a `message`, or the text of a `gap`.
const rowOf = ({ message, gap }) => (message ? liveRow(message) : h("p", { class: "gap" }, gap));

function matches(entry, wanted) {
  if (!wanted || entry.gap) return true;
  entry.text ??= JSON.stringify(Object.values(entry.message)).toLowerCase();
  return entry.text.includes(wanted);
}

export default {
  id: "live",
  title: "Live",
  position: 120,
  column: "wide",
  mount(body, tools) {
    const [list, foot] = [h("div", { class: "scroll" }), h("div")];
    const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter", oninput: draw });
    const button = h("button", { onclick: () => pause(!paused) }, "Pause");
    const older = h("button", { onclick: showOlder }, "Older messages");
    const latest = { entries: [], arrived: 0 }; // The entries are oldest first.
    let paused = null; // While paused, a copy of `latest`.
    let mostRows = FIRST_ROWS;
    let rows = new Map();
    let timer = null;

    const showFoot = view(foot, ({ none, more, lost }) => [
      none && empty(none),
      more && h("p", { class: "gap" }, older),
      lost > 0 && rowOf({ gap: `${plural(lost, "older message")} no longer kept` }),
    ]);

    function pause(wanted) {
      paused = wanted ? { ...latest, entries: [...latest.entries] } : null;
      if (!paused) [mostRows, list.scrollTop] = [FIRST_ROWS, 0];
      draw();
    }

    function showOlder() {
      mostRows += OLDER_ROWS;
      if (paused) draw();
      else pause(true);
    }

    function add(entry) {
      if (latest.entries.push(entry) > MOST_KEPT) latest.entries.shift();
      if (entry.message) latest.arrived += 1;
      timer ??= setTimeout(requestAnimationFrame, DRAW_MS, () => released.then(draw));
    }

    function draw() {
      timer = null;
      const { entries, arrived } = paused ?? latest;
      const wanted = filter.value.trim().toLowerCase();
      const found = entries.filter((entry) => matches(entry, wanted));
      showRows(found.slice(-mostRows).reverse());
      showFoot({
        none: !found.some((entry) => entry.message) && (wanted ? "No message matches." : "Waiting for a message."),
        more: found.length > mostRows,
        lost: found.length > mostRows ? 0 : arrived - entries.filter((entry) => entry.message).length,
      });
      const waiting = latest.arrived - arrived;
      const label = !paused ? "Pause" : waiting ? `Resume (${count(waiting)} new)` : "Resume";
      if (button.textContent !== label) button.firstChild.data = label;
    }

    // A row that still shows is left in place, so it stays open and a click on it is never lost.
    function showRows(entries) {
      const next = new Map(entries.map((entry) => [entry, rows.get(entry) ?? rowOf(entry)]));
      for (const [entry, row] of rows) if (!next.has(entry)) row.remove();
      let place = list.firstChild;
      for (const row of next.values()) {
        if (row === place) place = row.nextSibling;
        else list.insertBefore(row, place);
      }
      rows = next;
    }

    list.addEventListener("toggle", (event) => event.target.open && !paused && pause(true), true);
    tools.append(filter, button);
    body.append(list, foot);
    draw();
    return {
      notifications: {
        "nara.message": (message) => add({ message }),
        "nara.skipped": ({ count }) => add({ gap: `${plural(count, "message")} skipped` }),
        disconnected: () => latest.entries.at(-1)?.gap !== DISCONNECTED && add({ gap: DISCONNECTED }),
      },
    };
  },
};
