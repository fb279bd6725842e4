// The box in which a call's arguments are edited, as JSON text.

import { h } from "./dom.js";
import { checkObject, editable, keyText } from "./json.js";
import { counted, countOf, inline } from "./text.js";

// Past this a browser's text box takes seconds over each key.
const MOST_CHARACTERS = 100_000;
const MOST_ROWS = 12;

export class Editor {
  #box;
  /** The arguments that are too large for the box. They are sent back as they are. */
  #kept;

  constructor(tree, onSubmit) {
    const [shown, kept] = splitBySize(tree.children);
    const text = editable({ source: "{}", children: shown });
    const onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat) onSubmit();
    };
    const rows = Math.min(countOf("\n", text) + 2, MOST_ROWS);
    const attributes = { rows, spellcheck: "false", autocapitalize: "off", autocorrect: "off", onkeydown };
    this.#kept = kept;
    this.#box = h("textarea", { "aria-label": "Arguments to send", ...attributes }, text);
    this.element = h("div.editor", {}, hint(), this.#box, kept.length > 0 && keptNote(kept));
  }

  focus() {
    this.#box.focus();
  }

  text() {
    const typed = this.#box.value;
    if (!this.#kept.length) return typed;
    checkObject(typed);
    const members = [
      ...this.#kept.map((node) => keyText(node) + node.source),
      typed.trim().slice(1, -1).trim(),
    ];
    return `{${members.filter(Boolean).join(",")}}`; // Of two with one key, the later counts: the typed one.
  }
}

function splitBySize(nodes) {
  const [shown, kept] = [[], []];
  let room = MOST_CHARACTERS;
  for (const node of nodes) {
    const size = node.key.length + node.source.length;
    (size <= room ? shown : kept).push(node);
    if (size <= room) room -= size;
  }
  return [shown, kept];
}

function hint() {
  const keys = h("span.with-keyboard", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter"), " allows");
  return h("p.hint", {}, h("span", {}, "These arguments replace the model's, and are checked again."), keys);
}

function keptNote(kept) {
  const names = inline(kept.map(({ key }) => key).join(", "));
  return h(
    "p.cut",
    {},
    h("span", {}, `${counted(kept.length, "argument")} too large to edit, and kept: `, names),
  );
}
