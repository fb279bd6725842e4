// The admin API. Paths are relative, so that the console also works under a prefix.

const PATIENCE_MS = 30_000;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export class Api {
  #token;

  constructor(token) {
    this.#token = token;
  }

  me = () => this.#json("api/me");
  answer = (id, body) => this.#json(`api/approvals/${encodeURIComponent(id)}`, body);
  trial = (body) => this.#json("api/policy/try", body);
  events = (signal) => this.#send("api/approvals/events", { signal });

  async #json(path, body) {
    const post = body && { method: "POST", body };
    return (await this.#send(path, { ...post, signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  }

  async #send(path, options) {
    // A header's value is bytes, one to a character.
    const token = String.fromCharCode(...new TextEncoder().encode(this.#token.replace(/[\0\r\n]/g, " ")));
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new ApiError(0, "callgate didn't answer. Check that it is running, then try again.");
    });
    if (response.ok) return response;
    const envelope = await response.json().catch(() => null); // A gateway in between may answer in HTML.
    throw new ApiError(
      response.status,
      envelope?.error?.message ?? `The server answered ${response.status}.`,
    );
  }
}
