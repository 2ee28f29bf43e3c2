import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { Client } from '../support/client.js';
import { eventually } from '../support/eventually.js';

const read = (path: string) => readFileSync(path, 'utf8');
/** Ports and process IDs differ from one run to the next. */
const masked = (text: string) => text.replace(/(127\.0\.0\.1:|process )\d+/g, '$1N').trim();

test('the demo prints what the README shows, stays up to be tried by hand, and cleans up', async () => {
  const demo = spawn(process.execPath, ['--import', 'tsx', 'demo/demo.ts']);
  const exited = once(demo, 'close');
  onTestFinished(async () => {
    demo.kill('SIGTERM');
    await exited;
  });
  let output = '';
  for (const stream of [demo.stdout, demo.stderr]) stream.on('data', (chunk) => (output += chunk));
  const printed = async (text: string) => {
    await eventually(() => output.includes(text) || demo.stdout.readableEnded, { timeoutMs: 45_000, what: text });
    expect(output).toContain(text);
  };

  await printed('The link is DOWN');
  expect(output.match(/-> .*/g)).toEqual([
    '-> 200 camera, checkout, sensors   (live)',
    expect.stringContaining('-> 200 camera, checkout, sensors   (Cache-Status: '),
    expect.stringContaining('-> 200 camera, checkout, sensors   (Cache-Status: '),
    expect.stringContaining('-> 503 '),
  ]);
  const shown = /^```text\n(holdfast serve is running.*?)^```/ms.exec(read('README.md'))?.[1] ?? '';
  const story = output.slice(output.indexOf('holdfast serve is running'), output.indexOf('Try it by hand'));
  expect(masked(shown)).toBe(masked(story));

  const kubeconfig = /KUBECONFIG='?([^'\n]+)/.exec(output)?.[1] ?? '';
  const { clusters, users } = parse(read(kubeconfig));
  const client = new Client({
    url: clusters[0].cluster.server,
    ca: read(clusters[0].cluster['certificate-authority']),
    cert: read(users[0].user['client-certificate']),
    key: read(users[0].user['client-key']),
  });
  onTestFinished(() => client.close());
  expect((await client.get('/api/v1/namespaces/default/pods')).names).toEqual(['camera', 'checkout', 'sensors']);
  // kubectl prints an error for each group that it cannot discover.
  for (const { preferredVersion } of (await client.get('/apis')).object.groups) {
    expect((await client.get(`/apis/${preferredVersion.groupVersion}`)).status).toBe(200);
  }

  demo.stdin.end('\n');
  await printed('The link is UP');
  expect((await client.get('/api/v1/configmaps')).names).toEqual(['prices']);

  demo.kill('SIGTERM');
  expect(await exited).toEqual([0, null]);
  expect(existsSync(dirname(kubeconfig))).toBe(false);
  client.close();
  await expect(client.get('/version')).rejects.toThrow('ECONNREFUSED');
});
