// Messages a second over the last minute, and what has been dropped since the node started.

import { fill, h, svg, view } from "../dom.js";
import { count, plural, rate, sum } from "../format.js";

const SERIES = ["received", "sent", "dropped"];
const SAMPLES = 60;
const [WIDTH, HEIGHT] = [100, 100];

function curve(name, rates, top) {
  const step = WIDTH / Math.max(rates.length - 1, 1);
  const points = rates.map((each, index) => `${index * step},${HEIGHT * (1 - each[name] / top)}`);
  const area = `0,${HEIGHT} ${points.join(" ")} ${(rates.length - 1) * step},${HEIGHT}`;
  const line = svg("polyline", { points: points.join(" ") });
  return svg("g", { class: name }, svg("polygon", { points: area }), line);
}

function tile(name, perSecond, total) {
  const figure = h("strong", {}, rate(perSecond), h("small", {}, " /s"));
  const caption = h("small", {}, `${count(total)} in all`);
  return h("div", { class: name }, h("span", {}, name), figure, caption);
}

const drops = (dropped) =>
  Object.entries(dropped)
    .sort(([, one], [, other]) => other - one)
    .map(([reason, times]) => h("li", {}, h("code", {}, reason), count(times)));

export default {
  id: "traffic",
  title: "Messages",
  position: 30,
  mount(body, tools) {
    const [tiles, reasons] = [h("div", { class: "tiles" }), h("ul", { class: "rows drops" })];
    const viewBox = `0 -2 ${WIDTH} ${HEIGHT + 4}`;
    const chart = svg("svg", { class: "chart", viewBox, preserveAspectRatio: "none" });
    const note = h("p", { class: "empty", hidden: "" });
    body.append(tiles, chart, reasons, note);
    const showDrops = view(reasons, drops);
    let [last, rates] = [null, []];

    function totalled(counted) {
      // Where nodes run different services, each hears kinds that it has no use for. Nothing is lost.
      const { unknown_kind: unused, ...dropped } = counted.dropped;
      const totals = { ...counted, dropped };
      note.hidden = !unused;
      note.textContent = unused ? `${plural(unused, "message")} of kinds that this node does not hold` : "";
      const bySeries = (figure) => Object.fromEntries(SERIES.map((name) => [name, figure(name)]));
      const now = bySeries((name) => sum(Object.values(totals[name])));
      const seconds = last && totals.uptime_seconds - last.at;
      const latest = bySeries((name) => (seconds > 0 ? (now[name] - last[name]) / seconds : 0));
      rates = seconds > 0 ? [...rates, latest].slice(-SAMPLES) : [];
      last = { ...now, at: totals.uptime_seconds };
      const peak = Math.max(0, ...rates.flatMap(Object.values));
      tools.textContent = `last ${rates.length} s · peak ${rate(peak)} /s`;
      fill(tiles, SERIES.map((name) => tile(name, latest[name], now[name])));
      fill(chart, SERIES.map((name) => curve(name, rates, Math.max(peak, 1))).reverse());
      showDrops(totals.dropped);
    }

    const disconnected = () => (tools.textContent = "out of date: no connection");
    return { notifications: { "nara.totals": totalled, disconnected } };
  },
};
