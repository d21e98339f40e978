// Tables and their pagers. The server has sorted the rows and written each cell.

import { choices, choosing, togglingAd } from "./choices.js";
import { html, svg } from "./dom.js";

export const swatch = (colour) => html("i", { class: `swatch series-${colour}` });

export const badge = (text, kind = text) => text && [" ", html("span", { class: `badge ${kind}` }, text)];

export function pager(pages, choice, what) {
  if (!pages || pages.pages < 2) return null;
  // A button that is really disabled would drop the keyboard's focus.
  const step = (text, page) =>
    html(
      "button",
      {
        ...choosing({ [choice]: Math.min(Math.max(page, 1), pages.pages) }),
        "aria-label": `${text} ${what}`,
        "aria-disabled": (page < 1 || page > pages.pages) && "true",
      },
      text,
    );
  return html("div", { class: "pager" }, html("span", {}, pages.text), step("Previous", pages.page - 1), step("Next", pages.page + 1));
}

function heading({ text, sort, order, is_text: isText }) {
  const reverse = order && !choices().has("reverse") && "true";
  const content = sort ? html("button", choosing({ sort, reverse, ads_page: "" }), text) : text;
  return html("th", { scope: "col", "aria-sort": order, class: isText && "text" }, content);
}

function bar([low, value, high]) {
  const x = (part) => 4 + 82 * part;
  return svg(
    "svg",
    { class: "bar", width: 90, height: 12, "aria-hidden": "true" },
    svg("path", { class: "track", d: "M4 6H86" }),
    svg("path", { class: "reach", d: `M${x(low)} 6H${x(high)}` }),
    svg("circle", { cx: x(value), cy: 6, r: 3.5 }),
  );
}

function content(cell) {
  const note = cell.note && html("small", {}, cell.note);
  const name = html("bdi", {}, cell.text);
  if ("ad" in cell) {
    const button = html("button", { ...togglingAd(cell.ad), class: "name" }, swatch(cell.colour), name);
    return [button, badge(cell.badge)];
  }
  if ("colour" in cell) return [html("span", { class: "name" }, swatch(cell.colour), name), note];
  if (cell.bar) return html("div", { class: "with-bar" }, bar(cell.bar), html("div", {}, cell.text, note));
  return [name, badge(cell.badge), note];
}

export function table(label, { columns, rows }) {
  const row = ([first, ...others]) =>
    html(
      "tr",
      { "data-key": first.text, class: "colour" in first && `series-${first.colour}` },
      html("th", { scope: "row" }, content(first)),
      others.map((cell, place) => html("td", { class: cell.is_best ? "best" : columns[place + 1].is_text && "text" }, content(cell))),
    );
  return html(
    "div",
    { class: "scrolls", "data-key": "table", tabindex: 0, role: "group", "aria-label": `${label} table` },
    html("table", { "aria-label": label }, html("thead", {}, html("tr", {}, columns.map(heading))), html("tbody", {}, rows.map(row))),
  );
}
