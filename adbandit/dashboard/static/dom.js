// Building elements. Strings only ever become text nodes, so no name can become markup.

const isPresent = (value) => value !== false && value !== null && value !== undefined;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => isPresent(child) && child !== ""));
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Elements are changed in place, which keeps the reader's focus, selection and scroll positions.
export function show(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, fill(document.createElement("div"), {}, children));
  // An element loses the focus when it is moved, as a row is when its ad overtakes another.
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

// An element stands for the same thing as before if it has the same tag and `data-key`.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function updateChildren(parent, wanted) {
  const old = Map.groupBy(parent.childNodes, identity);
  const children = [...wanted.childNodes].map((child) => {
    const known = old.get(identity(child))?.shift();
    return known ? update(known, child) : child;
  });
  for (const gone of [...old.values()].flat()) gone.remove();
  children.forEach((child, place) => {
    if (parent.childNodes[place] !== child) parent.insertBefore(child, parent.childNodes[place] ?? null);
  });
}

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return node;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
  return node;
}
