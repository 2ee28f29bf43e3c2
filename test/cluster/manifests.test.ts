import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { generatedFiles } from '../../scripts/manifests.js';
import { sharedCluster } from '../support/real/shared-cluster.js';

const DEPLOY = join(import.meta.dirname, '../../deploy');
// The API server reads this kind from a file and does not serve it. autonomy.test.ts starts a server with it.
const CONFIGURATION = 'EgressSelectorConfiguration';

const objectsIn = (file: string) =>
  parseAllDocuments(readFileSync(join(DEPLOY, file), 'utf8'))
    .map((document) => document.toJS())
    .filter((object) => (object?.apiVersion || object?.kind) && object.kind !== CONFIGURATION);

const manifests = readdirSync(DEPLOY, { recursive: true, encoding: 'utf8' }).filter(
  (file) => /^(?!chart\/).*\.(ya?ml|json)$/.test(file) && objectsIn(file).length > 0,
);

test('manifests are found in deploy/ and in its folders', () => {
  expect(manifests).toEqual(expect.arrayContaining(['rbac.yaml', 'cloud/holdfast-cloud.yaml']));
});

test('the generated files are current, or else need `npm run manifests`', async () => {
  const files = await generatedFiles();
  for (const [file, text] of Object.entries(files)) expect(readFileSync(join(DEPLOY, file), 'utf8'), file).toBe(text);
  expect(Object.keys(files)).toEqual(expect.arrayContaining(manifests));
  const { version } = JSON.parse(readFileSync(join(DEPLOY, '../package.json'), 'utf8'));
  expect(objectsIn('chart/Chart.yaml')).toMatchObject([{ version, appVersion: version }]);
});

// A dry run passes validation and admission and stores nothing, so no other test's node gains these rights.
test.each(manifests)('a real API server accepts deploy/%s, with no unknown field and no warning', async (file) => {
  const cluster = await sharedCluster();
  const flags = ['--dry-run=server', '--validate=strict', '--warnings-as-errors', '--output=name'];
  const applied = await cluster.kubectl(['apply', ...flags, '--filename', join(DEPLOY, file)]);
  const names = applied.trimEnd().split('\n');
  expect(names.map((name) => name.split('/')[1])).toEqual(objectsIn(file).map(({ metadata }) => metadata.name));
});
