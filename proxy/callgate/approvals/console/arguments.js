// Every argument of a call. Each is paged on its own, so that a huge one can't crowd out the next.

import { codeBlock, PAGE_ROOM, paged } from "./code.js";
import { h } from "./dom.js";
import { stringOf } from "./json.js";
import { counted, countOf, inline } from "./text.js";
import { causes } from "./verdict.js";

const VALUES_IN_A_PAGE = 40;
const LEAST_ROOM = 200;
const SHORT_VALUE = 60;
const SHORT_LIST = 200;

/** `tree` is the arguments, from `readTree`. `verdict` has the shell `line` and its `parts`. */
export function argumentsView(tree, verdict) {
  const marks = causes(verdict);
  const lineNode = tree.children.find((node) => stringOf(node) === verdict.line);
  let room = 2 * PAGE_ROOM;

  function value(path, text, { isString, marks }) {
    const share = Math.max(LEAST_ROOM, Math.min(room, PAGE_ROOM));
    room -= Math.min(text.length, share);
    const lines = countOf("\n", text) + 1;
    const size = lines > 1 && h("span.size", {}, counted(lines, "line"));
    const name = h("div.name", {}, inline(path, 500), size);
    const view = h("div.value", {}, name, codeBlock(text, { marks, room: share }));
    view.classList.toggle("literal", !isString);
    view.classList.toggle("short", lines === 1 && text.length <= SHORT_VALUE && text !== verdict.line);
    return view;
  }

  function leafView([path, node]) {
    const string = stringOf(node);
    const options = { isString: string !== undefined, marks: node === lineNode ? marks : [] };
    return value(path, string ?? node.source, options);
  }

  const argumentView = (node) => pagedList(leaves(node, nameOf(node.key)), leafView, "Further values");
  return h(
    "div.arguments",
    {},
    // A list of words or of lines was joined before it was judged, and the marks point into that.
    verdict.line && !lineNode && value("Shell line, as judged", verdict.line, { isString: true, marks }),
    pagedList(tree.children.values(), argumentView, "Further arguments"),
    !tree.children.length && h("p.faint", {}, "No arguments."),
  );
}

function pagedList(items, view, leftLabel) {
  const list = h("div.values");
  let next = items.next();

  function drawPage() {
    for (let drawn = 0; drawn < VALUES_IN_A_PAGE && !next.done; drawn++, next = items.next()) {
      list.append(view(next.value));
    }
    return next.done ? null : leftLabel;
  }

  return paged(h("div.paged", {}, list), drawPage(), drawPage);
}

/** `[path, node]` for each value inside, so that a string is laid out as lines at any depth. */
function* leaves(node, path) {
  if (!node.children?.length || isShortList(node)) return yield [path, node];
  for (const [index, child] of node.children.entries()) {
    yield* leaves(child, child.key === undefined ? `${path}[${index}]` : `${path}.${nameOf(child.key)}`);
  }
}

function isShortList({ source, children }) {
  const isFlat = () => children.every((child) => !child.children) && !source.includes("\\");
  return source[0] === "[" && source.length <= SHORT_LIST && isFlat();
}

/** Quoted unless it is one word, so that a key can't pass for a path or for one of our labels. */
const nameOf = (key) => (/^[\w-]+$/.test(key) ? key : `"${key.replace(/["\\]/g, "\\$&")}"`);
