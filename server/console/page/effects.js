// What a call touched, keeping what the host saw apart from what the sandbox said.

/** @import { Call, Entry } from "./types.js" */
import { h } from "./dom.js";
import { clock, size } from "./format.js";
import { badge, card, facts } from "./parts.js";

/** One to a line, so a line break within a name is spelled out. @param {string[]} [names] */
const lines = (names) => names?.length ? h("code", {}, names.map((name) => name.replaceAll("\n", "\\n")).join("\n")) : null;

/** @param {Entry["files"]} files */
const fileLines = (files) => lines(files?.map((f) =>
  [f.kind, f.path, f.destination && `→ ${f.destination}`, `(${size(f.size ?? 0)}${f.protected ? ", protected" : ""})`].filter(Boolean).join(" ")));

/** @param {Call} c */
export function effects({ outcome }) {
  if (!outcome) return null;
  const e = outcome.reported?.effects ?? {};
  const seen = facts([["Reached", lines(outcome.hosts)], ["Refused", lines(outcome.refused)], ["Files", fileLines(outcome.files)]]);
  const reported = facts([
    ["Created", lines(e.created)], ["Changed", lines(e.changed)], ["Deleted", lines(e.deleted)], ["Opened", lines(e.opened)],
    ["Programs", lines(e.programs)], ["Reached", lines(e.hosts)], ["Refused", lines(e.refused)], ["Incomplete", e.incomplete],
  ]);
  return card("Effects",
    seen && h("div", { class: "stack tight" }, h("h3", {}, "Seen by the host"), seen),
    reported && h("div", { class: "stack tight" }, h("h3", {}, "Reported by the sandbox"), reported),
    !seen && !reported && h("p", { class: "muted" }, "No file, program or host was recorded."));
}

/** @param {Call} c */
export function events(c) {
  return (c.events || c.events_cut) && card("Events",
    h("ul", { class: "list" }, ...(c.events ?? []).map(event)),
    c.events_cut && h("p", { class: "muted" }, "Some records of this call are not shown. `glovebox audit show` prints all that the log holds."));
}

/** @param {Entry} r */
function event(r) {
  const net = r.egress;
  const state = r.status ?? r.effect;
  return h("li", { class: "stack tight" },
    h("div", { class: "row" }, h("strong", {}, r.type), state && badge(state), h("span", { class: "muted" }, clock(r.time))),
    facts([
      ["To", net && h("code", {}, `${net.method ?? ""} ${net.host}:${net.port}${net.path ?? ""}`.trim())],
      ["Traffic", net?.sent || net?.received ? `${size(net.sent ?? 0)} sent, ${size(net.received ?? 0)} received` : ""],
      ["Secrets", net?.secrets?.join(", ")],
      ["Files", fileLines(r.files)],
      ["Job", r.job],
      ["Exit code", r.reported?.exit_code?.toString()],
      ["Rule", r.rule && h("code", {}, r.rule)],
      ["Reason", r.reason],
      ["Flags", r.flags?.join(", ")],
      ["Approval", r.approvals?.map((a) => a.by ?? a.id).join(", ")],
    ]));
}
