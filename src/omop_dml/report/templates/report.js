"use strict";
const MAX_FOUND = 40, MIN_ROWS_FILTERED = 2;
const make = (name, properties, ...children) => {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
};
const hasAll = (text, query) =>
  query.toLowerCase().split(/\s+/).every(word => text.toLowerCase().includes(word));
document.body.classList.add("scripted");

function unpacked(element) {
  const bytes = () => Uint8Array.from(atob(element.dataset.packed), c => c.charCodeAt(0));
  const stream = () => new Blob([bytes()]).stream().pipeThrough(new DecompressionStream("gzip"));
  return element.unpacked ??= new Response(stream()).text();
}

// The evidence of a result, on demand.
document.addEventListener("toggle", async ({ target }) => {
  if (target.open && target.dataset.packed && !target.unpacked)
    target.insertAdjacentHTML("beforeend", await unpacked(target));
}, true);
function openPart(hash) {
  const details = document.getElementById(hash.slice(1))?.querySelector("details");
  if (details) details.open = true;
}
document.addEventListener("click", ({ target }) => target.hash && openPart(target.hash));
openPart(location.hash);

// Filters of the overview. They also hide the answers, so that only those left are printed.
const rows = [...document.querySelectorAll("#results tbody tr")];
const valueOf = cell => (cell.querySelector(".badge") ?? cell.firstChild)?.textContent ?? "";
if (rows.length >= MIN_ROWS_FILTERED) {
  const words = make("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter" });
  const tally = make("span", { className: "quiet" }), choices = [];
  document.querySelectorAll("#results thead th").forEach((heading, column) => {
    const name = valueOf(heading), values = new Set(rows.map(row => valueOf(row.cells[column])));
    if (values.size < 2 || ["Estimate", "Calibrated"].includes(name)) return;
    const options = [...values].map(value => new Option(value, value));
    choices.push(make("select", { column, ariaLabel: name }, new Option(`${name}: all`, ""), ...options));
  });
  const filters = document.getElementById("filters");
  filters.append(words, ...choices, tally);
  filters.addEventListener("input", () => {
    for (const row of rows) {
      const agrees = ({ value, column }) => !value || valueOf(row.cells[column]) === value;
      row.hidden = !(hasAll(row.textContent, words.value) && choices.every(agrees));
      document.getElementById(row.querySelector("a").hash.slice(1)).hidden = row.hidden;
    }
    tally.textContent = `${rows.filter(row => !row.hidden).length} of ${rows.length}`;
  });
}

// The search for a covariate.
document.addEventListener("input", async ({ target }) => {
  const box = target.closest(".search");
  if (!box) return;
  const read = async id => JSON.parse(await unpacked(document.getElementById(id)));
  const [names, list] = await Promise.all([read("covariate-names"), read(box.dataset.source)]);
  const found = [...list.names.keys()].filter(k => hasAll(names[list.names[k]], target.value));
  const line = (kind, texts) => make("tr", {}, ...texts.map(text => make(kind, {}, text)));
  const cells = k => list.figures.map((column, place) => {
    if (column[k] === null) return place < 2 ? "masked" : "\u2013";
    if (place >= 2) return (column[k] / 100).toFixed(2);
    return (column[k] / 10).toFixed(1) + (list.isShare[k] ? "%" : "");
  });
  const count = `${found.length} found` + (found.length > MAX_FOUND ? `, and ${MAX_FOUND} shown` : "");
  const table = make("table", { className: "text1" },
    make("thead", {}, line("th", [count, ...list.drugs, "SMD before", "SMD after"])),
    make("tbody", {}, ...found.slice(0, MAX_FOUND).map(k => line("td", [names[list.names[k]], ...cells(k)]))));
  box.querySelector(".scroll").replaceChildren(target.value.trim() ? table : "");
});

// A point's name, at once and also on a touch screen.
const tip = document.body.appendChild(make("div", { id: "tip", hidden: true }));
document.addEventListener("pointerover", ({ target, clientX, clientY }) => {
  const name = target.closest(".area") && target.querySelector(":scope > title");
  tip.hidden = !name;
  if (!name) return;
  tip.textContent = name.textContent;
  tip.style.left = `${Math.max(0, Math.min(clientX + 10, innerWidth - 270))}px`;
  tip.style.top = `${clientY + 12}px`;
});
