// Text only ever enters the page through append, so that a user's names stay text.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function number(value, digits = 3) {
  if (value === null) return "blew up";
  const plain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6);
  const rounded = Number(value.toPrecision(digits));
  return plain ? String(rounded) : rounded.toExponential();
}

// Where a value lies, from 0 to 1, and the values to mark.
function axis(values, log) {
  const warp = log ? Math.log10 : (value) => value;
  let high = values.reduce((high, value) => Math.max(high, warp(value)), -Infinity);
  let low = values.reduce((low, value) => Math.min(low, warp(value)), high);
  if (log) low = Math.max(low, high - 12);
  const margin = high - low > 1e-9 * Math.abs(high) ? 0.05 * (high - low) : 0.5 * (Math.abs(high) || 1);
  [low, high] = [low - margin, high + margin];
  const multiples = (from, to, step) =>
    Array.from({ length: Math.floor(to / step) - Math.ceil(from / step) + 1 }, (_, index) => (Math.ceil(from / step) + index) * step);
  const even = (from, to) => {
    const unit = 10 ** Math.floor(Math.log10((to - from) / 5));
    return multiples(from, to, unit * [1, 2, 5, 10].find((size) => unit * size >= (to - from) / 6));
  };
  let ticks = even(low, high);
  if (log) {
    const decades = multiples(low - 1, high, Math.ceil((high - low) / 6));
    ticks = decades.flatMap((power) => (high - low < 2.2 ? [1, 2, 5] : [1]).map((size) => size * 10 ** power));
    ticks = ticks.filter((tick) => warp(tick) >= low && warp(tick) <= high);
    if (ticks.length < 2) ticks = even(10 ** low, 10 ** high);
  }
  return { place: (value) => Math.max(0, (warp(value) - low) / (high - low)), ticks };
}

// A line is { name, colour, points: [[x, y, label]] }. Points that the axes cannot show are left out.
function chart(title, xLabel, lines, { logX = false, logY = true } = {}) {
  const shown = ([x, y]) => y !== null && (!logY || y > 0) && (!logX || x > 0);
  lines = lines.map((line) => ({ ...line, points: line.points.filter(shown) })).filter((line) => line.points.length);
  const figure = element("figure", {}, element("figcaption", {}, title));
  if (!lines.length) {
    figure.append(element("p", { className: "note" }, "Zero or not finite throughout."));
    return figure;
  }
  const [width, height, left, right, top, bottom] = [340, 230, 48, 328, 12, 192];
  const [across, up] = [logX, logY].map((log, index) => axis(lines.flatMap((line) => line.points.map((point) => point[index])), log));
  const x = (value) => left + (right - left) * across.place(value);
  const y = (value) => bottom - (bottom - top) * up.place(value);
  const text = (content, x, y, anchor, fill = "#444") => shape("text", { x, y, fill, "text-anchor": anchor }, content);
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title });
  for (const tick of across.ticks) {
    svg.append(shape("path", { d: `M${x(tick)} ${top}V${bottom}`, stroke: "#e4e4e4" }), text(number(tick), x(tick), bottom + 14, "middle"));
  }
  for (const tick of up.ticks) {
    svg.append(shape("path", { d: `M${left} ${y(tick)}H${right}`, stroke: "#e4e4e4" }), text(number(tick, 5), left - 4, y(tick) + 4, "end"));
  }
  svg.append(text(xLabel, (left + right) / 2, height - 6, "middle"));
  for (const { colour, points } of lines) {
    svg.append(shape("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), fill: "none", stroke: colour, "stroke-width": 1.8 }));
    for (const [a, b, label] of points.length <= 12 ? points : []) {
      svg.append(shape("circle", { cx: x(a), cy: y(b), r: 3.2, fill: colour }));
      const side = across.place(a) > 0.75 ? -1 : 1;
      if (label) svg.append(text(label, x(a) + 6 * side, y(b) + 4 - 8 * side, side > 0 ? "start" : "end", colour));
    }
  }
  const key = ({ name, colour }) => element("span", {}, element("i", { style: `background: ${colour}` }), name);
  figure.append(svg, element("div", { className: "legend" }, ...lines.map(key)));
  return figure;
}

// A list or a slider over labels. Its `index` is the chosen one, and it hides while there is no choice.
function chooser(name, kind, onChange) {
  const input = kind === "list" ? element("select") : element("input", { type: "range", min: 0, value: 0 });
  const readout = element("output");
  const control = { node: element("label", {}, name, input, ...(kind === "list" ? [] : [readout])), index: 0, labels: [] };
  control.set = (index, labels = control.labels) => {
    if (kind === "list") input.replaceChildren(...labels.map((label, value) => element("option", { value }, label)));
    else input.max = labels.length - 1;
    control.labels = labels;
    input.value = control.index = Math.max(0, Math.min(index, labels.length - 1));
    readout.textContent = labels[control.index];
    control.node.style.display = labels.length > 1 ? "" : "none";
  };
  input.addEventListener("input", () => {
    control.set(Number(input.value));
    onChange();
  });
  return control;
}
