// The row of images, which all three parts follow.

function showImage(shown) {
  press(byId("images"), (_, index) => index === shown);
  for (const part of [inside, verdict, kernel]) part.showImage(shown);
}

data.shown.forEach((image, shown) => {
  const { name, url } = data.images[image];
  const thumbnail = element("img", { src: url, alt: name });
  byId("images").append(element("button", { title: name, onclick: () => showImage(shown) }, thumbnail));
});
byId("images").hidden = data.shown.length < 2;
byId("facts").textContent = data.facts.join(" · ");
byId("notes").textContent = data.notes.join(" ");
showImage(0);
