// Wires the console together. Events change the queue; `draw` then brings every part up to date.
//
//   talking to callgate   api, feed, connection, tabs, link, storage
//   what is known         queue, clock
//   answering safely      stage, guard, actions, editor, keys
//   hostile text          text, code, json, arguments
//   the rest is views

import { Alerts } from "./alerts.js";
import { Clock } from "./clock.js";
import { Connection } from "./connection.js";
import { byId } from "./dom.js";
import { listenForKeys } from "./keys.js";
import { takeLink } from "./link.js";
import { Queue } from "./queue.js";
import { QueueView } from "./queue-view.js";
import { RecentView } from "./recent.js";
import { Shell } from "./shell.js";
import { Stage } from "./stage.js";
import { setUpTrial } from "./trial.js";

const toast = (...content) => shell.toast(...content);
const queue = new Queue();
const clock = new Clock();
const connection = new Connection({ onEvents: hear, onChange: draw });
const shell = new Shell(connection, changeView);
const stage = new Stage(byId("stage"), { queue, clock, connection, toast, draw });
const queueView = new QueueView(byId("queue"), clock, open);
const recentView = new RecentView(byId("recent"), clock);
const alerts = new Alerts({ onOpen: open, toast });

function hear(events) {
  clock.set(events.at(-1).now);
  alerts.announce(queue.apply(events));
}

function draw() {
  if (connection.state === "signed-out") queue.clear();
  shell.draw(queue.waiting.length);
  stage.draw();
  queueView.draw(queue.waiting, stage.call?.approval.id);
  alerts.draw(queue, connection.state);
  if (shell.view === "recent" || !queue.recent.length) recentView.draw(queue.recent);
}

function tick() {
  stage.call?.tick();
  queueView.tick();
  if (shell.view === "recent") recentView.draw(queue.recent);
}

function changeView() {
  stage.guard.lock();
  draw();
}

function open(id) {
  if (shell.view !== "waiting") shell.showView("waiting");
  stage.open(id);
}

function followLink() {
  const { token, approval } = takeLink();
  if (token || !connection.api) connection.signIn(token || undefined);
  if (approval) open(approval);
}

setUpTrial(byId("trial"), connection);
listenForKeys({ stage, shell });
addEventListener("hashchange", followLink);
setInterval(tick, 500);
followLink();
