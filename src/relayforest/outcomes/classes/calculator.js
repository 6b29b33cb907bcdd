// Classes: from scores to probabilities, as `Forest.predictions_of` goes, and those in words.

const CLASSES_LISTED = 10;

class Outcome {
  constructor(data) {
    Object.assign(this, data);
    this.menus = [];
  }

  predict(scores) {
    const weighted = (shares) => Array.from(shares, (share, at) => share * this.classScale[at]);
    let shares = weighted(this.prior ? scores : this.odds(scores));
    if (this.prior && sum(shares) === 0) shares = weighted(this.prior); // every tree abstained
    let probabilities = normalised(shares.map((share) => share ** this.power));
    if (this.calibration) {
      const { smoothing, slope, intercepts } = this.calibration;
      const logs = probabilities.map((probability, at) => slope * Math.log(probability + smoothing) + intercepts[at]);
      const largest = Math.max(...logs);
      probabilities = normalised(logs.map((log) => Math.exp(log - largest)));
    }
    return { prediction: this.classes[this.decided(probabilities)], probabilities };
  }

  // Two classes share one fitted score, the log odds of the second.
  odds(scores) {
    const odds = Array.from(scores, (score) => Math.exp(clip(score, -this.largestScore, this.largestScore)));
    return this.classes.length === 2 ? [1, odds[0]] : odds;
  }

  decided(probabilities) {
    const threshold = this.calibration?.threshold;
    if (!threshold) return probabilities.indexOf(Math.max(...probabilities));
    return probabilities[this.positive] >= threshold ? this.positive : 1 - this.positive;
  }

  describe({ prediction, probabilities }) {
    const shown = this.positive ?? this.decided(probabilities);
    const [name, chance] = [this.classes[shown], probabilities[shown]];
    const statement = this.isWeighted
      ? ["The weighted score of ", quoted(name), ` is ${percent(chance)}.`]
      : [`For ${frequency(chance)} people like this, `, quoted(this.label), " is ", quoted(name), "."];
    return {
      figure: this.positive === null ? [isolated(name), `: ${percent(chance)}`] : [percent(chance)],
      sentence: [...statement, ...this.decision(prediction)],
      details: this.positive === null ? [this.ranking(probabilities)] : this.isWeighted ? [] : [crowd(chance)],
      subject: [this.isWeighted ? "the score of " : "the chance of ", quoted(name)],
      measure: (other) => other.probabilities[shown],
      format: CHANCES,
    };
  }

  decision(prediction) {
    const threshold = this.calibration?.threshold;
    if (!threshold)
      return this.classes.length > 2 ? [` That is the ${this.isWeighted ? "highest" : "likeliest class"}.`] : [];
    const side = prediction === this.classes[this.positive] ? "reaches" : "is under";
    return [
      ` That ${side} the model's threshold of ${plain(100 * threshold)}%, so it predicts `,
      quoted(prediction),
      ".",
    ];
  }

  ranking(probabilities) {
    const order = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
    const others = order.length > CLASSES_LISTED ? order.splice(CLASSES_LISTED - 1) : [];
    const rows = order.map((at) => [isolated(this.classes[at]), percent(probabilities[at])]);
    if (others.length) rows.push([`${others.length} others`, percent(sum(others.map((at) => probabilities[at])))]);
    return table([isolated(this.label), this.isWeighted ? "Score" : "Chance"], rows);
  }
}

function normalised(shares) {
  const total = sum(shares);
  return shares.map((share) => share / total);
}
