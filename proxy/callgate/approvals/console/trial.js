// Asks the live policy what it would do with a call.

import { codeBlock } from "./code.js";
import { h } from "./dom.js";
import { bodyWith } from "./json.js";
import { inline } from "./text.js";
import { badge, cause, causes, partsTable } from "./verdict.js";

const MOST_PARTS = 100;

export function setUpTrial(root, connection) {
  const form = root.querySelector("form");
  const result = root.querySelector(".result");
  let latest = null;

  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    latest = event;
    const view = await tryCall(connection.api, new FormData(form)).then(verdictView, problemView);
    if (latest === event) result.replaceChildren(view);
  };
}

async function tryCall(api, form) {
  const field = (name) => form.get(name).trim() || undefined;
  const fields = { tool_name: field("tool_name") ?? "", caller: field("caller"), backend: field("backend") };
  return api.trial(bodyWith(fields, field("arguments") ?? "{}"));
}

function verdictView(verdict) {
  return h(
    "div.verdict",
    {},
    h("p", {}, badge(verdict.decision), " ", cause(verdict)),
    verdict.line && codeBlock(verdict.line, { marks: causes(verdict) }),
    verdict.parts.length > 1 && partsTable(verdict.parts, MOST_PARTS),
  );
}

const problemView = (error) => h("p.problem", {}, inline(error.message, 1000));
