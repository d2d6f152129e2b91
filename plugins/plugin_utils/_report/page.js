"use strict";

const body = document.querySelector("tbody");
const form = document.getElementById("filters");
const { search, platform, agent, shown } = form.elements;
const tiles = [...document.querySelectorAll("#outcomes button")];
const headings = [...document.querySelectorAll("thead th")];
const collator = new Intl.Collator("en", { numeric: true });

const textOf = (cell) => (cell.querySelector(".finding") ?? cell).textContent.trim();
const keyOf = (cell) => ("key" in cell.dataset ? Number(cell.dataset.key) : textOf(cell));
const isPressed = (tile) => tile.getAttribute("aria-pressed") === "true";
const rows = [...body.rows].map((element) => ({
  element,
  keys: [...element.cells].map(keyOf),
  text: [...[...element.cells].slice(0, 4).map(textOf), element.dataset.user].join(" ").toLowerCase(),
}));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  const outcomes = tiles.filter(isPressed).map((tile) => tile.value);
  for (const { element, text } of rows) {
    element.hidden = !(
      (outcomes.length === 0 || outcomes.includes(element.dataset.tile)) &&
      [platform, agent].every((menu) => menu.value === "" || menu.value === element.dataset[menu.id]) &&
      words.every((word) => text.includes(word))
    );
  }
  shown.value = `${rows.filter((row) => !row.element.hidden).length} of ${rows.length} rows`;
}

function showAll() {
  search.value = platform.value = agent.value = "";
  for (const tile of tiles) tile.setAttribute("aria-pressed", "false");
  filter();
}

function sortBy(column) {
  const direction = headings[column].getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const heading of headings) heading.removeAttribute("aria-sort");
  headings[column].setAttribute("aria-sort", direction === 1 ? "ascending" : "descending");
  const compare = (a, b) => (typeof a === "number" ? (a > b) - (a < b) : collator.compare(a, b));
  const sorted = [...rows].sort((a, b) => direction * compare(a.keys[column], b.keys[column]));
  body.replaceChildren();
  for (const row of sorted) body.append(row.element);
}

for (const menu of [platform, agent]) {
  const values = new Set(rows.map((row) => row.element.dataset[menu.id]).filter(Boolean));
  for (const value of [...values].sort(collator.compare)) menu.add(new Option(value, value));
}
for (const tile of tiles) {
  tile.disabled = tile.classList.contains("none");
  tile.addEventListener("click", () => {
    tile.setAttribute("aria-pressed", String(!isPressed(tile)));
    filter();
  });
}
headings.forEach((heading, column) => {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(column));
  heading.append(button);
});
// The row that a square of the map leads to may be filtered out.
document.getElementById("map")?.addEventListener("click", (event) => event.target.href && showAll());
form.addEventListener("input", filter);
form.addEventListener("change", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("reset", (event) => {
  event.preventDefault();
  showAll();
});
form.hidden = false;
showAll();
