"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const COLOURS = { compute: "#7fb2ee", input: "#f2b04e", copies: "#c3a1ea", Python: "#ee8a80", compiling: "#79cda3", waiting: "#e9ebf0" };
const AXIS = 24, ROW = 30, SHORTEST = 1000;
const canvas = document.querySelector("canvas"), tip = document.getElementById("tip");
let start = 0, span = data.nanoseconds;

function add(parent, tag, text = "") {
  const element = document.createElement(tag);
  element.textContent = text;
  return (typeof parent === "string" ? document.getElementById(parent) : parent).appendChild(element);
}

function duration(nanoseconds, resolution = nanoseconds / 100) {
  const [unit, size] = nanoseconds >= 1e9 ? ["s", 1e9] : nanoseconds >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / resolution)), 0), 9);
  return nanoseconds === 0 ? "0" : `${(nanoseconds / size).toFixed(digits)} ${unit}`;
}

function fillText() {
  for (const finding of data.findings) add("findings", "li", finding);
  if (!data.findings.length) document.getElementById("findings").replaceWith("None: nothing that Stoker knows of slowed this run.");
  for (const row of data.rows) add("names", "div", `${row.name}, ${Math.round(100 * row.busy)}% busy`);
  for (const [name, colour] of Object.entries(COLOURS)) {
    const key = add("controls", "span");
    add(key, "i").style.background = colour;
    key.append(name);
  }
  if (data.stride > 1) {
    document.getElementById("help").append(
      ` To bound memory, short intervals were kept for ${duration(data.window)} in every ${duration(data.window * data.stride)}, ` +
      "which the dark marks on the axis show. Elsewhere, the heights give each activity's share.");
  }
  for (const { rows, alignments, note } of data.tables) {
    const block = add("tables", "div"), table = add(block, "table");
    rows.forEach((cells, number) => {
      const line = add(table, "tr");
      cells.forEach((cell, i) => { add(line, number ? "td" : "th", cell).style.textAlign = alignments[i] === ">" ? "right" : "left"; });
    });
    add(block, "p", note).className = "note";
  }
}

// The first interval that ends after `time`.
function firstAfter(row, time) {
  let low = 0, high = row.intervals.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.intervals[middle][1] <= time) low = middle + 1; else high = middle;
  }
  return low;
}

const xOf = time => (time - start) / span * canvas.clientWidth;
const timeAt = x => start + x / canvas.clientWidth * span;

function drawAxis(pen) {
  const power = 10 ** Math.floor(Math.log10(span / 5));
  const step = power * [5, 2, 1].find(factor => factor * power <= span / 5);
  pen.fillStyle = "#596275";
  for (let time = Math.ceil(start / step) * step; time < start + span; time += step) {
    pen.fillRect(xOf(time), 4, 1, AXIS - 8);
    pen.fillText(duration(time, step), xOf(time) + 4, 11);
  }
  const period = data.window * data.stride;
  for (let time = start - start % period; data.stride > 1 && time < start + span; time += period) {
    pen.fillRect(xOf(time), AXIS - 3, Math.max(xOf(time + data.window) - xOf(time), 1), 3);
  }
}

function drawShares(pen, row, top, height) {
  row.bins.forEach((bin, number) => {
    const left = Math.max(Math.floor(xOf(number * row.binWidth)), 0);
    const right = Math.min(Math.floor(xOf((number + 1) * row.binWidth)), canvas.clientWidth);
    let bottom = top + height;
    bin.forEach((nanoseconds, activity) => {
      if (right <= left || data.activities[activity] === "waiting") return;
      const share = height * nanoseconds / row.binWidth;
      pen.fillStyle = COLOURS[data.activities[activity]];
      pen.fillRect(left, bottom -= share, right - left, share);
    });
  });
}

function drawRow(pen, row, top) {
  const height = ROW - 4, width = canvas.clientWidth;
  pen.fillStyle = COLOURS.waiting;
  pen.fillRect(0, top, width, height);
  drawShares(pen, row, top, height);
  // While a bin is only a few pixels wide, its shares are truer than slivers of intervals.
  const thinnest = xOf(start + row.binWidth) < 8 ? 8 : 0;
  for (let i = firstAfter(row, start); i < row.intervals.length && row.intervals[i][0] < start + span; ++i) {
    const [from, to, kind] = row.intervals[i], [category, label] = data.kinds[kind];
    const left = Math.max(xOf(from), 0), length = Math.min(xOf(to), width) - left;
    if (length < thinnest) continue;
    pen.fillStyle = COLOURS[category];
    pen.fillRect(left, top, length, height);
    if (length < 4) continue;
    pen.fillStyle = "#fff";
    pen.fillRect(left, top, 1, height);
    const letters = Math.floor((length - 8) / 6.4);
    pen.fillStyle = category === "waiting" ? "#596275" : "#10141c";
    if (letters > 4) pen.fillText(label.length > letters ? label.slice(0, letters - 1) + "…" : label, left + 4, top + height / 2, length - 8);
  }
}

function draw() {
  const height = AXIS + ROW * data.rows.length;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(pen);
  data.rows.forEach((row, number) => drawRow(pen, row, AXIS + ROW * number + 2));
  document.getElementById("range").textContent = `Showing ${duration(span)} from ${duration(Math.round(start), span / 100)}`;
}

function show(from, length) {
  span = Math.min(Math.max(length, SHORTEST), data.nanoseconds);
  start = Math.min(Math.max(from, 0), data.nanoseconds - span);
  draw();
}

function zoom(factor, around = start + span / 2) {
  const scale = Math.max(factor, SHORTEST / span), period = data.window * data.stride;
  // Close up, there is something to see only in the windows that were kept.
  const kept = Math.min(Math.round(around / period), Math.floor(data.nanoseconds / period)) * period + data.window / 2;
  const isBlank = scale < 1 && span * scale < period && around % period > data.window &&
    !data.rows.some(row => row.intervals[firstAfter(row, around)]?.[0] <= around);
  show((isBlank ? kept : around) - (around - start) * scale, span * scale);
}

function describe(event) {
  const row = data.rows[Math.floor((event.offsetY - AXIS) / ROW)], time = timeAt(event.offsetX);
  const interval = row?.intervals[firstAfter(row, time)];
  tip.hidden = !interval || interval[0] > time;
  if (tip.hidden) return;
  tip.textContent = `${data.kinds[interval[2]][1]} (${duration(interval[1] - interval[0])})`;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - 540), 0)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

canvas.addEventListener("wheel", event => {
  event.preventDefault();
  zoom(2 ** (event.deltaY / 150), timeAt(event.offsetX));
}, { passive: false });
canvas.onpointerdown = event => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = event => event.buttons ? show(timeAt(-event.movementX), span) : describe(event);
canvas.onpointerleave = () => { tip.hidden = true; };
canvas.onkeydown = event => {
  const action = { ArrowUp: () => zoom(0.5), ArrowDown: () => zoom(2), ArrowLeft: () => show(start - span / 5, span), ArrowRight: () => show(start + span / 5, span) }[event.key];
  if (action) { event.preventDefault(); action(); }
};
document.getElementById("in").onclick = () => zoom(0.25);
document.getElementById("out").onclick = () => zoom(4);
document.getElementById("all").onclick = () => show(0, data.nanoseconds);
window.onresize = draw;
fillText();
draw();
