"use strict";
const $ = id => document.getElementById(id);
const { run, comparison } = JSON.parse($("data").textContent);
const PARTS = {
  compute: { colour: "#6ea8ea", meaning: "Running the layers" },
  input: { colour: "#f2b04e", meaning: "Getting the next batch" },
  copies: { colour: "#c3a1ea", meaning: "Moving arrays" },
  Python: { colour: "#ee8a80", meaning: "Your script and Keras" },
  compiling: { colour: "#79cda3", meaning: "Tracing and compiling" },
  waiting: { colour: "#dfe3ea", meaning: "For another thread" },
};

// All text enters the page here, so a layer's name is never read as markup.
function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function addKey(parent, tag, name, colour) {
  const key = add(parent, tag);
  add(key, "i", "", "swatch").style.background = colour;
  key.append(name);
  return key;
}

// Three figures, or as many as tell apart two times that are `resolution` apart.
function duration(seconds, resolution = seconds / 100) {
  if (seconds === 0) return "0";
  const [unit, size] = seconds >= 0.9995 ? ["s", 1] : seconds >= 0.9995e-3 ? ["ms", 1e-3] : ["µs", 1e-6];
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / resolution) - 1e-9), 0), 9);
  return `${(seconds / size).toFixed(digits)}\u00a0${unit}`;
}

const percent = share => share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const capitalised = words => words[0].toUpperCase() + words.slice(1);
const sum = numbers => numbers.reduce((total, number) => total + number, 0);

function addChange(parent, seconds) {
  const [sign, className] = seconds < 0 ? ["−", "good"] : seconds > 0 ? ["+", "bad"] : ["", ""];
  add(parent, "span", sign + duration(Math.abs(seconds)), className);
}

// In a notebook, the frame around the page takes the page's height.
if (window.frameElement) {
  new ResizeObserver(() => { frameElement.style.height = `${document.body.offsetHeight + 1}px`; }).observe(document.body);
}
