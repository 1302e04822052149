// The frame: routing by the address's fragment, the pulse that keeps a view current, and the theme.

/** @import { Pulse, View } from "./types.js" */
import { Refusal, messageOf, request, takeKey } from "./api.js";
import { approvals } from "./approvals.js";
import { audit, verdict } from "./audit.js";
import { call } from "./call.js";
import { charts } from "./charts.js";
import { byID, h, setText } from "./dom.js";
import { empty } from "./parts.js";
import { sandboxes } from "./sandboxes.js";
import { timeline } from "./timeline.js";
import { tokens } from "./tokens.js";

/** @type {Map<string, (query: URLSearchParams) => View>} */
const views = new Map(Object.entries({ calls: timeline, call, approvals, sandboxes, tokens, charts, audit }));

/** @type {View | undefined} */
let view;
let timer = 0;
let beating = false;
let due = false;

function route() {
  takeKey();
  const [name, ...query] = location.hash.slice("#/".length).split("?");
  view = (views.get(name) ?? timeline)(new URLSearchParams(query.join("?")));
  const section = views.has(name) && name !== "call" ? name : "calls";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("data-view") === section ? "page" : null;
  }
  byID("main").replaceChildren(view.node);
  beat();
}

/** @param {Pulse} pulse */
function showPulse(pulse) {
  const waiting = pulse.pending.length;
  setText(byID("count-approvals"), String(waiting || ""));
  setText(byID("count-sandboxes"), String(pulse.sandboxes.length || ""));
  setText(byID("count-tokens"), pulse.suspended.length ? `${pulse.suspended.length} suspended` : "");
  const { word, tone } = verdict(pulse.verification);
  setText(byID("state-audit"), word);
  byID("state-audit").className = `badge ${tone}`;
  document.title = `${waiting ? `(${waiting}) ` : ""}${document.querySelector("h1")?.textContent ?? "Console"} · Glovebox`;
}

function lock() {
  view = undefined;
  byID("main").replaceChildren(empty("This tab needs the console's key",
    "Open the whole address that the command printed, with the part after the #. Each run makes a new key.",
    h("pre", {}, "glovebox console")));
}

async function beat() {
  due = beating;
  if (beating || !view) return;
  beating = true;
  clearTimeout(timer);
  let problem = "";
  try {
    const pulse = /** @type {Pulse} */ (await request("pulse"));
    showPulse(pulse);
    await view.update(pulse);
    if (pulse.log.error) problem = `Some calls may be missing: ${pulse.log.error}`;
  } catch (error) {
    if (!(error instanceof Refusal && error.status === 401)) problem = messageOf(error);
    else if (!due) lock();
  }
  setText(byID("banner"), problem);
  beating = false;
  timer = setTimeout(beat, due ? 0 : document.hidden ? 5000 : 1000);
}

const themes = ["system", "light", "dark"];

/** @param {number} step */
function turnTheme(step) {
  const theme = themes[(Math.max(0, themes.indexOf(localStorage.getItem("theme") ?? "")) + step) % themes.length];
  localStorage.setItem("theme", theme);
  document.documentElement.dataset.theme = theme;
  setText(byID("theme"), `Theme: ${theme}`);
}

byID("theme").addEventListener("click", () => turnTheme(1));
byID("skip").addEventListener("click", () => byID("main").focus());
addEventListener("hashchange", () => {
  route();
  setText(byID("toast"), "");
  byID("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("refresh", beat);
addEventListener("visibilitychange", beat);
addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (search && event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    search.focus();
  }
});
turnTheme(0);
route();
