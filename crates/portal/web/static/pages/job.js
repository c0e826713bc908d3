import { chartCards } from "../chart.js";
import { address, h, show } from "../dom.js";
import { duration, elapsed, moment, now, number, toPath } from "../format.js";
import { get, keep, post } from "../server.js";
import { ask, badge, card, complain, empty, facts, heading, notice, stat, toast } from "../widgets.js";
import { reportCard } from "./report.js";

const MOST_OUTPUT = 1 << 20;
/** For this many seconds after a job's end, its output and figures may still grow. */
const SETTLING = 90;

/** @param {Job} job */
const isSettled = (job) => job.ended !== null && now() - job.ended > SETTLING;

/**
 * @param {Job} job
 * @param {() => unknown} refresh
 */
function buttons(job, refresh) {
  /** @type {(action: string, text: string, done: string) => Node} */
  const button = (action, text, done) =>
    h(
      `button.button.${action === "cancel" ? "danger" : ""}`,
      {
        "data-key": action,
        onclick: async () => {
          if (
            action === "cancel" &&
            !(await ask(
              `Cancel job ${job.shown_id}?`,
              h("p", {}, "The job stops now, and can't be resumed."),
              "Cancel it",
              "danger",
            ))
          )
            return;
          await post(`jobs/${job.id}`, action).then(() => toast("good", `Job ${job.shown_id} is ${done}.`), complain);
          refresh();
        },
      },
      text,
    );
  return [
    job.state === "PENDING" &&
      (/held/i.test(job.reason) ? button("release", "Release", "released") : button("hold", "Hold", "held")),
    ["waiting", "running"].includes(job.phase) && button("cancel", "Cancel job", "cancelled"),
  ];
}

/** @param {Job} job */
function summary(job) {
  const tres = Object.fromEntries(job.tres.split(",").map((pair) => pair.split("=")));
  const limit = /^\d/.test(job.time_limit) ? `of at most ${job.time_limit}` : "with no limit of its own";
  const waited =
    job.submitted && ((job.phase === "waiting" ? now() : (job.started ?? job.ended)) ?? now()) - job.submitted;
  return h(
    "div.stats",
    {},
    stat("Run time", elapsed(job), h("small", {}, limit)),
    stat("Waited", duration(waited), h("small", {}, `in ${job.partition}`)),
    stat(
      "CPUs",
      number(job.cpus),
      h(
        "small",
        {},
        `on ${tres.node ?? 1} node${tres.node > 1 ? "s" : ""}`,
        tres["gres/gpu"] && `, with ${tres["gres/gpu"]} GPU`,
      ),
    ),
    stat(
      "Memory",
      tres.mem?.replace(/([KMGTP])$/, " $1iB") ?? "–",
      h("small", {}, job.phase === "waiting" ? "asked for" : "allocated"),
    ),
  );
}

/**
 * @param {Job} job
 * @param {Me} me
 */
function details(job, me) {
  const [code, signal] = job.exit.split(":");
  const nodes = job.node_names?.length
    ? job.node_names.map((name) => [h("a", { href: `/nodes/${name}` }, name), " "])
    : job.nodes;
  /** @type {(page: string, path: string) => any} */
  const file = (page, path) => (me.files ? h("a", { href: address(page, { path: toPath(path) }) }, path) : path);
  return facts([
    ["User", job.user],
    ["Account", job.account],
    ["QOS", job.qos],
    ["Nodes", nodes],
    ["Submitted", moment(job.submitted)],
    [job.phase === "waiting" ? "Expected to start" : "Started", moment(job.started)],
    ["Ended", moment(job.ended)],
    ["Exit code", Number(signal) ? `signal ${signal}` : code],
    ["Folder", file("/files", job.directory)],
    ["Output", file("/edit", job.output)],
  ]);
}

/**
 * Follows the end of its output.
 * @param {Page} page
 * @param {() => Job} latest
 */
function output(page, latest) {
  const [screen, problem] = [
    h("pre.output", { tabindex: 0, role: "log", "aria-label": "Output", "aria-live": "off", hidden: true }),
    h("div"),
  ];
  let [text, end] = ["", -1];
  keep(
    page,
    1.5,
    async () => {
      const job = latest();
      if (job.phase === "waiting" || !job.started)
        return show(problem, empty("The job has not started, so it has no output."));
      const piece = await get(`jobs/${job.id}/output${end < 0 ? "" : `?offset=${end}`}`);
      const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
      const before = piece.start === end ? text : piece.start ? "[Earlier output is left out.]\n" : "";
      [text, end] = [(before + piece.text).slice(-MOST_OUTPUT), piece.end];
      // biome-ignore lint/suspicious/noControlCharactersInRegex: colours, and lines that a progress bar has overwritten.
      show(screen, text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/(?<=^|\n)[^\n]*\r(?=[^\n])/g, ""));
      show(problem, !text && empty("The job has no output."));
      screen.hidden = !text;
      if (isAtEnd) screen.scrollTop = screen.scrollHeight;
      return isSettled(job);
    },
    (error) => show(problem, empty(`The output can't be read. ${error.message}`)),
  );
  return card("Output", null, problem, screen);
}

/** @param {Page} page */
export function job(page) {
  const { me } = page;
  const [top, charts, report, about] = [h("div.stack"), h("div.stack"), h("div.stack"), h("div")];
  const opened = now();
  /** @type {Job} */
  let latest;

  /** @type {(work: () => Promise<void>) => () => Promise<boolean>} */
  const onceStarted = (work) => async () => {
    if (latest.phase !== "waiting" && latest.started) await work();
    return isSettled(latest);
  };

  function begin() {
    page.root.append(
      charts,
      h(
        "div.columns",
        {},
        h(
          "div.stack",
          {},
          report,
          output(page, () => latest),
        ),
        card("Details", null, about),
      ),
    );
    keep(
      page,
      5,
      onceStarted(async () => show(report, reportCard(await get(`jobs/${latest.id}/report`)))),
      (error) => show(report, card("Efficiency", null, empty(error.message))),
    );
    if (!me.has_monitor) return;
    keep(
      page,
      5,
      onceStarted(async () => {
        const all = await get(`jobs/${latest.id}/charts`);
        show(
          charts,
          all.length
            ? chartCards(all)
            : notice(
                "info",
                latest.ended
                  ? "There are no charts: the job was too short, or its samples have expired."
                  : "Charts appear with the first samples.",
              ),
        );
      }),
      (error) => show(charts, notice("warning", error.message)),
    );
  }

  page.root.append(top);
  const refresh = keep(
    page,
    2,
    async () => {
      const isFirst = !latest;
      latest = await get(`jobs/${page.id}`);
      show(
        top,
        heading(latest.name, [badge(latest), ` Job ${latest.shown_id}`], buttons(latest, refresh)),
        latest.why && notice("info", h("b", {}, "Why it waits. "), latest.why),
        latest.phase === "unknown" && notice("info", "The job has left the queue. Accounting has no final state yet."),
        summary(latest),
      );
      if (isFirst) begin();
      show(about, details(latest, me));
      return isSettled(latest);
    },
    (error) => {
      if (latest) return;
      // A new job reaches the portal a moment after Slurm has it.
      const isAwaited = error.status === 404 && page.query.new && now() - opened < 120;
      show(
        top,
        heading(`Job ${page.id}`, null),
        isAwaited
          ? notice("good", "Slurm has the job. It will show here in a moment.")
          : notice("error", error.message),
      );
    },
  );
}
