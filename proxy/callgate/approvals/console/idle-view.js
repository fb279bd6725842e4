// What the stage shows when it has no call.

import { h, keyedButton } from "./dom.js";
import { gistOf } from "./queue.js";
import { howItEnded } from "./recent.js";
import { inline } from "./text.js";

const idle = (title, ...children) => h("div.idle", { tabindex: -1 }, h("h2", {}, title), ...children);

export function emptyView(state) {
  if (state === "connecting") return idle("Connecting…");
  if (state !== "live")
    return idle("The list can't be read", h("p", {}, "It appears here as soon as it can."));
  return idle(
    "No calls are waiting",
    h("p", {}, "Leave this tab open. A call appears here the moment it is held."),
    h(
      "p",
      {},
      "Expected one? Point your client at callgate, and use a policy that asks, such as ",
      h("code", {}, "--preset ask-code"),
      ".",
    ),
  );
}

/** `approval` and `ending` are each given if they are known. `onNext` is null when no other call waits. */
export function endedView(approval, ending, onNext) {
  const name = approval?.tool_name ?? ending?.tool_name;
  const gist = approval ? gistOf(approval) : ending?.summary;
  return idle(
    "That call is no longer waiting",
    name && h("code.gone", {}, h("strong", {}, inline(name, 60)), " ", inline(gist)),
    h(
      "p",
      { role: "alert" },
      ending ? howItEnded(ending) : "It was answered, it expired, or its client left.",
    ),
    onNext ? keyedButton("button.primary", "Next call", "j", onNext) : h("p", {}, "No calls are waiting."),
  );
}
