import { type FileHandle, open, stat } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';

const BLOCK_BYTES = 64 * 1024;
// Runtimes split lines at 16 KiB. One that is longer than this is passed on in pieces.
const MAX_LINE_BYTES = 1024 * 1024;
const POLL_MS = 200;
const NEWLINE = 0x0a;
// CRI's format is "TIME STREAM TAG text". The tag P marks a piece of a longer line.
const PREFIX = /^(\S+) std(?:out|err) ([FP])\S* /;

export interface LogOptions {
  readonly tailLines?: number | undefined;
  readonly sinceMs?: number | undefined;
  readonly timestamps?: boolean;
  /** If given, the log is followed for as long as this says that more may come. */
  readonly follow?: (() => Promise<boolean>) | undefined;
  readonly signal?: AbortSignal;
}

async function readBlock(file: FileHandle, position: number, length = BLOCK_BYTES): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position);
  return buffer.subarray(0, bytesRead);
}

/** Where the last `count` whole lines begin. */
async function startOfTail(file: FileHandle, count: number): Promise<number> {
  let left = count;
  for (let end = (await file.stat()).size; end > 0; end -= BLOCK_BYTES) {
    const start = Math.max(0, end - BLOCK_BYTES);
    const block = await readBlock(file, start, end - start);
    for (let at = block.length - 1; at >= 0; at--) if (block[at] === NEWLINE && left-- === 0) return start + at + 1;
  }
  return 0;
}

/** The file's bytes, and then those of each file that kubelet's rotation puts in its place. */
async function* blocksOf(path: string, { tailLines, follow, signal }: LogOptions): AsyncGenerator<Buffer> {
  let file = await open(path);
  try {
    let position = tailLines === undefined ? 0 : await startOfTail(file, tailLines);
    for (;;) {
      // Both are asked before the reading, so that the last lines of a file are not missed.
      const more = await follow?.();
      const next = follow && (await stat(path).catch(() => undefined));
      for (let block = await readBlock(file, position); block.length > 0; block = await readBlock(file, position)) {
        position += block.length;
        yield block;
      }
      if (next && next.ino !== (await file.stat()).ino) {
        await file.close();
        [file, position] = [await open(path), 0];
      } else if (more) await sleep(POLL_MS, undefined, { signal });
      else return;
    }
  } finally {
    await file.close();
  }
}

/** What a container printed, from the file in which the runtime keeps it. */
export async function* readLog(path: string, options: LogOptions): AsyncGenerator<Buffer> {
  const { sinceMs, timestamps } = options;
  let unfinished = '';
  let midLine = false;
  for await (const block of blocksOf(path, options)) {
    // Latin-1 keeps every byte as it is.
    const lines = (unfinished + block.toString('latin1')).split('\n');
    unfinished = lines.pop() ?? '';
    if (unfinished.length > MAX_LINE_BYTES) {
      lines.push(unfinished);
      unfinished = '';
    }
    let text = '';
    for (const line of lines) {
      // A line that a power cut has spoilt has no prefix, and is shown as it is.
      const [prefix = '', time, tag] = PREFIX.exec(line) ?? [];
      if (time && sinceMs !== undefined && Date.parse(time) < sinceMs) continue;
      if (time && timestamps && !midLine) text += `${time} `;
      midLine = tag === 'P';
      text += line.slice(prefix.length) + (midLine ? '' : '\n');
    }
    if (text) yield Buffer.from(text, 'latin1');
  }
}
