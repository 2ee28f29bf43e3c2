import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { ObjectRow, RecordRow, ShownObject, Verification } from '../admin/cache-commands.js';
import { InputError } from '../base/input-error.js';
import type { ServeOptions } from '../hub/settings.js';
import { flag, keyFileFlag, rootDirFlag, toggle } from './flags.js';
import { ageOf, bytesText, counted, jsonText, outputFlag, print, printable, table } from './terminal.js';

const DAMAGED_EXIT_CODE = 2;
// Verifying a full cache on an SD card takes minutes.
const PATIENCE_MS = 15 * 60_000;

interface Options extends Pick<ServeOptions, 'rootDir' | 'encryptionKeyFile'> {
  readonly output?: 'table' | 'json';
  readonly namespace?: string;
  readonly identity?: string;
  readonly raw?: true;
  readonly force?: boolean;
}

export function addCacheCommand(program: Command): void {
  const cache = program.command('cache').description("inspect or empty a running or a stopped hub's cache, as root");
  const add = (usage: string, description: string): Command =>
    cache.command(usage).description(description).addOption(rootDirFlag());
  const reading = (usage: string, description: string): Command => add(usage, description).addOption(keyFileFlag());
  const selecting = (usage: string, description: string): Command =>
    reading(usage, description)
      .addOption(flag('-n, --namespace <name>', 'only in this namespace'))
      .addOption(flag('--identity <text>', 'only what is cached for identities that contain this text'));

  selecting('ls [resource]', 'list what is cached, or the objects of one resource')
    .addOption(outputFlag())
    .action(list);
  selecting('get <resource> <name>', 'print the newest cached copy of an object; never the content of a Secret')
    .addOption(flag('--raw', "write the object's bytes as the API server sent them"))
    .action(get);
  reading('verify', 'read everything, and drop what is damaged; exits with 2 if anything was')
    .addOption(outputFlag())
    .action(verify);
  add('purge', "empty the cache; the hub's CA and keys stay")
    .addOption(toggle('--force', 'even if the link is down, or writes wait in the outbox'))
    .action(purge);
}

/** Asks the running hub, or else opens its directory. */
async function ask<T>(command: string, options: Options, about: Record<string, string | undefined> = {}): Promise<T> {
  const { namespace, identity, force } = options;
  const given = Object.entries({ ...about, namespace, identity, force: force ? 'true' : undefined });
  const query = new URLSearchParams(given.filter((pair): pair is [string, string] => pair[1] !== undefined));
  const rootDir = resolve(options.rootDir);
  const { askControl, Unreachable } = await import('./hub-client.js');
  try {
    return await askControl<T>(rootDir, `/${command}?${query}`, PATIENCE_MS);
  } catch (error) {
    if (!(error instanceof Unreachable)) throw error;
    if (error.code === 'EACCES') throw new InputError(`this user may not read ${rootDir}; run it as root`);
  }
  const { answerWhileStopped } = await import('./stopped-cache.js');
  return (await answerWhileStopped({ rootDir, keyFile: options.encryptionKeyFile }, command, query)) as T;
}

const sortedTable = (head: string, rows: string[][]): string =>
  table([head.split(' '), ...rows.map((row) => row.map((cell) => cell || '-')).sort()]);

function recordTable(records: readonly RecordRow[]): string {
  const rows = records.map(({ resource, namespace, name, kind, encoding, objects, bytes, confirmedAtMs, identity }) => [
    ...[resource, namespace, name, kind, encoding],
    ...[`${objects}`, bytesText(bytes), ageOf(confirmedAtMs), identity],
  ]);
  return sortedTable('RESOURCE NAMESPACE NAME/SELECTOR KIND ENCODING OBJECTS SIZE AGE IDENTITY', rows);
}

function objectTable(objects: readonly ObjectRow[]): string {
  const rows = objects.map(({ namespace, name, resourceVersion, encoding, form, bytes, identity }) => [
    ...[namespace, name, resourceVersion],
    ...[form === 'full' ? encoding : `${encoding} (${form})`, bytesText(bytes), identity],
  ]);
  return sortedTable('NAMESPACE NAME VERSION ENCODING SIZE IDENTITY', rows);
}

async function list(resource: string | undefined, options: Options): Promise<void> {
  const rows = await ask<RecordRow[] | ObjectRow[]>('ls', options, { resource });
  if (options.output === 'json') print(jsonText(rows));
  else print(resource === undefined ? recordTable(rows as RecordRow[]) : objectTable(rows as ObjectRow[]));
}

async function get(resource: string, name: string, options: Options): Promise<void> {
  if (options.raw && process.stdout.isTTY) throw new InputError('--raw writes any bytes; send it to a file or a pipe');
  const { object, partial, raw } = await ask<ShownObject>('get', options, { resource, name });
  if (options.raw) {
    if (raw === undefined) throw new InputError(`${partial}`);
    return print(Buffer.from(raw, 'base64'));
  }
  if (partial) process.stderr.write(`holdfast: ${partial}\n`);
  print(jsonText(object));
}

async function verify(options: Options): Promise<void> {
  const result = await ask<Verification>('verify', options);
  const { records, objects, damaged, damageAtOpen } = result;
  const sound = damaged.length === 0 && !damageAtOpen;
  const report = [
    `Read ${counted(objects, 'object')} in ${counted(records, 'record')}. `,
    sound ? 'No damage.\n' : 'What was damaged has been dropped, and fills again while the hub is online.\n',
    damageAtOpen ? `On opening the store: ${printable(damageAtOpen)}\n` : '',
    damaged.length > 0 ? `\n${recordTable(damaged)}` : '',
  ];
  print(options.output === 'json' ? jsonText(result) : report.join(''));
  if (!sound) process.exitCode = DAMAGED_EXIT_CODE;
}

async function purge(options: Options): Promise<void> {
  await ask('purge', options);
  print('The cache is empty. Restart kubelet while online to fill it at once, and check "holdfast status".\n');
}
