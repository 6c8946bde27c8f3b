// Polls the node's status once a second, and passes it and the live messages to the panels.
//
// site.py generates panels.js, which exports every panel. A panel is an object with:
//
//   id, title
//   position            panels are shown in ascending order of this number
//   column              "wide", or by default "narrow"
//   service             if given, the panel shows only while that service runs
//   mount(body, tools)  fills its two elements once, and returns either or both of:
//     update({status, peers})   called each second while the panel shows. If it returns a promise, the
//                               next call waits for that, and a rejection is shown until one succeeds
//     notifications             a function for each notification of /live that it wants

import { NoAnswer, SignedOut, call, listen } from "./api.js";
import { failure, fill, h, released, view } from "./dom.js";
import { span } from "./format.js";
import * as PANELS from "./panels.js";

const POLL_MS = 1000;
const LATE_MS = 3000;
const byId = (id) => document.getElementById(id);
const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));
const showProblems = view(byId("problems"), (texts) => texts.map((text) => h("p", {}, withCode(text))));

const ordered = Object.values(PANELS).sort((a, b) => a.position - b.position);
const panels = ordered.map((panel) => {
  const [tools, body] = [h("div", { class: "tools" }), h("div", { class: "body" })];
  const title = h("div", { class: "title" }, h("h2", {}, panel.title), tools);
  const trouble = h("div", { class: "body" });
  const section = h("section", { id: panel.id, "aria-label": panel.title }, title, trouble, body);
  section.hidden = true;
  section.style.order = panel.position; // On a phone, the two columns interleave.
  byId(panel.column ?? "narrow").append(section);
  return { ...panel, section, trouble, ...panel.mount(body, tools) };
});

async function refresh(panel, report) {
  if (panel.updating) return performance.now() - panel.updating > LATE_MS && panel.section.classList.add("stale");
  panel.updating = performance.now();
  let error;
  try {
    await panel.update?.(report);
  } catch (thrown) {
    error = thrown;
  }
  panel.updating = 0;
  panel.section.classList.toggle("stale", Boolean(error));
  fill(panel.trouble, error && !(error instanceof NoAnswer || error instanceof SignedOut) && failure(error));
}

function showConnection(tone, text) {
  const element = byId("connection");
  if (element.textContent === text) return;
  Object.assign(element, { className: `badge ${tone}`, textContent: text });
  document.body.classList.toggle("stale", tone !== "good");
  if (tone === "good") for (const each of document.querySelectorAll(".error.passing")) each.remove();
}

function show(status, peers) {
  document.title = `${status.name} · nara`;
  byId("name").textContent = status.name;
  byId("facts").textContent = `${status.id} · ${status.listen} · up ${span(status.uptime_seconds)}`;
  showConnection("good", "live");
  showProblems(status.warnings);
  const running = status.services.map((service) => service.name);
  for (const panel of panels) {
    panel.section.hidden = Boolean(panel.service) && !running.includes(panel.service);
    if (!panel.section.hidden) refresh(panel, { status, peers });
  }
}

const stopListening = listen(async ({ method, params }) => {
  await released;
  for (const panel of panels) panel.notifications?.[method]?.(params);
});

function showLoss(state, problem) {
  showConnection("bad", state);
  showProblems([`${problem} After a restart, \`nara dashboard\` gives a new link.`]);
}

const showSilence = () => showLoss("no answer", "The node does not answer, so the panels are out of date.");

async function poll() {
  const next = () => setTimeout(poll, POLL_MS);
  if (document.hidden) {
    showConnection("off", "paused");
    return addEventListener("visibilitychange", poll, { once: true });
  }
  // A frozen node or a stalled connection gives no error, only silence.
  const late = setTimeout(showSilence, LATE_MS);
  const answers = Promise.all([call("nara.status"), call("nara.peers")]);
  await answers.finally(() => clearTimeout(late)).then(
    ([status, peers]) => {
      next();
      show(status, peers);
    },
    (error) => {
      if (error instanceof SignedOut) {
        stopListening();
        return showLoss("signed out", "The node has a new token.");
      }
      next();
      if (error instanceof NoAnswer) showSilence();
      else showLoss("failing", `The node cannot report its status: ${error.message}.`);
    },
  );
}

poll();
