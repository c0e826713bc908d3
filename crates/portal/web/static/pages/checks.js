// The kept runs of `slurmyard verify`.

import { h, show } from "../dom.js";
import { duration, moment } from "../format.js";
import { get, ticketed } from "../server.js";
import { empty, failureIn, heading, table } from "../widgets.js";

/** @typedef {{ id: string, partition: string, nodes: string, started: number, seconds: number, quick: boolean, passed: boolean, findings: { subject: string }[] }} Run */

/** @param {Run} run */
const row = (run) => [
  h("a", { href: `/checks/${run.id}` }, moment(run.started)),
  h(`span.badge.${run.passed ? "completed" : "failed"}`, {}, run.passed ? "Passed" : "Failed"),
  run.quick ? "Quick" : "Full",
  run.partition,
  h("span.clipped", {}, run.nodes),
  h("span.clipped.quiet", {}, [...new Set(run.findings.map((it) => it.subject))].join(", ") || "Nothing"),
  duration(run.seconds),
];

/** @param {Page} page */
export async function checks(page) {
  const body = h(page.id ? "div" : "section.card");
  page.root.append(
    heading(
      page.id ? `Check ${page.id}` : "Checks",
      page.id ? h("a", { href: "/checks" }, "All checks") : "Acceptance tests of the nodes and the network",
    ),
    body,
  );
  try {
    /** @type {Run[]} */
    const runs = await get("checks");
    if (runs.some((run) => run.id === page.id))
      show(
        body,
        h("iframe.report", { title: "The report", sandbox: "", src: await ticketed("/open/check", { id: page.id }) }),
      );
    else if (page.id) show(body, empty("There is no such saved run."));
    else if (runs.length)
      show(body, table(["Started", "Result", "Kind", "Partition", "Nodes", "At fault", "Took#"], runs.map(row)));
    else show(body, empty("No test has run yet. Start one with ", h("code", {}, "slurmyard verify"), "."));
  } catch (/** @type {any} */ error) {
    failureIn(body)(error);
  }
}
