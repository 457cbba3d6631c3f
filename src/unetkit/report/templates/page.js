const collator = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const keyed = Array.from(body.rows, (row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, text: cell.textContent, number: Number(cell.dataset.number) };
  });
  // Undefined scores stay at the bottom in both directions.
  const byNumber = (a, b) => isNaN(a.number) - isNaN(b.number) || sign * (a.number - b.number) || 0;
  const byText = (a, b) => sign * collator.compare(a.text, b.text);
  keyed.sort(heading.classList.contains("n") ? byNumber : byText);
  body.replaceChildren();
  for (const { row } of keyed) body.append(row);
}

function save(svg) {
  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(file);
  link.download = `${svg.ariaLabel}.svg`;
  link.click();
}

function on(selector, event, handle) {
  for (const element of document.querySelectorAll(selector)) element.addEventListener(event, () => handle(element));
}

on(".sortable th", "click", sortBy);
on(".save", "click", (button) => save(button.previousElementSibling));
on("#opacity", "input", (slider) => document.body.style.setProperty("--opacity", slider.value));
on(".layers", "click", (layers) => {
  layers.parentElement.classList.toggle("large");
  layers.parentElement.scrollIntoView({ block: "nearest" });
});
on("#filter", "input", (box) => {
  const wanted = box.value.toLowerCase();
  for (const row of document.querySelectorAll("#cases tbody tr")) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});
