// Revoking tokens, and lifting suspensions.

/** @import { View } from "./types.js" */
import { draw, h } from "./dom.js";
import { card, confirmAct, field, heading } from "./parts.js";

/** @param {string} target A token or its id. */
export function revokeToken(target) {
  return confirmAct({
    question: "Revoke this token?",
    consequence: "It stops working on every server, and so does each token narrowed from it. This can't be undone.",
    verb: "Revoke", act: "revoke", target, done: "The token is revoked.",
  });
}

/** @param {string} target */
function revokeSubject(target) {
  return confirmAct({
    question: "Revoke all of this subject's tokens?",
    consequence: `Every token issued to “${target}” up to now stops working. This can't be undone.`,
    verb: "Revoke all", act: "revoke-subject", target, done: "The subject's tokens are revoked.",
  });
}

/** @param {string} target */
function suspension(target) {
  const lift = () => confirmAct({
    question: `Lift the suspension of ${target}?`,
    consequence: "Its tokens work again, and its violations are no longer counted.",
    verb: "Lift", act: "lift", target, done: "The suspension is lifted.",
  });
  return h("li", { class: "row spread" },
    h("a", { href: `#/calls?${new URLSearchParams({ subject: target })}`, "data-key": `calls ${target}` }, target),
    h("button", { "data-key": `lift ${target}`, "aria-label": `Lift the suspension of ${target}`, click: lift }, "Lift"));
}

/** @param {string} id @param {string} label @param {string} verb @param {(target: string) => Promise<boolean>} act */
function form(id, label, verb, act) {
  const input = h("input", { id, required: true, autocomplete: "off", spellcheck: "false" });
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (await act(input.value.trim())) input.value = "";
  }
  return h("form", { class: "row", submit }, field(label, input), h("button", { class: "danger" }, verb));
}

/** @returns {View} */
export function tokens() {
  const list = h("div");
  return {
    node: h("div", { class: "stack" },
      heading("Tokens", "Take access away. Every server follows within a second."),
      h("div", { class: "columns even" },
        card("Revoke a token",
          h("p", { class: "muted" }, "Ends it and all tokens narrowed from it. Each call's page shows the id of the token that made it."),
          form("token", "Token or token id", "Revoke", revokeToken)),
        card("Revoke a subject",
          h("p", { class: "muted" }, "Ends every token issued to the subject up to now. Tokens that are issued to it later will work."),
          form("subject", "Subject", "Revoke all", revokeSubject))),
      card("Suspended subjects", list)),
    update({ suspended }) {
      draw(list, suspended.length
        ? h("ul", { class: "list" }, ...suspended.map(suspension))
        : h("p", { class: "muted" }, "None. A subject that is suspended for repeated violations is listed here until you lift that."));
    },
  };
}
