// Saving labels as a CSV file, for both pages.

// An apostrophe keeps a spreadsheet from running text as a formula. qfl takes it off again.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@])/, "'").replaceAll('"', '""')}"`;
}

// Returns the file's text. A sandbox drops a download in silence, so a page must show that too.
function downloadCsv(fileName, rows) {
  const text = rows.map((row) => row.map(csvCell) + "\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv;charset=utf-8" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  return text;
}
