// From a row to its scores, by the steps of "From a row to a prediction" in relayforest's docs/model-file.md.
// A row has a value for each column: a number, a date in seconds since 1970, or a level's bin. NaN is missing.

const MISSING_BIN = 0;
const UNNAMED_BIN = 1;
const [SUBSET, OBLIQUE] = [2, 3]; // kinds of split
const ARRAYS = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  int16: Int16Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};

const sum = (values) => values.reduce((total, value) => total + value, 0);
const clip = (value, least, most) => Math.min(Math.max(value, least), most);

// Where each run begins when runs of these lengths are laid end to end, and then where the last ends.
function offsets(lengths) {
  const bounds = new Int32Array(lengths.length + 1);
  for (let at = 0; at < lengths.length; at++) bounds[at + 1] = bounds[at] + lengths[at];
  return bounds;
}

async function unpacked({ type, deflated }) {
  const text = atob(deflated);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new ARRAYS[type](await new Response(stream).arrayBuffer());
}

class Model {
  static async of(data) {
    const arrays = {};
    for (const [name, packed] of Object.entries(data.arrays)) arrays[name] = await unpacked(packed);
    return new Model(data, arrays);
  }

  constructor(data, arrays) {
    this.isText = data.isText;
    this.edges = arrays.edges;
    this.firstEdges = offsets(arrays.edgeCounts);
    this.trees = new Trees(arrays, data.payloadWords);
    this.votes = data.fitted
      ? new FittedVotes(data.fitted, arrays, this.trees)
      : new CountedVotes(data.nClasses, arrays, this.trees);
    this.equation = data.fitted?.equation ? new Equation(data.fitted.equation) : null;
    // About how many steps one row takes.
    const terms = this.equation?.terms.length ?? 0;
    this.cost = (this.isText.length + this.trees.length + terms) * (this.votes.width + 15);
  }

  scores(row) {
    const bins = new Uint8Array(row.length);
    for (let column = 0; column < row.length; column++) bins[column] = this.bin(column, row[column]);
    const scores = this.votes.scores(bins);
    this.equation?.scores(row).forEach((score, at) => (scores[at] += score));
    return scores;
  }

  // A number's bin is one plus the number of edges under it.
  bin(column, value) {
    if (Number.isNaN(value)) return MISSING_BIN;
    if (this.isText[column]) return value;
    let [low, high] = [this.firstEdges[column], this.firstEdges[column + 1]];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.edges[middle] < value) low = middle + 1;
      else high = middle;
    }
    return 1 + low - this.firstEdges[column];
  }
}

// A tree's split number k makes its nodes 2k + 1 and 2k + 2. Here all trees' nodes and splits are numbered in one run.
class Trees {
  constructor({ counts = [], nodes, features, kinds, cuts, payloads, standard }, payloadWords) {
    Object.assign(this, { length: counts.length, nodes, features, kinds, cuts, payloads, standard });
    this.firstSplits = offsets(counts);
    const nSplits = this.firstSplits[this.length];
    this.splitAt = new Int32Array(2 * nSplits + this.length).fill(-1);
    this.payloadAt = new Int32Array(nSplits);
    for (let tree = 0, split = 0, word = 0; tree < this.length; tree++) {
      for (; split < this.firstSplits[tree + 1]; split++) {
        this.splitAt[this.root(tree) + nodes[split]] = split;
        this.payloadAt[split] = word;
        if (kinds[split] >= SUBSET) word += payloadWords;
      }
    }
  }

  root(tree) {
    return 2 * this.firstSplits[tree] + tree;
  }

  parent(tree, node) {
    return this.root(tree) + this.nodes[(node - tree - 1) >> 1];
  }

  leaf(tree, bins) {
    let node = this.root(tree);
    for (let split; (split = this.splitAt[node]) >= 0;) node = 2 * split + tree + (this.goesRight(split, bins) ? 2 : 1);
    return node;
  }

  goesRight(split, bins) {
    const kind = this.kinds[split];
    const bin = bins[this.features[split]];
    if (kind < SUBSET) return ((bin - kind) & 255) > this.cuts[split];
    const first = this.payloadAt[split];
    if (kind !== OBLIQUE) return ((this.payloads[first + (bin >> 5)] >> (bin & 31)) & 1) === 1;
    const end = first + this.cuts[split];
    let total = 0;
    for (let word = first; word < end; word++) {
      const column = this.payloads[word] & 0xffff;
      total += (this.payloads[word] >> 16) * this.standard[256 * column + bins[column]];
    }
    return total > this.payloads[end];
  }
}

// Each bin and each leaf adds some whole steps to every score.
class FittedVotes {
  constructor({ intercepts, binUnit, leafUnit }, { binCounts, bins, leaves }, trees) {
    Object.assign(this, { intercepts, binUnit, leafUnit, bins, leaves, trees, width: intercepts.length });
    this.firstBins = offsets(binCounts);
    this.leafNumbers = offsets(trees.splitAt.map((split) => split < 0));
  }

  scores(bins) {
    const [ofBins, ofLeaves] = [new Float64Array(this.width), new Float64Array(this.width)];
    for (let column = 0; column < bins.length; column++)
      this.add(ofBins, this.bins, this.firstBins[column] + bins[column]);
    for (let tree = 0; tree < this.trees.length; tree++) {
      this.add(ofLeaves, this.leaves, this.leafNumbers[this.trees.leaf(tree, bins)]);
    }
    return this.intercepts.map((intercept, at) => ofBins[at] * this.binUnit + ofLeaves[at] * this.leafUnit + intercept);
  }

  add(totals, steps, line) {
    for (let at = 0; at < this.width; at++) totals[at] += steps[line * this.width + at];
  }
}

// Each tree gives the votes of the deepest node on the row's path that has any.
class CountedVotes {
  constructor(nClasses, { voteCounts, voteClasses, voteValues }, trees) {
    Object.assign(this, {
      width: nClasses,
      bounds: offsets(voteCounts),
      classes: voteClasses,
      values: voteValues,
      trees,
    });
  }

  scores(bins) {
    const { trees, bounds } = this;
    const totals = new Float64Array(this.width);
    for (let tree = 0; tree < trees.length; tree++) {
      let node = trees.leaf(tree, bins);
      while (bounds[node] === bounds[node + 1] && node !== trees.root(tree)) node = trees.parent(tree, node);
      for (let vote = bounds[node]; vote < bounds[node + 1]; vote++) totals[this.classes[vote]] += this.values[vote];
    }
    return totals;
  }
}

// The regression of a formula, on the values themselves. Each term multiplies some *parts* of its variables.
class Equation {
  constructor(data) {
    Object.assign(this, data);
  }

  scores(row) {
    const parts = this.variables.map((variable) => this.parts(variable, row[variable.feature]));
    const scores = this.coefficients[0].map(() => 0);
    this.terms.forEach((factors, term) => {
      const value = factors.reduce((product, [variable, part]) => product * parts[variable][part], 1);
      this.coefficients[term].forEach((coefficient, at) => (scores[at] += coefficient * value));
    });
    return scores.map((score) => clip(score, -this.largestScore, this.largestScore));
  }

  parts(variable, value) {
    const { levels, flags, fill, knots } = variable;
    const own = this.transformed(variable, value);
    const flagged = flags.map((flag) => (flag === MISSING_BIN ? Number.isNaN(own) : own === flag));
    if (levels.length) {
      const others = levels.slice(1).map((level) => own === level);
      return [!others.includes(true), ...others, ...flagged].map(Number);
    }
    const filled = Number.isNaN(own) ? fill : own;
    return [filled, ...splineParts(filled, knots), ...flagged.map(Number)];
  }

  // NaN where a value is missing, or has no logarithm.
  transformed({ is_date, shift }, value) {
    const own = clip(is_date ? value / this.year + this.firstYear : value, -this.largestNumber, this.largestNumber);
    return shift === null ? own : own + shift > 0 ? Math.log(own + shift) : NaN;
  }

  // What the regression takes in place of this value of a column, since it has no term for it. Undefined if it has.
  standIn(column, value) {
    for (const variable of this.variables.filter(({ feature }) => feature === column)) {
      const { levels, flags, fill, shift } = variable;
      const isMissing = Number.isNaN(this.transformed(variable, value));
      if (isMissing ? flags.includes(MISSING_BIN) : !levels.length || [...levels, ...flags].includes(value)) continue;
      if (levels.length) return levels[0];
      const own = shift === null ? fill : Math.exp(fill) - shift;
      return variable.is_date ? (own - this.firstYear) * this.year : own;
    }
  }

  lacksLogarithm(column, value) {
    const lacks = (variable) => variable.feature === column && Number.isNaN(this.transformed(variable, value));
    return !Number.isNaN(value) && this.variables.some(lacks);
  }
}

// The cubic parts of a restricted cubic spline, in Harrell's form and scale. Past the last knot they go on straight.
function splineParts(value, knots) {
  const [before, last] = knots.slice(-2);
  const [inside, beyond] = [Math.min(value, last), Math.max(value - last, 0)];
  const cube = (knot) => Math.max(inside - knot, 0) ** 3;
  return knots.slice(0, -2).map((knot) => {
    const cubes = cube(knot) - cube(before) * ((last - knot) / (last - before));
    return (cubes + 3 * (last - knot) * (before - knot) * beyond) / (last - knots[0]) ** 2;
  });
}
