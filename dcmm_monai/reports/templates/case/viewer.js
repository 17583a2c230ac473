const viewer = document.querySelector("#viewer");
const controls = viewer.querySelector("form").elements;
const pane = viewer.querySelector(".pane");
const keyFrame = controls.frame?.value;

function show() {
  const state = {
    frame: controls.frame?.value ?? "0",
    window: controls.window?.value,
    map: controls.mapped?.checked ? controls.map.value : "",
    outlines: controls.outlines?.checked ? "on" : "",
  };
  for (const [key, value] of Object.entries(state)) {
    for (const part of viewer.querySelectorAll(`[data-${key}]`)) part.classList.toggle("off", part.dataset[key] !== value);
  }
  const x = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  const y = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
  viewer.style.setProperty("--zoom", controls.zoom.value);
  pane.scrollTo(x * pane.scrollWidth - pane.clientWidth / 2, y * pane.scrollHeight - pane.clientHeight / 2);
}

// A CT has its maps on the key slice, and each in the window that suits it.
function chooseMap() {
  controls.mapped.checked = true;
  if (controls.window) {
    controls.window.value = controls.map.selectedOptions[0].dataset.suits ?? controls.window.value;
    if (controls.frame) controls.frame.value = keyFrame;
  }
}

viewer.addEventListener("input", (event) => {
  if (event.target === controls.map) chooseMap();
  show();
});
pane.addEventListener("dragstart", (event) => event.preventDefault());
pane.addEventListener("mousemove", (event) => event.buttons && pane.scrollBy(-event.movementX, -event.movementY));

const openers = document.querySelectorAll("[data-opens]");
for (const opener of openers) {
  opener.addEventListener("click", () => {
    const name = opener.dataset.opens;
    const opening = opener.ariaExpanded === "false";
    for (const other of openers) other.ariaExpanded = String(opening && other === opener);
    document.querySelector(".sum .card")?.remove();
    if (!opening) return;
    if ([...controls.map.options].some((option) => option.value === name)) {
      controls.map.value = name;
      chooseMap();
    } else if (controls.frame) {
      controls.frame.value = name.replace("picture_", "") - 1;
    }
    show();
    const card = [...document.querySelectorAll("[data-card]")].find((each) => each.dataset.card === name);
    if (card) opener.closest(".step").after(card.cloneNode(true));
    else pane.scrollIntoView({ block: "nearest" });
  });
}
show();
