// The list of waiting calls. A row only opens its call: nothing in the list decides, so it is free to move.

import { roughly } from "./clock.js";
import { h, setText } from "./dom.js";
import { linkTo } from "./link.js";
import { gistOf, shareTurn } from "./queue.js";
import { inline } from "./text.js";

export class QueueView {
  #list;
  #clock;
  #onOpen;
  #drawn = null;
  #rows = new Map();
  #current = null;

  constructor(list, clock, onOpen) {
    this.#list = list;
    this.#clock = clock;
    this.#onOpen = onOpen;
  }

  draw(waiting, shownId) {
    if (waiting !== this.#drawn) this.#reconcile(waiting);
    const link = this.#rows.get(shownId)?.link ?? null;
    this.#list.classList.toggle("lone", link !== null && waiting.length === 1);
    if (link === this.#current) return;
    // One stop for the Tab key, however long the list: j and k move within it.
    const hadFocus = this.#list.contains(document.activeElement);
    this.#current?.removeAttribute("aria-current");
    this.#current?.setAttribute("tabindex", -1);
    link?.setAttribute("aria-current", "true");
    link?.setAttribute("tabindex", 0);
    link?.parentElement.scrollIntoView({ block: "nearest" });
    if (hadFocus) link?.focus();
    this.#current = link;
  }

  tick() {
    for (const row of this.#rows.values()) this.#showTime(row);
  }

  /** Rows never change their order, so it is enough to remove the ended and insert the new. */
  #reconcile(waiting) {
    const ids = new Set(waiting.map(({ id }) => id));
    for (const [id, { item }] of this.#rows) {
      if (ids.has(id)) continue;
      item.remove();
      this.#rows.delete(id);
    }
    let previous = null;
    for (const approval of waiting) {
      const row = this.#rows.get(approval.id) ?? this.#insert(approval, previous);
      row.item.classList.toggle("same-turn", previous !== null && shareTurn(approval, previous.approval));
      previous = row;
    }
    this.#drawn = waiting;
  }

  #insert(approval, previous) {
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.#onOpen(approval.id);
    };
    const time = h("span.time");
    const link = h(
      "a.row",
      { href: linkTo(approval.id), tabindex: -1, onclick },
      h("span.tool", {}, inline(approval.tool_name, 60)),
      h("span.who", {}, inline(approval.caller ?? approval.model ?? "", 60)),
      time,
      h("code.gist", {}, inline(gistOf(approval), 100)),
    );
    const row = { item: h("li", {}, link), link, time, approval };
    if (previous) previous.item.after(row.item);
    else this.#list.prepend(row.item);
    this.#rows.set(approval.id, row);
    this.#showTime(row);
    return row;
  }

  #showTime({ time, approval }) {
    setText(time, `${roughly(this.#clock.secondsUntil(approval.expires_at))} left`);
  }
}
