// The page: it reads the fields whenever one changes, and shows the result and the reasons for it.
//
// The class `Outcome`, at the top of this script, is that of the model's kind of outcome. It has
// - `menus`: choices of what to show, each with its `label`, its `options` and the one that is `chosen` at first;
// - `predict(scores)`: the numbers that `relayforest predict` gives;
// - `describe(predicted, chosen, typical)`: a `figure`, a `sentence` and `details` to show, and for the reasons their
//   `subject`, the `measure` of a prediction that they add up to, and its `format`.

const REASONS_LISTED = 8;
const NAMES_LISTED = 4;
const PAUSE = 700; // milliseconds without typing, after which a screen reader is told the result

const part = (id) => document.getElementById(id);

class Page {
  constructor(data, model) {
    this.model = model;
    this.outcome = new Outcome(data.outcome);
    this.fields = data.fields.map((field, column) => new FIELDS[field.kind](field, column, model.equation));
    this.menus = this.outcome.menus.map(({ options, chosen }) =>
      element("select", ...options.map((option, at) => new Option(option, at, false, at === chosen))),
    );
    const row = this.fields.map((field) => field.typical);
    this.typical = { name: data.typical, row, predicted: this.predict(row) };
  }

  start() {
    part("fields").replaceChildren(...this.fields.map((field) => field.build()));
    this.menus.forEach((menu, at) => {
      const label = Object.assign(element("label", this.outcome.menus[at].label), { htmlFor: `menu-${at}` });
      Object.assign(menu, { id: label.htmlFor, autocomplete: "off" });
      if (menu.length > 1) part("menus").append(element("div", label, menu));
    });
    const values = this.fields
      .filter((field) => field.matters)
      .map((field) => [isolated(field.name), " ", isolated(field.shown(field.typical))]);
    part("typical").append(...(values.length ? separated(values, "; ") : ["none that matter"]));

    document.addEventListener("input", () => this.update());
    part("clear").addEventListener("click", () => this.clear());
    part("show").addEventListener("click", () => {
      part("result").focus({ preventScroll: true });
      part("result").scrollIntoView();
    });
    this.update();
  }

  predict(row) {
    return this.outcome.predict(this.model.scores(row));
  }

  clear() {
    for (const field of this.fields) field.control.value = "";
    this.update();
    this.fields[0].control.focus();
  }

  update() {
    const isBlank = this.fields.every((field) => field.isEmpty);
    const readings = this.fields.map((field) => (isBlank ? {} : field.read()));
    this.fields.forEach((field, column) => field.say(readings[column]));
    const having = (key) => this.fields.filter((field) => readings[field.column][key]);
    if (isBlank) this.showNothing(["Enter at least one value to see a prediction."]);
    else if (having("error").length)
      this.showNothing(["There is no prediction until you correct ", ...names(having("error")), "."]);
    else
      this.showPrediction(
        readings.map(({ value }) => value),
        having("warning"),
      );
    document.body.dataset.state = isBlank ? "blank" : having("error").length ? "faulty" : "predicted";

    clearTimeout(this.timer);
    const faults = having("error").map((field) => field.message);
    const spoken = [part("sentence"), part("cautions"), ...faults]
      .map((one) => one.textContent)
      .join(" ")
      .trim();
    if (this.timer || !isBlank) this.timer = setTimeout(() => (part("spoken").textContent = spoken), PAUSE);
  }

  showNothing(sentence) {
    delete part("result").dataset.predicted;
    for (const id of ["figure", "cautions", "details", "reasons"]) part(id).replaceChildren();
    part("sentence").replaceChildren(...sentence);
    part("glance").replaceChildren("No prediction yet");
  }

  showPrediction(row, doubtful) {
    const predicted = this.predict(row);
    const view = this.outcome.describe(
      predicted,
      this.menus.map((menu) => menu.selectedIndex),
      this.typical,
    );
    part("result").dataset.predicted = JSON.stringify(predicted); // with all digits, to check against `relayforest predict`
    part("figure").replaceChildren(...view.figure);
    part("sentence").replaceChildren(...view.sentence);
    part("details").replaceChildren(...view.details);
    part("reasons").replaceChildren(...this.reasons(row, predicted, view));

    const mattering = this.fields.filter((field) => field.matters);
    const unknown = mattering.filter((field) => Number.isNaN(row[field.column]));
    const filledIn = unknown.filter((field) => doubtful.includes(field));
    const others = doubtful.filter((field) => !filledIn.includes(field));
    const count = `${unknown.length} of ${mattering.length} values ${unknown.length > 1 ? "are" : "is"} unknown`;
    const cautions = [
      others.length && element("p.warning", "This result may be wrong. See the message at ", ...names(others), ". "),
      filledIn.length && element("p.warning", "The regression filled in a value for ", ...names(filledIn), ". "),
      unknown.length && element("p.small", `${count}.`),
    ];
    part("cautions").replaceChildren(...cautions.filter(Boolean));
    const aside = others.length ? "Check the values" : unknown.length ? `${unknown.length} unknown` : "";
    part("glance").replaceChildren(element("b", ...part("figure").cloneNode(true).childNodes), element("span", aside));
  }

  // A table that leads from the typical patient's prediction to this one.
  reasons(row, predicted, { subject, measure, format }) {
    const groups = differingGroups(
      row,
      this.typical.row,
      this.fields.map((field) => field.matters),
    );
    const valueOf = (one) => format.times * measure(this.predict(one));
    const effects = shapleyValues(valueOf, row, this.typical.row, groups, this.model.cost);
    const [start, end] = [this.typical.predicted, predicted].map((one) => format.times * measure(one));
    const decimals = format.decimals(Math.max(start, end));

    const ranked = [...groups.keys()].sort((a, b) => Math.abs(effects[b]) - Math.abs(effects[a]));
    const listed = ranked.filter((at) => Math.abs(effects[at]) >= 10 ** -decimals).slice(0, REASONS_LISTED);
    const lines = listed.map((at) => ({ name: this.reasonName(groups[at], row), effect: effects[at] }));
    if (listed.length < groups.length) {
      lines.push({
        name: listed.length ? "All other values" : "All values",
        effect: end - start - sum(lines.map(({ effect }) => effect)),
      });
    }

    // Each change is that between two rounded totals, so the column adds up as it is printed.
    const largest = Math.max(...lines.map(({ effect }) => Math.abs(effect)), 10 ** -decimals);
    let total = start;
    const rows = lines.map(({ name, effect }) => {
      const change = rounded(total + effect, decimals) - rounded(total, decimals);
      total += effect;
      return [name, changeCell(change, decimals, Math.abs(effect) / largest)];
    });
    const ends = [
      [capital(this.typical.name), format.total(start, decimals)],
      ["This patient", format.total(end, decimals)],
    ];
    const unit = format.changes ? [", in ", isolated(format.changes)] : [];
    return [
      element("h3", "What raised or lowered it"),
      element("p.small", "How each value moves ", ...subject, ...unit, "."),
      table(["Value", "Change"], [ends[0], ...rows, ends[1]]),
    ];
  }

  reasonName(columns, row) {
    if (columns.length > 1) return `${columns.length} unknown values`;
    const field = this.fields[columns[0]];
    const value = Number.isNaN(row[field.column]) ? "unknown" : field.entered(row[field.column]);
    const instead = element("small", "instead of ", isolated(field.shown(field.typical)));
    return element("span", isolated(field.name), ": ", element("b", isolated(value)), " ", instead);
  }
}

function changeCell(change, decimals, length) {
  const bar = element("i");
  bar.style.width = `${100 * length}%`;
  return element(
    change > 0 ? "span.change.up" : "span.change.down",
    element("span", bar),
    (change > 0 ? "+" : "") + fixed(change, decimals),
  );
}

const separated = (items, separator) => items.flatMap((item, at) => [at ? separator : "", item].flat());

function names(fields) {
  const more = fields.length > NAMES_LISTED ? ` and ${fields.length - NAMES_LISTED} more` : "";
  return [
    ...separated(
      fields.slice(0, NAMES_LISTED).map((field) => quoted(field.name)),
      ", ",
    ),
    more,
  ];
}

const data = JSON.parse(part("data").textContent);
Model.of(data.scoring)
  .then((model) => new Page(data, model).start())
  .catch((error) => {
    part("fields").replaceChildren(
      element("p.error", "The calculator could not start. Open it in a newer browser, or get the file again."),
    );
    throw error;
  });
