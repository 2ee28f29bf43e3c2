import { readdirSync } from 'node:fs';
import { cruise, type ICruiseResult, type IForbiddenRuleType } from 'dependency-cruiser';

const MAX_FILES_IN_A_FOLDER = 19;
const BELOW_PROXY = ['storage', 'pki', 'identity', 'upstream', 'filters', 'cache', 'node', 'sync', 'outbox'];
const BELOW_HUB = [...BELOW_PROXY, 'proxy', 'tunnel', 'membership', 'site', 'admin'];
const withBasics = (...folders: string[]): string[] => ['base', 'kube', ...folders];

/** What each folder of src/ may import. docs/design.md says why. */
const MAY_IMPORT: Record<string, string[]> = {
  base: [],
  kube: [],
  storage: ['base'],
  pki: withBasics(),
  identity: withBasics('storage', 'pki'),
  upstream: withBasics(),
  filters: withBasics(),
  cache: withBasics('storage'),
  node: withBasics('storage', 'cache'),
  sync: withBasics('storage', 'cache', 'node', 'upstream', 'filters'),
  outbox: withBasics('storage', 'upstream'),
  proxy: withBasics(...BELOW_PROXY),
  membership: withBasics('pki', 'upstream'),
  tunnel: withBasics('pki', 'upstream'),
  site: withBasics(...BELOW_PROXY),
  autonomy: withBasics('pki', 'upstream', 'filters', 'site'),
  fleet: withBasics('pki', 'upstream', 'sync', 'autonomy'),
  admin: withBasics(...BELOW_PROXY, 'proxy', 'tunnel', 'membership', 'site'),
  onsite: withBasics('pki', 'node', 'outbox', 'tunnel', 'admin'),
  hub: withBasics(...BELOW_HUB),
  install: withBasics(...BELOW_HUB, 'hub'),
  cli: withBasics(...BELOW_HUB, 'hub', 'install', 'autonomy', 'fleet', 'onsite'),
};

const forbidden: IForbiddenRuleType[] = [
  ...readdirSync('src').map((folder) => ({
    name: `what ${folder} may import`,
    from: { path: `^src/${folder}/` },
    to: { path: '^(src|test|bench|demo)/', pathNot: `^src/(${[folder, ...(MAY_IMPORT[folder] ?? [])].join('|')})/` },
  })),
  { name: 'no import circle, even of types alone', from: {}, to: { circular: true } },
  { name: 'backends only find answers', from: { path: '^src/proxy/backends/' }, to: { path: '^src/proxy/respond/' } },
  { name: 'respond knows no backend', from: { path: '^src/proxy/respond/' }, to: { path: '^src/proxy/backends/' } },
  { name: 'kube does no I/O', from: { path: '^src/kube/' }, to: { path: '^(node:)?(fs|https?|http2|tls)(/|$)' } },
  { name: 'no development dependency', from: {}, to: { dependencyTypes: ['npm-dev'], pathNot: '@types/' } },
];

const { output } = await cruise(['src'], {
  validate: true,
  ruleSet: { forbidden },
  tsPreCompilationDeps: true,
  doNotFollow: { path: 'node_modules' },
});
const { modules, summary } = output as ICruiseResult;
const faults = summary.violations.map(({ from, to, rule }) => `${from} imports ${to}: see "${rule.name}"`);

const sizes = new Map<string, number>();
for (const { source } of modules.filter((module) => module.source.startsWith('src/'))) {
  const folder = source.slice(0, source.lastIndexOf('/'));
  sizes.set(folder, (sizes.get(folder) ?? 0) + 1);
}
for (const [folder, size] of sizes) {
  if (size > MAX_FILES_IN_A_FOLDER) faults.push(`${folder} has ${size} files: split it by subject`);
}

for (const fault of faults) console.error(fault);
// With a TypeScript that it does not support, dependency-cruiser reads nothing and reports success.
const imports = modules.flatMap((module) => module.dependencies).filter(({ resolved }) => resolved.startsWith('src/'));
console.log(`Checked ${imports.length} imports within src/.`);
process.exitCode = faults.length > 0 || imports.length === 0 ? 1 : 0;
