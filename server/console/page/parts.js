// Pieces that several views use.

/** @import { Child } from "./dom.js" */
import { messageOf, post } from "./api.js";
import { byID, h, setText } from "./dom.js";

/** @param {string} title @param {string} about @param {Child[]} tools */
export function heading(title, about, ...tools) {
  return h("header", { class: "row spread" },
    h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, about)),
    h("div", { class: "row" }, ...tools));
}

/** @param {string} title @param {Child[]} children */
export function card(title, ...children) {
  return h("section", { class: "card stack" }, h("h2", {}, title), ...children);
}

/** @param {string} title @param {string} advice @param {Child} [next] */
export function empty(title, advice, next) {
  return h("div", { class: "card empty" }, h("h2", {}, title), h("p", {}, advice), next);
}

/** @param {number} records */
export function loading(records) {
  return empty("Reading the audit log", `${records.toLocaleString("en")} records so far. Approvals and sandboxes work in the meantime.`);
}

const tones = new Map(Object.entries({
  ok: "good", allow: "good", started: "info", running: "info", waiting: "warn", ask: "warn", failed: "warn", timeout: "warn",
  limit: "warn", unavailable: "warn", killed: "bad", denied: "bad", deny: "bad", invalid: "bad",
}));

/** @param {string} word A status or an effect. */
export function badge(word) {
  return h("span", { class: `badge ${tones.get(word) ?? ""}` }, word);
}

/** Names and values, less those without a value. @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return known.length > 0 && h("dl", { class: "facts" }, ...known.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

/** @param {[string, string][]} pairs */
export function tiles(pairs) {
  return h("div", { class: "tiles" }, ...pairs.map(([name, value]) =>
    h("div", { class: "card" }, h("span", { class: "muted" }, name), h("strong", {}, value))));
}

/** @param {string[]} columns A name that starts with # is of a column of numbers. @param {HTMLElement[]} rows */
export function table(columns, rows) {
  const heads = columns.map((name) => h("th", { scope: "col", class: name.startsWith("#") && "number" }, name.replace("#", "")));
  return h("div", { class: "card flush" }, h("table", {}, h("thead", {}, h("tr", {}, ...heads)), h("tbody", {}, ...rows)));
}

/** @param {string} label @param {Child[]} children */
export function disclosure(label, ...children) {
  return h("details", {}, h("summary", { "data-key": label }, label), ...children);
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", {}, h("span", {}, label), control);
}

let toastTimer = 0;

/** @param {string} text @param {string} [tone] */
export function toast(text, tone = "") {
  const element = byID("toast");
  element.className = tone;
  setText(element, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => setText(element, ""), tone ? 15e3 : 5e3);
}

/**
 * Asks before an act, does it, and says how it went. Cancel has the focus.
 * @param {{question: string, consequence: string, verb: string, act: string, target: string, done: string}} o
 * @returns {Promise<boolean>} whether it was done
 */
export async function confirmAct(o) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": "question" }, h("div", { class: "stack" },
    h("h2", { id: "question" }, o.question),
    h("p", { class: "muted" }, o.consequence),
    h("div", { class: "row end" },
      h("button", { autofocus: true, click: () => dialog.close() }, "Cancel"),
      h("button", { class: "danger", click: () => dialog.close("yes") }, o.verb))));
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed));
  dialog.remove();
  if (dialog.returnValue !== "yes") return false;
  try {
    await post(o.act, o.target);
    toast(o.done);
    return true;
  } catch (error) {
    toast(messageOf(error), "bad");
    return false;
  }
}
