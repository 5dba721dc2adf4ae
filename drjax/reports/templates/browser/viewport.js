// Which part of the photo is shown, and the gestures that change it.
class Viewport {
  static MOST_ZOOM = 64;
  static LESION_ZOOM = 8;
  // A pointer that moves further than this many screen pixels drags, and does not click.
  static CLICK_SLACK = 5;

  #svg;
  #onChange;
  #pointers = new Map();
  #travel = 0;
  #size = { width: 1, height: 1 };
  place = { x: 0.5, y: 0.5, zoom: 1 };

  constructor(svg, { onChange, onClick }) {
    this.#svg = svg;
    this.#onChange = onChange;
    svg.addEventListener("wheel", (event) => this.#scroll(event), { passive: false });
    svg.onpointerdown = (event) => {
      if (!this.#pointers.size) this.#travel = 0;
      svg.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    };
    svg.onpointermove = (event) => this.#drag(event);
    svg.onpointercancel = (event) => this.#pointers.delete(event.pointerId);
    svg.onpointerup = (event) => {
      const wasAlone = this.#pointers.delete(event.pointerId) && !this.#pointers.size;
      if (wasAlone && this.#travel <= Viewport.CLICK_SLACK)
        onClick(this.#inPhoto({ x: event.clientX, y: event.clientY }));
    };
  }

  // This many of the photo's pixels make one of the screen's.
  get pixelSize() {
    return 1 / this.#svg.getScreenCTM().a;
  }

  open(width, height) {
    this.#size = { width, height };
    this.fit();
  }

  fit() {
    this.look({ x: this.#size.width / 2, y: this.#size.height / 2, zoom: 1 });
  }

  look({ x, y, zoom }) {
    const { width, height } = this.#size;
    this.place = { x: clamp(x, 0, width), y: clamp(y, 0, height), zoom: clamp(zoom, 1, Viewport.MOST_ZOOM) };
    const [across, down] = [width / this.place.zoom, height / this.place.zoom];
    this.#svg.setAttribute("viewBox", [this.place.x - across / 2, this.place.y - down / 2, across, down].join(" "));
    this.#onChange();
  }

  // It keeps the zoom that the user chose, but does not stay on the whole photo.
  visit([left, top, right, bottom]) {
    const zoom = this.place.zoom > 1 ? this.place.zoom : Viewport.LESION_ZOOM;
    this.look({ x: (left + right) / 2, y: (top + bottom) / 2, zoom });
  }

  zoomBy(factor, fixed = this.place) {
    const { x, y, zoom: before } = this.place;
    const zoom = clamp(before * factor, 1, Viewport.MOST_ZOOM);
    this.look({ x: fixed.x + (x - fixed.x) * before / zoom, y: fixed.y + (y - fixed.y) * before / zoom, zoom });
  }

  pan(across, down) {
    const { x, y, zoom } = this.place;
    const step = this.#size.width / zoom / 8;
    this.look({ x: x + across * step, y: y + down * step, zoom });
  }

  #inPhoto({ x, y }) {
    return new DOMPoint(x, y).matrixTransform(this.#svg.getScreenCTM().inverse());
  }

  // A trackpad sends many small steps, and sends a pinch as smaller ones with the Ctrl key.
  #scroll(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1) * (event.ctrlKey ? 5 : 1);
    this.zoomBy(Math.exp(-clamp(pixels, -200, 200) / 450), this.#inPhoto({ x: event.clientX, y: event.clientY }));
  }

  // The photo's point under the fingers' middle stays there, and their distance sets the zoom.
  #drag(event) {
    if (!this.#pointers.has(event.pointerId)) return;
    const before = this.#grip();
    const held = this.#inPhoto(before);
    this.#pointers.set(event.pointerId, { x: event.clientX, y: event.clientY });
    const after = this.#grip();
    this.#travel += Math.hypot(after.x - before.x, after.y - before.y) + Math.abs(after.spread - before.spread);
    if (before.spread && after.spread) this.zoomBy(after.spread / before.spread, held);
    const now = this.#inPhoto(after);
    this.look({ ...this.place, x: this.place.x + held.x - now.x, y: this.place.y + held.y - now.y });
  }

  #grip() {
    const [one, other = one] = this.#pointers.values();
    return { x: (one.x + other.x) / 2, y: (one.y + other.y) / 2, spread: Math.hypot(one.x - other.x, one.y - other.y) };
  }
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
