// Draws the timeline that this script stands in; timeline.cpp writes its data. An event is its start and length in µs,
// and then by its lane's kind: work has [name, item, bytes], items [item, µs waited before], and ready [count].
(() => {
  const root = document.currentScript.parentElement;
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part('script').textContent);
  const canvas = part('canvas');
  const [axisHeight, laneHeight, shortestView] = [22, 20, 1];
  const hint = 'Scroll to zoom, drag to move, and point at a task for its details. Keys: + − ← →';
  const isCopy = ([, , , item]) => item === 0;
  let run, from, span, dragged = null;

  function duration(time, precision = Math.abs(time) / 100) {
    const [unit, size] = Math.abs(time) >= 1e6 ? ['s', 1e6] : Math.abs(time) >= 1e3 ? ['ms', 1e3] : ['µs', 1];
    const decimals = Math.min(8, Math.max(0, -Math.floor(Math.log10(precision / size) + 1e-9)));
    return time === 0 ? '0' : `${(time / size).toFixed(decimals)} ${unit}`;
  }

  function element(tag, text) {
    return Object.assign(document.createElement(tag), {textContent: text});
  }

  function legendEntry(name, colour) {
    const entry = element('span', name);
    entry.prepend(Object.assign(element('i', ''), {style: `background: ${colour}`}));
    return entry;
  }

  function draw() {
    const width = canvas.clientWidth, height = axisHeight + laneHeight * run.lanes.length;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext('2d'), style = getComputedStyle(root);
    const colours = data.colours.map((colour) => colour.replace(/var\((.*)\)/, (_, name) => style.getPropertyValue(name)));
    const [ink, faint, rule, panel] = ['--ink', '--faint', '--rule', '--panel'].map((name) => style.getPropertyValue(name));
    const x = (time) => (time - from) / span * width;
    const fill = (colour, ...box) => { pen.fillStyle = colour; pen.fillRect(...box); };
    const write = (colour, ...text) => { pen.fillStyle = colour; pen.fillText(...text); };
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = '11px system-ui, sans-serif';

    const rough = span * 100 / Math.max(width, 100), decade = 10 ** Math.floor(Math.log10(rough));
    const step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    for (let tick = Math.ceil(from / step); tick * step < from + span; ++tick) {
      fill(rule, x(tick * step), 0, 1, height);
      write(faint, duration(tick * step, step), x(tick * step) + 4, 14);
    }
    run.lanes.forEach((lane, row) => {
      const top = axisHeight + row * laneHeight + 2;
      const tall = laneHeight - 4;
      const peak = lane.kind === 'ready' ? lane.events.reduce((max, [, , count]) => Math.max(max, count), 1) : 1;
      for (const event of lane.events) {
        const [start, length, name] = event;
        if (start > from + span) break;
        if (start + length < from) continue;
        const left = Math.max(0, x(start)), wide = Math.min(width, x(start + length)) - left;
        if (lane.kind === 'ready') {
          const level = Math.max(2, tall * event[2] / peak);
          fill(faint, left, top + tall - level, wide, level);
          continue;
        }
        const [colour, label] = lane.kind === 'items' ? [ink, `item ${event[2]}`] :
            isCopy(event) ? [faint, data.buffers[name]] : [colours[name], data.codelets[name]];
        fill(colour, left, top, wide > 4 ? wide - 1 : Math.max(wide, 0.3), tall);
        if (wide > 30 && pen.measureText(label).width < wide - 8) write(panel, label, left + 4, top + 12);
      }
    });
    const leftOut = run.left_out > 0 ? `; ${run.left_out} later events are left out` : '';
    part('output').textContent = `${duration(span)} of ${duration(run.length)}, from ${duration(from)}${leftOut}`;
  }

  function view(newFrom, newSpan) {
    span = newSpan;
    from = Math.max(0, Math.min(newFrom, run.length - span));
    draw();
  }

  // What lies at this share of the width stays in place.
  function zoom(factor, share = 0.5) {
    const newSpan = Math.min(run.length, Math.max(shortestView, span / factor));
    view(from + share * (span - newSpan), newSpan);
  }

  function choose() {
    run = data.runs[part('select').selectedIndex];
    const place = (lane) => ['items', 'ready', 'work'].indexOf(lane.kind);
    run.lanes.sort((a, b) => place(a) - place(b) || a.name.localeCompare(b.name, 'en', {numeric: true}));
    part('.lanes').replaceChildren(...run.lanes.map((lane) => element('div', lane.name)));
    view(0, run.length);
  }

  const shareOf = (pointer) => (pointer.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;

  function details(lane, event) {
    const [, , first, second, third] = event;
    if (lane.kind === 'ready') return `${first} ${first === 1 ? 'task' : 'tasks'}`;
    if (lane.kind === 'items') return `item ${first}, after waiting ${duration(second)}`;
    return isCopy(event) ? `${data.buffers[first]}, ${third} bytes` : `${data.codelets[first]}, item ${second}`;
  }

  function describe(pointer) {
    const lane = run.lanes[Math.floor((pointer.clientY - canvas.getBoundingClientRect().top - axisHeight) / laneHeight)];
    const time = from + shareOf(pointer) * span, pixel = span / canvas.clientWidth;
    const event = lane?.events.find(([start, length]) => start - pixel <= time && time <= start + length + pixel);
    if (!event) return hint;
    const [start, length] = event;
    return `${lane.name}: ${details(lane, event)}, ${duration(length)} from ${duration(start, pixel)}`;
  }

  canvas.addEventListener('wheel', (wheel) => {
    wheel.preventDefault();
    zoom(Math.exp(-wheel.deltaY * (wheel.deltaMode === 0 ? 0.003 : 0.1)), shareOf(wheel));
  }, {passive: false});
  canvas.addEventListener('pointerdown', (pointer) => { dragged = from + shareOf(pointer) * span; });
  canvas.addEventListener('pointermove', (pointer) => { part('.detail').textContent = describe(pointer); });
  addEventListener('pointermove', (pointer) => dragged === null || view(dragged - shareOf(pointer) * span, span));
  for (const end of ['pointerup', 'pointercancel']) addEventListener(end, () => { dragged = null; });
  canvas.addEventListener('keydown', ({key}) => {
    const shift = {ArrowLeft: -0.2, ArrowRight: 0.2}[key], factor = {'+': 2, '=': 2, '-': 0.5}[key];
    if (shift) view(from + shift * span, span);
    if (factor) zoom(factor);
  });
  part('[name=in]').onclick = () => zoom(2);
  part('[name=out]').onclick = () => zoom(0.5);
  part('[name=all]').onclick = canvas.ondblclick = () => view(0, run.length);
  part('select').onchange = choose;
  addEventListener('resize', draw);

  part('.detail').textContent = hint;
  part('.legend').append(...data.codelets.map((name, codelet) => legendEntry(name, data.colours[codelet])));
  if (data.buffers.length > 0) part('.legend').append(legendEntry('copies', 'var(--faint)'));
  choose();
})();
