// Asks the server every two seconds, and draws what it says.

import { intervalChart, trafficChart } from "./charts.js";
import { count, html, percent, show } from "./dom.js";

const REFRESH_MS = 2000;
const MOST_ROWS = 100;
const element = (id) => document.getElementById(id);

let campaigns = [];
let latestRefresh = 0;

const linkedName = () => new URLSearchParams(location.hash.slice(1)).get("campaign");
const selected = () => campaigns.find((each) => each.campaign === linkedName()) ?? campaigns[0];

async function ask(path) {
  const response = await fetch(path).catch(() => {
    throw new Error("The dashboard's server does not answer.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const pill = (state, text, title = "") => html("li", { class: state, title }, text);

function showHealth({ workers, lag, kafka_error: kafkaError }) {
  const behind = lag && lag.impressions + lag.feedback;
  show(
    element("health"),
    pill("good", "Redis"),
    kafkaError ? pill("bad", "Kafka: lag unknown", kafkaError) : lag && pill("good", "Kafka"),
    pill(workers ? "good" : "bad", `${workers || "No"} worker${workers === 1 ? "" : "s"}`),
    lag && pill(behind > 10000 ? "bad" : "good", `Lag ${count(behind)}`, "Records not yet committed"),
  );
}

function showList() {
  const wanted = element("filter").value.toLowerCase();
  const matches = campaigns.filter((each) => each.campaign.toLowerCase().includes(wanted));
  const current = selected();
  const item = (each) =>
    html(
      "li",
      {},
      html(
        "a",
        { href: `#${new URLSearchParams({ campaign: each.campaign })}`, "aria-current": each === current },
        html("strong", {}, each.campaign),
        html("small", {}, `${count(each.shown)} shown · ${percent(each.shown ? each.clicks / each.shown : null)}`),
      ),
    );
  const more = matches.length - MOST_ROWS;
  show(element("campaigns"), matches.slice(0, MOST_ROWS).map(item), more > 0 && html("li", { class: "quiet" }, `and ${count(more)} more`));
}

const tile = (label, value, note) =>
  html("div", { class: "card" }, html("small", {}, label), html("strong", {}, value), html("small", {}, note));

const signed = (share) => `${share < 0 ? "" : "+"}${percent(share, 0)}`;
const duration = (seconds) => (seconds < 120 ? `${Math.max(Math.round(seconds), 1)} s` : `${Math.round(seconds / 60)} min`);

function tiles(report) {
  const { lift, click_delay_seconds: delay, click_outcomes: outcomes } = report;
  const liftLabel = report.goal === "clicks" ? "Lift over an even split" : `Lift in ${report.goal} over an even split`;
  const events = report.goal === "clicks" ? "clicks" : "conversions";
  const uncredited = outcomes.duplicate + outcomes.late + outcomes.unmatched;
  return html(
    "section",
    { class: "tiles" },
    tile("Shown", count(report.shown), `${count(report.stale)} stale, ${count(report.not_shown)} not shown`),
    tile("Clicks", count(report.clicks), `${count(uncredited)} duplicate, late or unmatched`),
    lift
      ? tile(liftLabel, signed(lift.value), `${signed(lift.low)} to ${signed(lift.high)}`)
      : tile(liftLabel, "–", report.holdout ? `too few ${events} yet` : "set a holdout to measure it"),
    delay.median === null
      ? tile("Median click delay", "–", "no clicks yet")
      : tile("Median click delay", duration(delay.median), `90% within ${duration(delay.p90)}`),
  );
}

function table(headings, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, rows.map((cells) => row("td", cells))));
}

const LIKE_FOR_LIKE = {
  clicks: "Like for like",
  conversions: "Conversion rate, like for like",
  revenue: "Revenue per 1,000, like for like",
};

function adsTable({ arms, goal, traffic, winner, verdict }) {
  const rates = arms.map((arm) => arm.rate ?? 0);
  // An ad with three shows has an interval that would squeeze all the others flat.
  const highest = Math.min(Math.max(...arms.map((arm) => arm.rate_high ?? 0)), 1.6 * Math.max(...rates) || 1);
  const rows = [...arms.entries()]
    .sort(([, a], [, b]) => b.share - a.share || b.shown - a.shown)
    .slice(0, MOST_ROWS)
    .map(([index, arm]) => {
      const column = traffic.arms.indexOf(index);
      const series = `series-${column < 0 ? "other" : column}`;
      const isRunning = arm.status === "running";
      const badge = !isRunning ? arm.status : arm.arm === winner && "winner";
      return [
        [html("i", { class: series }), arm.arm, badge && html("em", { class: badge }, badge)],
        count(arm.shown),
        count(arm.clicks),
        percent(arm.rate, 2),
        intervalChart(arm, highest, series),
        goal === "revenue" ? (arm.like_for_like?.toFixed(2) ?? "–") : percent(arm.like_for_like, 2),
        isRunning ? percent(arm.chance_best) : "–",
        percent(arm.share),
      ];
    });
  const more = arms.length - MOST_ROWS;
  return [
    table(["Ad", "Shown", "Clicks", "Rate", "95% interval", LIKE_FOR_LIKE[goal], "Chance best", "Share now"], rows),
    more > 0 && html("p", { class: "quiet" }, `and ${count(more)} ads with less traffic`),
    html("p", {}, verdict),
  ];
}

const card = (title, ...content) => html("section", { class: "card" }, html("h3", {}, title), ...content);

function showDetail(report) {
  const { traffic, segments } = report;
  const names = [...traffic.arms.map((index) => report.arms[index].arm), "other ads"];
  show(
    element("detail"),
    html("h2", {}, report.campaign, html("small", {}, `${report.policy} · goal ${report.goal} · window ${report.window} · holdout ${percent(report.holdout, 0)}`)),
    report.warnings.map((warning) => html("p", { class: "warning" }, warning)),
    tiles(report),
    card("Share of traffic", traffic.starts.length ? trafficChart(traffic, names) : html("p", { class: "quiet" }, "No impressions yet.")),
    card("Ads", ...adsTable(report)),
    segments.length > 0 &&
      card("Segments", table(["Segment", "Shown", "Clicks", "Most shown", "Best ad"], segments.map((s) => [s.segment, count(s.shown), count(s.clicks), s.most_shown ?? "–", s.best ?? "–"]))),
  );
}

function showNoCampaigns() {
  const command = html("code", {}, "adbandit campaign create spring --arm A --arm B");
  show(element("detail"), card("No campaigns yet", html("p", {}, "Create one with ", command, ". It will appear here.")));
}

async function refresh() {
  const turn = ++latestRefresh;
  let trouble = "";
  try {
    const overview = await ask("api/overview");
    campaigns = overview.campaigns.sort((a, b) => b.shown - a.shown);
    const name = selected()?.campaign;
    const report = name && (await ask(`api/campaign?${new URLSearchParams({ name })}`));
    if (turn !== latestRefresh) return;
    showHealth(overview);
    showList();
    report ? showDetail(report) : showNoCampaigns();
  } catch (error) {
    trouble = `${error.message} Trying again…`;
    show(element("health"), pill("bad", "No data"));
  }
  element("trouble").textContent = trouble;
  element("trouble").hidden = !trouble;
  element("columns").classList.toggle("outdated", Boolean(trouble));
}

element("filter").addEventListener("input", showList);
addEventListener("hashchange", refresh);
for (;;) {
  if (!document.hidden || !latestRefresh) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
