// A score with its interval against another quantity. Every figure in a chart is also in the table beside it.
const CHART_HEIGHT = 262;
const MARGIN = { left: 42, right: 16, top: 26, bottom: 26 };
const LABEL = { character: 6.6, height: 14 };

function roundTicks(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => (high - low) / size <= most);
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

// An axis has its two ends, and ticks as [value, label].
function costAxis(costs) {
  const [low, high] = [Math.min(...costs), Math.max(...costs)];
  if (low > 0 && high / low > 20) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const ticks = Array.from({ length: last - first + 1 }, (_, index) => 10 ** (first + index));
    return { scale: Math.log10, ends: [ticks[0], ticks.at(-1)], ticks: ticks.map((cost) => [cost, dollars(cost)]) };
  }
  const ticks = roundTicks(0, high * 1.05 || 1, 4);
  return { ends: [0, ticks.at(-1)], ticks: ticks.map((cost) => [cost, dollars(cost)]) };
}

function timeAxis(times) {
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const room = Math.max((last - first) * 0.06, 60e3);
  const parts = last - first > 3 * 86400e3 ? { year: "numeric", month: "short", day: "numeric" } : { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const ticks = last - first < 180e3 ? [first] : [first, (first + last) / 2, last];
  return { ends: [first - room, last + room], ticks: ticks.map((time) => [time, new Date(time).toLocaleString("en", { ...parts, timeZone: "UTC" })]) };
}

// `points` have key, x, score, interval, href and isRanked. Those with the same `series` are joined.
// A `label` shows if it has room. The `name` stands above the chart while the point has the pointer or the focus.
function scatter(description, points, axis) {
  const inner = Math.min(document.documentElement.clientWidth, 1240) - (innerWidth > 720 ? 90 : 50);
  const width = inner > 888 ? (inner - 48) / 2 : inner;
  const ticks = roundTicks(Math.min(...points.map((point) => point.interval[0])), Math.max(...points.map((point) => point.interval[1])), 5);
  const scale = axis.scale ?? Number;
  const between = (value, low, high, from, to) => from + ((value - low) / (high - low)) * (to - from);
  const x = (value) => between(scale(value), scale(axis.ends[0]), scale(axis.ends[1]), MARGIN.left, width - MARGIN.right);
  const y = (value) => between(value, ticks[0], ticks.at(-1), CHART_HEIGHT - MARGIN.bottom, MARGIN.top);
  const series = new Set(points.map((point) => point.series).filter(Boolean));
  const path = (name) => points.filter((point) => point.series === name).sort((a, b) => a.x - b.x).map((point) => `${x(point.x)},${y(point.score)}`);
  const taken = points.map((point) => ({ left: x(point.x) - 4, right: x(point.x) + 4, middle: y(point.score) }));
  const anchor = (at) => (at > width - 50 ? "end" : at < 70 ? "start" : "middle");
  return h(
    "svg.chart",
    { viewBox: `0 0 ${width} ${CHART_HEIGHT}`, role: "group", "aria-label": description },
    ticks.map((tick) => [
      h("line.grid", { x1: MARGIN.left, x2: width - MARGIN.right, y1: y(tick), y2: y(tick) }),
      h("text", { x: MARGIN.left - 6, y: y(tick) + 4, "text-anchor": "end" }, `${count(100 * tick, 1)}%`),
    ]),
    axis.ticks.map(([value, label]) => h("text", { x: x(value), y: CHART_HEIGHT - 6, "text-anchor": anchor(x(value)) }, label)),
    [...series].map((name) => h("polyline", { points: path(name).join(" ") })),
    points.map((point) =>
      h(
        point.isRanked ? "g.point" : "g.point.unranked",
        { "data-key": point.key },
        h("line", { x1: x(point.x), x2: x(point.x), y1: y(point.interval[0]), y2: y(point.interval[1]) }),
        h("svg:a", { href: point.href, "aria-label": point.name }, h("circle", { cx: x(point.x), cy: y(point.score), r: 4.5 })),
        h("text.name", { x: 0, y: 12, "aria-hidden": "true" }, point.name),
        point.label && pointLabel(point.label, x(point.x), y(point.score), width, taken),
      ),
    ),
  );
}

// On the first side that is free. A label that fits nowhere is left out, never cut.
function pointLabel(text, x, y, width, taken) {
  const length = text.length * LABEL.character;
  const places = [0, -1, 1].flatMap((shift) => [x + 8, x - 8 - length].map((left) => ({ left, right: left + length, middle: y + shift * LABEL.height })));
  const meets = (a, b) => a.left < b.right && b.left < a.right && Math.abs(a.middle - b.middle) < LABEL.height;
  const place = places.find((own) => own.left > MARGIN.left && own.right < width && !taken.some((other) => meets(own, other)));
  if (!place) return null;
  taken.push(place);
  const isRight = place.left > x;
  return h("text.label", { x: isRight ? place.left : place.right, y: place.middle + 4, "text-anchor": isRight ? "start" : "end" }, text);
}
