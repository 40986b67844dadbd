{
  const root = document.currentScript.parentElement, svg = root.querySelector('svg'), view = svg.viewBox.baseVal;
  const whole = {x: 0, y: 0, width: view.width, height: view.height}, leastPixels = 20;
  const pixelAt = (event) => new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  const zoom = (wanted, about = {x: view.x + view.width / 2, y: view.y + view.height / 2}) => {
    const factor = Math.min(Math.max(wanted, leastPixels / view.width), whole.width / view.width);
    Object.assign(view, {
      x: about.x + factor * (view.x - about.x), y: about.y + factor * (view.y - about.y),
      width: factor * view.width, height: factor * view.height});
  };
  const actions = {in: () => zoom(0.5), out: () => zoom(2), all: () => Object.assign(view, whole)};
  for (const button of root.querySelectorAll('button')) button.onclick = actions[button.name];
  for (const box of root.querySelectorAll('input'))
    box.onchange = () => { svg.querySelector('.' + box.name).style.display = box.checked ? '' : 'none'; };

  let held = null;
  svg.onwheel = (event) => { event.preventDefault(); zoom(event.deltaY > 0 ? 1.25 : 0.8, pixelAt(event)); };
  svg.onpointerdown = (event) => { held = pixelAt(event); svg.setPointerCapture(event.pointerId); };
  svg.onpointerup = svg.onpointercancel = () => { held = null; };
  svg.onpointermove = (event) => {
    const at = pixelAt(event);
    if (held) Object.assign(view, {x: view.x + held.x - at.x, y: view.y + held.y - at.y});
    else root.querySelector('output').value = `Pixel ${Math.floor(at.x)}, ${Math.floor(at.y)}`;
  };
}
