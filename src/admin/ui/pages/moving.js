// Moving messages to another queue, and sending dead letters back.

import { path, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, counted } from "../core/format.js";
import { ask } from "../widgets/dialog.js";
import { suggesting, text } from "../widgets/fields.js";

/** @type {Record<string, string>} */
const WHY_LEFT = {
  not_dead_letter: "not a dead letter of another queue",
  no_such_queue: "its queue is gone",
  refused: "refused by the target",
};

const PROMISE = "A message leaves this queue only once the other has it. Closing this tab stops the move.";

const howMany = () => text("At most", "count", { type: "number", min: 1, placeholder: "all that are ready" });

/**
 * Says what happened, as a failure if nothing did.
 * @param {string} route
 * @param {Fields} body
 * @param {string} most
 * @param {string} [id]
 */
async function carry(route, body, most, id) {
  /** @type {{ moved: number, targets: Record<string, number>, left: Record<string, number> }} */
  const { moved, targets, left } = await send("POST", route, {
    ...body,
    ...(id ? { ids: [id] } : most && { count: Number(most) }),
  });
  const reasons = Object.entries(left).filter(([, number]) => number);
  const stayed = reasons.map(([reason, number]) => ` ${count(number)} stayed: ${WHY_LEFT[reason] ?? reason}.`).join("");
  if (!moved) throw new Error(`Nothing was moved.${stayed}`);
  const names = Object.keys(targets);
  const where = names.length === 1 ? names[0] : counted(names.length, "queue");
  return `Moved ${counted(moved, "message")} to ${where}.${stayed}`;
}

/**
 * @param {Named} queue
 * @param {string} route
 * @param {() => unknown} after
 * @param {string} [id] of the only one to move
 */
export function move({ vhost, name }, route, after, id) {
  ask({
    title: id ? "Move this message" : `Move messages from ${name}`,
    action: "Move",
    content: [suggesting("To queue", "to", () => path`queues/${vhost}`), !id && howMany(), h("p", "muted", PROMISE)],
    submit: (value) => carry(`${route}/move`, { to: value("to") }, value("count"), id),
    after,
  });
}

/**
 * @param {Named} queue
 * @param {string} route
 * @param {() => unknown} after
 * @param {string} [id] of the only one to send
 */
export function sendBack({ name }, route, after, id) {
  const effect = "A dead letter goes straight to the queue in which it last died, and to no other.";
  ask({
    title: id ? "Send this message back" : `Send dead letters back from ${name}`,
    action: "Send back",
    content: [h("p", "", effect), !id && howMany(), h("p", "muted", PROMISE)],
    submit: (value) => carry(`${route}/retry`, {}, value("count"), id),
    after,
  });
}
