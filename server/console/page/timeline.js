// The list of calls, newest first. Its filters live in the address, so Back and reload keep them.

/** @import { Row, Timeline, View } from "./types.js" */
import { refresh, request } from "./api.js";
import { draw, h, setText } from "./dom.js";
import { clock, duration, periods, plural } from "./format.js";
import { badge, empty, field, heading, loading, table } from "./parts.js";

const statuses = [
  ["", "Any status"], ["refused", "All refusals"], ["errors", "All failures"],
  ..."ok running started waiting failed timeout limit killed unavailable denied invalid".split(" ").map((s) => [s, s]),
];

/** @param {URLSearchParams} query @returns {View} */
export function timeline(query) {
  let paused = false;
  let shown = { query: "?", state: "" };
  const results = h("div", { class: "stack timeline", keydown: moveFocus });
  const lists = { subject: h("datalist", { id: "subjects" }), tool: h("datalist", { id: "tools" }) };
  const pause = h("button", { click: togglePause }, "Pause");

  function togglePause() {
    paused = !paused;
    setText(pause, paused ? "Resume" : "Pause");
    refresh();
  }

  /** @param {Event} event */
  function filter(event) {
    const { name, value } = /** @type {HTMLInputElement} */ (event.target);
    if (value.trim()) query.set(name, value.trim());
    else query.delete(name);
    query.delete("before");
    history.replaceState(null, "", `#/calls?${query}`);
    refresh();
  }

  /** @param {string} name @param {string} placeholder */
  const input = (name, placeholder) => h("input", {
    id: name, name, placeholder, type: "search", list: name in lists && `${name}s`, autocomplete: "off", value: query.get(name) ?? "",
  });
  /** @param {string} name @param {string[][]} options */
  const select = (name, options) => h("select", { id: name, name },
    ...options.map(([value, label]) => h("option", { value, selected: value === query.get(name) }, label)));

  return {
    node: h("div", { class: "stack" },
      heading("Calls", "What agents asked for, on every server that shares this home.", pause),
      h("div", { class: "filters", role: "search", input: filter },
        field("Search", input("search", "Arguments, rule, reason or call id")),
        field("Subject", input("subject", "Any subject")),
        field("Tool", input("tool", "Any tool")),
        field("Status", select("status", statuses)),
        field("Period", select("period", [["", "Any time"], ...periods]))),
      lists.subject, lists.tool, results),

    async update({ log }) {
      if (!log.loaded) return draw(results, loading(log.records));
      // The minute is part of it because calls leave a period even when none arrive.
      const wanted = { query: String(query), state: `${log.records} ${new Date().getMinutes()}` };
      if (wanted.query === shown.query && (paused || wanted.state === shown.state)) return;
      const page = /** @type {Timeline} */ (await request(`calls?${wanted.query}`));
      shown = wanted;
      draw(lists.subject, ...(page.subjects ?? []).map((value) => h("option", { value })));
      draw(lists.tool, ...(page.tools ?? []).map((value) => h("option", { value })));
      draw(results,
        page.rows.length ? table(["Time", "Status", "Tool", "Request", "Subject", "#Took"], page.rows.map(row)) : nothing(page, query),
        page.matching > 0 && pager(page, query));
    },
  };
}

/** @param {Row} r */
function row(r) {
  const link = h("a", { href: `#/call?${new URLSearchParams({ id: r.id })}`, "data-key": r.id }, r.tool || "(no tool)");
  const open = () => getSelection()?.isCollapsed && location.assign(link.href);
  return h("tr", { click: open },
    h("td", { class: "muted" }, h("time", { datetime: r.time }, clock(r.time))),
    h("td", {}, badge(r.status)),
    h("td", {}, link),
    h("td", {}, h("code", {}, r.summary), r.reason && h("p", { class: "muted" }, r.reason)),
    h("td", {}, r.subject),
    h("td", { class: "number muted" }, r.duration_ms ? duration(r.duration_ms) : ""));
}

/** @param {Timeline} page @param {URLSearchParams} query */
function nothing(page, query) {
  if (page.older) return empty("Nothing in this stretch", "A search reads 5,000 calls at a time. Go on to older ones, or narrow it with the other filters.");
  if (query.size) return empty("No call matches", "Subject and tool must match exactly.", h("a", { href: "#/calls", "data-key": "clear" }, "Clear the filters"));
  return empty("No calls yet", "Each call shows up here as it happens. Connect a client, or try one from a terminal:",
    h("pre", {}, "glovebox run 'print(6 * 7)'"));
}

/** @param {Timeline} page @param {URLSearchParams} query */
function pager(page, query) {
  /** @param {string} label @param {string} [before] */
  const link = (label, before) => {
    const next = new URLSearchParams(query);
    if (before) next.set("before", before);
    else next.delete("before");
    return h("a", { class: "button", href: `#/calls?${next}`, "data-key": label }, label);
  };
  const total = query.has("search") ? `${page.rows.length} found` : `${page.rows.length} of ${plural(page.matching, query.has("before") ? "older call" : "call")}`;
  return h("div", { class: "row spread" },
    h("span", { class: "muted" }, total),
    h("div", { class: "row" }, query.has("before") && link("Newest"), page.older && link("Older", page.older)));
}

/** Up and down move between rows. @param {Event} event */
function moveFocus(event) {
  const { key, target } = /** @type {KeyboardEvent} */ (event);
  const current = /** @type {Element} */ (target).closest("tr");
  const next = key === "ArrowDown" ? current?.nextElementSibling : key === "ArrowUp" ? current?.previousElementSibling : null;
  if (next) {
    event.preventDefault();
    next.querySelector("a")?.focus();
  }
}
