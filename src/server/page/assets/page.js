// Keeps fetching the view that the address names. The server renders it, and escapes all text in it.

const FLEET_PERIOD = 2000;
const EXPLAIN_PERIOD = 5000;
// A view that is this much later than its period is called old.
const GRACE = 3000;
const DEADLINE = 30000;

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
const filters = element("filters", HTMLFormElement);
const token = element("token", HTMLInputElement);
const ask = element("ask", HTMLFormElement);
const login = element("login", HTMLFormElement);
const logout = element("logout", HTMLButtonElement);

/** @typedef {{ scroll: number, section: string, link: string }} Place */
/** Where the visitor was in each view that they have left. @type {Map<string, Place>} */
const places = new Map();
let address = location.hash;
let lastFleet = "";
let request = new AbortController();
let timer = 0;
/** When the view last came. Zero while the one at this address has yet to. */
let shownAt = 0;
let askedAt = Date.now();
let failure = "";

/** @returns {URLSearchParams} */
const parameters = () => new URLSearchParams(address.slice(1));
/** @returns {boolean} */
const isExplaining = () => parameters().has("name");
/** @returns {number} */
const period = () => (isExplaining() ? EXPLAIN_PERIOD : FLEET_PERIOD);

/** @returns {Place} */
function place() {
  const focused = view.contains(document.activeElement) ? document.activeElement : null;
  return { scroll: scrollY, section: focused?.closest("[id]")?.id ?? "", link: focused?.getAttribute("href") ?? "" };
}

/**
 * @param {Place} wanted
 * @returns {void}
 */
function focusOn({ section, link }) {
  if (!link) return;
  const found = [...(document.getElementById(section)?.querySelectorAll("a") ?? [])].find((it) => it.getAttribute("href") === link);
  if (found) found.focus({ preventScroll: true });
  // The element that had the focus may now lead somewhere else.
  else if (document.activeElement instanceof HTMLAnchorElement) document.activeElement.blur();
}

/**
 * Changes only what differs, so that a selection and the scroll position outlast a refresh.
 * @param {Node} shown
 * @param {Node} wanted
 * @returns {void}
 */
function update(shown, wanted) {
  const [olds, news] = [[...shown.childNodes], [...wanted.childNodes]];
  olds.slice(news.length).forEach((old) => old.remove());
  news.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) shown.appendChild(fresh);
    else if (old.cloneNode().isEqualNode(fresh.cloneNode())) update(old, fresh);
    else old.replaceWith(fresh);
  });
}

/**
 * @param {string} html
 * @returns {void}
 */
function show(html) {
  const [template, here] = [document.createElement("template"), place()];
  template.innerHTML = html;
  update(view, template.content);
  const earlier = shownAt ? undefined : places.get(address);
  if (!shownAt) scrollTo(0, earlier?.scroll ?? 0);
  focusOn(earlier && !filters.contains(document.activeElement) ? earlier : here);
  shownAt = Date.now();
}

/** @returns {void} */
function tellAge() {
  const age = Date.now() - (shownAt || askedAt);
  const isOld = login.hidden && (failure !== "" || age > period() + GRACE);
  const seconds = Math.round(age / 1000);
  const since = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
  const data = shownAt ? `This is not live: it is ${since} old.` : "There is nothing to show yet.";
  offline.textContent = `${failure || "Fairlead does not answer."} ${data} Still trying.`;
  offline.hidden = !isOld;
  view.classList.toggle("stale", isOld);
  if (isOld && !shownAt) view.replaceChildren();
}

/** @returns {Promise<void>} */
async function refresh() {
  clearTimeout(timer);
  request.abort();
  const own = (request = new AbortController());
  const saved = sessionStorage.getItem("token");
  logout.hidden = !saved;
  try {
    const headers = new Headers(saved ? { Authorization: `Bearer ${encodeURI(saved)}` } : {});
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(DEADLINE)]);
    const reply = await fetch(`view/${isExplaining() ? "explain" : "fleet"}?${parameters()}`, { headers, signal });
    const text = await reply.text();
    if (own.signal.aborted) return;
    // Anything else is a failure of the hub's, or a proxy's page.
    const isView = reply.headers.has("Fairlead-View");
    const isPlain = reply.headers.get("Content-Type")?.startsWith("text/plain");
    failure = isView ? "" : (isPlain && text.slice(0, 1000)) || `Fairlead cannot be reached: HTTP ${reply.status}.`;
    if (isView) show(text);
    login.hidden = reply.status !== 401 || !isView;
  } catch (error) {
    if (own.signal.aborted) return;
    failure = error instanceof DOMException ? "Fairlead does not answer." : "Fairlead cannot be reached.";
  }
  tellAge();
  if (login.hidden && !document.hidden) timer = setTimeout(refresh, period());
}

/** @returns {void} */
function navigate() {
  if (shownAt) places.set(address, place());
  // A notice stays until an answer comes.
  failure ||= offline.hidden ? "" : "Fairlead does not answer.";
  [address, shownAt, askedAt] = [location.hash, 0, Date.now()];
  if (!isExplaining()) lastFleet = address;
  const given = new URLSearchParams(lastFleet.slice(1));
  for (const field of filters.elements) {
    if (!(field instanceof HTMLInputElement || field instanceof HTMLSelectElement)) continue;
    const value = given.get(field.name) ?? "";
    if (field.value.trim() !== value) field.value = value;
  }
  void refresh();
}

/**
 * @param {HTMLFormElement} form
 * @returns {string}
 */
function addressOf(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  return `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
}

/**
 * @param {string} given
 * @returns {void}
 */
function signIn(given) {
  sessionStorage.setItem("token", given);
  view.replaceChildren();
  login.reset();
  login.hidden = true;
  navigate();
}

filters.addEventListener("input", () => {
  const typed = addressOf(filters);
  if (isExplaining()) history.pushState(null, "", typed);
  else history.replaceState(null, "", typed);
  navigate();
});
ask.addEventListener("submit", () => (location.hash = addressOf(ask)));
login.addEventListener("submit", () => signIn(token.value.trim()));
logout.addEventListener("click", () => signIn(""));
addEventListener("submit", (event) => event.preventDefault());
view.addEventListener("click", (event) => {
  if (!(event.target instanceof Element) || event.target.id !== "back") return;
  event.preventDefault();
  location.hash = lastFleet;
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
history.scrollRestoration = "manual";
setInterval(tellAge, 1000);
navigate();
