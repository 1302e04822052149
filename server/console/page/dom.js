// The only way that data reaches the page: as text nodes, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

const unseen = /\r(?!\n)|(?![\t\n\r])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/**
 * Spells out characters that are invisible or reorder text, so that what is read is what would run.
 * @param {string} text
 */
export function reveal(text) {
  return text.replace(unseen, (c) => `⟨U+${c.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? reveal(child) : child);
  }
  return element;
}

/**
 * Makes an element. An attribute that is a function listens for the event of its name.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byID(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Leaves unchanged text alone, which keeps a selection and spares a screen reader.
 * @param {Element} element @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== reveal(text)) element.textContent = reveal(text);
}

/** @type {WeakMap<Element, Node>} */
const drawn = new WeakMap();

/**
 * Replaces an element's children if they differ from last time. Focus, and the state of a
 * disclosure, pass to the new element with the same data-key.
 * @param {Element} parent @param {Child[]} children
 */
export function draw(parent, ...children) {
  const next = h("div", {}, ...children);
  if (drawn.get(parent)?.isEqualNode(next)) return;
  drawn.set(parent, next.cloneNode(true));
  const focus = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  const open = [...parent.querySelectorAll("details[open] > summary")].map((e) => e.getAttribute("data-key"));
  parent.replaceChildren(...next.childNodes);
  for (const element of parent.querySelectorAll("[data-key]")) {
    const key = element.getAttribute("data-key");
    if (open.includes(key)) element.parentElement?.setAttribute("open", "");
    if (key === focus && element instanceof HTMLElement) element.focus({ preventScroll: true });
  }
}
