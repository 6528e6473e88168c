"use strict";
// Shows one kernel at a time, and ties the graph's rows to the lines of the source.
const all = (selector) => [...document.querySelectorAll(selector)];

function select(kernel) {
  for (const panel of all(".kernel")) panel.hidden = panel.id !== `kernel${kernel}`;
  for (const link of all("[data-kernel]")) {
    link.classList.toggle("selected", link.dataset.kernel === kernel);
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-kernel]");
  if (!link) return;
  event.preventDefault();
  select(link.dataset.kernel);
  if (!link.matches(".launch")) {
    document.querySelector(".launch.selected")?.scrollIntoView({ block: "center" });
  }
  document.querySelector(".kernel:not([hidden]) h2").scrollIntoView({ block: "nearest" });
});

const lines = all("[data-line]");
document.addEventListener("mouseover", (event) => {
  const line = event.target.closest("[data-line]")?.dataset.line;
  for (const row of lines) row.classList.toggle("lit", row.dataset.line === line);
});

const linked = location.hash.match(/^#kernel(\d+)$/);
select(linked?.[1] ?? document.querySelector(".times .badge, .launch")?.dataset.kernel);
