// Draws buckets in a box one unit wide for each and one unit high, which the browser stretches.

/** @import { Bucket } from "./types.js" */
import { h, svg } from "./dom.js";
import { minute } from "./format.js";

/** @typedef {{name: string, tone: string, value: (b: Bucket) => number}} Series */
/** @typedef {{series: Series[], peak: (b: Bucket) => number, shapes: (buckets: Bucket[], top: number) => Element[]}} Style */

/** Stacked bars. @param {Series[]} series @returns {Style} */
export function bars(series) {
  return {
    series,
    peak: (b) => series.reduce((sum, s) => sum + s.value(b), 0),
    shapes: (buckets, top) => buckets.flatMap((b, i) => {
      let y = 1;
      return series.map((s) => {
        const height = s.value(b) / top;
        y -= height;
        return svg("rect", { class: s.tone, x: i + 0.14, width: 0.72, y, height });
      });
    }),
  };
}

/** Lines that break where there is no value, with a dot for a value that stands alone. @param {Series[]} series @returns {Style} */
export function lines(series) {
  return {
    series,
    peak: (b) => Math.max(...series.map((s) => s.value(b))),
    shapes: (buckets, top) => series.flatMap((s) => {
      const points = buckets.map((b, i) => s.value(b) ? `${i + 0.5} ${1 - s.value(b) / top}` : "");
      const line = points.map((p, i) => p && (points[i - 1] ? "L" : "M") + p).join("");
      const dots = points.map((p, i) => p && !points[i - 1] && !points[i + 1] ? `M${p}h0` : "").join("");
      return [svg("path", { class: s.tone, d: line }), svg("path", { class: `${s.tone} dots`, d: dots })];
    }),
  };
}

/** A round number no less than n, whose half is whole. @param {number} n */
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, n / 2)));
  return 2 * unit * Math.max(1, Math.ceil(n / 2 / unit));
}

/** @param {string} title @param {Bucket[]} buckets @param {(n: number) => string} format @param {Style} style */
export function plot(title, buckets, format, style) {
  const n = buckets.length;
  const peak = Math.max(...buckets.map(style.peak));
  const top = ceiling(peak);
  const probes = buckets.map((b, x) => svg("rect", { class: "probe", x, width: 1, height: 1 },
    svg("title", {}, [minute(b.start), ...style.series.map((s) => `${s.name}: ${format(s.value(b))}`)].join("\n"))));
  return h("section", { class: "card stack" },
    h("div", { class: "row spread" },
      h("h2", {}, title),
      h("div", { class: "row" }, ...style.series.map((s) => h("span", { class: `legend ${s.tone}` }, s.name)))),
    h("div", { class: "plot", role: "img", "aria-label": `${title}: at most ${format(peak)} in one step` },
      h("div", { class: "up" }, ...[top, top / 2, 0].map((value) => h("span", {}, format(value)))),
      svg("svg", { viewBox: `0 0 ${n} 1`, preserveAspectRatio: "none" },
        svg("path", { class: "grid", d: `M0 0H${n}M0 .5H${n}M0 1H${n}` }), ...style.shapes(buckets, top), ...probes),
      h("div", { class: "along" }, ...[0, n >> 1, n - 1].map((i) => h("span", {}, minute(buckets[i].start))))));
}
