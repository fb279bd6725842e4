// Why the policy decided as it did: for a whole call, and for each command of its shell line.

import { h } from "./dom.js";
import { counted, inline } from "./text.js";

export const MOST_PARTS = 8;

/** The commands that brought about the line's decision, unless that was to allow. */
export function causes({ parts }) {
  const denied = parts.filter((part) => part.decision === "deny");
  return denied.length ? denied : parts.filter((part) => part.decision === "ask");
}

export const badge = (word) => h(`span.badge.${word}`, {}, word);

export function cause({ rule, reason }) {
  const source = rule ? h("span", {}, "Rule ", h("code", {}, inline(rule))) : !reason && "No rule matches";
  return h("span.cause", {}, source, rule && reason && ": ", reason && inline(reason, 1000));
}

export function partsTable(parts, most = MOST_PARTS) {
  if (!parts.length) return null;
  const rows = parts.slice(0, most).map((part) => {
    const command = part.text
      ? h("code", {}, inline(part.text, 160))
      : h("span.faint", {}, "The call itself");
    return h("li", {}, badge(part.decision), command, cause(part));
  });
  const left =
    parts.length > most && h("li.faint", {}, `and ${counted(parts.length - most, "more command")}`);
  return h("ul.parts", { "aria-label": "Commands" }, rows, left);
}
