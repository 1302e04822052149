// The sandboxes that servers say are alive.

/** @import { Sandbox, View } from "./types.js" */
import { draw, h } from "./dom.js";
import { count, distance, duration, size } from "./format.js";
import { confirmAct, empty, heading, table } from "./parts.js";

/** @returns {View} */
export function sandboxes() {
  const body = h("div");
  return {
    node: h("div", { class: "stack" }, heading("Sandboxes", "What is running now, and what it has used."), body),
    update({ sandboxes: live }) {
      draw(body, live.length
        ? table(["Sandbox", "Subject", "Back end", "Age", "Idle", "#Calls", "#CPU", "#Memory", "#Action"], live.map(row))
        : empty("No sandbox is running", "One starts with an agent's first call, and ends when it is reset or left idle, or when its server exits."));
    },
  };
}

/** @param {Sandbox} s */
function row(s) {
  const stop = () => confirmAct({
    question: `Stop the sandbox “${s.name}” of ${s.subject}?`,
    consequence: "Its programs are killed, and its variables and files outside mounts are lost. The agent can start another unless you revoke its token.",
    verb: "Stop", act: "stop", target: s.id, done: "Its server was asked to stop it.",
  });
  return h("tr", {},
    h("td", {}, h("strong", {}, s.name), h("p", { class: "muted" }, [s.id.slice(0, 12), ...(s.labels ?? [])].join(" · "))),
    h("td", {}, h("a", { href: `#/calls?${new URLSearchParams({ subject: s.subject })}`, "data-key": `calls ${s.id}` }, s.subject)),
    h("td", {}, s.backend),
    h("td", { class: "muted" }, distance(s.started)),
    h("td", { class: "muted" }, distance(s.last_used)),
    h("td", { class: "number" }, count(s.calls)),
    h("td", { class: "number" }, duration(s.cpu_millis)),
    h("td", { class: "number" }, s.memory_bytes ? size(s.memory_bytes) : "–"),
    h("td", { class: "number" }, s.stop
      ? h("span", { class: "badge warn" }, "stopping")
      : h("button", { class: "danger", "data-key": `stop ${s.id}`, "aria-label": `Stop ${s.name} of ${s.subject}`, click: stop }, "Stop")));
}
