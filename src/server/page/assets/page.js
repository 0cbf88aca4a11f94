// Keeps fetching the view that the address names. The server renders it, and escapes all text in it.

const FLEET_PERIOD = 2000;
const EXPLAIN_PERIOD = 5000;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${id}`);
  return found;
}

const view = element("view", HTMLElement);
const offline = element("offline", HTMLElement);
const search = element("search", HTMLInputElement);
const token = element("token", HTMLInputElement);
const ask = element("ask", HTMLFormElement);
const login = element("login", HTMLFormElement);

let latest = 0;
let timer = 0;
let shown = "";

/** @returns {Promise<void>} */
async function refresh() {
  const turn = ++latest;
  clearTimeout(timer);
  const parameters = new URLSearchParams(location.hash.slice(1));
  const isExplaining = parameters.has("kind");
  const saved = sessionStorage.getItem("token");
  if (document.activeElement !== search) search.value = parameters.get("q") ?? "";
  try {
    const headers = new Headers(saved ? { Authorization: `Bearer ${encodeURI(saved)}` } : {});
    const reply = await fetch(`view/${isExplaining ? "explain" : "fleet"}?${parameters}`, { headers });
    const text = await reply.text();
    if (turn !== latest) return;
    if (text !== shown) {
      if (reply.headers.get("Content-Type")?.startsWith("text/html")) view.innerHTML = text;
      else view.textContent = text;
    }
    shown = text;
    offline.hidden = true;
    login.hidden = reply.status !== 401;
  } catch {
    if (turn !== latest) return;
    offline.hidden = false;
  }
  if (login.hidden && !document.hidden) timer = setTimeout(refresh, isExplaining ? EXPLAIN_PERIOD : FLEET_PERIOD);
}

search.addEventListener("input", () => {
  location.replace(`#${new URLSearchParams({ q: search.value })}`);
});
ask.addEventListener("submit", (event) => {
  event.preventDefault();
  const subject = new URLSearchParams();
  new FormData(ask).forEach((value, name) => subject.set(name, String(value).trim()));
  location.hash = String(subject);
});
login.addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", token.value.trim());
  login.reset();
  void refresh();
});
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
void refresh();
