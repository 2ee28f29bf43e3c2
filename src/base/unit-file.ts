import { readFileSync } from 'node:fs';

export type Variables = Record<string, string>;

/** Gives a file's text, or undefined if there is none to read. */
export type ReadText = (path: string) => string | undefined;

const QUOTED = /"((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)/gs;
const WORD = /(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|\S)+/gs;
const ASSIGNMENT = /^[ \t]*([A-Za-z_]\w*)[ \t]*=[ \t]*((?:"(?:[^"\\]|\\.)*"|'[^']*')*)((?:\\.|[^\n])*)/gms;

export function readText(path: string): string | undefined {
  try {
    return new TextDecoder().decode(readFileSync(path));
  } catch (error) {
    if (['ENOENT', 'ENOTDIR', 'EACCES'].includes((error as NodeJS.ErrnoException).code ?? '')) return undefined;
    throw error;
  }
}

const unquoted = (text: string): string =>
  text.replace(QUOTED, (_, double, single, escaped) => double?.replace(/\\(["\\$`])/g, '$1') ?? single ?? escaped);

export const wordsOf = (line: string): string[] => (line.match(WORD) ?? []).map(unquoted);

/** One word for a unit file or an environment file, whatever it holds. */
export const quoted = (text: string): string =>
  /^[\w@+=:,./-]*$/.test(text) ? text : `"${text.replace(/["\\]/g, '\\$&')}"`;

/** As systemd reads an `EnvironmentFile`: a `#` starts a comment only at the start of a line. */
export function parseVariables(text: string): Variables {
  const lines = text.replaceAll('\r\n', '\n').matchAll(ASSIGNMENT);
  return Object.fromEntries(
    Array.from(lines, ([, name, inQuotes = '', rest = '']) => [
      name,
      unquoted(inQuotes) + rest.trimEnd().replaceAll('\\\n', '').replace(/\\(.)/g, '$1'),
    ]),
  );
}

/** A systemd unit, from its file and its drop-ins in the order of reading. */
export class UnitFile {
  readonly #lines: string[];

  constructor(
    paths: readonly string[],
    private readonly read: ReadText = readText,
  ) {
    const text = paths.map((path) => read(path) ?? '').join('\n');
    this.#lines = text
      .replace(/^[ \t]*[#;].*\r?\n/gm, '')
      .replace(/\\\r?\n/g, ' ')
      .split('\n');
  }

  /** The values of a setting that may be repeated. An empty one takes back those before it. */
  all(key: string): string[] {
    const values = this.#lines.flatMap((line) => {
      const [name = '', ...value] = line.split('=');
      return name.trim() === key ? value.join('=').trim() : [];
    });
    return values.slice(values.lastIndexOf('') + 1);
  }

  /** What its processes get. A value with a specifier, such as `%d/key`, is left out: only systemd can fill that in. */
  get variables(): Variables {
    const pairs = this.all('Environment').flatMap(wordsOf);
    const own = pairs.flatMap((pair) => {
      const [, name, value = ''] = /^(\w+)=((?:[^%]|%%)*)$/s.exec(pair) ?? [];
      return name ? [[name, value.replaceAll('%%', '%')]] : [];
    });
    const files = this.all('EnvironmentFile').map((path) => parseVariables(this.read(path.replace(/^-/, '')) ?? ''));
    return Object.assign(Object.fromEntries(own), ...files);
  }

  /** The words of a command such as `ExecStart`'s. `${NAME}` stays one word, and `$NAME` is split. */
  expand(command: string, variables = this.variables): string[] {
    return wordsOf(command).flatMap((word) =>
      /^\$\w+$/.test(word)
        ? wordsOf(variables[word.slice(1)] ?? '')
        : word.replace(/\$\$|\$\{(\w+)\}/g, (_, name) => (name ? (variables[name] ?? '') : '$')),
    );
  }
}
