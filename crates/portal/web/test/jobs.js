import assert from "node:assert/strict";
import { call, eventually, press, sees, shell, visit } from "./site.js";

/** @type {Steps} */
export const steps = {
  async "a job is submitted, watched, kept from others, and cancelled"({ u1, u2, admin }) {
    await u1.keyboard.type("gs");
    await u1
      .getByRole("textbox", { name: "Script" })
      .fill('echo "I am $(id -un)"; srun sh -c "until [ -e go-on ]; do sleep 1; done"; echo later; sleep 9999');
    await u1.getByLabel("Name").fill("watched");
    await u1.getByLabel("Memory per node").fill("9T");
    await press(u1, "Submit");
    await sees(u1, /memory specification can not be satisfied/i);
    await u1.getByLabel("Memory per node").fill("100M");
    await u1.getByLabel("Nodes").fill("2");
    await u1.keyboard.press("Control+Enter");
    await sees(u1, "I am u1");
    const id = new URL(u1.url()).pathname.split("/")[2];
    const legend = u1.getByRole("region", { name: "Memory", exact: true }).locator(".legend");
    await legend
      .filter({ hasText: /n1\d.*iB/ })
      .filter({ hasText: /n2\d.*iB/ })
      .waitFor();
    await sees(u1, "at its peak");
    await shell("u1", "touch go-on");
    await sees(u1, /^I am u1\s+later\s+$/);

    await visit(u2, `/jobs/${id}`);
    await sees(u2, "is another user's");
    for (const part of ["output", "charts", "report"]) assert.equal((await call(u2, `jobs/${id}/${part}`)).status, 403);
    assert.equal((await call(u2, `jobs/${id}`, "cancel")).status, 403);
    for (const path of ["nodes/n1/charts", "checks"]) assert.equal((await call(u2, path)).status, 403);
    assert.equal((await call(u2, "logs", {})).status, 403);
    for (const path of ["jobs", "jobs?user=u1", "overview", "nodes/n1"])
      assert.doesNotMatch((await call(u2, path)).text, /watched/);

    await visit(admin, "/");
    await sees(admin, "watched");
    await admin.locator(".tile").first().focus();
    await admin.keyboard.press("ArrowRight");
    await admin.keyboard.press("Enter");
    await admin.getByRole("heading", { name: "n2" }).waitFor();
    await admin.getByRole("region", { name: "CPU use" }).waitFor();
    // As Open OnDemand links to it. An administrator's own Unix user can't read u1's home.
    await visit(admin, `/d/job/slurmyard?orgId=1&var-job=${id}`);
    await sees(admin, "Permission denied");

    await press(u1, "Cancel job");
    await press(u1, "Cancel it");
    await u1.locator(".heading .badge", { hasText: "Cancelled" }).waitFor();
    await visit(u1, "/jobs?phase=cancelled&text=WATCH");
    await sees(u1, "1 job");
  },

  async "a waiting job says why, and is held and released"({ u1 }) {
    await visit(u1, `/jobs/${await shell("u1", "sbatch --parsable --begin=now+1day --array=1-4%2 --wrap true")}?new=1`);
    await sees(u1, "The job's start time has not come");
    await press(u1, "Hold");
    await sees(u1, "Release it to let it start");
    await press(u1, "Release");
    await u1.getByRole("button", { name: "Hold" }).waitFor();
    await shell("u1", "scancel --me");
  },

  async "odd names stay text, under their real owner"({ u2, admin }) {
    const name = "odd|\\n UserId=root(0) <img src=x>\\377";
    const id = await shell(
      "u2",
      `n=$(printf '${name}'); mkdir "$n"; sbatch --parsable -H -J "$n" --comment="$n" -D "$HOME/$n" --wrap true`,
    );
    const listed = async () => {
      const { jobs } = JSON.parse((await call(admin, "jobs?text=odd")).text);
      return jobs
        .map(
          (/** @type {Job} */ job) =>
            `${job.id} ${job.user} ${job.phase} ${job.name.includes("UserId=root(0) <img src=x>")}`,
        )
        .join();
    };
    await eventually(`${id} u2 waiting true`, listed);
    await shell("u2", `scontrol release ${id}`);
    await eventually(`${id} u2 completed true`, listed);
    for (const path of ["/jobs", `/jobs/${id}`, "/files"]) {
      await visit(u2, path);
      await sees(u2, "<img src=x>");
      assert.equal(await u2.locator("main img").count(), 0);
    }
    await u2.getByRole("link", { name: "odd|" }).click();
    await sees(u2, `slurm-${id}.out`);
  },
};
