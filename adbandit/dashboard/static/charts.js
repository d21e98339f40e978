// The charts over time. Only the plot is stretched to fit, so the labels keep their size.

import { togglingAd } from "./choices.js";
import { html, svg } from "./dom.js";
import { swatch, table } from "./tables.js";

const SIZE = 1000;
const DAY = 86400;

function timeLabel(seconds, span) {
  const moment = new Date(seconds * 1000);
  const isToday = moment.toDateString() === new Date().toDateString();
  return moment.toLocaleString("en-GB", {
    ...((span > DAY || !isToday) && { month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    ...(span < 1200 && { second: "2-digit" }),
  });
}

function timeAxis({ starts, ends }) {
  const [first, span] = [starts[0], ends.at(-1) - starts[0]];
  const x = (seconds) => ((SIZE * Math.max(seconds - first, 0)) / span).toFixed(1);
  return { x, span, labels: [0, 0.5, 1].map((part) => timeLabel(first + part * span, span)) };
}

const y = (height) => (SIZE * (1 - height)).toFixed(1);

function chart(title, ticks, axis, marks, note) {
  const labels = (kind, texts) => html("div", { class: `axis ${kind}` }, texts.map((text) => html("span", {}, text)));
  const plot = { class: "plot", viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time` };
  return html(
    "figure",
    {},
    html("figcaption", {}, title),
    html("div", { class: "chart" }, labels("y", ticks), svg("svg", plot, marks), labels("x", axis.labels)),
    note && html("small", {}, note),
  );
}

function shareChart({ starts, ends, shares, legend }, axis) {
  const outlines = shares[0].map(() => "");
  shares.forEach((step, n) => {
    let below = 0;
    step.forEach((share, column) => {
      if (share) outlines[column] += `M${axis.x(starts[n])} ${y(below)}H${axis.x(ends[n])}V${y(below + share)}H${axis.x(starts[n])}Z`;
      below += share;
    });
  });
  const areas = outlines.map((d, column) =>
    svg("path", { d, class: `area series-${legend[column]?.colour ?? "other"}` }, svg("title", {}, legend[column]?.text ?? "other ads")),
  );
  return chart("Share of shows", ["100%", "50%", "0%"], axis, areas);
}

function rateChart(charts, axis) {
  const isUnsettled = charts.unsettled_from !== null;
  const lines = charts.lines.map(({ colour, points }) => {
    const places = points.map(([start, end, height]) => `${axis.x((start + end) / 2)} ${y(height)}`);
    // The line runs level to both ends of the ad's time, so that a single point shows too.
    const edge = (point, side) => `${axis.x(point[side])} ${y(point[2])}`;
    const d = points.length ? `M${[edge(points[0], 0), ...places, edge(points.at(-1), 1)].join("L")}` : "";
    return svg("path", { d, class: `line series-${colour}` }, svg("title", {}, charts.legend[colour].text));
  });
  const marks = [
    isUnsettled && svg("path", { class: "unsettled", d: `M${axis.x(charts.unsettled_from)} 0H${SIZE}V${SIZE}H${axis.x(charts.unsettled_from)}Z` }),
    svg("path", { class: "grid", d: [0, 0.5, 1].map((height) => `M0 ${y(height)}H${SIZE}`).join("") }),
    lines,
  ];
  return chart(charts.rate_name, charts.rate_ticks, axis, marks, isUnsettled && charts.unsettled_note);
}

function chosenAd({ chosen, rate_name: rateName }, axis) {
  const cells = (...texts) => texts.map((text) => ({ text }));
  const rows = chosen.map(({ start, shown, rate }) => cells(timeLabel(start, axis.span), shown, rate));
  return table("The chosen ad over time", { columns: cells("From", "Shown", rateName), rows });
}

export function overTime(charts) {
  const axis = timeAxis(charts);
  const key = ({ ad, text, colour }) =>
    html("button", { ...togglingAd(ad), class: "name", "data-key": ad }, swatch(colour), html("bdi", {}, text));
  return [
    html("div", { class: "legend" }, charts.legend.map(key), charts.has_others && html("span", { class: "name" }, swatch("other"), "other ads")),
    html("div", { class: "pair" }, shareChart(charts, axis), rateChart(charts, axis)),
    charts.chosen && chosenAd(charts, axis),
  ];
}
