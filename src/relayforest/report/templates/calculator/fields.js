// A field for each column. `read()` gives its `value` for the row, and perhaps one thing to say of it: an `error`, which
// stops the prediction; a `warning`, which the result repeats; or a `note`.

const DAY = 86400; // seconds

class Field {
  constructor(data, column, equation) {
    Object.assign(this, data, { column, equation, typical: data.typical ?? NaN });
  }

  build() {
    const id = `field-${this.column}`;
    this.control = Object.assign(this.makeControl(), { id, autocomplete: "off" });
    this.control.setAttribute("aria-describedby", `${id}-hint ${id}-message`);
    const label = element("label", isolated(this.name), this.unit ? ` (${this.unit})` : "");
    const hint = element("p.hint", this.matters ? this.hint() : "Does not change the prediction.");
    this.message = element("p");
    [label.htmlFor, hint.id, this.message.id] = [id, `${id}-hint`, `${id}-message`];
    return element("div.field", label, this.control, hint, this.message);
  }

  get isEmpty() {
    return this.control.value.trim() === "";
  }

  read() {
    const reading = this.isEmpty ? { value: NaN } : this.parse(this.control.value.trim());
    if (reading.error || !this.equation) return reading;
    const standIn = this.equation.standIn(this.column, reading.value);
    const taken = standIn === undefined ? "counts it as unknown" : `takes “${this.shown(standIn, true)}” in its place`;
    if (this.equation.lacksLogarithm(this.column, reading.value)) {
      return { value: reading.value, warning: `The regression needs a logarithm, and this has none. It ${taken}.` };
    }
    if (standIn === undefined) return reading;
    const what = Number.isNaN(reading.value) ? "an unknown value" : "this value";
    return { value: reading.value, warning: `The regression has no term for ${what}, and ${taken}.` };
  }

  say({ error, warning, note }) {
    this.message.textContent = error ?? warning ?? note ?? "";
    this.message.className = `message ${error ? "error" : warning ? "warning" : ""}`;
    this.control.setAttribute("aria-invalid", Boolean(error));
  }

  // What was entered, in words.
  entered(value) {
    return this.shown(value);
  }
}

class ChoiceField extends Field {
  makeControl() {
    if (this.isOpen) this.options.push({ level: "another value", label: "(another value)", bin: UNNAMED_BIN });
    return element(
      "select",
      new Option("(unknown)", ""),
      ...this.options.map(({ label }, at) => new Option(label, at)),
    );
  }

  hint() {
    return "";
  }

  parse(text) {
    const { bin } = this.options[text];
    return bin === UNNAMED_BIN
      ? { value: bin, note: "The model treats all rare and unseen values alike." }
      : { value: bin };
  }

  shown(value) {
    return Number.isNaN(value) ? "unknown" : (this.options.find(({ bin }) => bin === value)?.level ?? "another value");
  }

  entered() {
    return this.options[this.control.value].level;
  }
}

// A number or a date, typed as text. The browser's own inputs would read a comma or half a date silently, and by its language.
class TypedField extends Field {
  makeControl() {
    // A browser's spelling checker may send the text away.
    const settings = { type: "text", placeholder: "(unknown)", spellcheck: false, autocapitalize: "none" };
    return Object.assign(element("input"), settings, { inputMode: this.inputMode() });
  }

  hint() {
    const words = this.words.filter(([, meaning]) => meaning !== null).map(([word]) => `“${word}”`);
    const also = words.length ? `Or write ${words.join(", ")}.` : "";
    return [this.range ? `${capital(this.allowed())}.` : this.usual ? `Usually ${this.usually()}.` : "", also]
      .join(" ")
      .trim();
  }

  allowed() {
    const [least, most] = this.range.map((end) => end !== null && this.shown(end));
    return least && most
      ? `from ${least} to ${most}`
      : least
        ? `at least ${least}`
        : most
          ? `at most ${most}`
          : "any value";
  }

  usually() {
    const [low, high] = this.usual.map((end) => this.shown(end));
    const isPair = this.size === 1 && Number.isInteger(this.usual[0]) && this.usual[1] - this.usual[0] === 1;
    return low === high ? low : `${low} ${isPair ? "or" : "to"} ${high}`;
  }

  parse(text) {
    const word =
      this.words.find(([one]) => one === text) ?? this.words.find(([one]) => one.toLowerCase() === text.toLowerCase());
    const reading = word ? {} : this.parseText(text);
    if (reading.error) return reading;
    const code = word ?? this.codes.find(([one]) => one === reading.value);
    if (code?.[1] === null) return { value: NaN, note: "This is the code for an unknown value." };
    const value = code ? code[1] : this.inModelsUnit(reading.value);
    const note = code ? `The study reads this as ${this.shown(value)}.` : reading.note;
    const [doubt, isGrave] = this.doubt(value) ?? [];
    return { value, [isGrave ? "warning" : "note"]: [note, doubt].filter(Boolean).join(" ") };
  }

  // What is odd about a value, if anything, and whether that is grave.
  doubt(value) {
    const [low, high] = this.range ?? this.usual ?? [];
    if (value >= (low ?? -Infinity) && value <= (high ?? Infinity)) return;
    if (this.range) return [`Outside the study's range, which is ${this.allowed()}.`, true];
    const side = value < low ? "below" : "above";
    const isFar = high > low && Math.max(low - value, value - high) >= high - low;
    const advice = `Check the value${this.kind === "number" ? " and its unit" : ""}.`;
    return isFar ? [`Far ${side} the usual range. ${advice}`, true] : [`${capital(side)} the usual range.`, false];
  }

  // Fifteen digits undo the rounding of the product, which could move 7% past an edge at 0.07.
  inModelsUnit(value) {
    return this.size === 1 ? value : Number((value * this.size).toPrecision(15));
  }
}

class NumberField extends TypedField {
  // A phone's keypad for decimals may have no minus, and has no colon or letters.
  inputMode() {
    const least = this.range ? (this.range[0] ?? -1) : (this.usual?.[0] ?? -1);
    return least < 0 || this.unit === "seconds" || this.words.some(([, meaning]) => meaning !== null)
      ? "text"
      : "decimal";
  }

  parseText(typed) {
    const clock = this.unit === "seconds" && typed.match(/^(\d+):([0-5]\d)(?::([0-5]\d))?$/); // as training reads 13:30
    if (clock) {
      const value = 3600 * clock[1] + 60 * clock[2] + Number(clock[3] ?? 0);
      return { value, note: `Read as hours and minutes, which make ${value} seconds.` };
    }
    const text = typed.replace("−", "-");
    const value = Number(text.replace(",", "."));
    if (!/^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?$/i.test(text) || !Number.isFinite(value)) {
      return { error: "This is not a number. Write digits only, such as 12 or 12.5." };
    }
    const mayBeThousands = /^[+-]?[1-9]\d{0,2}[.,]\d{3}$/.test(text);
    if (mayBeThousands && text.includes(",")) {
      return { error: `The comma is unclear. Write ${text.replace(",", "")}, or for a decimal ${text}0.` };
    }
    if (mayBeThousands)
      return { value, note: `The point is read as a decimal point, so this is not ${text.replace(".", "")}.` };
    return /,\d/.test(text) ? { value, note: `Read as ${plain(value, 15)}.` } : { value };
  }

  shown(value, roughly = false) {
    return Number.isNaN(value) ? "unknown" : plain(value / this.size, roughly ? 4 : 14);
  }
}

class DateField extends TypedField {
  inputMode() {
    return "text";
  }

  hint() {
    return `As YYYY-MM-DD. ${super.hint()}`.trim();
  }

  // In UTC, as the model has dates. A time may follow.
  parseText(text) {
    const [, day, minute = "00:00", second = ":00"] =
      text.match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d)(:\d\d)?)?$/) ?? [];
    const moment = new Date(`${day}T${minute}${second}Z`);
    if (moment.toJSON()?.startsWith(day)) return { value: moment / 1000 }; // a browser may take 30 February for March
    return { error: "This is not a date. Write the year first, as in 2024-01-31 or 2024-01-31 13:45." };
  }

  shown(value, roughly = false) {
    const moment = new Date(1000 * (roughly ? Math.round(value / DAY) * DAY : Math.round(value))).toJSON();
    return moment?.replace(/(T00:00)?(:00)?\.000Z/, "").replace("T", " ") ?? "unknown";
  }
}

const FIELDS = { text: ChoiceField, number: NumberField, date: DateField };
