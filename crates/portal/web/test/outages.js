import assert from "node:assert/strict";
import { call, eventually, paused, press, sees, shell, visit, yard } from "./site.js";

/** @type {Steps} */
export const steps = {
  async "planned maintenance is announced on every page, as text"({ u1 }) {
    await yard("maintenance", "add", "--yes", "--name=m", "--start=now+30d", "--duration=1h", "--reason=<b>Disks</b>");
    await visit(u1, "/jobs");
    await sees(u1, /Maintenance of all nodes is planned from .*<b>Disks<\/b>/);
    await yard("maintenance", "remove", "m");
    assert.equal((await call(u1, "maintenance")).text, "[]");
  },

  async "a job submitted while slurmctld is paused is made once, and sessions are unknown"({ u1, u2 }) {
    const session = await shell("u2", "sbatch --parsable -J portal:mirror --wrap 'sleep 9999'");
    const phase = async () => JSON.parse((await call(u2, "apps")).text)[0]?.phase;
    await eventually("running", phase);
    await visit(u1, "/submit");
    await u1.getByRole("textbox", { name: "Script" }).fill("true");
    await u1.getByLabel("Name").fill("only-once");
    await paused("slurmctld", async () => {
      await press(u1, "Submit");
      await sees(u1, "has not yet said whether it took the job");
      await eventually("unknown", phase);
      await visit(u2, "/");
      await sees(u2, "Nodes and the queue are stale");
      await sees(u2, "portal:mirror");
    });
    await u1.locator(".heading .badge", { hasText: "Completed" }).waitFor();
    assert.equal(await shell("u1", "sacct -nXP --name only-once -o user"), "u1");
    await eventually("running", phase);
    await shell("u2", `scancel ${session}`);
  },

  async "while slurmdbd is paused pages answer, marked stale, and nothing piles up"({ admin }) {
    await paused("slurmdbd", async () => {
      await visit(admin, "/jobs");
      await sees(admin, "Finished jobs are stale");
      await sees(admin, "slurmyard-probe");
      const answers = await Promise.all(Array.from({ length: 50 }, () => call(admin, "jobs")));
      assert.deepEqual(new Set(answers.map((it) => it.status)), new Set([200]));
      assert.match(await shell("root", "pgrep -cf '^sacct .*JobIDRaw,JobID,UID' || true", "ctl"), /^[01]$/);
      assert.equal(await shell("root", "pgrep -cx sacct || true"), "0");
    });
    await admin.getByText("Finished jobs are stale").waitFor({ state: "detached" });
  },
};
