import { address, go, h, show } from "../dom.js";
import { bytes, counted, fromPath, toPath } from "../format.js";
import { icon } from "../icons.js";
import { key, post, Refusal, UNREACHABLE } from "../server.js";
import { ask, complain, empty, failureIn, field, heading, meter, notice, table, toast, when } from "../widgets.js";
import { crumbs, download } from "./editor.js";

/** @typedef {{ name: string, is_folder: boolean, is_link: boolean, size: number | null, modified: number | null, mode: number | null }} Entry */

/**
 * Unlike `fetch`, this tells its progress.
 * @param {string} target
 * @param {File} file
 * @param {(ratio: number) => void} progress
 */
function put(target, file, progress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("PUT", target);
    call.responseType = "json";
    call.setRequestHeader("x-portal-key", key.get());
    call.upload.onprogress = (event) => progress(event.loaded / event.total);
    call.onload = () =>
      call.status === 200 ? resolve(null) : reject(new Refusal(call.status, call.response?.error ?? UNREACHABLE));
    call.onerror = () => reject(new Refusal(0, `The upload of ${file.name} was interrupted.`));
    call.send(file);
  });
}

/** @param {number | null} mode */
const permissions = (mode) =>
  [..."rwxrwxrwx"].map((letter, bit) => ((mode ?? 0) & (256 >> bit) ? letter : "-")).join("");

/** @param {Page} page */
export function files(page) {
  const { me } = page;
  if (!me.files) return page.root.append(heading("Files", null), empty("This site has switched off access to files."));
  const { folders, max_upload } = me.files;
  const folder = page.query.path ?? toPath(me.user.home);
  const within = (/** @type {string} */ name) => `${folder.replace(/\/$/, "")}/${name}`;
  const [list, progress] = [h("div"), h("div")];
  /** @type {{ entries: Entry[], has_more: boolean }} */
  let listing = { entries: [], has_more: false };
  page.hasUnsaved = () => progress.hasChildNodes();

  const load = () =>
    post("files", { do: "list", path: folder }).then((found) => {
      listing = found;
      draw();
    }, failureIn(list));
  const act = (/** @type {object} */ task) => post("files", task).catch(complain).then(load);

  /** @type {(title: string, verb: string, value?: string) => Promise<string | null>} */
  async function askName(title, verb, value = "") {
    const answer = await ask(
      title,
      field("Name", { name: "name", value, required: true, pattern: "[^\\/]+", autofocus: true }),
      verb,
    );
    return answer && within(toPath(answer.name));
  }

  /** @param {File[]} chosen */
  async function upload(chosen) {
    for (const file of chosen) {
      const exists = listing.entries.some((entry) => entry.name === toPath(file.name));
      if (file.size > max_upload)
        toast("error", `${file.name} is larger than the ${bytes(max_upload)} that an upload may have.`);
      else if (
        !exists ||
        (await ask(`Replace ${file.name}?`, h("p", {}, "A file of that name is here already."), "Replace", "danger"))
      ) {
        const target = address("/api/file", { path: within(toPath(file.name)), replaces: exists ? "*" : "" });
        await put(target, file, (ratio) =>
          show(progress, notice("info", `Uploading ${file.name}`, meter(ratio))),
        ).catch(complain);
        show(progress);
      }
    }
    await load();
  }

  async function newFile() {
    const path = await askName("New file", "Create");
    if (path)
      await put(address("/api/file", { path }), new File([], path), () => {}).then(
        () => go(address("/edit", { path })),
        complain,
      );
  }

  async function newFolder() {
    const path = await askName("New folder", "Create");
    if (path) await act({ do: "make_folder", path });
  }

  /** @param {Entry} entry */
  function row(entry) {
    const [path, name] = [within(entry.name), fromPath(entry.name)];
    /** @type {(verb: string, glyph: import("../icons.js").Icon, onclick: () => unknown) => Node} */
    const tool = (verb, glyph, onclick) =>
      h("button.tool", { title: verb, "aria-label": `${verb} ${name}`, onclick }, icon(glyph));
    const loss = entry.is_link
      ? "Only the link is deleted."
      : `The ${entry.is_folder ? "whole folder" : "file"} is deleted permanently.`;
    return [
      h(
        `a.entry.${entry.is_folder ? "folder" : ""}`,
        { href: address(entry.is_folder ? "/files" : "/edit", { path }) },
        icon(entry.is_folder ? "folder" : "file"),
        h("bdi", {}, name),
        entry.is_link && h("span.count", {}, "link"),
      ),
      entry.is_folder ? "" : bytes(entry.size),
      when(entry.modified),
      h("code.quiet", {}, permissions(entry.mode)),
      h(
        "div.tools",
        {},
        !entry.is_folder && tool("Download", "download", () => download(path)),
        tool("Rename", "rename", () =>
          askName(`Rename ${name}`, "Rename", name).then((to) => (to ? act({ do: "rename", path, to }) : null)),
        ),
        tool("Delete", "remove", () =>
          ask(`Delete ${name}?`, h("p", {}, loss), "Delete", "danger").then(
            (yes) => yes && act({ do: "remove", path }),
          ),
        ),
      ),
    ];
  }

  function draw() {
    const matches = (/** @type {Entry} */ { name }) =>
      (hidden.checked || !name.startsWith(".")) && name.toLowerCase().includes(filter.value.toLowerCase());
    const entries = listing.entries
      .filter(matches)
      .sort(
        (one, other) =>
          Number(other.is_folder) - Number(one.is_folder) ||
          one.name.localeCompare(other.name, undefined, { numeric: true }),
      );
    show(
      list,
      entries.length
        ? table(
            ["Name", "Size#", "Changed#", "Mode#", "#"],
            entries.map(row),
            entries.map((it) => it.name),
          )
        : empty("Nothing is here. Drop files to upload them."),
      listing.has_more && notice("warning", `Only the first ${counted(listing.entries.length, "name")} are listed.`),
    );
  }

  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    oninput: draw,
  });
  const hidden = h("input", { type: "checkbox", onchange: draw });
  const picker = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () =>
      upload([...picker.files]).then(() => {
        picker.value = "";
      }),
  });
  page.root.ondragover = () => false;
  page.root.ondrop = (event) => {
    event.preventDefault();
    upload([...(event.dataTransfer?.files ?? [])]);
  };
  page.root.append(
    heading(
      "Files",
      crumbs(folder, me),
      h("button.button", { onclick: newFolder }, "New folder"),
      h("button.button", { onclick: newFile }, "New file"),
      h("button.button.primary", { onclick: () => picker.click() }, icon("upload"), "Upload"),
      picker,
    ),
    h(
      "section.card",
      {},
      h(
        "div.filters",
        {},
        h("label.search", {}, icon("search"), filter),
        h("label.check", {}, hidden, "Hidden files"),
        h("a.button", { href: "/files" }, "Home"),
        folders.map((path) => h("a.button", { href: address("/files", { path }) }, path)),
      ),
      progress,
      list,
    ),
  );
  load();
}
