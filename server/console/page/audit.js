// Whether the audit log verified, and when.

/** @import { Findings, Verification, View } from "./types.js" */
import { messageOf, post } from "./api.js";
import { draw, h, setText } from "./dom.js";
import { clock, count, plural } from "./format.js";
import { card, heading, tiles, toast } from "./parts.js";

/** @param {Verification} v */
export function verdict(v) {
  if (!v.checked) return { word: "checking", tone: "", title: "Checking the log", text: "This reads every record, so a long log takes a while." };
  if (v.error) return { word: "unchecked", tone: "warn", title: "The log could not be checked", text: v.error };
  if (v.problems.count) {
    const text = "Records were changed, removed or damaged. Keep a copy of the files as they are, and don't rely on the calls shown from them.";
    return { word: "broken", tone: "bad", title: `The log has ${plural(v.problems.count, "problem")}`, text };
  }
  if (!v.records) return { word: "", tone: "", title: "The log was empty", text: "A server starts its chain with its first call." };
  return { word: "verified", tone: "good", title: "The log is intact", text: "Each record follows from the one before it, every signature holds, and no registered chain is missing." };
}

/** @returns {View} */
export function audit() {
  const body = h("div", { class: "stack" });
  const again = h("button", { click: () => post("verify").catch((error) => toast(messageOf(error), "bad")) }, "Verify now");
  return {
    node: h("div", { class: "stack" }, heading("Audit", "Checked every 10 minutes while the console is open.", again), body),
    update({ verification: v }) {
      const { tone, title, text } = verdict(v);
      setText(again, v.running ? "Verifying…" : "Verify now");
      draw(body,
        h("section", { class: `card stack tight verdict ${tone}` }, h("h2", {}, title), h("p", {}, text)),
        v.checked && !v.error && tiles([["Records", count(v.records)], ["Chains", count(v.chains)], ["Pruned records", count(v.pruned)], ["Checked", clock(v.checked)]]),
        findings("Problems", v.problems),
        findings("Warnings", v.warnings));
    },
  };
}

/** @param {string} title @param {Findings} found */
function findings(title, { count: all, first = [] }) {
  return all > 0 && card(title,
    h("ul", { class: "list" }, ...first.map((text) => h("li", {}, h("code", {}, text)))),
    all > first.length && h("p", { class: "muted" }, `${count(all - first.length)} more. \`glovebox audit verify\` lists them all.`));
}
