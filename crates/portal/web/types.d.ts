// What the server sends, and what a page is given.

type Phase = "waiting" | "running" | "completed" | "failed" | "cancelled" | "unknown";
type Point = [time: number, value: number];

interface Me {
  user: { name: string; uid: number; home: string; is_admin: boolean };
  cluster: string;
  host: string;
  partitions: { name: string; is_default: boolean; max_time: string | null }[];
  history_days: number;
  submit: boolean;
  terminal: boolean;
  files: { folders: string[]; max_upload: number } | null;
  apps: { name: string; title: string; description: string }[];
  has_monitor: boolean;
  has_logs: boolean;
}

interface Page {
  me: Me;
  /** Empty, and the page's own. */
  root: HTMLElement;
  /** What follows the page's name in the path. */
  id: string;
  query: Record<string, string>;
  /** Aborted when the user leaves. */
  signal: AbortSignal;
  /** The user is asked before leaving while this says yes. */
  hasUnsaved?: () => boolean;
}

interface Job {
  id: number;
  shown_id: string;
  uid: number;
  user: string;
  account: string;
  qos: string;
  partition: string;
  state: string;
  phase: Phase;
  reason: string;
  why: string | null;
  exit: string;
  nodes: string;
  node_names?: string[];
  cpus: number;
  tres: string;
  submitted: number | null;
  started: number | null;
  ended: number | null;
  time_limit: string;
  name: string;
  directory: string;
  output: string;
}

interface ClusterNode {
  name: string;
  state: string;
  condition: "idle" | "busy" | "full" | "starting" | "drained" | "down" | "off";
  reason: string | null;
  cpus: number;
  allocated_cpus: number;
  memory_mib: number;
  tenant: string | null;
  nodeset: string | null;
  is_mine: boolean;
}

interface NodeEvent {
  time: number;
  node: string;
  text: string;
}

interface Chart {
  title: string;
  unit: "count" | "bytes" | "bytes_per_second" | "ratio";
  lines: { name: string; points: Point[] }[];
  span: [from: number, to: number];
  /** The seconds between two points. */
  step: number;
}

interface MaintenanceWindow {
  name: string;
  start: number;
  end: number | null;
  nodes: string;
  all_nodes: boolean;
  reason: string | null;
}

interface Stale {
  what: "queue" | "history";
  since: number | null;
  why: string;
}

/** The browser test's steps, by name. Each user has a tab. */
type Steps = Record<
  string,
  (
    site: Record<"u1" | "u2" | "admin", import("playwright-core").Page> & {
      browser: import("playwright-core").Browser;
      origin: string;
      usedLink: string;
    },
  ) => Promise<void>
>;
