import type { Encoding } from './codec.js';
import { Document } from './document/document.js';
import { message, string } from './document/fields.js';
import { isBefore, type ServerVersion } from './server-version.js';

type FieldReader = (encoding: Encoding, item: Buffer) => string;

const SERVICE = { spec: message(2, { clusterIP: string(3), type: string(4) }) };
const POD = { spec: message(2, { nodeName: string(10) }), status: message(3, { phase: string(1) }) };

const READERS = new Map<string, FieldReader>([
  ['services spec.clusterIP', (encoding, item) => new Document(SERVICE, encoding, item).get('spec').get('clusterIP')],
  ['services spec.type', (encoding, item) => new Document(SERVICE, encoding, item).get('spec').get('type')],
  ['pods spec.nodeName', (encoding, item) => new Document(POD, encoding, item).get('spec').get('nodeName')],
  ['pods status.phase', (encoding, item) => new Document(POD, encoding, item).get('status').get('phase')],
]);

const SERVICE_FIELDS_FROM = { major: 1, minor: 31 };

/** Whether a field that can be read here is one that this server answers with 400. */
export function predatesField(server: ServerVersion | undefined, resource: string, field: string): boolean {
  const isServiceField = resource === 'services' && READERS.has(`services ${field}`);
  return isServiceField && server !== undefined && isBefore(server, SERVICE_FIELDS_FROM);
}

/** Reads the value that the API server compares a field selector with; undefined for a field not known here. */
export function fieldReader(group: string, resource: string, field: string): FieldReader | undefined {
  return group === '' ? READERS.get(`${resource} ${field}`) : undefined;
}
