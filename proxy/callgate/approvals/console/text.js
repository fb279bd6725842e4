// Text that a model or a caller chose, made safe to read: nothing in it hides, reorders or pads.

import { h } from "./dom.js";

// Controls, format characters, every blank but the space, and the few symbols that are drawn as nothing.
const BLANK_SYMBOLS = String.raw`\u2800\ufffc\u{13441}\u{13442}\u{16fe4}\u{1d159}`;
const HIDDEN = String.raw`(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}${BLANK_SYMBOLS}]`;
// An accent on a blank or on punctuation disguises it, and a pile of accents covers other lines.
const STRAY_MARK = String.raw`\p{M}(?<=[^\p{L}\p{M}]\p{M}|\p{M}{4})`;
const UNSAFE = `(?:${HIDDEN}|${STRAY_MARK})`;
const MOST_SPACES = 40;
const MOST_TABS = 10;
const MOST_BLANK_LINES = 2;

// Only blanks repeat without a bound, so a piece of a huge text is found without reading the rest.
const PIECE = [
  String.raw`(?<blankLines>\n(?:[ \t]*\n){${MOST_BLANK_LINES + 1}}(?:[ \t\n]*\n)?)`,
  String.raw`(?<newline>\n)`,
  String.raw`(?<padding>[ \t]{${MOST_SPACES + 1}}[ \t]*|(?: *\t){${MOST_TABS + 1}}[ \t]*)`,
  String.raw`(?<tab>\t)`,
  String.raw`(?<escape>(?:(?![\t\n])${UNSAFE}){1,8})`,
  String.raw`(?<plain>(?:[!-~]| (?![ \t])){1,500}| +)`,
  String.raw`(?<foreign>(?:(?![ -~]|${UNSAFE})[^]){1,500})`,
].join("|");
const PIECES = new RegExp(PIECE, "gu");
const UNSAFE_IN_JSON = new RegExp(UNSAFE, "gu");

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function countOf(character, text) {
  let count = 0;
  for (let at = text.indexOf(character); at >= 0; at = text.indexOf(character, at + 1)) count++;
  return count;
}

/** The text as `{kind, text}` pieces, whose kinds are the groups of `PIECE`. */
export function* pieces(text) {
  for (const { groups } of text.matchAll(PIECES)) {
    const kind = Object.keys(groups).find((name) => groups[name] !== undefined);
    yield { kind, text: groups[kind] };
  }
}

/** What is shown in a piece's place, or null for one that is shown as it is. */
export function standIn({ kind, text }) {
  if (kind === "plain" || kind === "foreign") return null;
  if (kind === "blankLines") return counted(countOf("\n", text) - 1, "blank line");
  if (kind === "padding") return counted(text.length, text.includes("\t") ? "blank" : "space");
  return Array.from(text, escapeOf).join("");
}

export const chip = (label) => h("span.chip", {}, label);

/** Nodes for one line of at most about `limit` characters. */
export function inline(text, limit = 200) {
  const nodes = shown(text, limit).map(({ label, text }) => (label ? chip(label) : text));
  return h("bdi", {}, nodes);
}

/** The same as a string, for a notification. Brackets stand for the chips. */
export function plain(text, limit = 200) {
  return shown(text, limit)
    .map(({ label, text }) => (label ? `⟦${label}⟧` : text))
    .join("");
}

/** A JSON token with the same value, and nothing in it that a text box would hide. */
export function visibleJson(token) {
  return token
    .replace(UNSAFE_IN_JSON, (found) => found.split("").map(unitEscape).join(""))
    .replaceAll(" ".repeat(MOST_SPACES + 1), `${" ".repeat(MOST_SPACES)}\\u0020`);
}

function shown(text, limit) {
  const parts = [];
  let read = 0;
  let room = limit;
  for (const piece of pieces(text)) {
    if (room <= 0) break;
    const label = standIn(piece);
    const kept = label ? piece.text : Array.from(piece.text).slice(0, room).join("");
    parts.push({ label, text: kept });
    read += kept.length;
    room -= (label ?? kept).length;
  }
  if (read < text.length) parts.push({ label: `… ${counted(text.length - read, "more character")}` });
  return parts;
}

function escapeOf(character) {
  const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[character];
  if (named) return named;
  return character.length === 1 ? unitEscape(character) : `\\u{${character.codePointAt(0).toString(16)}}`;
}

const unitEscape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
