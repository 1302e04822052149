// Calls, refusals and latency over a period.

/** @import { Bucket, Charts, View } from "./types.js" */
import { request } from "./api.js";
import { draw, h } from "./dom.js";
import { count, duration, minute, periods } from "./format.js";
import { disclosure, empty, heading, loading, table, tiles } from "./parts.js";
import { bars, lines } from "./plot.js";

/** @param {number} ms */
const latency = (ms) => (ms ? duration(ms) : "–");

/** @param {URLSearchParams} query @returns {View} */
export function charts(query) {
  const period = query.get("period") ?? "1h";
  const body = h("div", { class: "stack" });
  const choices = periods.map(([value, label]) =>
    h("a", { class: "button", href: `#/charts?period=${value}`, "aria-current": value === period && "true" }, label));
  let shown = "";
  return {
    node: h("div", { class: "stack" }, heading("Charts", "How much agents do, and how it goes.", ...choices), body),
    async update({ log }) {
      if (!log.loaded) return draw(body, loading(log.records));
      const state = `${log.records} ${new Date().getMinutes()}`;
      if (state === shown) return;
      const data = /** @type {Charts} */ (await request(`charts?${new URLSearchParams({ period })}`));
      shown = state;
      if (data.total.allowed + data.total.refused > 0) draw(body, ...page(data));
      else draw(body, empty("No calls in this period", "Choose a longer one above. The charts fill in as calls arrive."));
    },
  };
}

/** @param {Charts} data */
function page({ total, buckets }) {
  return [
    tiles([
      ["Calls allowed", count(total.allowed)], ["Of those, failed", count(total.failed)], ["Refused", count(total.refused)],
      ["Median latency", latency(total.p50)], ["95th percentile", latency(total.p95)],
    ]),
    bars("Calls allowed", buckets, [
      { name: "Ran", tone: "accent", value: (b) => b.allowed - b.failed },
      { name: "Failed", tone: "warn", value: (b) => b.failed },
    ]),
    h("div", { class: "columns even" },
      bars("Refusals", buckets, [{ name: "Denied or invalid", tone: "bad", value: (b) => b.refused }]),
      lines("Latency", buckets, [
        { name: "Median", tone: "accent", value: (b) => b.p50 },
        { name: "95th percentile", tone: "info", value: (b) => b.p95 },
      ])),
    disclosure("The same as a table",
      table(["From", "#Allowed", "#Failed", "#Refused", "#Median", "#95th percentile"], buckets.filter((b) => b.allowed + b.refused).map(row))),
  ];
}

/** @param {Bucket} b */
function row(b) {
  const cells = [count(b.allowed), count(b.failed), count(b.refused), latency(b.p50), latency(b.p95)];
  return h("tr", {}, h("td", {}, minute(b.start)), ...cells.map((text) => h("td", { class: "number" }, text)));
}
