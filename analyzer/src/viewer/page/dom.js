// Builds elements. Strings always become text, so nothing in a trace can become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} properties A string is the element's class.
 * @param {Child[]} children
 */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, typeof properties === "string" ? { className: properties } : properties);
  fill(made, ...children);
  return made;
}

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((child) => child instanceof Node || typeof child === "string"));
}

/**
 * @param {string} label
 * @param {string} title
 * @param {() => void} onclick
 */
export function button(label, title, onclick) {
  return element("button", { type: "button", title, onclick }, label);
}

/**
 * Shows a button as on or off.
 * @param {HTMLElement} toggle
 * @param {boolean} isOn
 */
export function setPressed(toggle, isOn) {
  toggle.ariaPressed = String(isOn);
  return toggle;
}

/**
 * @param {string} placeholder
 * @param {(text: string) => void} onType
 */
export function searchBox(placeholder, onType) {
  const box = element("input", { type: "search", placeholder, ariaLabel: placeholder, spellcheck: false });
  box.oninput = () => onType(box.value);
  return box;
}

/**
 * A bar that fills a `share` of its track, from `offset` on.
 * @param {number} share
 * @param {string} colour
 */
export function meter(share, colour, offset = 0) {
  const bar = element("span");
  bar.style.cssText = `left:${offset * 100}%;width:${Math.min(share, 1 - offset) * 100}%;background:${colour}`;
  return element("span", "meter", share > 0 && bar);
}

/**
 * The head of a table. A heading that ends with `#` is that of a column of numbers.
 * @param {string[]} headings
 */
export function tableHead(...headings) {
  const cells = headings.map((text) => element("th", text.endsWith("#") ? "number" : "", text.replace("#", "")));
  return element("thead", {}, element("tr", {}, ...cells));
}
