import { readFile } from 'node:fs/promises';
import { expect, test } from 'vitest';
import { YURTHUB_FLAGS } from '../../../src/cli/yurthub-flags.js';
import { runHoldfast } from '../../support/hub.js';

const INTRODUCTION = `# Flags

This is what \`--help\` prints. Every flag can also come from the variable shown beside it; the flag wins. On a
node, the [unit's settings](install.md#settings) fill in the variables that are not set. An empty variable counts as not
set, except that an empty list of resources means none.

A time is a number with \`ms\`, \`s\`, \`m\` or \`h\`, a size one with \`Ki\`, \`Mi\` or \`Gi\`, and a list has commas.
Port 0 is any free port.
`;

/** The help of a command and of all those under it. */
async function sections(command: string[]): Promise<string[]> {
  const { stdout } = await runHoldfast([...command, '--help']);
  const names = Array.from(
    stdout.split('Commands:')[1]?.matchAll(/^ {2}(?!help)([a-z-]+)/gm) ?? [],
    ([, name]) => name,
  );
  const below = await Promise.all(names.map((name) => sections([...command, name])));
  return [`## ${['holdfast', ...command].join(' ')}\n\n\`\`\`text\n${stdout}\`\`\`\n`, ...below.flat()];
}

test('docs/flags.md is what --help prints, and every flag has a variable', async () => {
  const page = [INTRODUCTION, ...(await sections([]))].join('\n');
  // After a change to a flag: npm test -- flags --update
  await expect(page).toMatchFileSnapshot('../../../docs/flags.md');
  const flags = Array.from(page.matchAll(/^ {2}(?:-\w, )?--(?!help|version)([a-z-]+)/gm), ([, name]) => name);
  expect(flags).toContain('root-dir');
  expect(flags.filter((name) => !page.includes(`HOLDFAST_${name.toUpperCase().replaceAll('-', '_')}`))).toEqual([]);
});

test.each([
  ['--dummy-if-ip=169.254.2.1', '--pod-address'],
  ['--enable-dummy-if', '--pod-address'],
  ['--v=2', '--log-level'],
  ['-v=2', '--log-level'],
  ['--bootstrap-mode=kubeletcertificate', '--kubeconfig'],
])("YurtHub's %s gets one line that points to %s", async (given, cure) => {
  const { code, stderr } = await runHoldfast(['serve', '--node-name=n1', given]);
  expect(code).toBe(1);
  expect(stderr).toMatch(new RegExp(`^holdfast: --[a-z-]+ is a YurtHub flag .*${cure}.*\n$`));
});

test('docs/yurthub.md names each YurtHub flag that is refused', async () => {
  const page = await readFile(new URL('../../../docs/yurthub.md', import.meta.url), 'utf8');
  expect(Object.keys(YURTHUB_FLAGS).filter((name) => !page.includes(`\`--${name}\``))).toEqual([]);
});
