const data = JSON.parse(document.getElementById("data").textContent);
const { report, fields } = data;
const models = Object.entries(report.models);
// Okabe and Ito's, which stay apart under colour blindness.
const COLOURS = { latent: "#0072b2", fno: "#d55e00", reconstruction: "#009e73", resnet: "#cc79a7", ensemble: "#e69f00", persistence: "#777" };

const fill = (id, ...children) => document.getElementById(id).replaceChildren(...children);
const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
const byStep = (values) => values.map((value, index) => [index + 1, value]);
const lines = (points, among = models) => among.map(([name, model]) => ({ name, colour: COLOURS[name], points: points(model) }));

function summary() {
  document.title = `${data.run}: latentpde report`;
  fill("title", data.run);
  fill("subtitle", `${report.trajectories} trajectories of ${data.source}, over ${report.steps} steps. latentpde ${data.version}.`);
  fill("verdict", ...report.verdict.sentences.map((sentence) => element("p", {}, sentence)));
  document.getElementById("verdict").className = report.verdict.trust;
  const scores = ([name, model]) => {
    const until = (level) => {
      const steps = Object.values(model.channels).map((channel) => channel.decorrelation_step[level] ?? Infinity);
      return Math.min(...steps) === Infinity ? "not reached" : `step ${Math.min(...steps)}`;
    };
    const cost = model.parameters ? [number(model.train_s), number(model.rollout_s), model.parameters.toLocaleString("en")] : ["", "", ""];
    return row("td", [name, ...[model.rel_l2, model.rel_l2_by_step.at(-1), model.vrmse].map((score) => number(score)), until("0.9"), until("0.8"), ...cost]);
  };
  const header = ["model", "rel_l2", "at last step", "vrmse", "corr. < 0.9", "corr. < 0.8", "train (s)", "rollout (s)", "parameters"];
  fill("scores", row("th", header), ...models.map(scores));
  fill("config", data.config);
}

function channelCharts() {
  const field = chooser("Field", "list", draw);
  const step = chooser("Step", "slider", draw);
  field.set(0, fields);
  step.set(report.steps - 1, Array.from({ length: report.steps }, (_, index) => String(index + 1)));
  fill("field-control", field.node);
  fill("spectrum-control", step.node);

  function draw() {
    const name = fields[field.index];
    const of = (score) => lines((model) => byStep(score(model.channels[name])));
    const banded = models.filter(([, model]) => model.coverage_by_step);
    fill(
      "by-step",
      chart(`Relative L2 error of ${name}`, "step", of((channel) => channel.rel_l2_by_step)),
      chart(`Correlation of ${name}`, "step", of((channel) => channel.correlation_by_step), { logY: false }),
      chart(`Drift of the mean of ${name}`, "step", of((channel) => channel.mean_drift_by_step)),
      ...banded.map((entry) => chart("Share of values in the 90% band", "step", lines((model) => byStep(model.coverage_by_step), [entry]), { logY: false })),
    );
    const shells = (spectra) => spectra[step.index].map((energy, shell) => [shell, energy]);
    const truth = { name: "truth", colour: "#000", points: shells(models[0][1].channels[name].true_spectrum_by_step) };
    const edges = report.band_edges;
    const bands = [0, 1, 2].filter((band) => edges[band] < edges[band + 1]);
    fill(
      "spectra",
      chart(`Energy of ${name} at step ${step.index + 1}`, "wave number", [truth, ...lines((model) => shells(model.channels[name].spectrum_by_step))], { logX: true }),
      ...bands.map((band) =>
        chart(`Error at wave numbers ${edges[band]} to ${edges[band + 1] - 1}`, "step", of((channel) => channel.spectral_error_by_step.map((errors) => errors[band]))),
      ),
    );
  }
  draw();
}

function costAndTraining() {
  const learned = lines((model) => [[model.rollout_s, model.rel_l2]], models.filter(([, model]) => model.parameters));
  const solver = { name: "solver", colour: "#000", points: report.solver.map(({ rollout_s, rel_l2, grid }) => [rollout_s, rel_l2, grid.join("×")]) };
  document.getElementById("cost-section").hidden = learned.length + solver.points.length < 2;
  fill("cost", chart("Relative L2 error", "seconds", [solver, ...learned], { logX: true }));
  const curves = ([stage, log]) =>
    chart(stage, "seconds", [
      { name: "training loss", colour: "#56b4e9", points: log.map(({ seconds, loss }) => [seconds, loss]) },
      { name: "validation rel_l2", colour: "#000", points: log.map(({ seconds, validation }) => [seconds, validation]) },
    ]);
  fill("training", ...Object.entries(data.training).map(curves));
}

summary();
channelCharts();
costAndTraining();
viewer(data).then((show) => {
  const cases = data.cases.map(({ trajectory, kind, rel_l2 }, index) =>
    row("td", [String(trajectory), kind, number(rel_l2), element("button", { onclick: () => show(index) }, "Show")]),
  );
  fill("worst", row("th", ["trajectory", "", `${models[0][0]} rel_l2`, ""]), ...cases.slice(1), cases[0]);
});
