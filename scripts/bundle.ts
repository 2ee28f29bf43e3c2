// Joins the compiled modules into the file that `holdfast` runs. Loading some 400 files one by one would take most
// of the hub's start, and several MiB for good.
import { build } from 'esbuild';

// What has native code, or is seldom needed, stays in node_modules and is loaded on first use.
const EXTERNAL = ['level', 'http-proxy', 'prom-client', 'socks', 'ws'];

// Beside main.js, so that paths from `import.meta.url` hold in all three.
const [WHOLE, HUB] = ['dist/cli/bundle.cjs', 'dist/cli/hub.cjs'];

for (const outfile of [WHOLE, HUB]) {
  await build({
    entryPoints: ['dist/cli/main.js'],
    outfile,
    bundle: true,
    platform: 'node',
    target: 'node20.20',
    external: EXTERNAL,
    // The tarball has each of those as one CommonJS file, in which import() would find no named export.
    supported: { 'dynamic-import': false },
    define: { 'import.meta.url': 'bundleUrl' },
    banner: { js: "'use strict';\nconst bundleUrl = require('node:url').pathToFileURL(__filename).href;" },
    // V8 keeps the source in memory. Names and lines stay, so that a stack trace can still be read.
    minifyWhitespace: true,
    lineLimit: 200,
    logLevel: 'warning',
    plugins: [
      {
        name: "leave what other commands load when they run out of the hub's memory",
        setup: ({ onResolve }) =>
          onResolve({ filter: /^\./ }, ({ kind, importer }) => {
            const byOtherCommand = kind === 'dynamic-import' && /\/dist\/cli\/(?!serve\.js$)/.test(importer);
            return outfile === HUB && byOtherCommand ? { external: true } : undefined;
          }),
      },
    ],
  });
}
