// Asks the server every two seconds, and draws what it says.

import { campaign, card, quiet } from "./campaign.js";
import { choices, choose, linkTo } from "./choices.js";
import { html, show } from "./dom.js";
import { badge, pager } from "./tables.js";

const REFRESH_MS = 2000;
const OVERDUE_MS = 5000;
const GIVE_UP_MS = 30000;
const PAGE_OF = { find_campaign: "campaigns_page", find_ad: "ads_page" };
const NO_ANSWER = {
  lights: [{ state: "unknown", text: "Health unknown" }],
  problems: [{ what: "The dashboard's server does not answer.", advice: "Check that `adbandit dashboard` still runs. This page keeps trying." }],
};

const element = (id) => document.getElementById(id);

let updatedAt = null;
let shownCampaign = null;
let asking = new AbortController();
let nextRefresh = null;
let overdue = null;

async function ask(path, signal) {
  const response = await fetch(`${path}?${choices()}`, { signal });
  if (response.status === 500) return { status: 500, error: "The dashboard's server failed on this. Its log says why." };
  return { status: response.status, ...(await response.json()) };
}

// The server puts commands between backticks.
const withCode = (text) => text.split(/`(adbandit [^`]*|maxmemory)`/).map((part, n) => (n % 2 ? html("code", {}, part) : part));

function showHealth({ lights, problems }, isCurrent) {
  const problem = ({ what, advice, workers = [] }) =>
    html("p", {}, html("strong", {}, what), " ", withCode(advice), workers.length > 0 && html("small", {}, workers.join(", ")));
  const time = updatedAt?.toLocaleString("en-GB", { timeStyle: "medium", dateStyle: isCurrent ? undefined : "medium" });
  show(element("lights"), lights.map(({ state, text }) => html("li", { class: state }, text)));
  show(element("problems"), problems.map(problem), !isCurrent && time && html("p", {}, `The figures below are from ${time}.`));
  show(element("updated"), time && `${isCurrent ? "Updated" : "Last updated"} ${time}`);
  document.body.classList.toggle("outdated", !isCurrent);
}

function showList({ campaigns, pager: pages, busiest }) {
  const item = ({ campaign: name, text, note, trouble }) => {
    const attributes = { href: linkTo(name), "aria-current": name === choices().get("campaign") && "page" };
    return html("li", { "data-key": name }, html("a", attributes, html("bdi", {}, text), html("small", {}, note), badge(trouble, "bad")));
  };
  const nothing = busiest !== null && !campaigns.length && quiet("No campaign matches.");
  show(element("campaigns"), html("ul", {}, campaigns.map(item)), nothing, pager(pages, "campaigns_page", "campaigns"));
}

const notice = (title, ...words) => html("section", { class: "card", "data-key": "notice" }, html("h1", {}, title), html("p", {}, words));

const deadLetters = (sentence) =>
  card("Dead letters", null, html("p", {}, withCode(sentence)), quiet("These are records of any campaign that could not be used."));

function detail(overview, view) {
  if (view?.status === 200) return campaign(view);
  if (view) return notice(view.status === 404 ? "Campaign not found" : "Nothing to show", view.error);
  if (!overview.is_new) return notice("No campaigns to show", "Redis holds none at the moment.");
  return notice("No campaigns yet", withCode("Create one with `adbandit campaign create spring --arm A --arm B`, and it will appear here."));
}

function showAll(overview, view) {
  updatedAt = new Date(Date.now() - 1000 * (view?.age_seconds ?? 0));
  shownCampaign = choices().get("campaign");
  document.title = view?.title ? `${view.title} · adbandit` : "adbandit";
  showHealth(overview, true);
  showList(overview);
  show(element("detail"), detail(overview, view), overview.dead_letters && deadLetters(overview.dead_letters));
  for (const input of document.querySelectorAll("[data-choice]")) {
    const wanted = choices().get(input.dataset.choice) ?? "";
    if (input.value !== wanted) input.value = wanted;
  }
}

async function update(signal) {
  const askCampaign = () => (choices().get("campaign") ? ask("api/campaign", signal) : null);
  let [overview, view] = await Promise.all([ask("api/overview", signal), askCampaign()]);
  if (!view && overview.busiest) {
    choose({ campaign: overview.busiest });
    view = await askCampaign();
  }
  signal.throwIfAborted();
  const withoutRedis = [overview, view].find((answer) => answer?.status === 503);
  if (withoutRedis) {
    showHealth(withoutRedis, false);
  } else if (overview.status !== 200) {
    showHealth({ lights: NO_ANSWER.lights, problems: [] }, false);
    show(element("detail"), notice("Nothing to show", overview.error, " ", html("a", { href: "#" }, "Start again")));
  } else {
    showAll(overview, view);
  }
}

async function refresh() {
  clearTimeout(nextRefresh);
  asking.abort();
  const { signal } = (asking = new AbortController());
  // Whatever the server does next, one campaign's figures must never stand under another's address.
  if (shownCampaign !== choices().get("campaign")) show(element("detail"));
  overdue ??= setTimeout(() => showHealth(NO_ANSWER, false), OVERDUE_MS);
  element("detail").dataset.asking = "true";
  try {
    await update(AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)]));
  } catch (error) {
    if (signal.aborted) return;
    console.warn(error);
    showHealth(NO_ANSWER, false);
  }
  clearTimeout(overdue);
  overdue = null;
  delete element("detail").dataset.asking;
  nextRefresh = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
}

const openList = (isOpen) => element("picker").setAttribute("aria-expanded", isOpen);

addEventListener("click", ({ target }) => {
  const changes = target.closest("[data-changes]")?.dataset.changes;
  if (!changes) return;
  choose(JSON.parse(changes));
  refresh();
});
addEventListener("input", ({ target }) => {
  choose({ [target.dataset.choice]: target.value, [PAGE_OF[target.dataset.choice]]: "" });
  refresh();
});
addEventListener("hashchange", () => {
  openList(false);
  refresh();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
element("picker").addEventListener("click", ({ target }) => openList(target.ariaExpanded !== "true"));
element("skip").addEventListener("click", () => element("detail").focus());
refresh();
