// Writes src/onsite/core-types.ts from the struct tags of the Kubernetes that the tests pin. It needs Go.
import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { MAIN_VERSION } from '../test/support/real/versions.js';

const PACKAGES = ['k8s.io/apimachinery/pkg/types', 'k8s.io/apimachinery/pkg/apis/meta/v1', 'k8s.io/api/core/v1'];
// src/onsite/protobuf-json.ts reads these itself.
const LEAF = /^(?:string|bool|int32|int64|Time|Quantity|IntOrString|FieldsV1)$/;
const FIELD = /^\t(?:\w+\s+)?(\S+)\s+`json:"(\w*)([^"]*)".*?protobuf:"\w+,(\d+)/gm;

const files = '{{range .GoFiles}}{{$.Dir}}/{{.}}\n{{end}}';
const cwd = `test/support/real/go/kubernetes-${MAIN_VERSION}`;
const source = execFileSync('go', ['list', '-f', files, ...PACKAGES], { cwd, encoding: 'utf8' })
  .split('\n')
  .map((path) => path && readFileSync(path, 'utf8'))
  .join('\n');
const declared = (pattern: RegExp) => new Map(Array.from(source.matchAll(pattern), ([, name, rest]) => [name, rest]));
const structs = declared(/^type (\w+) struct \{\n(.*?)^\}/gms);
const aliases = declared(/^type (\w+) (?:= )?(\S+)$/gm);
const rows = new Map<string, string>();

function typeOf(goType: string): string {
  const [, wrapper, inner = ''] = /^(\[\]|\*|map\[[\w.]+\])?(.*)/.exec(goType) ?? [];
  if (wrapper) return (wrapper === '*' ? '' : wrapper === '[]' ? '[]' : '{}') + typeOf(inner);
  const name = inner.replace(/^\w+\./, '');
  if (LEAF.test(name)) return name;
  const alias = aliases.get(name);
  if (alias) return typeOf(alias);
  if (rows.has(name)) return name;
  const body = structs.get(name);
  if (body === undefined) throw new Error(`${goType} is not declared in ${PACKAGES.join(', ')}`);
  rows.set(name, '');
  const fields = Array.from(body.matchAll(FIELD), ([, type = '', json, options = '', number]) => {
    const keepsZero = /^(?:string|bool|int\d+)$/.test(typeOf(type)) && (type[0] === '*' || !options.includes('omit'));
    return `${number}:${json}:${typeOf(type)}${keepsZero ? '!' : ''}`;
  });
  rows.set(name, fields.join(' '));
  return name;
}

for (const root of ['Pod', 'Node']) typeOf(root);
writeFileSync(
  'src/onsite/core-types.ts',
  `// Made from Kubernetes ${MAIN_VERSION} by \`npx tsx scripts/core-types.ts\`.

/**
 * A line for each message in a Pod or a Node: its name, then NUMBER:NAME:TYPE for each field. A field with no name is
 * inlined in JSON. \`[]\` marks a list, \`{}\` a map, and \`!\` a value that JSON holds even when it is zero.
 */
export const CORE_TYPES = \`
${Array.from(rows, ([name, fields]) => `${name} ${fields}`.trim())
  .sort()
  .join('\n')}
\`;
`,
);
