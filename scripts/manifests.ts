// Writes the plain manifests in deploy/ from the chart, and the chart's copy of the alerts.
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { parse } from 'yaml';
import { run } from '../test/support/real/processes.js';
import { program } from '../test/support/real/programs.js';

const DEPLOY = join(import.meta.dirname, '../deploy');
const VALUES = 'tunnel.enabled=true,tunnel.staticPod=true,tunnel.edgeCIDRs={192.168.0.0/16}';

async function rendered(template: string): Promise<string> {
  const args = ['--namespace=kube-system', `--set=${VALUES}`, `--show-only=templates/${template}`];
  const text = await run(await program('helm'), ['template', 'holdfast', join(DEPLOY, 'chart'), ...args]);
  const documents = text.split(/^---\n# Source: .*\n/m).filter((one) => one.trim());
  // Helm orders them by kind, which would part each role from its binding.
  const names = documents.map((one) => parse(one).metadata.name);
  const grouped = [...new Set(names)].flatMap((name) => documents.filter((_, at) => names[at] === name));
  return grouped.map((one) => `${one.trim()}\n`).join('---\n');
}

/** The text of each generated file, by its path in deploy/. */
export async function generatedFiles(): Promise<Record<string, string>> {
  const from = (source: string, text: string) => `# \`npm run manifests\` makes this from deploy/${source}.\n${text}`;
  const whole = async (template: string) => from(`chart/templates/${template}`, await rendered(template));
  const { data } = parse(await rendered('tunnel.yaml'));
  const alerts = await readFile(join(DEPLOY, 'monitoring/alerts.yaml'), 'utf8');
  return {
    'rbac.yaml': await whole('rbac.yaml'),
    'coredns.yaml': await whole('coredns.yaml'),
    'lease-policy.yaml': await whole('lease-policy.yaml'),
    'cloud/rbac.yaml': await whole('cloud-rbac.yaml'),
    'cloud/holdfast-cloud.yaml': from('chart/templates/tunnel.yaml', data['holdfast-cloud.yaml']),
    'cloud/egress-selector.yaml': from('chart/templates/tunnel.yaml', data['egress-selector.yaml']),
    // A chart can read only its own folder.
    'chart/files/alerts.yaml': from('monitoring/alerts.yaml', alerts),
  };
}

if (process.argv[1] === import.meta.filename) {
  for (const [path, text] of Object.entries(await generatedFiles())) await writeFile(join(DEPLOY, path), text);
}
