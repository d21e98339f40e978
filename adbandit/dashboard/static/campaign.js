// One campaign's part of the page.

import { overTime } from "./charts.js";
import { choices, choosing } from "./choices.js";
import { html } from "./dom.js";
import { pager, table } from "./tables.js";

export const quiet = (text) => html("p", { class: "quiet" }, text);

const list = (sentences) => html("ul", { class: "sentences" }, sentences.map((sentence) => html("li", {}, sentence)));

export const card = (title, controls, ...content) =>
  html("section", { class: "card", "data-key": title, "aria-label": title }, html("div", { class: "top" }, html("h2", {}, title), controls), content);

const tile = ({ label, value, note, is_bad: isBad }) =>
  html("div", { class: isBad ? "card bad" : "card" }, html("dt", {}, label), html("dd", {}, html("strong", {}, value), html("small", {}, note)));

function adsCard({ ads, findings }) {
  const withRemoved = choices().has("removed");
  const controls = [
    ads.removed > 0 && html("button", { ...choosing({ removed: !withRemoved && "true" }), "aria-pressed": String(withRemoved) }, "List removed ads"),
    html("input", { type: "search", "data-choice": "find_ad", placeholder: "Find an ad", "aria-label": "Find an ad" }),
  ];
  return card(
    "Ads",
    controls,
    ads.rows.length ? table("Ads", ads) : quiet("No ad matches."),
    pager(ads.pager, "ads_page", "ads"),
    list(findings),
    quiet(ads.caption),
  );
}

function audiencesCard(audiences) {
  const tab = ({ by, text }) => html("button", { ...choosing({ by, audiences_page: "" }), "aria-pressed": String(by === audiences.by) }, text);
  return card(
    "Ads by audience",
    html("div", { class: "tabs", role: "group", "aria-label": "Attribute" }, audiences.attributes.map(tab)),
    table("Ads by audience", audiences),
    pager(audiences.pager, "audiences_page", "audiences"),
    quiet(audiences.caption),
  );
}

export function campaign(view) {
  const { charts, audiences, slots, flights } = view;
  return html(
    "article",
    { "data-key": view.campaign },
    html("hgroup", {}, html("h1", {}, view.title), html("p", {}, view.terms.map((term) => html("span", {}, term)))),
    html("p", { id: "summary", "data-key": "summary", class: view.is_stopped && "bad" }, view.summary),
    view.warnings.map((warning) => html("p", { class: "warning" }, warning)),
    html("dl", { class: "tiles" }, view.tiles.map(tile)),
    charts && card("Over time", null, overTime(charts)),
    adsCard(view),
    audiences && audiencesCard(audiences),
    slots && card("Slots", null, table("Slots", slots), quiet("Worth is what the same ad earns there, beside the best position.")),
    flights && card("Flights", null, table("Flights", flights), pager(flights.pager, "flights_page", "flights")),
    card("Records", null, list(view.bookkeeping)),
  );
}
