// The timeline, which zooms. Its times are in nanoseconds.
{
  const AXIS = 24, SHORTEST = 1000;
  const canvas = document.querySelector("canvas"), tip = $("tip");
  const nanoDuration = (time, resolution = time / 100) => duration(time / 1e9, resolution / 1e9);
  let data, rowHeight, start, span;

  // From each interval's gap, length and kind to its start, end and kind.
  function unpacked(numbers) {
    const intervals = [];
    for (let i = 0, reached = 0; i < numbers.length; i += 3) {
      intervals.push([reached += numbers[i], reached += numbers[i + 1], numbers[i + 2]]);
    }
    return intervals;
  }

  function load({ timeline }) {
    data = { ...timeline, rows: timeline.rows.map(row => ({ ...row, intervals: unpacked(row.intervals) })) };
    rowHeight = data.rows.length > 12 ? 18 : 32;
    $("names").style.setProperty("--row", `${rowHeight}px`);
    $("names").replaceChildren();
    for (const row of data.rows) {
      const label = add($("names"), "div");
      add(label, "span", row.name);
      add(label, "span", `${percent(row.busy)} busy`, rowHeight < 32 ? "note roomy" : "note");
    }
    $("sampling").textContent = data.stride === 1 ? "" :
      `To bound memory, short intervals were kept for ${nanoDuration(data.window)} in every ${nanoDuration(data.window * data.stride)}, ` +
      "which the dark marks on the axis show. Elsewhere, the heights give each activity's share.";
    show(0, data.nanoseconds);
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
    const least = span * 90 / canvas.clientWidth, power = 10 ** Math.floor(Math.log10(least));
    const step = power * [1, 2, 5, 10].find(factor => factor * power >= least);
    pen.fillStyle = "#596275";
    for (let time = Math.ceil(start / step) * step; time < start + span; time += step) {
      pen.fillRect(xOf(time), 4, 1, AXIS - 8);
      const label = nanoDuration(time, step);
      if (xOf(time) + 4 + pen.measureText(label).width < canvas.clientWidth) pen.fillText(label, xOf(time) + 4, 11);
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
        pen.fillStyle = PARTS[data.activities[activity]].colour;
        pen.fillRect(left, bottom -= share, right - left, share);
      });
    });
  }

  function drawRow(pen, row, top) {
    const height = rowHeight - 4, width = canvas.clientWidth;
    pen.fillStyle = PARTS.waiting.colour;
    pen.fillRect(0, top, width, height);
    drawShares(pen, row, top, height);
    // While a bin is only a few pixels wide, its shares are truer than slivers of intervals.
    const thinnest = xOf(start + row.binWidth) < 8 ? 8 : 0;
    for (let i = firstAfter(row, start); i < row.intervals.length && row.intervals[i][0] < start + span; ++i) {
      const [from, to, kind] = row.intervals[i], [category, label] = data.kinds[kind];
      const left = Math.max(xOf(from), 0), length = Math.min(xOf(to), width) - left;
      if (length < thinnest) continue;
      pen.fillStyle = PARTS[category].colour;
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
    if (!canvas.clientWidth) return;  // in a hidden tab of a notebook
    const height = AXIS + rowHeight * data.rows.length;
    canvas.style.height = `${height}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    drawAxis(pen);
    data.rows.forEach((row, number) => drawRow(pen, row, AXIS + rowHeight * number + 2));
    $("range").textContent = `Showing ${nanoDuration(span)} from ${nanoDuration(Math.round(start), span / 100)}`;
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
    const row = data.rows[Math.floor((event.offsetY - AXIS) / rowHeight)], time = timeAt(event.offsetX);
    const interval = row?.intervals[firstAfter(row, time)];
    tip.hidden = !interval || interval[0] > time;
    if (tip.hidden) return;
    tip.textContent = `${data.kinds[interval[2]][1]} (${nanoDuration(interval[1] - interval[0])})`;
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${event.clientY - tip.offsetHeight - 12}px`;
  }

  canvas.addEventListener("wheel", event => {
    // A plain scroll belongs to the page. A pinch on a touchpad arrives with Ctrl.
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(2 ** (event.deltaY / 150), timeAt(event.offsetX));
  }, { passive: false });
  canvas.ondblclick = event => zoom(0.25, timeAt(event.offsetX));
  canvas.onpointerdown = event => { canvas.setPointerCapture(event.pointerId); describe(event); };
  canvas.onpointermove = event => event.buttons ? show(timeAt(-event.movementX), span) : describe(event);
  canvas.onpointerleave = () => { tip.hidden = true; };
  canvas.onkeydown = event => {
    const action = { ArrowUp: () => zoom(0.5), ArrowDown: () => zoom(2), ArrowLeft: () => show(start - span / 5, span), ArrowRight: () => show(start + span / 5, span) }[event.key];
    if (action) { event.preventDefault(); action(); }
  };
  $("in").onclick = () => zoom(0.25);
  $("out").onclick = () => zoom(4);
  $("all").onclick = () => show(0, data.nanoseconds);
  $("which").hidden = !comparison;
  $("which").onchange = () => load($("which").selectedIndex ? comparison.baseline : run);
  for (const [part, { colour }] of Object.entries(PARTS)) addKey($("legend"), "span", capitalised(part), colour);
  window.onresize = draw;
  load(run);
}
