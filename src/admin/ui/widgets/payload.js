// A message's body, made readable: JSON indented and coloured, other text as it is, and the rest as a hex dump.

import { h } from "../core/dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"|[{[]\s*[\]}]|[{}[\],:]|[^\s{}[\],:"]+/g;
/** Beyond this, indentation would grow with the square of a body's size. */
const INDENT_MAX = 40;
const DUMP_BYTES_MAX = 4096;

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Works on the text, so that numbers, escapes and repeated keys stay as the publisher wrote them.
 * @param {string} text
 */
export function indentedJson(text) {
  let depth = 0;
  /** @param {number} step */
  const newLine = (step) => {
    depth += step;
    return `\n${"  ".repeat(Math.min(depth, INDENT_MAX))}`;
  };
  return (text.match(TOKEN) ?? []).map((token, at, tokens) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    if (token === ":") return ": ";
    if (/^[{[]/.test(token)) return token.replace(/\s/g, "");
    return h("span", tokens[at + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal", token);
  });
}

/** @param {string} octets one character for each byte */
function hexDump(octets) {
  /** @param {number} number @param {number} digits */
  const hex = (number, digits) => number.toString(16).padStart(digits, "0");
  return (octets.slice(0, DUMP_BYTES_MAX).match(/.{1,16}/gs) ?? []).map((line, at) => {
    const codes = [...line].map((octet) => hex(octet.charCodeAt(0), 2)).join(" ");
    return [h("span", "muted", hex(at * 16, 4)), `  ${codes.padEnd(47)}  ${line.replace(/[^ -~]/g, "·")}\n`];
  });
}

/** @param {Message} message @returns {{ kind: string, shownBytes: number, node: HTMLElement }} */
export function payload({ payload: text, payload_encoding }) {
  if (payload_encoding === "base64") {
    const octets = atob(text);
    const shownBytes = Math.min(octets.length, DUMP_BYTES_MAX);
    return { kind: "Binary", shownBytes, node: h("pre", { class: "payload dump", tabindex: 0 }, hexDump(octets)) };
  }
  const kind = isJson(text) ? "JSON" : "Text";
  const node = h("pre", { class: "payload", tabindex: 0 }, kind === "JSON" ? indentedJson(text) : text);
  return { kind, shownBytes: new TextEncoder().encode(text).length, node };
}
