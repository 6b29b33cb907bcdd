// A number: from its score to the prediction and its interval, as `Number` goes, and those in words.

class Outcome {
  constructor(data) {
    Object.assign(this, data);
    this.menus = [];
  }

  predict([score]) {
    const cut = (value) => clip(value, this.allowed[0] ?? -Infinity, this.allowed[1] ?? Infinity);
    const prediction = cut(this.center + this.scale * score);
    return { prediction, lower: cut(prediction - this.margin), upper: cut(prediction + this.margin) };
  }

  describe({ prediction, lower, upper }) {
    // Digits much finer than the interval would claim a precision that the model lacks.
    const decimals = 1 - Math.floor(Math.log10(Math.min(this.margin || this.scale, this.scale / 2)));
    const unit = () => (this.unit ? [this.unit === "%" ? "" : " ", isolated(this.unit)] : []);
    const amount = (value) => [fixed(value, decimals), ...unit()];
    return {
      figure: amount(prediction),
      sentence: [
        "The model expects ",
        quoted(this.label),
        " to be about ",
        ...amount(prediction),
        `. For about ${plain(100 * this.level)} in 100 people like this, it lies between ${fixed(lower, decimals)} and `,
        ...amount(upper),
        ".",
      ],
      details: [],
      subject: ["the prediction"],
      measure: (other) => other.prediction,
      format: { times: 1, decimals: () => decimals, total: fixed, changes: this.unit },
    };
  }
}
