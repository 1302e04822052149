// Draws buckets in a box one unit wide for each and one unit high, which the browser stretches.

/** @import { Bucket } from "./types.js" */
import { h, svg } from "./dom.js";
import { count, duration, minute } from "./format.js";

/** @typedef {{name: string, tone: string, value: (b: Bucket) => number}} Series */

/** Counts, as stacked bars. @param {string} title @param {Bucket[]} buckets @param {Series[]} series */
export function bars(title, buckets, series) {
  const half = Math.max(1, ...buckets.map((b) => series.reduce((sum, s) => sum + s.value(b), 0) / 2));
  const unit = half < 10 ? 1 : 10 ** Math.floor(Math.log10(half)) / 2;
  const top = 2 * unit * Math.ceil(half / unit);
  const shapes = buckets.flatMap((b, i) => {
    let y = 1;
    return series.map((s) => {
      const height = s.value(b) / top;
      y -= height;
      return svg("rect", { class: s.tone, x: i + 0.14, width: 0.72, y, height });
    });
  });
  return frame(title, buckets, series, count, [top, top / 2, 0], shapes);
}

/**
 * Milliseconds, as lines on a logarithmic scale, since one timeout would flatten all else. A line
 * breaks where there is no value, and a value that stands alone is a dot.
 * @param {string} title @param {Bucket[]} buckets @param {Series[]} series
 */
export function lines(title, buckets, series) {
  const powers = series.flatMap((s) => buckets.map(s.value)).filter(Boolean).map(Math.log10);
  const high = Math.ceil(Math.max(0, ...powers));
  const span = high - Math.max(-1, Math.floor(Math.min(high - 1, ...powers)));
  const shapes = series.flatMap((s) => {
    const points = buckets.map((b, i) => s.value(b) ? `${i + 0.5} ${Math.min(1, (high - Math.log10(s.value(b))) / span)}` : "");
    const line = points.map((p, i) => p && (points[i - 1] ? "L" : "M") + p).join("");
    const dots = points.map((p, i) => p && !points[i - 1] && !points[i + 1] ? `M${p}h0` : "").join("");
    return [svg("path", { class: s.tone, d: line }), svg("path", { class: `${s.tone} dots`, d: dots })];
  });
  return frame(title, buckets, series, duration, Array.from({ length: span + 1 }, (_, i) => 10 ** (high - i)), shapes);
}

/**
 * @param {string} title @param {Bucket[]} buckets @param {Series[]} series @param {(n: number) => string} format
 * @param {number[]} ticks Evenly spaced, from the top. @param {Element[]} shapes
 */
function frame(title, buckets, series, format, ticks, shapes) {
  const n = buckets.length;
  const grid = svg("path", { class: "grid", d: ticks.map((_, i) => `M0 ${i / (ticks.length - 1)}H${n}`).join("") });
  const probes = buckets.map((b, x) => svg("rect", { class: "probe", x, width: 1, height: 1 },
    svg("title", {}, [minute(b.start), ...series.filter((s) => s.value(b)).map((s) => `${s.name}: ${format(s.value(b))}`)].join("\n"))));
  return h("section", { class: "card stack" },
    h("div", { class: "row spread" },
      h("h2", {}, title),
      h("div", { class: "row" }, ...series.map((s) => h("span", { class: `legend ${s.tone}` }, s.name)))),
    h("div", { class: "plot", role: "img", "aria-label": `${title} over time. The table below has the figures.` },
      h("div", { class: "up" }, ...ticks.map((value) => h("span", {}, format(value)))),
      svg("svg", { viewBox: `0 0 ${n} 1`, preserveAspectRatio: "none" }, grid, ...shapes, ...probes),
      h("div", { class: "along" }, ...[0, n >> 1, n - 1].map((i) => h("span", {}, minute(buckets[i].start))))));
}
