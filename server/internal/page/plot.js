// Plots of how fast counters rise, over the last minute.

const shortestSpan = 10, longestSpan = 60; // seconds
const width = 400, height = 110, top = 16;

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export class Plot {
  #figure; #format; #floor; #series;
  #previous = null;
  #samples = [];

  // Each of series is {label, tone, total(status)}. floor is the lowest top of the scale.
  constructor(figure, format, floor, series) {
    this.#figure = figure;
    this.#format = format;
    this.#floor = floor;
    this.#series = series;
  }

  add(status) {
    const now = { time: Date.parse(status.time) / 1000, totals: this.#series.map(s => s.total(status)) };
    const before = this.#previous;
    this.#previous = now;
    if (before && now.time > before.time) {
      // A total falls when a region is removed or the server restarts.
      const rates = now.totals.map((total, i) => Math.max(total - before.totals[i], 0) / (now.time - before.time));
      this.#samples.push({ time: now.time, rates });
    }
    this.#samples = this.#samples.filter(sample => sample.time >= now.time - longestSpan && sample.time <= now.time);
    this.#figure.replaceChildren(this.#legend(), this.#chart(now.time));
  }

  #legend() {
    const caption = document.createElement("figcaption");
    this.#series.forEach(({ label, tone }, i) => {
      const entry = caption.appendChild(document.createElement("span"));
      const value = document.createElement("b");
      value.textContent = this.#format(this.#samples.at(-1)?.rates[i] ?? 0);
      entry.className = tone;
      entry.append(value, label);
    });
    return caption;
  }

  #chart(now) {
    const span = Math.max(shortestSpan, Math.ceil(now - (this.#samples[0]?.time ?? now)));
    const peak = Math.max(this.#floor, ...this.#samples.flatMap(sample => sample.rates));
    const scale = 2 ** Math.ceil(Math.log2(peak));
    const x = time => (width * (1 - (now - time) / span)).toFixed(1);
    const y = rate => (height - (height - top) * rate / scale).toFixed(1);
    const svg = shape("svg", { viewBox: `0 0 ${width} ${height + 16}`, "aria-hidden": true },
      ...[0, scale / 2, scale].map(rate => shape("line", { x1: 0, x2: width, y1: y(rate), y2: y(rate) })),
      shape("text", { x: 0, y: top - 5 }, this.#format(scale)),
      shape("text", { x: 0, y: height + 14 }, `${span} s ago`),
      shape("text", { x: width, y: height + 14, "text-anchor": "end" }, "now"));
    if (this.#samples.length === 0) return svg;
    this.#series.forEach(({ tone }, i) => {
      const points = this.#samples.map(sample => `${x(sample.time)},${y(sample.rates[i])}`).join(" ");
      svg.append(
        shape("polygon", { class: tone, points: `${x(this.#samples[0].time)},${height} ${points} ${width},${height}` }),
        shape("polyline", { class: tone, points }));
    });
    return svg;
  }
}
