// Keeps the page up to date while the run goes on, and loads a section when it is opened.
const EVERY = 3000; // milliseconds, as is the next
const PATIENCE = 15000;
const REST = 4; // times as long as an update took, so that the page takes little from the run
const HEIGHTS = [0.4, 0.3, 0.5, 0.2, 0.6, 0.1, 0.7, 0.8, 0.9, 0.97]; // of the window, from its middle
const READABLE = "summary, p, h1, h2, h3, h5, pre, tr, .line, svg";

const main = document.querySelector("main");
const freshness = document.getElementById("freshness");
const loadedFrom = new WeakMap();
let heardAt = new Date();
let timer = null;

async function read(address, patience) {
  const reply = await fetch(address, { signal: patience && AbortSignal.timeout(patience) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Makes `old` say what `fresh` says, and touches nothing else. So what the reader has opened,
// ticked, scrolled or selected stays so. An element with an id is followed wherever it moves.
function update(old, fresh, byId) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (fresh.hasAttribute("data-load") && old.hasChildNodes()) return;
  loadedFrom.delete(old);
  updateChildren(old, fresh, byId);
}

function updateChildren(parent, fresh, byId) {
  const kind = (node) => `${node.nodeName} ${node.classList?.[0]}`;
  const spare = Map.groupBy([...parent.childNodes].filter((node) => !node.id), kind);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = node.id ? byId.get(node.id) : spare.get(kind(node))?.shift();
    const child = twin ?? document.importNode(node, false);
    update(child, node, byId);
    return child;
  });
  const stays = new Set(wanted);
  for (const child of [...parent.childNodes]) if (!stays.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of wanted) {
    // To move an element would end a selection in it, so the white space around it moves instead.
    const isPlaced = child.parentNode === parent && child.nodeType === Node.ELEMENT_NODE;
    while (isPlaced && next.nodeType === Node.TEXT_NODE) next = next.nextSibling;
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// What the reader is likely to be reading, the likeliest first, each with its place on the screen.
function anchors() {
  const onScreen = (window.scrollY ? HEIGHTS : []).map((height) =>
    document.elementFromPoint(innerWidth / 2, height * innerHeight),
  );
  const within = (part) => onScreen.filter((element) => element?.closest(part));
  const selected = getSelection().isCollapsed ? null : getSelection().anchorNode.parentElement;
  return [selected, document.activeElement, ...within("[open]"), ...within(".attempt"), ...onScreen]
    .flatMap((element) => [element?.closest(READABLE), element?.closest("details[id]")])
    .filter((element) => element && main.contains(element))
    .map((element) => ({ element, box: element.getBoundingClientRect() }))
    .filter(({ box }) => box.bottom > 0 && box.top < innerHeight);
}

function keepingPlace(change) {
  const before = anchors();
  change(new Map([...main.querySelectorAll("[id]")].map((element) => [element.id, element])));
  const anchor = before.find(({ element }) => element.checkVisibility());
  if (anchor) window.scrollBy(0, anchor.element.getBoundingClientRect().top - anchor.box.top);
}

async function load(place) {
  const address = place.dataset.load;
  if (loadedFrom.get(place) === address) return;
  loadedFrom.set(place, address);
  try {
    const fresh = parse(await read(address)).body;
    if (place.dataset.load === address) keepingPlace((byId) => updateChildren(place, fresh, byId));
    loadOpenSections(place);
  } catch {
    loadedFrom.delete(place);
    place.textContent = "This could not be loaded from the server.";
  }
}

function loadOpenSections(within) {
  within.querySelectorAll("details[open] > [data-load]").forEach(load);
}

function showContact(isLost) {
  const { status, restart } = main.dataset;
  const time = heardAt.toLocaleString(undefined, isLost ? {} : { timeStyle: "medium" });
  freshness.classList.toggle("lost", isLost);
  freshness.textContent = isLost
    ? `The server does not answer, so this page is as of ${time}. For a new one, run: ${restart}`
    : `${status}, updated ${time}`;
  if (isLost && ["running", "held up"].includes(status)) {
    document.getElementById("state").textContent = `What the run has done since ${time} is not known.`;
    main.dataset.version = "";
  }
}

async function refresh() {
  timer = null;
  const began = performance.now();
  try {
    if ((await read("version", PATIENCE)) !== main.dataset.version) {
      const fresh = parse(await read(`.?oldest=${main.dataset.oldest}`, REST * PATIENCE));
      keepingPlace((byId) => update(main, fresh.querySelector("main"), byId));
    }
    heardAt = new Date();
    showContact(false);
    loadOpenSections(main);
  } catch {
    showContact(true);
  }
  const took = freshness.classList.contains("lost") ? 0 : performance.now() - began;
  wait(Math.max(EVERY, REST * took));
}

// A hidden page does not poll, and catches up as soon as it is shown.
function wait(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(() => document.hidden || refresh(), milliseconds);
}

async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  await navigator.clipboard.writeText(command.innerText);
}

document.addEventListener("toggle", ({ target }) => loadOpenSections(target), true);
document.addEventListener("click", ({ target }) => target.matches(".copy") && copyCommand(target));
document.addEventListener("visibilitychange", () => timer !== null && wait(0));
showContact(false);
wait(EVERY);
