// One held call: what it would run, why it was held, and who asked.

import { Actions } from "./actions.js";
import { argumentsView } from "./arguments.js";
import { exactly } from "./clock.js";
import { codeBlock } from "./code.js";
import { h, setText } from "./dom.js";
import { readTree } from "./json.js";
import { shareTurn } from "./queue.js";
import { inline } from "./text.js";
import { cause, causes, MOST_PARTS, partsTable } from "./verdict.js";

const URGENT_SECONDS = 30;
const FACTS = { caller: "Caller", user: "User", model: "Model", backend: "Backend", session_id: "Session" };

export class CallView {
  #app;
  #countdown = h("span.countdown", { role: "timer" });
  #turn = h("span.turn");
  #arguments;

  constructor(approval, app, guard) {
    const tree = readTree(approval.arguments_text);
    this.approval = approval;
    this.#app = app;
    this.#arguments = argumentsView(tree, approval);
    this.actions = new Actions(approval, tree, app, guard);
    this.scroller = h(
      "div.scroller",
      { tabindex: 0, role: "region", "aria-labelledby": "tool-name", onscroll: () => this.#warnOfUnseen() },
      facts(approval),
      h("p.why", {}, h("strong", {}, "Held"), whyHeld(approval)),
      this.#arguments,
      commands(approval),
      approval.prompt && section("The user last asked", h("blockquote", {}, codeBlock(approval.prompt))),
    );
    const title = h("h2", { id: "tool-name" }, inline(approval.tool_name, 128));
    const header = h("header", {}, title, this.#turn, this.#countdown);
    this.element = h(
      "article.call",
      { "aria-label": "Held call" },
      header,
      this.scroller,
      this.actions.element,
    );
    const resizes = new ResizeObserver(() =>
      this.element.isConnected ? this.#warnOfUnseen() : resizes.disconnect(),
    );
    resizes.observe(this.scroller);
    resizes.observe(this.#arguments);
  }

  update() {
    const turn = this.#app.queue.waiting.filter((other) => shareTurn(other, this.approval));
    const place = turn.findIndex(({ id }) => id === this.approval.id) + 1;
    setText(this.#turn, place && turn.length > 1 ? `${place} of ${turn.length} in this turn` : "");
    this.actions.update();
    this.tick();
  }

  tick() {
    const seconds = this.#app.clock.secondsUntil(this.approval.expires_at);
    setText(this.#countdown, `Expires in ${exactly(seconds)}`);
    this.#countdown.classList.toggle("urgent", seconds <= URGENT_SECONDS);
  }

  /** Whatever pushes code out of sight, be it comments or sheer length, it is said beside the buttons. */
  #warnOfUnseen() {
    const isBelow =
      this.#arguments.getBoundingClientRect().bottom > this.scroller.getBoundingClientRect().bottom;
    const isCut = this.#arguments.querySelector(".cut") !== null;
    this.actions.warn(isCut ? "Part of this call isn't shown" : isBelow ? "↓ The call goes on below" : "");
  }
}

function whyHeld(approval) {
  if (approval.approver === "caller") return h("span", {}, "The caller asked for confirmation.");
  if (approval.rule || approval.reason) return cause(approval);
  return h("span", {}, "No rule matches, and the policy's default is to ask.");
}

/** All of a short line's commands, and of a long one those that matter. One alone would only repeat. */
function commands(approval) {
  const parts = approval.parts.length > MOST_PARTS ? causes(approval) : approval.parts;
  return approval.parts.length > 1 && parts.length > 0 && section("Command by command", partsTable(parts));
}

const section = (title, content) => h("section", {}, h("h3", {}, title), content);

function facts(approval) {
  const known = Object.entries(FACTS).filter(([key]) => approval[key] || key === "caller");
  const fact = ([key, label]) =>
    h(
      "div",
      {},
      h("dt", {}, label),
      h("dd", {}, approval[key] ? inline(approval[key]) : h("i", {}, "unnamed")),
    );
  return h("dl.facts", {}, known.map(fact));
}
