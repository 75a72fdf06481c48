// Writes the bundle, and beside it the licence of each package that is in it.
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const VENDOR = "../../hybrid/demo/assets/vendor";

const { metafile } = await build({
  entryPoints: ["entry.js"],
  outfile: `${VENDOR}/codemirror.js`,
  banner: { js: "// CodeMirror, under the licences in codemirror.LICENSE.txt. Built by scripts/codemirror." },
  bundle: true,
  format: "esm",
  minify: true,
  metafile: true,
});

const folders = Object.keys(metafile.inputs).flatMap((file) => file.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []);
const licences = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(`${folder}/package.json`));
  return `${name} ${version}\n\n${readFileSync(`${folder}/LICENSE`, "utf8").trim()}\n`;
});
writeFileSync(`${VENDOR}/codemirror.LICENSE.txt`, licences.join("\n---\n\n"));
