// Figures and values as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(number).replace("K", "k");

/** @param {number} perSecond */
export const rate = (perSecond) => `${compact(Math.round(perSecond * 10) / 10)}/s`;

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${number === 1 ? noun : plural(noun)}`;

/** @param {string} noun */
export const plural = (noun) => `${noun.replace(/y$/, "ie")}s`;

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = units.findIndex((_, at) => size < 1024 ** (at + 1));
  return `${threeDigits.format(size / 1024 ** power)} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toLocaleTimeString("en-GB");

/** @param {number} ms */
export const moment = (ms) => new Date(ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** @param {unknown} value */
export const plain = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));

/** @param {string} host @param {number} port */
export const address = (host, port) => (host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`);
