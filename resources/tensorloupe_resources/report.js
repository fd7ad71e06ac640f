"use strict";
// The report's tables. Only a page of rows is in the document, and names enter it only as text.

const PAGE_SIZES = { pairs: 100, unpaired: 20 };
const naturally = new Intl.Collator("en", { numeric: true }).compare;

const shown = (cell) => (typeof cell === "string" ? cell : cell[0]);
const hover = (cell) => (typeof cell === "string" ? "" : cell[1]);
const figure = (cell) => parseFloat(hover(cell).replace("Inf", "Infinity"));

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// Undefined figures come last in both directions.
function sorted(rows, at, kind, sign) {
  if (kind !== "figure") {
    return [...rows].sort((a, b) => sign * naturally(shown(a.cells[at]), shown(b.cells[at])));
  }
  return rows
    .map((row) => [figure(row.cells[at]), row])
    .sort(([a], [b]) => isNaN(a) - isNaN(b) || sign * ((a > b) - (a < b)))
    .map(([, row]) => row);
}

function addCell(line, cell, kind, isBlamed) {
  const box = add(line, "td", { className: kind });
  if (hover(cell)) box.title = hover(cell);
  if (kind === "status") {
    add(box, "span", { className: "badge", textContent: shown(cell) }).dataset.status = shown(cell);
    if (isBlamed) {
      add(box, "span", { className: "badge critical", textContent: "!", title: "critical finding" });
    }
  } else if (kind === "name") {
    for (const part of shown(cell).split(/(?<=[./])/)) {
      box.append(part, document.createElement("wbr"));
    }
  } else {
    box.textContent = shown(cell);
  }
}

// Returns a function that brings the row with a given number into view.
function setUp(section, table) {
  const size = PAGE_SIZES[section.id];
  const all = table.rows.map(([number, isBlamed, cells]) => ({ number, isBlamed, cells }));
  const columns = table.columns
    .map(([title, kind], at) => ({ title, kind, at }))
    .filter(({ at }) => all.some((row) => shown(row.cells[at])));
  const statusAt = columns.find(({ kind }) => kind === "status").at;
  const [search, status, head, body, count] = ["input", "select", "thead tr", "tbody", "output"].map(
    (selector) => section.querySelector(selector),
  );
  const [previous, next] = section.querySelectorAll(".pager button");
  let ordered = all;
  let kept = all;
  let start = 0;

  function draw(from) {
    start = from;
    body.replaceChildren();
    for (const row of kept.slice(start, start + size)) {
      const line = add(body, "tr", { id: `row-${row.number}` });
      for (const { kind, at } of columns) addCell(line, row.cells[at], kind, row.isBlamed);
    }
    const [first, last, total] = [start + 1, start + body.rows.length, kept.length].map((n) =>
      n.toLocaleString("en"),
    );
    count.textContent = kept.length ? `${first}–${last} of ${total}` : "No row matches.";
    previous.disabled = start === 0;
    next.disabled = start + size >= kept.length;
    previous.hidden = next.hidden = kept.length <= size;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const textOf = (row) =>
      (row.text ??= columns
        .map(({ kind, at }) => (kind === "figure" ? "" : shown(row.cells[at]).toLowerCase()))
        .join(" "));
    kept = ordered.filter(
      (row) =>
        (!status.value || shown(row.cells[statusAt]) === status.value) &&
        words.every((word) => textOf(row).includes(word)),
    );
    draw(0);
  }

  for (const { title, kind, at } of columns) {
    const heading = add(head, "th", { className: kind, scope: "col" });
    add(heading, "button", { textContent: title }).onclick = () => {
      const before = heading.getAttribute("aria-sort");
      const rising = before ? before === "descending" : kind !== "figure";
      for (const each of head.children) each.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
      ordered = sorted(all, at, kind, rising ? 1 : -1);
      filter();
    };
  }
  for (const value of new Set(all.map((row) => shown(row.cells[statusAt])))) {
    add(status, "option", { textContent: value });
  }
  const turn = (pages) => () => {
    draw(start + pages * size);
    section.scrollIntoView();
  };
  previous.onclick = turn(-1);
  next.onclick = turn(1);
  search.oninput = status.onchange = filter;
  filter();

  return (number) => {
    const isWanted = (row) => row.number === number;
    if (!all.some(isWanted)) return;
    if (!kept.some(isWanted)) {
      search.value = status.value = "";
      filter();
    }
    const at = kept.findIndex(isWanted);
    draw(at - (at % size));
    body.rows[at % size].classList.add("chosen");
    body.rows[at % size].scrollIntoView({ block: "center" });
  };
}

const revealers = Object.entries(JSON.parse(document.getElementById("tables").textContent))
  .filter(([, table]) => table.rows.length)
  .map(([id, table]) => setUp(document.getElementById(id), table));

function follow(hash) {
  const match = /^#row-(\d+)$/.exec(hash);
  if (match) revealers.forEach((reveal) => reveal(Number(match[1])));
}

addEventListener("hashchange", () => follow(location.hash));
addEventListener("click", (event) => {
  // A second click on the same link changes no hash.
  if (event.target.hash !== location.hash) return;
  event.preventDefault();
  follow(location.hash);
});
follow(location.hash);
