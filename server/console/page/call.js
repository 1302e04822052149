// One call: what was asked, who decided, and what came of it.

/** @import { Call, Entry, View } from "./types.js" */
import { Refusal, messageOf, request } from "./api.js";
import { draw, h } from "./dom.js";
import { effects, events } from "./effects.js";
import { clock, duration, size } from "./format.js";
import { badge, card, disclosure, empty, facts, heading, loading } from "./parts.js";
import { revokeToken } from "./tokens.js";

const blocks = ["code", "command", "content", "old_text", "new_text", "stdin", "body"];

/** @param {URLSearchParams} query @returns {View} */
export function call(query) {
  const id = query.get("id") || "none";
  const body = h("div", { class: "stack" });
  let seen = -1;
  let retries = 0;
  return {
    node: h("div", { class: "stack" }, h("p", {}, h("a", { href: "#/calls" }, "← All calls")), body),
    async update({ log }) {
      if (!log.loaded) return draw(body, loading(log.records));
      if (log.records === seen) return;
      try {
        const c = /** @type {Call} */ (await request(`calls/${encodeURIComponent(id)}`));
        // Output reaches the store a moment after the outcome reaches the log.
        if (!c.outcome || c.output !== undefined || ++retries > 2) seen = log.records;
        draw(body, ...page(id, c));
      } catch (error) {
        if (!(error instanceof Refusal && error.status === 404)) throw error;
        seen = log.records;
        draw(body, empty("No such call", messageOf(error)));
      }
    },
  };
}

/** @param {string} id @param {Call} c */
function page(id, c) {
  const d = c.decision;
  return [
    heading(d.tool || "(no tool)", `${d.caller?.subject ?? "Unknown caller"} · ${clock(d.time)} · ${id}`, badge(c.status)),
    h("div", { class: "columns" },
      h("div", { class: "stack" }, card("Request", ...args(d)), d.effect === "allow" && output(c), effects(c), events(c)),
      h("div", { class: "stack" }, decision(c), c.outcome && result(c.outcome), caller(d), sandbox(c))),
  ];
}

/** @param {string} label @param {string} text */
function block(label, text) {
  return h("pre", { class: "scroll", tabindex: 0, role: "region", "aria-label": label, "data-key": label }, text);
}

/** @param {Entry} d */
function args(d) {
  const given = Object.entries(d.args && typeof d.args === "object" ? d.args : d.args === undefined ? {} : { arguments: d.args })
    .filter(([, value]) => value !== "" && value !== false && value !== null);
  const long = given.filter(([name, value]) => blocks.includes(name) && typeof value === "string");
  const short = given.filter((pair) => !long.includes(pair));
  return [
    ...long.map(([name, text]) => h("div", { class: "stack tight" }, h("h3", {}, name), block(name, text))),
    facts(short.map(([name, value]) => [name, h("code", {}, typeof value === "string" ? value : JSON.stringify(value))])),
    (d.args_masked || !given.length) && h("p", { class: "muted" }, d.args_masked ? "The log holds these arguments masked, cut or not at all." : "No arguments."),
  ];
}

/** @param {Call} c */
function output(c) {
  const absent = !c.outcome ? "No outcome yet. The call is still running, or its server was killed."
    : c.output === undefined ? "No output is stored. It has expired, or this server keeps none." : "The call printed nothing.";
  return card("Output", c.output ? block("Output", c.output) : h("p", { class: "muted" }, absent));
}

/** @param {Call} c */
function decision({ decision: d, outcome, policy }) {
  const approvals = [...(d.approvals ?? []), ...(outcome?.approvals ?? [])].map((a) => a.by ? `${a.by} (${a.id})` : a.id);
  return card("Decision",
    facts([
      ["Effect", badge(d.effect ?? "deny")],
      ["Rule", d.rule && h("code", {}, d.rule)],
      ["Reason", d.reason],
      ["Approval", [...new Set(approvals)].join("\n")],
      ["Record", h("code", {}, `${d.seq} of ${d.chain}`)],
    ]),
    policy?.text && disclosure("The policy at the time", policyText(policy.text, d.rule)));
}

/** Marks the line that names the deciding rule. @param {string} text @param {string} [rule] */
function policyText(text, rule) {
  const lines = text.split(/(?<=\n)/);
  const at = rule ? lines.findIndex((line) => /\bname:\s*["']?([^\s"',}]+)/.exec(line)?.[1] === rule) : -1;
  if (at < 0) return h("pre", {}, text);
  return h("pre", {}, lines.slice(0, at).join(""), h("span", { class: "warn" }, lines[at]), lines.slice(at + 1).join(""));
}

/** @param {Entry} o */
function result(o) {
  const used = o.reported?.resources;
  return card("Result", facts([
    ["Status", badge(o.status ?? "unknown")],
    ["Reason", o.reason],
    ["Exit code", o.reported?.exit_code?.toString()],
    ["Limit", o.reported?.limit],
    ["Took", duration(o.duration_ms ?? 0)],
    ["CPU", used?.cpu_ms ? duration(used.cpu_ms) : ""],
    ["Memory", used?.memory_bytes ? size(used.memory_bytes) : ""],
    ["Job", o.job],
    ["Flags", o.flags?.join(", ")],
  ]));
}

/** @param {Entry} d */
function caller({ caller: who, transport }) {
  if (!who) return null;
  const link = who.links?.at(-1);
  return card("Caller",
    facts([
      ["Subject", who.subject && h("a", { href: `#/calls?${new URLSearchParams({ subject: who.subject })}`, "data-key": "subject" }, who.subject)],
      ["Issuer", who.issuer],
      ["Holders", who.holders?.map((name) => name || "(unnamed)").join(" → ")],
      ["Transport", transport],
      ["Token id", link && h("code", {}, link)],
    ]),
    who.grant !== undefined && disclosure("What the token grants", h("pre", {}, JSON.stringify(who.grant, null, 2))),
    link && h("p", {}, h("button", { class: "danger", "data-key": "revoke", click: () => revokeToken(link) }, "Revoke this token")));
}

/** @param {Call} c */
function sandbox(c) {
  const s = { ...c.decision.sandbox, ...c.outcome?.sandbox };
  const known = facts([
    ["Name", s.name],
    ["Back end", s.backend],
    ["Image", s.image],
    ["Mounts", Object.entries(s.mounts ?? {}).map(([name, mode]) => `${name} (${mode})`).join("\n")],
    ["Labels", s.labels?.join(", ")],
  ]);
  return known && card("Sandbox", known);
}
