// A 3x3 kernel on the image in grey, without padding, and the arithmetic of one window.

const kernel = (() => {
  const PRESETS = {
    ...Object.fromEntries(Object.entries(data.kernels).map(([name, rows]) => [name, rows.flat()])),
    blur: Array(9).fill("1/9"),
    sharpen: [0, -1, 0, -1, 5, -1, 0, -1, 0],
  };
  const entries = range(9).map((i) =>
    element("input", { ariaLabel: `Row ${Math.floor(i / 3) + 1}, column ${(i % 3) + 1}` }),
  );
  let grey, height, width, weights, position;

  /** A number or a fraction, as `{value, source}`; null for anything else. */
  function parse(text) {
    const source = text.replaceAll("−", "-").replace(",", ".").trim().replace(/^\+/, "");
    const match = /^(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)(?:\s*\/\s*(\d+))?$/.exec(source);
    const value = match ? match[1] / (match[2] ?? 1) : NaN;
    if (!(Math.abs(value) < 1e30)) return null;
    return { value, source: match[2] ? `${Number(match[1])}/${Number(match[2])}` : String(value) };
  }

  const pixelAt = (row, column, i) => grey[(row + Math.floor(i / 3)) * width + column + (i % 3)];
  const sumAt = (row, column) => weights.reduce((sum, weight, i) => sum + weight * pixelAt(row, column, i), 0);
  const plain = (value) => String(Number(value.toFixed(2)) + 0);

  function showWindow(row, column) {
    if (!weights) return;
    [row, column] = position = [clamp(row, 0, height - 3), clamp(column, 0, width - 3)];
    outline(byId("window"), [row, row + 2], [column, column + 2], height, width);
    outline(byId("spot"), [row, row], [column, column], height - 2, width - 2);
    const pixels = range(9).map((i) => pixelAt(row, column, i));
    const products = pixels.map((pixel, i) => pixel * weights[i]);
    const shade = (level) => `background: rgb(${level} ${level} ${level}); color: ${level > 118 ? "black" : "white"}`;
    byId("pixels").replaceChildren(...pixels.map((level) => element("div", { style: shade(level) }, String(level))));
    byId("products").replaceChildren(...products.map((product) => element("div", {}, figure(product + 0, 4))));
    const terms = products.map(plain).join(" + ").replaceAll("+ -", "− ");
    byId("sum").replaceChildren(
      `At row ${row}, column ${column}: ${terms} = `,
      element("b", {}, plain(sumAt(row, column))),
    );
  }

  function apply() {
    const parsed = entries.map((entry) => parse(entry.value));
    entries.forEach((entry, i) => entry.setAttribute("aria-invalid", !parsed[i]));
    const preset = Object.keys(PRESETS).find((name) =>
      PRESETS[name].every((entry, i) => String(entry) === parsed[i]?.source),
    );
    press(byId("presets"), (button) => button.textContent === preset);
    weights = parsed.every(Boolean) ? parsed.map(({ value }) => value) : null;
    if (!weights) {
      byId("products").replaceChildren();
      byId("sum").textContent = "Each entry must be a number, such as -1, 0.5 or 1/9.";
      return;
    }
    const rows = range(3).map(
      (row) =>
        `[${parsed
          .slice(3 * row, 3 * row + 3)
          .map(({ source }) => source)
          .join(", ")}]`,
    );
    byId("source").textContent = `filter(${preset in data.kernels ? preset : `[${rows.join(", ")}]`})`;
    const sums = Float64Array.from(range((height - 2) * (width - 2)), (i) =>
      sumAt(Math.floor(i / (width - 2)), i % (width - 2)),
    );
    drawSums(
      sums,
      weights.reduce((total, weight) => total + weight),
    );
    const strongest = indexOfLeast(sums, (sum) => -Math.abs(sum));
    showWindow(...(position ?? [Math.floor(strongest / (width - 2)), strongest % (width - 2)]));
  }

  /** A kernel that keeps the brightness gives a picture. One that cancels it gives signed edges. */
  function drawSums(sums, gain) {
    const isPicture = gain > 1e-9;
    const sizes = sums.map(Math.abs).sort();
    const peak = sizes[Math.floor(0.99 * sizes.length)] || sizes.at(-1) || 1;
    const level = (sum) => clamp(Math.round(isPicture ? sum / gain : 128 + (127 * sum) / peak), 0, 255);
    paint(byId("filtered"), height - 2, width - 2, isPicture ? GREY : SIGNED, (row, column) =>
      level(sums[row * (width - 2) + column]),
    );
    byId("filtered-title").textContent = isPicture ? "The sums" : "The sums: orange is positive, blue negative";
  }

  function showImage(shown) {
    const photo = photos[data.shown[shown]];
    const pixels = pixelsOf(photo);
    [height, width, position] = [photo.naturalHeight, photo.naturalWidth, null];
    grey = range(height * width).map((i) =>
      Math.round(0.299 * pixels[4 * i] + 0.587 * pixels[4 * i + 1] + 0.114 * pixels[4 * i + 2]),
    );
    paint(byId("grey"), height, width, GREY, (row, column) => grey[row * width + column]);
    apply();
  }

  function fill(name) {
    entries.forEach((entry, i) => (entry.value = PRESETS[name][i]));
  }

  if (Math.min(...data.size) < 3) {
    byId("kernel").hidden = byId("kernel-link").hidden = true;
    return { showImage() {} };
  }
  for (const name of Object.keys(PRESETS)) {
    byId("presets").append(element("button", { onclick: () => (fill(name), apply()) }, name));
  }
  fill(Object.keys(PRESETS)[0]);
  byId("entries").append(...entries);
  byId("entries").oninput = apply;
  onPoint(
    byId("grey"),
    () => [height, width],
    (row, column) => showWindow(row - 1, column - 1),
  );
  onPoint(byId("filtered"), () => [height - 2, width - 2], showWindow);
  return { showImage };
})();
