// A time to an event: from scores to each cause's risk by some times, as `Survival` goes, and those in words.

class Outcome {
  constructor(data) {
    Object.assign(this, data);
    this.competes = this.causes.length > 1;
    const times = this.times.map((time) => time.label);
    this.menus = [
      { label: "Risk by", options: times, chosen: times.length >> 1 },
      { label: "Risk of", options: this.competes ? ["any cause", ...this.causes] : [this.event], chosen: 0 },
    ];
  }

  predict(scores) {
    const ratios = this.ratios(scores, this.tilts);
    const incidence = [];
    let [alive, soFar] = [1, this.causes.map(() => 0)];
    for (const [interval, baseline] of this.hazards.entries()) {
      const hazards = baseline.map((hazard, cause) => hazard * ratios[this.spanOf[interval]][cause]);
      const whole = sum(hazards);
      const after = (share) =>
        soFar.map((risk, at) => risk - ((alive * hazards[at]) / whole) * Math.expm1(-whole * share));
      while (this.times[incidence.length]?.interval === interval)
        incidence.push(after(this.times[incidence.length].share));
      [soFar, alive] = [after(1), alive * Math.exp(-whole)];
    }
    const weights = this.riskWeights.flat();
    const risk = Math.log(
      sum(
        this.ratios(scores, this.riskTilts)
          .flat()
          .map((ratio, at) => ratio * weights[at]),
      ),
    );
    return { risk, survival: incidence.map((risks) => clip(1 - sum(risks), 0, 1)), incidence };
  }

  // Of the hazard to the baseline, for each span and cause. The scores are each cause's level, and then its tilt.
  ratios(scores, tilts) {
    const [n, most] = [this.causes.length, this.largestLogRatio];
    return tilts.map((tilt) =>
      this.causes.map((_, at) => Math.exp(clip(scores[at] + tilt * scores[n + at], -most, most))),
    );
  }

  describe(predicted, [time, kind], typical) {
    const riskOf = ({ incidence }, at) => (kind ? incidence[at][kind - 1] : sum(incidence[at]));
    const [risk, by] = [riskOf(predicted, time), this.times[time].label];
    const event = () =>
      this.competes ? ["an event of ", isolated(this.menus[1].options[kind])] : [isolated(this.event)];
    const has = !this.competes && this.event.startsWith("“") ? "have the event " : "have ";
    const ratio = plain(Math.exp(predicted.risk - typical.predicted.risk), 2);
    const rows = this.times.map(({ label }, at) => [
      label,
      percent(riskOf(predicted, at)),
      percent(predicted.survival[at]),
    ]);
    return {
      figure: [percent(risk), element("small", ` by ${by}`)],
      sentence: [`${capital(frequency(risk))} people like this ${has}`, ...event(), ` by ${by}.`],
      details: [
        crowd(risk),
        table(["By", kind ? "Risk of this cause" : "Risk", "No event"], rows),
        element(
          "p.small",
          `The hazard${this.competes ? " of any event" : ""} is about ${ratio} times that of the ${typical.name}.`,
        ),
      ],
      subject: [`the risk by ${by}`],
      measure: (other) => riskOf(other, time),
      format: CHANCES,
    };
  }
}
