// The notices of maintenance windows, above every page.

import { h, show } from "./dom.js";
import { now } from "./format.js";
import { get } from "./server.js";
import { notice } from "./widgets.js";

const [MOST_SHOWN, REFRESH_SECONDS] = [4, 30];

/**
 * In the viewer's time zone, which it names.
 * @param {number} time
 */
const zoned = (time) =>
  new Date(time * 1000).toLocaleString(undefined, {
    weekday: "short",
    year: "numeric",
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    timeZoneName: "short",
  });

/** @param {MaintenanceWindow} it */
function announce(it) {
  const isUnderWay = it.start <= now();
  const when = isUnderWay ? "is under way" : `is planned from ${zoned(it.start)}`;
  const effect = isUnderWay
    ? "Jobs that need those nodes wait until it is over."
    : "Until then, a job starts on those nodes only if its time limit ends before the maintenance begins.";
  return notice(
    isUnderWay ? "warning" : "info",
    h("b", {}, `Maintenance of ${it.all_nodes ? "all nodes" : it.nodes} ${when}`),
    ` until ${it.end ? zoned(it.end) : "further notice"}: ${it.reason ?? it.name}`,
    h("div.quiet", {}, effect),
  );
}

/** Refreshes only while a page is asking the server anyway, so an idle tab stays idle. */
export function maintenanceNotices() {
  const notices = h("div.warnings");
  let asked = 0;
  async function refresh() {
    if (now() - asked < REFRESH_SECONDS) return;
    asked = now();
    // After a failure the last notices stay, and the next refresh tries again.
    /** @type {MaintenanceWindow[] | null} */
    const windows = await get("maintenance").catch(() => null);
    if (windows) show(notices, windows.slice(0, MOST_SHOWN).map(announce));
  }
  addEventListener("portal-stale", refresh);
  refresh();
  return notices;
}
