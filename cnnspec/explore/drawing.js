// What the three parts of the page share. The scripts are joined into one module, this one first.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [inputHeight, inputWidth] = data.size;

const range = (count) => Array.from({ length: count }, (_, index) => index);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const figure = (value, digits = 3) => String(Number(value.toPrecision(digits)));
const className = (number) => data.classNames?.[number] ?? `class ${number}`;

/** Strings among the children become text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function press(container, isChosen) {
  [...container.children].forEach((button, index) => button.setAttribute("aria-pressed", isChosen(button, index)));
}

async function loadPicture(url) {
  const picture = element("img", { src: url, alt: "" });
  await new Promise((resolve, reject) => Object.assign(picture, { onload: resolve, onerror: reject }));
  return picture;
}

function pixelsOf(picture) {
  const { naturalWidth: width, naturalHeight: height } = picture;
  const context = element("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  return context.getImageData(0, 0, width, height).data;
}

/** Many tiles of one size in one picture. */
async function loadAtlas({ url, height, width, across }) {
  const picture = await loadPicture(url);
  const place = (tile) => [(tile % across) * width, Math.floor(tile / across) * height, width, height];
  let pixels;
  function level(tile, row, column) {
    const [left, top] = place(tile);
    return (pixels ??= pixelsOf(picture))[4 * ((top + row) * across * width + left + column)];
  }
  return { picture, height, width, place, level };
}

/** 256 colours that pass evenly through the stops. */
function palette(...stops) {
  return range(256).map((level) => {
    const position = (level / 255) * (stops.length - 1);
    const before = Math.min(Math.floor(position), stops.length - 2);
    return stops[before].map((value, i) => value + (stops[before + 1][i] - value) * (position - before));
  });
}

const GREY = palette([0, 0, 0], [255, 255, 255]);
const GLOW = palette([6, 5, 16], [72, 20, 110], [175, 52, 110], [246, 128, 66], [253, 246, 184]);
const SIGNED = palette([200, 236, 255], [44, 128, 214], [14, 14, 20], [222, 112, 32], [255, 238, 180]);

function sized(canvas, height, width, blocky = Math.max(height, width) <= 128) {
  Object.assign(canvas, { height, width }).classList.toggle("blocky", blocky);
  return canvas.getContext("2d");
}

/** Gives each pixel the colour of `levelAt(row, column)`, from 0 to 255. */
function paint(canvas, height, width, colours, levelAt) {
  const image = new ImageData(width, height);
  image.data.fill(255);
  for (let i = 0; i < height * width; i++) image.data.set(colours[levelAt(Math.floor(i / width), i % width)], 4 * i);
  sized(canvas, height, width).putImageData(image, 0, 0);
  return canvas;
}

function showPicture(canvas, picture) {
  sized(canvas, picture.naturalHeight, picture.naturalWidth).drawImage(picture, 0, 0);
}

/** Lays an element over rows and columns, first to last, of a grid that fills its frame. */
function outline(box, [top, bottom], [left, right], height, width) {
  const percent = (part, whole) => `${(100 * part) / whole}%`;
  Object.assign(box.style, {
    top: percent(top, height),
    left: percent(left, width),
    height: percent(bottom - top + 1, height),
    width: percent(right - left + 1, width),
  });
  box.hidden = false;
}

/** Calls back with the row and column under the pointer, in a grid whose height and width `size()` gives. */
function onPoint(target, size, callback) {
  for (const type of ["pointermove", "pointerdown"]) {
    target.addEventListener(type, (event) => {
      const bounds = target.getBoundingClientRect();
      const [height, width] = size();
      const cell = (offset, length, count) => clamp(Math.floor((offset / length) * count), 0, count - 1);
      callback(
        cell(event.clientY - bounds.top, bounds.height, height),
        cell(event.clientX - bounds.left, bounds.width, width),
      );
    });
  }
}

function indexOfLeast(items, cost) {
  const costs = items.map(cost);
  return costs.indexOf(costs.reduce((least, next) => Math.min(least, next)));
}

const photos = await Promise.all(data.images.map((image) => loadPicture(image.url)));
