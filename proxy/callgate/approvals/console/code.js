// A text laid out as code: numbered lines that wrap, drawn a page at a time, with the rest counted.

import { h } from "./dom.js";
import { chip, counted, countOf, pieces, standIn } from "./text.js";

// Room is counted in characters. An element costs the browser about as much as this many.
const ELEMENT_COST = 20;
export const PAGE_ROOM = 40_000;

/** `marks` are the `{start, end}` ranges to highlight, in code points. */
export function codeBlock(text, { marks = [], room = PAGE_ROOM } = {}) {
  const lines = h("div.lines");
  const block = h(text.includes("\n") ? "div.code.numbered" : "div.code", { translate: "no" }, lines);
  const writer = new LineWriter(lines);
  const rest = markedPieces(text, marks);
  let read = 0;

  function drawPage(room) {
    while (room > 0 && read < text.length) {
      const piece = rest.next().value;
      read += piece.text.length;
      room -= writer.write(piece);
    }
    return read < text.length ? counted(text.length - read, "more character") : null;
  }

  if (!text) lines.firstChild.append(chip("empty"));
  return paged(block, drawPage(room), () => drawPage(2 * PAGE_ROOM));
}

/** Ends `parent` with a notice while anything is `left`. `drawMore` says what is left after it, or null. */
export function paged(parent, left, drawMore) {
  if (!left) return parent;
  const label = h("span", {}, `${left} not shown`);
  const notice = h("p.cut", {}, label, h("button", { type: "button", onclick: more }, "Show more"));

  function more() {
    const left = drawMore();
    if (left) label.textContent = `${left} not shown`;
    else notice.remove();
  }

  parent.append(notice);
  return parent;
}

class LineWriter {
  #lines;
  #line;
  #number = 0;

  constructor(lines) {
    this.#lines = lines;
    this.#startLine();
  }

  /** Returns the room that the piece took. */
  write(piece) {
    if (piece.kind === "newline") this.#startLine();
    else if (piece.kind === "blankLines") this.#skipLines(piece);
    else {
      const node = nodeFor(piece);
      this.#put(node, piece.marked);
      return (node.textContent ?? node).length + (piece.kind === "plain" ? 1 : ELEMENT_COST);
    }
    return ELEMENT_COST;
  }

  #startLine() {
    this.#line = h("div.line", { "data-number": ++this.#number });
    this.#lines.append(this.#line);
  }

  #skipLines(piece) {
    this.#lines.append(h("div.line", {}, chip(standIn(piece))));
    this.#number += countOf("\n", piece.text) - 1;
    this.#startLine();
  }

  #put(node, marked) {
    if (marked && this.#line.lastChild?.nodeName !== "MARK") this.#line.append(h("mark"));
    (marked ? this.#line.lastChild : this.#line).append(node);
  }
}

function nodeFor(piece) {
  if (piece.kind === "plain") return piece.text;
  if (piece.kind === "tab") return h("span.tab", {}, piece.text);
  // Underlined, since a Cyrillic letter can pass for a Latin one.
  if (piece.kind === "foreign") return h("span.foreign", { title: "Not ASCII" }, piece.text);
  return chip(standIn(piece));
}

function* markedPieces(text, marks) {
  let unit = 0;
  let point = 0;

  function* upTo(end, marked) {
    const start = unit;
    for (; point < end && unit < text.length; point++) unit += text.codePointAt(unit) > 0xffff ? 2 : 1;
    for (const piece of pieces(text.slice(start, unit))) yield { ...piece, marked };
  }

  for (const { start, end } of marks.toSorted((a, b) => a.start - b.start)) {
    yield* upTo(start, false);
    yield* upTo(end, true);
  }
  yield* pieces(text.slice(unit));
}
