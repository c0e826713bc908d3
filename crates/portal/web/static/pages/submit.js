import { fields, go, h, show } from "../dom.js";
import { fromPath } from "../format.js";
import { submit } from "../server.js";
import { card, codeArea, empty, field, heading, notice, partitionField } from "../widgets.js";
import { readText } from "./editor.js";

const EXAMPLE = `#!/bin/bash
# Lines like "#SBATCH --time=10" work too. The form overrides them.

srun hostname
`;

/**
 * A form whose fields are sbatch's options, and which submits one job at a time.
 * @param {Page} page
 * @param {string} verb
 * @param {(options: Record<string, string>) => object} describe
 * @param {(id: number) => void} done
 */
export function jobForm(page, verb, describe, done) {
  const [said, button] = [h("div"), h("button.button.primary", {}, verb)];
  const form = h("form", {
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
    },
    onsubmit: async (/** @type {Event} */ event) => {
      event.preventDefault();
      if (button.disabled) return;
      button.disabled = true;
      show(said);
      try {
        const id = await submit(page, describe(fields(form)), (why) => show(said, notice("warning", why)));
        show(said);
        if (id && !page.signal.aborted) done(id);
      } catch (error) {
        show(said, notice("error", /** @type {Error} */ (error).message));
      }
      button.disabled = false;
    },
  });
  return { form, said, button };
}

/** @param {Page} page */
export async function submission(page) {
  const { me, query } = page;
  page.root.append(
    heading("Submit a job", `The job runs as ${me.user.name}, as if you had used sbatch on the host ${me.host}`),
  );
  if (!me.submit) return page.root.append(empty("This site has switched off submitting jobs."));
  const script = codeArea("Script", sessionStorage.getItem(`draft of ${me.user.name}`) ?? EXAMPLE);
  script.oninput = () => sessionStorage.setItem(`draft of ${me.user.name}`, script.value);
  const { form, said, button } = jobForm(
    page,
    "Submit",
    ({ directory, ...options }) => {
      const hasName = /^#SBATCH\s.*(-J|--job-name)/m.test(script.value);
      return {
        script: script.value,
        directory,
        options: { ...options, "job-name": options["job-name"] || (hasName ? "" : "job") },
      };
    },
    (id) => go(`/jobs/${id}?new=1`),
  );
  /** @type {(label: string, name: string) => Node} */
  const count = (label, name) => field(label, { name, type: "number", min: 1, placeholder: 1 });
  form.append(
    h(
      "div.columns",
      {},
      card("Script", null, script),
      card(
        "Resources",
        null,
        field("Name", { name: "job-name" }),
        h(
          "div.fields",
          {},
          partitionField(me),
          field("Time limit", { name: "time", placeholder: "like 1:00:00" }),
          count("Nodes", "nodes"),
          count("Tasks", "ntasks"),
          count("CPUs per task", "cpus-per-task"),
          field("Memory per node", { name: "mem", placeholder: "like 4G" }),
          field("GPUs and other GRES", { name: "gres", placeholder: "like gpu:1" }),
          field("Array", { name: "array", placeholder: "like 1-10" }),
          field("Account", { name: "account" }),
          field("QOS", { name: "qos" }),
        ),
        field("Folder", { name: "directory", placeholder: me.user.home, value: fromPath(query.folder ?? "") }),
        said,
        button,
      ),
    ),
  );
  page.root.append(form);
  if (query.script) {
    script.value = "";
    await readText(query.script).then(
      ({ text }) => {
        script.value = text;
      },
      (error) => show(said, notice("error", error.message)),
    );
  }
}
