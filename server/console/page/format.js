// Numbers and times, for people.

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} n */
const round = (n) => String(Number(n.toFixed(n < 10 ? 1 : 0)));

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1000) return `${round(ms)} ms`;
  if (ms < 120e3) return `${round(ms / 1000)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return `${round(ms / 3600e3)} h`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${round(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const dayFormat = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
const timeFormat = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });

/** Local time, with the day unless it is today. @param {string} time */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return (today ? "" : `${dayFormat.format(date)}, `) + timeFormat.format(date);
}

/** @param {string} time */
export const minute = (time) => clock(time).slice(0, -":00".length);

/** How far a time is from now, in either direction. @param {string} time */
export function distance(time) {
  const ms = Math.abs(Date.now() - Date.parse(time));
  return ms < 60e3 ? "under a minute" : ms < 120e3 ? "1 min" : duration(ms);
}

export const periods = [["1h", "Last hour"], ["24h", "Last day"], ["7d", "Last 7 days"], ["30d", "Last 30 days"]];
