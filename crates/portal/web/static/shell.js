// What surrounds every page: the menu, the keyboard's shortcuts, maintenance notices and the warning that data is stale.

import { go, h, show } from "./dom.js";
import { moment } from "./format.js";
import { icon } from "./icons.js";
import { maintenanceNotices } from "./maintenance.js";
import { key, post, UNREACHABLE } from "./server.js";
import { switchTheme } from "./theme.js";
import { ask, complain, facts, notice, toasts } from "./widgets.js";

/** @import { Icon } from "./icons.js" */

/** @param {Me} me */
function places(me) {
  /** @type {[name: string, title: string, icon: Icon, key: string, isOn: unknown][]} */
  const all = [
    ["", "Overview", "overview", "o", true],
    ["jobs", "Jobs", "jobs", "j", true],
    ["submit", "Submit", "plus", "s", me.submit],
    ["files", "Files", "folder", "f", me.files],
    ["terminal", "Terminal", "terminal", "t", me.terminal],
    ["apps", "Apps", "apps", "a", me.apps.length],
    ["logs", "Logs", "search", "l", me.user.is_admin && me.has_logs],
    ["checks", "Checks", "checks", "c", me.user.is_admin],
  ];
  return all.filter((place) => place[4]).map(([name, title, glyph, letter]) => ({ name, title, glyph, letter }));
}

/** @param {Stale[] | null} stale */
function warning(stale) {
  if (!stale) return notice("warning", `${UNREACHABLE} What you see may be out of date.`);
  const subjects = { queue: "Nodes and the queue are", history: "Finished jobs are" };
  return stale.map(({ what, since, why }) =>
    notice(
      "warning",
      h("b", {}, `${subjects[what]} stale`),
      since ? `, as of ${moment(since)}. ` : ". ",
      h("span.quiet", {}, why),
    ),
  );
}

/** @param {ReturnType<typeof places>} menu */
function showKeys(menu) {
  const keys = (/** @type {string} */ text) => text.split(" ").map((it) => h("kbd", {}, it));
  /** @type {string[][]} */
  const all = [
    ...menu.map((it) => [it.title, `g ${it.letter}`]),
    ["Search", "/"],
    ["Next or previous row", "j k"],
    ["Move in the node map or a chart", "← →"],
    ["Save or submit", "Ctrl Enter"],
    ["Leave the terminal", "Ctrl Shift F6"],
  ];
  ask("Keyboard", facts(all.map(([what, text]) => [what, keys(text)])), "Close");
}

/** @param {number} way */
function moveInTable(way) {
  const rows = [...document.querySelectorAll("main tbody tr")];
  const next = rows[rows.findIndex((row) => row.contains(document.activeElement)) + way];
  /** @type {HTMLElement | null | undefined} */ (next?.querySelector("a, button"))?.focus();
}

/** @param {ReturnType<typeof places>} menu */
function listenToKeys(menu) {
  let last = "";
  addEventListener("keydown", (event) => {
    const isTyping = /** @type {Element} */ (event.target).closest("input, textarea, select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const place = last === "g" && menu.find((it) => it.letter === event.key);
    last = event.key;
    if (place) go(`/${place.name}`);
    else if (event.key === "?") showKeys(menu);
    else if (event.key === "j" || event.key === "k") moveInTable(event.key === "j" ? 1 : -1);
    else if (event.key === "/") {
      if (!document.querySelector("main [type=search]")) go("/jobs");
      /** @type {HTMLElement | null} */ (document.querySelector("main [type=search]"))?.focus();
    } else return;
    event.preventDefault();
  });
}

async function logOut() {
  await post("logout");
  key.set("");
  location.assign("/");
}

/** @param {Me} me */
export function shell(me) {
  const menu = places(me);
  const [nav, warnings, main] = [h("nav", { "aria-label": "Pages" }), h("div.warnings"), h("main", { tabindex: -1 })];
  /** @type {(label: string, glyph: Icon, onclick: () => unknown) => Node} */
  const tool = (label, glyph, onclick) => h("button.tool", { title: label, "aria-label": label, onclick }, icon(glyph));
  document.body.replaceChildren(
    h("button.skip.button", { onclick: () => main.focus() }, "Skip to the page"),
    h(
      "aside.side",
      {},
      h(
        "a.brand",
        { href: "/" },
        h("img", { src: "/static/icon.svg", alt: "" }),
        h("span", {}, h("b", {}, me.cluster), h("small", {}, "slurmyard")),
      ),
      nav,
      h(
        "footer",
        {},
        h("span.who", {}, h("b", {}, me.user.name), h("small", {}, me.user.is_admin ? "administrator" : "user")),
        tool("Light or dark", "theme", switchTheme),
        tool("Keyboard", "keys", () => showKeys(menu)),
        tool("Log out", "leave", () => logOut().catch(complain)),
      ),
    ),
    main,
    toasts,
  );
  addEventListener("portal-stale", (/** @type {any} */ event) => show(warnings, warning(event.detail)));
  const maintenance = maintenanceNotices();
  listenToKeys(menu);
  return {
    /**
     * @param {string} name
     * @param {HTMLElement} page
     */
    show(name, page) {
      const section = { edit: "files", nodes: "" }[name] ?? name;
      show(
        nav,
        menu.map((it) =>
          h("a", { href: `/${it.name}`, "aria-current": it.name === section && "page" }, icon(it.glyph), it.title),
        ),
      );
      main.replaceChildren(maintenance, warnings, page);
      main.focus();
      scrollTo(0, 0);
    },
  };
}
