// Elements are made here and nowhere else. A string child is always a text node, never markup.

/** `h("a.row", {href, onclick}, ...children)`. An attribute or a child that is null or false is left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const byId = (id) => document.getElementById(id);

/** A button whose shortcut is drawn on it, but is no part of its name. */
export function keyedButton(selector, name, key, onclick) {
  const hint = h("kbd.with-keyboard", { "aria-hidden": "true" }, key);
  return h(selector, { type: "button", "aria-keyshortcuts": key, onclick }, h("span", {}, name), hint);
}

/** Writing the same text again would cost a layout, and make a screen reader repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}
