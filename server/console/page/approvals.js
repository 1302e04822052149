// Requests that wait for a person. A card never moves or leaves while the view is open, and its
// buttons come after all of its text, so that a click lands on the request that was read.

/** @import { Approval, View } from "./types.js" */
import { messageOf, post, request } from "./api.js";
import { h, setText } from "./dom.js";
import { distance } from "./format.js";
import { empty, heading, toast } from "./parts.js";

const maxColouredLines = 10000;

/** @returns {View} */
export function approvals() {
  /** @type {Map<string, ReturnType<typeof approvalCard>>} */
  const cards = new Map();
  const none = empty("Nothing is waiting", "When a rule says ask, or an agent requests access to a host or a mount, the request appears here for you to allow or deny.");
  none.hidden = true;
  const node = h("div", { class: "stack" }, heading("Approvals", "Each answer covers one exact request, once."), none);
  return {
    node,
    async update({ pending }) {
      for (const [id, card] of cards) card.update(pending.includes(id));
      if (pending.some((id) => !cards.has(id))) {
        for (const a of /** @type {Approval[]} */ (await request("approvals"))) {
          if (cards.has(a.id)) continue;
          const card = approvalCard(a);
          cards.set(a.id, card);
          card.update(true);
          node.append(card.node);
        }
      }
      none.hidden = cards.size > 0;
    },
  };
}

/** @param {Approval} a */
function approvalCard(a) {
  let answered = false;
  const note = h("span", { class: "muted", tabindex: -1 });
  const buttons = h("div", { class: "row" },
    h("button", { class: "danger", click: () => answer("deny") }, "Deny"),
    h("button", { class: "primary", click: () => answer("allow") }, "Allow"));
  const node = h("article", { class: "card stack approval warn", "data-id": a.id },
    h("div", { class: "stack tight" },
      h("h2", {}, a.summary || a.tool),
      h("p", { class: "muted" }, [a.subject, a.tool, a.rule && `rule ${a.rule}`, a.operator && "only the operator can answer", a.id].filter(Boolean).join(" · "))),
    a.detail && detail(a.detail),
    h("footer", { class: "row spread" }, note, buttons));

  /** @param {string} text @param {string} tone */
  function settle(text, tone) {
    setText(note, text);
    node.className = `card stack approval ${tone}`;
    buttons.remove();
  }

  /** @param {"allow" | "deny"} act */
  async function answer(act) {
    if (answered) return;
    answered = true;
    try {
      await post(act, a.id);
      if (act === "allow") settle("Allowed. If the call has stopped waiting, the agent can repeat it within 10 minutes.", "good");
      else settle("Denied.", "bad");
      note.focus();
    } catch (error) {
      answered = false;
      toast(messageOf(error), "bad");
    }
  }

  return {
    node,
    /** @param {boolean} pending */
    update(pending) {
      if (answered) return;
      if (pending) setText(note, `Expires in ${distance(a.expires)}`);
      else settle("No longer waiting: it expired or was answered elsewhere.", "");
    },
  };
}

/** Shows all of the text, in colour if it is a unified diff. @param {string} text */
function detail(text) {
  const lines = text.split(/(?<=\n)/);
  if (lines.length > maxColouredLines || !/^@@ -\d/m.test(text)) return h("pre", {}, text);
  let [before, after] = [0, 0]; // lines left in this hunk, so that content can't pass for a header
  return h("pre", {}, ...lines.map((line) => {
    const hunk = /^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@/.exec(line);
    let tone = "";
    if (hunk) {
      [before, after, tone] = [Number(hunk[1] ?? 1), Number(hunk[2] ?? 1), "info"];
    } else if (before <= 0 && after <= 0) {
      tone = /^(---|\+\+\+|diff) /.test(line) ? "file" : "";
    } else if (line[0] !== "\\") {
      tone = line[0] === "+" ? "good" : line[0] === "-" ? "bad" : "";
      if (tone !== "good") before--;
      if (tone !== "bad") after--;
    }
    return h("span", { class: tone }, line);
  }));
}
