// Truth, prediction and error. Returns a function that shows one of the cases.
async function viewer({ cases, fields, palettes }) {
  const inflate = async ({ shades }) => {
    const bytes = Uint8Array.from(atob(shades), (letter) => letter.charCodeAt(0));
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    return new Uint8Array(await new Response(stream).arrayBuffer());
  };
  // Each row's shades are [step, place, y, x], and the rows follow one another.
  for (const shown of cases) {
    let rest = await inflate(shown);
    for (const { view, fields } of shown.views) {
      const length = shown.steps.length * view.places.length * view.size[0] * view.size[1];
      for (const row of fields.flat()) [row.shades, rest] = [rest.subarray(0, length), rest.subarray(length)];
    }
  }

  function image(shades, [width, height], map, className) {
    const { colours } = palettes.find((palette) => palette.map === map);
    const [canvas, pixels] = [element("canvas", { width, height, className }), new ImageData(width, height)];
    shades.forEach((shade, index) => pixels.data.set([...colours[shade], 255], 4 * index));
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    return canvas;
  }

  function draw() {
    const { steps, views } = cases[which.index];
    const { view, fields } = views[cut.index];
    step.set(step.index, steps.map(String));
    slice.set(slice.index, view.places.map((place) => `${view.axis} = ${place}`));
    const pixels = view.size[0] * view.size[1];
    const start = (step.index * view.places.length + slice.index) * pixels;
    const panel = ({ label, scale, shades }) => {
      // Enough digits to tell the ends apart, where a field barely varies about a large value.
      const digits = [3, 5, 8].find((digits) => number(scale.low, digits) !== number(scale.high, digits)) ?? 3;
      return element(
        "figure",
        {},
        element("figcaption", {}, label),
        image(shades.subarray(start, start + pixels), view.size, scale.map, "field"),
        image([...Array(254).keys()], [254, 1], scale.map, "bar"),
        element("div", { className: "ends" }, ...[scale.low, scale.high].map((end) => element("span", {}, number(end, digits)))),
      );
    };
    document.getElementById("panels").replaceChildren(...fields[field.index].map(panel));
  }

  const [which, field, cut] = ["Trajectory", "Field", "Cut through"].map((name) => chooser(name, "list", draw));
  const [step, slice] = ["Step", "Slice"].map((name) => chooser(name, "slider", draw));
  const { views, steps } = cases[0];
  which.set(0, cases.map(({ trajectory, kind }) => `${trajectory}, ${kind}`));
  field.set(0, fields.slice(0, views[0].fields.length));
  cut.set(0, views.map(({ view }) => String(view.axis)));
  step.index = steps.length - 1;
  slice.index = Math.floor(views[0].view.places.length / 2);
  const controls = document.getElementById("controls");
  controls.append(...[which, field, cut, step, slice].map((control) => control.node));
  if (fields.length === 1) field.node.after(element("span", {}, fields[0]));
  draw();
  return (index) => {
    which.set(index);
    draw();
    controls.scrollIntoView();
  };
}
