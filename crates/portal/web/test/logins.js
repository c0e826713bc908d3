import assert from "node:assert/strict";
import { call, newTab, opensSocket, press, sees, shell, yard } from "./site.js";

/** @type {Steps} */
export const steps = {
  async "a link works once, and only where SSH would let the user in"({ browser, origin, usedLink }) {
    const tab = await newTab(browser);
    await tab.goto(usedLink);
    await sees(tab, "was used already");
    const plain = Buffer.from((await shell("u1", "munge -n")).split(":")[1], "base64").toString("base64url");
    assert.equal((await call(tab, "login", { link: plain })).status, 401);
    for (const path of ["me", "jobs", "overview", "file?path=/home/u1/.bashrc"])
      assert.equal((await call(tab, path)).status, 401);
    assert.equal(await opensSocket(tab, `${origin}/open/terminal`), false);
    await shell("root", "touch /run/nologin");
    await tab.goto(await yard("portal", "login", "--user", "u1"));
    await sees(tab, "rules don't let u1 log in");
    await shell("root", "rm /run/nologin");
    await tab.context().close();
  },

  async "OIDC logs in the provider's user, and never root"({ browser, origin }) {
    const outcomes = { root: "root is a system account", 2001: "has no user 2001", u2: "Your jobs, from the last" };
    const tab = await newTab(browser);
    for (const [user, outcome] of Object.entries(outcomes)) {
      await tab.context().clearCookies();
      await tab.goto(`${origin}/jobs`);
      await press(tab, "Log in with single sign-on");
      await tab.locator("[name=login]").fill(user);
      await tab.locator("[name=password]").fill("any");
      await press(tab, "Sign-in");
      await press(tab, "Continue");
      await sees(tab, outcome);
    }
    assert.equal(JSON.parse((await call(tab, "me")).text).user.uid, 2002);
    await tab.goto(`${origin}/login/callback?code=a&state=b`);
    await sees(tab, "was started in another tab");

    await tab.goto(origin);
    const [cookies, key] = [await tab.context().cookies(), await tab.evaluate(() => localStorage.getItem("key") ?? "")];
    await press(tab, "Log out");
    await sees(tab, "Log in to");
    await tab.context().addCookies(cookies);
    assert.equal((await tab.request.get(`${origin}/api/me`, { headers: { "x-portal-key": key } })).status(), 401);
    await tab.context().close();
  },
};
