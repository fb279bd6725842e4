// Arguments, read and written without JSON.parse's changes: it rounds numbers and reorders keys.

import { visibleJson } from "./text.js";

/**
 * The server's compact JSON as a tree. Each node has its `source` text. An object or an array also has
 * `children`, and the child of an object has its `key`.
 */
export function readTree(text) {
  const scalar = /[^,\]}]+/y;
  let at = 0;

  function readString() {
    const start = at++;
    while (text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
    return text.slice(start, ++at);
  }

  function readChildren(closer) {
    const children = [];
    while (text[at++] !== closer && text[at] !== closer) {
      const key = closer === "}" ? JSON.parse(readString()) : undefined;
      if (closer === "}") at++;
      children.push(readValue(key));
    }
    if (!children.length) at++;
    return children;
  }

  function readValue(key) {
    const start = at;
    let children;
    if (text[at] === "{" || text[at] === "[") children = readChildren(text[at] === "{" ? "}" : "]");
    else if (text[at] === '"') readString();
    else {
      scalar.lastIndex = at;
      scalar.test(text);
      at = scalar.lastIndex;
    }
    return { key, children, source: text.slice(start, at) };
  }

  return readValue();
}

/** A node's string, or undefined when it is anything else. */
export const stringOf = (node) => (node.source[0] === '"' ? JSON.parse(node.source) : undefined);

/** JSON for a text box: indented, with hidden characters as escapes. */
export function editable({ source, children }, indent = "") {
  if (!children?.length) return visibleJson(source);
  const inner = `${indent}  `;
  const lines = children.map((child) => inner + visibleJson(keyText(child)) + editable(child, inner));
  return `${source[0]}\n${lines.join(",\n")}\n${indent}${source.at(-1)}`;
}

export const keyText = ({ key }) => (key === undefined ? "" : `${JSON.stringify(key)}: `);

/** A request body. The typed arguments go in as text, once they are known to be one whole object. */
export function bodyWith(fields, argumentsText) {
  if (argumentsText === undefined) return JSON.stringify(fields);
  checkObject(argumentsText);
  return `${JSON.stringify(fields).slice(0, -1)},"arguments":${argumentsText}}`;
}

export function checkObject(text) {
  try {
    JSON.parse(text); // Only for its syntax.
  } catch (error) {
    throw new Error(`The arguments aren't valid JSON: ${error.message}`);
  }
  if (!text.trimStart().startsWith("{")) throw new Error("The arguments must be a JSON object, in braces.");
}
