// Sort a table by the clicked column: numbers from the largest, text from A, and blanks last.
for (const header of document.querySelectorAll("th:has(button)")) {
  header.addEventListener("click", () => {
    const numeric = header.classList.contains("n");
    const rising = header.ariaSort ? header.ariaSort === "descending" : !numeric;
    for (const other of header.parentElement.cells) other.ariaSort = null;
    header.ariaSort = rising ? "ascending" : "descending";
    const body = header.closest("table").tBodies[0];
    const rows = [...body.rows].map((row) => {
      const cell = row.cells[header.cellIndex];
      return { row, key: numeric ? parseFloat(cell.dataset.value) : cell.textContent.trim() };
    });
    const order = numeric ? (a, b) => a - b : (a, b) => a.localeCompare(b, undefined, { numeric: true });
    rows.sort((a, b) => Number.isNaN(a.key) - Number.isNaN(b.key) || order(a.key, b.key) * (rising ? 1 : -1));
    body.append(...rows.map(({ row }) => row));
  });
}

// In a notebook's frame, a link to "#section" would load the notebook's own address.
for (const link of window.top === window ? [] : document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const target = document.querySelector(link.getAttribute("href"));
    window.scrollTo(0, target.offsetTop - 24);
  });
}
