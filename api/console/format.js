// Figures as people read them.

import { pill } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = (value) => String(Number(value.toPrecision(2)));

export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rate = (value) => (value == null ? "–" : compact.format(value).replace("K", "k"));
export const words = (name) => name.replaceAll("_", " ");
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : "–");
export const flagged = (value, tone) => (value ? pill(count(value), tone) : "0");

// In the browser's time zone, with the day if that is not today.
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { day: "numeric", month: "short" };
  return date.toLocaleTimeString("en-GB", day);
}

export function origin({ address, port }) {
  const host = address.includes(":") ? `[${address}]` : address;
  return port ? `${host}:${port}` : host;
}

export function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds === 0) return "0";
  if (seconds < 0.000995) return `${rounded(seconds * 1e6)} µs`;
  if (seconds < 0.995) return `${rounded(seconds * 1e3)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

export function settingValue(value) {
  if (value == null) return "unset";
  return typeof value === "string" ? value : JSON.stringify(value);
}

// A quantile of the durations that a histogram gained between two readings; null if it gained none.
export function quantile(later, earlier, fraction) {
  const counts = later.buckets.map((total, index) => total - earlier.buckets[index]);
  let rank = fraction * counts.reduce((sum, value) => sum + value, 0);
  if (rank <= 0) return null;
  let lower = 0;
  for (const [index, value] of counts.slice(0, -1).entries()) {
    const upper = 2 ** (14 + index) / 1e9;
    if (value > 0 && rank <= value) return lower + ((upper - lower) * rank) / value;
    rank -= value;
    lower = upper;
  }
  return lower;
}
