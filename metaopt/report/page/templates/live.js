// Loads a section when it is opened, and keeps the page up to date while the run goes on.
const EVERY = 3000; // milliseconds

async function read(address) {
  const reply = await fetch(address);
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.text();
}

async function load({ target }) {
  if (!target.open || !target.dataset.load) return;
  const place = target.lastElementChild;
  try {
    place.innerHTML = await read(target.dataset.load);
    delete target.dataset.load;
  } catch {
    place.textContent = "The server has stopped. Start it again with metaopt review.";
  }
}

// A section that the reader has opened stays as it is, with whatever was loaded into it.
function swap(fresh) {
  const scrolled = window.scrollY;
  for (const old of document.querySelectorAll("details[id]")) {
    const twin = fresh.getElementById(old.id);
    if (!twin || !document.contains(old)) continue;
    if (old.open && !twin.open) {
      old.firstElementChild.replaceWith(twin.firstElementChild);
      twin.replaceWith(old);
    } else {
      twin.open = old.open;
    }
  }
  document.querySelector("main").replaceWith(fresh.querySelector("main"));
  window.scrollTo({ top: scrolled, behavior: "instant" });
}

async function refresh() {
  try {
    const busy = document.hidden || !getSelection().isCollapsed;
    if (!busy && (await read("version")) !== document.querySelector("main").dataset.version) {
      swap(new DOMParser().parseFromString(await read("."), "text/html"));
    }
  } catch {
    // The last page stays readable without its server.
  }
  setTimeout(refresh, EVERY);
}

document.addEventListener("toggle", load, true);
setTimeout(refresh, EVERY);
