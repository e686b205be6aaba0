// Where the time went, and what to do about it.
{
  const now = run.summary, before = comparison?.baseline.summary;

  function headline() {
    const [part, seconds] = Object.entries(now.wall).sort((a, b) => b[1] - a[1])[0];
    return `This run took ${duration(now.seconds)}, and ${percent(seconds / now.seconds)} of it went to ${part}`;
  }

  function facts({ steps, samples, seconds, hardware }) {
    const rate = `${Number((samples / seconds).toPrecision(3)).toLocaleString("en")} samples a second`;
    return [...steps ? [counted(steps, "step"), rate] : [], hardware].join(" · ");
  }

  function addBar(summary, longest) {
    const bar = add($("bars"), "div", "", "bar"), total = sum(Object.values(summary.wall));
    bar.style.width = `${100 * summary.seconds / longest}%`;
    for (const [part, seconds] of Object.entries(summary.wall)) {
      const piece = add(bar, "span", seconds / longest > 0.22 ? capitalised(part) : "");
      Object.assign(piece.style, { width: `${100 * seconds / total}%`, background: PARTS[part].colour });
      piece.title = `${capitalised(part)}: ${duration(seconds)}`;
    }
  }

  function addPart(part, seconds) {
    const entry = add($("parts"), "div");
    addKey(entry, "dt", capitalised(part), PARTS[part].colour);
    const figures = add(entry, "dd");
    add(figures, "b", duration(seconds));
    figures.append(" ");
    if (before) addChange(figures, seconds - before.wall[part]); else figures.append(percent(seconds / now.seconds));
    add(entry, "dd", PARTS[part].meaning, "note");
  }

  function addFinding({ kind, seconds, problem, remedy }) {
    const item = add($("findings"), "li");
    add(add(item, "h3", capitalised(kind)), "span", `cost about ${duration(seconds)}`);
    add(item, "p", problem);
    add(item, "p", remedy, "remedy");
  }

  $("headline").textContent = comparison?.headline ?? headline();
  $("overview").textContent = comparison?.explanation ?? now.overview;
  if (before) {
    for (const [name, summary] of [["Baseline", before], ["This run", now]]) {
      add($("bars"), "div", `${name}: ${duration(summary.seconds)} · ${facts(summary)}`, "run");
      addBar(summary, Math.max(now.seconds, before.seconds));
    }
  } else {
    $("facts").textContent = facts(now);
    addBar(now, now.seconds);
  }
  for (const [part, seconds] of Object.entries(now.wall)) addPart(part, seconds);

  now.findings.forEach(addFinding);
  const gone = new Set(before?.findings.map(finding => finding.kind));
  for (const { kind } of now.findings) gone.delete(kind);
  if (gone.size) add($("findings"), "li", `Gone since the baseline: ${[...gone].join(", ")}.`, "none");
  if (!now.findings.length) add($("findings"), "li", "Stoker found no problem in this run.", "none");
}
