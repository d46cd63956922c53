// The scripts are joined into one, in the order that page.py lists. None of them writes HTML from data.

const data = JSON.parse(document.getElementById("data").textContent);

/** Children that are strings become text. */
function element(tag, attributes = {}, ...children) {
  const drawn = ["svg", "line", "path", "circle", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function button(attributes, onClick, ...children) {
  const node = element("button", { type: "button", ...attributes }, ...children);
  node.addEventListener("click", onClick);
  return node;
}

function figure(value) {
  return Number(value.toPrecision(4)).toLocaleString("en", { maximumSignificantDigits: 4 });
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Shows only the first `most` of a long list, until `toggle` is pressed.
 * Returns a function to call with the items that should show, whenever those change.
 */
function fold(toggle, most) {
  let open = false;
  let items = [];
  const show = (latest) => {
    items = latest;
    // A button that hides a row or two would take the room that it saves.
    toggle.hidden = items.length <= most + 2;
    toggle.textContent = open ? "Show fewer" : `Show all ${items.length}`;
    items.forEach((item, place) => (item.hidden = !(open || toggle.hidden || place < most)));
  };
  toggle.addEventListener("click", () => {
    open = !open;
    show(items);
    if (!open) toggle.scrollIntoView({ block: "nearest" });
  });
  return show;
}
