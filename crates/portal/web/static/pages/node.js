import { allocation, chartCards, firstSpan } from "../chart.js";
import { address, h, show } from "../dom.js";
import { bytes, number } from "../format.js";
import { get, keep } from "../server.js";
import {
  card,
  empty,
  failureIn,
  heading,
  jobTable,
  meter,
  notice,
  SPANS,
  segments,
  stat,
  timeline,
} from "../widgets.js";
import { CONDITIONS, tenantOf } from "./node-map.js";

/** @param {Page} page */
export async function node(page) {
  const { me, id } = page;
  const [top, charts, bottom] = [h("div.stack"), h("div.stack"), h("div.columns")];
  const hasCharts = me.has_monitor && me.user.is_admin;
  let span = firstSpan((await get(`nodes/${id}`).catch(() => ({ allocated: [] }))).allocated);

  async function draw() {
    /** @type {[{ node: ClusterNode, allocated: Point[], events: NodeEvent[] }, { jobs: Job[] }]} */
    const [{ node, allocated, events }, { jobs }] = await Promise.all([
      get(`nodes/${id}?span=${span}`),
      get(`jobs?node=${id}`),
    ]);
    const spans = segments("Time span", SPANS, span, (choice) => {
      span = choice;
      for (const again of refreshers) again();
    });
    show(
      top,
      heading(node.name, node.nodeset && `A node of the nodeset ${node.nodeset}`, spans),
      node.reason && notice("warning", node.reason),
      h(
        "div.stats",
        {},
        stat("State", CONDITIONS[node.condition], h("small", {}, `Slurm says ${node.state}`)),
        stat(
          "CPUs allocated",
          [number(node.allocated_cpus), h("span", {}, `of ${number(node.cpus)}`)],
          meter(node.allocated_cpus / node.cpus),
        ),
        stat(
          "Memory",
          bytes(node.memory_mib * 2 ** 20),
          h("small", {}, `${bytes((node.memory_mib / node.cpus) * 2 ** 20)} for each CPU`),
        ),
        stat(
          "Tenant",
          tenantOf(node) ?? "None",
          h("small", {}, node.tenant ? "No other tenant's jobs run here" : "No tenant holds this node"),
        ),
      ),
      !hasCharts && card("Utilisation", null, allocation(allocated, node.cpus)),
    );
    show(
      bottom,
      card(
        me.user.is_admin ? "Jobs on it" : "Your jobs on it",
        h("a", { href: address("/jobs", { node: node.name }) }, "All of them"),
        jobs.length
          ? jobTable(jobs.slice(0, 10), ["Job", "Name", "State", "User", "CPUs#", "Time#"])
          : empty("No job has run here."),
      ),
      card("History", null, events.length ? timeline(events, false) : empty("This node has no events yet.")),
    );
  }

  async function drawCharts() {
    const all = await get(`nodes/${id}/charts?span=${span}`);
    show(charts, all.length ? chartCards(all) : notice("info", "Prometheus has no samples of this node in that time."));
  }

  page.root.append(top, charts, bottom);
  const refreshers = [
    keep(page, 3, draw, failureIn(top)),
    ...(hasCharts ? [keep(page, 10, drawCharts, failureIn(charts))] : []),
  ];
}
