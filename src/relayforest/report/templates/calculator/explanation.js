// What raised or lowered a prediction: Shapley values against one made-up patient.
//
// A walk turns that patient's row into this one, a group of columns at a time, and credits each group with the change at
// its step. The credits of any walk add up to the whole change, and their mean over all orders is the Shapley value.

const STEPS_TO_SPEND = 4e6; // so that the page keeps up with typing
const MOST_ORDERS = 100;

// The groups of columns that differ between the rows. Those left unknown count as one, or they would crowd out the rest.
function differingGroups(row, typicalRow, matters) {
  const differing = [...row.keys()].filter((column) => matters[column] && !Object.is(row[column], typicalRow[column]));
  const unknown = differing.filter((column) => Number.isNaN(row[column]));
  const given = differing.filter((column) => !Number.isNaN(row[column]));
  return [...given.map((column) => [column]), ...(unknown.length ? [unknown] : [])];
}

// Each group's share of `valueOf(row) - valueOf(typicalRow)`. `cost` is about the steps that `valueOf` takes.
function shapleyValues(valueOf, row, typicalRow, groups, cost) {
  const calls = STEPS_TO_SPEND / cost;
  const nOrders = clip(Math.floor(calls / (2 * groups.length)), 1, MOST_ORDERS);
  const isSmall = 2 ** groups.length <= 2 * groups.length * nOrders;
  return isSmall
    ? overAllOrders(valueOf, row, typicalRow, groups)
    : overSomeOrders(valueOf, row, typicalRow, groups, nOrders);
}

// Exactly, from the value of each subset of the groups. A subset is the bits of a number.
function overAllOrders(valueOf, row, typicalRow, groups) {
  const n = groups.length;
  const members = (subset) => groups.filter((_, at) => (subset >> at) & 1);
  const values = Array.from({ length: 2 ** n }, (_, subset) => {
    const mixed = [...typicalRow];
    for (const column of members(subset).flat()) mixed[column] = row[column];
    return valueOf(mixed);
  });
  const weights = [1 / n]; // the share of orders in which a group follows just one given subset, by its size
  for (let size = 1; size < n; size++) weights.push((weights[size - 1] * size) / (n - size));
  const gain = (subset, at) => weights[members(subset).length] * (values[subset | (1 << at)] - values[subset]);
  return groups.map((_, at) => sum(values.map((_, subset) => ((subset >> at) & 1 ? 0 : gain(subset, at)))));
}

// Each order is also walked backwards, which shares out the joint effect of any pair exactly.
function overSomeOrders(valueOf, row, typicalRow, groups, nOrders) {
  const [credits, order, start] = [groups.map(() => 0), [...groups.keys()], valueOf(typicalRow)];
  let state = 1; // of Lehmer's generator. It starts alike each time, so the same row gets the same explanation.
  for (let walk = 0; walk < 2 * nOrders; walk++) {
    if (walk % 2) order.reverse();
    else {
      for (let last = order.length - 1; last > 0; last--) {
        const other = (state = (state * 48271) % 2147483647) % (last + 1);
        [order[last], order[other]] = [order[other], order[last]];
      }
    }
    const mixed = [...typicalRow];
    let before = start;
    for (const at of order) {
      for (const column of groups[at]) mixed[column] = row[column];
      const after = valueOf(mixed);
      credits[at] += (after - before) / (2 * nOrders);
      before = after;
    }
  }
  return credits;
}
