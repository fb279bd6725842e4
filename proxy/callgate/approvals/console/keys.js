// The keyboard shortcuts. index.html lists them for the user.

const VIEWS = { 1: "waiting", 2: "recent", 3: "trial" };
const MOVES = { j: "next", k: "previous" };
const ACTIONS = { a: "allow", d: "deny", r: "allowAndRemember", w: "askReason", e: "edit" };

export function listenForKeys({ stage, shell }) {
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !shell.takesKeys) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
      return;
    }
    if (event.key.length !== 1 || event.key === " ") return;
    const command = commandFor(event, stage, shell);
    if (command) {
      event.preventDefault();
      command();
    } else {
      // A held key, or typing that was meant for another window and may have an "a" in it.
      stage.guard.lock();
    }
  });
}

function commandFor({ key, repeat }, stage, shell) {
  const isWaiting = shell.view === "waiting";
  if (isWaiting && key in MOVES) return () => stage[MOVES[key]]();
  if (repeat) return null;
  if (key === "?") return () => shell.showHelp();
  if (key in VIEWS) return () => shell.showView(VIEWS[key]);
  if (isWaiting && key in ACTIONS && stage.call) return () => stage.call.actions[ACTIONS[key]]();
  return null;
}
