import { h, show } from "../dom.js";
import { elapsed, UNKNOWN } from "../format.js";
import { icon } from "../icons.js";
import { get, keep, post, ticketed } from "../server.js";
import {
  ask,
  badge,
  card,
  complain,
  empty,
  failureIn,
  field,
  heading,
  partitionField,
  table,
  toast,
} from "../widgets.js";
import { jobForm } from "./submit.js";

/** @typedef {Job & { app: string, is_ready: boolean }} Session */

/**
 * Apps are on the next port, so that the browser keeps them apart from the portal.
 * @param {Session} session
 */
async function enter(session) {
  const origin = `https://${location.hostname}:${Number(location.port || 443) + 1}`;
  open(origin + (await ticketed(`/enter/${session.id}`)), "_blank", "noopener");
}

/** @param {Session} session */
async function stop(session) {
  if (await ask("Stop this session?", h("p", {}, "Unsaved work in the session will be lost."), "Stop it", "danger"))
    await post(`jobs/${session.id}`, "cancel");
}

/**
 * @param {Session} session
 * @param {Me} me
 */
function row(session, me) {
  const isStarting = session.phase === "running" && !session.is_ready;
  return [
    h("b", {}, me.apps.find((app) => app.name === session.app)?.title ?? session.app),
    h("a.id", { href: `/jobs/${session.id}` }, session.id),
    isStarting ? h("span.badge.waiting", {}, "Starting") : badge(session),
    session.phase === "failed"
      ? h("a", { href: `/jobs/${session.id}` }, "See why")
      : h("span.clipped.quiet", {}, session.why ?? (session.nodes || UNKNOWN)),
    elapsed(session),
    h(
      "div.tools",
      {},
      session.is_ready &&
        h(
          "button.button.primary",
          { "data-key": "open", onclick: () => enter(session).catch(complain) },
          icon("open"),
          "Open",
        ),
      ["waiting", "running"].includes(session.phase) &&
        h("button.button", { "data-key": "stop", onclick: () => stop(session).catch(complain) }, "Stop"),
    ),
  ];
}

/** @param {Page} page */
export function apps(page) {
  const { me } = page;
  const list = h("div");

  /** @param {Me["apps"][0]} app */
  function launcher(app) {
    const { form, said, button } = jobForm(
      page,
      `Start ${app.title}`,
      (options) => ({ app: app.name, options }),
      (id) => toast("good", `${app.title} is job ${id}.`),
    );
    form.append(
      card(
        app.title,
        null,
        h("p.quiet", {}, app.description || "An app of this site"),
        h(
          "div.fields",
          {},
          partitionField(me),
          field("Time limit", { name: "time", value: "1:00:00" }),
          field("CPUs", { name: "cpus-per-task", type: "number", min: 1, placeholder: 1 }),
          field("Memory", { name: "mem", placeholder: "Default" }),
          field("GPUs and other GRES", { name: "gres", placeholder: "like gpu:1" }),
          field("Account", { name: "account", placeholder: "Default" }),
        ),
        said,
        button,
      ),
    );
    return form;
  }

  page.root.append(
    heading("Apps", "Each app runs as your own job, and only you can open it"),
    card("Your sessions", null, list),
    h("div.launchers", {}, me.apps.map(launcher)),
  );
  keep(
    page,
    2,
    async () => {
      /** @type {Session[]} */
      const sessions = await get("apps");
      const rows = sessions.map((it) => row(it, me));
      show(
        list,
        rows.length
          ? table(
              ["App", "Job", "State", "Node or reason", "Time#", "#"],
              rows,
              sessions.map((it) => it.id),
            )
          : empty("You have no sessions yet."),
      );
    },
    failureIn(list),
  );
}
