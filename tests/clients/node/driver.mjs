// Runs a client's conversations at once. Jobs come as JSON on stdin; reports are the last line of stdout.
import { json } from "node:stream/consumers";

export const QUESTION = "Print a number.";
export const SCHEMA = { type: "object", properties: { code: { type: "string" } }, required: ["code"] };

// `await converse(job)` gives the model's last words.
export async function drive(converse) {
  async function report(fields) {
    const ran = [];
    const frames = []; // Raw chunks or events, where the client shows them.
    function python({ code }) {
      ran.push(code);
      return `Pretended to run ${code}`;
    }
    try {
      return { ran, frames, text: await converse({ ...fields, python, frames }) };
    } catch (error) {
      return { ran, frames, error: error.stack ?? JSON.stringify(error) };
    }
  }
  const jobs = await json(process.stdin);
  console.log(JSON.stringify(await Promise.all(jobs.map(report))));
}
