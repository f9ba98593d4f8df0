"use strict";
// A clip's frames lie in rows in one picture. It plays while it is on the screen.
const FRAMES_PER_SECOND = 15;
const REST_AT_END = 15;
const still = matchMedia("(prefers-reduced-motion: reduce)").matches;

async function setUp(clip) {
  const [strip, canvas, button, slider] = ["img", "canvas", "button", "input"].map((tag) =>
    clip.querySelector(tag),
  );
  const fields = clip.querySelectorAll(".caption span");
  const captions = JSON.parse(clip.dataset.captions);
  const { width, height } = canvas;
  let position = 0;
  let playing = false;
  let visible = false;

  function show(next) {
    position = next;
    const frame = Math.min(position, captions.length - 1);
    const columns = strip.naturalWidth / width;
    const [x, y] = [(frame % columns) * width, Math.floor(frame / columns) * height];
    canvas.getContext("2d").drawImage(strip, x, y, width, height, 0, 0, width, height);
    const [step, action, reward] = captions[frame];
    [`step ${step}`, action, reward].forEach((text, i) => (fields[i].textContent = text));
    slider.value = frame;
  }

  function play(on) {
    playing = on;
    button.classList.toggle("playing", on);
    button.setAttribute("aria-label", on ? "Pause" : "Play");
  }

  if (!strip.complete) await new Promise((done) => strip.addEventListener("load", done));
  button.addEventListener("click", () => play(!playing));
  canvas.addEventListener("click", () => play(!playing));
  slider.addEventListener("input", () => {
    play(false);
    show(Number(slider.value));
  });
  new IntersectionObserver((seen) => (visible = seen.at(-1).isIntersecting)).observe(clip);
  setInterval(() => {
    if (playing && visible) show((position + 1) % (captions.length + REST_AT_END));
  }, 1000 / FRAMES_PER_SECOND);
  play(!still);
  show(0);
}

document.querySelectorAll(".clip").forEach(setUp);
