// Adds live filtering and keyboard shortcuts. The pages work without it.
const form = document.querySelector("#query");
const DEBOUNCE_MS = 120;
let pendingRequest, debounceTimer;

/** Replace the results with those of the form's query, and keep the focus where it is. */
async function updateResults() {
  clearTimeout(debounceTimer);
  const url = "/?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  const results = document.querySelector("#results");
  const status = document.querySelector("#status");
  pendingRequest?.abort();
  pendingRequest = new AbortController();
  results.ariaBusy = "true";
  try {
    const response = await fetch(url, { signal: pendingRequest.signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    results.replaceChildren(...page.querySelector("#results").childNodes);
    const filters = form.querySelector("#filters"), newFilters = page.querySelector("#filters");
    if (newFilters && newFilters.dataset.table !== filters.dataset.table) filters.replaceWith(newFilters);
    status.textContent = results.querySelector("#row-count")?.textContent;
    history.replaceState(null, "", url);
  } catch (error) {
    if (error.name === "AbortError") return;
    results.textContent = status.textContent = "The viewer did not respond. Check its terminal, and reload.";
  }
  results.ariaBusy = null;
}

form?.addEventListener("input", ({ target }) => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(updateResults, target.matches("select") ? 0 : DEBOUNCE_MS);
});
form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  await updateResults();
  listRowLinks()[0]?.focus();
});

function listRowLinks() {
  return [...document.querySelectorAll(".row a")];
}

function moveFocus(offset) {
  const links = listRowLinks(), index = links.indexOf(document.activeElement);
  const link = links[index < 0 ? 0 : index + offset];
  link?.focus({ preventScroll: true });
  link?.closest(".row").scrollIntoView({ block: "nearest" });
}

function getColumnCount() {
  return Number(getComputedStyle(document.activeElement.closest(".rows")).getPropertyValue("--columns"));
}

function focusField(selector) {
  const field = document.querySelector(selector);
  field?.focus();
  field?.select();
}

const shortcuts = {
  "/": () => focusField("[name=q]"),
  e: () => focusField("#correction [name=answer]:is(:checked, :not([type=radio]))"),
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  n: () => document.querySelector("#next")?.click(),
  p: () => document.querySelector("#previous")?.click(),
  Escape: () => document.querySelector("#back")?.click(),
};
const rowShortcuts = {
  ArrowRight: () => moveFocus(1),
  ArrowLeft: () => moveFocus(-1),
  ArrowDown: () => moveFocus(getColumnCount()),
  ArrowUp: () => moveFocus(-getColumnCount()),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const action = shortcuts[event.key] ?? (event.target.matches(".row a") && rowShortcuts[event.key]);
  if (action) {
    event.preventDefault();
    action();
  }
});

// Returning to the list selects the row that was open.
const backLink = document.querySelector("#back[data-row]");
if (backLink) backLink.hash = encodeURIComponent(backLink.dataset.row);
listRowLinks().find((link) => "#" + encodeURIComponent(link.dataset.row) === location.hash)?.focus();
