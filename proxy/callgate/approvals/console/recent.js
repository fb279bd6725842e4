// How the last holds ended.

import { roughly } from "./clock.js";
import { h, setText } from "./dom.js";
import { inline } from "./text.js";
import { badge } from "./verdict.js";

export class RecentView {
  #list;
  #clock;
  #drawn = null;
  #ages = [];

  constructor(root, clock) {
    this.#list = root.querySelector("ol");
    this.#clock = clock;
  }

  draw(recent) {
    if (recent !== this.#drawn) {
      this.#drawn = recent;
      this.#ages = recent.map(() => h("span.time"));
      const rows = recent.map((ending, index) => row(ending, this.#ages[index]));
      this.#list.replaceChildren(
        ...(rows.length ? rows : [h("li.faint", {}, "Nothing has been decided yet.")]),
      );
    }
    this.#ages.forEach((age, index) =>
      setText(age, `${roughly(this.#clock.now() - recent[index].ended_at)} ago`),
    );
  }
}

export function howItEnded({ ending, edited, answered_by: name, answered_as: role, answer_reason: reason }) {
  const why = reason ? [": ", inline(reason, 600)] : ["."];
  if (ending === "withdrawn")
    return h("span", {}, "Withdrawn: its client left, or an earlier call was refused.");
  if (ending === "expired") return h("span", {}, reason ? "Expired" : "Expired with no answer", why);
  const verb = ending === "denied" ? "Denied" : edited ? "Edited and allowed" : "Allowed";
  const title = role === "caller" ? " the caller" : "";
  return h("span", {}, `${verb} by${title}`, name && [" ", inline(name)], why);
}

function row(ending, age) {
  const context = [ending.caller, ending.model, ending.rule].filter(Boolean).join(" · ");
  return h(
    "li",
    {},
    badge(ending.ending),
    h("span.what", {}, h("span.tool", {}, inline(ending.tool_name, 100)), h("span.who", {}, inline(context))),
    age,
    h("code", {}, inline(ending.summary, 600)),
    h("p", {}, howItEnded(ending)),
  );
}
