// Draws the report from the JSON in the page. Strings from the data only ever become text nodes or tooltips.
"use strict";

const byId = (id) => document.getElementById(id);
const { splits, headings, cards, gallery } = JSON.parse(byId("data").textContent);
const CARDS_AT_ONCE = 36;
const SPLIT_COLOURS = 8;
const hasSplits = splits.length > 1;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const withTooltip = (made, title) => Object.assign(made, { title });
const colour = (split) => `split${split % SPLIT_COLOURS}`;
const splitName = (split) => splits[split].name || "all";
const named = (tag, split) => element(tag, `named ${colour(split)}`, splitName(split));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// Histograms

// A number on an axis, with enough digits to tell it from one that is `width` away.
function axisNumber(unclamped, width) {
  const clamp = (number) => Math.min(Math.max(number, -Number.MAX_VALUE), Number.MAX_VALUE);
  const value = clamp(unclamped);
  const size = Math.abs(value);
  if (size <= clamp(width) / 1000) return "0";
  const digits = Math.min(17, Math.max(2, Math.floor(Math.log10(size)) - Math.floor(Math.log10(width)) + 1));
  const rounded = Number(value.toPrecision(digits));
  if (!Number.isFinite(rounded)) return value.toExponential(digits - 1);
  if (size >= 1e15 || size < 1e-4) return rounded.toExponential();
  const notation = size >= 1e5 && digits <= 3 ? "compact" : "standard";
  return rounded.toLocaleString("en", { notation, maximumSignificantDigits: digits });
}

function histogram([scale, start, width, shares], unit) {
  const [WIDTH, HEIGHT, LEFT, TOP, BASE] = [350, 122, 34, 8, 102];
  const count = Math.max(...shares.map((each) => each.length)) - 2;
  const edge = (bin, less = 0) => {
    // `bin * width` overflows for a range wider than the largest number, although the edge does not.
    const at = (Number.isFinite(bin * width) ? start + bin * width : (start / width + bin) * width) - less;
    return scale === "logarithmic" ? axisNumber(10 ** at, 10 ** at / 5) : axisNumber(at, less || width);
  };
  const isOneEach = scale === "integer" && width === 1;
  const range = (bin) => {
    if (bin < 0) return `Below ${edge(0)}`;
    if (bin === count) return `${edge(count)} and above`;
    return isOneEach ? edge(bin) : `${edge(bin)} to ${edge(bin + 1, scale === "integer" ? 1 : 0)}`;
  };

  // Bins -1 and `count` are the open-ended ones. Each stands apart, and only if it holds something.
  const holds = (bin) => shares.some((each) => each[bin + 1] > 0);
  const [hasBelow, hasAbove] = [holds(-1), holds(count)];
  const APART = 40;
  const left = LEFT + (hasBelow ? APART : 0);
  const right = WIDTH - 2 - (hasAbove ? APART : 0);
  const x = (bin) => left + ((right - left) * bin) / count;
  const sides = (bin) => {
    if (bin < 0) return [LEFT + 4, LEFT + 18];
    return bin === count ? [WIDTH - 20, WIDTH - 6] : [x(bin), x(bin + 1)];
  };
  const bins = Array.from({ length: count }, (_, bin) => bin);
  const runs = [bins, ...(hasBelow ? [[-1]] : []), ...(hasAbove ? [[count]] : [])];
  const most = Math.max(...shares.flat());
  const ceiling = [20, 40, 60, 80, 100, 160, 200, 300, 400, 600, 800, 1000].find((each) => each >= most);
  const y = (share) => BASE - (share && Math.max(1.5, ((BASE - TOP) * share) / ceiling));

  const chart = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Histogram" });
  const write = (text, x, y, anchor) => chart.append(shape("text", { x, y, "text-anchor": anchor }, text));
  for (const share of [0, ceiling / 2, ceiling]) {
    chart.append(shape("line", { x1: LEFT, x2: WIDTH, y1: y(share), y2: y(share) }));
    write(`${share / 10}%`, LEFT - 4, y(share) + 3.5, "end");
  }
  shares.forEach((each, split) => {
    if (!each.length) return;
    const outline = (run) => {
      const steps = run.map((bin) => `V${y(each[bin + 1])}H${sides(bin)[1]}`);
      return `M${sides(run[0])[0]},${BASE}${steps.join("")}V${BASE}`;
    };
    chart.append(shape("path", { class: colour(split), d: runs.map(outline).join("") }));
  });

  // Ticks fall on round numbers, as close together as the length of their text allows.
  const needed = 6.8 * Math.max(...[...bins, count].map((bin) => edge(bin).length)) + 16;
  const strides = String(width).replace(/^[0.]+/, "")[0] === "5" ? [1, 2, 4, 10, 20] : [1, 2, 5, 10, 20];
  const stride = strides.find((each) => each >= count / 8 && x(each) - x(0) >= needed) ?? count;
  const ticks = isOneEach ? bins : [...bins, count];
  const round = ticks.filter((bin) => (Math.round(start / width) + bin) % stride === 0);
  for (const bin of round.length > 1 ? round : [0, ticks.at(-1)]) {
    const [text, at] = [edge(bin), x(isOneEach ? bin + 0.5 : bin)];
    const half = 3.4 * text.length;
    const middle = Math.min(Math.max(at, (hasBelow ? left - 4 : 0) + half), right + 2 - half);
    chart.append(shape("line", { x1: at, x2: at, y1: BASE, y2: BASE + 5 }));
    write(text, middle, BASE + 16, "middle");
  }
  if (hasBelow) write("less", LEFT + 11, BASE + 16, "middle");
  if (hasAbove) write("more", WIDTH, BASE + 16, "end");

  for (const bin of runs.flat()) {
    const [from, to] = sides(bin);
    const percent = (share) => (share === 1 ? "0.1% or less" : `${share / 10}%`);
    const lines = shares.flatMap((each, split) => (each.length ? `${splitName(split)}: ${percent(each[bin + 1])}` : []));
    const tooltip = shape("title", {}, [range(bin), ...lines].join("\n"));
    chart.append(shape("rect", { x: from, y: 0, width: to - from, height: BASE }, tooltip));
  }
  const remark = [unit, scale === "logarithmic" && "Logarithmic scale."].filter(Boolean).join(" ");
  return element("div", "", chart, element("p", "remark", remark));
}

// Cards

function splitsHeading(columnsBefore, shown = [...splits.keys()]) {
  const cells = shown.map((split) => withTooltip(named("th", split), splitName(split)));
  const blank = Object.assign(element("td"), { colSpan: columnsBefore });
  return hasSplits ? element("thead", "", element("tr", "", blank, ...cells)) : "";
}

function topValues(card) {
  // A full bar is at least 5%, so that values that hardly repeat do not look common.
  const most = Math.max(500, ...card.top.flatMap((row) => row.slice(1)));
  // A split that lacks the feature has no figure but its presence.
  const having = [...splits.keys()].filter((split) => card.cells[split].includes("|"));
  const percent = (share) => {
    if (share === null) return "?";
    if (share % 10000 === 0) return `${share / 100}%`;
    if (share < 10) return "<0.1%";
    return share > 9990 ? ">99.9%" : `${card.sketched ? "≈" : ""}${(share / 100).toFixed(1)}%`;
  };
  const rows = card.top.map(([value, ...shares]) => {
    const bars = having.map((split) => {
      const share = shares[split];
      const bar = element("div", `bar ${colour(split)}`);
      bar.style.width = share ? `max(1px, ${(100 * share) / most}%)` : "0";
      return bar;
    });
    const isBlank = !value.trim();
    const label = element("th", isBlank && "faint", isBlank ? (value ? "spaces" : "empty") : value);
    const cells = having.map((split) => element("td", !shares[split] && "faint", percent(shares[split])));
    return element("tr", "", withTooltip(label, value), element("td", "bars", ...bars), ...cells);
  });
  const table = element("table", "top", splitsHeading(2, having), element("tbody", "", ...rows));
  return element("div", "scrolls", table);
}

// A very long number may wrap after a comma, so that every split stays in view.
function breakable(text) {
  return /^\S{14}/.test(text) ? text.split(/(?<=,)/).flatMap((part) => [part, element("wbr")]) : [text];
}

function figures(card) {
  const columns = card.cells.map((cells) => cells.split("|"));
  const rows = headings.flatMap((heading, row) => {
    if (!columns.some((cells) => cells[row])) return [];
    const cells = columns.map((cells) => element("td", !cells[row] && "faint", ...breakable(cells[row] || "–")));
    return element("tr", "", element("th", "", heading), ...cells);
  });
  return element("div", "figures scrolls", element("table", "", splitsHeading(1), element("tbody", "", ...rows)));
}

function chartOf(card) {
  if (card.top) return topValues(card);
  if (card.bins) return histogram(card.bins, card.type === "binary" && "Sizes in bytes.");
  const has = (heading) => card.cells.some((cells) => cells.split("|")[headings.indexOf(heading)]);
  if (has("Smallest")) return element("p", "remark", "Every value has the same size.");
  if (has("Minimum")) return element("p", "remark", "Every finite value is the same.");
  return element("p", "remark", card.type === "float" ? "No finite values." : "No values.");
}

function drawCard(card) {
  const title = element("div", "title", element("h3", "", card.name), element("span", "chip", card.type));
  if (card.also) title.append(element("span", "chip warning", `also ${card.also.join(", ")}`));
  if (card.differs) {
    const [percent, aspect, one, other] = card.differs;
    const chip = element("span", "chip warning differs", `${percent}% difference in ${aspect}`);
    title.append(withTooltip(chip, `Between ${splitName(one)} and ${splitName(other)}, beyond chance`));
  }
  return element("article", "", title, chartOf(card), figures(card));
}

// Gallery

const boxColours = new Map();

function drawBox([top, left, bottom, right, label]) {
  // Steps of the golden angle keep each new class's hue far from those before it.
  if (!boxColours.has(label)) boxColours.set(label, `hsl(${50 + 137.5 * boxColours.size} 95% 68%)`);
  const box = element("div", left > 0.7 ? "box right" : "box", label && element("span", "", label));
  const sides = { top, left, height: bottom - top, width: right - left };
  for (const [side, fraction] of Object.entries(sides)) box.style[side] = `${100 * fraction}%`;
  box.style.setProperty("--box", boxColours.get(label));
  return box;
}

function drawImage(image, boxes) {
  if (image.problem) return withTooltip(element("div", "placeholder", image.problem), image.name);
  const [HEIGHT, WIDEST, THINNEST] = [130, 330, 4];
  const pixels = Object.assign(element("img"), { src: image.source, alt: image.name });
  const picture = element("div", image.tiny ? "picture tiny" : "picture", pixels, ...boxes.map(drawBox));
  const width = Math.max(THINNEST, Math.min(WIDEST, HEIGHT * image.ratio));
  picture.style.width = `${width}px`;
  picture.style.aspectRatio = Math.min(Math.max(image.ratio, THINNEST / HEIGHT), WIDEST / THINNEST);
  return picture;
}

function drawRecord({ images, label, boxes, note, place }) {
  const pictures = images.map((image, index) => drawImage(image, index ? [] : boxes));
  const about = images.map((image) => (images.length > 1 ? `${image.name}: ${image.about}` : image.about));
  const caption = element("figcaption", "", element("b", "", label));
  caption.append(...about.map((line) => element("p", "faint", line)), element("p", "warning", note));
  return withTooltip(element("figure", "", element("div", "images", ...pictures), caption), place);
}

function drawGallery() {
  gallery.forEach((records, split) => {
    if (!records.length) return;
    const strip = element("div", "strip", ...records.map(drawRecord));
    byId("gallery").append(hasSplits ? named("h3", split) : "", strip);
  });
  byId("expand").addEventListener("click", ({ target }) => {
    const isExpanded = byId("gallery").classList.toggle("expanded");
    target.textContent = isExpanded ? "Show fewer" : "Show all";
    target.setAttribute("aria-expanded", isExpanded);
  });
}

// Searching and paging

let matches = [];
const featureCount = (some) => new Set(some.map((card) => card.name)).size;
const nearTheEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawMore(), { rootMargin: "600px" });

function drawMore() {
  const drawn = byId("cards").childElementCount;
  byId("cards").append(...matches.slice(drawn, drawn + CARDS_AT_ONCE).map(drawCard));
  byId("more").hidden = drawn + CARDS_AT_ONCE >= matches.length;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (text) => words.every((word) => text.toLowerCase().includes(word));
  const allText = (card) => [card.name, ...(card.top ?? []).map(([value]) => value)].join("\n");
  // Features that match by name come before those that match only by a value.
  const byName = cards.filter((card) => hasWords(card.name));
  matches = [...byName, ...cards.filter((card) => !hasWords(card.name) && hasWords(allText(card)))];

  const differing = featureCount(cards.filter((card) => card.differs));
  const order = differing
    ? `${differing.toLocaleString("en")} with a difference between splits, largest first`
    : `by name${hasSplits ? "; none differs between splits by more than chance" : ""}`;
  const found = `${featureCount(matches).toLocaleString("en")} of ${counted(featureCount(cards), "feature")}`;
  byId("found").textContent = words.length ? found : cards.length ? order : "none";
  byId("gallery").hidden = words.length > 0 || !gallery.some((records) => records.length);
  byId("cards").replaceChildren();
  drawMore();
}

const records = splits.reduce((sum, split) => sum + split.records, 0);
byId("totals").textContent = `${counted(records, "record")}, ${counted(featureCount(cards), "feature")}.`;
splits.forEach(({ name, records }, split) => {
  const size = element("span", "faint", counted(records, "record"));
  if (name || hasSplits) byId("legend").append(element("li", "", named("b", split), " ", size));
});
byId("measure").hidden = !hasSplits;
byId("search").addEventListener("input", search);
byId("more").addEventListener("click", drawMore);
nearTheEnd.observe(byId("more"));
drawGallery();
search();
