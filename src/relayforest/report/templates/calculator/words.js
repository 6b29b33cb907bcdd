// Numbers in words, and the small parts of the page. Names only ever become text nodes, and never markup.

// Such as element("p.small", "Some ", quoted(name)).
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  made.append(...children);
  return made;
}

// A name, which may break after an underscore. One in Arabic does not turn the sentence round.
const isolated = (name) =>
  element("bdi", ...name.split(/(_)/).flatMap((one) => (one === "_" ? [one, element("wbr")] : one)));
const quoted = (name) => element("span", "“", isolated(name), "”");
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const withMinus = (text) => text.replace(/^-/, "−");

// As one would type it, so with no mark between thousands.
const plain = (value, digits = 12) => withMinus(String(Number(value.toPrecision(digits))));

// With -2 decimals, to whole hundreds. Adding 0 takes the sign off a negative zero.
const rounded = (value, decimals) => Math.round(value * 10 ** decimals) / 10 ** decimals + 0;

function fixed(value, decimals) {
  const [own, digits] = [rounded(value, decimals), clip(decimals, 0, 20)];
  return withMinus(own.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }));
}

// No model is certain, so a chance never reads as 0% or 100%.
function percent(chance, decimals = chance < 0.0095 ? 1 : 0) {
  const [text, least] = [fixed(100 * chance, decimals), 10 ** -decimals];
  if (100 * chance < least) return `under ${fixed(least, decimals)}%`;
  return 100 * chance > 100 - least ? `over ${fixed(100 - least, decimals)}%` : `${text}%`;
}

function frequency(chance) {
  if (chance < 0.001) return "fewer than 1 in 1,000";
  if (chance < 0.0095) return `about ${fixed(1000 * chance, 0)} in 1,000`;
  return chance > 0.99 ? "more than 99 in 100" : `about ${fixed(100 * chance, 0)} in 100`;
}

// How the reasons for a chance are written.
const CHANCES = {
  times: 100,
  decimals: (largest) => (largest < 1 ? 2 : 1),
  total: (points, decimals) => percent(points / 100, decimals),
  changes: "percentage points",
};

// A hundred dots, of which this share is filled. It has no text, since it repeats the sentence.
function crowd(chance) {
  const filled = chance < 0.0095 ? 0.5 : chance > 0.99 ? 99.5 : Math.round(100 * chance);
  const dots = Array.from({ length: 100 }, (_, at) =>
    element(at + 1 <= filled ? "i.full" : at < filled ? "i.part" : "i"),
  );
  return element("div.crowd", ...dots);
}

// The first cell of a row names it.
function table(headings, rows) {
  const heading = (scope, content) => Object.assign(element("th", content), { scope });
  const line = ([name, ...cells]) => element("tr", heading("row", name), ...cells.map((cell) => element("td", cell)));
  const head = element("tr", ...headings.map((content) => heading("col", content)));
  return element("table", element("thead", head), element("tbody", ...rows.map(line)));
}
