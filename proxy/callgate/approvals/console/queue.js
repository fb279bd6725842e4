// The waiting approvals and the recent endings, as the server last told them. No DOM here.

const MOST_RECENT = 100;

export const shareTurn = (a, b) => a.request_id === b.request_id && a.created_at === b.created_at;

const inOrder = (a, b) =>
  a.created_at - b.created_at ||
  (a.request_id > b.request_id) - (a.request_id < b.request_id) ||
  a.position - b.position;

export class Queue {
  /** Oldest first, and a turn's together. Both lists are replaced when they change, never changed. */
  waiting = [];
  recent = [];
  #byId = new Map();

  get = (id) => this.#byId.get(id);
  endingOf = (id) => this.recent.find((ending) => ending.id === id);
  after = (approval) => this.waiting.find((other) => inOrder(other, approval) > 0);
  before = (approval) => this.waiting.findLast((other) => inOrder(other, approval) < 0);

  /** Returns the approvals that are new, and still waiting. */
  apply(events) {
    const changes = events.filter(({ type }) => type !== "heartbeat");
    if (!changes.length) return [];
    const known = new Set(this.#byId.keys());
    for (const { type, data, recent } of changes) {
      if (type === "snapshot") this.#replace(data, recent);
      else if (type === "pending") this.#byId.set(data.id, data);
      else if (type === "ended") this.#end(data);
    }
    this.#list();
    return this.waiting.filter(({ id }) => !known.has(id));
  }

  /** For one that we know has ended, ahead of the event that says so. */
  drop(id) {
    if (this.#byId.delete(id)) this.#list();
  }

  clear() {
    if (this.waiting.length || this.recent.length) this.apply([{ type: "snapshot", data: [], recent: [] }]);
  }

  #replace(approvals, recent) {
    this.#byId = new Map(approvals.map((approval) => [approval.id, approval]));
    this.recent = recent;
  }

  #end(ending) {
    this.#byId.delete(ending.id);
    if (!this.endingOf(ending.id)) this.recent = [ending, ...this.recent].slice(0, MOST_RECENT);
  }

  #list() {
    this.waiting = [...this.#byId.values()].sort(inOrder);
  }
}

/** The text that best stands for a call in a list: its shell line, its only argument, or its JSON. */
export function gistOf(approval) {
  const values = Object.values(approval.arguments);
  return (
    approval.line ??
    (values.length === 1 && typeof values[0] === "string" ? values[0] : approval.arguments_text)
  );
}
