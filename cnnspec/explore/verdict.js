// A classifier's top classes, and the occlusion map of the one that is chosen.

const verdict = (() => {
  let photo, result, guess;

  const percent = (probability) => `${(100 * probability).toFixed(1)}%`;

  /** A probability next to 1 hardly moves, but its log-odds do. */
  function logOdds(probability) {
    const inside = clamp(probability, 1e-12, 1 - 1e-12);
    return Math.log(inside / (1 - inside));
  }

  /** For each pixel, the mean fall in log-odds over the squares that cover it. */
  function falls(height, width) {
    const { tops, lefts, square } = result;
    const covering = (starts, length, at) =>
      range(starts.length).filter((i) => starts[i] <= at && at < starts[i] + length);
    const rows = range(height).map((row) => covering(tops, square[0], ((row + 0.5) * inputHeight) / height));
    const columns = range(width).map((column) => covering(lefts, square[1], ((column + 0.5) * inputWidth) / width));
    const fall = guess.covered.map((covered) => logOdds(guess.probability) - logOdds(covered));
    const mean = (values) => values.reduce((sum, value) => sum + value, 0) / Math.max(1, values.length);
    return rows.map((row) =>
      columns.map((column) => mean(row.flatMap((i) => column.map((j) => fall[i * lefts.length + j])))),
    );
  }

  function drawEvidence() {
    const cells = (starts, square, size) =>
      Math.round(size / (starts.length > 1 ? starts.at(-1) / (starts.length - 1) : square));
    const [height, width] = [
      cells(result.tops, result.square[0], inputHeight),
      cells(result.lefts, result.square[1], inputWidth),
    ];
    const fall = falls(height, width);
    const largest = Math.max(1e-9, ...fall.flat());
    const heat = paint(element("canvas"), height, width, GLOW, (row, column) =>
      Math.round(255 * Math.max(0, fall[row][column] / largest)),
    );
    const scale = Math.max(1, 320 / photo.naturalWidth);
    const context = sized(byId("evidence"), scale * photo.naturalHeight, scale * photo.naturalWidth, false);
    const whole = [0, 0, context.canvas.width, context.canvas.height];
    context.filter = "grayscale(1)";
    context.drawImage(photo, ...whole);
    Object.assign(context, { filter: "none", globalAlpha: 0.62, imageSmoothingQuality: "high" }).drawImage(
      heat,
      ...whole,
    );
  }

  function cover(row, column) {
    const place = row * result.lefts.length + column;
    const [top, left, [height, width]] = [result.tops[row], result.lefts[column], result.square];
    outline(byId("square"), [top, top + height - 1], [left, left + width - 1], inputHeight, inputWidth);
    const winner = result.winners[place];
    byId("covered").replaceChildren(
      `With the square there, ${className(guess.number)} goes from `,
      element("b", {}, percent(guess.probability)),
      " to ",
      element("b", {}, percent(guess.covered[place])),
      winner === guess.number ? "." : `, and the top class is ${className(winner)}.`,
    );
  }

  function coverTheWorstPlace() {
    const worst = indexOfLeast(guess.covered, (probability) => probability);
    cover(Math.floor(worst / result.lefts.length), worst % result.lefts.length);
  }

  function choose(rank) {
    guess = result.top[rank];
    press(byId("classes"), (_, index) => index === rank);
    byId("evidence-title").textContent = `Evidence for ${className(guess.number)}`;
    byId("evidence-note").textContent =
      `Brightest where the class's log-odds fall most, over ${guess.covered.length} places of the square.`;
    drawEvidence();
    coverTheWorstPlace();
  }

  function showImage(shown) {
    [photo, result] = [photos[data.shown[shown]], data.verdicts[shown]];
    showPicture(byId("occluded"), photo);
    const buttons = result.top.map(({ number, probability }, rank) => {
      const parts = [className(number), percent(probability)].map((text) => element("span", {}, text));
      return element("button", { onclick: () => choose(rank), style: `--share: ${percent(probability)}` }, ...parts);
    });
    byId("classes").replaceChildren(...buttons);
    choose(0);
  }

  if (!data.verdicts) {
    byId("verdict").hidden = byId("verdict-link").hidden = true;
    return { showImage() {} };
  }
  for (const canvas of [byId("occluded"), byId("evidence")]) {
    const nearest = (starts, length, at) => indexOfLeast(starts, (start) => Math.abs(start + (length - 1) / 2 - at));
    onPoint(
      canvas,
      () => data.size,
      (y, x) => {
        cover(nearest(result.tops, result.square[0], y), nearest(result.lefts, result.square[1], x));
      },
    );
    canvas.onpointerleave = coverTheWorstPlace;
  }
  return { showImage };
})();
