// Usage: pack.ts DIR ARCH
// Puts the built program into DIR as a few files, each at the path where the bundle looks for it.
import { execFileSync } from 'node:child_process';
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { type BuildOptions, build } from 'esbuild';

const [root = '', arch = ''] = process.argv.slice(2);
const COMMON: BuildOptions = { bundle: true, platform: 'node', target: 'node20.20', logLevel: 'error' };

const textOf = (path: string): string => readFileSync(path, 'utf8');
const namesIn = (text: string, pattern: RegExp): string[] => [
  ...new Set(Array.from(text.matchAll(pattern), ([, name = '']) => name)),
];

for (const name of readdirSync('dist/cli').filter((name) => name.endsWith('.cjs'))) {
  cpSync(join('dist/cli', name), join(root, 'dist/cli', name));
}
// The bundle breaks long lines, even within a string.
const bundle = textOf('dist/cli/bundle.cjs').replace(/\\?\n/g, '');

// Programs of their own, such as the one that signs certificates.
for (const path of namesIn(bundle, /new URL\("\.\.\/\.\.\/(dist\/[^"]+\.js)"/g)) {
  const banner = { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" };
  await build({ ...COMMON, entryPoints: [path], outfile: join(root, path), format: 'esm', banner });
}

// Libraries that are loaded on first use.
const dependencies = Object.keys(JSON.parse(textOf('package.json')).dependencies);
const libraries = namesIn(bundle, /(?:require|\(bundleUrl\))\("([^"]+)"\)/g).filter((name) =>
  dependencies.some((each) => name === each || name.startsWith(`${each}/`)),
);
for (const name of libraries) {
  const outfile = join(root, 'node_modules', dependencies.includes(name) ? `${name}/index.js` : name);
  await build({ ...COMMON, stdin: { contents: `module.exports = require('${name}');`, resolveDir: '.' }, outfile });
}
const prebuilt = `prebuilds/linux-${arch}`;
cpSync(join('node_modules/classic-level', prebuilt), join(root, 'node_modules/level', prebuilt), { recursive: true });

const packages = execFileSync('npm', ['query', '.prod'], { encoding: 'utf8', maxBuffer: 2 ** 26 });
const folders: string[] = JSON.parse(packages).flatMap(({ location }: { location: string }) => location || []);
const deps = 'node_modules/classic-level/deps';
const licences = [...folders, `${deps}/leveldb/leveldb-1.20`, `${deps}/snappy/snappy`].flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => /^(licen[cs]e|copying|notice)/i.test(name))
    .map((name) => `==== ${relative('node_modules', join(folder, name))}\n\n${textOf(join(folder, name))}`),
);
writeFileSync(join(root, 'node_modules/LICENSES'), licences.join('\n'));
