import { readdirSync } from 'node:fs';
import { cruise, type ICruiseResult, type IForbiddenRuleType } from 'dependency-cruiser';

const BELOW_PROXY = ['kube', 'storage', 'cache', 'filters', 'identity', 'upstream', 'feeds', 'outbox'];

/** What each folder of src/ may import. docs/design.md says why. */
const MAY_IMPORT: Record<string, string[]> = {
  kube: [],
  storage: [],
  cache: ['kube', 'storage'],
  filters: ['kube'],
  identity: ['kube', 'storage'],
  upstream: ['kube'],
  feeds: ['kube', 'cache', 'upstream'],
  outbox: ['kube', 'storage', 'upstream'],
  proxy: BELOW_PROXY,
  tunnel: ['kube', 'identity', 'upstream'],
  autonomy: ['kube', 'identity', 'upstream'],
  admin: [...BELOW_PROXY, 'proxy', 'tunnel'],
  cli: [...BELOW_PROXY, 'proxy', 'tunnel', 'autonomy', 'admin'],
};

const forbidden: IForbiddenRuleType[] = [
  ...readdirSync('src').map((folder) => ({
    name: `what ${folder} may import`,
    from: { path: `^src/${folder}/` },
    to: { path: '^(src|test|bench|demo)/', pathNot: `^src/(${[folder, ...(MAY_IMPORT[folder] ?? [])].join('|')})/` },
  })),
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
for (const { from, to, rule } of summary.violations) console.error(`${from} imports ${to}: see "${rule.name}"`);
// With a TypeScript that it does not support, dependency-cruiser reads nothing and reports success.
const imports = modules.flatMap((module) => module.dependencies).filter(({ resolved }) => resolved.startsWith('src/'));
console.log(`Checked ${imports.length} imports within src/.`);
process.exitCode = summary.violations.length > 0 || imports.length === 0 ? 1 : 0;
