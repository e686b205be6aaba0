// The table of layers, which sorts and filters.
{
  const FIRST_FEW = 12;
  const COLOURS = { forward: "#9cc5f2", backward: "#4f8fdc", "at best": "#1b2230" };
  const byName = new Intl.Collator("en", { numeric: true }).compare;

  function listLayers() {
    const layers = run.summary.layers.map(layer => ({ ...layer, time: layer.forward + layer.backward }));
    for (const [name, seconds, baseline] of comparison?.layers ?? []) {
      // A layer on several devices has its change on its slowest row.
      const layer = seconds === null ? layers[layers.push({ name }) - 1] : layers.find(other => other.name === name);
      Object.assign(layer, { baseline: baseline ?? undefined, change: (seconds ?? 0) - (baseline ?? 0) });
    }
    return layers;
  }

  const layers = listLayers(), times = layers.map(layer => layer.time ?? 0);
  const total = sum(times), longest = Math.max(...times);

  // A long path breaks at its slashes.
  function addName(cell, { name }) {
    const parts = name.split("/"), own = parts.pop();
    for (const part of parts) {
      add(cell, "span", `${part}/`, "parent");
      add(cell, "wbr");
    }
    cell.append(own);
  }

  function addMeter(cell, layer) {
    const meter = add(cell, "div", "", "meter"), along = seconds => `${100 * seconds / longest}%`;
    for (const pass of ["forward", "backward"]) {
      Object.assign(add(meter, "span").style, { width: along(layer[pass]), background: COLOURS[pass] });
    }
    Object.assign(add(meter, "span", "", "best").style, { left: along(layer.least), background: COLOURS["at best"] });
    meter.title = `Forward ${duration(layer.forward)}, backward ${duration(layer.backward)}, at best ${duration(layer.least)}`;
  }

  function rate(flops) {
    const power = Math.min(Math.max(Math.floor(Math.log10(flops) / 3), 0), 4);
    return `${Number((flops / 1000 ** power).toPrecision(3))} ${["", "k", "M", "G", "T"][power]}FLOP/s`;
  }

  // A column's `value` is what it sorts by. It shows that as `text`, or else `draw`s the cell.
  const ifRun = value => layer => layer.time === undefined ? undefined : value(layer);
  const columns = [
    { title: "Layer", style: "name", value: layer => layer.name, draw: addName },
    new Set(run.summary.layers.map(layer => layer.device)).size > 1 &&
      { title: "Device", style: "words roomy", value: layer => layer.device, text: String },
    { title: "", style: comparison ? "chart roomy" : "chart", value: layer => layer.time, draw: addMeter },
    comparison && { title: "Baseline", value: layer => layer.baseline, text: duration },
    { title: "Time", value: layer => layer.time, text: duration },
    comparison && { title: "Change", value: layer => layer.change, draw: (cell, layer) => addChange(cell, layer.change) },
    !comparison && { title: "Share", style: "roomy", value: layer => layer.time / total, text: percent },
    { title: "At best", style: "roomy", value: layer => layer.least, text: duration },
    { title: "Efficiency", style: comparison ? "roomy" : "", value: ifRun(layer => layer.least / layer.time), text: percent },
    { title: "Limited by", style: "words detail", value: layer => layer.limited_by, text: String },
    !comparison && { title: "Rate", style: "detail", value: layer => layer.flops / layer.time, text: rate },
  ].filter(Boolean);

  let sortedBy = columns.find(column => column.title === "Time"), isAscending = false, showsAll = false;

  function inOrder(a, b) {
    const [x, y] = [a, b].map(sortedBy.value);
    if (x === undefined || y === undefined) return (x === undefined) - (y === undefined);
    return (typeof x === "string" ? byName(x, y) : x - y) * (isAscending ? 1 : -1);
  }

  function addRow(layer) {
    const row = add($("layers").tBodies[0], "tr");
    for (const { style, value, text, draw } of columns) {
      const cell = add(row, "td", "", style);
      if (value(layer) === undefined) cell.textContent = draw ? "" : "–";
      else if (draw) draw(cell, layer);
      else cell.textContent = text(value(layer));
    }
  }

  function fill() {
    const wanted = $("filter").value.trim().toLowerCase();
    const matching = layers.filter(layer => layer.name.toLowerCase().includes(wanted)).sort(inOrder);
    const shown = showsAll ? matching : matching.slice(0, FIRST_FEW);
    $("layers").tBodies[0].replaceChildren();
    shown.forEach(addRow);
    for (const column of columns) column.heading.ariaSort = column !== sortedBy ? null : isAscending ? "ascending" : "descending";
    $("more").hidden = matching.length <= FIRST_FEW;
    $("more").textContent = showsAll ? `Show the first ${FIRST_FEW}` : `Show all ${matching.length}`;
    const [subject, part] = wanted ? ["The matching rows", matching] : [`These ${shown.length} rows`, shown];
    const seconds = sum(part.map(layer => layer.time ?? 0));
    $("shown").textContent = !matching.length ? "No layer has that in its name." :
      part.length < layers.length ? `${subject} took ${duration(seconds)}, which is ${percent(seconds / total)} of the layers' time.` : "";
  }

  for (const column of columns) {
    column.heading = add($("layers").tHead.rows[0], "th", "", column.style);
    if (!column.title) continue;
    add(column.heading, "button", column.title).onclick = () => {
      isAscending = column === sortedBy ? !isAscending : layers.some(layer => typeof column.value(layer) === "string");
      sortedBy = column;
      fill();
    };
  }
  for (const [name, colour] of Object.entries(COLOURS)) addKey($("layer-legend"), "span", capitalised(name), colour);
  Object.assign($("layer-legend").lastChild.firstChild.style, { width: "2px", borderRadius: 0 });
  $("layer-legend").classList.toggle("roomy", Boolean(comparison));
  $("filter").hidden = layers.length <= FIRST_FEW;
  $("filter").oninput = fill;
  $("more").onclick = () => { showsAll = !showsAll; fill(); };
  $("peaks").textContent = run.summary.peaks;
  $("layer-section").hidden = !layers.length;
  fill();
}
