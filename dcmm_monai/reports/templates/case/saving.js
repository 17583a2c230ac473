const saving = document.querySelector("#saving");

// A spreadsheet shows ="…" as its text and runs nothing, and our tables read it so too.
function csvCell(text) {
  const quoted = (inner) => `"${inner.replaceAll('"', '""')}"`;
  return quoted(/^[=+\-@]/.test(text) && isNaN(text) ? `=${quoted(text)}` : text);
}

saving.querySelector("button").addEventListener("click", () => {
  if (!saving.reportValidity()) return;
  const fields = [...saving.querySelectorAll("[data-column]")].map((field) => [field.dataset.column, field.value.trim()]);
  const chosen = [...document.querySelectorAll("#corrections select")].filter((select) => select.value);
  const cells = new Map([...fields, ...ROW.cells, ...chosen.map((select) => [select.name, select.value])]);
  const rows = fields.filter(([column]) => column === "image").map(([, file]) => [...cells.set("image", file).values()]);
  const headers = [...cells.keys()].map((name) => (Object.hasOwn(ROW.headers, name) ? ROW.headers[name] : name));
  const text = [headers, ...rows].map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  const href = `data:text/csv;charset=utf-8,${encodeURIComponent(`\ufeff${text}`)}`;
  Object.assign(document.createElement("a"), { href, download: "corrections.csv" }).click();
});
